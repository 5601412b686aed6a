"""`pgtick export` and `pgtick apply`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from pgtick.cli.common import Dsn, Json, open_database
from pgtick.cli.output import print_json, say, warn
from pgtick.store import catalog
from pgtick.transfer import yaml_file
from pgtick.transfer.job_files import diff, layout, plan, reading, saving, writing, yaml_text

WOULD_CHANGE = 3  # 1 is an error, and 2 a mistake on the command line


def export(
    dsn: Dsn = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of job files instead")
    ] = False,
) -> None:
    """Print your jobs, groups and calendars as YAML."""
    if schema:
        print_json(layout.json_schema())
        return
    with open_database(dsn) as connection, catalog.reading(connection):
        stored = writing.load(connection)
        document = writing.Writer(connection, stored).document()
    sys.stdout.buffer.write(yaml_text.dump(document).encode())
    sys.stdout.buffer.flush()
    for note in writing.left_out(stored):
        warn(note)


def apply(
    files: Annotated[list[Path], typer.Argument(help="Job files; - is standard input")],
    dsn: Dsn = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help=f"Only show what would change, and exit with {WOULD_CHANGE} if any"
        ),
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove jobs that files made and no longer list")
    ] = False,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="From now on, count the listed jobs as made by files")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make the database match job files, in one transaction."""
    documents = [yaml_file.read(path) for path in files]
    with open_database(dsn) as connection, catalog.applying(connection, dry_run=dry_run):
        stored = writing.load(connection)
        contents = reading.read(connection, stored, documents)
        planned = plan.make(stored, contents, prune=prune, adopt=adopt)
        saving.save(connection, planned)  # a dry run too, so that it meets the same errors
        writer = writing.Writer(connection, stored) if dry_run else None
    if as_json:
        changes = [_facts(change) for change in planned.changes]
        print_json({"changes": changes, "unchanged": len(planned.unchanged)})
    else:
        _report(planned, stored.role, writer)
    if prune and planned.unlisted:
        names = [diff.label(job, stored.role) for job in planned.unlisted]
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        warn(f"Not pruned, since these files did not make them: {', '.join(names[:5])}{more}.")
    if dry_run and planned.changes:
        raise typer.Exit(WOULD_CHANGE)


def _facts(change: plan.Change) -> dict[str, object]:
    identity = {key: change.subject.get(key) for key in ("name", "key", "owner")}
    return {"action": change.action, "kind": change.kind[:-1], **identity, "keys": change.keys}


def _report(planned: plan.Plan, role: str, preview: writing.Writer | None) -> None:
    lines = []
    for change in planned.changes:
        lines.append(diff.heading(change, role))
        if preview:
            lines += [*diff.lines(change, preview), ""]
    count = Counter(change.action for change in planned.changes)
    totals = ", ".join(
        f"{count[action]} to {action}" if preview else f"{count[action]} {action}d"
        for action in ("create", "change", "remove")
    )
    totals = totals if planned.changes else "No changes"
    say("\n".join([*lines, f"{totals}; {len(planned.unchanged)} unchanged."]))
