"""`pgtick show` and `pgtick runs`."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from pgtick.cli.common import Dsn, Json, Limit, open_database
from pgtick.cli.output import print_fields, print_json, print_records, say
from pgtick.cli.wording import when
from pgtick.errors import UserError
from pgtick.schedule.options import JOB_OPTIONS, STEP_OPTIONS, Option
from pgtick.store import definitions, jobs, runs
from pgtick.store.query import Row
from pgtick.store.schema import Connection

_STATUS_FIELDS = (
    "next_run_at", "obstacle", "last_success_at", "failures_in_a_row", "running", "queued",
    "usual_duration", "getting_slower",
)  # fmt: skip
_RUN_FIELDS = (
    "id", "job_id", "job_name", "status", "origin", "scheduled_at", "last_scheduled_at",
    "due_count", "started_at", "duration", "attempt", "node", "owner", "database", "command",
    "calls", "rows", "sqlstate", "message", "notices", "output",
)  # fmt: skip
_STEP_RUN_FIELDS = (
    "command", "attempt", "started_at", "duration", "exit_status", "sqlstate", "message", "output",
)  # fmt: skip

OptionalJob = Annotated[str | None, typer.Argument(metavar="JOB", help="A job's name or id")]


def list_runs(
    job: OptionalJob = None,
    status: Annotated[runs.Status | None, typer.Option(help="Only these runs")] = None,
    before: Annotated[int | None, typer.Option(metavar="RUN", help="Only older runs")] = None,
    limit: Limit = 20,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    with open_database(dsn) as connection:
        job_id = None if job is None else jobs.find(connection, job, or_removed=True)
        found = runs.page(connection, job_id=job_id, status=status, before=before, limit=limit)
    print_json(found) if json else _print_runs(found, with_job=job is None)


def show(
    job: OptionalJob = None,
    run: Annotated[int | None, typer.Option(metavar="ID", help="Show a run instead")] = None,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Show a job and its state, or a run and its output."""
    if (job is None) == (run is None):
        raise UserError("name a job, or pass --run and a run's id")
    with open_database(dsn) as connection:
        if run is not None:
            (print_json if json else print_run)(runs.read(connection, run))
        elif job is not None:
            found = _read_job(connection, jobs.find(connection, job))
            print_json(found) if json else _print_job(found, *definitions.defaults(connection))


def _read_job(connection: Connection, job_id: int) -> Row:
    definition = definitions.read(connection, job_id)
    is_loop = definition["repeat"] != "off"
    return (
        jobs.status(connection, job_id)
        | definition
        | {
            "words": when(definition, words=True),
            "loop": runs.loop_progress(connection, job_id, definition["loops"])
            if is_loop
            else None,
            "runs": runs.page(connection, job_id=job_id, limit=5),
        }
    )


def _print_job(job: Row, job_defaults: Row, step_defaults: Row) -> None:
    options = dict(_not_default(job, JOB_OPTIONS, job_defaults))
    first = {"id": job["id"], "name": job["name"], "runs": job["words"]}
    state = {key: job[key] for key in _STATUS_FIELDS if job[key]}
    print_fields((first | options | {"source": job["source"]} | state).items())
    for number, step in enumerate(job["steps"], 1):
        say(f"\nStep {number}")
        more = [("parameters", each["value"]) for each in step["more_parameters"] or []]
        print_fields([*_not_default(step, STEP_OPTIONS, step_defaults), *more], indent=2)
    if job["loop"]:
        say("\nBatch loop")
        print_fields(job["loop"].items(), indent=2)
    say()
    _print_runs(job["runs"], with_job=False)


def _not_default(
    values: Row, options: Iterable[Option], defaults: Row
) -> Iterator[tuple[str, object]]:
    for name in (option.name for option in options):
        if values[name] != defaults[name]:
            yield name, "(none)" if values[name] == [] else values[name]


def _print_runs(found: list[Row], *, with_job: bool) -> None:
    columns = {
        "Run": "id",
        "Job": "job" if with_job else None,
        "Due": "scheduled_at",
        "Status": "status",
        "Took": "duration",
        "Message": "summary",
    }
    shown = [
        run | {"job": run["job_name"] or run["job_id"], "summary": _summary(run)} for run in found
    ]
    print_records(shown, columns, empty="No runs.")


def _summary(run: Row) -> str:
    notes = [
        f"({run['due_count']} due times)" if (run["due_count"] or 0) > 1 else None,
        f"(attempt {run['attempt']})" if run["attempt"] > 1 else None,
        run["message"],
    ]
    return " ".join(filter(None, notes))


def print_run(run: Row) -> None:
    print_fields((key, run[key]) for key in _RUN_FIELDS)
    for attempt in run["attempts"]:
        say(f"\nAttempt {attempt['attempt']}: {attempt['status']}")
        fields = ("started_at", "duration", "node", "sqlstate", "message")
        print_fields(((key, attempt[key]) for key in fields), indent=2)
    for step in run["steps"]:
        say(f"\nStep {step['name'] or step['kind']}: {step['status']}")
        print_fields(((key, step[key]) for key in _STEP_RUN_FIELDS), indent=2)
