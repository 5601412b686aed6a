"""The real pg_cron extension, through its own functions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from pgtick.console.models import Job, JobDetail, RunDetail, Show
from pgtick.console.schedulers.base import BadSchedule, Draft, Due, Notice, Scheduler, next_times
from pgtick.errors import UserError
from pgtick.schedule import clock
from pgtick.schedule.grammar import LAST, Cron, Schedule, ScheduleError, parse, pg_cron_problem
from pgtick.schedule.timing import Timing
from pgtick.schedule.words import describe
from pgtick.store import pg_cron
from pgtick.store.edits import Edit
from pgtick.store.pg_cron_setup import Setup
from pgtick.store.query import Row
from pgtick.store.runs import Status
from pgtick.store.schema import Connection


class WallClockTiming(Timing):
    """pg_cron matches each real minute, so a change of the clocks skips or doubles a time."""

    @cached_property
    def parsed(self) -> Schedule | None:
        schedule = parse(self.schedule or "", self.day_rule)
        return replace(schedule, fixed_time=False) if isinstance(schedule, Cron) else schedule


class PgCron(Scheduler):
    kind = "pg_cron"
    options = pg_cron.OPTIONS

    def __init__(self, connection: Connection, setup: Setup) -> None:
        super().__init__(connection)
        self.setup = setup
        self.version = setup.version or ""
        both = setup.settings.get("cron.match_dom_and_dow") == "on"
        self.day_rule = "both" if both else "either"
        self.zone_known = setup.libraries is not None or not setup.at_least(1, 5)
        try:
            self.timezone = clock.zone(setup.settings.get("cron.timezone", "GMT")).key
        except ScheduleError:
            self.timezone, self.zone_known = "GMT", False

    def notices(self) -> list[Notice]:
        troubles = {
            Notice("pg_cron starts no jobs", "cron.launch_active_jobs is off."): (
                self.setup.settings.get("cron.launch_active_jobs") == "off"
            ),
            Notice("pg_cron records no runs", "cron.log_run is off."): (
                self.setup.settings.get("cron.log_run") == "off"
            ),
            Notice(
                "Next runs cannot be told",
                "They need cron.timezone to be an IANA name, and this role to be in "
                "pg_read_all_settings. Times here are in GMT.",
            ): not self.zone_known,
        }
        return [notice for notice, applies in troubles.items() if applies]

    def jobs(
        self, show: Show, search: str, offset: int, limit: int
    ) -> tuple[list[Job], dict[str, int]]:
        found = pg_cron.jobs(self.connection, search)
        shown = {
            "all": found,
            "failed": [job for job in found if job["last_status"] == "failed"],
            "paused": [job for job in found if not job["active"]],
        }
        if show == "slowing":
            ids = set(pg_cron.slowing(self.connection))
            shown[show] = [job | {"getting_slower": True} for job in found if job["id"] in ids]
        page = [self._to_job(job) for job in shown[show][offset : offset + limit]]
        return page, {name: len(shown[name]) for name in ("all", "failed", "paused")}

    def job(self, job_id: int) -> JobDetail:
        stored = pg_cron.job(self.connection, job_id)
        status = stored | {"command": stored["command"][:500]}
        for last in self.runs(job_id, None, None, 1):
            status |= {f"last_{key}": last[key] for key in ("status", "started_at", "duration")}
            status["last_run_id"] = last["id"]
        return JobDetail(**dict(self._to_job(status)), definition=stored)

    def runs(
        self, job_id: int | None, status: Status | None, before: int | None, limit: int
    ) -> list[Row]:
        return pg_cron.runs(self.connection, job_id, status, before, limit)

    def run(self, run_id: int) -> RunDetail:
        return RunDetail(**pg_cron.run(self.connection, run_id))

    def starts(self, start: datetime, step: timedelta, job_ids: Sequence[int]) -> list[Row]:
        return pg_cron.starts(self.connection, start, step, job_ids)

    def due(self) -> Iterator[Due]:
        for group in pg_cron.schedules(self.connection):
            if not self._problem(group["schedule"]) and (timing := self._timing(group["schedule"])):
                yield Due(timing, group["ids"])

    def read_schedule(self, job_id: int | None, given: Row) -> tuple[str, Timing | None]:
        stored = {} if job_id is None else pg_cron.job(self.connection, job_id)
        schedule = (stored | given).get("schedule") or ""
        if problem := self._problem(schedule):
            raise BadSchedule(problem)
        return describe(parse(schedule, self.day_rule)), self._timing(schedule)

    def draft(self, job_id: int | None, given: Row) -> Draft:
        if stray := [name for name in given if name not in self.options]:
            raise UserError(f"pg_cron has no {stray[0]}")
        defaults: Row = {"database": self.database, "active": True}
        given = {key: defaults.get(key) if given[key] is None else given[key] for key in given}
        job = (defaults if job_id is None else pg_cron.job(self.connection, job_id)) | given
        if not job.get("name") and (job_id is None or "name" in given):
            raise UserError("the job needs a name")
        if not job.get("command"):
            raise UserError("the job needs a command")
        if not self.setup.long_names and len((job["name"] or "").encode()) > 63:
            raise UserError("this version of pg_cron takes a name of at most 63 bytes")
        namesake = pg_cron.named(self.connection, job["name"], job.get("owner"))
        if job_id is not None and namesake not in (None, job_id):
            raise UserError(f"job {namesake} has this name already")
        # Scheduling a name again would keep its old `active`, and in some versions its database.
        if (target := job_id or namesake) is None:
            statements = pg_cron.statements_to_create(self.connection, job)
        else:
            stored = pg_cron.job(self.connection, target)
            changed = {key: job[key] for key in self.options if job[key] != stored[key]}
            statements = pg_cron.statements_to_edit(target, changed)
        return Draft(Edit(statements, statements), target, None if job_id else namesake)

    def set_active(self, job_id: int, active: bool) -> None:
        pg_cron.set_active(self.connection, job_id, active)

    def remove(self, job_id: int) -> None:
        pg_cron.remove(self.connection, job_id)

    def _problem(self, schedule: str) -> str | None:
        if problem := pg_cron_problem(schedule, seconds_supported=self.setup.at_least(1, 5)):
            return problem
        parsed = parse(schedule)
        if isinstance(parsed, Cron) and LAST in parsed.days and not self.setup.at_least(1, 6):
            return "The day of the month field, $, needs pg_cron 1.6."
        return None

    def _timing(self, schedule: str) -> Timing | None:
        """None for `N seconds`, which counts from whenever pg_cron last started the job."""
        if self.zone_known and isinstance(parse(schedule), Cron):
            return WallClockTiming(schedule, self.timezone, self.day_rule)
        return None

    def _to_job(self, job: Row) -> Job:
        schedule = job["schedule"]
        if problem := self._problem(schedule):
            return Job(**job, timezone=self.timezone, words=None, problem=problem)
        upcoming = next_times(self._timing(schedule) if job["active"] else None, self.now, 1)
        return Job(
            **job,
            timezone=self.timezone,
            words=describe(parse(schedule, self.day_rule)),
            next_run_at=upcoming[0] if upcoming else None,
            running=job.get("last_status") in pg_cron.UNFINISHED,
        )
