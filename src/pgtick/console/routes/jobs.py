"""Listing, saving, pausing and removing jobs."""

import psycopg
from fastapi import APIRouter

from pgtick.console import wording
from pgtick.console.builder import Builder
from pgtick.console.models import Created, JobDetail, JobInput, JobPage, Preview, Show
from pgtick.console.refusal import Refusal
from pgtick.console.routes import Id, Limit, OptionalId, PageNumber, Search
from pgtick.console.schedulers.base import BadSchedule, Scheduler, next_times
from pgtick.console.visit import Changing, Visiting
from pgtick.errors import UserError
from pgtick.schedule import clock
from pgtick.store import quoting
from pgtick.store.connect import explain_error
from pgtick.store.query import Row

router = APIRouter(prefix="/api", tags=["Jobs"])


@router.get("/jobs")
def list_jobs(
    visit: Visiting, state: Show = "all", q: Search = "", page: PageNumber = 1, limit: Limit = 50
) -> JobPage:
    """By name. `q` is a piece of a name or a command."""
    jobs, counts = visit.scheduler.jobs(state, q.strip(), (page - 1) * limit, limit + 1)
    return JobPage(
        jobs=jobs[:limit], counts=counts, next_page=page + 1 if len(jobs) > limit else None
    )


@router.get("/jobs/{id}")
def read_job(visit: Visiting, id: Id) -> JobDetail:
    return visit.scheduler.job(id)


@router.post("/preview")
def preview_job(visit: Visiting, job: JobInput, id: OptionalId = None) -> Preview:
    """What saving a new job, or an edit to job `id`, would mean and run. It changes nothing."""
    scheduler, given = visit.scheduler, _given(job)
    preview = Preview(schedule=given.get("schedule"))
    try:
        words, timing = scheduler.read_schedule(id, given)
        preview.words = wording.sentence(words)
        preview.timezone = timing.timezone if timing else scheduler.timezone
        if times := next_times(timing, scheduler.now, 3):
            zone = clock.zone(preview.timezone)
            listed = " · ".join(wording.when(time, scheduler.now, zone) for time in times)
            preview.next, preview.next_in_words = times, f"Next: {listed} ({preview.timezone})"
        draft = scheduler.draft(id, given)
        preview.replaces = draft.replaces
        preview.sql = quoting.script(draft.edit.shown) or "-- Nothing has changed."
        preview.hides_passwords = draft.edit.shown != draft.edit.statements
        if preview.hides_passwords:
            preview.sql = f"-- Save writes the passwords that are hidden here.\n{preview.sql}"
    except BadSchedule as error:
        preview.problem = wording.sentence(str(error))
        preview.incomplete = "The schedule cannot be used."
    except UserError as error:
        preview.incomplete = wording.sentence(str(error))
    except psycopg.DataError as error:
        preview.incomplete = wording.sentence(explain_error(error))
    return preview


@router.post("/jobs", status_code=201)
def create_job(visit: Changing, job: JobInput, replace: bool = False) -> Created:
    """If its owner has a job of that name, `replace` must be set."""
    return _save(visit.scheduler, None, _given(job), replace)


@router.patch("/jobs/{id}")
def edit_job(visit: Changing, id: Id, job: JobInput) -> Created:
    return _save(visit.scheduler, id, _given(job))


@router.post("/jobs/{id}/pause")
def pause_job(visit: Changing, id: Id) -> Created:
    visit.scheduler.set_active(id, False)
    return Created(id=id)


@router.post("/jobs/{id}/resume")
def resume_job(visit: Changing, id: Id) -> Created:
    visit.scheduler.set_active(id, True)
    return Created(id=id)


@router.delete("/jobs/{id}")
def unschedule_job(visit: Changing, id: Id) -> Created:
    visit.scheduler.remove(id)
    return Created(id=id)


def _given(job: JobInput) -> Row:
    given = job.model_dump(exclude_unset=True)
    if (builder := given.pop("builder", None)) is not None:
        if "schedule" in given:
            raise UserError("give a schedule or a builder, not both")
        given["schedule"] = Builder(**builder).write().strip() or None
    return given


def _save(scheduler: Scheduler, job_id: int | None, given: Row, replace: bool = False) -> Created:
    scheduler.read_schedule(job_id, given)
    draft = scheduler.draft(job_id, given)
    if draft.replaces and not replace:
        message = f"A job of this name exists (job {draft.replaces})."
        raise Refusal(409, message, "Choose another name, or replace it.", "exists")
    new_id = draft.edit.run(scheduler.connection)
    return Created(id=draft.job_id or new_id)
