"""What is installed in a database, and whether this code can use it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from pgtick.errors import UserError

SQL_FOLDER = Path(__file__).with_name("sql")
VERSION = max(int(folder.name) for folder in (SQL_FOLDER / "migrations").glob("[0-9]*"))
DIALECTS = tuple(sorted(folder.name for folder in (SQL_FOLDER / "dialects").glob("[a-z]*")))
DIALECT_MARK = "A dialect of the pgtick job scheduler"

Connection = psycopg.Connection[Any]


class SchemaError(UserError):
    """The database cannot be used as it is. The message says what to do."""


class NewerSchemaError(SchemaError):
    pass


@dataclass(frozen=True)
class Installed:
    version: int  # 0 if pgtick is not installed
    owner: str | None
    dialects: tuple[str, ...]
    foreign: tuple[str, ...]  # schemas with a dialect's name that belong to something else

    @property
    def absent(self) -> tuple[str, ...]:
        return tuple(name for name in DIALECTS if name not in self.dialects + self.foreign)


def inspect(connection: Connection) -> Installed:
    rows = connection.execute(
        """
        SELECT nspname::text, pg_catalog.pg_get_userbyid(nspowner)::text,
               pg_catalog.obj_description(n.oid, 'pg_namespace'),
               EXISTS (SELECT FROM pg_catalog.pg_proc
                       WHERE proname = 'schema_version' AND pronamespace = n.oid)
        FROM pg_catalog.pg_namespace n WHERE nspname::text = ANY (%s)
        """,
        [["pgtick", *DIALECTS]],
    ).fetchall()
    version, owner = 0, None
    for name, schema_owner, _, has_version in rows:
        if name == "pgtick" and has_version:
            [(version,)] = connection.execute("SELECT pgtick.schema_version()").fetchall()
            owner = schema_owner
    ours = {name for name, its_owner, mark, _ in rows if (its_owner, mark) == (owner, DIALECT_MARK)}
    others = {row[0] for row in rows} - ours - {"pgtick"}
    return Installed(version, owner, tuple(sorted(ours)), tuple(sorted(others)))


def refuse_newer(version: int) -> None:
    if version > VERSION:
        raise NewerSchemaError(
            f"the database has version {version} of pgtick's schema, and this pgtick knows only "
            f"{VERSION}: upgrade pgtick"
        )


def require_current(connection: Connection) -> Installed:
    installed = inspect(connection)
    refuse_newer(installed.version)
    if installed.version < VERSION:
        state = "needs an upgrade" if installed.version else "is not installed"
        raise SchemaError(
            f'pgtick {state} in database "{connection.info.dbname}": run "pgtick install"'
        )
    return installed
