"""When a job is due: its schedule in its zone, inside its windows, under its `missed` policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple

from pgtick.schedule import clock
from pgtick.schedule.clock import DAWN, EPOCH, MICROSECOND, NEVER, to_instant, to_micros
from pgtick.schedule.grammar import After, Cron, Interval, Once, Schedule, parse
from pgtick.schedule.series import CronSeries, Grid, cron_series
from pgtick.schedule.windows import Windows, daily_hours

# A brief hiccup is not downtime: under every policy, all due times younger than this run.
HICCUP = timedelta(seconds=1)
# How late the latest due time may be, and still run, under the policy `skip`.
SKIP_TOLERANCE = timedelta(seconds=5)
# How many due times run under the policy `all`.
MAX_CATCH_UP = 1000
# A schedule that misses this many openings of its window in a row (ten years' worth, or more) is
# taken never to meet it.
_MAX_OPENINGS = 3660


class Stretch(NamedTuple):
    """Consecutive due times."""

    first: datetime
    last: datetime
    count: int  # type: ignore[assignment]  # hides tuple.count


class CatchUp(NamedTuple):
    runs: tuple[datetime, ...]
    missed: Stretch | None
    next: datetime | None


@dataclass(frozen=True)
class Timing:
    """All that decides a job's due times. A bad schedule or zone raises ScheduleError on use."""

    schedule: str | None = None  # None is a manual job, which is never due
    timezone: str = "UTC"
    day_rule: str = "either"
    since: datetime = EPOCH  # when the job was created or resumed
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    window_start: time | None = None
    window_end: time | None = None
    excluded_dates: frozenset[date] = frozenset()
    missed: str = "latest"
    missed_grace: timedelta = timedelta(hours=1)

    @cached_property
    def parsed(self) -> Schedule | None:
        return None if self.schedule is None else parse(self.schedule, self.day_rule)

    def first(self) -> datetime | None:
        """The first due time. That of `@at` may lie before `since`."""
        match self.parsed:
            case Once(at=datetime() as at):
                instant = self._resolve(at)
                return to_instant(instant) if self._windows.opens_at(instant) == instant else None
            case Once() | After() | Interval(from_start=True):
                return self.opens_at(self.since)
        return _instant_or_none(self._next_from(self._since))

    def next_after(self, instant: datetime) -> datetime | None:
        """The next due time of a schedule that the clock repeats; None for any other."""
        if self._series is None:
            return None
        if (first := self._first_off_grid) and instant < first:
            return first
        return _instant_or_none(self._next_from(max(to_micros(instant) + 1, self._since)))

    def after_run(self, finished_at: datetime) -> datetime | None:
        """The due time that the end of a run sets, which only `@after` has."""
        if isinstance(self.parsed, After):
            return self.opens_at(finished_at + self.parsed.gap)
        return None

    def opens_at(self, instant: datetime) -> datetime | None:
        """The earliest instant inside the windows, at or after this one."""
        return _instant_or_none(self._windows.opens_at(to_micros(instant)))

    def closes_at(self, instant: datetime) -> datetime | None:
        """The last instant of the window that holds this one, or None if it never closes.

        An instant outside the windows is given back: its time is up.
        """
        start = to_micros(instant)
        end = self._windows.open_until(start)
        return None if end >= NEVER else to_instant(max(start, end - 1))

    def between(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The due times from `start` to `end`, both included, even those before `since`."""
        if isinstance(self.parsed, Once) and (only := self.first()) and start <= only <= end:
            yield only
        yield from map(to_instant, self._walk(to_micros(start), to_micros(end) + 1))

    def count_between(self, start: datetime, end: datetime) -> int:
        """How many due times `between` gives, without walking through them."""
        if self._series is None:
            return len(list(self.between(start, end)))
        return self._count(to_micros(start), to_micros(end) + 1)

    def catch_up(self, due: datetime, now: datetime) -> CatchUp:
        """Sort the stored due time, and all since then up to `now`, into runs and misses."""
        if self._series is None:
            if self.missed == "skip" and now - due > SKIP_TOLERANCE:
                return CatchUp((), Stretch(due, due, 1), None)
            return CatchUp((due,), None, None)

        following = self.next_after(due)
        if now - due < HICCUP and (following is None or following > now):
            return CatchUp((due,), None, following)

        # `due` is counted apart: a deferred first run, for one, is not on the schedule's grid.
        start, end = max(to_micros(due) + 1, self._since), to_micros(now) + 1
        total = 1 + self._count(start, end)
        misses = total - self._runs_owed(due, now, start, end)
        if misses <= 0:
            runs = (due, *map(to_instant, self._walk(start, end)))
            return CatchUp(runs, None, self.next_after(now))
        last_missed = due if misses == 1 else to_instant(self._nth(misses - 2, start, end))
        runs = tuple(map(to_instant, self._walk(max(start, to_micros(last_missed) + 1), end)))
        return CatchUp(runs, Stretch(due, last_missed, misses), self.next_after(now))

    def _runs_owed(self, due: datetime, now: datetime, start: int, end: int) -> int:
        """How many of the most recent due times run, at most."""
        if self.missed == "all" or now - due < HICCUP:
            return MAX_CATCH_UP
        if fresh := self._count(max(start, end - HICCUP // MICROSECOND), end):
            return fresh
        grace = SKIP_TOLERANCE if self.missed == "skip" else self.missed_grace
        if now - due <= grace:
            return 1
        return min(1, self._count(max(start, end - 1 - grace // MICROSECOND), end))

    # From here on, instants are microseconds and ranges leave out their end.

    def _next_from(self, start: int) -> int | None:
        if self._series is None:
            return None
        for _ in range(_MAX_OPENINGS):
            candidate = self._series.next_from(max(start, self._windows.start))
            opening = self._windows.opens_at(candidate)
            if opening is None or opening == candidate:
                return opening
            start = opening
        return None

    def _walk(self, start: int, end: int) -> Iterator[int]:
        while start < end and (found := self._next_from(start)) is not None and found < end:
            yield found
            start = found + 1

    def _count(self, start: int, end: int) -> int:
        if (series := self._series) is None:
            return 0
        return sum(series.count_in(*part) for part in self._windows.open_ranges(start, end))

    def _nth(self, index: int, start: int, end: int) -> int:
        """The due time with `index` others before it in the range, found by halving."""
        while index:
            middle = (start + end) // 2
            before = self._count(start, middle)
            if before > index:
                end = middle
            else:
                start, index = middle, index - before
        return next(self._walk(start, end))

    def _resolve(self, at: datetime) -> int:
        """Read a time without an offset as cron reads a fixed time."""
        if at.tzinfo:
            return to_micros(at)
        zone = self._windows.zone
        instant = to_micros(at.replace(tzinfo=zone))
        in_gap = instant > to_micros(at.replace(tzinfo=zone, fold=1))
        return clock.era_at(zone, instant).changed_at if in_gap else instant

    @cached_property
    def _since(self) -> int:
        return to_micros(self.since)

    @cached_property
    def _first_off_grid(self) -> datetime | None:
        from_start = isinstance(self.parsed, Interval) and self.parsed.from_start
        return self.first() if from_start else None

    @cached_property
    def _series(self) -> Grid | CronSeries | None:
        match self.parsed:
            case Interval(length, from_start):
                return Grid(self._since if from_start else 0, length // MICROSECOND)
            case Cron() as cron:
                return cron_series(cron, clock.zone(self.timezone))
        return None

    @cached_property
    def _windows(self) -> Windows:
        return Windows(
            clock.zone(self.timezone),
            max(DAWN, to_micros(self.starts_at)) if self.starts_at else DAWN,
            min(NEVER, to_micros(self.ends_at) + 1) if self.ends_at else NEVER,
            daily_hours(_time_of_day(self.window_start), _time_of_day(self.window_end)),
            frozenset(map(clock.to_day, self.excluded_dates)),
        )


def _time_of_day(moment: time | None) -> int | None:
    return None if moment is None else to_micros(datetime.combine(EPOCH, moment, EPOCH.tzinfo))


def _instant_or_none(micros: int | None) -> datetime | None:
    return None if micros is None else to_instant(micros)
