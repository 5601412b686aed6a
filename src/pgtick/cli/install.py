"""`pgtick install` and `pgtick uninstall`."""

from typing import Annotated

import typer

from pgtick.cli.common import Dsn, Yes, confirm, open_database
from pgtick.cli.output import say, warn
from pgtick.store import install as installer
from pgtick.store import schema


def install(
    dsn: Dsn = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL and change nothing")] = False,
) -> None:
    """Install or upgrade pgtick's schemas."""
    if sql:
        print(installer.script(), end="")
        return
    with open_database(dsn, installed=False) as connection:
        changed = installer.install(connection)
        state = "is now installed" if changed else "is up to date"
        say(f'pgtick {state} in database "{connection.info.dbname}".')
        for name in schema.inspect(connection).foreign:
            warn(
                f'Schema "{name}" belongs to something else and was left alone. '
                'Once it is gone, "pgtick install" adds pgtick\'s own.'
            )


def uninstall(dsn: Dsn = None, yes: Yes = False) -> None:
    """Remove pgtick's schemas, with every job and all history."""
    with open_database(dsn, installed=False) as connection:
        database = connection.info.dbname
        confirm(f'Remove pgtick from "{database}", with every job and all history?', yes)
        installer.uninstall(connection)
        say(f'pgtick was removed from database "{database}".')
