"""A child process in a process group of its own, which does not outlast its step."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

from pgtick.steps.context import StepError, StepResult
from pgtick.steps.output import Output
from pgtick.steps.threads import POOL, entered
from pgtick.steps.watchdog import watching

GRACE = 3.0
"""Seconds between TERM and KILL."""

LINGER = 1.0
"""Seconds for which a program's own children may go on writing after it has exited."""


@asynccontextmanager
async def start(args: list[str], output: Output, **options: Any) -> AsyncIterator["Child"]:
    """Start a program, with `options` for Popen. Leaving the block ends its whole group.

    Its stderr goes to `output`, and its stdout too unless `options` say otherwise.
    """
    async with entered(_spawn(args, options)) as (process, pipe):
        child = Child(args[0], process, pipe, output)
        try:
            yield child
        finally:
            await child.close()


@contextmanager
def _spawn(
    args: list[str], options: dict[str, Any]
) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", buffering=0):
        try:
            streams: dict[str, Any] = {
                "stdin": subprocess.DEVNULL,
                "stdout": writer,
                "stderr": writer,
            }
            process = subprocess.Popen(args, bufsize=0, start_new_session=True, **streams | options)
        except OSError as error:
            about = f" ({error.filename})" if error.filename not in (None, args[0]) else ""
            hint = ""
            if isinstance(error, FileNotFoundError) and " " in args[0]:
                hint = "; there is no shell, so arguments go in the parameter"
            raise StepError(f'cannot run "{args[0]}": {error.strerror}{about}{hint}') from None
        finally:
            os.close(writer)
        # Killed before its pipes close, so that it cannot take a cut-off input for a whole one.
        with process, ExitStack() as stack:
            try:
                stack.enter_context(watching(process.pid))
                yield process, reader
            finally:
                _signal_group(process, signal.SIGKILL)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """Return whether any process was there to get the signal."""
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Child:
    def __init__(
        self, name: str, process: subprocess.Popen[bytes], pipe: int, output: Output
    ) -> None:
        self.name = name
        self.process = process
        self._pipe = pipe
        self._output = output
        self._loop = asyncio.get_running_loop()
        self._pipe_closed = False
        self._exited_at: float | None = None
        self._exit = asyncio.wrap_future(POOL.submit(self._wait))
        os.set_blocking(pipe, False)
        self._loop.add_reader(pipe, self._read)

    def long_gone(self) -> bool:
        """Has the program exited, and left its children time to finish? Safe in any thread."""
        return self._exited_at is not None and time.monotonic() > self._exited_at + LINGER

    async def finish(self) -> StepResult:
        """Wait for the program's end, and raise StepError unless it succeeded."""
        status = await asyncio.shield(self._exit)
        self._read()
        await _until(lambda: self._pipe_closed, LINGER)
        # The pipe closes a moment before its last holder has gone.
        left_some = not await _until(self._group_is_empty, 0.05)
        output = self._output.text()
        last_line = f": {output.splitlines()[-1][:200]}" if output else ""
        if left_some:
            output = f"{output}\n[pgtick ended processes that the program left running]".lstrip()
        if status == 0:
            return StepResult(output, exit_status=0)
        if status > 0:
            problem = f"exited with status {status}"
        else:
            problem = f"was ended by signal {-status} ({signal.strsignal(-status)})"
            status = 128 - status  # As a shell reports it.
        raise StepError(f"{self.name} {problem}{last_line}", output=output, exit_status=status)

    async def close(self) -> None:
        """Ask what remains of the group to stop. `_spawn` then kills what has not."""
        try:
            if _signal_group(self.process, signal.SIGTERM):
                await _until(self._group_is_empty, GRACE)
        finally:
            self._loop.remove_reader(self._pipe)

    def _group_is_empty(self) -> bool:
        return not _signal_group(self.process, 0)

    def _wait(self) -> int:
        status = self.process.wait()
        self._exited_at = time.monotonic()
        return status

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._pipe, 65536):
                self._output.add(data)
            else:
                self._pipe_closed = True
                self._loop.remove_reader(self._pipe)


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll for a short while: no event tells when a process group has emptied."""
    deadline = time.monotonic() + seconds
    pause = 0.001
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.02)
    return True
