"""`pgtick changes` and `pgtick undo`."""

from typing import Annotated

import typer

from pgtick.cli.common import Dsn, Json, Limit, open_database
from pgtick.cli.output import as_text, print_json, print_records, say
from pgtick.cli.show import OptionalJob
from pgtick.cli.wording import label
from pgtick.errors import UserError
from pgtick.store import changes, jobs
from pgtick.store.query import Row


def list_changes(
    job: OptionalJob = None,
    before: Annotated[int | None, typer.Option(metavar="CHANGE", help="Only older ones")] = None,
    limit: Limit = 20,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """List who changed which job, newest first."""
    with open_database(dsn) as connection:
        job_id = None if job is None else jobs.find(connection, job, or_removed=True)
        found = changes.page(connection, job_id=job_id, before=before, limit=limit)
    if json:
        print_json(found)
        return
    columns = {
        "Change": "id",
        "When": "changed_at",
        "Who": "changed_by",
        "Job": "job",
        "What": "what",
    }
    shown = [c | {"job": c["job_name"] or c["job_id"], "what": _what(c)} for c in found]
    print_records(shown, columns, empty="No changes.")


def undo(
    change: Annotated[
        str, typer.Argument(metavar="CHANGE", help="A change's id, or a job's name for its latest")
    ],
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Take back a change to a job, even its removal."""
    with open_database(dsn) as connection:
        if change.isdecimal():
            found = [changes.read(connection, int(change))]
        else:
            job_id = jobs.find(connection, change, or_removed=True)
            found = changes.page(connection, job_id=job_id, limit=1)
        if not found:
            raise UserError(f'no change to job "{change}" is on record')
        [undone] = found
        changes.undo(connection, undone["id"])
    job = label({"id": undone["job_id"], "name": undone["job_name"]})
    print_json(undone) if json else say(f"Undid change {undone['id']} to {job} ({_what(undone)}).")


def _what(change: Row) -> str:
    def difference(name: str) -> str:
        old, new = (as_text(change[side].get(name)) or "none" for side in ("before", "after"))
        return name if name == "steps" else f"{name}: {old} -> {new}"

    return "; ".join(map(difference, change["changed"])) or change["action"]
