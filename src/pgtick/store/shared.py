"""What jobs share: the installation's settings, groups, calendars and permissions."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Literal

from psycopg import errors, sql

from pgtick.errors import UserError
from pgtick.store.query import Row, row, rows
from pgtick.store.schema import Connection


def settings(connection: Connection) -> Row:
    """timezone, paused, keep_for (as text) and keep_last."""
    query = "SELECT timezone, paused, keep_for::text, keep_last FROM pgtick.setting"
    return row(connection, query, None, "the installation")


def change_settings(connection: Connection, changes: Mapping[str, object]) -> None:
    assignments = [sql.SQL("{} = %s").format(sql.Identifier(name)) for name in changes]
    query = sql.SQL("UPDATE pgtick.setting SET {}").format(sql.SQL(", ").join(assignments))
    with connection.transaction():
        connection.execute("SELECT pgtick._require_admin('change its settings')")
        connection.execute(query, list(changes.values()))


def groups(connection: Connection) -> list[Row]:
    return rows(
        connection,
        """SELECT name, max_running, pg_get_userbyid(owner)::text AS owner
           FROM pgtick.concurrency_group ORDER BY name""",
    )


def set_group(connection: Connection, name: str, max_running: int) -> None:
    connection.execute(
        """INSERT INTO pgtick.concurrency_group (name, max_running) VALUES (%s, %s)
           ON CONFLICT (name) DO UPDATE SET max_running = excluded.max_running""",
        [name, max_running],
    )


def calendars(connection: Connection) -> list[Row]:
    return rows(
        connection,
        """SELECT name, dates, pg_get_userbyid(owner)::text AS owner
           FROM pgtick.calendar ORDER BY name""",
    )


def add_dates(connection: Connection, name: str, dates: Sequence[date]) -> None:
    """Add dates to a calendar, which is made if need be."""
    connection.execute(
        """INSERT INTO pgtick.calendar AS c (name, dates) VALUES (%s, %s::date[])
           ON CONFLICT (name) DO UPDATE
           SET dates = ARRAY(SELECT DISTINCT unnest(c.dates || excluded.dates) ORDER BY 1)""",
        [name, sorted(set(dates))],
    )


def remove_dates(connection: Connection, name: str, dates: Sequence[date]) -> None:
    query = """UPDATE pgtick.calendar
               SET dates = ARRAY(SELECT unnest(dates) EXCEPT SELECT unnest(%s::date[]) ORDER BY 1)
               WHERE name = %s RETURNING name"""
    row(connection, query, [list(dates), name], f'calendar "{name}"')


def remove(
    connection: Connection, kind: Literal["concurrency_group", "calendar"], name: str
) -> None:
    query = sql.SQL("DELETE FROM {} WHERE name = %s RETURNING name")
    try:
        row(connection, query.format(sql.Identifier("pgtick", kind)), [name], f'{kind} "{name}"')
    except errors.ForeignKeyViolation:
        raise UserError(f'{kind} "{name}" is in use: take its jobs out of it first') from None


def permissions(connection: Connection) -> list[Row]:
    return rows(
        connection,
        """SELECT pg_get_userbyid(role)::text AS role,
                  array_agg(capability ORDER BY capability) AS capabilities
           FROM pgtick.permission GROUP BY 1 ORDER BY 1""",
    )


def set_permissions(
    connection: Connection, role: str, capabilities: Sequence[str], allowed: bool
) -> None:
    function = "allow" if allowed else "disallow"
    with connection.transaction():
        connection.execute("SELECT pgtick._require_admin('change what roles are allowed')")
        connection.execute(
            f"SELECT pgtick.{function}(quote_ident(%s)::regrole, VARIADIC %s::text[])",
            [role, list(capabilities)],
        )
