"""The chores of the senior node: pruning, vacuuming, and watching for slow and stuck runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep.settings import UpkeepSettings
from pgtick.store import alerts, chores
from pgtick.store.chores import skipped_if_unavailable

_LEAST_DEAD_ROWS = 2000
_MOST_DEAD_ROWS = 10_000

Chore = Callable[[chores.Connection], Awaitable[bool | None]]
"""Gives True if it has more to do."""


async def _repeat(state: NodeState, seconds: float, chore: Chore) -> None:
    """Do a chore every so often. With a backlog, it rests for as long as it has worked."""
    while True:
        pause = min(seconds, 1)
        if state.is_senior():
            pause = seconds
            with skipped_if_unavailable():
                async with state.database() as connection:
                    start = time.monotonic()
                    if await chore(connection):
                        pause = time.monotonic() - start
        await asyncio.sleep(pause)


async def prune(state: NodeState) -> None:
    await _repeat(state, 2, chores.tidy)


async def watch(settings: UpkeepSettings, state: NodeState) -> None:
    async def look(connection: chores.Connection) -> None:
        await chores.watch_runs(connection, settings.slow_after, settings.stuck_after)
        await alerts.expire(connection)

    shortest = min(settings.slow_after, settings.stuck_after, 60)
    await _repeat(state, max(shortest / 2, 0.5), look)


async def vacuum(state: NodeState) -> None:
    """Autovacuum comes once a minute at best, by when a busy queue is mostly dead rows."""
    churn_when_vacuumed: dict[str, int] = {}
    not_before: dict[str, float] = {}

    async def clean_one(connection: chores.Connection) -> bool:
        for wear in await chores.wear(connection):
            # Under an old snapshot dead rows stay, so only new ones are worth another try.
            new = abs(wear.churn - churn_when_vacuumed.get(wear.table, 0))
            worn = min(wear.dead, new) >= _LEAST_DEAD_ROWS + wear.live // 10
            if worn and (start := time.monotonic()) >= not_before.get(wear.table, 0):
                await chores.vacuum(connection, wear.table)
                churn_when_vacuumed[wear.table] = wear.churn
                not_before[wear.table] = start + 20 * (time.monotonic() - start)
                if wear.dead > (most_dead := _MOST_DEAD_ROWS + wear.live):
                    await chores.renew(connection, wear.table, most_dead)
                return True
        return False

    await _repeat(state, 3, clean_one)
