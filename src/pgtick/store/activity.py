"""Views across many of pgtick's jobs: when they ran, when they are due, and how they connect."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from pgtick.schedule.timing import Timing
from pgtick.store.query import Row, rows, value
from pgtick.store.schema import Connection

MAX_STARTS_A_STEP = 1000
MAX_TREND_CANDIDATES = 100

TIMING_OPTIONS = (
    "schedule", "timezone", "day_rule", "starts_at", "ends_at", "window_start", "window_end",
    "calendar",
)  # fmt: skip
_TIMING = ", ".join(TIMING_OPTIONS)
_DATES = "(SELECT dates FROM pgtick.calendar WHERE name = calendar) AS dates"


def starts(
    connection: Connection, start: datetime, step: timedelta, job_ids: Sequence[int]
) -> list[Row]:
    """Runs that began in each step from `start`: at, job_id, jobs, runs and failed.

    Jobs that are not in `job_ids` share one row, whose job_id is None.
    """
    # OFFSET keeps `until` a plain value: a sum would not pass the view's barrier to the index.
    return rows(
        connection,
        """SELECT at, counted.*
           FROM (SELECT at, at + %(step)s AS until
                 FROM generate_series(%(start)s, now(), %(step)s) AS at OFFSET 0) AS step, LATERAL (
               SELECT CASE WHEN job_id = ANY (%(ids)s::bigint[]) THEN job_id END AS job_id,
                      count(DISTINCT job_id) AS jobs, count(*) AS runs,
                      count(*) FILTER (WHERE status IN ('failed', 'unknown')) AS failed
               FROM (SELECT job_id, status FROM pgtick.run
                     WHERE started_at >= at AND started_at < until LIMIT %(most)s) AS run
               GROUP BY 1
           ) AS counted""",
        {"start": start, "step": step, "ids": list(job_ids), "most": MAX_STARTS_A_STEP},
    )


def timings(connection: Connection) -> list[Row]:
    """Active jobs, grouped by when they are due, the most shared first. See `to_timing`."""
    return rows(
        connection,
        f"""SELECT {_TIMING}, jitter, {_DATES}, array_agg(id) AS ids,
                   CASE WHEN schedule ~* '@(every|once|after)' THEN since ELSE 'epoch' END AS since
            FROM pgtick._my_job WHERE active AND schedule IS NOT NULL
            GROUP BY {_TIMING}, jitter, 12 ORDER BY count(*) DESC""",
    )


def timing(connection: Connection, job_id: int | None, changes: Mapping[str, Any]) -> Timing:
    """The timing that a job, or a new one, would have after these changes."""
    given = {name: changes[name] for name in TIMING_OPTIONS if name in changes}
    [found] = rows(
        connection,
        f"""SELECT schedule, pgtick._zone_name(timezone) AS timezone,
                   coalesce(day_rule, 'either') AS day_rule, starts_at, ends_at, window_start,
                   window_end, {_DATES},
                   coalesce(CASE WHEN %(given)s::jsonb = '{{}}' THEN since END, now()) AS since
            FROM jsonb_populate_record(
                (SELECT j FROM pgtick._my_job j WHERE id = %(id)s), %(given)s::jsonb)""",
        {"id": job_id, "given": json.dumps(given, default=str)},
    )
    return to_timing(found)


def to_timing(found: Row) -> Timing:
    fields = {name: found[name] for name in (*TIMING_OPTIONS, "since") if name != "calendar"}
    return Timing(**fields, excluded_dates=frozenset(found["dates"] or ()))


def slowing(connection: Connection) -> list[int]:
    """Jobs that are getting slower, among those whose last run took longest."""
    found: list[int] = value(
        connection,
        """SELECT ARRAY(
               SELECT id FROM (
                   SELECT id, getting_slower FROM pgtick.job_status WHERE id = ANY (ARRAY(
                       SELECT id FROM pgtick.job_status
                       ORDER BY last_duration DESC NULLS LAST LIMIT %s))
                   OFFSET 0
               ) AS longest WHERE getting_slower)""",
        [MAX_TREND_CANDIDATES],
    )
    return found


def dependencies(connection: Connection) -> list[tuple[int, int]]:
    """Pairs of a job and one that waits for it."""
    return connection.execute(
        """SELECT parent.id, child.id
           FROM (SELECT id, owner, unnest(depends_on) AS name FROM pgtick.job
                 WHERE depends_on IS NOT NULL) AS child
           JOIN pgtick.job parent USING (name, owner) ORDER BY 1, 2"""
    ).fetchall()
