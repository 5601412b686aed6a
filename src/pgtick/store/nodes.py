"""The nodes and the installation's health, as people see them."""

from pgtick.store.query import Row, rows
from pgtick.store.schema import Connection


def require_access(connection: Connection) -> None:
    """Refuse a role that was not let in, saying how to. The views would only look empty to it."""
    connection.execute("SELECT pgtick._refuse('pgtick') WHERE pgtick._caller() IS NULL")


def list_nodes(connection: Connection) -> list[Row]:
    return rows(connection, "SELECT * FROM pgtick.node ORDER BY name, started_at")


def health(connection: Connection) -> Row:
    """live_nodes, last_heartbeat_at, paused and unconfirmed_copy."""
    require_access(connection)
    return rows(connection, "SELECT * FROM pgtick.health")[0]


def unknown_channels(connection: Connection, names: list[str]) -> list[str]:
    """Those of these alert channels that no node offers to the caller."""
    known = {row["name"] for row in rows(connection, "SELECT name FROM pgtick.alert_channel")}
    return [name for name in names if name not in known]


def confirm_copy(connection: Connection) -> None:
    """Say that this restored or cloned database is now the real one."""
    connection.execute("SELECT pgtick.confirm_copy()")
