"""A step can wait for its own job's open transaction, a deadlock that the server cannot see."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pgtick.engine.attempt import Attempt, Transaction
from pgtick.engine.execution import run_tag
from pgtick.engine.run import Failure
from pgtick.store.control import ControlError, ControlLost

_SELF_DEADLOCK = (
    "it waited for a lock that an earlier step of this job still holds: "
    "make that step a checkpoint, so that it commits first"
)


@asynccontextmanager
async def self_deadlock_guard(attempt: Attempt, transaction: Transaction) -> AsyncIterator[None]:
    """Ends a step that waits for one of the transaction's locks."""

    async def watch() -> None:
        while True:
            await asyncio.sleep(1)
            names = [run_tag(attempt), *(session.name for session in attempt.sessions)]
            pattern = f"^({'|'.join(map(re.escape, names))})$"
            with suppress(ControlLost, ControlError):
                pid = transaction.session.pid
                if await attempt.node.link.ask(lambda c: c.blocks(pid, pattern)):  # noqa: B023
                    attempt.interrupt(Failure(_SELF_DEADLOCK, sqlstate="55P03"))

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
