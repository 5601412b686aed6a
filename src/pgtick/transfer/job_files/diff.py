"""Shows a plan's changes as the file would spell them, and so without passwords."""

import difflib
from collections.abc import Iterator

from pgtick.store.catalog import Definition
from pgtick.transfer.job_files import layout
from pgtick.transfer.job_files.plan import Change
from pgtick.transfer.job_files.writing import Writer, readable
from pgtick.transfer.job_files.yaml_text import dump

_MOST_LINES_COMPARED = 5000  # comparing takes quadratic time at worst


def label(item: Definition, role: str) -> str:
    name = f'"{item["name"]}"' if item["name"] is not None else f"with key {item['key']}"
    return name if item["owner"] == role else f'{name} of role "{item["owner"]}"'


def heading(change: Change, role: str) -> str:
    keys = f": {', '.join(change.keys)}" if change.keys else ""
    return f"{change.action} {change.kind[:-1]} {label(change.subject, role)}{keys}"


def lines(change: Change, writer: Writer) -> Iterator[str]:
    if not change.old or not change.wanted:
        show = writer.job if change.kind == "jobs" else writer.shared
        sign = "-" if change.old else "+"
        yield from (f"{sign} {line}" for line in dump(show(change.subject)).splitlines())
        return
    for key in change.keys:
        old, new = (_shown(item, key, writer) for item in (change.old, change.subject))
        yield from _compare(old, new) if old != new else ["  (a password differs)"]


def _shown(item: Definition, key: str, writer: Writer) -> list[str]:
    value = item[key]
    if key == "steps":
        value = writer.job(item).get("steps", [])
    elif key in layout.JOB:
        value = readable(layout.JOB[key], value)
    return [] if value is None else dump({key: value}).splitlines()


def _compare(old: list[str], new: list[str]) -> Iterator[str]:
    if len(old) + len(new) > _MOST_LINES_COMPARED:
        yield from (f"- {line}" for line in old)
        yield from (f"+ {line}" for line in new)
        return
    for line in list(difflib.unified_diff(old, new, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield f"{line[0]} {line[1:]}"
        elif not line.startswith(("@@ -0,", "@@ -1,", "@@ -1 ")):
            yield "  ..."
