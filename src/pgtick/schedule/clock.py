"""Time zones, and instants as whole microseconds since the Unix epoch.

A *wall* time is such a count plus the zone's offset, so that dividing by DAY gives the local date
and time of day. Zones come from the tzdata package, never the host, so that all nodes agree.
"""

from bisect import bisect_left
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import tzdata  # type: ignore[import-untyped]

from pgtick.schedule.grammar import ScheduleError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_EPOCH_ORDINAL = EPOCH.toordinal()


def to_micros(instant: datetime) -> int:
    return (instant - EPOCH) // MICROSECOND


def to_instant(micros: int) -> datetime:
    return EPOCH + MICROSECOND * micros


def to_day(day: date) -> int:
    return day.toordinal() - _EPOCH_ORDINAL


def to_date(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


# Nothing is due outside these, which keeps every search inside the years that Python can hold.
DAWN = to_day(date(100, 1, 1)) * DAY
NEVER = to_day(date(9900, 1, 1)) * DAY

_TZDATA = Path(tzdata.__file__).parent


@cache
def zone_names() -> tuple[str, ...]:
    return tuple(sorted((_TZDATA / "zones").read_text(encoding="ascii").split()))


@lru_cache(maxsize=1024)
def zone(name: str) -> ZoneInfo:
    """Find a zone by its IANA name, in any case, as PostgreSQL does."""
    key = next((known for known in zone_names() if known.lower() == name.lower()), None)
    if key is None:
        raise ScheduleError(
            f"unknown time zone: {name}", "Use a name such as Europe/Berlin or UTC."
        )
    with (_TZDATA / "zoneinfo" / key).open("rb") as file:
        return ZoneInfo.from_file(file, key=key)


class Era(NamedTuple):
    """A stretch of time in which a zone's offset stays the same."""

    end: int  # excluded; the next era may have the same offset
    offset: int
    changed_at: int  # when the clocks changed to this offset, if that was recent enough to matter
    offset_before: int


_BLOCK = 128 * DAY


def era_at(zone: ZoneInfo, instant: int) -> Era:
    for era in _eras(zone, instant // _BLOCK):
        if instant < era.end:
            break
    return era


@lru_cache(maxsize=16_384)
def _eras(zone: ZoneInfo, block: int) -> list[Era]:
    """Find the changes of offset in one block of time, which zoneinfo does not list."""

    def offset_at(instant: int) -> int:
        local = datetime.fromtimestamp(instant // SECOND, zone)
        return (local.utcoffset() or timedelta()) // MICROSECOND

    # Begin early, since an hour that is repeated may reach into this block from the one before.
    start, end = block * _BLOCK - 2 * DAY, (block + 1) * _BLOCK
    offset = before = offset_at(start)
    eras, changed_at = [], start
    for day in range(start, end, DAY):
        if (new := offset_at(day + DAY)) != offset:
            seconds = range(day, day + DAY, SECOND)
            change = day + SECOND * bisect_left(seconds, True, key=lambda s: offset_at(s) == new)
            eras.append(Era(change, offset, changed_at, before))
            changed_at, before, offset = change, offset, new
    return [*eras, Era(end, offset, changed_at, before)]
