"""Compare Timing with a walk over every minute, around real changes of the clocks."""

import random
from calendar import monthrange
from datetime import UTC, datetime, time, timedelta

import pytest

from pgtick.schedule.clock import EPOCH, zone
from pgtick.schedule.grammar import LAST, Cron
from pgtick.schedule.timing import CatchUp, Stretch, Timing

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("UTC", "2024-02-29"),
    ("America/New_York", "2021-03-14"),
    ("America/New_York", "2021-11-07"),
    ("Europe/Berlin", "2024-03-31"),
    ("Europe/Berlin", "2021-10-31"),
    ("Europe/Dublin", "2022-10-30"),  # its winter is the exception, in tzdata
    ("Australia/Lord_Howe", "2023-04-01"),  # by half an hour
    ("Australia/Lord_Howe", "2023-09-30"),
    ("America/Santiago", "2022-04-03"),  # at midnight
    ("America/Santiago", "2022-09-11"),
    ("America/St_Johns", "2006-10-29"),  # back across midnight
    ("Antarctica/Troll", "2020-10-25"),  # by two hours
    ("Pacific/Apia", "2011-12-30"),  # a whole day skipped
    ("Pacific/Kwajalein", "1969-09-30"),  # 23 hours repeated
]


def matches(cron, wall):
    if wall.minute not in cron.minutes or wall.hour not in cron.hours:
        return False
    weekday, length = wall.isoweekday() % 7, monthrange(wall.year, wall.month)[1]
    alike = [day for day in range(1, length + 1) if (day - wall.day) % 7 == 0]
    by_date = wall.day in {length if day == LAST else day for day in cron.days}
    by_weekday = weekday in cron.weekdays or any(
        day == weekday and [wall.day] == (alike[-1:] if nth == LAST else alike[nth - 1 : nth])
        for day, nth in cron.nth_weekdays
    )
    return wall.month in cron.months and (any if cron.either_day else all)([by_date, by_weekday])


def is_open(timing, instant, wall):
    after = timing.window_start is None or wall.time() >= timing.window_start
    before = timing.window_end is None or wall.time() <= timing.window_end
    overnight = None not in (timing.window_start, timing.window_end) and (
        timing.window_start > timing.window_end
    )
    return (
        ((after or before) if overnight else (after and before))
        and wall.date() not in timing.excluded_dates
        and (timing.starts_at or instant) <= instant <= (timing.ends_at or instant)
    )


def walk(timing, minutes):
    schedule, reached = timing.parsed, minutes[0][1] - MINUTE
    for instant, wall in minutes:
        if not isinstance(schedule, Cron):
            fires = not (instant - EPOCH) % schedule.length
        elif schedule.fixed_time:
            fires = False
            while reached < wall:  # each time on the wall clock gets one turn
                reached += MINUTE
                fires |= matches(schedule, reached)
        else:
            fires = matches(schedule, wall)
        if fires and is_open(timing, instant, wall):
            yield instant


def random_timing(rng, zone_name, minutes):
    def sometimes(value):
        return value if rng.random() < 0.25 else None

    def time_of_day():
        return time(rng.choice([0, 1, 2, 3, 12, 23]), rng.choice([0, 15, 30, 59]))

    fields = [
        ["*", "*/20", "0", "30", "0,15,45", "50-10", "0-59"],
        ["*", "*/2", "0", "1", "2", "1-3", "23", "22-2", "0-23"],
        ["*", "*", "*", "*/2", "L", "28-3"],
        ["*", "*", "*", "*", "3-10", "*/2"],
        ["*", "*", "*", "sun", "fri-mon", "0L,6#1,5#5,0#2"],
    ]
    cron = " ".join(map(rng.choice, fields))
    return Timing(
        rng.choice([cron, cron, cron, f"{rng.randint(1, 200)} minutes"]),
        zone_name,
        rng.choice(["either", "both"]),
        since=minutes[0][0],
        starts_at=sometimes(rng.choice(minutes[:2000])[0]),
        ends_at=sometimes(rng.choice(minutes[-2000:])[0]),
        window_start=sometimes(time_of_day()),
        window_end=sometimes(time_of_day()),
        excluded_dates=frozenset(sometimes([rng.choice(minutes)[1].date()]) or []),
        missed=rng.choice(["latest", "all", "skip"]),
    )


def catch_up_by_hand(timing, times, now):
    late = now - times[-1]
    grace = {"latest": timedelta(hours=1), "skip": timedelta(seconds=5)}.get(timing.missed)
    misses = times[:-1000] if grace is None else times[:-1] if late <= grace else times
    stretch = Stretch(misses[0], misses[-1], len(misses)) if misses else None
    return CatchUp(tuple(times[len(misses) :]), stretch, timing.next_after(now))


@pytest.mark.parametrize(("zone_name", "day"), CHANGES)
def test_timing_agrees_with_the_walk(zone_name, day):
    rng = random.Random(zone_name + day)
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
    instants = [start + MINUTE * n for n in range(3 * 1440)]
    minutes = [(t, t.astimezone(zone(zone_name)).replace(tzinfo=None)) for t in instants]
    end = instants[-1]

    for _ in range(20):
        timing = random_timing(rng, zone_name, minutes)
        due = list(walk(timing, minutes))
        assert list(timing.between(start, end)) == due, timing

        for index in rng.sample(range(len(minutes)), 5):
            now = instants[index] + timedelta(seconds=rng.choice([0, 3, 40]))
            if later := [instant for instant in due if instant > now]:
                assert timing.next_after(now) == later[0], (timing, now)
            if past := [instant for instant in due if instant <= now]:
                past = past[rng.randrange(len(past)) // 2 :]
                assert timing.catch_up(past[0], now) == catch_up_by_hand(timing, past, now), timing
            if opening := next((m[0] for m in minutes[index:] if is_open(timing, *m)), None):
                assert timing.opens_at(instants[index]) == opening, timing
