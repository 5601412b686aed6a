"""The node's control sessions, which come and go."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import psycopg

from pgtick.store.control import Control, ControlLost
from pgtick.store.site import Site


class Link:
    def __init__(self) -> None:
        self._control: Control | None = None
        self._changed = asyncio.Event()
        self._lost_at = 0.0

    def attach(self, control: Control) -> None:
        self._lost_at = self._control.lost_at if self._control else 0
        self._control = control
        self._changed.set()
        self._changed = asyncio.Event()

    @property
    def site(self) -> Site:
        assert self._control is not None
        return self._control.site

    @property
    def current(self) -> Control | None:
        return self._control if self._control and not self._control.lost.is_set() else None

    async def control(self) -> Control:
        """Waits while the database is away."""
        while (control := self.current) is None:
            await self._changed.wait()
        return control

    async def ask(self, question: Callable[[Control], Awaitable[Any]]) -> Any:
        """Raises ControlLost at once if the database is away."""
        if (control := self.current) is None:
            raise ControlLost
        return await asyncio.shield(question(control))

    @asynccontextmanager
    async def chores(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        async with (await self.control()).chores() as connection:
            yield connection

    async def outlives(self, seconds: float) -> bool:
        """Whether the control sessions were there just now, and still are this much later."""
        control = self.current
        if control is None or self._lost_at > time.monotonic() - seconds:
            return False
        with suppress(TimeoutError):
            await asyncio.wait_for(control.lost.wait(), seconds)
        with suppress(ControlLost):
            await control.ping()
        return not control.lost.is_set()
