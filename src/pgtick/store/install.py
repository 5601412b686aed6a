"""Installs, upgrades and removes the schema."""

from psycopg import errors, sql

from pgtick.store import schema
from pgtick.store.schema import DIALECTS, VERSION, Connection, Installed, SchemaError

_LOCK = int.from_bytes(b"pgtick")


def install(connection: Connection) -> bool:
    """Bring the schema up to date, in one transaction. False if it was so already."""
    if not _has_work(schema.inspect(connection)):
        return False
    with connection.transaction():
        # Whoever waits here must see what the winner of the race has committed.
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("SELECT pg_catalog.pg_advisory_xact_lock(%s)", [_LOCK])
        installed = schema.inspect(connection)
        if not _has_work(installed):
            return False
        try:
            connection.execute(_script(installed).encode())
        except errors.InsufficientPrivilege as error:
            who = f'role "{installed.owner}"' if installed.owner else "the database's owner"
            raise SchemaError(
                f"cannot install pgtick ({error.diag.message_primary}): "
                f'run "pgtick install" as {who}'
            ) from None
    return True


def script(installed: Installed | None = None) -> str:
    """What `install` would run, for psql. By default, on a database that has none of it."""
    return f"BEGIN;\n{_script(installed or Installed(0, None, (), ()))}\nCOMMIT;\n"


def uninstall(connection: Connection) -> None:
    """Drop pgtick's schemas, with every job and all history."""
    with connection.transaction():
        connection.execute("SELECT pg_catalog.pg_advisory_xact_lock(%s)", [_LOCK])
        installed = schema.inspect(connection)
        if not installed.version:
            raise SchemaError(f'pgtick is not installed in database "{connection.info.dbname}"')
        for name in (*installed.dialects, "pgtick"):
            connection.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(name)))


def _has_work(installed: Installed) -> bool:
    schema.refuse_newer(installed.version)
    return installed.version < VERSION or bool(installed.absent)


def _script(installed: Installed) -> str:
    from pgtick.store.script import render  # Jinja2 is slow to load, and most starts need none

    return render(installed.version, [name for name in DIALECTS if name not in installed.foreign])
