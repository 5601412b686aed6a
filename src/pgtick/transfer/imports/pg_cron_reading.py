"""What pg_cron makes of a schedule, mistakes included, so that an import can say what changes."""

import re

from pgtick.schedule import syntax
from pgtick.schedule.grammar import Cron, ScheduleError, parse
from pgtick.schedule.syntax import FIELDS, Field

_VALUE = r"(?:[0-9]+|[a-z]{3})(?![a-z0-9])"
_STEP = r"(?:/[0-9]+(?![a-z0-9])|(?!/))"
_ITEM = rf"(?:\*{_STEP}|{_VALUE}-{_VALUE}{_STEP}|{_VALUE}(?![-/]))"
# A field ends at the first character that pg_cron does not expect.
_FIELD = re.compile(rf"\$$|{_ITEM}(?:,{_ITEM})*+(?!,)")
_LEADING_COMMENTS = re.compile(r"(?:\s*+#.*)*+\s*")


def as_read(text: str, version: tuple[int, ...], day_rule: str = "either") -> str | None:
    """A schedule that says in pgtick's grammar when pg_cron runs the job; None if it never does."""
    if seconds := re.fullmatch(r"(?ai)\s*([0-9]{1,20})\s*second(s\s*)?", text):
        count = int(seconds[1]) % 2**32
        return f"{count} seconds" if version >= (1, 5) and 0 < count < 60 else None
    words = re.split(r"[ \t\n]+", _LEADING_COMMENTS.sub("", text, count=1))
    if words[0].startswith("@"):
        lost = ("@yearly", "@annually") if version >= (1, 6) else ()
        return words[0] if words[0] in {*syntax.MACROS, *syntax.REBOOT} - {*lost} else None
    matches = [_FIELD.match(word.lower()) for word in words[:5]]
    fields = [match[0] for match in matches if match]
    try:
        cron = parse(" ".join(fields), day_rule)
    except ScheduleError:
        return None
    if not isinstance(cron, Cron):
        return None

    minute, hour, day, month, weekday = (
        ",".join(part for item in items.split(",") for part in _selected(field, item, version))
        for field, items in zip(FIELDS, fields, strict=True)
    )
    if cron.either_day and bool(day) != bool(weekday):
        day, weekday = day or "*", weekday or "*"
    selected = [minute, hour, day, month, weekday]
    return " ".join(selected) if all(selected) else None


def _selected(field: Field, item: str, version: tuple[int, ...]) -> list[str]:
    """The item, unless it is a backwards range."""
    span, _, step = item.partition("/")
    if "-" not in span:
        return [item]
    first, last = (_index(field, word) for word in span.split("-"))
    if first <= last:
        return [item]
    # 1.6 sets bits a byte at a time: from the first to its byte's end, and likewise up to the last.
    if version < (1, 6) or int(step or 1) > 1 or first // 8 == last // 8:
        return []
    ranges = [(first, min(first | 7, field.high - field.low)), (last & ~7, last)]
    return [f"{start + field.low}-{end + field.low}" for start, end in ranges]


def _index(field: Field, word: str) -> int:
    if word.isdigit():
        return int(word) - field.low
    return [name[:3] for name in field.names].index(word)
