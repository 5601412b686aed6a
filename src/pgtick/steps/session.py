"""A connection on which a job's SQL runs."""

import asyncio
import time
from contextlib import suppress
from typing import Self

import psycopg
from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from pgtick.steps.context import StepError
from pgtick.steps.result import SHOWN_CHARACTERS
from pgtick.store.wire import Reply, Statement, Wire, field

PATIENCE = 0.5
"""Seconds that a statement gets to obey a cancel."""

# On a job's session another role may have planted a closer match in the search path. So our own
# SQL names the schema of each function, and gives each operator its exact types.
_ABOUT = b"""
SELECT pid, extract(epoch FROM backend_start),
       (SELECT extnamespace::pg_catalog.regnamespace FROM pg_catalog.pg_extension
        WHERE extname = 'dblink'),
       pg_catalog.current_setting('role'), pg_catalog.current_setting('statement_timeout')
FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())
"""
# DISCARD ALL leaves these open, and the unnamed one shows in no list.
_CLOSE_DBLINK = """
BEGIN
    PERFORM {0}.dblink_disconnect(name)
    FROM pg_catalog.unnest({0}.dblink_get_connections()) AS name;
    PERFORM {0}.dblink_disconnect();
EXCEPTION WHEN connection_does_not_exist THEN
END
"""
_TERMINATE = """
SELECT pg_catalog.pg_terminate_backend(pid, 1000) FROM pg_catalog.pg_stat_activity
WHERE pid = %s AND extract(epoch FROM backend_start) = %s::numeric
"""


def literal(text: str) -> bytes:
    """Reads the same whatever standard_conforming_strings says."""
    return b"E'%s'" % text.replace("\\", "\\\\").replace("'", "''").encode()


def set_role(role: str | None) -> bytes:
    return b"SET ROLE " + (literal(role) if role else b"NONE")


class SqlError(StepError):
    def __init__(self, result: PGresult, index: int) -> None:
        super().__init__(
            result.error_message.decode(errors="replace")[: 8 * SHOWN_CHARACTERS],
            sqlstate=field(result, DiagnosticField.SQLSTATE),
        )
        self.index = index  # of the statement, among those sent together
        source = field(result, DiagnosticField.SOURCE_FUNCTION)
        is_top_level = not result.error_field(DiagnosticField.CONTEXT)
        self.refused_in_block = source == "PreventInTransactionBlock" and is_top_level
        self.is_interrupt = source == "ProcessInterrupts" and self.sqlstate == "57014"


class SessionLost(Exception):
    """The connection has ended, so whatever it was doing may or may not have happened."""

    def __init__(self, session: "Session", was_idle: bool) -> None:
        self.sqlstate, self.message = session.wire.last_words or ("", "its connection was lost")
        self.was_idle = was_idle  # it ended before this run had used it
        super().__init__(self.message)


class Session:
    def __init__(self, wire: Wire, conninfo: str, role: str | None) -> None:
        self.wire = wire
        self.role = role  # whom the login stands in for, or becomes by its settings
        self.name = (wire.connection.pgconn.parameter_status(b"application_name") or b"").decode()
        self.pid = 0
        self.backend_start = ""
        self.opened_at = self.used_at = time.monotonic()
        self.is_clean = True
        self.is_spent = False  # it may hold state that a reset does not reach
        self.has_timeout = False  # its settings give it a statement_timeout
        self.notices = ""
        self.resets: list[Statement] = [b"DISCARD ALL"]
        self._conninfo = conninfo
        self._stopping: asyncio.Task[None] | None = None
        wire.on_notice = self._notice

    @classmethod
    async def open(cls, conninfo: str, role: str | None = None) -> Self:
        """Raises psycopg.OperationalError, SqlError or SessionLost."""
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
        session = cls(Wire(connection), conninfo, role)
        try:
            pid, started, dblink, taken, timeout = await session._about()
            if taken != "none":  # by ALTER ROLE ... SET role, which may hide its own backend
                _, started, *_ = await session._about(set_role(None))
                session.role = role or taken
            session.pid, session.backend_start = int(pid), started
            session.has_timeout = timeout != "0"
            if dblink:
                session.resets.append(b"DO " + literal(_CLOSE_DBLINK.format(dblink)))
            if session.role:
                session.resets.append(set_role(session.role))
                await session.ask(set_role(session.role))
        except BaseException:
            session.close()
            raise
        return session

    async def ask(self, *statements: Statement) -> Reply:
        return self.checked(await self.wire.send(statements))

    def checked(self, reply: Reply) -> Reply:
        if self.wire.closed:
            if reply.copy:
                raise StepError(
                    "COPY not supported: a job has no client to copy to or from. "
                    "Use the built-in CopyToFile or CopyFromFile, or a file on the server"
                )
            raise SessionLost(self, self.is_clean and not reply.completed)
        if reply.error is not None:
            self.is_spent = True
            raise SqlError(reply.error, reply.completed)
        return reply

    async def reset(self) -> None:
        reply = await self.wire.send(self.resets)
        self.is_clean = reply.completed == len(self.resets)

    def take_notices(self) -> str:
        notices, self.notices = self.notices, ""
        return notices

    def stop(self) -> None:
        """End what the server is doing, by force if it must be."""
        self.is_spent = True
        if self.wire.pending is not None and self._stopping is None:
            self._stopping = asyncio.create_task(self._stop(self.wire.pending))

    async def stopped(self) -> None:
        """Wait until no cancel can still be on its way to a later statement."""
        if self._stopping is not None:
            await self._stopping
            self._stopping = None

    def close(self) -> None:
        self.wire.close()

    async def _about(self, *before: Statement) -> list[str]:
        about = (await self.ask(*before, _ABOUT)).last
        assert about is not None
        return [(about.get_value(0, n) or b"").decode() for n in range(about.nfields)]

    async def _stop(self, pending: asyncio.Future[Reply]) -> None:
        if not self.wire.closed:
            with suppress(psycopg.Error):
                await self.wire.connection.cancel_safe(timeout=PATIENCE * 2)
        await asyncio.wait([pending], timeout=PATIENCE)
        if pending.done():
            return
        with suppress(psycopg.Error, TimeoutError):
            async with (
                asyncio.timeout(5),
                await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True) as other,
            ):
                await other.execute(set_role(None))
                await other.execute(_TERMINATE, [self.pid, self.backend_start])
        self.close()

    def _notice(self, result: PGresult) -> None:
        if len(self.notices) < SHOWN_CHARACTERS:
            self.notices += result.error_message.decode(errors="replace")
            if len(self.notices) >= SHOWN_CHARACTERS:
                self.notices = self.notices[:SHOWN_CHARACTERS] + "\n[... cut]\n"
