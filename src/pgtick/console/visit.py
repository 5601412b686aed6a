"""One request's signed-in person, server and connections."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import psycopg
from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from psycopg.conninfo import make_conninfo

from pgtick.console.refusal import Refusal
from pgtick.console.schedulers.base import Scheduler
from pgtick.console.schedulers.on_pg_cron import PgCron
from pgtick.console.schedulers.on_pgtick import Pgtick
from pgtick.console.settings import ServerSettings
from pgtick.console.signin import Login, Session, Sessions, Throttle
from pgtick.store import pg_cron_setup, schema, server_info
from pgtick.store.connect import connect, explain_error
from pgtick.store.schema import Connection


@dataclass(frozen=True)
class Console:
    """What all requests share."""

    servers: dict[str, ServerSettings]
    sessions: Sessions
    cookie: str
    https: bool
    query_seconds: float
    throttle: Throttle = field(default_factory=Throttle)

    def server_named(self, name: str | None) -> str:
        if name is not None and name not in self.servers:
            raise Refusal(404, "No server has that name in the console's settings.")
        return name or next(iter(self.servers))


def log_in(server: ServerSettings, login: Login | None, database: str | None = None) -> Connection:
    as_role = {"user": login.role, "password": login.password} if login else {}
    connection = connect(make_conninfo(server.dsn, dbname=database, **as_role))
    if login and not connection.pgconn.used_password:
        connection.close()
        raise Refusal(
            401,
            "The server lets this role in without checking its password, so anyone could use it.",
            "Ask for scram-sha-256 in pg_hba.conf for connections from the console's host.",
        )
    return connection


class Visit(ExitStack):
    def __init__(self, console: Console, name: str, session: Session) -> None:
        super().__init__()
        self.console = console
        self.name = name
        self.server = console.servers[name]
        self.login = session.logins.get(name)
        if console.sessions.link_token is None and self.login is None:
            raise Refusal(401, "Sign in first.", code="signed_out")

    def connect(self, database: str | None = None) -> Connection:
        """A connection of its own, so that a role that was dropped or locked is out at once."""
        try:
            connection = log_in(self.server, self.login, database)
        except psycopg.OperationalError as error:
            title = f"{self.name} is not connected"
            raise Refusal(503, title, explain_error(error), "not_connected") from None
        self.callback(connection.close)
        server_info.limit_waits(connection)
        return connection

    @cached_property
    def connection(self) -> Connection:
        return self.connect()

    @cached_property
    def installed(self) -> schema.Installed:
        return schema.inspect(self.connection)

    @cached_property
    def pg_cron(self) -> tuple[Connection, pg_cron_setup.Setup]:
        """In the database where pg_cron keeps its jobs, if this role can get there."""
        setup = pg_cron_setup.inspect(self.connection)
        here = self.connection.info.dbname
        if setup.database == here or setup.database not in server_info.databases(self.connection):
            return self.connection, setup
        connection = self.connect(setup.database)
        return connection, pg_cron_setup.inspect(connection)

    @cached_property
    def found(self) -> Scheduler | None:
        wanted = self.server.scheduler
        if wanted != "pg_cron" and self.installed.version:
            schema.refuse_newer(self.installed.version)
            return Pgtick(self.connection) if self.installed.version == schema.VERSION else None
        if wanted != "pgtick":
            connection, setup = self.pg_cron
            if setup.loaded and setup.at_least(1, 4):
                return PgCron(connection, setup)
        return None

    @property
    def kind(self) -> str | None:
        """Which scheduler was found, if one was looked for. An error's page can ask this."""
        found: Scheduler | None = vars(self).get("found")
        return found.kind if found else None

    @property
    def scheduler(self) -> Scheduler:
        if self.found is None:
            message = f"No scheduler is ready on {self.name}."
            raise Refusal(503, message, "/api/setup says what is missing.", "not_ready")
        return self.found

    @property
    def pgtick(self) -> Connection:
        """For what only pgtick can do."""
        if not isinstance(self.scheduler, Pgtick):
            raise Refusal(404, "pg_cron does not have this.", "It needs pgtick.")
        return self.connection

    def allow_change(self, typed: str | None, database: str) -> None:
        if self.server.read_only:
            raise Refusal(403, f"{self.name} is read-only in this console.", code="read_only")
        if self.server.asks_first and typed != database:
            message = f"This is a {self.server.environment} server: type {database} to confirm."
            raise Refusal(428, message, code="confirm")


def client_address(request: Request) -> str:
    return f"address {request.client.host if request.client else ''}"


def _token(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    if "authorization" in request.headers:
        return bearer.credentials if bearer else ""
    return request.cookies.get(request.app.state.console.cookie, "")


Token = Annotated[str, Depends(_token)]
ServerName = Annotated[str | None, Query(description="By default the first in the settings")]
Typed = Annotated[str | None, Query(description="The database's name, on production and staging")]


def _visit(request: Request, token: Token, server: ServerName = None) -> Iterator[Visit]:
    console: Console = request.app.state.console
    if (session := console.sessions.find(token)) is None:
        if "authorization" in request.headers:
            console.throttle.charge(client_address(request))
        raise Refusal(401, "Sign in first.", code="signed_out")
    with Visit(console, console.server_named(server), session) as visit:
        request.state.visit = visit
        yield visit


Visiting = Annotated[Visit, Depends(_visit)]


def _changing(visit: Visiting, confirm: Typed = None) -> Visit:
    visit.allow_change(confirm, visit.scheduler.database)
    return visit


Changing = Annotated[Visit, Depends(_changing)]
