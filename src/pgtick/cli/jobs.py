"""The commands that list and change jobs."""

import sys
from typing import Annotated, Any

import typer

from pgtick.cli.common import Dsn, Job, Json, open_database
from pgtick.cli.flags import given_options, job_flags
from pgtick.cli.nodes import warn_of_standstill
from pgtick.cli.output import print_json, print_records, say, warn
from pgtick.cli.wording import label, when
from pgtick.errors import UserError
from pgtick.schedule.grammar import Cron
from pgtick.store import activity, changes, definitions, jobs, nodes, shared
from pgtick.store.schema import Connection

_TERMINAL_ROWS = 200

Jobs = Annotated[list[str] | None, typer.Argument(metavar="JOB", help="Names or ids")]
Everything = Annotated[
    bool, typer.Option("--all", help="Use the switch for all jobs, which leaves `active` alone")
]


def list_jobs(
    search: Annotated[
        str | None, typer.Argument(metavar="SEARCH", help="A piece of a name or command")
    ] = None,
    state: Annotated[jobs.State, typer.Option(help="Only these jobs")] = "all",
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"By default all, or {_TERMINAL_ROWS} on a terminal")
    ] = None,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """List jobs, with their last and next runs."""
    if limit is None and sys.stdout.isatty() and not json:
        limit = _TERMINAL_ROWS
    with open_database(dsn) as connection:
        found = jobs.page(connection, search=search, state=state, limit=limit)
        if json:
            print_json(found)
            return
        columns = {
            "ID": "id",
            "Name": "name",
            "Owner": "owner" if len({job["owner"] for job in found}) > 1 else None,
            "Schedule": "when",
            "State": "state",
            "Last run": "last_status",
            "Next run": "next_run_at",
        }
        shown = [job | {"when": when(job), "state": _state(job)} for job in found]
        print_records(shown, columns, empty="No jobs.")
        if len(found) == limit and (total := jobs.counts(connection, search)[state]) > limit:
            warn(f"These are {limit} of {total} jobs: search, or raise --limit.")
        warn_of_standstill(connection)


def _state(job: dict[str, Any]) -> str:
    return "running" if job["running"] else "active" if job["active"] else "paused"


@job_flags(without="name")
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Unique among its owner's jobs")],
    timing: Annotated[
        str | None, typer.Argument(metavar="SCHEDULE", help="Short for --schedule")
    ] = None,
    sql: Annotated[
        str | None, typer.Argument(metavar="COMMAND", help="Short for --command")
    ] = None,
    dsn: Dsn = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Add a job.

    For example: pgtick add vacuum '0 3 * * *' 'VACUUM ANALYZE' --retries 2
    """
    options = given_options(flags | {"name": name})
    for key, argument in (("schedule", timing), ("command", sql)):
        if argument is not None and options.setdefault(key, argument) != argument:
            raise UserError(f"the {key} is given twice: as an argument and as --{key}")
    if not options.get("command", "").strip():
        raise UserError(
            "a job needs a command: write pgtick add NAME SCHEDULE COMMAND, or --command"
        )
    _save(dsn, None, options, json)


@job_flags()
def edit(
    job: Job,
    reset: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Set these options back to their defaults"),
    ] = None,
    dsn: Dsn = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Change the given options of a job."""
    if not (options := given_options(flags, reset or ())):
        raise UserError('nothing to change: "pgtick edit --help" lists the options')
    _save(dsn, job, options, json)


def _save(dsn: str | None, job: str | None, options: dict[str, Any], json: bool) -> None:
    if options.get("name") is not None and not options["name"].strip():
        raise UserError("a job's name cannot be blank")
    with open_database(dsn) as connection:
        if job is not None:
            options["id"] = jobs.find(connection, job)
        saved = definitions.read(connection, definitions.save(connection, options))
        if json:
            print_json(saved)
            return
        say(f"{'Added' if job is None else 'Changed'} {label(saved)}: {when(saved, words=True)}.")
        warn_of_standstill(connection)
        _warn_of_slips(connection, saved)


def _warn_of_slips(connection: Connection, job: dict[str, Any]) -> None:
    """Values that are allowed, since they may come right later, but are more often a mistake."""
    if job["schedule"] is not None:
        timing = activity.timing(connection, job["id"], {})
        if isinstance(timing.parsed, Cron) and timing.next_after(timing.since) is None:
            warn("It is never due: check its schedule, window and calendar.")
    for channel in nodes.unknown_channels(connection, job["alerts"] or []):
        warn(f'No node offers an alert channel "{channel}": see [channels] in its settings.')


def pause(
    names: Jobs = None, everything: Everything = False, dsn: Dsn = None, json: Json = False
) -> None:
    """Pause jobs. Runs under way finish."""
    _set_active(names, everything, dsn, json, active=False)


def resume(
    names: Jobs = None, everything: Everything = False, dsn: Dsn = None, json: Json = False
) -> None:
    """Resume paused jobs."""
    _set_active(names, everything, dsn, json, active=True)


def _set_active(
    names: list[str] | None, everything: bool, dsn: str | None, json: bool, *, active: bool
) -> None:
    if bool(names) == everything:
        raise UserError("name one or more jobs, or pass --all")
    verb = "Resumed" if active else "Paused"
    with open_database(dsn) as connection:
        if not names:
            shared.change_settings(connection, {"paused": not active})
            message = f"{verb} the scheduler. Each job keeps its own active setting."
            print_json(shared.settings(connection)) if json else say(message)
            return
        ids = _find_all(connection, names)
        jobs.set_active(connection, ids, active)
        found = jobs.statuses(connection, ids)
        if json:
            print_json(found)
            return
        for job in found:
            say(f"{verb} {label(job)}.")
        if active:
            warn_of_standstill(connection)


def remove(
    names: Annotated[list[str], typer.Argument(metavar="JOB", help="Names or ids")],
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Remove jobs. Their history stays, and `undo` brings them back."""
    with open_database(dsn) as connection, connection.transaction():
        ids = _find_all(connection, names)
        jobs.remove(connection, ids)
        made = [changes.page(connection, job_id=job_id, limit=1)[0] for job_id in ids]
    removed = [{"id": c["job_id"], "name": c["job_name"], "change_id": c["id"]} for c in made]
    if json:
        print_json(removed)
        return
    for job in removed:
        say(f"Removed {label(job)}. To bring it back: pgtick undo {job['change_id']}")


def _find_all(connection: Connection, names: list[str]) -> list[int]:
    return list(dict.fromkeys(jobs.find(connection, name) for name in names))
