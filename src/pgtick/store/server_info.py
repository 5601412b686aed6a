"""What the console asks of any PostgreSQL server, whichever scheduler it has."""

from datetime import datetime

from pgtick.store.query import value
from pgtick.store.schema import Connection


def limit_waits(connection: Connection) -> None:
    """Let no page wait long, or hold others up. A pooler's shared session is left as it is."""
    connection.execute(
        """SELECT set_config('statement_timeout', '30s', false),
                  set_config('lock_timeout', '5s', false)
           WHERE pg_backend_pid() = %s""",
        [connection.info.backend_pid],
    )


def now(connection: Connection) -> datetime:
    found: datetime = value(connection, "SELECT now()")
    return found


def databases(connection: Connection) -> list[str]:
    """Those that this role can connect to, templates left out."""
    found: list[str] = value(
        connection,
        """SELECT ARRAY(SELECT datname::text FROM pg_database
                        WHERE datallowconn AND NOT datistemplate
                          AND has_database_privilege(oid, 'CONNECT') ORDER BY 1)""",
    )
    return found
