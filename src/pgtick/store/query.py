"""What the queries of commands and the console share. Rows are dicts: see `plain` for JSON."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from psycopg import sql
from psycopg.rows import dict_row

from pgtick.errors import UserError
from pgtick.store.schema import Connection

Row = dict[str, Any]
Query = str | sql.Composed
Parameters = Sequence[Any] | Mapping[str, Any] | None


class NotFound(UserError):
    """It does not exist, or the caller may not see it."""


def rows(connection: Connection, query: Query, parameters: Parameters = None) -> list[Row]:
    return connection.cursor(row_factory=dict_row).execute(query, parameters).fetchall()


def row(connection: Connection, query: Query, parameters: Parameters, what: str) -> Row:
    """The first row. `what` names it in the error if there is none."""
    if found := rows(connection, query, parameters):
        return found[0]
    raise NotFound(f"{what} does not exist")


def value(connection: Connection, query: Query, parameters: Parameters = None) -> Any:
    """The first value of the first row, or None."""
    return next((next(iter(first.values())) for first in rows(connection, query, parameters)), None)


def instant(connection: Connection, given: str | datetime, zone: str | None) -> datetime:
    """Read an instant as PostgreSQL does. One with no offset is in `zone`, or the default zone."""
    with connection.transaction(force_rollback=True):
        connection.execute("SELECT set_config('TimeZone', pgtick._zone_name(%s), true)", [zone])
        found: datetime = value(connection, "SELECT %s::timestamptz", [given])
    return found
