"""The schedule grammar as data, read by the Python parser and rendered into the SQL check.

Patterns keep to what Python and PostgreSQL read alike: ASCII, explicit classes, no flags. Each
must match the whole of a text that was made lower-case and then put through TIDYING.
"""

from collections.abc import Iterable
from typing import NamedTuple

MAX_LENGTH = 1000
SHOWN_LENGTH = 40  # of a text that is too long to repeat

TIDYING = ((r"(?:^|[ \t\r\n\f\v])#[^\n]*", " "), (r"[ \t\r\n\f\v]+", " "))


def any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def _numbers(low: int, high: int) -> str:
    """Match the numbers from `low` (0 or 1) to `high` (under 100), with any leading zeros."""
    tens, units = divmod(high, 10)
    if not tens:
        return f"0*[{low}-{units}]"
    whole_tens = [f"[1-{tens - 1}][0-9]"] if tens > 1 else []
    return "0*" + any_of([f"[{low}-9]", *whole_tens, f"{tens}[0-{units}]"])


class Field(NamedTuple):
    """One of cron's five fields."""

    name: str
    low: int
    high: int
    cycle: int  # how many distinct values it has: weekdays 0 and 7 are one
    names: tuple[str, ...] = ()
    special: str = ""  # further forms of an item; VALUE stands for a value

    @property
    def value(self) -> str:
        names = [f"{name[:3]}(?:{name[3:]})?" if name[3:] else name for name in self.names]
        return any_of([_numbers(self.low, self.high), *names])

    @property
    def item(self) -> str:
        """The pattern for one item of the field's comma-separated list."""
        plain = f"(?:[*]|VALUE(?:-VALUE)?)(?:/{_numbers(1, self.high)})?"
        return any_of(filter(None, [plain, self.special])).replace("VALUE", self.value)


MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")

MINUTE = Field("minute", 0, 59, 60)
HOUR = Field("hour", 0, 23, 24)
DAY = Field("day of the month", 1, 31, 31, special="[l$]")
MONTH = Field("month", 1, 12, 12, MONTH_NAMES)
WEEKDAY = Field("weekday", 0, 7, 7, WEEKDAY_NAMES, special="VALUE(?:l|#[1-5l])")
FIELDS = (MINUTE, HOUR, DAY, MONTH, WEEKDAY)


def five_fields(fields: Iterable[Field]) -> str:
    return " ".join(f"{field.item}(?:,{field.item})*" for field in fields)


CRON = five_fields(FIELDS)

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
REBOOT = ("@reboot", "@restart")
ONCE = "@once"
WORDS = (*MACROS, *REBOOT, ONCE)

# Intervals. Lengths are in microseconds; months and years are as long as PostgreSQL takes them.
_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_YEAR = 36_525 * _DAY // 100


def _spellings(lengths: dict[str, int]) -> dict[str, int]:
    return {word: length for words, length in lengths.items() for word in words.split()}


_EXACT_UNITS = _spellings(
    {
        "us usec usecs microsecond microseconds": 1,
        "ms msec msecs millisecond milliseconds": 1000,
        "s sec secs second seconds": _SECOND,
        "m min mins minute minutes": 60 * _SECOND,
        "h hr hrs hour hours": 3600 * _SECOND,
        "d day days": _DAY,
        "w week weeks": 7 * _DAY,
    }
)
_ROUGH_UNITS = _spellings({"mon mons month months": 30 * _DAY, "y yr yrs year years": _YEAR})
UNITS = {**_EXACT_UNITS, **_ROUGH_UNITS, "": _SECOND}

MIN_INTERVAL = 10_000
MAX_INTERVAL = 10 * _YEAR

_NUMBER = "(?:[0-9]+(?:[.][0-9]+)?|[.][0-9]+)"
_CLOCK = "[0-9]+:[0-5]?[0-9](?::[0-5]?[0-9](?:[.][0-9]+)?)?"
_ISO_DURATION = f"p(?:{_NUMBER}[dw]|(?:{_NUMBER}d)?t(?:{_NUMBER}[hms])+)"


def _terms(units: Iterable[str]) -> str:
    term = f"{_NUMBER} ?{any_of(units)}"
    return f"{term}(?:,? ?{term})*"


_ANY_TERMS = _terms([*_EXACT_UNITS, *_ROUGH_UNITS])
_DURATION = any_of([f"{_ANY_TERMS}(?: {_CLOCK})?", _CLOCK, _NUMBER, _ISO_DURATION])

# A bare "1 month" or "09:00" probably does not mean a fixed length, so it is not an interval.
INTERVAL = any_of([_terms(_EXACT_UNITS), f"@(?:every|after) {_DURATION}"])
# These turn every spelling of a length into TERMs, whose sum it is.
INTERVAL_REWRITES = (("([0-9]+):([0-9]+):?([0-9.]*)", r"\1h\2m0\3s"), ("dt", "d"))
TERM = f"({_NUMBER}) ?([a-z]*)"

# Only the calendar can tell whether a month has the day that this lets through.
AT = (
    "@at (?:19[7-9][0-9]|2[0-9][0-9][0-9])-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
    "(?:[t ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:[.][0-9]+)?)?"
    "(?: ?(?:z|utc|[+-](?:0[0-9]|1[0-5])(?::?[0-5][0-9])?))?)?"
)
