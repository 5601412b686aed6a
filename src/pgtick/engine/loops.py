"""Batch loops: a run that calls its command again, one transaction a call, until it is done."""

import asyncio
import random
import time
from contextlib import suppress

from pgtick.engine.attempt import Attempt
from pgtick.engine.chain import Chain
from pgtick.engine.execution import Execution
from pgtick.engine.run import Failure, Json, Later
from pgtick.schedule.planning import read_timing

_LONG_PAUSE = 1.0  # not worth holding a place and a session for
_TURN_SECONDS = 60.0  # then it takes a new session, so that changes to its role apply
_CROWDED_SECONDS = 0.1  # that it keeps a place for which other runs wait
_YIELD_SECONDS = 0.1
_STRAIN_SECONDS = 0.05  # for which one look at locks and lag serves
_VERDICTS = {"DONE": True, "T": True, "TRUE": True, "AGAIN": False, "F": False, "FALSE": False}


class Loop:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._policy = attempt.run.policy
        self._began = attempt.progress.get("began", attempt.started)
        self._deadline = self._find_deadline()
        self._looked_at = 0.0

    async def run(self) -> None:
        attempt, policy, node = self._attempt, self._policy, self._attempt.node
        turn_began = time.monotonic()
        while "end" not in attempt.progress:
            if node.clock.now() >= self._deadline:
                attempt.progress = _ended(attempt.progress, "stopped, as its time was up,")
                return
            if attempt.nudge:
                raise Later
            pause, note = policy.repeat_pause, await self._reason_to_yield()
            if note:
                pause = max(pause, _YIELD_SECONDS)
            else:
                attempt.limit(policy.timeout or node.settings.default_timeout)
                await Chain(attempt, attempt.run.steps, self._conclude).run()
                attempt.limit(None)
                if "end" in attempt.progress:
                    return
                attempt.records = []  # only the last call's steps are kept
                if not attempt.is_committed:
                    await attempt.fence(None)
                elif len(attempt.run.steps) == 1:  # between steps, a session may be reset
                    attempt.informed = tuple(attempt.sessions)
            if policy.random_pause:
                pause *= random.random()
            pause = min(pause, self._deadline - node.clock.now())
            if (
                pause > _LONG_PAUSE
                or policy.concurrency_group
                or attempt.nudge  # it is taken again, with the job as it now is
                or (node.is_crowded and time.monotonic() + pause > turn_began + _CROWDED_SECONDS)
                or node.is_draining
                or node.is_paused
                or time.monotonic() > turn_began + _TURN_SECONDS
            ):
                raise Later(max(pause, 0), note)
            if pause > 0:
                await self._rest(pause)

    def _conclude(self, progress: Json, last: Execution | None) -> Json:
        is_done, rows = self._verdict(last)
        after = {
            "began": self._began,
            "calls": progress.get("calls", 0) + 1,
            "rows": (progress.get("rows") or 0) + rows if rows is not None else None,
        }
        if "ignored" in progress:
            after["ignored"] = progress["ignored"]
        if is_done and self._attempt.nudge != "wake":
            return _ended(after, "done")
        return after

    def _verdict(self, last: Execution | None) -> tuple[bool, int | None]:
        """Whether the loop is done, and how many rows this call has touched."""
        result = last.result if last else None
        if last is None:
            raise Failure("a loop goes by the result of its last step, which gave none")
        value = last.output
        if result is not None:
            value = result.rows[0][0] if result.rows and result.columns else None
        if self._policy.repeat == "until_done":
            word = (value or "").strip().upper()
            if word == "LATER" and self._attempt.transaction:
                raise Later(_YIELD_SECONDS)
            verdict = _VERDICTS.get(word)
            if verdict is None:
                given = "NULL or nothing" if value is None else repr(value[:100])
                raise Failure(f"a call must give AGAIN or DONE, or false or true, not {given}")
            return verdict, None
        rows = result.count if result else None
        if result and result.tag == b"SELECT 1" and result.rows == [[value]]:
            if value and value.isascii() and value.isdigit():
                rows = int(value)
            elif value in (None, "", "t", "f", "-1"):
                rows = None  # a function that gives no count would loop for ever
        if rows is None:
            raise Failure("until_no_rows needs a command that changes rows, or gives their number")
        return rows == 0, rows

    def _find_deadline(self) -> float:
        attempt, policy = self._attempt, self._policy
        deadline = self._began + (policy.repeat_for or float("inf"))
        if policy.timing and attempt.run.origin not in ("manual", "backfill"):
            closes = read_timing(policy.timing).closes_at(attempt.node.clock.instant())
            deadline = min(deadline, closes.timestamp()) if closes else deadline
        return float(deadline)

    async def _reason_to_yield(self) -> str | None:
        policy = self._policy
        if not policy.yield_to_locks and policy.yield_to_lag is None:
            return None
        if time.monotonic() - self._looked_at < _STRAIN_SECONDS:
            return None
        strain = await self._attempt.node.link.ask(lambda control: control.strain())
        if policy.yield_to_locks and strain["locks"]:
            return "it gives way to backends that wait on locks"
        if policy.yield_to_lag is not None:
            if strain["lag"] is None:
                raise Failure(
                    "yield_to_lag cannot see the replicas: "
                    "grant pg_read_all_stats to the owner of schema pgtick"
                )
            if strain["lag"] > policy.yield_to_lag:
                return "it gives way to a replica that lags"
        self._looked_at = time.monotonic()
        return None

    async def _rest(self, seconds: float) -> None:
        attempt = self._attempt
        until = time.monotonic() + seconds
        nudged = asyncio.Event()
        attempt.on_nudge = nudged.set
        # The loop's timers count whole milliseconds, and may come early.
        while not nudged.is_set() and (left := until - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await attempt.wait(asyncio.wait_for(nudged.wait(), left + 0.0005))
        attempt.on_nudge = None
        if attempt.nudge:
            raise Later(max(until - time.monotonic(), 0))


def _ended(progress: Json, how: str) -> Json:
    calls, rows = progress.get("calls", 0), progress.get("rows")
    message = f"{how} after {calls} call{'s' * (calls != 1)}"
    if rows is not None:
        message += f" and {rows} row{'s' * (rows != 1)}"
    return progress | {"end": {"message": message}}
