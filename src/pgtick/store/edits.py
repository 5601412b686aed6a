"""An edit to a job as plain SQL, which people can read before it runs and take elsewhere.

It names only what changes, so it neither undoes another's edit nor repeats a stored password.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pgtick.errors import UserError
from pgtick.schedule.options import JOB_OPTIONS, STEP_OPTIONS
from pgtick.store import definitions, exact_json, quoting
from pgtick.store.query import Row, value
from pgtick.store.quoting import literal
from pgtick.store.schema import Connection
from pgtick.store.step_passwords import without_passwords

_NEW_STEP: Row = {"id": None} | {option.name: option.default for option in STEP_OPTIONS}


@dataclass(frozen=True)
class Edit:
    statements: list[str]
    shown: list[str]  # the same, with placeholders for passwords

    def run(self, connection: Connection) -> Any:
        """Gives the first statement's value, which is a new job's id."""
        with connection.transaction():
            cursors = [connection.execute(statement.encode()) for statement in self.statements]
            return cursors[0].fetchall()[0][0] if cursors and cursors[0].description else None


def named(connection: Connection, name: str, owner: str | None) -> int | None:
    found: int | None = value(connection, _find(name, owner))
    return found


def create(job: Mapping[str, Any], steps: Sequence[Row]) -> Edit:
    given = {
        option.name: literal(job[option.name])
        for option in JOB_OPTIONS
        if job.get(option.name) not in (None, option.default)
    }
    job_id = f"({_find(job['name'], job.get('owner'))})"
    return _with_steps([quoting.call("pgtick.schedule", given)], job_id, steps, [])


def change(stored: Row, job: Mapping[str, Any], steps: Sequence[Row] | None) -> Edit:
    """`stored` holds the passwords. Of `steps`, those with an "id" are edits to stored ones."""
    assignments = {
        name: _role(new) if name == "owner" else literal(new)
        for name, new in job.items()
        if new != stored[name]
    }
    condition = f"id = {stored['id']}"
    first = [quoting.update("pgtick.job", assignments, condition)] if assignments else []
    if steps is None:
        return Edit(first, first)
    return _with_steps(first, str(stored["id"]), steps, stored["steps"])


def _find(name: str, owner: str | None) -> str:
    return f"SELECT id FROM pgtick.job WHERE name = {literal(name)} AND owner = {_role(owner)}"


def _role(name: str | None) -> str:
    return f"quote_ident({'current_user' if name is None else literal(name)})::regrole"


def _with_steps(first: list[str], job_id: str, steps: Sequence[Row], stored: list[Row]) -> Edit:
    old = {step["id"]: step for step in stored}
    kept = [step["id"] for step in steps if "id" in step]
    if len(old.keys() & kept) < len(kept):
        raise UserError("a step is listed twice, or was removed meanwhile: read the job again")
    removals = [f"DELETE FROM pgtick.step WHERE id = {id};" for id in old if id not in kept]
    edit = Edit(first + removals, first + removals)

    in_order = [step.get("id") for step in steps] == [id for id in old if id in kept]
    befores = [old.get(step.get("id"), _NEW_STEP) for step in steps]
    wanted = [
        without_passwords(before) | step | ({} if in_order else {"position": 10 * n})
        for n, (before, step) in enumerate(zip(befores, steps, strict=True), 1)
    ]
    afters = definitions.restored_steps(wanted, stored)
    for n, (before, after) in enumerate(zip(befores, afters, strict=True), 1):
        if not after["command"]:
            raise UserError(f"step {n} needs a command")
        # As text, since to Python 1, 1.0 and true are all equal.
        if changed := [o.name for o in STEP_OPTIONS if repr(after[o.name]) != repr(before[o.name])]:
            edit.statements.append(_write_step(job_id, after, changed))
            edit.shown.append(_write_step(job_id, without_passwords(after), changed))
    return edit


def _write_step(job_id: str, step: Row, changed: list[str]) -> str:
    texts = {name: literal(step[name]) for name in changed}
    if "parameters" in changed and step["parameters"] is not None:
        texts["parameters"] = literal(exact_json.dumps(step["parameters"]))
    if step["id"] is not None:
        return quoting.update("pgtick.step", texts, f"id = {step['id']}")
    values = ",\n    ".join([job_id, *texts.values()])
    return f"INSERT INTO pgtick.step (job_id, {', '.join(texts)}) VALUES (\n    {values}\n);"
