"""Ways of running tasks so that none dies unseen, and none outlives its node."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import psycopg

from pgtick.store import site
from pgtick.store.control import ControlError, ControlLost

logger = logging.getLogger(__name__)

T = TypeVar("T")


async def first(*awaitables: Awaitable[object]) -> None:
    """Until one of them ends. Its error is raised; the others are cancelled."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    errors = [error for task in done if (error := task.exception())]
    if errors:
        raise max(errors, key=lambda error: not isinstance(error, ControlLost))


async def supervise(name: str, task: Callable[[], Awaitable[None]]) -> None:
    """Start a task again whenever it fails."""
    failures = 0
    while True:
        started = time.monotonic()
        try:
            await task()
            return
        except (psycopg.Error, ControlError, OSError) as error:
            logger.warning("%s failed, and starts again: %s", name, site.one_line(error))
        except Exception:
            logger.exception("%s failed, and starts again", name)
        failures = 1 if time.monotonic() - started > 60 else failures + 1
        await asyncio.sleep(min(failures, 30))


async def in_daemon(function: Callable[..., T], *arguments: object) -> T:
    """In a thread that cannot keep the process alive while it waits for a silent server."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(future)
