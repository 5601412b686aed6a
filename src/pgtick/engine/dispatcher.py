"""Takes the node's turns: each records what has ended, fires what is due and takes runs."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from pgtick.engine.agenda import Agenda, make_plans
from pgtick.engine.run import Login, Run
from pgtick.engine.services import Services
from pgtick.engine.workers import Workers
from pgtick.store.control import Control, ControlError
from pgtick.store.schema import VERSION

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25  # NOTIFY is only a hint
_LOOKAHEAD_SECONDS = 1.0
_SLICE_SECONDS = 0.05  # of due times, read at once
_STOCK_SECONDS = 0.05  # a node takes what it can start within this
_MOST_STOCK = 500
_LINGER_SECONDS = 0.02  # that an ending may wait for others while there is work in stock
_PLANS_A_TURN = 1000
_SCHEMA_IS_GONE = ("3F000", "42P01", "42883")


class JudgedDead(Exception):
    """Another node has taken this one's runs over."""


def _logins(rows: list[list[Any]]) -> dict[tuple[int, str], Login]:
    return {(row[0], row[1]): Login(*row) for row in rows}


class Dispatcher:
    def __init__(
        self,
        node: Services,
        workers: Workers,
        on_chores: Callable[[], None],
        on_newer_schema: Callable[[], None],
    ) -> None:
        self.is_in_turn = False
        self._on_chores = on_chores
        self._on_newer_schema = on_newer_schema
        self._node = node
        self._workers = workers
        self._loop = asyncio.get_running_loop()
        self._agenda = Agenda()
        self._wakeup: asyncio.Future[None] | None = None
        self._is_woken = False
        self._stock = 0
        self._turn_seconds = 0.0
        self._finished: deque[tuple[float, int]] = deque()
        self._to_plan = True
        self._ready_next: float | None = None
        self._warming: asyncio.Task[None] | None = None
        node.outbox.on_post = self._on_post

    def wake(self) -> None:
        self._is_woken = True
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def serve(
        self, control: Control, node_id: int, rejoin: Callable[[Control], Awaitable[None]]
    ) -> None:
        """Ends only with ControlLost or JudgedDead."""
        control.listen(self.wake)
        self._agenda = Agenda()
        errors = 0
        while True:
            self._is_woken = False
            try:
                if errors:  # the error may have come after the commit, and hidden a claim
                    await rejoin(control)
                await self._turn(control, node_id)
                errors = 0
            except ControlError as error:
                errors += 1
                if errors.bit_count() == 1:
                    logger.error("a turn failed, and will be tried again: %s", error)
                if error.sqlstate in _SCHEMA_IS_GONE:
                    control.close()
                elif error.sqlstate.startswith("22"):
                    self._node.outbox.make_plain()
                await asyncio.sleep(min(0.05 * errors, 1))
                continue
            await self._rest()

    async def _turn(self, control: Control, node_id: int) -> None:
        node, workers, outbox = self._node, self._workers, self._node.outbox
        plans = due = None
        if not node.is_draining:
            if self._to_plan:
                plans = make_plans(await control.jobs_to_plan(_PLANS_A_TURN), node.clock.instant())
            due = self._agenda.ripe(node.clock.now())
        self._measure_stock()
        want, ticket = self._want(), random.getrandbits(63)
        endings, returns = outbox.endings, outbox.returns
        outbox.endings, outbox.returns = [], []
        asked_at, self.is_in_turn = time.monotonic(), True
        try:
            answer = await control.dispatch(
                node_id, want, ticket, endings or None, returns or None, plans or None,
                due or None, workers.shares(), node.peers.avoided(),
            )  # fmt: skip
        except BaseException:
            outbox.endings[:0], outbox.returns[:0] = endings, returns
            raise
        finally:
            self.is_in_turn = False
        if answer is None:
            raise JudgedDead
        self._turn_seconds = time.monotonic() - asked_at
        node.clock.observe(answer["now"], asked_at)
        node.is_paused, self._to_plan = answer["paused"], answer["to_plan"]
        self._ready_next = answer["ready_next"]
        if answer["runs"]:
            logins = _logins(answer["logins"])
            now = time.monotonic()
            workers.add([Run(row, logins[row[5], row[6]], ticket, now) for row in answer["runs"]])
        node.is_crowded = workers.running + workers.waiting >= node.settings.max_running and (
            workers.waiting > 0 or answer["backlog"]
        )
        if answer["nudged"]:
            self._pass_on({row[0]: (row[1], row[2]) for row in answer["nudged"]})
        if answer["version"] != VERSION:
            self._on_newer_schema()
        if answer["chores"]:
            self._on_chores()
        if node.is_draining or node.is_paused:
            workers.give_back_waiting()
        if not node.is_draining:
            await self._read_ahead(control, answer["due_next"])

    def _pass_on(self, nudges: dict[int, tuple[str | None, str | None]]) -> None:
        self._workers.nudge(nudges)
        outbox = self._node.outbox
        for facts in outbox.endings + outbox.returns:
            if nudges.get(facts["id"], (None, None))[1] == "wake":
                facts["woken"] = True

    async def _read_ahead(self, control: Control, due_next: float | None) -> None:
        agenda, node = self._agenda, self._node
        agenda.forget_before(due_next)
        now = node.clock.now()
        if due_next is None or due_next > now + _LOOKAHEAD_SECONDS:
            return
        if agenda.earliest is None or due_next < agenda.earliest - 1e-6:
            soon = await control.due(max(due_next + _SLICE_SECONDS, now))
            agenda.replace(soon["groups"] or [])
            if (
                soon["logins"]
                and not node.is_paused
                and (not self._warming or self._warming.done())
            ):
                logins, runs = _logins(soon["logins"]), agenda.runs_by_login()
                wanted = [(logins[key], count) for key, count in runs.items() if key in logins]
                self._warming = asyncio.create_task(node.pool.warm(wanted))

    def _measure_stock(self) -> None:
        now, samples = time.monotonic(), self._finished
        samples.append((now, self._workers.finished))
        # The slower the turns, the more each must bring.
        while samples[0][0] < now - max(_STOCK_SECONDS, 3 * self._turn_seconds):
            samples.popleft()
        self._stock = min(samples[-1][1] - samples[0][1], _MOST_STOCK)

    def _want(self) -> int:
        node, workers = self._node, self._workers
        if node.is_draining or workers.is_reserved:
            return 0
        return max(node.settings.max_running + self._stock - workers.running - workers.waiting, 0)

    def _on_post(self) -> None:
        if self._workers.waiting <= self._stock // 3:
            self.wake()

    async def _rest(self) -> None:
        node, workers = self._node, self._workers
        now = node.clock.now()
        until = now + (_LINGER_SECONDS if workers.waiting or node.outbox else _POLL_SECONDS)
        if not node.is_draining:
            if self._to_plan:
                until = now
            until = min(until, self._agenda.earliest or until)
            if self._ready_next and self._want() and workers.waiting <= self._stock // 3:
                until = min(until, self._ready_next)
        if self._is_woken and workers.waiting <= self._stock // 3:
            until = now
        if until > now:
            self._wakeup = self._loop.create_future()
            # The loop's timers count whole milliseconds. A node with time to spare waits out the
            # last one before a due time by looking at the clock.
            is_exact = until == self._agenda.earliest and until - now > _LINGER_SECONDS
            timer = self._loop.call_later(until - now + (-0.001 if is_exact else 0.0005), self.wake)
            try:
                await self._wakeup
            finally:
                timer.cancel()
            while is_exact and 0 < until - node.clock.now() < 0.003:
                await asyncio.sleep(0)
