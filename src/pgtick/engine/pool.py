"""Warm sessions for each (owner, database), under one cap."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from pgtick.engine.link import Link
from pgtick.engine.logins import Refusal, advice, login_keywords
from pgtick.engine.run import Failure, Later, Login
from pgtick.engine.settings import NodeSettings
from pgtick.steps.session import Session, SessionLost, SqlError, set_role
from pgtick.store import site
from pgtick.store.control import ControlError, ControlLost

logger = logging.getLogger(__name__)

IDLE_SECONDS = 2.0  # DROP DATABASE waits 5
LIFE_SECONDS = 60.0
LONG_RUN_SECONDS = 10.0
_FULL_SECONDS = 0.5  # between tries at a server that had no room
_WARMED_AT_ONCE = 4

_IS_STRONGER = b"""
SELECT pg_catalog.bool_or(r.rolname <> session_user OR r.rolsuper OR r.rolcreaterole
                          OR r.rolcreatedb OR r.rolreplication OR r.rolbypassrls)
FROM pg_catalog.pg_roles r
WHERE pg_catalog.pg_has_role(session_user, r.oid, 'MEMBER')
  AND NOT pg_catalog.pg_has_role(current_user, r.oid, 'MEMBER')
"""


class Pool:
    def __init__(self, settings: NodeSettings, link: Link, node_id: Callable[[], int]) -> None:
        self._settings = settings
        self._link = link
        self._node_id = node_id
        self._numbers = itertools.count(1)
        self._idle: dict[tuple[int, str], list[Session]] = {}
        self._logins: dict[Session, Login] = {}  # of every open session
        self._counts: Counter[tuple[int, str]] = Counter()
        self._opening: list[tuple[int, str]] = []
        self._retry_at: dict[tuple[int, str], float] = {}
        self.warmed: set[str] = set()
        """Keys of logins whose sessions were opened ahead, and have not been used yet."""
        self._sweeper: asyncio.TimerHandle | None = None

    def count(self, login: Login) -> int:
        return self._counts[login[:2]]

    @property
    def is_full(self) -> bool:
        return len(self._logins) + len(self._opening) >= self._settings.max_running

    def has_idle(self, login: Login) -> bool:
        return bool(self._idle.get(login[:2]))

    def is_opening(self, login: Login) -> bool:
        return login[:2] in self._opening

    def may_open(self, login: Login) -> bool:
        return not self._retry_at or self._retry_at.get(login[:2], 0) <= time.monotonic()

    def take(self, login: Login) -> Session | None:
        if self.warmed:
            self.warmed.discard(login.key)
        idle = self._idle.get(login[:2])
        while idle:
            session = idle.pop()
            if not session.wire.closed and self._logins[session].stamp == login.stamp:
                session.used_at = time.monotonic()
                return session
            session.close()
        return None

    def put(self, session: Session) -> None:
        """Keep the session if nothing of its last run can show in the next."""
        now = time.monotonic()
        if (
            session.wire.closed
            or session.is_spent
            or not session.is_clean
            or now - session.used_at > LONG_RUN_SECONDS
            or now - session.opened_at > LIFE_SECONDS - session.pid % 16  # not all at once
            or len(self._logins) > self._settings.max_running
        ):
            session.close()
            return
        session.used_at, session.notices = now, ""
        self._idle.setdefault(self._logins[session][:2], []).append(session)
        if self._sweeper is None:
            self._sweep_soon()

    async def open(self, login: Login) -> Session:
        """Raises Failure, Refusal, or Later if the server is full or away."""
        if login.owner is None:
            raise Failure("connection failed: the job's owner was dropped. Give it another owner.")
        if not login.has_database:
            raise Failure(
                f'connection failed: database "{login.database}" does not exist. '
                "Create it, or give the job another database.",
                sqlstate="3D000",
            )
        conninfo, role = self._conninfo(login, f"pgtick {self._node_id()}.{next(self._numbers)}")
        if self.is_full:
            self._close_oldest()
        self._opening.append(login[:2])
        try:
            session = await Session.open(conninfo, role)
        except (psycopg.Error, SqlError, SessionLost) as error:
            raise await self._explain(login, error) from None
        finally:
            self._opening.remove(login[:2])
        self._logins[session] = login
        self._counts[login[:2]] += 1
        session.wire.on_close = lambda: self._forget(session)
        # A job can undo SET ROLE, and so has whatever its login has.
        if role and (await session.ask(_IS_STRONGER)).value() == b"t":
            session.close()
            raise Refusal(
                f'the login that the node\'s settings name for role "{role}" has rights that '
                "the role lacks: name one that is a member of that role and nothing more"
            )
        return session

    async def connect(self, login: Login, name: str) -> psycopg.AsyncConnection[Any]:
        """A connection for a built-in, once the login has passed the checks of `open`."""
        self.put(self.take(login) or await self.open(login))
        conninfo, role = self._conninfo(login, name)
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
        if role:
            await connection.execute(set_role(role))
        return connection

    async def warm(self, wanted: list[tuple[Login, int]]) -> None:
        """Open sessions for runs that are about to be due, each login by its share of them."""
        cap, now = self._settings.max_running, time.monotonic()
        total = sum(runs for _, runs in wanted)
        missing = []
        for login, runs in wanted[:cap]:
            for session in self._idle.get(login[:2], [])[-runs:]:
                session.used_at = now
            missing += [login] * (min(runs, max(runs * cap // total, 1)) - self.count(login))

        async def open_some() -> None:
            while missing and not self.is_full:
                if self.may_open(login := missing.pop(0)):
                    with suppress(Failure, Refusal, Later, SqlError, SessionLost):
                        self.put(await self.open(login))  # the run itself will say what is wrong
                        self.warmed.add(login.key)

        await asyncio.gather(*(open_some() for _ in range(min(len(missing), _WARMED_AT_ONCE))))

    def close_idle(self) -> None:
        self._close_idle_since(float("inf"))

    def _conninfo(self, login: Login, name: str) -> tuple[str, str | None]:
        keywords, role = login_keywords(self._settings, self._link.site, login)
        return make_conninfo(**keywords | {"application_name": name}), role

    async def _explain(self, login: Login, error: Exception) -> Exception:
        reason = site.one_line(error)
        try:
            is_passing = (
                isinstance(error, SessionLost)
                or site.is_passing(error)
                # The server may speak another language.
                or await self._link.ask(lambda control: control.is_full(login.oid, login.database))
            )
        except (ControlLost, ControlError):
            is_passing = True
        if not is_passing:
            return Refusal(f"connection failed: {reason.rstrip('.')}. {advice(login, reason)}")
        if login[:2] not in self._retry_at:
            logger.warning('runs of role "%s" wait for a connection: %s', login.owner, reason)
        self._retry_at[login[:2]] = time.monotonic() + _FULL_SECONDS
        self._close_oldest()
        return Later(0, f"it waits for a connection: {reason}")

    def _forget(self, session: Session) -> None:
        login = self._logins.pop(session)
        key = login[:2]
        self._counts[key] -= 1
        if not self._counts[key]:
            del self._counts[key]
            self.warmed.discard(login.key)

    def _close_oldest(self) -> None:
        idle = [s for sessions in self._idle.values() for s in sessions if not s.wire.closed]
        if idle:
            min(idle, key=lambda s: (self._logins[s].key in self.warmed, s.used_at)).close()

    def _sweep_soon(self) -> None:
        self._sweeper = asyncio.get_running_loop().call_later(0.5, self._sweep)

    def _sweep(self) -> None:
        self._sweeper = None
        now = time.monotonic()
        self._close_idle_since(now - IDLE_SECONDS)
        self._retry_at = {key: at for key, at in self._retry_at.items() if at > now - LIFE_SECONDS}
        if self._idle:
            self._sweep_soon()

    def _close_idle_since(self, limit: float) -> None:
        too_old = time.monotonic() - LIFE_SECONDS
        for key, sessions in list(self._idle.items()):
            for session in sessions:
                if session.used_at < limit or session.opened_at < too_old:
                    session.close()
            sessions[:] = [session for session in sessions if not session.wire.closed]
            if not sessions:
                del self._idle[key]
