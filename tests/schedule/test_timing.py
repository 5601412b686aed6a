from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta

import pytest

from pgtick.schedule.grammar import ScheduleError
from pgtick.schedule.timing import CatchUp, Stretch, Timing

OFFICE_HOURS = {"window_start": time(9), "window_end": time(17)}


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def first_few(timing, count):
    times = [timing.first()]
    while len(times) < count:
        times.append(timing.next_after(times[-1]))
    return times


@pytest.mark.parametrize(
    ("schedule", "zone", "since", "expected"),
    [
        # The clocks skip 02:30, and later repeat it.
        ("30 2 * * *", "Europe/Berlin", "2024-03-30 12:00", ["03-31 01:00", "04-01 00:30"]),
        ("0,30 2,3 * * *", "Europe/Berlin", "2024-03-30 12:00", ["03-31 01:00", "03-31 01:30"]),
        ("30 2 * * *", "Europe/Berlin", "2024-10-26 12:00", ["10-27 00:30", "10-28 01:30"]),
        ("30 * * * *", "Europe/Berlin", "2024-10-27 00:00", ["10-27 00:30", "10-27 01:30"]),
        ("*/30 2 * * *", "Europe/Berlin", "2024-03-30 12:00", ["04-01 00:00", "04-01 00:30"]),
        ("30 23 L * *", "europe/berlin", "2024-03-01 00:00", ["03-31 21:30", "04-30 21:30"]),
        ("0 0 13 * 5", "UTC", "2024-08-10 00:00", ["08-13 00:00", "08-16 00:00"]),
        ("0 0 */2 * 5", "UTC", "2024-08-10 00:00", ["08-23 00:00", "09-13 00:00"]),
        ("0 0 * * 4#5", "UTC", "2024-01-01 00:00", ["02-29 00:00", "05-30 00:00"]),
        ("0 0 * * wedL", "UTC", "2024-01-01 00:00", ["01-31 00:00", "02-28 00:00"]),
        ("90 seconds", "Asia/Kolkata", "2024-01-01 00:00:01", ["01-01 00:01:30", "01-01 00:03"]),
        ("@every 90s", "UTC", "2024-01-01 00:00:01", ["01-01 00:00:01", "01-01 00:01:31"]),
    ],
)
def test_due_times(schedule, zone, since, expected):
    timing = Timing(schedule, zone, since=at(since))
    assert first_few(timing, 2) == [at(f"2024-{instant}") for instant in expected]


def test_the_rarest_date_is_found():
    timing = Timing("0 0 29 2 mon", "Europe/Paris", "both", since=at("2072-03-01"))
    assert timing.first() == at("2112-02-28 23:00")


@pytest.mark.parametrize(
    "timing",
    [
        Timing(),
        Timing("@reboot"),
        Timing("0 0 30 2 *", "America/Santiago"),
        Timing("0 3 * * *", **OFFICE_HOURS),
        Timing("1 day", **OFFICE_HOURS),
        Timing("@at 2030-01-01 03:00", **OFFICE_HOURS),
        Timing("1s", since=at("2024-01-02"), ends_at=at("2024-01-01")),
        Timing("* * * * *", "Asia/Tokyo", since=at("9999-12-31 23:00")),
    ],
)
def test_never_due(timing):
    assert timing.first() is None
    assert timing.next_after(timing.since) is None


@pytest.mark.parametrize("name", ["Mars/Olympus", "../zones", "", "Europe"])
def test_unknown_zone(name):
    with pytest.raises(ScheduleError, match="unknown time zone"):
        Timing("@daily", name).first()


@pytest.mark.parametrize(
    ("written", "due"),
    [
        ("2024-07-01 12:00", "2024-07-01 10:00"),
        ("2024-07-01 12:00Z", "2024-07-01 12:00"),
        ("2024-03-31 02:30", "2024-03-31 01:00"),
        ("2024-10-27 02:30", "2024-10-27 00:30"),
    ],
)
def test_at_is_read_in_the_jobs_zone_and_due_even_if_past(written, due):
    timing = Timing(f"@at {written}", "Europe/Berlin", since=at("2025-01-01"))
    assert timing.first() == at(due)
    assert list(timing.between(at("2024-01-01"), at(due))) == [at(due)]
    assert timing.next_after(at("2020-01-01")) is None


