"""Reads pgAgent's jobs, and switches them off."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import combinations
from typing import Any

from pgtick.schedule.syntax import DAY, FIELDS, Field
from pgtick.store.schema import Connection
from pgtick.transfer.imports.source import DatabaseSource, Found, originals, stretches

_LAST_DAY = 32


class _UnfitError(Exception):
    """Says why a job cannot be carried over."""


@dataclass(frozen=True)
class _Schedule:
    fields: tuple[frozenset[int], ...]  # as cron's five; an empty one allows any value
    starts_at: datetime | None
    ends_at: datetime | None
    excluded: frozenset[date]

    def options(self) -> dict[str, Any]:
        return {
            "schedule": " ".join(map(_field_text, FIELDS, self.fields)),
            "starts_at": self.starts_at and self.starts_at.isoformat(),
            "ends_at": self.ends_at and self.ends_at.isoformat(),
            "calendar": sorted(self.excluded) or None,
        }


class PgAgent(DatabaseSource):
    kind = "pgagent"
    table = "pgagent.pga_job"
    switch_on = "UPDATE pgagent.pga_job SET jobenabled = true"
    id_column = "jobid"
    last_run_query = "SELECT max(jlgid) FROM pgagent.pga_joblog"
    runs_query = """
        SELECT jlgid, jlgjobid,
               CASE jlgstatus WHEN 's' THEN 'succeeded' WHEN 'd' THEN 'unknown' ELSE 'failed' END,
               jlgstart, jlgstart + coalesce(jlgduration, '0'), NULL, NULL, NULL, NULL, NULL,
               failure, steps
        FROM pgagent.pga_joblog, LATERAL (
            SELECT min(jsloutput) FILTER (WHERE jslstatus = 'f') AS failure,
                   json_agg(json_build_object(
                       'step_id', jstid, 'name', jstname, 'ignore_error', jstonerror <> 'f',
                       'kind', CASE jstkind WHEN 's' THEN 'sql' ELSE 'program' END,
                       'command', CASE jstkind WHEN 's' THEN jstcode ELSE '(script)' END,
                       'status', CASE WHEN jslstatus = 's' THEN 'succeeded'
                                      WHEN jslstatus IN ('f', 'i') THEN 'failed' ELSE 'unknown' END,
                       'started_at', jslstart, 'finished_at', jslstart + coalesce(jslduration, '0'),
                       'exit_status', CASE jstkind WHEN 'b' THEN jslresult END,
                       'output', nullif(jsloutput, ''))) AS steps
            FROM pgagent.pga_jobsteplog JOIN pgagent.pga_jobstep ON jstid = jsljstid
            WHERE jsljlgid = jlgid
        ) AS logged
        WHERE jlgstatus <> 'r'
    """

    def __init__(self, connection: Connection, timezone: str | None, owner: str | None) -> None:
        super().__init__(connection)
        self.timezone = timezone or self.session_zone()
        self._owner = owner or self.client_role("pid IN (SELECT jagpid FROM pgagent.pga_jobagent)")

    def read(self) -> list[Found]:
        steps, schedules = defaultdict(list), defaultdict(list)
        for step in self.rows("SELECT * FROM pgagent.pga_jobstep ORDER BY jstname, jstid"):
            steps[step.jstjobid].append(step)
        for schedule in self.rows("""
            SELECT s.*, CASE WHEN jscstart > now() THEN date_trunc('minute', jscstart) END AS start,
                   array_remove(array_agg(jexdate), NULL) AS dates,
                   bool_or(jextime IS NOT NULL) AS skips_times
            FROM pgagent.pga_schedule s LEFT JOIN pgagent.pga_exception
                ON jexscid = jscid AND (jexdate IS NULL OR jexdate >= current_date - 1)
            WHERE jscenabled AND (jscend IS NULL OR jscend >= greatest(now(), jscstart))
            GROUP BY jscid ORDER BY jscid
        """):
            schedules[schedule.jscjobid].append(schedule)
        rows = self.rows("SELECT * FROM pgagent.pga_job ORDER BY jobid")
        names = Counter(row.jobname for row in rows)
        return [
            job
            for row in rows
            for job in self._jobs(row, steps[row.jobid], schedules[row.jobid], names[row.jobname])
        ]

    def _jobs(
        self, row: Any, steps: list[Any], schedules: list[Any], namesakes: int
    ) -> list[Found]:
        name = row.jobname if namesakes == 1 else f"{row.jobname} ({row.jobid})"
        options = {
            "name": name,
            "owner_name": self._owner,
            "timezone": self.timezone,
            "node": row.jobhostagent or None,
            # pgAgent skips due times while a job runs, and starts an overdue job however late.
            "day_rule": "both",
            "overlap": "skip",
            "missed_grace": "100 years",
            "steps": [_step(step) | {"id": step.jstid} for step in steps],
        }
        first = Found(str(row.jobid), f"{row.jobid} {name}", options, row.jobid, row.jobenabled)
        try:
            timings = [schedule.options() for schedule in _merged(schedules)]
        except _UnfitError as error:
            first.refusal = str(error)
            return [first]
        if namesakes > 1:
            first.notes.append(f'is renamed "{name}", since names are unique')
        if len(timings) > 1:
            options["concurrency_group"] = f"pgagent {name}"
            first.notes.append(f"becomes {len(timings)} jobs, one a schedule, which never overlap")
        first.definition = options | (timings[0] if timings else {"schedule": None})
        first.definition["id"] = row.jobid

        jobs = [first]
        for number, timing in enumerate(timings[1:], 2):
            own = {"name": f"{name} (schedule {number})"}
            own_steps = {"steps": [_step(step) for step in steps]}
            definition = options | timing | own | own_steps
            jobs.append(
                Found(f"{row.jobid}/{number}", own["name"], definition, row.jobid, row.jobenabled)
            )
        return jobs

    def stop(self, ids: list[int]) -> dict[int, datetime]:
        # An agent polls, so a due time that has passed may not have started yet.
        query = """
            UPDATE pgagent.pga_job j SET jobenabled = false
            FROM (SELECT jobid, jobnextrun FROM pgagent.pga_job
                  WHERE jobid IN (SELECT unnest(%s::integer[])) FOR NO KEY UPDATE) AS was
            WHERE j.jobid = was.jobid RETURNING j.jobid, least(was.jobnextrun, now())
        """
        return dict(self.rows(query, ids))

    def busy(self, ids: Collection[int]) -> set[int]:
        query = "SELECT jobid FROM pgagent.pga_job JOIN pg_stat_activity ON pid = jobagentid"
        return set(self.column(query))

    def release(
        self, jobs: Sequence[Found], since: Mapping[str, datetime]
    ) -> dict[str, datetime | None]:
        query = """
            SELECT jobid, joblastrun + '1 microsecond' FROM pgagent.pga_job
            WHERE jobid IN (SELECT unnest(%s::integer[])) AND joblastrun IS NOT NULL
        """
        ran = dict(self.rows(query, originals(jobs)))
        return {j.key: max(since[j.key], ran.get(j.original, since[j.key])) for j in jobs}


def _step(row: Any) -> dict[str, Any]:
    # Each kind sets every key, since a step that an earlier import copied may have had another.
    step = dict.fromkeys(("parameters", "database", "connection")) | {
        "name": row.jstname,
        "active": row.jstenabled,
        "ignore_error": row.jstonerror != "f",
        "autonomous": row.jstkind != "b",
    }
    if row.jstkind == "b":
        return step | {"kind": "program"} | _script(row.jstcode.replace("\r\n", "\n"))
    step |= {"kind": "sql", "command": row.jstcode}
    return step | (
        {"connection": row.jstconnstr} if row.jstconnstr else {"database": row.jstdbname}
    )


def _script(code: str) -> dict[str, Any]:
    interpreter = code.partition("\n")[0][2:].split(maxsplit=1) if code.startswith("#!") else None
    if not interpreter:
        return {"command": "/bin/sh", "parameters": ["-c", code]}
    program, *argument = map(str.strip, interpreter)
    return {"command": program, "parameters": {"args": [*argument, "/dev/stdin"], "stdin": code}}


def _merged(rows: list[Any]) -> list[_Schedule]:
    """As few schedules as give the same times, none of which coincide."""
    merged: list[_Schedule] = []
    for row in rows:
        if row.skips_times:
            raise _UnfitError(f'schedule "{row.jscname}" has an exception for a time of day')
        ticks = (row.jscminutes, row.jschours, row.jscmonthdays, row.jscmonths, row.jscweekdays)
        fields = tuple(
            frozenset(value for value, ticked in enumerate(boxes, field.low) if ticked)
            for field, boxes in zip(FIELDS, ticks, strict=True)
        )
        new = _Schedule(fields, row.start, row.jscend, frozenset(row.dates))
        for index, old in enumerate(merged):
            if union := _union(old, new):
                merged[index] = union
                break
        else:
            merged.append(new)
    if any(_may_coincide(*pair) for pair in combinations(merged, 2)):
        raise _UnfitError("two of its schedules can be due together, and no one schedule says both")
    return merged


def _union(old: _Schedule, new: _Schedule) -> _Schedule | None:
    pairs = list(zip(old.fields, new.fields, strict=True))
    if replace(old, fields=new.fields) != new or sum(a != b for a, b in pairs) > 1:
        return None
    return replace(old, fields=tuple(a | b if a and b else frozenset() for a, b in pairs))


def _may_coincide(one: _Schedule, other: _Schedule) -> bool:
    for first, second in ((one, other), (other, one)):
        if first.ends_at and second.starts_at and first.ends_at < second.starts_at:
            return False
    last_days = frozenset(range(28, _LAST_DAY + 1))
    days = [
        s.fields[2] | last_days if _LAST_DAY in s.fields[2] else s.fields[2] for s in (one, other)
    ]
    pairs = list(zip(one.fields, other.fields, strict=True))
    pairs[2] = (days[0], days[1])
    return all(not a or not b or a & b for a, b in pairs)


def _field_text(field: Field, values: frozenset[int]) -> str:
    numbers = stretches(value for value in values if value <= field.high)
    items = [str(first) if first == last else f"{first}-{last}" for first, last in numbers]
    return ",".join(items + ["L"] * (field is DAY and _LAST_DAY in values)) or "*"
