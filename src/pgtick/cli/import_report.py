"""What `pgtick import` says before it starts and when it is done."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pgtick.transfer.imports.plan import Plan
from pgtick.transfer.imports.source import DatabaseSource, Found, originals, stretches

_LISTED = 50  # of the jobs that come as they are; all others are listed


def describe(plan: Plan) -> Iterator[str]:
    kind = plan.source.kind
    switches = isinstance(plan.source, DatabaseSource)
    moving = f"To take over, and switch off in {kind}" if switches else "To start"
    yield from _listing(moving, plan.move)
    yield from _listing("To copy, paused", plan.copy)
    yield from _listing("To finish taking over", plan.finish)
    changes = [f"{job.label}: {note}" for job in plan.move + plan.copy for note in job.notes]
    yield from _section("What changes:", changes)
    yield from _section("Cannot be carried over:", [f"{j.label}: {j.refusal}" for j in plan.left])
    if plan.known:
        yield f"Imported earlier, and left as they are: {len(plan.known):,}."
    if plan.history:
        yield f"Runs in its history: {plan.history.runs:,}."
        if plan.history.retention:
            yield f"To keep them, history will be kept for {plan.history.retention.days:,} days."
    yield from plan.source.notes
    if not plan.has_work:
        yield "There is nothing to import."


def _listing(title: str, jobs: Sequence[Found]) -> Iterator[str]:
    rows = []
    for job in jobs[:_LISTED]:
        options = job.definition
        name = options.get("name") or ""
        rows.append(
            [
                job.label if name in job.label else f"{job.label} {name}",
                " ".join((options.get("schedule") or "on request").split()),
                options["timezone"],
                f"as {options['owner_name']}",
                f"in {options['database']}" if options.get("database") else "",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(jobs) > _LISTED:
        lines.append(f"and {len(jobs) - _LISTED:,} more")
    return _section(f"{title}: {len(jobs):,}", lines)


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield title
        yield from (f"  {line}" for line in lines)


def describe_outcome(plan: Plan) -> Iterator[str]:
    source, moved = plan.source, plan.move + plan.finish
    yield f"\nJobs taken over: {len(moved):,}. Copied, paused: {len(plan.copy):,}."
    if not isinstance(source, DatabaseSource) and plan.copy:
        yield "cron still runs these lines. Keep a copy of the file, take them out of cron,"
        yield "then import the copy with --start."
    if not moved:
        return
    entries = plan.ledger.entries()
    yield f'To switch back, in database "{plan.ledger.connection.info.dbname}":'
    ids = _condition("id", (entries[job.key].job_id for job in moved))
    yield f"  UPDATE pgtick.job SET active = false WHERE {ids};"
    if isinstance(source, DatabaseSource):
        yield f'then, once their runs have ended, in database "{source.connection.info.dbname}":'
        yield f"  {source.switch_on} WHERE {_condition(source.id_column, originals(moved))};"
    else:
        yield "then give the lines back to cron."


def _condition(column: str, ids: Iterable[int]) -> str:
    runs = stretches(ids)
    terms = [f"{column} BETWEEN {first} AND {last}" for first, last in runs if last - first > 2]
    if few := [id for first, last in runs if last - first <= 2 for id in range(first, last + 1)]:
        terms.append(f"{column} IN ({', '.join(map(str, few))})")
    return " OR ".join(terms)


def summary(plan: Plan) -> dict[str, Any]:
    def listed(jobs: Sequence[Found]) -> list[dict[str, Any]]:
        return [
            {
                "original": job.label,
                "name": job.definition.get("name"),
                "changes": job.notes,
                "refusal": job.refusal,
            }
            for job in jobs
        ]

    return {
        "moved": listed(plan.move + plan.finish),
        "copied": listed(plan.copy),
        "left": listed(plan.left),
        "unchanged": len(plan.known),
        "notes": plan.source.notes,
    }
