"""Gives a node's places to the runs that it has taken.

A new session costs as much as many short runs. So the runs of one login share the sessions that
are open, and get more only when their queue is not draining.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterator

from pgtick.engine.attempt import Attempt
from pgtick.engine.outcome import perform
from pgtick.engine.run import CutShort, Login, Run
from pgtick.engine.services import Services

_TICK_SECONDS = 0.01
_DRAINING_TICKS = 3  # a queue that will be empty this soon gets no more sessions
_RUNS_A_SESSION = 16  # short runs that are worth closing another login's session for
_VISIBLE_SECONDS = 0.05  # a run that has lasted this long shows as running
_TURN_SECONDS = 0.05  # that a login waits for a place before another must give one up
_PATIENCE_SECONDS = 0.25  # then a run that has not started is offered to other nodes again


class _Lane:
    __slots__ = ("allowance", "finished", "login", "waiting", "workers")

    def __init__(self, login: Login) -> None:
        self.login = login
        self.waiting: deque[Run] = deque()
        self.workers = 0
        self.allowance = 1
        self.finished = 0  # since the last tick


class Workers:
    def __init__(self, node: Services) -> None:
        self.running = 0
        self.waiting = 0
        self.finished = 0
        self.idle = asyncio.Event()
        self.idle.set()
        self._node = node
        self._cap = node.settings.max_running
        self._lanes: dict[tuple[int, str], _Lane] = {}
        self._attempts: dict[Attempt, float] = {}  # with the time each began
        self._exclusive: deque[Run] = deque()
        self._is_exclusive = False
        self._starved_since: float | None = None
        self._served_at: dict[int, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._ticker: asyncio.TimerHandle | None = None

    @property
    def is_reserved(self) -> bool:
        """An exclusive run has the node, or waits for it."""
        return self._is_exclusive or bool(self._exclusive)

    def add(self, runs: list[Run]) -> None:
        for run in runs:
            if run.policy.exclusive:
                self._exclusive.append(run)
            else:
                self._lane(run).waiting.append(run)
        self.waiting += len(runs)
        self._start()

    def in_hand(self) -> list[Run]:
        return [attempt.run for attempt in self._attempts]

    def shares(self) -> dict[str, int]:
        """For each owner, how much of this node it has or has just had."""
        recent = time.monotonic() - 0.5
        self._served_at = {oid: at for oid, at in self._served_at.items() if at > recent}
        shares = dict.fromkeys(map(str, self._served_at), 1)
        for (oid, _), lane in self._lanes.items():
            shares[str(oid)] = shares.get(str(oid), 0) + lane.workers + len(lane.waiting)
        # Before their sessions have to make room for others.
        return shares | dict.fromkeys(self._node.pool.warmed, -1)

    def nudge(self, nudges: dict[int, tuple[str | None, str | None]]) -> None:
        self._give_back([run for run in self._queued() if run.id in nudges])
        for attempt in list(self._attempts):
            cancel_reason, nudge = nudges.get(attempt.run.id, (None, None))
            if cancel_reason:
                attempt.cancel(cancel_reason)
            if nudge and attempt.nudge != "wake":
                attempt.nudge = nudge
                if attempt.on_nudge:
                    attempt.on_nudge()

    def give_back_waiting(self) -> None:
        self._give_back(list(self._queued()))

    def cut_short(self, why: str, is_crash: bool, keep: frozenset[int] = frozenset()) -> None:
        for attempt in list(self._attempts):
            if attempt.run.id not in keep:
                attempt.interrupt(CutShort(why, is_crash=is_crash))

    def _queued(self) -> Iterator[Run]:
        yield from self._exclusive
        for lane in self._lanes.values():
            yield from lane.waiting

    def _give_back(self, runs: list[Run]) -> None:
        if not runs:
            return
        leaving = set(runs)
        self._exclusive = deque(run for run in self._exclusive if run not in leaving)
        for lane in self._lanes.values():
            lane.waiting = deque(run for run in lane.waiting if run not in leaving)
        self.waiting -= len(runs)
        for run in runs:
            self._node.outbox.hand_back(run, {"untouched": True})
        self._start()

    def _lane(self, run: Run) -> _Lane:
        key = run.login[:2]
        lane = self._lanes.get(key)
        if lane is None:
            lane = self._lanes[key] = _Lane(run.login)
        return lane

    def _start(self) -> None:
        pool = self._node.pool
        self._starved_since = None
        if self._exclusive and not self.running:
            self._is_exclusive = True
            run = self._exclusive.popleft()
            self._spawn(self._lane(run), run)
        lanes = [lane for lane in self._lanes.values() if lane.waiting and not self.is_reserved]
        lanes.sort(key=lambda lane: (lane.workers, lane.waiting[0].taken_at))
        while lanes:
            for lane in lanes[:]:
                sessions = pool.count(lane.login)
                most = max(sessions, lane.allowance if pool.may_open(lane.login) else 0)
                if self.running < self._cap and lane.waiting and lane.workers < most:
                    self._spawn(lane, lane.waiting.popleft())
                    continue
                lanes.remove(lane)
                if lane.waiting and most and not lane.workers and self._starved_since is None:
                    self._starved_since = lane.waiting[0].taken_at
        self._lanes = {k: lane for k, lane in self._lanes.items() if lane.workers or lane.waiting}
        if self.running or self.waiting:
            self.idle.clear()
            self._tick_soon()
        else:
            self.idle.set()

    def _spawn(self, lane: _Lane, run: Run) -> None:
        lane.workers += 1
        self.running += 1
        task = asyncio.create_task(self._work(lane, self._begin(run)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _begin(self, run: Run) -> Attempt:
        self.waiting -= 1
        # With runs in stock, the node is short of time and not of things to do meanwhile.
        self._node.fence.batch = min(self.running // 2, self.waiting)
        attempt = Attempt(run, self._node)
        self._attempts[attempt] = time.monotonic()
        return attempt

    async def _work(self, lane: _Lane, attempt: Attempt) -> None:
        try:
            while True:
                try:
                    await perform(attempt)
                finally:
                    del self._attempts[attempt]
                lane.finished += 1
                self.finished += 1
                if not lane.waiting or self._must_move_on(lane):
                    return
                attempt = self._begin(lane.waiting.popleft())
        finally:
            self._served_at[lane.login.oid] = time.monotonic()
            lane.workers -= 1
            self.running -= 1
            self._is_exclusive = False
            if self.waiting or not self.running or not lane.workers:
                self._start()
            self._node.outbox.on_post()

    def _must_move_on(self, lane: _Lane) -> bool:
        pool = self._node.pool
        if self.is_reserved or not (pool.may_open(lane.login) or pool.has_idle(lane.login)):
            return True
        since = self._starved_since
        return since is not None and (lane.workers > 1 or time.monotonic() - since > _TURN_SECONDS)

    def _tick_soon(self) -> None:
        if self._ticker is None:
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        now = time.monotonic()
        slow, has_unmarked = set(), False
        for attempt, began in self._attempts.items():
            if attempt.is_connecting:
                self._attempts[attempt] = now
            elif now - began > _VISIBLE_SECONDS:
                slow.add(attempt.run.login[:2])
                if not attempt.is_marked:
                    attempt.mark_start()
            has_unmarked |= not attempt.is_marked
        stale = []
        for key, lane in self._lanes.items():
            if lane.waiting:
                self._widen(lane, is_slow=key in slow)
                if key in slow or not lane.workers:
                    stale += [r for r in lane.waiting if now - r.taken_at > _PATIENCE_SECONDS]
            lane.finished = 0
        self._give_back(stale)
        if self.waiting > len(self._exclusive):
            self._start()
        elif has_unmarked:
            self._tick_soon()

    def _widen(self, lane: _Lane, is_slow: bool) -> None:
        pool, waiting = self._node.pool, len(lane.waiting)
        # While sessions are still opening, nothing shows how fast the runs are.
        if waiting <= lane.finished * _DRAINING_TICKS or pool.is_opening(lane.login):
            return
        if is_slow or not (pool.is_full or lane.finished):
            lane.allowance = self._cap
        elif not pool.is_full or waiting > lane.workers * _RUNS_A_SESSION:
            lane.allowance = max(lane.allowance, lane.workers * 2)
