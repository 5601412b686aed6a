"""`pgtick doctor`."""

from collections.abc import Callable, Iterator

import psycopg
import typer

from pgtick.cli.checks import access, storage, work
from pgtick.cli.checks.finding import Finding, Findings, Patient
from pgtick.cli.common import Config, Dsn, Json
from pgtick.cli.node import node_settings
from pgtick.cli.output import print_json, say
from pgtick.cli.settings import load_settings
from pgtick.engine.settings import NodeSettings
from pgtick.store import site
from pgtick.store.connect import connect, explain_error
from pgtick.store.schema import SchemaError

# Each check, and what to say if it finds nothing.
CHECKS: dict[str, tuple[Callable[[Patient], Findings], str]] = {
    "connection": (access.connection, ""),
    "pooler": (access.pooler, "none in transaction mode"),
    "versions": (access.versions, ""),
    "nodes": (access.live_nodes, ""),
    "logins": (access.logins, "every job's owner can log in from this host"),
    "headroom": (access.headroom, ""),
    "schedules": (work.schedules, "none that never fires"),
    "placement": (work.placement, "no job needs what the nodes or its owner lack"),
    "pile-ups": (work.pile_ups, "none"),
    "schedulers": (work.other_schedulers, "no job is also active in another scheduler"),
    "history": (storage.history, ""),
    "vacuum": (storage.vacuum, "no old snapshot holds it back"),
}

# So that a locked table makes one check fail, and does not hang the rest.
_PATIENCE = "SET LOCAL lock_timeout = '5s'; SET LOCAL statement_timeout = '60s'"


def doctor(dsn: Dsn = None, config: Config = None, as_json: Json = False) -> None:
    """Check the installation, and say how to fix what is wrong."""
    found = []
    for check, finding in examine(node_settings(load_settings(dsn=dsn))):
        found.append({"check": check, **finding._asdict()})
        if not as_json:
            say(f"{finding.status:9}{check:12}{finding.message}")
            if finding.fix:
                say(f"{'':21}Fix: {finding.fix}")
    if as_json:
        print_json(found)
    if any(finding["status"] == "problem" for finding in found):
        raise typer.Exit(1)


def examine(settings: NodeSettings) -> Iterator[tuple[str, Finding]]:
    try:
        connection = connect(settings.dsn)
    except psycopg.OperationalError as error:
        fix = "See that the server is up, and check --dsn or PGTICK_DSN, and pg_hba.conf."
        yield "connection", Finding("problem", site.one_line(error), fix)
        return
    with connection:
        patient = Patient(connection, settings, site.take_keywords(settings.dsn))
        for name, (check, all_clear) in CHECKS.items():
            try:
                findings = _run(check, patient) or [Finding("ok", all_clear)]
            except (SchemaError, psycopg.Error) as error:
                reason = str(error) if isinstance(error, SchemaError) else explain_error(error)
                yield name, Finding("problem", " ".join(reason.split()))
                if name == "versions" or connection.closed:
                    return  # no later check could get further
            else:
                yield from ((name, finding) for finding in findings)


def _run(check: Callable[[Patient], Findings], patient: Patient) -> list[Finding]:
    if check is access.pooler:  # a transaction would hide one
        return list(check(patient))
    with patient.connection.transaction():
        patient.connection.execute(_PATIENCE)
        return list(check(patient))
