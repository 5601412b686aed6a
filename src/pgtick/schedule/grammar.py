"""Read a schedule's text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache

from pgtick.schedule import mistakes, syntax
from pgtick.schedule.syntax import DAY, FIELDS, HOUR, MINUTE, MONTH, WEEKDAY, Field

LAST = -1  # as a day of the month, or as which of a month's Mondays (or other weekdays)


class ScheduleError(ValueError):
    """A schedule or time zone that cannot be used, with the likely fix."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Cron:
    """Five fields, read on the wall clock of the job's zone."""

    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]  # may hold LAST
    months: frozenset[int]
    weekdays: frozenset[int]  # 0 is Sunday
    nth_weekdays: frozenset[tuple[int, int]]  # (weekday, 1 to 5 or LAST)
    either_day: bool  # the day of the month or the weekday is enough; otherwise both must match
    fixed_time: bool  # it fires once when the clocks skip or repeat its time


@dataclass(frozen=True)
class Interval:
    """A fixed grid, counted from the Unix epoch or (`@every`) from the job's start."""

    length: timedelta
    from_start: bool = False


@dataclass(frozen=True)
class After:
    """At once, then `gap` after each run ends."""

    gap: timedelta


@dataclass(frozen=True)
class Reboot:
    """Once for each start of the database server."""


@dataclass(frozen=True)
class Once:
    """At `at`, which is in the job's zone if it is naive; without one, at the job's start."""

    at: datetime | None = None


Schedule = Cron | Interval | After | Reboot | Once


@lru_cache(maxsize=16_384)
def parse(text: str, day_rule: str = "either") -> Schedule:
    """Read a schedule. With `day_rule` "both", the day and the weekday must always both match."""
    if day_rule not in ("either", "both"):
        raise ScheduleError(f"invalid day rule: {day_rule}", 'Use "either" or "both".')
    if len(text) > syntax.MAX_LENGTH:
        raise _invalid(text[: syntax.SHOWN_LENGTH] + "...", *mistakes.TOO_LONG)
    tidy = _tidy(text)
    tidy = syntax.MACROS.get(tidy, tidy)
    if tidy in syntax.REBOOT:
        return Reboot()
    if tidy == syntax.ONCE:
        return Once()
    if re.fullmatch(syntax.CRON, tidy):
        return _read_cron(tidy, day_rule)
    if re.fullmatch(syntax.INTERVAL, tidy):
        return _read_interval(text, tidy)
    if re.fullmatch(syntax.AT, tidy):
        return _read_instant(text, tidy)
    raise _invalid(text, *_diagnose(tidy))


def _tidy(text: str) -> str:
    # Only ASCII changes case, as in SQL: Unicode would turn a Kelvin sign into a "k".
    lower = re.sub("[A-Z]+", lambda capitals: capitals[0].lower(), text)
    return _rewrite(lower, syntax.TIDYING).strip(" ")


def _rewrite(text: str, rewrites: Iterable[tuple[str, str]]) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text


def _invalid(text: str, problem: str, hint: str) -> ScheduleError:
    return ScheduleError(f"invalid schedule: {text} ({problem})", hint)


def _diagnose(tidy: str) -> mistakes.Refusal:
    if refusal := _first_mistake(mistakes.IN_TEXT, tidy):
        return refusal
    return next(
        refusal
        for field, items in zip(FIELDS, tidy.split(" "), strict=True)
        for item in items.split(",")
        if not re.fullmatch(field.item, item)
        and (refusal := _first_mistake(mistakes.in_item(field), item))
    )


def _first_mistake(known: Iterable[mistakes.Mistake], text: str) -> mistakes.Refusal | None:
    for pattern, problem, hint in known:
        if match := re.fullmatch(f"({pattern})", text):
            return mistakes.Refusal(match.expand(problem), match.expand(hint))
    return None


def _read_cron(tidy: str, day_rule: str) -> Cron:
    minute, hour, day, month, weekday = tidy.split(" ")
    weekdays = weekday.split(",")
    nths = [item for item in weekdays if "#" in item or item.endswith("l")]
    return Cron(
        minutes=_values(MINUTE, minute.split(",")),
        hours=_values(HOUR, hour.split(",")),
        days=_values(DAY, day.split(",")),
        months=_values(MONTH, month.split(",")),
        weekdays=_values(WEEKDAY, [item for item in weekdays if item not in nths]),
        nth_weekdays=frozenset(map(_nth_weekday, nths)),
        either_day=day_rule == "either" and "*" not in (day[0], weekday[0]),
        fixed_time="*" not in (minute[0], hour[0]),
    )


def _values(field: Field, items: list[str]) -> frozenset[int]:
    return frozenset(value for item in items for value in _expand(field, item))


