"""Reads the jobs of the real pg_cron extension, and switches them off."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from psycopg.errors import InsufficientPrivilege

from pgtick.errors import UserError
from pgtick.schedule.grammar import Cron, Schedule, ScheduleError, parse
from pgtick.schedule.timing import Timing
from pgtick.store.schema import Connection
from pgtick.transfer.imports.pg_cron_reading import as_read
from pgtick.transfer.imports.source import DatabaseSource, Found, originals

# Pausing a job would cancel its run and drop its queued ones. So it first gets a date that never
# comes, with its own schedule kept as a comment, and is paused once it is idle.
_NEVER = "0 0 31 2 * # moving to pgtick: "

# This close to a due time, pg_cron may or may not have seen a change.
_MARGIN = timedelta(seconds=2)
_CONNECT_SECONDS = 10  # pg_cron's own limit
_LOCAL_HOST = re.compile(r"|localhost|127\.0\.0\.1|::1|[/@].*")


class PgCron(DatabaseSource):
    kind = "pg_cron"
    table = "cron.job"
    switch_on = "SELECT cron.alter_job(jobid, active := true) FROM cron.job"
    id_column = "jobid"
    where_else = "name its database, which is cron.database_name, with --from"
    last_run_query = "SELECT max(runid) FROM cron.job_run_details"
    runs_query = """
        SELECT runid, jobid, status, start_time, coalesce(end_time, start_time), job_pid, username,
               database, NULL, command, return_message, NULL
        FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')
    """

    def __init__(self, connection: Connection, timezone: str | None, owner: str | None) -> None:
        super().__init__(connection)
        self._owner = owner
        version = self.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'")
        self._version = tuple(map(int, re.findall("[0-9]+", version or "1.6")[:2]))
        self._settings = dict(
            self.rows("SELECT substr(name, 6), setting FROM pg_settings WHERE name LIKE 'cron.%'")
        )
        known_zone = self._settings.get("timezone", "GMT" if self._version < (1, 5) else None)
        if not (zone := timezone or known_zone):
            raise UserError("this role cannot read cron.timezone: give it with --timezone")
        self.timezone: str = zone
        self._day_rule = "both" if self._settings.get("match_dom_and_dow") == "on" else "either"
        self._seen_run = self.value(self.last_run_query) or 0
        self._oldest_open_run = 0  # spares all looks but the first a scan of the whole history
        self._first_seen: dict[int, float] = {}

    def read(self) -> list[Found]:
        if self.value("SELECT row_security_active('cron.job')"):
            self.notes.append("pg_cron shows this role only its own jobs: any others stay there.")
        if self.timezone not in ("GMT", "UTC"):
            self.notes.append(
                f"For later jobs to be in {self.timezone} too, set pgtick.setting.timezone."
            )
        rows = self.rows("""
            SELECT j.*, rolsuper, nodeport = current_setting('port')::integer AS same_port
            FROM cron.job j LEFT JOIN pg_roles ON rolname = username ORDER BY jobid
        """)
        return [self._job(row) for row in rows]

    def _job(self, row: Any) -> Found:
        schedule, note, runs = _carried_schedule(
            row.schedule.removeprefix(_NEVER), self._version, self._day_rule
        )
        local = _LOCAL_HOST.fullmatch(row.nodename)
        job = Found(
            key=str(row.jobid),
            label=f"{row.jobid} {row.jobname or ''}".strip(),
            original=row.jobid,
            on=row.active,
            stopped=row.schedule.startswith(_NEVER),
            arrives_paused=not runs,
            notes=[note] if note else [],
            definition={
                "id": row.jobid,
                "name": row.jobname,
                "schedule": schedule,
                "command": row.command,
                "database": row.database,
                "owner_name": self._owner or row.username,
                "timezone": self.timezone,
                "day_rule": self._day_rule,
                "cron_nodename": row.nodename if local else None,
            },
        )
        if not row.same_port or not (local or row.nodename == self._settings.get("host")):
            job.refusal = f"it runs on another server, {row.nodename}:{row.nodeport}"
        for setting, applies in (
            ("launch_active_jobs", True),
            ("enable_superuser_jobs", row.rolsuper),
        ):
            if applies and row.active and self._settings.get(setting) == "off":
                job.arrives_paused = True
                job.notes.append(f"arrives paused, since cron.{setting} is off")
        if re.search(r'(?i)\bcron"?\s*\.', row.command):
            job.notes.append(
                "its command uses schema cron, which is pg_cron's until that is dropped"
            )
        return job

    def removed_ids(self) -> list[int]:
        return self.column("""
            SELECT jobid FROM cron.job_run_details WHERE jobid IS NOT NULL
            EXCEPT SELECT jobid FROM cron.job
        """)

    def may_stop(self, jobs: Sequence[Found], since: datetime) -> bool:
        start, end = since - _MARGIN, self.now() + _MARGIN
        if end.replace(second=0, microsecond=0) < start:
            return True
        timings = (
            Timing(schedule, self.timezone, self._day_rule)
            for schedule in {job.definition["schedule"] for job in jobs}
        )
        return not any(isinstance(t.parsed, Cron) and any(t.between(start, end)) for t in timings)

    def stop(self, ids: list[int]) -> dict[int, datetime]:
        self._alter(ids, f"'{_NEVER}' || own", "NULL")
        return dict.fromkeys(ids, self.now())

    def release(
        self, jobs: Sequence[Found], since: Mapping[str, datetime]
    ) -> dict[str, datetime | None]:
        self._alter(originals(jobs), "own", "false")
        # pg_cron's intervals have no fixed due times, so none is owed.
        fixed = (isinstance(parse(job.definition["schedule"]), Cron) for job in jobs)
        return {j.key: since[j.key] if owed else None for j, owed in zip(jobs, fixed, strict=True)}

    def _alter(self, ids: list[int], schedule: str, active: str) -> None:
        """Hosted servers often allow only the function; elsewhere one UPDATE is far quicker."""
        chosen = f"""(
            SELECT jobid, regexp_replace(schedule, '***=' || '{_NEVER}', '') AS own
            FROM cron.job JOIN unnest(%s::bigint[]) AS jobid USING (jobid)) AS chosen"""
        if self.value("SELECT has_table_privilege('cron.job', 'UPDATE')"):
            query = f"""
                UPDATE cron.job j SET schedule = {schedule}, active = coalesce({active}, active)
                FROM {chosen} WHERE j.jobid = chosen.jobid"""
        else:
            query = f"SELECT cron.alter_job(jobid, {schedule}, active := {active}) FROM {chosen}"
        try:
            self.connection.execute(query, [ids])
        except InsufficientPrivilege as error:
            raise UserError(
                f"cannot switch pg_cron's jobs off ({error.diag.message_primary})\n"
                "Grant this role EXECUTE on cron.alter_job, or name another role in --from."
            ) from None

    def busy(self, ids: Collection[int]) -> set[int]:
        busy, some_started = self._busy_by_history(ids)
        backends = self.rows("""
            SELECT usename, datname, CASE WHEN state = 'active' THEN query ELSE '' END
            FROM pg_stat_activity WHERE 'pg_cron' IN (application_name, backend_type)
        """)
        # Runs that wait for a free place show nowhere. Any job may have one, until none starts.
        if some_started or len(backends) >= int(self._settings.get("max_running_jobs", 32)):
            return set(ids)
        # History may be off, and a statement runs on after pg_cron has recorded it as cancelled.
        query = """
            SELECT jobid FROM cron.job
            WHERE username = %s AND database = %s AND starts_with(command, %s)
        """
        return busy.union(*(self.column(query, *backend) for backend in backends))

    def _busy_by_history(self, ids: Collection[int]) -> tuple[set[int], bool]:
        """Jobs with a run that has not ended, and whether a run began since the last look."""
        runs = self.rows(
            """
            SELECT jobid, runid, status IN ('succeeded', 'failed') AS ended,
                   job_pid IN (SELECT pid FROM pg_stat_activity) AS alive
            FROM cron.job_run_details
            WHERE runid >= %s AND (runid > %s OR status NOT IN ('succeeded', 'failed'))
              AND jobid IN (SELECT unnest(%s::bigint[]))
            """,
            self._oldest_open_run,
            self._seen_run,
            list(ids),
        )
        newest = max((run.runid for run in runs), default=0)
        some_started, self._seen_run = newest > self._seen_run, max(newest, self._seen_run)
        # A row that has no backend is either connecting, or was left behind by a restart.
        now = time.monotonic()
        live = [
            run
            for run in runs
            if not run.ended
            and (run.alive or now - self._first_seen.setdefault(run.runid, now) < _CONNECT_SECONDS)
        ]
        self._oldest_open_run = min((run.runid for run in live), default=self._seen_run)
        return {run.jobid for run in live}, some_started


@lru_cache(maxsize=16_384)
def _carried_schedule(
    text: str, version: tuple[int, ...], day_rule: str
) -> tuple[str, str | None, bool]:
    """The schedule to keep, a note if its meaning changes, and whether pg_cron ran the job."""
    reading = as_read(text, version, day_rule)
    if reading is None:
        return text, f'pg_cron never runs "{text}" and pgtick would, so it arrives paused', False
    with suppress(ScheduleError):
        if _meaning(parse(text, day_rule)) == _meaning(parse(reading, day_rule)):
            return text, None, True
        return text, f'pg_cron misreads "{text}" as "{reading}"; it will run as written', True
    return reading, f'"{text}" becomes "{reading}", which is all that pg_cron reads of it', True


def _meaning(schedule: Schedule) -> Schedule:
    return replace(schedule, fixed_time=False) if isinstance(schedule, Cron) else schedule
