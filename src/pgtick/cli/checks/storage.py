"""Checks that pgtick's tables stay small."""

from pgtick.cli.checks.finding import Finding, Findings, Patient
from pgtick.cli.output import as_text
from pgtick.store import diagnosis

LARGE_HISTORY_BYTES = 5 * 2**30
OLD_SNAPSHOT_SECONDS = 300
OLD_SNAPSHOT_TRANSACTIONS = 100_000


def history(patient: Patient) -> Findings:
    facts = diagnosis.history_size(patient.connection)
    message = f"{facts['size']}; runs are kept for {facts['keep_for']}"
    if facts["bytes"] > LARGE_HISTORY_BYTES:
        fix = "Lower keep_for in pgtick.setting, or set keep_runs or history on frequent jobs."
        yield Finding("warning", message, fix)
    else:
        yield Finding("ok", message)


def vacuum(patient: Patient) -> Findings:
    limits = OLD_SNAPSHOT_SECONDS, OLD_SNAPSHOT_TRANSACTIONS
    for holder in diagnosis.vacuum_blockers(patient.connection, *limits):
        length = f" ({as_text(holder['open_for'])})" if holder["open_for"] else ""
        message = (
            f"{holder['what']} holds a snapshot {holder['age']:,} transactions old{length}, "
            "so vacuum cannot clear the queue"
        )
        yield Finding("warning", message, holder["remedy"])
    if not diagnosis.is_autovacuum_on(patient.connection):
        fix = "Turn it on, or pruned history is never reclaimed."
        yield Finding("warning", "autovacuum is off", fix)
