"""Writes a query's result for people to read."""

import csv
import io
import re
from collections.abc import Sequence

from pgtick.steps.context import StepResult

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_WIDEST = 80
"""A longer value sticks out, so that it does not pad every other row to its length."""


def as_text(result: StepResult) -> str:
    table: list[Sequence[str | None]] = [result.columns, *result.rows]
    lines = [[" ".join((value or "").splitlines()) for value in row] for row in table]
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(*lines, strict=True)]
    header, *rows = [" | ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    rule = "-+-".join("-" * width for width in widths)
    return "\n".join([header, rule, *rows, f"({len(rows)} {'row' if len(rows) == 1 else 'rows'})"])


def as_csv(result: StepResult) -> bytes:
    """CSV in which a spreadsheet finds no formula. The byte order mark tells it the encoding."""
    text = io.StringIO()
    # Quoted throughout, for spreadsheets that split at semicolons as well.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_inert, result.columns))
    writer.writerows(map(_inert, row) for row in result.rows)
    return text.getvalue().encode("utf-8-sig")


def _inert(value: str | None) -> str:
    if value and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value or ""
