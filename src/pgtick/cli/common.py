"""The options that commands share, and their way to the database.

Every command loads this module, so it imports what is slow only where that is used.
"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pgtick.cli.output import printable
from pgtick.errors import UserError

if TYPE_CHECKING:
    from pgtick.store.schema import Connection


def _use_config(path: Path | None) -> None:
    if path:
        os.environ["PGTICK_CONFIG"] = str(path)


Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", callback=_use_config, help="Settings file; by default ./pgtick.toml"
    ),
]
Dsn = Annotated[
    str | None,
    typer.Option("--dsn", metavar="DSN", help="The scheduler's database; by default PGTICK_DSN"),
]
Job = Annotated[str, typer.Argument(metavar="JOB", help="A job's name or id")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="How many")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first")]


def find_dsn(flag: str | None) -> str:
    """The flag, else PGTICK_DSN, else the settings file. Empty leaves it to libpq's variables."""
    if dsn := flag or os.environ.get("PGTICK_DSN"):
        return dsn
    from pgtick.cli.settings import load_settings

    return load_settings().dsn


def open_database(flag: str | None, *, installed: bool = True) -> "Connection":
    """Connect, for use in `with`. By default the database must have this version's schema."""
    from pgtick.store import connect, nodes, schema

    connection = connect.connect(find_dsn(flag))
    if installed:
        schema.require_current(connection)
        nodes.require_access(connection)
    return connection


def confirm(question: str, yes: bool) -> None:
    """Go on only if --yes was given or the user agrees."""
    if yes:
        return
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UserError("nothing was changed: answer y, or pass --yes")
