"""The instants at which a repeating schedule fires, before any window is applied.

Instants are microseconds (see `clock`). A series can find its next instant and count those in a
range without visiting each one.
"""

from bisect import bisect_left
from calendar import monthrange
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pgtick.schedule.clock import DAY, HOUR, MINUTE, NEVER, era_at, to_date
from pgtick.schedule.grammar import LAST, Cron

# The longest wait for a date that does come: 29 February on a given weekday, across 2100.
_LONGEST_WAIT_DAYS = 41 * 366


class Grid(NamedTuple):
    """Every `step`, before and after `anchor`."""

    anchor: int
    step: int

    def next_from(self, start: int) -> int:
        return start + (self.anchor - start) % self.step

    def count_in(self, start: int, end: int) -> int:
        return (self.anchor - start) // self.step - (self.anchor - end) // self.step


class CronSeries:
    """A cron schedule in one zone.

    Within an era, wall time is real time plus a constant. So each question is put to the wall
    clock an era at a time, and daylight saving matters only where an era begins.
    """

    def __init__(self, cron: Cron, zone: ZoneInfo) -> None:
        self._cron = cron
        self._zone = zone
        self._times = sorted(h * HOUR + m * MINUTE for h in cron.hours for m in cron.minutes)

    def next_from(self, start: int) -> int:
        """The first instant at or after `start`, or NEVER."""
        while start < NEVER:
            wall, offset, era_end = self._wall_at(start)
            found = self._next_wall(wall)
            if found is None:
                break
            if found - offset < era_end:
                return max(start, found - offset)
            start = era_end
        return NEVER

    def count_in(self, start: int, end: int) -> int:
        """How many instants there are from `start` up to, but without, `end`."""
        count = 0
        while start < end:
            wall, offset, era_end = self._wall_at(start)
            if wall < start + offset:
                # All that the clocks skipped fires as one, along with the time they jumped to.
                count += min(1, self._count_wall(wall, start + offset + 1))
                wall = start + offset + 1
            start = min(end, era_end)
            count += self._count_wall(wall, start + offset)
        return count

    def _wall_at(self, instant: int) -> tuple[int, int, int]:
        """The earliest wall time that is still to fire, with the era's offset and end."""
        end, offset, changed_at, offset_before = era_at(self._zone, instant)
        wall = instant + offset
        if self._cron.fixed_time:
            # Take up where the old clock stopped: this covers a gap and leaves out a repeat.
            stopped = changed_at + offset_before
            if instant == changed_at or wall < stopped:
                wall = stopped
        return wall, offset, end

    def _next_wall(self, wall: int) -> int | None:
        today, time = divmod(wall, DAY)
        index = bisect_left(self._times, time)
        if index < len(self._times) and self._fires_on(today):
            return today * DAY + self._times[index]
        day = today + 1
        while day < today + _LONGEST_WAIT_DAYS:
            if self._fires_on(day):
                return day * DAY + self._times[0]
            month, of_month, length = _calendar(day)
            day += 1 if month in self._cron.months else length - of_month + 1
        return None

    def _count_wall(self, start: int, end: int) -> int:
        if end <= start:
            return 0
        times = self._times
        return sum(
            bisect_left(times, end - day * DAY) - bisect_left(times, start - day * DAY)
            for day in range(start // DAY, end // DAY + 1)
            if self._fires_on(day)
        )

    def _fires_on(self, day: int) -> bool:
        cron = self._cron
        month, of_month, length = _calendar(day)
        if month not in cron.months:
            return False
        weekday = (day + 4) % 7  # the epoch was a Thursday
        by_date = of_month in cron.days or (of_month == length and LAST in cron.days)
        by_weekday = (
            weekday in cron.weekdays
            or (weekday, (of_month + 6) // 7) in cron.nth_weekdays
            or (of_month + 7 > length and (weekday, LAST) in cron.nth_weekdays)
        )
        return (by_date or by_weekday) if cron.either_day else (by_date and by_weekday)


@lru_cache(maxsize=16_384)
def _calendar(day: int) -> tuple[int, int, int]:
    """A day's month, its number in that month, and the month's length."""
    date = to_date(day)
    return date.month, date.day, monthrange(date.year, date.month)[1]


cron_series = lru_cache(maxsize=4096)(CronSeries)
