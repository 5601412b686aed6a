"""Copies another scheduler's runs into the history, a batch at a time."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import chain, islice

from pgtick.store.schema import Connection

COLUMNS = (
    "number bigint, key text, status text, started_at timestamptz, finished_at timestamptz, "
    "pid integer, owner_name text, database text, node text, command text, message text, steps json"
)
"""What a source's rows hold, in COPY's text format. Each of `steps` is a row of `_step_run`."""

_BATCH_ROWS = 20_000

_INSERT = """
    WITH run AS MATERIALIZED (
        SELECT CASE WHEN number <= last_run THEN number + run_offset
                    ELSE nextval('pgtick._run_id_seq') END AS id,
               i.job_id, j.name, coalesce(r.owner_name, j.owner_name, '') AS role,
               coalesce(r.database, j.database, current_database()) AS place, r.*
        FROM pg_temp.arriving r
        JOIN pgtick._import i ON i.source = %(source)s AND i.key = r.key
        LEFT JOIN pgtick._job j ON j.id = i.job_id
        WHERE (history_until IS NULL OR r.finished_at > history_until)
          AND (r.finished_at IS NULL OR r.finished_at <= %(until)s)
    ), added AS (
        INSERT INTO pgtick._history (
            id, job_id, job_name, owner, owner_name, database, node, pid, command, status, message,
            origin, scheduled_at, started_at, finished_at)
        SELECT id, job_id, name, coalesce(r.oid, 0), role, place, node, pid, command, status,
               message, 'schedule', coalesce(started_at, finished_at, %(until)s), started_at,
               coalesce(finished_at, %(until)s)
        FROM run LEFT JOIN pg_roles r ON r.rolname = role
        RETURNING finished_at
    ), steps AS (
        INSERT INTO pgtick._step_run (
            run_id, job_id, owner, attempt, node, step_id, name, kind, command, ignore_error,
            status, started_at, finished_at, exit_status, message, output)
        SELECT run.id, run.job_id, coalesce(r.oid, 0), 1, run.node,
               (SELECT id FROM pgtick._step WHERE id = s.step_id AND job_id = run.job_id), s.name,
               s.kind, s.command, s.ignore_error, s.status, s.started_at, s.finished_at,
               s.exit_status, CASE WHEN s.kind = 'sql' THEN s.output END,
               CASE WHEN s.kind <> 'sql' THEN s.output END
        FROM run LEFT JOIN pg_roles r ON r.rolname = role,
             json_populate_recordset(NULL::pgtick._step_run, run.steps) AS s
        WHERE run.steps IS NOT NULL
        ON CONFLICT DO NOTHING
    )
    SELECT count(*), min(finished_at) FROM added
"""


def longer_retention(connection: Connection, oldest: datetime | None) -> timedelta | None:
    """What keeps a run of that age for as long as a new one, if it would be pruned as it is."""
    row = connection.execute(
        """
        SELECT least(date_trunc('day', now() - %(oldest)s::timestamptz) + keep_for, '36000 days')
        FROM pgtick._installation WHERE %(oldest)s::timestamptz < now() - keep_for + '1 day'
        """,
        {"oldest": oldest},
    ).fetchone()
    return row[0] if row else None


def copy_runs(
    connection: Connection,
    source: str,
    rows: Iterable[bytes],
    until: datetime,
    advance: Callable[[int], None],
) -> int:
    """Add the runs that ended by `until` and are not here yet, all or none. Gives their count."""
    remaining = iter(rows)
    total, ages = 0, []
    with connection.transaction():
        connection.execute(f"CREATE TEMP TABLE arriving ({COLUMNS}) ON COMMIT DROP")
        for first in remaining:
            cursor = connection.cursor()
            with cursor.copy("COPY pg_temp.arriving FROM STDIN") as copy:
                for row in chain([first], islice(remaining, _BATCH_ROWS - 1)):
                    copy.write(row)
            advance(cursor.rowcount)
            [(count, oldest)] = cursor.execute(_INSERT, {"source": source, "until": until})
            cursor.execute("TRUNCATE pg_temp.arriving")
            if count:
                total += count
                ages.append(oldest)
        if total:
            connection.execute(
                "UPDATE pgtick._import SET history_until = %s WHERE source = %s", [until, source]
            )
            if retention := longer_retention(connection, min(ages)):
                connection.execute("UPDATE pgtick._installation SET keep_for = %s", [retention])
    return total
