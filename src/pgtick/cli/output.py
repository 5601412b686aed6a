"""Prints text, tables and JSON. What users wrote is never read as markup or terminal codes."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from pgtick.store.plain import plain

# Control characters, apart from tab and newline; direction overrides; undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CELL_LIMIT = 100
_COLOURS = {
    "succeeded": "green", "running": "cyan", "failed": "red", "unknown": "red",
    "cancelled": "yellow", "missed": "yellow", "skipped": "yellow", "paused": "yellow",
}  # fmt: skip


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    """Print to standard output, unwrapped."""
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, default=plain, indent=2), flush=True)


def as_text(value: object) -> str:
    """A value as people read it. Instants are in this machine's time zone."""
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            return value.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
        case float():
            return f"{value:.15g}"
        case timedelta():
            return _duration(value.total_seconds())
        case list() if all(isinstance(item, str) for item in value):
            return ", ".join(value)
        case dict() | list():
            return json.dumps(value, default=plain, ensure_ascii=False)
    return str(value)


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def print_records(
    records: Sequence[Mapping[str, object]], columns: Mapping[str, str | None], *, empty: str
) -> None:
    """`columns` gives each heading its key, or None to leave it out."""
    if not records:
        say(empty)
        return
    keys = {heading: key for heading, key in columns.items() if key}
    print_table(list(keys), ([record[key] for key in keys.values()] for record in records))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Long values are cut. In a pipe each row is one line; on a terminal it wraps to fit."""
    if sys.stdout.isatty():
        _print_fitted(headings, rows)
        return
    lines = [headings, *([_one_line(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _print_fitted(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(h, overflow="fold") for h in headings), box=None, pad_edge=False)
    for row in rows:
        cells = (_brief(v) if isinstance(v, datetime) else _one_line(v) for v in row)
        table.add_row(*(Text(cell, style=_COLOURS.get(cell, "")) for cell in cells))
    Console().print(table)


def _brief(instant: datetime) -> str:
    """Leaves out the date if it is today's, and the year if it is near."""
    local, now = instant.astimezone(), datetime.now().astimezone()
    if local.date() == now.date():
        return f"{local:%H:%M:%S}"
    return f"{local:%b %d %H:%M}" if abs(local - now).days < 180 else f"{local:%Y-%m-%d %H:%M}"


def _one_line(value: object) -> str:
    text = " ".join(as_text(value).split())
    return printable(text if len(text) <= _CELL_LIMIT else text[: _CELL_LIMIT - 3] + "...")


def print_fields(fields: Iterable[tuple[str, object]], indent: int = 0) -> None:
    """Labels and whole values, one under another. Those with no value are left out."""
    shown = [(label, text) for label, value in fields if (text := as_text(value))]
    width = max((len(label) for label, _ in shown), default=0) + 2
    for label, text in shown:
        lines = text.strip("\r\n").replace("\n", "\n" + " " * (indent + width))
        say(f"{'':{indent}}{label:{width}}{lines}")
