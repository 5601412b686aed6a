"""Whole definitions of jobs, groups and calendars, read and written in bulk."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import orjson
from psycopg import sql

from pgtick.errors import UserError
from pgtick.schedule.options import Option
from pgtick.store.schema import Connection

Definition = dict[str, Any]
"""Options by name, as JSON values. A job also has `steps`, `id`, `file_key` and `source`."""

SHARED = {"groups": ("concurrency_group", "max_running"), "calendars": ("calendar", "dates")}
"""What jobs share: its view, and what it has beside a name and an owner."""

_GIVEN = "FROM jsonb_populate_recordset(NULL::{view}, %s::jsonb) AS new"
_INSERT = "INSERT INTO {view} ({columns}) SELECT {new} " + _GIVEN
_UPDATE = "UPDATE {view} AS old SET ({columns}) = ROW({new}) " + _GIVEN

_APPLY_LOCK = int.from_bytes(b"pgtick:f")
# As pgtick._definition spells values. Behind a pooler, the session's own settings may be any.
_SPELLING = """
    SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 1
"""


@dataclass(frozen=True)
class Stored:
    """All that the current role can see."""

    role: str
    is_admin: bool
    database: str
    timezone: str
    parked_steps: int
    shared: dict[str, list[Definition]]
    jobs: list[Definition]


def to_json(value: Any) -> str:
    """JSON with every digit kept, and the same text for values that jsonb stores alike."""
    return orjson.dumps(value, default=_number, option=orjson.OPT_SORT_KEYS).decode()


def _number(value: Decimal) -> orjson.Fragment:
    return orjson.Fragment(format(value if value else abs(value), "f"))


def _from_json(text: str | None, job_id: int) -> Any:
    if text is None:
        raise UserError(f"job {job_id} has a parameter that is nested too deeply for a file")
    return json.loads(text, parse_float=Decimal, parse_int=_integer)


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) < 19 else Decimal(text)


@contextmanager
def reading(connection: Connection) -> Iterator[None]:
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        connection.execute(_SPELLING)
        yield


@contextmanager
def applying(connection: Connection, *, dry_run: bool) -> Iterator[None]:
    """One transaction. Deployments take turns, and each sees what the one before it did."""
    with connection.transaction(force_rollback=dry_run):
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute(_SPELLING)
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_APPLY_LOCK])
        yield


def read(connection: Connection) -> Stored:
    connection.execute("SELECT pgtick._refuse('jobs') WHERE pgtick._caller() IS NULL")
    [site] = connection.execute(
        """
        SELECT current_user::text, pgtick._is_admin(), current_database()::text, timezone,
               (SELECT count(*) FROM pgtick._my_step WHERE job_id IS NULL)
        FROM pgtick.setting
        """
    ).fetchall()
    query = sql.SQL(
        "SELECT json_build_object('name', name, {key}, {column}, 'owner', pg_get_userbyid(owner))"
        " FROM pgtick.{view} ORDER BY name"
    )
    shared = {}
    for kind, (view, column) in SHARED.items():
        parts = {"key": column, "column": sql.Identifier(column), "view": sql.Identifier(view)}
        shared[kind] = [item for (item,) in connection.execute(query.format(**parts))]
    rows = connection.execute(
        """
        SELECT j.id, CASE WHEN NOT job @? 'strict $.**{200}' THEN job::text END,
               coalesce(r.rolname::text, j.owner_name)
        FROM pgtick._my_job j LEFT JOIN pg_roles r ON r.oid = j.owner, pgtick._definition(j) AS job
        ORDER BY j.id
        """
    )
    jobs = [_from_json(text, job_id) | {"owner": owner} for job_id, text, owner in rows]
    role, is_admin, database, timezone, parked_steps = site
    return Stored(role, is_admin, database, timezone, parked_steps, shared, jobs)


def spellings(connection: Connection, option: Option, texts: Sequence[str]) -> list[str | None]:
    """Each value as `read` would give it back, or None if it is outside the option's range."""
    query = sql.SQL(
        """
        SELECT CASE WHEN (value NOT BETWEEN %s::{type} AND %s::{type}) IS NOT TRUE
                    THEN to_json(value) END
        FROM unnest(%s::text[]::{type}[]) AS value
        """
    ).format(type=sql.SQL(option.type))
    rows = connection.execute(query, [option.minimum, option.maximum, texts])
    return [value for (value,) in rows]


def expect_growth(connection: Connection) -> None:
    """Foreign keys and prepared statements would keep plans made while the tables were small."""
    connection.execute(
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off;"
        "SET LOCAL enable_mergejoin = off; SET LOCAL jit = off"
    )


