"""Tells the database, the log and the metrics how an attempt has ended."""

import logging
from datetime import datetime

from pgtick.engine.attempt import Attempt
from pgtick.engine.run import Json

logger = logging.getLogger(__name__)


def report(attempt: Attempt, returned: Json | None) -> None:
    """`returned` has the facts to hand the run back with. Without them, the run has ended."""
    run, node, progress = attempt.run, attempt.node, attempt.progress
    now = node.clock.now()
    facts: Json = {"started": attempt.started, "finished": now, "pid": attempt.pid}
    if attempt.is_committed:
        facts["fenced"] = True
    if run.details:
        if attempt.records:
            facts["steps"] = attempt.records
        if orphan := run.details["orphan"]:
            facts["node"] = orphan.get("node")
        facts |= {key: progress[key] for key in progress.keys() & {"calls", "rows", "ignored"}}
        facts["woken"] = attempt.nudge == "wake"
    if returned is None:
        facts["status"] = "succeeded"
        if attempt.notices:
            facts["notices"] = attempt.notices
        facts |= progress["end"]
        if facts.get("ignored"):
            facts["message"] = f"an error was ignored: {facts['ignored']}"
        node.outbox.end(run, facts)
    elif returned.get("untouched"):
        node.outbox.hand_back(run, returned)
        return
    else:
        if "orphan" not in returned:
            facts["progress"] = progress
        if attempt.carry_is_new:
            facts["carry"] = attempt.carry
        node.outbox.hand_back(run, facts := facts | returned)

    status = facts.get("status")
    if status not in (None, "succeeded", "skipped"):
        name, message = run.job_name or run.job_id, facts["message"].strip()
        verdict = status if returned is None else "will be tried again"
        logger.warning("job %r, run %d: %s: %s", name, run.id, verdict, message[:500])
    if status and node.observers and attempt.started:
        is_timely = run.attempt == 1 and run.origin == "schedule"
        due = datetime.fromisoformat(run.scheduled_at).timestamp() if is_timely else attempt.started
        for observer in node.observers:
            observer(status, attempt.started - due, now - attempt.started)
