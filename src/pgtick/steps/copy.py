"""The built-ins that COPY to and from files and programs.

Each runs in a transaction that commits last, so a file or program that fails changes no table.
"""

import subprocess
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from pydantic import Field

from pgtick.steps import child, files
from pgtick.steps.context import StepContext, StepError, StepResult
from pgtick.steps.credentials import Credentials
from pgtick.steps.output import Output
from pgtick.steps.parameters import Parameters, Text
from pgtick.steps.program import environment
from pgtick.steps.pump import Check, Pump
from pgtick.steps.threads import entered


class _WithFile(Parameters):
    sql: Text
    filename: Text


class _WithProgram(Parameters):
    sql: Text
    cmd: Text
    args: list[Text] = Field(default_factory=list)


async def to_file(parameter: object, context: StepContext, _: Credentials) -> StepResult:
    given = _WithFile.read(parameter)
    async with (
        _transaction(context) as pump,
        entered(files.writing(context.host, given.filename)) as file,
    ):
        await pump.start(given.sql, ExecStatus.COPY_OUT)
        count = await pump.unload(file.fileno())
    return StepResult(f"{count} rows copied to {given.filename}")


async def from_file(parameter: object, context: StepContext, _: Credentials) -> StepResult:
    given = _WithFile.read(parameter)
    async with (
        entered(files.reading(context.host, given.filename)) as file,
        _transaction(context) as pump,
    ):
        await pump.start(given.sql, ExecStatus.COPY_IN)
        count = await pump.load(file.fileno())
    return StepResult(f"{count} rows copied from {given.filename}")


async def to_program(
    parameter: object, context: StepContext, credentials: Credentials
) -> StepResult:
    given = _WithProgram.read(parameter)
    async with _transaction(context) as pump:
        await pump.start(given.sql, ExecStatus.COPY_OUT)
        async with _start(given, context, credentials, stdin=subprocess.PIPE) as program:
            assert program.process.stdin is not None
            try:
                count = await pump.unload(program.process.stdin.fileno(), _check(program))
            except BrokenPipeError:
                result = await program.finish()
                raise StepError(
                    f"{given.cmd} stopped reading before the last row",
                    output=result.output,
                    exit_status=result.exit_status,
                ) from None
            program.process.stdin.close()
            result = await program.finish()
    return replace(result, output=f"{count} rows copied to {given.cmd}\n{result.output}".strip())


async def from_program(
    parameter: object, context: StepContext, credentials: Credentials
) -> StepResult:
    given = _WithProgram.read(parameter)
    async with _transaction(context) as pump:
        await pump.start(given.sql, ExecStatus.COPY_IN)
        async with _start(given, context, credentials, stdout=subprocess.PIPE) as program:
            assert program.process.stdout is not None
            try:
                count = await pump.load(program.process.stdout.fileno(), _check(program))
            except psycopg.DataError:
                await program.finish()  # If it died in the middle of a row, that is the cause.
                raise
            result = await program.finish()
    return replace(result, output=f"{count} rows copied from {given.cmd}\n{result.output}".strip())


def _start(
    given: _WithProgram, context: StepContext, credentials: Credentials, **pipe: int
) -> AbstractAsyncContextManager[child.Child]:
    output = Output(credentials.passwords)
    return child.start([given.cmd, *given.args], output, env=environment(context), **pipe)


def _check(program: child.Child) -> Check:
    def check() -> None:
        if program.long_gone():
            raise StepError(f"{program.name} exited, but left a process holding the COPY's pipe")

    return check


@asynccontextmanager
async def _transaction(context: StepContext) -> AsyncIterator[Pump]:
    try:
        connection = await context.connect()
        try:
            await connection.execute("BEGIN; SET LOCAL client_encoding = 'UTF8'")
            yield Pump(connection)
            await connection.commit()
        finally:
            await _close(connection)
    except psycopg.Error as error:
        report = error.diag
        parts = [report.message_primary or str(error), report.message_detail, report.context]
        raise StepError("\n".join(filter(None, parts)), sqlstate=error.sqlstate) from None


async def _close(connection: psycopg.AsyncConnection[Any]) -> None:
    try:
        # A server that is busy, and not sending, would not notice that we have gone.
        if connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                await connection.cancel_safe(timeout=5)
    finally:
        await connection.close()
