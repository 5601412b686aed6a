"""Shows that this node lives, dismisses those that do not, and sees to requests that can wait."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pgtick.engine.dispatcher import JudgedDead
from pgtick.engine.run import Json
from pgtick.engine.services import Services
from pgtick.engine.workers import Workers
from pgtick.schedule.grammar import ScheduleError
from pgtick.schedule.planning import read_timing
from pgtick.store.control import Control, ControlError, ControlLost

logger = logging.getLogger(__name__)

MAX_BACKFILL = 100_000
_BEAT_SECONDS = 1.0
_WATCHFUL_SECONDS = 0.25
_ANSWER_SECONDS = 7.0  # longer than lock_timeout


class Heartbeat:
    def __init__(self, node: Services, workers: Workers) -> None:
        self.beaten_at = time.monotonic()
        self._node = node
        self._workers = workers
        self._wakeup = asyncio.Event()

    def wake(self) -> None:
        self._wakeup.set()

    async def serve(self, control: Control, node_id: int) -> None:
        peers = self._node.peers
        peers.start_over()
        while True:
            self._wakeup.clear()
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await self._beat(control, node_id)
            except TimeoutError:
                raise ControlLost from None
            except ControlError as error:
                logger.error("a heartbeat failed: %s", error)
            pause = _WATCHFUL_SECONDS if peers.has_suspects or peers.has_news else _BEAT_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wakeup.wait()

    async def _beat(self, control: Control, node_id: int) -> None:
        node, asked_at = self._node, time.monotonic()
        node.peers.has_news = False
        nodes = await control.beat(
            node_id, self._workers.running, node.is_draining, node.peers.refusals()
        )
        others = [other for other in nodes or () if other["id"] != node_id]
        if len(others) == len(nodes or ()):
            raise JudgedDead
        self.beaten_at = asked_at
        for other, why in node.peers.observe(others):
            logger.warning(
                'node "%s" is taken for dead, and its runs are taken over', other["name"]
            )
            await control.dismiss(other["id"], other["beat"], why)


def _due_times(request: Json) -> list[datetime]:
    start, end, since = (datetime.fromisoformat(request[key]) for key in ("from", "to", "since"))
    due = replace(read_timing(request["timing"]), since=since).between(start, end)
    return list(itertools.islice(due, MAX_BACKFILL + 1))


async def do_chores(control: Control) -> None:
    """What is too slow for a turn, or has to wait for people's locks."""
    for request in await control.backfills():
        times, refusal = [], None
        try:
            if request["timing"]:
                times = await asyncio.to_thread(_due_times, request)
        except ScheduleError as error:
            refusal = str(error)
        if len(times) > MAX_BACKFILL:
            times, refusal = [], f"a backfill makes at most {MAX_BACKFILL:,} runs: split the range"
        await control.expand_backfill(request["id"], times, refusal)
    await control.apply_aftermath()
