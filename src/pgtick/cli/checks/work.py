"""Checks that every active job can run, once and on time."""

import psycopg
from psycopg.conninfo import make_conninfo

from pgtick.cli.checks.finding import Finding, Findings, Patient, jobs
from pgtick.cli.output import as_text
from pgtick.schedule.grammar import Cron, Interval, Once, ScheduleError
from pgtick.schedule.timing import Timing
from pgtick.store import diagnosis, nodes, site
from pgtick.store.connect import connect, explain_error
from pgtick.store.schema import Connection

LONG_WAIT_SECONDS = 60


def schedules(patient: Patient) -> Findings:
    never, ended = [], []
    for group in diagnosis.timings(patient.connection):
        labels, now = group.pop("jobs"), group.pop("now")
        timing = Timing(excluded_dates=frozenset(group.pop("dates") or ()), **group)
        try:
            match timing.parsed:
                case Cron() | Interval():
                    due = timing.next_after(now)
                case Once(at=at) if at:
                    due = timing.first()
                case _:
                    due = timing.opens_at(now)
        except ScheduleError as error:
            yield Finding("problem", f"{jobs(labels)}: {error.message}", error.hint)
            continue
        if due is None and timing.ends_at:
            ended += labels
        elif due is None:
            never += labels
    if never:
        fix = 'Check the schedule with "pgtick explain", and against the window and calendar.'
        yield Finding("problem", f"{jobs(never)}: the schedule never fires", fix)
    if ended:
        message = f"{jobs(ended)}: no due time is left before ends_at"
        yield Finding("warning", message, "Move ends_at, or pause or remove the job.")


def placement(patient: Patient) -> Findings:
    connection = patient.connection
    health = nodes.health(connection)
    if health["live_nodes"] and not health["paused"]:  # else the check of nodes has said it all
        for group in diagnosis.obstacles(connection):
            message = f"{jobs(group['jobs'])}: {group['obstacle']}"
            yield Finding("problem", message, "Provide such a node, or change the job.")
    for group in diagnosis.missing_grants(connection):
        message = f"{jobs(group['jobs'])}: the owner has not been granted {group['need']}"
        fix = f"SELECT pgtick.allow({group['owner']}, '{group['need']}')"
        yield Finding("problem", message, fix)
    if labels := diagnosis.given_no_room(connection):
        yield Finding("problem", f"{jobs(labels)}: max_parallel is 0", "Raise it.")


def pile_ups(patient: Patient) -> Findings:
    for group in diagnosis.waiting(patient.connection, LONG_WAIT_SECONDS):
        message = f"{jobs(group['jobs'])}: {group['runs']} queued for up to "
        message += as_text(group["longest"])
        if group["message"]:
            yield Finding("warning", f"{message}: {group['message']}")
        else:
            fix = 'Look for long runs in "pgtick runs", or raise --max-running or the group\'s cap.'
            yield Finding("warning", message, fix)
    if labels := diagnosis.outrun(patient.connection):
        message = f"{jobs(labels)}: due times were skipped in the last hour"
        yield Finding("warning", message, "Run it less often, speed it up, or set its overlap.")


def other_schedulers(patient: Patient) -> Findings:
    yield from _also_active(patient, patient.connection)
    for database in diagnosis.databases_of_other_schedulers(patient.connection):
        try:
            there = connect(make_conninfo(**patient.keywords | {"dbname": database}))
        except psycopg.OperationalError as error:
            message = f'cannot look into database "{database}": {site.one_line(error)}'
            yield Finding("warning", message, "Run this as a role that may connect to it.")
            continue
        with there:
            yield from _also_active(patient, there)


def _also_active(patient: Patient, there: Connection) -> Findings:
    """A job counts as the same if it has the same name or command, in the same database."""
    for scheduler in diagnosis.other_schedulers(there):
        place = f'{scheduler} in database "{there.info.dbname}"'
        try:
            with there.transaction():
                theirs = diagnosis.jobs_of(there, scheduler)
        except psycopg.ProgrammingError as error:
            message = f"cannot read the jobs of {place}: {explain_error(error)}"
            yield Finding("warning", message, "Run this as a role that may.")
            continue
        names = {(name, database) for name, database, _ in theirs if name}
        commands = {(_bare(command), database) for _, database, command in theirs}
        twice = {
            job["label"]: True
            for job in diagnosis.scheduled_commands(patient.connection)
            if (job["name"], job["database"]) in names
            or (job["command"] and (_bare(job["command"]), job["database"]) in commands)
        }
        if twice:
            message = f"{jobs(list(twice))}: also active in {place}"
            yield Finding("problem", message, "Switch it off in one of the two, or it runs twice.")


def _bare(command: str) -> str:
    return " ".join(command.split()).rstrip("; ")