def _expand(field: Field, item: str) -> list[int]:
    if item in ("l", "$"):
        return [LAST]
    span, _, step = item.partition("/")
    start, _, end = span.partition("-")
    first = field.low if span == "*" else _value(field, start)
    last = _value(field, end) if end else field.high if span == "*" or step else first
    if last < first:
        last += field.cycle
    values = range(first, last + 1, int(step or 1))
    return [(value - field.low) % field.cycle + field.low for value in values]


def _value(field: Field, word: str) -> int:
    if word.isdigit():
        return int(word)
    return field.low + [name[:3] for name in field.names].index(word[:3])


def _nth_weekday(item: str) -> tuple[int, int]:
    weekday = _value(WEEKDAY, item[:-1].removesuffix("#")) % 7
    return weekday, LAST if item.endswith("l") else int(item[-1])


def _read_interval(text: str, tidy: str) -> Interval | After:
    terms = re.findall(syntax.TERM, _rewrite(tidy, syntax.INTERVAL_REWRITES))
    microseconds = sum(Fraction(number) * syntax.UNITS[unit] for number, unit in terms)
    if microseconds > syntax.MAX_INTERVAL:
        raise _invalid(text, *mistakes.TOO_RARE)
    length = timedelta(microseconds=round(microseconds))
    if tidy.startswith("@after"):
        return After(length)
    if microseconds < syntax.MIN_INTERVAL:
        raise _invalid(text, *mistakes.TOO_OFTEN)
    return Interval(length, from_start=tidy.startswith("@every"))


def _read_instant(text: str, tidy: str) -> Once:
    day, clock = tidy[4:14], tidy[15:].replace(" ", "").replace("utc", "z").upper()
    try:
        return Once(datetime.fromisoformat(f"{day}T{clock or '00:00'}"))
    except ValueError:
        raise _invalid(text, *mistakes.NO_SUCH_DATE) from None


# pg_cron wraps a backwards range correctly only by accident, when it runs from at least the first
# of these values to at most the second, and has no step.
_PG_CRON_WRAPS = {MINUTE: (56, 7), HOUR: (16, 7), DAY: (25, 8), MONTH: (9, 8)}
_PG_CRON_VALUE = "([0-9]+|[a-z]{3})"
_PG_CRON_ITEM = rf"{_PG_CRON_VALUE}|(?:\*|{_PG_CRON_VALUE}-{_PG_CRON_VALUE})(/[0-9]+)?"
_PG_CRON_SECONDS = r"(?ai)\s*0*([1-9]|[1-5][0-9])\s*second(s\s*)?"


def pg_cron_problem(text: str, seconds_supported: bool) -> str | None:
    """Say why the pg_cron extension would refuse or misread a schedule, if it would.

    `seconds_supported` is whether its version has `N seconds`, which came in 1.5.
    """
    try:
        schedule = parse(text)
    except ScheduleError as error:
        return f"{error.message}. {error.hint}"
    tidy = _tidy(text)
    if isinstance(schedule, Interval) and not schedule.from_start:
        if not seconds_supported:
            return "This version of pg_cron has no intervals: use five fields."
        if not re.fullmatch(_PG_CRON_SECONDS, text):
            return 'The only intervals that pg_cron reads are "1 second" to "59 seconds".'
        return None
    if len(text.encode(errors="replace")) >= 1000:
        return "pg_cron reads fewer than 1000 bytes."
    written = _rewrite(text, syntax.TIDYING[:1]).strip()
    if tidy.startswith("@"):
        return _pg_cron_macro_problem(written.split()[0])
    if re.search(r"[\r\n\f\v]", written):
        return "pg_cron needs all five fields on one line."
    for field, items in zip(FIELDS, tidy.split(" "), strict=True):
        for item in items.split(","):
            if items != "$" and (problem := _pg_cron_item_problem(field, item)):
                return f"The {field.name} field, {item}, {problem}."
    return None


def _pg_cron_macro_problem(macro: str) -> str | None:
    if macro.lower() in ("@yearly", "@annually"):
        return f'pg_cron 1.6 accepts {macro.lower()} but never runs it: write "0 0 1 1 *".'
    if macro.lower() not in (*syntax.MACROS, *syntax.REBOOT):
        return f"pg_cron has no {macro}."
    return None if macro.islower() else f'pg_cron needs lower case: write "{macro.lower()}".'


def _pg_cron_item_problem(field: Field, item: str) -> str | None:
    match = re.fullmatch(_PG_CRON_ITEM, item)
    if not match:
        return "is not one pg_cron reads"
    _, start, end, step = match.groups()
    if not start or (first := _value(field, start)) <= (last := _value(field, end)):
        return None
    wraps = _PG_CRON_WRAPS.get(field)
    if wraps and not step and first >= wraps[0] and last <= wraps[1]:
        return None
    return "runs backwards, which pg_cron misreads: split it in two"
