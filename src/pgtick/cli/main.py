"""The `pgtick` command: finds the subcommand, and turns errors into a line or two."""

import io
import logging
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pgtick.cli.common import Config
from pgtick.cli.output import warn
from pgtick.errors import UserError
from pgtick.schedule.grammar import ScheduleError

# Each is `module:name` in this folder: a function, or a typer.Typer that has subcommands.
COMMANDS = {
    "demo": "demo:demo",
    "install": "install:install",
    "run": "node:run",
    "console": "console:console",
    "doctor": "doctor:doctor",
    "jobs": "jobs:list_jobs",
    "show": "show:show",
    "runs": "show:list_runs",
    "add": "jobs:add",
    "edit": "jobs:edit",
    "pause": "jobs:pause",
    "resume": "jobs:resume",
    "remove": "jobs:remove",
    "run-now": "actions:run_now",
    "retry": "actions:retry",
    "cancel": "actions:cancel",
    "backfill": "actions:backfill",
    "changes": "changes:list_changes",
    "undo": "changes:undo",
    "explain": "explain:explain",
    "apply": "files:apply",
    "export": "files:export",
    "import": "imports:app",
    "nodes": "nodes:list_nodes",
    "settings": "shared:settings",
    "groups": "shared:groups",
    "calendars": "shared:calendars",
    "permissions": "shared:permissions",
    "test-alert": "alerts:test_alert",
    "confirm-copy": "nodes:confirm_copy",
    "timetable": "timetable:timetable",
    "pg-cron-extension": "pg_cron_extension:pg_cron_extension",
    "uninstall": "install:uninstall",
}

# Help and errors are plain text: nothing in them is read as markup.
_STYLE: dict[str, Any] = {
    "rich_markup_mode": None,
    "context_settings": {
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": lambda name: name.replace("_", "-"),  # as SQL spells it, too
    },
}


class _Commands(Mapping[str, Any]):
    """Imports a command when it is asked for, so that each starts quickly and stays small."""

    def __getitem__(self, name: str) -> Any:
        module, attribute = COMMANDS[name].split(":")
        target = getattr(import_module(f"pgtick.cli.{module}"), attribute)
        holder = typer.Typer(**_STYLE)
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=name)
        else:
            holder.command(name)(target)
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _Group(TyperGroup):
    def __init__(self, **attributes: Any) -> None:
        attributes["commands"] = _Commands()
        super().__init__(**attributes)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("pgtick", version("pgtick"))
        raise typer.Exit


app = typer.Typer(cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False, **_STYLE)


@app.callback()
def _root(
    config: Config = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version"),
    ] = False,
) -> None:
    """A job scheduler for PostgreSQL."""


def main() -> None:
    # It warns that it cannot roll back when Ctrl-C comes in the middle of a query.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    try:
        app(prog_name="pgtick")
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        warn(f"error: {message}")
        sys.exit(1)


def _explain(error: Exception) -> str | None:
    """None for an error that is a bug in pgtick."""
    match error:
        case ScheduleError():
            return f"{error.message}\n{error.hint}"
        case OSError(filename=filename, strerror=reason) if filename and reason:
            return f"{filename}: {reason}"
        case UserError() | OSError():
            return str(error)
        case UnicodeError():
            return f"the text is not in the expected encoding: {error}"

    import psycopg

    from pgtick.store.connect import explain_error

    return explain_error(error) if isinstance(error, psycopg.Error) else None
