"""When a job may be due: between two instants, in some hours of the day, on most dates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from zoneinfo import ZoneInfo

from pgtick.schedule.clock import DAY, era_at

ALL_DAY = ((0, DAY),)


def daily_hours(first: int | None, last: int | None) -> tuple[tuple[int, int], ...]:
    """The open parts of a day, for a window from `first` to `last`, both included."""
    start, end = first or 0, DAY if last is None else last + 1
    if start < end:
        return ((start, end),)
    return ALL_DAY if start == end else ((0, end), (start, DAY))


@dataclass
class Windows:
    """Instants are microseconds (see `clock`), and every range leaves out its end."""

    zone: ZoneInfo
    start: int
    end: int
    hours: tuple[tuple[int, int], ...]
    excluded_days: frozenset[int]

    def opens_at(self, instant: int) -> int | None:
        """The earliest open instant at or after this one."""
        if self.hours == ALL_DAY and not self.excluded_days:
            return max(instant, self.start) if max(instant, self.start) < self.end else None
        return next((start for start, _ in self.open_ranges(instant, self.end)), None)

    def open_until(self, instant: int) -> int:
        """The earliest closed instant at or after this one."""
        for start, end in self.open_ranges(instant, self.end):
            if start > instant:
                break
            instant = end
        return instant

    def open_ranges(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The open parts of a range, in order. One part may begin where another ends."""
        start, end = max(start, self.start), min(end, self.end)
        while start < end:
            if self.hours == ALL_DAY and start >= self._past_exclusions:
                yield start, end
                return
            era = era_at(self.zone, start)
            stop = min(end, era.end)
            for day in range((start + era.offset) // DAY, (stop + era.offset) // DAY + 1):
                if day not in self.excluded_days:
                    midnight = day * DAY - era.offset
                    for opens, closes in self.hours:
                        part = max(start, midnight + opens), min(stop, midnight + closes)
                        if part[0] < part[1]:
                            yield part
            start = stop

    @cached_property
    def _past_exclusions(self) -> int:
        """An instant that is after every excluded date, in any zone."""
        return (max(self.excluded_days) + 2) * DAY if self.excluded_days else self.start
