"""Reads, starts and cancels the caller's runs, and backfills."""

from datetime import datetime, timedelta
from typing import Literal

from pgtick.errors import UserError
from pgtick.store import activity, jobs
from pgtick.store.query import Row, instant, row, rows, value
from pgtick.store.schema import Connection

Status = Literal[
    "queued", "running", "succeeded", "failed", "cancelled", "skipped", "missed", "unknown"
]
UNFINISHED = ("queued", "running")
MAX_STEP_RUNS = 1000

_SUMMARY = """
    id, job_id, job_name, status, scheduled_at, started_at, finished_at, attempt, origin, node,
    sqlstate, owner_name AS owner, database, calls, rows, due_count, last_scheduled_at, backfill_id,
    coalesce(finished_at, CASE WHEN status = 'running' THEN clock_timestamp() END) - started_at
        AS duration"""


def page(
    connection: Connection,
    *,
    job_id: int | None = None,
    status: Status | None = None,
    before: int | None = None,
    limit: int = 20,
) -> list[Row]:
    """Newest first, with messages cut. For the next page, `before` is the last row's id."""
    ids = value(
        connection,
        "SELECT pgtick._newest_runs(pgtick._caller(), %s::bigint, %s, %s::bigint, %s::integer)",
        [job_id, status, before, limit],
    )
    return rows(
        connection,
        f"""SELECT {_SUMMARY}, left(message, 500) AS message FROM pgtick.run
            WHERE id = ANY (%s::bigint[]) ORDER BY id DESC""",
        [ids],
    )


def read(connection: Connection, run_id: int) -> Row:
    """One run in full, with its earlier "attempts" and its latest "steps", oldest first."""
    run = row(
        connection,
        f"SELECT {_SUMMARY}, message, command, output, notices, pid FROM pgtick.run WHERE id = %s",
        [run_id],
        f"run {run_id}",
    )
    details = "SELECT *, finished_at - started_at AS duration FROM pgtick.{} WHERE run_id = %s"
    run["attempts"] = rows(connection, details.format("attempt") + " ORDER BY attempt", [run_id])
    newest = f" ORDER BY started_at DESC, id DESC LIMIT {MAX_STEP_RUNS}"
    run["steps"] = rows(connection, details.format("step_run") + newest, [run_id])[::-1]
    return run


def run_now(connection: Connection, job_id: int, delay: str | timedelta = "0") -> int:
    query = "SELECT pgtick.run_now(%s::bigint, %s::interval)"
    return int(value(connection, query, [job_id, delay]))


def side_by_side(connection: Connection, run_id: int) -> list[int]:
    """A run and the later ones that were made with it, one for each of its job's `loops`."""
    run = read(connection, run_id)
    query = """SELECT id FROM pgtick.run WHERE job_id = %(job_id)s AND id > %(id)s
               AND scheduled_at = %(scheduled_at)s AND origin = %(origin)s ORDER BY id"""
    return [run_id, *(other["id"] for other in rows(connection, query, run))]


def cancel(connection: Connection, run_id: int) -> bool:
    """Ask the nodes to cancel a run. False if it is not queued or running."""
    return bool(value(connection, "SELECT pgtick.cancel(%s::bigint)", [run_id]))


def backfill(
    connection: Connection,
    job_id: int,
    start: str | datetime,
    end: str | datetime,
    *,
    rerun: bool = False,
) -> int:
    """Ask for a run per due time, both ends included. With no offset, in the job's time zone."""
    zone = jobs.timezone(connection, job_id)
    ends = [instant(connection, given, zone) for given in (start, end)]
    query = "SELECT pgtick.backfill(%s::bigint, %s, %s, %s)"
    return int(value(connection, query, [job_id, *ends, rerun]))


def retry(connection: Connection, run_id: int) -> Row:
    """Run again for the same due time, as a backfill, or anew if the run had none.

    Gives "backfill_id" or "run_id".
    """
    run = read(connection, run_id)
    if run["status"] in UNFINISHED:
        raise UserError(f"run {run_id} has not ended")
    job_id = jobs.status(connection, run["job_id"])["id"]
    first, last = run["scheduled_at"], run["last_scheduled_at"] or run["scheduled_at"]
    if first and any(activity.timing(connection, job_id, {}).between(first, last)):
        rerun = first == last  # of a stretch, only the times that are still owed
        return {"backfill_id": backfill(connection, job_id, first, last, rerun=rerun)}
    return {"run_id": run_now(connection, job_id)}


def backfill_status(connection: Connection, backfill_id: int) -> Row:
    """`total` is None until a node has made the runs."""
    query = "SELECT * FROM pgtick.backfill_status WHERE id = %s"
    return row(connection, query, [backfill_id], f"backfill {backfill_id}")


def backfills(connection: Connection, job_id: int, limit: int = 20) -> list[Row]:
    query = "SELECT * FROM pgtick.backfill_status WHERE job_id = %s ORDER BY id DESC LIMIT %s"
    return rows(connection, query, [job_id, limit])


def unfinished(connection: Connection, job_id: int) -> list[int]:
    """The ids of a job's queued runs, newest first, and then of its running ones."""
    query = "SELECT pgtick._newest_runs(pgtick._caller(), %s::bigint, %s, NULL, NULL)"
    return [run for status in UNFINISHED for run in value(connection, query, [job_id, status])]


def loop_progress(connection: Connection, job_id: int, loops: int) -> Row | None:
    """How far a batch loop has come: its unfinished runs together, else its latest ones."""
    started = page(connection, job_id=job_id, status="running", limit=loops)
    if not started:
        recent = [
            run for run in page(connection, job_id=job_id, limit=loops + 20) if run["duration"]
        ]
        started = [run for run in recent if run["scheduled_at"] == recent[0]["scheduled_at"]]
    if not started:
        return None
    seconds = max(run["duration"] for run in started).total_seconds()
    calls = sum(run["calls"] or 0 for run in started)
    counted = [run["rows"] for run in started if run["rows"] is not None]
    telling = next((run for run in started if run["status"] != "succeeded"), started[0])
    return {
        "state": "done" if telling["status"] == "succeeded" else telling["status"],
        "message": telling["message"],
        "calls": calls,
        "calls_per_second": round(calls / seconds, 1) if seconds > 0 else None,
        "rows": sum(counted) if counted else None,
        "rows_per_second": round(sum(counted) / seconds, 1) if counted and seconds > 0 else None,
    }
