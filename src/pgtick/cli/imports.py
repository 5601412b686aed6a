"""`pgtick import`."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from psycopg.conninfo import make_conninfo
from rich.console import Console
from rich.progress import Progress

from pgtick.cli.common import Dsn, Json, Yes, confirm, find_dsn, open_database
from pgtick.cli.import_report import describe, describe_outcome, summary
from pgtick.cli.output import print_json, say, warn
from pgtick.errors import UserError
from pgtick.store.connect import connect
from pgtick.store.imports import Ledger
from pgtick.store.schema import Connection
from pgtick.transfer.imports import handover
from pgtick.transfer.imports.crontab import Crontab, host_zone
from pgtick.transfer.imports.pg_cron import PgCron
from pgtick.transfer.imports.pg_timetable import PgTimetable
from pgtick.transfer.imports.pgagent import PgAgent
from pgtick.transfer.imports.plan import Plan, make_plan
from pgtick.transfer.imports.source import DatabaseSource, Found, Source

app = typer.Typer(help="Move jobs in from another scheduler.", no_args_is_help=True)

From = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="DATABASE", help="Its database or connection string, if not pgtick's"
    ),
]
WithHistory = Annotated[bool, typer.Option("--history", help="Copy its runs too")]
CopyOnly = Annotated[
    bool, typer.Option("--copy-only", help="Copy the jobs, paused, and leave the originals on")
]
Except = Annotated[
    list[str] | None, typer.Option("--except", metavar="JOB", help="Leave out this name or id")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would be done")]
Zone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The zone that it reads schedules in")
]
Owner = Annotated[str | None, typer.Option(metavar="ROLE", help="The role to own the jobs")]


def _add_command(
    name: str, help: str, open_source: Callable[[Connection, str | None, str | None], Source]
) -> None:
    @app.command(name, help=help)
    def command(
        dsn: Dsn = None,
        origin: From = None,
        history: WithHistory = False,
        copy_only: CopyOnly = False,
        skip: Except = None,
        timezone: Zone = None,
        owner: Owner = None,
        dry_run: DryRun = False,
        yes: Yes = False,
        json: Json = False,
    ) -> None:
        with open_database(dsn) as target, connect(_source_dsn(find_dsn(dsn), origin)) as other:
            source = open_source(other, timezone, owner)
            plan = _plan(target, source, not copy_only, history, skip)
            _carry_out(plan, dry_run, yes, json)


_add_command("pg_cron", "Take over the jobs of the pg_cron extension.", PgCron)
_add_command("pg_timetable", "Take over pg_timetable's chains.", PgTimetable)
_add_command("pgagent", "Take over pgAgent's jobs.", PgAgent)


@app.command()
def crontab(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="The crontab; - is standard input")],
    dsn: Dsn = None,
    start: Annotated[
        bool, typer.Option("--start", help="Start the jobs: cron no longer has these lines")
    ] = False,
    system: Annotated[
        bool | None, typer.Option("--system/--no-system", help="Whether lines have a user column")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Run only on this node")] = None,
    skip: Except = None,
    timezone: Zone = None,
    owner: Owner = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Make a job of each line of a crontab. The file is only read, so they arrive paused."""
    path = Path(file.name).absolute()
    if system is None and (path == Path("/etc/crontab") or path.parent == Path("/etc/cron.d")):
        system = True
    with open_database(dsn) as target:
        owner = owner or target.info.user
        source = Crontab(
            file, system=system, timezone=timezone or host_zone(), owner=owner, node=node
        )
        _carry_out(_plan(target, source, start, False, skip), dry_run, yes, json)


def _source_dsn(own: str, origin: str | None) -> str:
    if origin is None:
        return own
    return origin if "=" in origin or "://" in origin else make_conninfo(own, dbname=origin)


def _plan(
    target: Connection, source: Source, hand_over: bool, history: bool, skip: list[str] | None
) -> Plan:
    ledger = Ledger(target, source.identity)
    ledger.lock()
    return make_plan(ledger, source, hand_over=hand_over, history=history, skip=skip or ())


def _carry_out(plan: Plan, dry_run: bool, yes: bool, json: bool) -> None:
    def show(lines: Iterable[str]) -> None:
        (warn if json else say)("\n".join(lines))

    show(describe(plan))
    if plan.left and not plan.has_work and not plan.known:
        raise UserError("no job can be carried over")
    runs = 0
    if plan.has_work and not dry_run:
        confirm("Go on?", yes)
        handover.arrive(plan)
        _switch(plan)
        show(describe_outcome(plan))
        if plan.history and isinstance(plan.source, DatabaseSource):
            with Progress(console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
                task = bar.add_task("History", total=plan.history.runs)
                runs = handover.copy_history(plan, plan.source, lambda n: bar.advance(task, n))
            show([f"Runs copied: {runs:,}."])
    if json:
        print_json(summary(plan) | {"runs": runs})


def _switch(plan: Plan) -> None:
    polls = 0

    def on_wait(jobs: Sequence[Found]) -> None:
        nonlocal polls
        polls += 1
        if polls % 300 == 5:  # after a second, then each minute
            labels = ", ".join(job.label for job in jobs[:10])
            warn(f"Waiting until {plan.source.kind} is done with {len(jobs)} job(s): {labels}")

    try:
        handover.switch(plan, on_wait)
    except BaseException:
        warn("Some jobs may now be off in both schedulers. Run this import again to finish.")
        raise
