"""Runs a program on the node's host."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from datetime import datetime
from typing import IO, Annotated, Any

from pydantic import Field, StringConstraints

from pgtick.steps import child
from pgtick.steps.context import StepContext, StepError, StepResult
from pgtick.steps.credentials import Credentials
from pgtick.steps.output import Output
from pgtick.steps.parameters import Parameters, Text, TextOrSecret
from pgtick.steps.threads import entered

_INHERITED = frozenset({"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"})

_VariableName = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]


class _Invocation(Parameters):
    args: list[Text] = Field(default_factory=list)
    env: dict[_VariableName, TextOrSecret] = Field(default_factory=dict)
    stdin: str = ""
    cwd: Text = ""


async def run_program(command: str, parameter: Any, context: StepContext) -> StepResult:
    """Run one executable. `parameter` is decoded JSON, or None. Raises StepError."""
    context.require("programs")
    credentials = Credentials(context, parameter)
    return await credentials.scrubbed(_run(command, parameter, context, credentials))


async def _run(
    command: str, parameter: Any, context: StepContext, credentials: Credentials
) -> StepResult:
    if not isinstance(parameter, list | dict | None):
        raise StepError('bad parameter: must be a JSON array of arguments, such as ["-v", "x"]')
    given = _Invocation.read(parameter if isinstance(parameter, dict) else {"args": parameter})
    env = environment(context)
    for name, value in given.env.items():
        env[name] = await credentials.reveal(value, to=None)
    cwd = os.path.expanduser(given.cwd)  # noqa: PTH111  Path raises for an unknown user
    options: dict[str, Any] = {"env": env, "cwd": cwd or None}
    async with AsyncExitStack() as stack:
        if given.stdin:
            options["stdin"] = await stack.enter_async_context(entered(_as_file(given.stdin)))
        running = child.start([command, *given.args], Output(credentials.passwords), **options)
        return await (await stack.enter_async_context(running)).finish()


def environment(context: StepContext) -> dict[str, str]:
    """The run's facts, and from the node's own environment only what holds no credential."""
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or name.startswith("LC_")
    }
    for name, fact in context.facts.items():
        if fact is not None:
            text = fact.isoformat() if isinstance(fact, datetime) else str(fact)
            env[f"PGTICK_{name.upper()}"] = text
    return env


@contextmanager
def _as_file(text: str) -> Iterator[IO[bytes]]:
    """A nameless file, which unlike a pipe needs no feeding while the program runs."""
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        yield file
