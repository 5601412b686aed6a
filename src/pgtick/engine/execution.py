"""One execution of a step: in a transaction, or at most once."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from pgtick.engine.attempt import Attempt, Transaction
from pgtick.engine.run import CutShort, Failure, Json, Login, Step
from pgtick.steps import sql
from pgtick.steps.classify import Command
from pgtick.steps.context import StepContext, StepError, StepResult
from pgtick.steps.result import Result
from pgtick.steps.session import Session, SessionLost, SqlError, set_role
from pgtick.store import site

_RECORDED_CHARACTERS = 8192
_WATCH = "client_connection_check_interval"


class RefusedInBlock(Exception):
    """The server runs this command only outside a transaction block."""


@dataclass(slots=True)
class Execution:
    attempt: Attempt
    step: Step
    parameter: str | None
    keeps_rows: bool
    started: float
    message: str = ""
    output: str | None = None
    exit_status: int | None = None
    result: Result | None = None

    async def atomic(self, transaction: Transaction, command: Command) -> None:
        attempt, step, session = self.attempt, self.step, transaction.session
        attempt.check()
        facts = self._step_facts()
        if transaction.xid:
            before = [sql.settings(facts)] if facts else []
        else:
            if session not in attempt.informed:
                facts |= attempt.facts()
                if attempt.node.link.site.watches_clients:
                    # The server then gives up work that can never commit once its node is gone.
                    facts[_WATCH] = b"1000"
            before = sql.begin(facts, command)
        after = []
        if step.run_as:
            before.append(set_role(step.run_as))
            after.append(set_role(session.role))
        result = Result(self.keeps_rows)
        try:
            transaction.xid = await sql.run_atomic(
                session, before, command, self.parameter, after, result
            )
        except StepError as error:
            if (
                isinstance(error, SqlError)
                and error.refused_in_block
                and step.transaction == "auto"
            ):
                raise RefusedInBlock from None
            raise await self.failure(error, session) from None
        except SessionLost:
            if isinstance(attempt.stop, Failure):  # it had to be ended by force
                attempt.check()
            raise
        self._take(result, session)

    async def unguarded(self, session: Session, mode: str, command: Command) -> None:
        """SQL that no rollback of ours can undo. Its backend outlives this node if need be."""
        attempt = self.attempt
        facts = attempt.facts() | self._step_facts()
        facts |= {"application_name": run_tag(attempt).encode()}
        facts |= {} if self.step.connection else {_WATCH: b"0"}
        role = [set_role(self.step.run_as)] if self.step.run_as else []
        result = Result(self.keeps_rows)
        try:
            await session.ask(sql.settings(facts), *role)
            session.is_clean = False
            await self._fence_once(None if self.step.connection else session)
            await sql.run_unguarded(
                session,
                mode,
                self.step.command,
                command,
                self.parameter,
                result,
                lambda: isinstance(attempt.stop, Failure),
            )
        except StepError as error:
            attempt.in_doubt = False
            raise await self.failure(error, session) from None
        attempt.in_doubt = False
        self._take(result, session)

    async def remote(self, mode: str, command: Command) -> None:
        from pgtick.steps.remote import connection_parameters
        from pgtick.store.redact import passwords, scrub

        attempt, connection = self.attempt, self.step.connection or ""
        try:
            keywords = site.DEFAULTS | connection_parameters(connection, self._context(None))
            conninfo = make_conninfo(**keywords | {"client_encoding": "UTF8"})
            session = await attempt.wait(Session.open(conninfo))
        except (StepError, SessionLost, psycopg.Error) as error:
            reason = scrub(site.one_line(error), passwords(connection=connection))
            raise Failure(f"cannot connect to the other server: {reason}") from None
        attempt.sessions.append(session)
        try:
            await self.unguarded(session, mode, command)
        except SessionLost as lost:
            message = f"the connection to the other server ended: {lost.message}"
            if isinstance(attempt.stop, Failure) or not attempt.in_doubt:
                attempt.in_doubt = False
                attempt.check()
                raise Failure(message) from None
            raise attempt.stop or CutShort(message) from None
        finally:
            attempt.sessions.remove(session)
            session.close()

    async def on_host(self, previous: StepResult | None) -> StepResult:
        # Loaded on first use: most nodes run only SQL.
        from pgtick.steps import builtins, program

        attempt, step = self.attempt, self.step
        run: Callable[[str, Any, StepContext], Any] = builtins.run_builtin
        if step.kind == "program":
            run = program.run_program
        if has_effects(step):
            await self._fence_once(None)
        try:
            parameter = decode(self.parameter)
            if step.use_previous and step.command == "SendMail" and isinstance(parameter, dict):
                wanted = builtins.uses_previous(step.command, parameter)
                parameter = parameter if wanted else parameter | {"resultbody": True}
            result: StepResult = await attempt.wait(
                run(step.command, parameter, self._context(previous))
            )
        except StepError as error:
            attempt.in_doubt = False
            raise await self.failure(error, None) from None
        except BaseException as error:
            attempt.in_doubt &= isinstance(error, CutShort)
            raise
        attempt.in_doubt = False
        self.output, self.exit_status = result.output or None, result.exit_status
        self.message = "exit status 0" if step.kind == "program" else step.command
        return result

    async def failure(self, error: StepError, session: Session | None) -> Exception:
        attempt = self.attempt
        if session is not None:
            attempt.note(session)
            await session.stopped()
        if error.sqlstate == "57014" or error.sqlstate is None:
            try:
                attempt.check()
            except Failure as stop:
                return stop
        return Failure(
            str(error),
            status="cancelled" if self._is_cancel(error, session) else "failed",
            sqlstate=error.sqlstate,
            output=error.output or None,
            exit_status=error.exit_status,
        )

    def record(self, failure: Failure | None = None, status: str = "succeeded") -> Json:
        step, source = self.step, failure or self
        if failure:
            failure.is_recorded = True
        return {
            "step_id": step.id,
            "name": step.name,
            "kind": step.kind,
            "command": step.command[:_RECORDED_CHARACTERS],
            "parameters": self.parameter and _shown(self.parameter),
            "ignore_error": step.ignore_error,
            "status": failure.status if failure else status,
            "started": self.started,
            "finished": self.attempt.node.clock.now(),
            "message": source.message,
            "sqlstate": failure and failure.sqlstate,
            "output": source.output,
            "exit_status": source.exit_status,
        }

    def _is_cancel(self, error: StepError, session: Session | None) -> bool:
        """Only its wording, which may be in any language, tells one from a statement_timeout."""
        if session is None or not (isinstance(error, SqlError) and error.is_interrupt):
            return False
        if "canceling statement" in str(error):
            return "user request" in str(error)
        commands = (step.command.lower() for step in self.attempt.run.steps)
        return not (session.has_timeout or any("statement_timeout" in text for text in commands))

    async def _fence_once(self, session: Session | None) -> None:
        pending = {
            "once": self.record(status="unknown") if self.step.id is not None else None,
            "backend": session and [session.pid, session.backend_start],
        }
        await self.attempt.fence(pending, session)
        self.attempt.in_doubt = True

    def _take(self, result: Result, session: Session) -> None:
        self.result, self.message, self.output = result, result.message, result.output
        self.attempt.note(session)

    def _step_facts(self) -> dict[str, bytes]:
        step, attempt = self.step, self.attempt
        if step.id is None and not step.name:
            return {}
        failed = attempt.progress.get("failed", {})
        settings = {
            "pgtick.step": step.name or step.key,
            "pg_timetable.current_chain_id": attempt.run.job_id,
            "pg_timetable.current_task_id": step.id or 0,
            "pg_timetable.current_client_name": attempt.node.settings.name,
        } | {f"pgtick.error_{k}": failed[k] or "" for k in failed.keys() & _ERROR_FACTS}
        return {name: str(value).encode() for name, value in settings.items()}

    def _context(self, previous: StepResult | None) -> StepContext:
        attempt, step = self.attempt, self.step
        run, node = attempt.run, attempt.node
        if run.login.owner is None:
            raise Failure("the job's owner was dropped. Give it another owner.")

        async def connect() -> psycopg.AsyncConnection[Any]:
            return await node.pool.connect(await login_for(attempt, step), run_tag(attempt))

        return StepContext(
            host=node.settings.host,
            owner=run.login.owner,
            is_admin=run.login.is_admin,
            grants=frozenset(run.login.grants or ()),
            facts={
                "run_id": run.id,
                "job_name": run.job_name,
                "scheduled_at": run.scheduled_at,
                "attempt": run.attempt,
                "step": step.name or step.key,
            },
            previous=previous,
            connect=connect,
            shutdown=node.shutdown,
        )


_ERROR_FACTS = {"message", "sqlstate", "step"}


def run_tag(attempt: Attempt) -> str:
    return f"pgtick run {attempt.run.id}.{attempt.run.attempt}"


def has_effects(step: Step) -> bool:
    from pgtick.steps import builtins

    return step.kind != "builtin" or builtins.has_effects(step.command)


def decode(parameter: str | None) -> Any:
    try:
        return parameter and json.loads(parameter)
    except (RecursionError, ValueError):
        raise StepError("bad parameter: it is not JSON, or is nested too deeply") from None


async def login_for(attempt: Attempt, step: Step) -> Login:
    login = attempt.run.login
    if step.database is None or step.database == login.database:
        return login
    database = step.database
    return Login(*await attempt.node.link.ask(lambda c: c.login(login.oid, database)))


def _shown(parameter: str) -> str:
    from pgtick.store.redact import PLACEHOLDER, redact_parameter

    try:
        value = decode(parameter)
    except StepError:
        return PLACEHOLDER
    redacted = redact_parameter(value)
    text = parameter if redacted == value else json.dumps(redacted, ensure_ascii=False)
    return text[:_RECORDED_CHARACTERS]
