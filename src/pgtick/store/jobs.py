"""Finds, lists, pauses and removes the caller's jobs. `definitions` reads and saves whole ones."""

import re
from collections.abc import Sequence
from typing import Literal

from psycopg import errors

from pgtick.errors import UserError
from pgtick.store.query import NotFound, Row, row, rows, value
from pgtick.store.schema import Connection

State = Literal["all", "active", "paused", "failed"]

_STATES: dict[State, str] = {
    "all": "true",
    "active": "active",
    "paused": "NOT active",
    "failed": "id IN (SELECT job_id FROM pgtick._my_failing)",
}
_SEARCH = """(%(search)s::text IS NULL OR strpos(lower(name), lower(%(search)s)) > 0
              OR strpos(lower(command), lower(%(search)s)) > 0)"""
_ORDERS = {"id": "id", "name": "name, id"}
_STATUS = """
    s.id, s.name, pg_get_userbyid(s.owner)::text AS owner, s.database, s.schedule, j.day_rule,
    s.timezone, s.active, j.depends_on, j.repeat, left(j.command, 500) AS command,
    next_run_at, last_status, last_run_id, last_started_at, last_duration,
    left(last_message, 500) AS last_message, last_success_at, failures_in_a_row, running, queued,
    obstacle"""
_TREND = "usual_duration, recent_duration, getting_slower"


def find(connection: Connection, reference: str, *, or_removed: bool = False) -> int:
    """The id of the job that a person means by a name, a number, or `id:` and a number."""
    number = re.fullmatch(r"(id:)?([0-9]{1,18})", reference)
    by_id = number and value(connection, "SELECT id FROM pgtick.job WHERE id = %s", [number[2]])
    by_name = None if number and number[1] and by_id else named(connection, reference)
    if by_id and by_name and by_id != by_name:
        raise UserError(
            f"{reference} is one job's name and another's id: write id:{by_name} or id:{by_id}"
        )
    found: int | None = by_name or by_id
    if found is None and or_removed:
        found = value(
            connection,
            """SELECT job_id FROM pgtick._my_change WHERE before ->> 'name' = %s OR job_id = %s
               ORDER BY id DESC LIMIT 1""",
            [reference, number and number[2]],
        )
    if found is None:
        raise NotFound(f'job "{reference}" does not exist')
    return found


def named(connection: Connection, name: str) -> int | None:
    """The caller's job of that name. An admin also reaches another's, if only one has the name."""
    try:
        with connection.transaction():
            return int(value(connection, "SELECT pgtick._job_named(%s)", [name]))
    except errors.UndefinedObject:
        return None


def page(
    connection: Connection,
    *,
    search: str | None = None,
    state: State = "all",
    order: Literal["id", "name"] = "id",
    offset: int = 0,
    limit: int | None = 100,
    trend: bool = False,
) -> list[Row]:
    """Jobs with their status. `search` is a piece of a name or a command, in any case."""
    ids = value(
        connection,
        f"""SELECT ARRAY(SELECT id FROM pgtick.job WHERE {_STATES[state]} AND {_SEARCH}
                         ORDER BY {_ORDERS[order]} OFFSET %(offset)s LIMIT %(limit)s)""",
        {"search": search or None, "offset": offset, "limit": limit},
    )
    return statuses(connection, ids, trend=trend)


def counts(connection: Connection, search: str | None = None) -> dict[str, int]:
    """How many jobs there are in each State."""
    columns = ", ".join(f'count(*) FILTER (WHERE {_STATES[s]}) AS "{s}"' for s in _STATES)
    query = f"SELECT {columns} FROM pgtick.job WHERE {_SEARCH}"
    return rows(connection, query, {"search": search or None})[0]


def statuses(connection: Connection, ids: Sequence[int], *, trend: bool = False) -> list[Row]:
    """In the order of `ids`, with long texts cut. `trend` reads each job's last 100 runs."""
    found = rows(
        connection,
        f"""SELECT {_STATUS}{f", {_TREND}" if trend else ""}
            FROM pgtick.job_status s JOIN pgtick.job j USING (id)
            WHERE s.id = ANY (%(ids)s::bigint[]) AND j.id = ANY (%(ids)s::bigint[])""",
        {"ids": list(ids)},
    )
    by_id = {job["id"]: job for job in found}
    return [by_id[job_id] for job_id in ids if job_id in by_id]


def status(connection: Connection, job_id: int) -> Row:
    if found := statuses(connection, [job_id], trend=True):
        return found[0]
    raise NotFound(f"job {job_id} does not exist")


def timezone(connection: Connection, job_id: int) -> str:
    query = "SELECT timezone FROM pgtick.job WHERE id = %s"
    return str(row(connection, query, [job_id], f"job {job_id}")["timezone"])


def set_active(connection: Connection, ids: Sequence[int], active: bool) -> None:
    """Resume or pause all of these jobs, or none."""
    _change(connection, ids, f"UPDATE pgtick.job SET active = {bool(active)}")


def remove(connection: Connection, ids: Sequence[int]) -> None:
    """Remove all of these jobs, or none. Their history stays."""
    _change(connection, ids, "DELETE FROM pgtick.job")


def _change(connection: Connection, ids: Sequence[int], statement: str) -> None:
    with connection.transaction():
        query = f"{statement} WHERE id = ANY (%s::bigint[]) RETURNING id"
        if absent := set(ids) - {job["id"] for job in rows(connection, query, [list(ids)])}:
            raise NotFound(f"job {min(absent)} does not exist")
