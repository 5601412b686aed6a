"""History, and starting and stopping runs."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from pgtick.console.models import Backfill, Created, Input, Run, RunDetail, RunPage
from pgtick.console.refusal import Refusal
from pgtick.console.routes import Id, Limit, OptionalId, Search
from pgtick.console.visit import Changing, Visiting
from pgtick.store import jobs, runs

SEARCHED_AT_ONCE = 5000

router = APIRouter(prefix="/api", tags=["Runs"])


class BackfillInput(Input):
    start: str = Field(alias="from", description="With no offset, in the job's time zone")
    end: str = Field(alias="to")
    rerun: bool = Field(default=False, description="Also the times that have succeeded")


class Retried(BaseModel):
    run_id: int | None = None
    backfill_id: int | None = None


@router.get("/runs")
def list_runs(
    visit: Visiting,
    job: OptionalId = None,
    status: runs.Status | None = None,
    q: Search = "",
    before: OptionalId = None,
    limit: Limit = 50,
) -> RunPage:
    """Newest first. `q`, a piece of a job's name or a message, looks at 5,000 runs a page."""
    wanted = q.strip().lower()
    most = SEARCHED_AT_ONCE if wanted else limit + 1
    read = visit.scheduler.runs(job, status, before, most)
    found = [r for r in read if wanted in f"{r['job_name'] or ''}\n{r['message'] or ''}".lower()]
    last = found[limit - 1] if len(found) > limit else read[-1] if len(read) == most else None
    return RunPage(runs=[Run(**r) for r in found[:limit]], next_before=last["id"] if last else None)


@router.get("/runs/{id}")
def read_run(visit: Visiting, id: Id) -> RunDetail:
    return visit.scheduler.run(id)


@router.post("/jobs/{id}/run", status_code=201)
def run_now(visit: Changing, id: Id) -> Created:
    """Gives the run's id."""
    jobs.status(visit.pgtick, id)
    return Created(id=runs.run_now(visit.pgtick, id))


@router.post("/runs/{id}/cancel")
def cancel_run(visit: Changing, id: Id) -> Created:
    if not runs.cancel(visit.pgtick, id):
        raise Refusal(409, f"Run {id} has ended: {visit.scheduler.run(id).status}.")
    return Created(id=id)


@router.post("/runs/{id}/retry", status_code=201)
def retry_run(visit: Changing, id: Id) -> Retried:
    """Again for the same due time, as a backfill. A run that had none is started anew."""
    return Retried(**runs.retry(visit.pgtick, id))


@router.post("/jobs/{id}/backfills", status_code=201)
def backfill(visit: Changing, id: Id, given: BackfillInput) -> Created:
    """One run for each due time in a past range."""
    return Created(id=runs.backfill(visit.pgtick, id, given.start, given.end, rerun=given.rerun))


@router.get("/jobs/{id}/backfills")
def list_backfills(visit: Visiting, id: Id, limit: Limit = 5) -> list[Backfill]:
    return [Backfill(**each) for each in runs.backfills(visit.pgtick, id, limit)]
