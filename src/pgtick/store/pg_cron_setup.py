"""How far the pg_cron extension is set up on a server, and the steps that set it up."""

import csv
import re
from dataclasses import dataclass

from psycopg import sql

from pgtick.errors import UserError
from pgtick.store.query import rows, value
from pgtick.store.schema import Connection


@dataclass(frozen=True)
class Setup:
    available: bool
    version: str | None  # of the extension in this database
    database: str | None  # where it keeps its jobs, if it is loaded
    libraries: str | None  # shared_preload_libraries; None if this role may not read settings
    settings: dict[str, str]
    long_names: bool  # older versions cut a job's name at 63 bytes

    @property
    def loaded(self) -> bool:
        return self.database is not None

    def at_least(self, *version: int) -> bool:
        return tuple(map(int, re.findall(r"\d+", self.version or ""))) >= version


def inspect(connection: Connection) -> Setup:
    [found] = rows(
        connection,
        """SELECT (SELECT extversion FROM pg_extension WHERE extname = 'pg_cron') AS version,
                  (SELECT datname::text FROM pg_stat_activity
                   WHERE application_name = 'pg_cron scheduler' LIMIT 1) AS launcher,
                  (SELECT jsonb_object_agg(name, setting) FROM pg_settings
                   WHERE name LIKE 'cron.%' OR name = 'shared_preload_libraries') AS settings,
                  NOT EXISTS (SELECT FROM pg_attribute
                              WHERE attrelid IN (SELECT unnest(extconfig) FROM pg_extension
                                                 WHERE extname = 'pg_cron')
                                AND attname = 'jobname' AND atttypid = 'name'::regtype)
                      AS long_names""",
    )
    settings = found["settings"] or {}
    libraries = settings.get("shared_preload_libraries")
    database = settings.get("cron.database_name")
    if libraries is None:
        database = connection.info.dbname if found["version"] else found["launcher"]
    query = "SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_cron')"
    available = bool(found["version"] or value(connection, query))
    return Setup(available, found["version"], database, libraries, settings, found["long_names"])


def create_extension(connection: Connection) -> None:
    with connection.transaction():
        connection.execute("CREATE EXTENSION IF NOT EXISTS pg_cron")
        connection.execute("ALTER EXTENSION pg_cron UPDATE")


def libraries_after_restart(connection: Connection) -> list[str] | None:
    """With any change that still waits for a restart. None if this role may not know."""
    if not value(connection, "SELECT has_table_privilege('pg_file_settings', 'SELECT')"):
        return None
    text = value(
        connection,
        """SELECT coalesce(
               (SELECT setting FROM pg_file_settings
                WHERE lower(name) = 'shared_preload_libraries' ORDER BY seqno DESC LIMIT 1),
               current_setting('shared_preload_libraries'))""",
    )
    [names] = csv.reader([text], skipinitialspace=True)
    return [name.strip() for name in names if name.strip()]


def with_pg_cron(libraries: list[str]) -> list[str]:
    has_it = any(re.search(r"(^|/)pg_cron(\.\w+)?$", name) for name in libraries)
    return libraries if has_it else [*libraries, "pg_cron"]


def load_at_restart(connection: Connection, database: str) -> None:
    if not inspect(connection).available:
        raise UserError("this server does not have pg_cron, and would not start if told to load it")
    if (libraries := libraries_after_restart(connection)) is None:
        raise UserError("only a superuser can change these settings")
    # ALTER SYSTEM takes a setting of a library that is not loaded only if the session knows it.
    connection.execute("SELECT set_config('cron.database_name', %s, false)", [database])
    for name, values in [
        ("cron.database_name", [database]),
        ("shared_preload_libraries", with_pg_cron(libraries)),
    ]:
        listed = sql.SQL(", ").join(map(sql.Literal, values))
        connection.execute(sql.SQL("ALTER SYSTEM SET {} = {}").format(sql.SQL(name), listed))