def save_shared(connection: Connection, kind: str, item: Definition, *, is_new: bool) -> None:
    statement = _INSERT if is_new else f"{_UPDATE} WHERE old.name = new.name"
    _write(connection, statement, SHARED[kind][0], [item])


def save(connection: Connection, jobs: Sequence[Definition], *, new_ids: bool = False) -> list[int]:
    """Set the given keys on the jobs that have an id, and create the others. Gives their ids.

    It does what pgtick._save does, but with a few statements for any number of jobs. With
    `new_ids`, an id that no job has is for a new one.
    """
    ids = [job["id"] for job in jobs if "id" in job]
    lock = "SELECT id FROM pgtick._my_job WHERE id = ANY (%s::bigint[]) FOR NO KEY UPDATE"
    stored = {job_id for (job_id,) in connection.execute(lock, [ids])}
    if len(stored) < len(ids) and not new_ids:
        raise UserError("someone removed a job meanwhile, so nothing was changed: try again")
    numbered = _with_ids(connection, "job", jobs)
    old = [job for job in numbered if job["id"] in stored]
    new = [job for job in numbered if job["id"] not in stored]
    _write(connection, f"{_UPDATE} WHERE old.id = new.id", "_my_job", old)
    _write(connection, _INSERT, "_my_job", new)

    steps = [
        {"position": 10 * place, "more_parameters": None} | step | {"job_id": job["id"]}
        for job in numbered
        for place, step in enumerate(job.get("steps", ()), 1)
    ]
    _replace_steps(connection, [job["id"] for job in old if "steps" in job], steps)
    return [job["id"] for job in numbered]


def _replace_steps(connection: Connection, jobs: list[int], steps: list[Definition]) -> None:
    """Steps that stay are updated in place. Removing them would rewrite their jobs, twice."""
    query = "SELECT id FROM pgtick._my_step WHERE job_id = ANY (%s::bigint[])"
    stored = {step_id for (step_id,) in connection.execute(query, [jobs])}
    steps = _with_ids(connection, "step", steps)
    kept = [step for step in steps if step["id"] in stored]
    gone = list(stored - {step["id"] for step in kept})
    connection.execute("DELETE FROM pgtick._my_step WHERE id = ANY (%s::bigint[])", [gone])
    connection.execute(
        "DELETE FROM pgtick._my_parameter WHERE step_id = ANY (%s::bigint[])", [list(stored)]
    )
    _write(connection, f"{_UPDATE} WHERE old.id = new.id", "_my_step", kept)
    _write(connection, _INSERT, "_my_step", [step for step in steps if step["id"] not in stored])
    more = [row | {"step_id": s["id"]} for s in steps for row in s["more_parameters"] or ()]
    _write(connection, _INSERT, "_my_parameter", more)


def _with_ids(connection: Connection, kind: str, rows: Sequence[Definition]) -> list[Definition]:
    missing = sum(row.get("id") is None for row in rows)
    query = "SELECT pgtick._new_id(%s) FROM generate_series(1, %s::integer)"
    ids = (new_id for (new_id,) in connection.execute(query, [kind, missing]))
    return [row | {"id": next(ids)} if row.get("id") is None else row for row in rows]


def _write(connection: Connection, statement: str, view: str, rows: Sequence[Definition]) -> None:
    """One statement for each set of columns, since those that a row leaves out must stay out."""
    alike: dict[frozenset[str], list[Definition]] = {}
    for row in rows:
        values = {key: row[key] for key in row if key not in ("steps", "more_parameters")}
        alike.setdefault(frozenset(values), []).append(_as_row(values))
    for names, batch in alike.items():
        query = sql.SQL(statement).format(
            view=sql.Identifier("pgtick", view),
            columns=sql.SQL(", ").join(map(sql.Identifier, names)),
            new=sql.SQL(", ").join(sql.Identifier("new", name) for name in names),
        )
        connection.execute(query, [to_json(batch)])


def remove(connection: Connection, jobs: Sequence[Definition]) -> list[int]:
    ids = [job["id"] for job in jobs]
    connection.execute("DELETE FROM pgtick._my_job WHERE id = ANY (%s::bigint[])", [ids])
    return ids


def _as_row(definition: Definition) -> Definition:
    """regrole reads a name as SQL would, folding its case unless it is quoted."""
    if "owner" not in definition:
        return definition
    return definition | {"owner": '"{}"'.format(definition["owner"].replace('"', '""'))}
