"""Holds pgtick's history to what the jobs themselves have written."""

import time
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass

Run = namedtuple("Run", "id job due last count status attempt message sqlstate calls")

_HISTORY = """
SELECT id, job_name, scheduled_at, coalesce(last_scheduled_at, scheduled_at),
       coalesce(due_count, 1), status, attempt, message, sqlstate, calls
FROM pgtick.run ORDER BY scheduled_at, id
"""
_UNFINISHED = """
SELECT 'stuck: ' || (id, job_name, scheduled_at, status, attempt, node, message)::text
FROM pgtick.run WHERE finished_at IS NULL AND scheduled_at <= %s
"""
_STANDING = """
SELECT 'does not resume: ' || name FROM pgtick.job
WHERE id NOT IN (SELECT job_id FROM pgtick.run WHERE scheduled_at > %s AND started_at IS NOT NULL)
"""


@dataclass
class Verdict:
    violations: list[str]
    statuses: Counter  # of runs, as opposed to stretches of due times that were passed over
    repeated: int  # runs that took more than one attempt


def judge(workload, patience=60):
    """Call it once the faults have ceased. It pauses the jobs."""
    pg = workload.pg
    calm_at = pg.one("SELECT now()")
    # Before pausing, which would end the runs that wait.
    violations = _remaining(pg, _UNFINISHED, calm_at, patience)
    violations += _remaining(pg, _STANDING, calm_at, 0 if violations else patience)
    pg.sql("UPDATE pgtick.job SET active = false")
    paused_at = pg.one("SELECT now()")
    violations += _remaining(pg, _UNFINISHED, paused_at, 0 if violations else patience)
    runs = [Run(*row) for row in pg.sql(_HISTORY)]
    violations += compare(workload.jobs, runs, workload.effects())
    started = [run for run in runs if run.status not in ("skipped", "missed")]
    return Verdict(
        violations,
        Counter("failed on purpose" if run.sqlstate == "22012" else run.status for run in started),
        sum(run.attempt > 1 for run in started),
    )


def compare(jobs, runs, effects):
    """What is wrong, a line for each. `runs` are in the order of their due times."""
    done, writers, runs_of = defaultdict(Counter), defaultdict(set), defaultdict(list)
    for job, due, run_id, step in effects:
        done[job, due][step] += 1
        writers[job, due].add(run_id)
    violations = []
    for run in runs:
        runs_of[run.job].append(run)
        key = run.job, run.due
        steps = done.pop(key, Counter())
        if fault := _fault(jobs[run.job], run, steps, writers[key]):
            violations.append(f"{fault}: {run} wrote {dict(steps)}")
    violations += [f"not in history: {key} wrote {dict(steps)}" for key, steps in done.items()]
    for name, job in jobs.items():
        violations += _gaps(name, job, runs_of[name])
    return violations


def _fault(job, run, steps, writers):
    whole, length = Counter(job.effects), steps.total()
    if steps - whole or len(writers) > 1:
        return "twice"
    if writers - {run.id}:
        return "written by another run"
    if steps != Counter(job.effects[:length]):
        return "a step was left out"
    if job.kind == "loop" and (run.calls or 0) != length:
        return "calls are miscounted"
    if job.kind == "failing" and run.status == "cancelled":
        return None  # on_error runs for these too
    if run.status == "succeeded" or (job.kind == "failing" and run.sqlstate == "22012"):
        # A terminated on_error is on record, and is not run again.
        return None if steps == whole or "on_error failed too" in run.message else "lost"
    if run.status in ("skipped", "missed"):
        return "ran, but is recorded as passed over" if steps else None
    if run.status == "unknown":
        # It has stopped just before or just after something that cannot be checked.
        near = job.effects[max(length - 1, 0) : length + 1]
        return None if set(near) & set(job.unguarded) else "unknown without cause"
    if steps == whole and job.effects[-1] not in job.unguarded:
        return "committed, but is not recorded as succeeded"
    was_terminated = run.status == "cancelled" and run.sqlstate == "57P01"
    was_paused = run.status == "cancelled" and run.message == "the job was paused"
    was_capped = run.status == "failed" and "It was cut short 4 times" in run.message
    return None if was_terminated or was_paused or was_capped else "ended without cause"


def _gaps(name, job, runs):
    """The job's rows must cover its due times from the first on, each exactly once."""
    if not runs or runs[0].due > job.created_at + job.period:
        yield f"gap: the first due time of {name} is not on record"
    expected = runs[0].due if runs else None
    for run in runs:
        if run.due != expected:
            yield f"{'gap' if run.due > expected else 'on record twice'}: {expected} before {run}"
        if run.last != run.due + (run.count - 1) * job.period:
            yield f"due times are miscounted: {run}"
        expected = run.last + job.period


def _remaining(pg, query, instant, patience):
    """The query's lines, if it still has any after that long."""
    deadline = time.monotonic() + patience
    while (rows := pg.sql(query, [instant])) and time.monotonic() < deadline:
        time.sleep(0.2)
    return [line for (line,) in rows]
