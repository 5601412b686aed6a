"""Makes the changes of a plan, in an order that the dependencies between jobs allow."""

import re
from collections.abc import Callable, Sequence

from pgtick.errors import UserError
from pgtick.store import catalog
from pgtick.store.catalog import Definition
from pgtick.store.schema import Connection
from pgtick.transfer.job_files.bulk import in_bulk
from pgtick.transfer.job_files.plan import Change, Plan

# Words in the server's messages that stand for a key.
_SYNONYMS = {"role": "owner", "step": "steps"}


def save(connection: Connection, plan: Plan) -> None:
    def send(changes: list[Change], values: Callable[[Change], Definition]) -> list[int]:
        def batch(part: Sequence[Change]) -> list[int]:
            return catalog.save(connection, [values(change) for change in part])

        return in_bulk(connection, batch, changes, _blame)

    def share(part: Sequence[Change]) -> list[int]:
        for change in part:
            catalog.save_shared(connection, change.kind, change.subject, is_new=not change.old)
        return []

    def remove(part: Sequence[Change]) -> list[int]:
        return catalog.remove(connection, [change.subject for change in part])

    jobs = [change for change in plan.changes if change.kind == "jobs"]
    kept = [change for change in jobs if change.wanted]
    rewired = [
        change for change in jobs if change.action != "change" or "depends_on" in change.keys
    ]
    if any("name" in change.keys for change in jobs):
        # A rename rewrites the depends_on of other jobs, which must end as the file has it.
        rewired = jobs + [change for change in plan.unchanged if change.kind == "jobs"]

    catalog.expect_growth(connection)
    in_bulk(connection, share, [c for c in plan.changes if c.kind != "jobs"], _blame)
    send(
        [change for change in rewired if change.old and change.old["depends_on"]],
        lambda change: {"id": change.subject["id"], "depends_on": None},
    )
    in_bulk(connection, remove, [change for change in jobs if not change.wanted], _blame)
    kept.sort(key=lambda change: not change.old)  # a new job may take a renamed one's name
    for change, job_id in zip(kept, send(kept, _values), strict=True):
        change.subject["id"] = job_id
    send(
        [change for change in rewired if change.wanted and change.subject["depends_on"]],
        lambda change: {key: change.subject[key] for key in ("id", "depends_on")},
    )


def _values(change: Change) -> Definition:
    """What to set, apart from depends_on. Keys that are left out make saving quicker."""
    job = change.subject
    if change.old or not change.wanted:
        keys = ["id", *change.keys]
    else:
        keys = [*change.wanted.keys, "source"]
    return {"file_key" if key == "key" else key: job[key] for key in keys if key != "depends_on"}


def _blame(change: Change, message: str) -> Exception:
    """Point at the first key that the server's message mentions."""
    if not change.wanted:
        return UserError(f"cannot prune: {message}")
    keys = change.wanted.keys
    words = (_SYNONYMS.get(word, word) for word in re.findall(r'"[^"]*"|\w+', message))
    return next((keys[word] for word in words if word in keys), change.wanted.node).error(message)