@pytest.mark.parametrize("schedule", ["@once", "@after 1h", "@every 1h"])
def test_a_run_that_is_due_at_once_waits_for_the_window(schedule):
    timing = Timing(schedule, since=at("2024-05-01 18:20"), **OFFICE_HOURS)
    assert timing.first() == at("2024-05-02 09:00")
    assert replace(timing, excluded_dates=frozenset({date(2024, 5, 2)})).first().day == 3


def test_every_keeps_its_grid_after_a_deferred_first_run():
    timing = Timing("@every 1h", since=at("2024-05-01 18:20"), missed="all", **OFFICE_HOURS)
    due = (at("2024-05-02 09:00"), at("2024-05-02 09:20"), at("2024-05-02 10:20"))
    assert timing.next_after(timing.since) == due[0]
    assert timing.catch_up(due[0], at("2024-05-02 10:00")) == CatchUp(due[:2], None, due[2])


def test_after_counts_from_the_end_of_a_run():
    timing = Timing("@after 1h", **OFFICE_HOURS)
    assert timing.after_run(at("2024-05-01 10:05")) == at("2024-05-01 11:05")
    assert timing.after_run(at("2024-05-01 16:05")) == at("2024-05-02 09:00")
    assert Timing("1 hour").after_run(at("2024-05-01 10:05")) is None


def test_when_windows_close():
    night = Timing(window_start=time(22), window_end=time(6))
    assert night.closes_at(at("2024-05-01 23:00")) == at("2024-05-02 06:00")
    assert night.closes_at(at("2024-05-01 12:00")) == at("2024-05-01 12:00")
    holiday = Timing(excluded_dates=frozenset({date(2024, 12, 25)}))
    assert holiday.closes_at(at("2024-01-01")) == at("2024-12-24 23:59:59.999999")
    assert holiday.closes_at(at("2024-12-26")) is None
    assert Timing(ends_at=at("2030-01-01")).closes_at(at("2024-01-01")) == at("2030-01-01")


def test_backfill_reaches_back_before_the_job_began():
    timing = Timing("@every 1h", since=at("2024-05-01 12:20"))
    times = timing.between(at("2024-05-01 01:20"), at("2024-05-01 02:20"))
    assert list(times) == [at("2024-05-01 01:20"), at("2024-05-01 02:20")]


@pytest.mark.parametrize(
    ("missed", "now", "runs"),
    [
        ("latest", "01:00:00", 1),
        ("latest", "01:00:01", 0),
        ("skip", "00:00:05", 1),
        ("skip", "00:00:06", 0),
        ("all", "23:00:00", 3),
    ],
)
def test_how_late_a_run_may_be(missed, now, runs):
    result = Timing("@daily", missed=missed).catch_up(at("2024-05-01"), at(f"2024-05-03 {now}"))
    due = (at("2024-05-01"), at("2024-05-02"), at("2024-05-03"))
    assert result.runs == due[3 - runs :]
    assert result.missed == (None if runs == 3 else Stretch(due[0], due[2 - runs], 3 - runs))
    assert result.next == at("2024-05-04")


@pytest.mark.parametrize("missed", ["latest", "all", "skip"])
def test_a_hiccup_loses_nothing(missed):
    due = at("2024-05-01")
    result = Timing("100ms", missed=missed).catch_up(due, due + timedelta(seconds=0.95))
    assert (len(result.runs), result.missed) == (10, None)


@pytest.mark.parametrize("schedule", ["@once", "@at 2024-05-01", "@after 1s"])
def test_a_one_off_runs_however_late_unless_skipped(schedule):
    due, now = at("2024-05-01"), at("2025-05-01")
    assert Timing(schedule).catch_up(due, now) == CatchUp((due,), None, None)
    skip = Timing(schedule, missed="skip")
    assert skip.catch_up(due, now) == CatchUp((), Stretch(due, due, 1), None)
    assert skip.catch_up(due, due + timedelta(seconds=2)).runs == (due,)


@pytest.mark.parametrize(
    ("timing", "count"),
    [
        (Timing("* * * * *", "America/New_York"), 3653 * 1440 + 1),
        (Timing("10ms"), 3653 * 8_640_000 + 1),
        (Timing("10ms", window_start=time(0), window_end=time(0, 0, 1)), 3653 * 101 + 1),
    ],
)
def test_ten_years_of_downtime_are_counted_exactly(timing, count):
    result = replace(timing, missed="all").catch_up(at("2015-01-01"), at("2025-01-01"))
    assert (len(result.runs), result.missed.count) == (1000, count - 1000)
    assert timing.next_after(result.missed.last) == result.runs[0]
    assert result.runs[-1] == at("2025-01-01")
