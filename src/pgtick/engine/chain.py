"""Takes a run through its steps, from wherever an earlier attempt left off."""

import asyncio
import random
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import timedelta

from pgtick.engine import inputs
from pgtick.engine.attempt import Attempt, Transaction
from pgtick.engine.execution import (
    Execution,
    RefusedInBlock,
    has_effects,
    login_for,
)
from pgtick.engine.progress import allow_again, state_of, with_done
from pgtick.engine.run import Failure, Json, Later, Step
from pgtick.engine.self_deadlock import self_deadlock_guard
from pgtick.schedule.policies import retry_delay
from pgtick.steps import classify, sql
from pgtick.steps.classify import Command
from pgtick.steps.context import StepResult
from pgtick.steps.session import Session, SessionLost, SqlError

Conclusion = Callable[[Json, Execution | None], Json]
"""Gives the progress once every step is done, from the progress so far and the last execution."""

_LONGEST_STEP_DELAY = timedelta(hours=1)
_NO_COMMAND = Command(())


def back_off(failures: int, base: float, cap: timedelta) -> float:
    return retry_delay(failures, timedelta(seconds=base), cap, random.random()).total_seconds()


class Chain:
    """One pass through the steps. A job with only a command is a chain of one."""

    __slots__ = ("attempt", "conclude", "is_concluded", "last", "on_record", "session", "steps")

    def __init__(self, attempt: Attempt, steps: list[Step], conclude: Conclusion) -> None:
        self.attempt = attempt
        self.steps = steps
        self.conclude = conclude
        self.is_concluded = False
        self.last: Execution | None = None
        self.on_record = bool(steps and (steps[-1].id is not None or steps[-1].name))
        # A batch loop keeps its session from one pass to the next.
        self.session = next((s for s in attempt.sessions if not s.wire.closed), None)

    async def run(self) -> None:
        attempt = self.attempt
        index = 0
        while index < len(self.steps):
            step = self.steps[index]
            if not attempt.progress or attempt.progress.get("done", {}).get(step.key) is not True:
                try:
                    await self._step(index, step)
                except RefusedInBlock:
                    attempt.node.unblockable.add((attempt.run.job_id, hash(step.command)))
                    attempt.roll_back()
                    index = 0
                    continue
            index += 1
        if attempt.transaction:
            await self._commit_shared(is_last=True)
        elif not self.is_concluded:
            attempt.progress = self.conclude(attempt.progress, self.last)

    async def _step(self, index: int, step: Step) -> None:
        attempt = self.attempt
        seconds = step.timeout or (
            step.id is not None and attempt.node.settings.default_step_timeout
        )
        for failures in range(1, step.retries + 2):
            timer = seconds and attempt.time_out(seconds, "the step's", is_final=False)
            try:
                await self._try(index, step)
                break
            except Failure as failure:
                if self.on_record and not failure.is_recorded:  # it came before any execution
                    attempt.records.append(self._begin(step, None, False).record(failure))
                self._blame(failure, step)
                if failure.is_final or (failures > step.retries and not step.ignore_error):
                    raise
                ignored = failure.message
            finally:
                if timer:
                    timer.cancel()
                    for session in attempt.sessions:
                        await session.stopped()
                if isinstance(attempt.stop, Failure) and not attempt.stop.is_final:
                    attempt.stop = None  # it came too late to stop anything
            if failures <= step.retries:
                allow_again(attempt.progress)
                await attempt.wait(
                    asyncio.sleep(back_off(failures, step.retry_delay, _LONGEST_STEP_DELAY))
                )
        else:
            self.last = None
            if inputs.passes_rows(attempt, self.steps, index):
                inputs.forget_rows(attempt, step)
            attempt.progress = attempt.progress | {"ignored": ignored}
            if attempt.transaction and not state_of(attempt.progress, step):
                attempt.transaction.done[step.key] = True
            else:
                attempt.progress = with_done(attempt.progress, {step.key: True})
        if step.checkpoint and attempt.transaction and index + 1 < len(self.steps):
            await self._commit_shared(is_last=False)

    def _blame(self, failure: Failure, step: Step) -> None:
        if step.id is not None and failure.step is None:
            failure.step = step.name or step.key
            label = f'"{step.name}"' if step.name else self.steps.index(step) + 1
            failure.message = f"step {label}: {failure.message}"

    async def _try(self, index: int, step: Step) -> None:
        attempt = self.attempt
        text = step.command
        parameters = inputs.NO_PARAMETERS
        if step.id is not None:
            parameters = await inputs.parameters(attempt, self.steps, index)
        keeps_rows = inputs.passes_rows(attempt, self.steps, index)
        if keeps_rows and not state_of(attempt.progress, step):
            inputs.forget_rows(attempt, step)
        mode, command = "host", _NO_COMMAND
        if step.kind == "sql":
            if len(text) > classify.LONG:
                command = await attempt.wait(asyncio.to_thread(classify.read, text))
            else:
                command = classify.read(text)
            mode = step.transaction
            if mode == "atomic" and command.controls_transaction:
                raise Failure(
                    "the command has its own BEGIN, COMMIT or the like, so it cannot be atomic: "
                    "set transaction to auto"
                )
            is_apart = step.autonomous or step.database not in (None, attempt.run.login.database)
            if step.connection and step.connection.strip():
                mode = "remote"
            elif not is_apart and await self._mode(step, command, await self._main()) == "atomic":
                await self._in_shared(step, command, parameters, keeps_rows)
                return
        async with AsyncExitStack() as stack:
            if attempt.transaction:
                await stack.enter_async_context(self_deadlock_guard(attempt, attempt.transaction))
            await self._one_by_one(index, step, mode, command, parameters, keeps_rows)

    async def _mode(self, step: Step, command: Command, session: Session) -> str:
        if step.transaction != "auto":
            return step.transaction
        unblockable = self.attempt.node.unblockable
        if unblockable and (self.attempt.run.job_id, hash(step.command)) in unblockable:
            return "statements"
        if "dblink" in step.command:  # it may be installing it
            session.is_spent = True
        return await sql.choose_mode(session, step.command, command)

    async def _main(self) -> Session:
        attempt, session = self.attempt, self.session
        if session is None or (session.wire.closed and not attempt.transaction):
            if session is not None:
                attempt.sessions.remove(session)
            session = self.session = await attempt.session(attempt.run.login)
        return session

    async def _in_shared(
        self, step: Step, command: Command, parameters: list[str | None], keeps_rows: bool
    ) -> None:
        attempt = self.attempt
        assert self.session is not None
        earlier = attempt.transaction
        transaction = attempt.transaction = earlier or Transaction(self.session)
        guarded = earlier is not None and (step.ignore_error or step.retries > 0)
        first_record = len(transaction.records)
        if guarded:  # by itself, as a step can fail before it has sent anything
            await transaction.session.ask(b"SAVEPOINT pgtick_step")
        for parameter in parameters:
            execution = self._begin(step, parameter, keeps_rows)
            try:
                await execution.atomic(transaction, command)
            except Failure as failure:
                if self.on_record:
                    transaction.records.append(execution.record(failure))
                if earlier is None:
                    attempt.roll_back()
                elif guarded and not failure.is_final and await _undo_step(transaction):
                    attempt.keep_records(transaction.records[first_record:], undone=True)
                    del transaction.records[first_record:]
                else:
                    failure.is_final = True
                raise
            self._finished(execution, transaction.records)
        transaction.done[step.key] = True
        if not transaction.xid:  # no rows came from the step before
            attempt.transaction = None
            attempt.progress = with_done(attempt.progress, transaction.done)

    async def _one_by_one(
        self,
        index: int,
        step: Step,
        mode: str,
        command: Command,
        parameters: list[str | None],
        keeps_rows: bool,
    ) -> None:
        """Each execution stands by itself, so the progress says which are still to do."""
        attempt = self.attempt
        state = state_of(attempt.progress, step) or {"next": 0, "again": [], "failed": []}
        if state is True:  # its timeout came as it finished
            return
        numbers = [n for n in state["again"] if n < len(parameters)]
        numbers += range(state["next"], len(parameters))
        failure = None
        for number in numbers:
            again = [n for n in state["again"] if n != number]
            state = state | {"next": max(state["next"], number + 1), "again": again}
            is_whole = number == numbers[-1] and not state["failed"]
            is_last = is_whole and index + 1 == len(self.steps) and not attempt.transaction
            done = {step.key: True if is_whole else state}
            execution = self._begin(step, parameters[number], keeps_rows)
            try:
                if await self._apart(index, execution, mode, command, done, is_last):
                    continue
            except Failure as error:
                failure = failure or error
                state = state | {"failed": [*state["failed"], number], "error": failure.message}
                attempt.progress = with_done(attempt.progress, {step.key: state})
                if self.on_record:
                    attempt.records.append(execution.record(error))
                # As in pg_timetable, only a built-in stops at its first failure.
                if error.is_final or error.sqlstate == "57014" or step.kind == "builtin":
                    raise
                continue
            if mode == "host" and not has_effects(step) and attempt.transaction and is_whole:
                attempt.transaction.done |= done
            else:
                attempt.progress = with_done(attempt.progress, done)
                if not is_last and (mode != "host" or has_effects(step)):
                    await attempt.fence(None)
        if state["failed"]:
            raise failure or Failure(state["error"])
        if not numbers and attempt.transaction:  # after a rollback there may be rows for it
            attempt.transaction.done[step.key] = True
        elif not numbers:
            attempt.progress = with_done(attempt.progress, {step.key: True})

    async def _apart(
        self,
        index: int,
        execution: Execution,
        mode: str,
        command: Command,
        done: Json,
        is_last: bool,
    ) -> bool:
        """One execution outside the shared transaction. True if it committed one of its own."""
        attempt, step = self.attempt, execution.step
        if mode == "host":
            result = await execution.on_host(inputs.previous(attempt, self.steps, index))
            self._finished(execution, attempt.records, result)
            return False
        if mode == "remote":
            mode = command.mode if step.transaction == "auto" else step.transaction
            await execution.remote("statements" if mode == "statements" else "as_is", command)
            self._finished(execution, attempt.records)
            return False

        login = await login_for(attempt, step)
        if login.is_original:
            raise Later(5, 'it waits for "pgtick confirm-copy"')
        is_main = not attempt.transaction and login is attempt.run.login
        session = await (self._main() if is_main else attempt.session(login))
        transaction = Transaction(session)
        try:
            mode = await self._mode(step, command, session)
            if mode == "atomic":
                await execution.atomic(transaction, command)
                self._finished(execution, transaction.records)
                transaction.done = done
                await self._commit(transaction, is_last)
            else:
                await execution.unguarded(session, mode, command)
                self._finished(execution, attempt.records)
                # Another step must not get its role, nor a name that recovery would not end.
                if not is_last or (index and attempt.run.policy.repeat != "off"):
                    await session.reset()
        except (Failure, RefusedInBlock):
            session.close()
            raise
        except SessionLost:
            # A step's timeout that had to use force has ended only that step.
            if isinstance(attempt.stop, Failure) and mode != "atomic":
                attempt.in_doubt = False
            if not attempt.in_doubt:
                attempt.check()
            raise
        if not is_main:
            await attempt.release(session)
        return mode == "atomic"

    async def _commit_shared(self, is_last: bool) -> None:
        assert self.attempt.transaction is not None
        await self._commit(self.attempt.transaction, is_last)
        self.attempt.transaction = None

    async def _commit(self, transaction: Transaction, is_last: bool) -> None:
        attempt = self.attempt
        if is_last:
            progress = self.conclude(attempt.progress, self.last)
        else:
            progress = with_done(attempt.progress, transaction.done)
        try:
            await attempt.commit(transaction, progress, reset="end" in progress)
        except SqlError as error:
            assert self.last is not None or self.steps
            execution = self.last or self._begin(self.steps[-1], None, False)
            raise await execution.failure(error, transaction.session) from None
        self.is_concluded = is_last

    def _begin(self, step: Step, parameter: str | None, keeps_rows: bool) -> Execution:
        return Execution(self.attempt, step, parameter, keeps_rows, self.attempt.node.clock.now())

    def _finished(
        self, execution: Execution, records: list[Json], result: StepResult | None = None
    ) -> None:
        self.last = execution
        if self.on_record:
            records.append(execution.record())
        if execution.keeps_rows:
            inputs.keep_rows(execution, result)


async def _undo_step(transaction: Transaction) -> bool:
    reply = await transaction.session.wire.send([b"ROLLBACK TO pgtick_step"])
    return reply.completed == 1
