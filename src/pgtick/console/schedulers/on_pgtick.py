"""pgtick, through the same functions of `store` that the commands use."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from importlib.metadata import version

from pgtick.console.models import Job, JobDetail, RunDetail, Show
from pgtick.console.schedulers.base import BadSchedule, Draft, Due, Notice, Scheduler
from pgtick.errors import UserError
from pgtick.schedule.grammar import ScheduleError, parse
from pgtick.schedule.options import JOB_OPTIONS, STEP_OPTIONS, Option
from pgtick.schedule.timing import Timing
from pgtick.schedule.words import describe
from pgtick.store import activity, definitions, edits, jobs, nodes, runs, shared
from pgtick.store.query import Row, instant
from pgtick.store.schema import Connection

_PARSED = ("interval", "timestamptz", "time")  # the types that only the server can check


class Pgtick(Scheduler):
    kind = "pgtick"
    options = tuple(option.name for option in JOB_OPTIONS)
    most_starts_counted = activity.MAX_STARTS_A_STEP
    version = version("pgtick")

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.health = nodes.health(connection)
        self.timezone = shared.settings(connection)["timezone"]

    def notices(self) -> list[Notice]:
        troubles = {
            Notice("No node is running", "Jobs wait until you start one with “pgtick run”."): (
                not self.health["live_nodes"]
            ),
            Notice("All jobs are paused", "“pgtick resume --all” lets them run again."): (
                self.health["paused"]
            ),
            Notice(
                "This database is a restored copy",
                "If it is now the real one, run “pgtick confirm-copy”.",
            ): self.health["unconfirmed_copy"],
        }
        return [notice for notice, applies in troubles.items() if applies]

    def jobs(
        self, show: Show, search: str, offset: int, limit: int
    ) -> tuple[list[Job], dict[str, int]]:
        if show == "slowing":
            found = jobs.statuses(self.connection, activity.slowing(self.connection), trend=True)
            found = [
                job
                for job in sorted(found, key=lambda job: job["name"] or "")
                if any(search.lower() in (job[key] or "").lower() for key in ("name", "command"))
            ][offset : offset + limit]
        else:
            found = jobs.page(
                self.connection,
                search=search,
                state=show,
                order="name",
                offset=offset,
                limit=limit,
                trend=True,
            )
        return [to_job(job) for job in found], jobs.counts(self.connection, search)

    def job(self, job_id: int) -> JobDetail:
        status = to_job(jobs.status(self.connection, job_id))
        return JobDetail(**dict(status), definition=definitions.read(self.connection, job_id))

    def runs(
        self, job_id: int | None, status: runs.Status | None, before: int | None, limit: int
    ) -> list[Row]:
        return runs.page(self.connection, job_id=job_id, status=status, before=before, limit=limit)

    def run(self, run_id: int) -> RunDetail:
        return RunDetail(**runs.read(self.connection, run_id))

    def starts(self, start: datetime, step: timedelta, job_ids: Sequence[int]) -> list[Row]:
        return activity.starts(self.connection, start, step, job_ids)

    def due(self) -> Iterator[Due]:
        for group in [] if self.health["paused"] else activity.timings(self.connection):
            yield Due(activity.to_timing(group), group["ids"], group["jitter"])

    def read_schedule(self, job_id: int | None, given: Row) -> tuple[str, Timing | None]:
        stored = {} if job_id is None else definitions.read(self.connection, job_id)
        changes = self._checked(stored, given)
        try:
            words = _words({"schedule": None, "day_rule": "either"} | stored | changes)
        except ScheduleError as error:
            raise BadSchedule(f"{error.message}. {error.hint}") from None
        return words, activity.timing(self.connection, job_id, changes)

    def draft(self, job_id: int | None, given: Row) -> Draft:
        stored = {} if job_id is None else definitions.read_with_passwords(self.connection, job_id)
        stored_steps = [step["id"] for step in stored.get("steps", [])]
        if given.get("steps_read", stored_steps) != stored_steps:
            raise UserError("someone has added, moved or removed a step meanwhile: reload the job")
        changes = self._checked(stored, given)
        steps = given.get("steps") and [self._checked_step(step) for step in given["steps"]]
        job = stored | changes
        if not job.get("name") and (job_id is None or "name" in changes):
            raise UserError("the job needs a name")
        if not (job.get("command") or (stored.get("steps") if steps is None else steps)):
            raise UserError("the job needs a command or a step")
        namesake = job["name"] and edits.named(self.connection, job["name"], job.get("owner"))
        if job_id is not None:
            if namesake and namesake != job_id:
                raise UserError(f"job {namesake} has this name already")
            return Draft(edits.change(stored, changes, steps), job_id)
        if not namesake:
            return Draft(edits.create(changes, steps or []), None)
        old = definitions.read_with_passwords(self.connection, namesake)
        defaults, _ = definitions.defaults(self.connection)
        whole = {name: defaults[name] for name in self.options}
        whole |= {"owner": old["owner"], "timezone": self.timezone, "database": self.database}
        whole |= {name: value for name, value in changes.items() if value is not None}
        return Draft(edits.change(old, whole, steps or []), namesake, replaces=namesake)

    def set_active(self, job_id: int, active: bool) -> None:
        jobs.set_active(self.connection, [job_id], active)

    def remove(self, job_id: int) -> None:
        jobs.remove(self.connection, [job_id])

    def _checked(self, stored: Row, given: Row) -> Row:
        changes = self._typed(given, JOB_OPTIONS)
        zone = (stored | changes).get("timezone")
        for option in JOB_OPTIONS:
            if option.type == "timestamptz" and changes.get(option.name):
                changes[option.name] = instant(self.connection, changes[option.name], zone)
        return changes

    def _checked_step(self, step: Row) -> Row:
        return self._typed(step, STEP_OPTIONS) | ({"id": step["id"]} if step.get("id") else {})

    def _typed(self, given: Row, options: tuple[Option, ...]) -> Row:
        definitions.check_types(self.connection, given, [o for o in options if o.type in _PARSED])
        return {
            option.name: option.default if given[option.name] is None else given[option.name]
            for option in options
            if option.name in given
        }


def to_job(status: Row) -> Job:
    return Job(**status, words=_words(status))


def _words(job: Row) -> str:
    if job["schedule"] is not None:
        return describe(parse(job["schedule"], job["day_rule"]))
    return f"after {', '.join(job['depends_on'])}" if job.get("depends_on") else "on request"
