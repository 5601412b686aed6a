"""The record of changes to the caller's jobs, and undo."""

from pgtick.store.query import Row, row, rows, value
from pgtick.store.redact import redact_parameter
from pgtick.store.schema import Connection

_SELECT = """
    SELECT id, job_id, job_name, changed_at, changed_by, action, before, after FROM pgtick.change"""


def page(
    connection: Connection, *, job_id: int | None = None, before: int | None = None, limit: int = 20
) -> list[Row]:
    """Newest first. "changed" names the options that an edit changed, or "steps"."""
    # Ids first: the view would work out "after" for every change before it sorted them.
    ids = value(
        connection,
        """SELECT ARRAY(SELECT id FROM pgtick._my_change
                        WHERE (%(job)s::bigint IS NULL OR job_id = %(job)s)
                          AND (%(before)s::bigint IS NULL OR id < %(before)s)
                        ORDER BY id DESC LIMIT %(limit)s)""",
        {"job": job_id, "before": before, "limit": limit},
    )
    found = rows(connection, f"{_SELECT} WHERE id = ANY (%s::bigint[]) ORDER BY id DESC", [ids])
    return [_with_changed(change) for change in found]


def read(connection: Connection, change_id: int) -> Row:
    query = f"{_SELECT} WHERE id = %s"
    return _with_changed(row(connection, query, [change_id], f"change {change_id}"))


def undo(connection: Connection, change_id: int) -> int:
    """Take a change back, which is itself a change. Gives the job's id."""
    return int(value(connection, "SELECT pgtick.undo(%s)", [change_id]))


def _with_changed(change: Row) -> Row:
    before, after = change["before"], change["after"]
    changed = [key for key in after if before.get(key) != after[key]] if before and after else []
    for step in (step for job in (before, after) if job for step in job["steps"]):
        for key in ("parameters", "more_parameters"):  # the view shows those of SQL steps whole
            step[key] = redact_parameter(step.get(key))
    return change | {"changed": changed}
