"""A node's control sessions, and its calls to the procedures in sql/engine."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

import orjson
import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.pq import DiagnosticField

from pgtick.store.site import Keywords, Site
from pgtick.store.wire import Prepared, Reply, Wire, field

_SESSION = """
SET ROLE {owner};
SET search_path = pg_catalog, pg_temp;
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SET IntervalStyle = 'postgres';
SET extra_float_digits = 1;
SET default_transaction_isolation = 'read committed';
SET default_transaction_read_only = off;
SET statement_timeout = 0;
SET idle_session_timeout = 0;
SET lock_timeout = '5s';
SET idle_in_transaction_session_timeout = '5s';
SET jit = off;
"""
# Hot tables swell and empty within a second, so their statistics mislead: always use the index.
_HOT = """
SET plan_cache_mode = force_generic_plan;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET max_parallel_workers_per_gather = 0;
SET work_mem = '16MB';
"""
# A job's commit comes after its claim and its fence in the WAL, and so makes both durable.
_DURABILITY = ("local", "off", "off")
_WAKE_UPS = b"cron.Dispatch()"  # see 47_wake_ups.sql
_LISTEN = f'LISTEN pgtick; LISTEN "{_WAKE_UPS.decode()}"'
_PREPARE_FENCE = 'PREPARE "pgtick._fence" AS SELECT pgtick._fence($1, $2)'
_MOST_WAKE_UPS = 10_000  # a turn


STEP_PARAMETERS = b"SELECT pgtick._step_parameters($1)"


class ControlLost(Exception):
    """The database has gone away."""


class ControlError(Exception):
    """A bookkeeping statement failed, and changed nothing."""

    def __init__(self, message: str, sqlstate: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


def _argument(value: Any) -> bytes | None:
    if value is None:
        return None
    return value.encode() if isinstance(value, str) else orjson.dumps(value)


class Control:
    """Dispatch, fence, heartbeat and chores each have a session, so that none waits for another."""

    def __init__(self, site: Site, connections: list[psycopg.AsyncConnection[Any]]) -> None:
        self.site = site
        self.lost = asyncio.Event()
        self.lost_at = 0.0
        self._chores = connections.pop()
        self._wires = self._dispatch, self._fence, self._pulse = [Wire(c) for c in connections]
        self._woken: set[int] = set()
        self._pulse_lock = asyncio.Lock()
        self._chores_lock = asyncio.Lock()
        for wire in self._wires:
            wire.on_close = self.close

    @classmethod
    async def open(cls, site: Site, keywords: Keywords, node_id: int) -> Self:
        conninfo = make_conninfo(**keywords | {"application_name": f"pgtick node {node_id}"})
        session = sql.SQL(_SESSION).format(owner=sql.Identifier(site.owner)).as_string()
        hot = [f"{_HOT} SET synchronous_commit = {level};" for level in _DURABILITY]
        connections: list[psycopg.AsyncConnection[Any]] = []
        try:
            for more in (hot[0], f"{hot[1]} {_PREPARE_FENCE}", f"{hot[2]} {_LISTEN}", ""):
                connections.append(await psycopg.AsyncConnection.connect(conninfo, autocommit=True))
                await connections[-1].execute((session + more).encode())
        except BaseException:
            for connection in connections:
                connection.pgconn.finish()
            raise
        return cls(site, connections)

    def close(self) -> None:
        if not self.lost.is_set():
            self.lost.set()
            self.lost_at = time.monotonic()
            for wire in self._wires:
                wire.close()
            if not self._chores_lock.locked():
                self._chores.pgconn.finish()

    def listen(self, callback: Callable[[], object]) -> None:
        def hear(channel: bytes, payload: bytes) -> None:
            is_id = payload.strip().isdigit() and len(payload) < 10
            if channel == _WAKE_UPS and is_id and len(self._woken) < _MOST_WAKE_UPS:
                self._woken.add(int(payload))
            callback()

        self._pulse.on_notify = hear

    @asynccontextmanager
    async def chores(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        async with self._chores_lock:
            try:
                yield self._chores
            finally:
                if self._chores.closed or self.lost.is_set():
                    self._chores.pgconn.finish()
                    self.close()

    # The dispatcher's session.

    async def join(self, facts: Any, is_new: bool, in_hand: Any) -> Any:
        return await self._turn(b"CALL pgtick._join($1, $2, $3)", facts, is_new, in_hand)

    async def dispatch(self, node_id: int, *arguments: Any) -> Any:
        if self._woken:
            woken, self._woken = list(self._woken), set()
            await self._turn(b"SELECT pgtick._wake_processes($1, $2)", node_id, woken)
        call = b"CALL pgtick._dispatch($1, $2, $3, $4, $5, $6, $7, $8, $9)"
        return await self._turn(call, node_id, *arguments)

    async def jobs_to_plan(self, most: int) -> Any:
        return await self._turn(b"SELECT pgtick._jobs_to_plan($1)", most) or []

    async def due(self, until: float) -> Any:
        return await self._turn(b"SELECT pgtick._due(to_timestamp($1))", until)

    # The fence's session.

    async def fence(self, marks: Any, chores: set[str]) -> Any:
        call = Prepared(
            b"pgtick._fence", (orjson.dumps(marks), b"{%s}" % ",".join(chores).encode())
        )
        return self._answer(await self._fence.send((call,)))

    # The heartbeat's session.

    async def beat(self, node_id: int, running: int, draining: bool, refusals: Any) -> Any:
        call = b"CALL pgtick._beat($1, $2, $3, $4)"
        return await self._ask(call, node_id, running, draining, refusals)

    async def dismiss(self, node_id: int, last_beat: str | None, why: str) -> None:
        await self._ask(b"CALL pgtick._dismiss($1, $2, $3)", node_id, last_beat, why)

    async def login(self, owner: int, database: str) -> Any:
        return await self._ask(b"SELECT pgtick._login($1, $2)", owner, database)

    async def is_full(self, owner: int, database: str) -> Any:
        return await self._ask(b"SELECT to_json(pgtick._is_full($1, $2))", owner, database)

    async def fate(self, xid: str) -> Any:
        return await self._ask(b"SELECT to_json(pgtick._fate($1))", xid)

    async def step_parameters(self, step_id: int) -> Any:
        return await self._ask(STEP_PARAMETERS, step_id)

    async def strain(self) -> Any:
        return await self._ask(b"SELECT pgtick._strain()")

    async def blocks(self, pid: int, sessions: str) -> Any:
        return await self._ask(b"SELECT to_json(pgtick._blocks($1, $2))", pid, sessions)

    async def ping(self) -> None:
        await self._ask(b"SELECT 1")

    # The session for chores.

    async def backfills(self) -> Any:
        return await self._chore("SELECT pgtick._backfills_to_expand()") or []

    async def expand_backfill(self, backfill: int, times: list[Any], refusal: str | None) -> None:
        call = "SELECT pgtick._expand_backfill(%s, %s::timestamptz[], %s)"
        await self._chore(call, backfill, times, refusal)

    async def apply_aftermath(self) -> None:
        await self._chore("SELECT pgtick._apply_aftermath()")

    async def _turn(self, text: bytes, *arguments: Any) -> Any:
        statement = (text, [_argument(value) for value in arguments])
        return self._answer(await self._dispatch.send((statement,)))

    async def _ask(self, text: bytes, *arguments: Any) -> Any:
        statement = (text, [_argument(value) for value in arguments])
        async with self._pulse_lock:
            try:
                return self._answer(await self._pulse.send((statement,)))
            except asyncio.CancelledError:
                self.close()  # the next question would get this one's answer
                raise

    async def _chore(self, text: str, *arguments: Any) -> Any:
        async with self.chores() as connection:
            try:
                cursor = await connection.execute(text.encode(), arguments)
                return (await cursor.fetchall())[0][0]
            except psycopg.Error as error:
                if connection.closed:
                    raise ControlLost from None
                raise ControlError(str(error), error.sqlstate or "") from None

    def _answer(self, reply: Reply) -> Any:
        if self.lost.is_set():
            raise ControlLost
        if error := reply.error:
            raise ControlError(
                field(error, DiagnosticField.MESSAGE_PRIMARY),
                field(error, DiagnosticField.SQLSTATE),
            )
        value = reply.value()
        return orjson.loads(value) if value else None
