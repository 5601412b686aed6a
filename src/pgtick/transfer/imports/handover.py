"""Carries a plan out, so that each due time belongs to exactly one scheduler.

The two may be in different databases, so no transaction spans them. Instead jobs arrive paused,
the originals stop, and each job starts once its original is idle, as of the instant of the stop.
The ledger lets another import go on from wherever this one is interrupted.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing

from psycopg import Rollback

from pgtick.errors import UserError
from pgtick.store import imported_history, imports, trial_runs
from pgtick.store.imports import Arrival
from pgtick.transfer.imports.plan import Plan
from pgtick.transfer.imports.source import DatabaseSource, Found, originals

_POLL_SECONDS = 0.2


def arrive(plan: Plan) -> None:
    """Save the jobs, paused. If those that are to start could not run, refuse and save none."""
    source, ledger = plan.source, plan.ledger
    starting = [job for job in plan.move if not job.arrives_paused]
    jobs, last_run = plan.copy + plan.move, 0
    if isinstance(source, DatabaseSource):
        last_run = source.value(source.last_run_query) or 0
        if plan.move:
            source.stop([])  # fails now if this role may not
    else:
        known = ledger.entries()  # may have been edited since, and the file has not
        jobs = [job for job in jobs if job.key not in known]
    _refuse(trial_runs.problems(ledger.connection, _logins(starting)))

    arrivals = [
        Arrival(
            job.key,
            job.definition | {"active": False, "source": source.kind},
            "copied" if job.on else "moved",
        )
        for job in jobs
    ]
    removed = plan.history.removed if plan.history else {}
    with ledger.connection.transaction():
        if arrivals or removed:
            for kind, highest in plan.highest_ids.items():
                imports.skip_ids(ledger.connection, kind, highest)
            ledger.save(arrivals, removed, last_run)
        _refuse(ledger.obstacles([job.key for job in starting]))


def _logins(jobs: Sequence[Found]) -> set[trial_runs.Login]:
    logins = set()
    for job in jobs:
        options = job.definition
        if "command" in options or any(step["kind"] == "sql" for step in job.steps):
            for database in job.databases:
                logins.add(trial_runs.Login(options["owner_name"], database, options.get("node")))
    return logins


def _refuse(problems: list[str]) -> None:
    if problems:
        raise UserError(
            "nothing was changed, since no live node could run these jobs: "
            + "\n".join(problems)
            + '\nStart one that can with "pgtick run", or leave those jobs out with --except.'
        )


def switch(plan: Plan, on_wait: Callable[[Sequence[Found]], None]) -> None:
    """Stop the originals and start the jobs. `on_wait` is told of those with a run in flight."""
    source, ledger = plan.source, plan.ledger
    waiting = plan.move + plan.finish
    if not isinstance(source, DatabaseSource):
        keys = [job.key for job in waiting]
        ledger.take_over(keys, dict.fromkeys(keys))
        return
    while plan.move and not _stop(plan, source):
        time.sleep(_POLL_SECONDS)
    since = {key: entry.since for key, entry in ledger.entries().items() if entry.since}

    # Idle twice in a row: between two runs, or just before one, a job looks idle too.
    was_busy = source.busy(originals(waiting))
    while waiting:
        time.sleep(_POLL_SECONDS)
        busy = source.busy(originals(waiting))
        in_doubt, was_busy = busy | was_busy, busy
        if idle := [job for job in waiting if job.original not in in_doubt]:
            start = source.release(idle, since)
            ledger.take_over(start, {j.key: start[j.key] for j in idle if not j.arrives_paused})
        if waiting := [job for job in waiting if job.original in in_doubt]:
            on_wait(waiting)


def _stop(plan: Plan, source: DatabaseSource) -> bool:
    began = source.now()
    if not source.may_stop(plan.move, began):
        return False
    with source.connection.transaction():
        since = source.stop(originals(plan.move))
        # Before the commit: a job that is off there must be known here as owed.
        plan.ledger.mark_stopped({job.key: since.get(job.original, began) for job in plan.move})
        if not source.may_stop(plan.move, max(since.values(), default=began)):
            raise Rollback
        return True
    return False


def copy_history(plan: Plan, source: DatabaseSource, advance: Callable[[int], None]) -> int:
    ledger, until = plan.ledger, source.now()
    with closing(source.runs()) as rows:  # its connection is locked until the COPY ends
        return imported_history.copy_runs(ledger.connection, ledger.source, rows, until, advance)
