"""Carries an attempt out, and decides what becomes of its run."""

import logging
import re
from datetime import timedelta

from pgtick.engine import recovery
from pgtick.engine.attempt import Attempt, FenceRefused
from pgtick.engine.chain import Chain, Conclusion, back_off
from pgtick.engine.execution import Execution
from pgtick.engine.logins import Refusal
from pgtick.engine.loops import Loop
from pgtick.engine.peers import GONE_SECONDS
from pgtick.engine.progress import allow_again
from pgtick.engine.reporting import report
from pgtick.engine.run import CutShort, Failure, Json, Later, Step
from pgtick.steps.context import StepError
from pgtick.steps.session import SessionLost
from pgtick.store.control import ControlError, ControlLost

logger = logging.getLogger(__name__)

_DEADLOCK_PAUSE = 1.0
_HANDLER_SECONDS = 60.0  # for the on_error of a cancelled run, which nothing else could stop


async def perform(attempt: Attempt) -> None:
    """Whatever happens, the run ends up in the outbox: ended, or handed back."""
    try:
        returned = await _proceed(attempt)
    except Exception as error:
        returned = await _after_trouble(attempt, error)
    if attempt.timer:
        attempt.timer.cancel()
    attempt.roll_back()
    attempt.is_marked = True
    if attempt.start_mark:
        await attempt.start_mark_stored()
    report(attempt, returned)
    for session in attempt.sessions[:]:
        await attempt.release(session)


async def _proceed(attempt: Attempt) -> Json | None:
    """Gives the facts to hand the run back with, or None if its progress holds its end."""
    run, policy = attempt.run, attempt.run.policy
    try:
        if run.details:
            if run.details["orphan"]:
                returned = await recovery.settle(attempt)
                if returned and attempt.started and attempt.cancel_reason:
                    raise Failure(attempt.cancel_reason, status="cancelled")
                return returned
            if run.details["moved"]:
                return {"untouched": True}
            if _end_if_unwanted(attempt):
                return None
        if "failed" not in attempt.progress:
            if policy.repeat == "off":
                attempt.limit(policy.timeout or attempt.node.settings.default_timeout)
                await Chain(attempt, run.steps, _conclude(attempt)).run()
            else:
                await Loop(attempt).run()
            return None
    except Exception as error:
        failure = await _as_failure(attempt, error)
        attempt.roll_back()
        if retry := _plan_retry(attempt, failure):
            return retry
        attempt.progress = attempt.progress | {"failed": _describe(failure)}
    await _handle_failure(attempt)
    return None


def _end_if_unwanted(attempt: Attempt) -> bool:
    run = attempt.run
    if run.details["policy"] is None:
        why = "the job was removed"
    elif not run.policy.active and run.origin not in ("manual", "backfill"):
        why = "the job was paused"
    else:
        return False
    has_begun = run.attempt > 1 or run.details["started"] is not None
    end = {"status": "cancelled" if has_begun else "skipped", "message": why, "interrupted": True}
    attempt.progress = attempt.progress | {"end": end | {"started": run.details["started"]}}
    return True


def _conclude(attempt: Attempt) -> Conclusion:
    def conclude(progress: Json, last: Execution | None) -> Json:
        end = {"message": last.message if last else "done"}
        if last and last.output:
            end["output"] = last.output
        if attempt.notices:
            end["notices"] = attempt.notices
        return (
            {"end": end, "ignored": progress["ignored"]} if "ignored" in progress else {"end": end}
        )

    return conclude


async def _as_failure(attempt: Attempt, error: Exception) -> Failure:
    """Raises the error again unless it is certain that the attempt has failed."""
    node = attempt.node
    if isinstance(error, Failure):
        return error
    if isinstance(error, Refusal) and not node.peers.leaves_to_others(attempt.run, str(error)):
        return Failure(str(error))
    if attempt.run.details.get("orphan"):
        raise error
    if isinstance(error, StepError):
        if error.sqlstate == "57014" and isinstance(attempt.stop, Failure):
            return attempt.stop  # it hit one of the node's own statements
        return Failure(str(error), sqlstate=error.sqlstate)
    if isinstance(error, FenceRefused):
        for session in attempt.sessions:
            if not session.wire.closed:
                await session.wire.send([b"ROLLBACK"])
            if session.wire.closed and session.wire.last_words:
                error = SessionLost(session, was_idle=False)
    if isinstance(error, SessionLost):
        failure = attempt.stop if isinstance(attempt.stop, Failure) else None
        if not attempt.stop and not error.was_idle:
            if error.sqlstate == "57P01":
                # A fast shutdown says the same as pg_terminate_backend, but ends every session.
                if await node.link.outlives(GONE_SECONDS):
                    failure = Failure(error.message, status="cancelled", sqlstate="57P01")
            elif error.sqlstate and not error.sqlstate.startswith(("57P", "08", "XX")):
                failure = Failure(error.message, sqlstate=error.sqlstate)
        if failure and not attempt.in_doubt:
            return failure
        attempt.stop = failure or attempt.stop
    raise error


