"""Finds the primary that a node serves, and the login for its control sessions."""

import os
import re
from dataclasses import dataclass, field

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgtick.store import schema
from pgtick.store.install import install
from pgtick.store.schema import Connection, SchemaError

Keywords = dict[str, str]

# A vanished host sends no reset, so without these a failover would go unnoticed for minutes.
DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}

# libpq gives no SQLSTATE for a connection that fails.
_PASSING = re.compile(
    r"Connection refused|No such file or directory|timeout expired|timed out|unreachable"
    r"|No route to host|closed (the connection )?unexpectedly|could not (receive|send)|SSL SYSCALL"
    r"|EOF detected|reset by peer|failed to resolve|could not translate|hot standby|read-only"
    r"|the database system is|terminating connection|error response during SSL"
)
_FULL = re.compile("too many c|connection slots are reserved|no more connections allowed")


def is_full(error: Exception) -> bool:
    return _FULL.search(str(error)) is not None


def is_passing(error: Exception) -> bool:
    """Whether a failure to connect is about the server's state, and not about this login."""
    return is_full(error) or _PASSING.search(str(error)) is not None


def one_line(error: Exception) -> str:
    return " ".join(str(error).removeprefix("connection failed: ").split())


@dataclass(frozen=True)
class Site:
    keywords: Keywords = field(repr=False)  # of the node's own login, pinned to one server
    owner: str  # of the schema
    watches_clients: bool  # it has client_connection_check_interval, which some platforms lack

    @property
    def database(self) -> str:
        return self.keywords["dbname"]

    def as_role(self, role: str) -> Keywords:
        """The node's own password goes only to the role that it was meant for."""
        if role == self.keywords["user"]:
            return dict(self.keywords)
        return {k: v for k, v in self.keywords.items() if k != "password"} | {"user": role}


def take_keywords(dsn: str) -> Keywords:
    """Read the DSN, and take out of the environment what libpq would send for every role."""
    keywords = {key: str(value) for key, value in conninfo_to_dict(dsn).items()}
    for variable, keyword in (("PGPASSWORD", "password"), ("PGSERVICE", "service")):
        if value := os.environ.pop(variable, None):
            keywords.setdefault(keyword, value)
    return keywords


def survey(keywords: Keywords, may_install: bool) -> tuple[Site, Keywords]:
    """Connect once. Gives the site, and the keywords for its control sessions."""
    defaults = DEFAULTS | {"target_session_attrs": "primary"}
    if "," in keywords.get("host", ""):
        defaults["connect_timeout"] = "3"  # a silent host keeps the others waiting this long
    keywords = defaults | keywords
    keywords |= {"client_encoding": "UTF8", "application_name": "pgtick"}
    with _connect(keywords) as connection:
        pinned = _pinned(connection)
        if is_transaction_pooler(connection, pinned):
            raise SchemaError(
                "this connection goes through a pooler in transaction mode, and a node needs "
                "sessions of its own: connect directly, or use the pooler's session mode"
            )
        if may_install:
            try:
                install(connection)
            except SchemaError:  # no matter if it was only a dialect that could not be added
                if schema.inspect(connection).version != schema.VERSION:
                    raise
        owner = schema.require_current(connection).owner
        assert owner is not None
        site = Site(pinned, owner, _watches_clients(connection))
        if _may_stand_in(connection, owner):
            return site, pinned
    try:
        _connect(site.as_role(owner)).close()
    except psycopg.OperationalError as error:
        if is_passing(error):
            raise
        raise SchemaError(
            f'a node works as "{owner}", the owner of schema pgtick, and as no other or stronger '
            f"role, but it cannot log in as that role: {one_line(error)}"
        ) from None
    return site, site.as_role(owner)


def is_transaction_pooler(connection: Connection, keywords: Keywords) -> bool:
    def backend(of: Connection) -> object:
        return of.execute("SELECT pg_catalog.pg_backend_pid()").fetchall()[0][0]

    first = backend(connection)
    if first == connection.info.backend_pid:  # a pooler makes this number up
        return False
    with _connect(keywords) as other, other.transaction():
        return backend(other) == first or backend(connection) != first


def _connect(keywords: Keywords) -> Connection:
    return psycopg.connect(
        psycopg.conninfo.make_conninfo(**keywords), autocommit=True, prepare_threshold=None
    )


def _watches_clients(connection: Connection) -> bool:
    try:
        connection.execute("SET client_connection_check_interval = 1000")
    except psycopg.errors.InvalidParameterValue:
        return False
    return True


def _pinned(connection: Connection) -> Keywords:
    """What libpq made of the DSN, service file and environment, for this one server."""
    info = connection.info
    keywords = {
        option.keyword.decode(): option.val.decode()
        for option in connection.pgconn.info
        if option.val and option.val != option.compiled
    }
    for name in ("service", "servicefile", "hostaddr", "load_balance_hosts"):
        keywords.pop(name, None)
    keywords |= {"host": info.host, "port": str(info.port), "user": info.user}
    keywords |= {"dbname": info.dbname, "target_session_attrs": "any"}
    return keywords | ({"hostaddr": info.hostaddr} if info.hostaddr else {})


def _may_stand_in(connection: Connection, owner: str) -> bool:
    """The schema's owner can rewrite what a node calls, and so undo any SET ROLE.

    A login may act for it only if the login has no rights that the owner lacks.
    """
    [(answer,)] = connection.execute(
        """
        SELECT pg_catalog.pg_has_role(session_user, o.oid, 'MEMBER') AND (
            o.rolsuper OR o.rolname = session_user OR NOT EXISTS (
                SELECT FROM pg_catalog.pg_roles r
                WHERE pg_catalog.pg_has_role(session_user, r.oid, 'MEMBER')
                  AND NOT pg_catalog.pg_has_role(o.oid, r.oid, 'MEMBER')
                  AND (r.rolname <> session_user OR r.rolsuper OR r.rolcreaterole
                       OR r.rolcreatedb OR r.rolreplication OR r.rolbypassrls)))
        FROM pg_catalog.pg_roles o WHERE o.rolname = %s
        """,
        [owner],
    ).fetchall()
    return bool(answer)
