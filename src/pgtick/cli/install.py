"""`pgtick install` and `pgtick uninstall`."""

from typing import Annotated

import typer

from pgtick.cli.common import Dsn, Yes, confirm, find_dsn, open_database
from pgtick.cli.output import say, warn
from pgtick.store import install as installer
from pgtick.store import schema


def install(
    dsn: Dsn = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL and change nothing")] = False,
) -> None:
    """Install or upgrade pgtick's schemas."""
    if sql:
        print(installer.script(_installed(dsn)), end="")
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


def _installed(dsn: str | None) -> schema.Installed | None:
    if not find_dsn(dsn):
        return None
    with open_database(dsn, installed=False) as connection:
        return schema.inspect(connection)


def uninstall(
    dsn: Dsn = None,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Also drop your own objects that depend on pgtick's")
    ] = False,
    yes: Yes = False,
) -> None:
    """Remove pgtick's schemas, with every job and all history."""
    with open_database(dsn, installed=False) as connection:
        database = connection.info.dbname
        installer.check_removable(connection, cascade=cascade)
        for description in installer.others_objects(connection) if cascade else []:
            warn(f"This also drops {description}.")
        confirm(f'Remove pgtick from "{database}", with every job and all history?', yes)
        installer.uninstall(connection, cascade=cascade)
        say(f'pgtick was removed from database "{database}".')
