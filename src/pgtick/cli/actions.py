"""`pgtick run-now`, `retry`, `cancel` and `backfill`."""

import re
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from pgtick.cli.common import Dsn, Job, Json, open_database
from pgtick.cli.nodes import warn_of_standstill
from pgtick.cli.output import print_json, say, warn
from pgtick.cli.show import print_run
from pgtick.errors import UserError
from pgtick.store import jobs, runs
from pgtick.store.query import Row
from pgtick.store.schema import Connection

Wait = Annotated[
    bool, typer.Option("--wait", help="Show the result, and exit with 1 unless it succeeds")
]


def run_now(job: Job, wait: Wait = False, dsn: Dsn = None, json: Json = False) -> None:
    """Run a job now, even if it is paused. Its schedule is left alone."""
    with open_database(dsn) as connection:
        _follow_run(connection, runs.run_now(connection, jobs.find(connection, job)), wait, json)


def retry(
    run: Annotated[int, typer.Argument(metavar="RUN", help="A run's id")],
    wait: Wait = False,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Run a job again for the due time of a run that has ended."""
    with open_database(dsn) as connection:
        made = runs.retry(connection, run)
        if "run_id" in made:
            _follow_run(connection, made["run_id"], wait, json)
        else:
            _follow_backfill(connection, made["backfill_id"], wait, json)


def _follow_run(connection: Connection, run_id: int, wait: bool, json: bool) -> None:
    if not wait:
        print_json(runs.read(connection, run_id)) if json else say(f"Queued run {run_id}.")
        warn_of_standstill(connection)
        return
    run = _wait_for_loops(connection, run_id)
    print_json(run) if json else print_run(run)
    if run["status"] != "succeeded":
        raise typer.Exit(1)


def _wait_for_loops(connection: Connection, run_id: int) -> Row:
    """Wait for a run and the loops beside it. Give the first that went wrong, else itself."""
    try:
        warn_of_standstill(connection)
        ended = [_wait_for_run(connection, each) for each in runs.side_by_side(connection, run_id)]
    except KeyboardInterrupt:
        warn(f"\nRun {run_id} goes on. To end it: pgtick cancel {run_id}")
        raise
    return min(ended, key=lambda run: run["status"] == "succeeded")


def _wait_for_run(connection: Connection, run_id: int) -> Row:
    told = None
    for _ in _polls():
        if (run := runs.read(connection, run_id))["status"] not in runs.UNFINISHED:
            break
        if run["message"] not in (None, told):
            warn(f"Run {run_id} is waiting: {(told := run['message'])}")
    return run


def _polls() -> Iterator[None]:
    """Endless, and quick at first, since most runs are short."""
    pause = 0.01
    while True:
        yield
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)


def cancel(
    given: Annotated[list[str] | None, typer.Argument(metavar="RUN", help="Ids of runs")] = None,
    job: Annotated[
        str | None, typer.Option(help="Cancel all of this job's queued and running runs")
    ] = None,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Cancel queued or running runs. They are not retried."""
    ids = [int(each) for each in given or [] if re.fullmatch("[0-9]{1,18}", each)]
    if bool(given) == (job is not None) or len(ids) < len(given or []):
        raise UserError("give the ids of runs, or --job and a job's name")
    with open_database(dsn) as connection:
        with connection.transaction():
            if job is not None:
                ids = runs.unfinished(connection, jobs.find(connection, job, or_removed=True))
            asked = {run_id: runs.cancel(connection, run_id) for run_id in ids}
        cancelled = [run_id for run_id in asked if asked[run_id]]
        if json:
            print_json(cancelled)
        elif len(cancelled) == 1:
            say(f"Cancelling run {cancelled[0]}.")
        elif cancelled or job is not None:
            say(f"Cancelling {len(cancelled)} runs.")
        if job is None and (late := [run_id for run_id in asked if not asked[run_id]]):
            status = runs.read(connection, late[0])["status"]
            raise UserError(f"run {late[0]} has already ended: {status}")


def backfill(
    job: Job,
    start: Annotated[
        str, typer.Option("--from", metavar="INSTANT", help="With no offset, in the job's zone")
    ],
    end: Annotated[str, typer.Option("--to", metavar="INSTANT", help="Included")] = "now",
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Also run times that have already succeeded")
    ] = False,
    wait: Annotated[
        bool, typer.Option(help="Show progress, and exit with 1 unless all runs succeed")
    ] = True,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Run a job once for each due time in a past range."""
    with open_database(dsn) as connection:
        job_id = jobs.find(connection, job)
        backfill_id = runs.backfill(connection, job_id, start, end, rerun=rerun)
        _follow_backfill(connection, backfill_id, wait, json)


def _follow_backfill(connection: Connection, backfill_id: int, wait: bool, json: bool) -> None:
    warn_of_standstill(connection)
    state = runs.backfill_status(connection, backfill_id)
    if wait:
        state = _wait_for_backfill(connection, state)
    if json:
        print_json(state)
    elif not wait:
        say(f"Queued backfill {backfill_id}.")
    elif not state["error"]:
        total = "1 run" if state["total"] == 1 else f"{state['total']} runs"
        say(f"{total}: {state['succeeded']} succeeded, {state['failed']} did not.")
    if state["error"]:
        raise UserError(state["error"])
    if state["failed"]:
        raise typer.Exit(1)


def _wait_for_backfill(connection: Connection, state: Row) -> Row:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    try:
        with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Backfill", total=None)
            for _ in _polls():
                state = runs.backfill_status(connection, state["id"])
                done = state["succeeded"] + state["failed"]
                progress.update(bar, total=state["total"], completed=done)
                if state["error"] or state["remaining"] == 0:
                    break
    except KeyboardInterrupt:
        warn(f"The backfill goes on. To end it: pgtick cancel --job id:{state['job_id']}")
        raise
    return state
