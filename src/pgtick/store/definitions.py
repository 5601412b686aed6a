"""Reads and saves whole jobs: their options and "steps", as JSON values.

Inline passwords are read as a placeholder, and saving a placeholder keeps the stored password.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import psycopg

from pgtick.errors import UserError
from pgtick.schedule.options import JOB_OPTIONS, STEP_OPTIONS, Option
from pgtick.store import exact_json
from pgtick.store.query import NotFound, Row, instant, rows, value
from pgtick.store.schema import Connection
from pgtick.store.step_passwords import with_passwords_of, without_passwords

_JOB_KEYS = ("id", *(option.name for option in JOB_OPTIONS), "source", "steps")
_STEP_KEYS = ("id", *(option.name for option in STEP_OPTIONS), "more_parameters")
_INSTANTS = [option.name for option in JOB_OPTIONS if option.type == "timestamptz"]


def read(connection: Connection, job_id: int) -> Row:
    return _for_people(read_with_passwords(connection, job_id))


def read_many(connection: Connection, ids: Sequence[int] | None = None) -> list[Row]:
    """These jobs, or all that the caller sees, in order of id."""
    return [_for_people(job) for job in _select(connection, ids)]


def defaults(connection: Connection) -> tuple[Row, Row]:
    """The defaults of a job's and of a step's options, spelled as `read` spells them."""
    [found] = rows(
        connection,
        """SELECT to_jsonb(jsonb_populate_record(NULL::pgtick.job, %s::jsonb)) AS job,
                  to_jsonb(jsonb_populate_record(NULL::pgtick.step, %s::jsonb)) AS step""",
        [
            exact_json.dumps({o.name: o.default for o in options})
            for options in (JOB_OPTIONS, STEP_OPTIONS)
        ],
    )
    return found["job"], found["step"]


def save(connection: Connection, definition: Mapping[str, Any]) -> int:
    """Set the given keys on the job with that "id", or on a new job if there is no "id".

    None sets an option back to its default. "steps", if given, replaces all steps. Values may
    be text in PostgreSQL's spelling; an instant with no offset is in the job's time zone.
    """
    given = _with_defaults(definition, JOB_OPTIONS, _JOB_KEYS)
    if "steps" in given:
        given["steps"] = [_with_defaults(s, STEP_OPTIONS, _STEP_KEYS) for s in given["steps"] or []]
    try:
        with connection.transaction():
            return _save(connection, given)
    except psycopg.DataError:
        # The server's message names the value, but not the option.
        check_types(connection, given, JOB_OPTIONS)
        for step in given.get("steps", []):
            check_types(connection, step, STEP_OPTIONS)
        raise


def _save(connection: Connection, definition: Row) -> int:
    given, stored = dict(definition), {}
    if given.get("id") is not None:
        lock = "SELECT FROM pgtick._my_job WHERE id = %s FOR NO KEY UPDATE"
        connection.execute(lock, [given["id"]])
        stored = read_with_passwords(connection, given["id"])
    if "owner" in given:
        query = "SELECT quote_ident(coalesce(%s, current_user))"
        given["owner"] = value(connection, query, [given["owner"]])
    for name in _INSTANTS:
        if given.get(name) is not None:
            given[name] = instant(connection, given[name], (stored | given).get("timezone"))
    if "steps" in given:
        given["steps"] = restored_steps(given["steps"], stored.get("steps", []))
    return int(value(connection, "SELECT pgtick._save(%s::jsonb)", [exact_json.dumps(given)]))


def _select(connection: Connection, ids: Sequence[int] | None) -> list[Row]:
    found = rows(
        connection,
        """SELECT (pgtick._definition(j) || jsonb_build_object('owner', coalesce(
                      (SELECT rolname::text FROM pg_roles WHERE oid = j.owner), owner_name)
                  ))::text AS job
           FROM pgtick._my_job j WHERE %(ids)s::bigint[] IS NULL OR id = ANY (%(ids)s::bigint[])
           ORDER BY id""",
        {"ids": None if ids is None else list(ids)},
    )
    return [exact_json.loads(each["job"]) for each in found]


def read_with_passwords(connection: Connection, job_id: int) -> Row:
    if found := _select(connection, [job_id]):
        return found[0]
    raise NotFound(f"job {job_id} does not exist")


def _for_people(job: Row) -> Row:
    steps = [without_passwords({key: step[key] for key in _STEP_KEYS}) for step in job["steps"]]
    return {key: job[key] for key in _JOB_KEYS} | {"steps": steps}


def restored_steps(steps: list[Row], stored: list[Row]) -> list[Row]:
    """Pairs steps with stored ones as pgtick._save_steps does: by id, else by place."""
    by_id = any("id" in step for step in steps)
    old = {step["id"] if by_id else place: step for place, step in enumerate(stored)}
    restored = []
    for place, step in enumerate(steps):
        before = old.get(step.get("id") if by_id else place, {})
        dialect_columns = {key: before[key] for key in before if key not in _STEP_KEYS}
        try:
            step = _restored(step, before)
        except ValueError as error:
            raise UserError(f"step {place + 1}: {error}") from None
        restored.append(dialect_columns | step)
    return restored


def _restored(step: Row, before: Row) -> Row:
    """Put back what reading the step has hidden or rounded."""
    step = with_passwords_of(before, step)
    return step | {
        key: exact_json.with_digits_of(before.get(key), step[key])
        for key in ("parameters", "more_parameters")
        if key in step
    }


def _with_defaults(given: Mapping[str, Any], options: Iterable[Option], keys: Sequence[str]) -> Row:
    if unknown := [key for key in given if key not in keys]:
        raise UserError(f'"{unknown[0]}" is not an option')
    reset = {o.name: o.default for o in options if o.name in given and given[o.name] is None}
    return {**given, **reset}


def check_types(connection: Connection, given: Row, options: Iterable[Option]) -> None:
    for option in options:
        if given.get(option.name) is not None:
            query = f"SELECT * FROM jsonb_to_record(%s::jsonb) AS given (value {option.type})"
            try:
                with connection.transaction():
                    connection.execute(query, [exact_json.dumps({"value": given[option.name]})])
            except psycopg.DataError as error:
                raise UserError(f"{option.name}: {error.diag.message_primary}") from None
