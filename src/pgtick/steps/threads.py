"""Blocking work, kept off the event loop and never abandoned half done."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

# A program or a COPY holds a thread for as long as it runs, which would starve the loop's own
# small pool. Threads start only when none is idle.
POOL = ThreadPoolExecutor(max_workers=4096, thread_name_prefix="step")


async def in_thread(
    function: Callable[..., T], *args: Any, stop: Callable[[], object] = lambda: None
) -> T:
    """Call a blocking function. If cancelled, call `stop` and wait for the function to return.

    The caller can then release what the function was using.
    """
    future = asyncio.wrap_future(POOL.submit(function, *args))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()  # Superseded by the cancellation.
        raise


@asynccontextmanager
async def entered(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """`async with` for a context manager that blocks on entry and exit."""
    stack = ExitStack()
    try:
        yield await in_thread(stack.enter_context, manager)
    except BaseException as error:
        await in_thread(stack.__exit__, type(error), error, error.__traceback__)
        raise
    await in_thread(stack.close)
