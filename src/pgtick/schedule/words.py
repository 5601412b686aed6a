"""Say a schedule in words."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise

from pgtick.schedule.grammar import LAST, After, Cron, Interval, Once, Reboot, Schedule
from pgtick.schedule.syntax import MONTH_NAMES, WEEKDAY_NAMES

_UNITS = {
    "day": timedelta(days=1),
    "hour": timedelta(hours=1),
    "minute": timedelta(minutes=1),
    "second": timedelta(seconds=1),
    "millisecond": timedelta(milliseconds=1),
    "microsecond": timedelta(microseconds=1),
}
_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}
_MOST_TIMES_LISTED = 6


def describe(schedule: Schedule) -> str:
    """A lower-case phrase, such as "weekdays at 08:00"."""
    match schedule:
        case Cron():
            return _cron(schedule)
        case Interval(length, from_start):
            every = f"every {_length(length)}"
            if every.count(" ") == 2:
                every = every.replace(" 1 ", " ")
            return f"at once, then {every}" if from_start else every
        case After(gap):
            return f"at once, then {f'{_length(gap)} after' if gap else 'as soon as'} each run ends"
        case Reboot():
            return "each time the database server starts"
        case Once(at):
            return f"once, on {_instant(at)}" if at else "once, as soon as possible"


def _length(length: timedelta) -> str:
    """In one unit if the number stays small, as "90 seconds" does; otherwise in several."""
    parts, rest = [], length
    for name, unit in _UNITS.items():
        if not length % unit and length // unit < (100 if unit >= _UNITS["second"] else 2000):
            return _amount(length // unit, name)
        count, rest = divmod(rest, unit)
        if count:
            parts.append(_amount(count, name))
    return " ".join(parts)


def _amount(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"


def _instant(at: datetime) -> str:
    clock = at.time().isoformat("auto" if at.second or at.microsecond else "minutes")
    return f"{at.day} {_month(at.month)} {at.year} at {clock} {at.tzname() or ''}".rstrip()


def _cron(cron: Cron) -> str:
    days, times = _days(cron), _times(sorted(cron.minutes), sorted(cron.hours))
    if times.startswith("at "):
        return f"{days} {times}"
    return times if days == "every day" else f"{days}, {times}"


def _times(minutes: list[int], hours: list[int]) -> str:
    """Either "at" some times of day or "every" so often."""
    minute_step, hour_step = _step(minutes), _step(hours)
    all_hour = len(minutes) * minute_step == 60 and minutes[0] == 0
    marks = _ranges(minutes, ":{:02}".format)
    cadence = _every(minute_step, "minute")

    if len(hours) == 24:
        if all_hour:
            return cadence
        if minute_step and len(minutes) > 4:
            return f"{cadence} from :{minutes[0]:02} to :{minutes[-1]:02} of each hour"
        return f"every hour at {marks}"
    if len(hours) > 2 and len(hours) * hour_step == 24 and hours[0] == 0 and len(minutes) == 1:
        return f"{_every(hour_step, 'hour')} at {marks}"
    if len(hours) * len(minutes) <= _MOST_TIMES_LISTED:
        return "at " + ", ".join(f"{hour:02}:{minute:02}" for hour in hours for minute in minutes)

    def from_to(first: int, last: int) -> str:
        return f"from {first:02}:{minutes[0]:02} to {last:02}:{minutes[-1]:02}"

    blocks = _runs(hours)
    if len(blocks) > 1 and hours[0] == 0 and hours[-1] == 23:  # one block crosses midnight
        blocks = [*blocks[1:-1], blocks[-1] + blocks[0]]
    spans = " and ".join(from_to(block[0], block[-1]) for block in blocks)
    if len(minutes) * minute_step == 60 and len(blocks) <= 3:
        return f"{cadence} {spans}"
    if len(minutes) == 1 and hour_step:
        return f"{_every(hour_step, 'hour')} {from_to(hours[0], hours[-1])}"
    if len(minutes) == 1 and all(len(block) > 1 for block in blocks):
        return f"every hour {spans}"
    in_hours = f"{'hour' if len(hours) == 1 else 'hours'} {_ranges(hours, '{:02}'.format)}"
    return f"{cadence} in {in_hours}" if all_hour else f"at {marks} in {in_hours}"


def _days(cron: Cron) -> str:
    months = _ranges(sorted(cron.months), _month) if len(cron.months) < 12 else ""
    of_months, in_months = f" of {months or 'each month'}", f" in {months}" if months else ""
    any_date, any_weekday = len(cron.days - {LAST}) == 31, len(cron.weekdays) == 7
    if (any_date or any_weekday) if cron.either_day else (any_date and any_weekday):
        return f"every day{in_months}"

    dates = _dates(cron.days) + of_months
    if any_weekday:
        return dates
    weekly = _weekdays(cron.weekdays)
    nths = ", ".join(
        f"the {_NTH[nth]} {WEEKDAY_NAMES[weekday].title()}"
        for weekday, nth in sorted(cron.nth_weekdays, key=lambda pair: (pair[1] % 7, pair[0]))
    )
    weekdays = " and ".join(
        filter(None, [weekly and weekly + in_months, nths and nths + of_months])
    )
    if any_date:
        return weekdays
    if cron.either_day:
        return f"{dates} and {weekdays}"
    return f"{dates}, only on {' and '.join(filter(None, [weekly, nths]))},"


def _dates(days: frozenset[int]) -> str:
    numbers = sorted(days - {LAST})
    parts = []
    if len(numbers) > 4 and (step := _step(numbers)) > 1:
        first, last = _ordinal(numbers[0]), _ordinal(numbers[-1])
        parts.append(f"every {_ordinal(step)} day from the {first} to the {last}")
    elif numbers:
        parts.append(f"the {_ranges(numbers, _ordinal)}")
    if LAST in days:
        parts.append("the last day")
    return " and ".join(parts)


def _weekdays(weekdays: frozenset[int]) -> str:
    if weekdays == {1, 2, 3, 4, 5}:
        return "weekdays"
    from_monday = sorted(weekday or 7 for weekday in weekdays)
    return ", ".join(f"{WEEKDAY_NAMES[weekday % 7].title()}s" for weekday in from_monday)


def _month(number: int) -> str:
    return MONTH_NAMES[number - 1].title()


def _ordinal(number: int) -> str:
    suffix = "th" if 11 <= number <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def _every(step: int, unit: str) -> str:
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _step(values: Sequence[int]) -> int:
    """The distance between neighbours if it is always the same, or else 0."""
    steps = {after - before for before, after in pairwise(values)}
    return steps.pop() if len(steps) == 1 else 0


def _runs(values: Iterable[int]) -> list[list[int]]:
    """Split sorted numbers wherever one is left out."""
    groups = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def _ranges(values: Iterable[int], name: Callable[[int], str]) -> str:
    return ", ".join(
        f"{name(run[0])} to {name(run[-1])}" if len(run) > 2 else ", ".join(map(name, run))
        for run in _runs(values)
    )