def _plan_retry(attempt: Attempt, failure: Failure) -> Json | None:
    policy = attempt.run.policy
    if failure.status != "failed" or attempt.is_cancelled:
        return None
    failures = attempt.progress.get("failures", 0) + 1
    if policy.repeat != "off" and failure.sqlstate == "40P01":
        delay = _DEADLOCK_PAUSE
    elif failures <= policy.retries:
        delay = back_off(failures, policy.retry_delay, timedelta(seconds=policy.retry_max_delay))
        attempt.progress = attempt.progress | {"failures": failures}
    else:
        return None
    allow_again(attempt.progress)
    note = f"attempt {attempt.run.attempt} failed, and it will be tried again: {failure.message}"
    return _describe(failure) | {"delay": delay, "note": note}


async def _handle_failure(attempt: Attempt) -> None:
    """Run on_error, if the job has one. It commits with the run's end, exactly once."""
    policy, failed = attempt.run.policy, attempt.progress["failed"]

    def conclude(progress: Json, last: Execution | None = None) -> Json:
        return {key: progress[key] for key in progress.keys() & {"calls", "rows"}} | {"end": failed}

    if policy.on_error and policy.on_error.strip():
        if isinstance(attempt.stop, Failure):
            attempt.stop = None
        attempt.limit(policy.timeout or (_HANDLER_SECONDS if attempt.is_cancelled else None))
        for session in attempt.sessions:
            session.close()
        try:
            if attempt.records:  # so that it can read what failed
                await attempt.fence(None)
            await Chain(attempt, [Step(policy.on_error, name="on_error")], conclude).run()
            return
        except Exception as error:
            message = (await _as_failure(attempt, error)).message
            failed = failed | {"message": f"{failed['message']}\non_error failed too: {message}"}
    attempt.progress = conclude(attempt.progress)


async def _after_trouble(attempt: Attempt, error: Exception) -> Json:
    """The attempt has neither succeeded nor failed."""
    was_settling = bool(attempt.run.details.get("orphan"))
    if isinstance(error, Refusal):
        error = Later(0, str(error))
    elif isinstance(error, ControlLost | ControlError):
        error = Later(0.5 if isinstance(error, ControlError) else 0)
    if isinstance(error, Later) and not was_settling:
        if error.delay or attempt.is_marked or attempt.progress or attempt.transaction:
            return {"delay": error.delay, "note": error.note}
        return {"untouched": True, "note": error.note}

    if isinstance(attempt.stop, CutShort):
        error = attempt.stop
    elif isinstance(error, SessionLost):
        error = CutShort(" ".join(error.message.split()), is_crash=not error.was_idle)
    elif isinstance(error, FenceRefused):
        error = CutShort("it was rolled back, as its fence was refused")
    elif not isinstance(error, CutShort | Later | StepError):
        logger.error("run %d met an internal error", attempt.run.id, exc_info=error)
        error = CutShort(f"internal error: {error!r}")
    for session in attempt.sessions:
        session.close()
    if was_settling:
        return {"untouched": True, "delay": 0.1}
    assert isinstance(error, CutShort)
    names = "|".join(re.escape(session.name) for session in attempt.sessions)
    orphan = {"why": error.why, "crash": error.is_crash, "node": attempt.node.settings.name}
    orphan["sessions"] = (names and f"^({names})$") or None
    if isinstance(attempt.stop, Failure):
        orphan["stop"] = _describe(attempt.stop)
    if attempt.in_doubt or attempt.is_committed:
        return {"orphan": orphan}
    # The node knows more than the last fence does: nothing is in doubt.
    return {"orphan": orphan, "progress": attempt.progress}


def _describe(failure: Failure) -> Json:
    return {
        "status": failure.status,
        "message": failure.message,
        "sqlstate": failure.sqlstate,
        "output": failure.output,
        "step": failure.step,
    }
