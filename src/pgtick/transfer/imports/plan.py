"""Decides what becomes of each job that a source has. It changes nothing."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial

from pgtick.errors import UserError
from pgtick.schedule.clock import zone
from pgtick.schedule.grammar import ScheduleError, parse
from pgtick.steps.remote import connection_problem
from pgtick.store import imported_history, imports
from pgtick.store.imports import Entry, Ledger
from pgtick.transfer.imports.source import DatabaseSource, Found, Source


@dataclass
class History:
    runs: int  # in the source, of any job
    retention: timedelta | None  # if it must grow
    removed: dict[str, int | None]  # jobs that are gone, and the ids that their runs can keep


@dataclass
class Plan:
    source: Source
    ledger: Ledger
    copy: list[Found] = field(default_factory=list)  # arrive paused; the original is not touched
    move: list[Found] = field(default_factory=list)
    finish: list[Found] = field(default_factory=list)  # an interrupted import has stopped them
    left: list[Found] = field(default_factory=list)
    known: list[Found] = field(default_factory=list)
    history: History | None = None
    highest_ids: dict[imports.Kind, int] = field(default_factory=dict)

    @property
    def has_work(self) -> bool:
        return bool(self.copy or self.move or self.finish or self.history)


def make_plan(
    ledger: Ledger, source: Source, *, hand_over: bool, history: bool, skip: Collection[str] = ()
) -> Plan:
    plan = Plan(source, ledger)
    entries = ledger.entries()
    jobs = source.read()
    _leave_out(jobs, skip)
    names = imports.named_jobs(ledger.connection)
    login_problem = cache(partial(imports.login_problem, ledger.connection))
    for job in jobs:
        entry = entries.get(job.key)
        group = _group(plan, job, entry, hand_over)
        if group is plan.copy or group is plan.move:
            owner, name = job.definition["owner_name"], job.definition["name"]
            job.refusal = job.refusal or _timing_problem(job)
            _check_connections(job)
            for database in job.databases:
                job.refusal = job.refusal or login_problem(owner, database)
            if name is not None and names.get((owner, name)) not in (None, entry and entry.job_id):
                job.refusal = job.refusal or source.name_is_taken.format(owner=owner, name=name)
        group.append(job)
    _leave_refused(plan)

    gone = source.removed_ids() if history and isinstance(source, DatabaseSource) else []
    plan.highest_ids = {
        "job": max([0, *gone, *(job.original for job in jobs)]),
        "step": max([0, *(step.get("id", 0) for j in jobs for step in j.steps)]),
    }
    _settle_ids(plan, entries)
    if history and isinstance(source, DatabaseSource):
        plan.history = _history(ledger, source, [id for id in gone if str(id) not in entries])
    return plan


def _leave_out(jobs: list[Found], skip: Collection[str]) -> None:
    for wanted in skip:
        named = [job for job in jobs if wanted in (job.key, job.definition.get("name"))]
        if not named:
            raise UserError(f'--except names "{wanted}", but there is no such job')
        for job in named:
            job.refusal = "named by --except"


def _group(plan: Plan, job: Found, entry: Entry | None, hand_over: bool) -> list[Found]:
    if entry is None:
        return plan.move if job.on and hand_over else plan.copy
    if not hand_over:
        return plan.known
    if entry.state == "stopped" and (job.stopped or not job.on):
        return plan.finish
    # An original that is on again was switched back. A file, though, is never off.
    switched_back = isinstance(plan.source, DatabaseSource)
    return plan.move if job.on and (entry.state != "moved" or switched_back) else plan.known


def _timing_problem(job: Found) -> str | None:
    try:
        zone(job.definition["timezone"])
        if job.definition["schedule"] is not None:
            parse(job.definition["schedule"])
    except ScheduleError as error:
        return f"{error.message}. {error.hint}"
    return None


def _check_connections(job: Found) -> None:
    for step in job.steps:
        text = (step.get("connection") or "").strip()
        if text and step["kind"] == "sql" and step["active"] and (why := connection_problem(text)):
            problem = f'step "{step["name"] or step.get("id")}": {why}'
            if job.on:
                job.refusal = job.refusal or problem
            else:
                job.notes.append(problem)


def _leave_refused(plan: Plan) -> None:
    """An original is switched off whole, so the jobs that come of it go or stay together."""
    refused = {job.original: job.refusal for job in plan.copy + plan.move if job.refusal}
    for group in (plan.copy, plan.move):
        for job in group:
            if job.original and not job.refusal:
                job.refusal = refused.get(job.original)
        plan.left += [job for job in group if job.refusal]
        group[:] = [job for job in group if not job.refusal]


def _settle_ids(plan: Plan, entries: dict[str, Entry]) -> None:
    jobs = plan.copy + plan.move
    connection = plan.ledger.connection
    used = imports.used_job_ids(connection, (job.original for job in jobs))
    steps = [step for job in jobs for step in job.steps if "id" in step]
    holders = imports.jobs_by_step(connection, (step["id"] for step in steps))
    saved_again = {entries[job.key].job_id for job in jobs if job.key in entries}
    for step in steps:
        if step["id"] in holders and holders[step["id"]] not in saved_again:
            del step["id"]
    for job in jobs:
        if job.key in entries:
            job.definition["id"] = entries[job.key].job_id
        elif job.definition.get("id") in used:
            job.notes.append(f"gets a new id, since {job.definition.pop('id')} is taken")


def _history(ledger: Ledger, source: DatabaseSource, gone: list[int]) -> History:
    oldest: datetime | None
    [(runs, oldest)] = source.rows(
        f"SELECT count(*), min(ended) FROM ({source.runs_query}) AS run (a, b, c, d, ended)"
    )
    used = imports.used_job_ids(ledger.connection, gone)
    return History(
        runs,
        imported_history.longer_retention(ledger.connection, oldest),
        {str(id): None if id in used else id for id in gone},
    )
