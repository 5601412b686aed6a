"""Finds out what became of an attempt that was cut short."""

import asyncio
import random

from pgtick.engine.attempt import Attempt
from pgtick.engine.execution import run_tag
from pgtick.engine.logins import Refusal
from pgtick.engine.run import Failure, Json
from pgtick.steps.session import Session, set_role

MAX_REPEATS = 3
_POLL_SECONDS = 0.1

# Never by a bare pid, which may be someone else's by now.
_END_ATOMIC = b"""
SELECT pg_catalog.count(pg_catalog.pg_terminate_backend(pid, 2000)) FROM pg_catalog.pg_stat_activity
WHERE usename = session_user AND pid <> pg_catalog.pg_backend_pid()
  AND (application_name ~ $1 OR pid = $2 AND backend_xid = $3::xid8::xid)
"""
# Work that cannot be undone is left to finish. Its session is ended once it idles, so that a node
# that was only frozen cannot go on with it.
_AWAIT_UNGUARDED = b"""
SELECT pg_catalog.count(*), pg_catalog.count(
    CASE WHEN $4 OR state <> 'active' THEN pg_catalog.pg_terminate_backend(pid) END)
FROM pg_catalog.pg_stat_activity
WHERE usename = session_user AND pid = $1
  AND (extract(epoch FROM backend_start) = $2::numeric OR application_name = $3)
"""


async def settle(attempt: Attempt) -> Json | None:
    """Gives the facts for another attempt, or None if the progress now holds the run's end."""
    details = attempt.run.details
    orphan, xid, pending = details["orphan"], details["xid"], details["pending"]
    session = await _log_in(attempt)
    attempt.pid, attempt.started = details["pid"], details["started"]
    if session:
        arguments = [orphan.get("sessions"), details["pid"], xid]
        await session.ask(set_role(None), (_END_ATOMIC, _encoded(arguments)))
    why = orphan["why"]

    if xid is not None:
        while (fate := await attempt.node.link.ask(lambda c: c.fate(xid))) == "in progress":
            await _pause(attempt)
        if fate is None:
            _unknown(attempt, f"{why}, and the server cannot say whether it committed")
            return None
        attempt.keep_records(pending.pop("steps", []), undone=fate != "committed")
        if fate == "committed":
            attempt.progress, attempt.is_committed = pending, True
            if "end" in pending:
                return None
    elif pending is not None:
        if session and pending.get("backend"):
            await _await_backend(attempt, session, pending["backend"])
        if record := pending.get("once"):
            attempt.records.append(record | {"finished": attempt.node.clock.now(), "message": why})
        if not attempt.run.policy.idempotent:
            _unknown(attempt, f"{why} during work that cannot be undone or checked")
            return None

    if stop := orphan.get("stop"):
        raise Failure(stop["message"], status=stop["status"], sqlstate=stop["sqlstate"])
    crashes = attempt.progress.get("crashes", 0) + orphan.get("crash", True)
    if crashes > MAX_REPEATS:
        message = f"{why}. It was cut short {crashes} times, and may itself be the cause"
        attempt.progress = attempt.progress | {"end": {"status": "failed", "message": message}}
        return None
    attempt.progress = attempt.progress | {"crashes": crashes}
    # Runs that were cut short together part ways, in case one of them was the cause.
    return {"status": "failed", "message": why, "delay": max(crashes - 1, 0) * random.random()}


async def _log_in(attempt: Attempt) -> Session | None:
    """Only its owner can see and end its backend. With no such login, the fence must do."""
    try:
        session = await attempt.session(attempt.run.login)
    except Refusal as refusal:
        if attempt.node.peers.leaves_to_others(attempt.run, str(refusal)):
            raise
        return None
    except Failure as failure:
        if failure is attempt.stop:
            attempt.stop = None  # a cancel counts only once the attempt is settled
            return await _log_in(attempt)
        return None
    session.is_spent = session.is_spent or session.role is not None
    return session


async def _await_backend(attempt: Attempt, session: Session, backend: list[object]) -> None:
    timeout = attempt.run.policy.timeout or float("inf")
    while True:
        is_overdue = attempt.node.clock.now() > attempt.started + timeout
        arguments = [*backend, run_tag(attempt), attempt.is_cancelled or is_overdue]
        if (await session.ask((_AWAIT_UNGUARDED, _encoded(arguments)))).value() == b"0":
            return
        await _pause(attempt)


async def _pause(attempt: Attempt) -> None:
    await asyncio.sleep(_POLL_SECONDS)
    if not isinstance(attempt.stop, Failure):
        attempt.check()


def _unknown(attempt: Attempt, message: str) -> None:
    attempt.progress = attempt.progress | {"end": {"status": "unknown", "message": message}}


def _encoded(values: list[object]) -> list[bytes | None]:
    return [None if value is None else str(value).encode() for value in values]
