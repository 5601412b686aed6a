"""Stores how far attempts have got. Whatever gathers during one write goes into the next."""

import asyncio
import logging

from pgtick.engine.link import Link
from pgtick.engine.outbox import plain
from pgtick.engine.run import Json
from pgtick.store.control import Control, ControlError, ControlLost

logger = logging.getLogger(__name__)

_Waiting = dict[int, tuple[Json, asyncio.Future[bool]]]
_TRIES = 3
_LINGER_SECONDS = 0.003
_MOST_PROVEN = 10_000


class Fence:
    def __init__(self, link: Link) -> None:
        self.batch = 1
        """How many marks are worth waiting a moment for. A write costs as much as six marks."""
        self._link = link
        self._linger: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._waiting: _Waiting = {}
        self._durable = False
        self._work = asyncio.Event()
        self._control: Control | None = None
        self._proven: set[str] = set()

    def store(self, mark: Json, durable: bool = False) -> asyncio.Future[bool]:
        """True if it was stored and the attempt may go on. Waits while the database is away."""
        if older := self._waiting.get(mark["id"]):
            settle(older[1], False)
        future: asyncio.Future[bool] = self._loop.create_future()
        self._waiting[mark["id"]] = (mark, future)
        self._durable |= durable
        if len(self._waiting) >= self.batch:
            self._work.set()
        elif self._linger is None:
            self._linger = self._loop.call_later(_LINGER_SECONDS, self._work.set)
        return future

    async def serve(self) -> None:
        errors = 0
        while True:
            await self._work.wait()
            control = self._link.current or await self._link.control()
            self._work.clear()
            if self._linger:
                self._linger.cancel()
                self._linger = None
            batch, self._waiting = self._waiting, {}
            durable, self._durable = self._durable, False
            marks = [mark for mark, future in batch.values() if not future.done()]
            try:
                accepted = await self._write(control, plain(marks) if errors else marks, durable)
            except (ControlLost, ControlError) as error:
                if isinstance(error, ControlError):
                    logger.warning("could not store a fence: %s", error)
                    errors += 1
                    await asyncio.sleep(0.05)
                if errors < _TRIES:
                    self._retry(batch, durable)
                    continue
                accepted = set()
                for mark, future in batch.values():
                    if mark["pending"] is not None and not future.done():
                        future.set_exception(error)
            errors = 0
            for run_id, (_, future) in batch.items():
                settle(future, run_id in accepted)

    async def _write(self, control: Control, marks: list[Json], durable: bool) -> set[int]:
        """Transaction ids are used again after a crash or failover, which ends control sessions.

        So once this control session has seen a job session hold its id, it can trust later ones.
        """
        if control is not self._control or len(self._proven) > _MOST_PROVEN:
            self._control, self._proven = control, set()
        unproven, chores = [], {"durable"} if durable else set()
        for mark in marks:
            mark["proven"] = mark.get("session") in self._proven
            if mark["xid"] and not mark["proven"]:
                unproven.append(mark)
                chores.add("prove")
            if "steps" in mark:
                chores.add("steps")
        accepted = set(await control.fence(marks, chores))
        self._proven.update(mark["session"] for mark in unproven if mark["id"] in accepted)
        return accepted

    def _retry(self, batch: _Waiting, durable: bool) -> None:
        for run_id, (mark, future) in batch.items():
            if self._waiting.setdefault(run_id, (mark, future))[1] is not future:
                settle(future, False)
        self._durable |= durable
        self._work.set()


def settle(future: asyncio.Future[bool], accepted: bool) -> None:
    if not future.done():
        future.set_result(accepted)
