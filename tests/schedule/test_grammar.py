from datetime import UTC, datetime, timedelta

import pytest
from schedule_texts import texts

from pgtick.schedule.grammar import (
    LAST,
    After,
    Interval,
    Once,
    Reboot,
    ScheduleError,
    parse,
    pg_cron_problem,
)
from pgtick.schedule.timing import Timing
from pgtick.schedule.words import describe


@pytest.mark.parametrize(
    ("text", "field", "values"),
    [
        ("*/25 * * * *", "minutes", {0, 25, 50}),
        ("40/7 * * * *", "minutes", {40, 47, 54}),
        ("007,57-1 * * * *", "minutes", {7, 57, 58, 59, 0, 1}),
        ("0 21-3/3 * * *", "hours", {21, 0, 3}),
        ("0 0 */12 * *", "days", {1, 13, 25}),
        ("0 0 30-2 * *", "days", {30, 31, 1, 2}),
        ("0 0 10,L * *", "days", {10, LAST}),
        ("0 0 $ * *", "days", {LAST}),
        ("0 0 1 November-feb *", "months", {11, 12, 1, 2}),
        ("0 0 1 jul,APRIL *", "months", {4, 7}),
        ("0 0 * * TUE-SUN", "weekdays", {2, 3, 4, 5, 6, 0}),
        ("0 0 * * saturday-monday", "weekdays", {6, 0, 1}),
        ("0 0 * * 7-2", "weekdays", {0, 1, 2}),
        ("0 0 * * 6-7", "weekdays", {6, 0}),
        ("0 0 * * sun-sun", "weekdays", {0}),
        ("0 0 * * thu-tue/2", "weekdays", {4, 6, 1}),
        ("0 0 * * 7#1,wedL,2#L", "nth_weekdays", {(0, 1), (3, LAST), (2, LAST)}),
    ],
)
def test_fields(text, field, values):
    assert getattr(parse(text), field) == values


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("75 seconds", 75),
        ("7Seconds", 7),
        ("250 milliseconds", 0.25),
        ("10ms", 0.01),
        ("2 minutes, 5 secs", 125),
        ("1h30m", 5400),
        ("2 weeks", 14 * 86400),
    ],
)
def test_intervals(text, seconds):
    assert parse(text) == Interval(timedelta(seconds=seconds))


@pytest.mark.parametrize(
    "spelling",
    ["10s", "45", "1.5 min", "00:01:00", "2:30", "1 day 02:00:00.5", "1 mon", "1 year", "P1DT2H3M"],
)
def test_lengths_are_what_postgresql_makes_of_them(server, spelling):
    [(seconds,)] = server.sql("SELECT extract(epoch FROM %s::interval)::float8", [spelling])
    length = timedelta(seconds=seconds)
    assert parse(f"@every {spelling}") == Interval(length, from_start=True)
    assert parse(f"@after {spelling}") == After(length)


@pytest.mark.parametrize(
    ("text", "schedule"),
    [
        ("@yearly", parse("0 0 1 1 *")),
        ("@Weekly", parse("0 0 * * sun")),
        ("\n# why\r\n 4\t5 * * *  # how\n", parse("4 5 * * *")),
        ("@restart", Reboot()),
        ("@after 0", After(timedelta())),
        ("@once", Once()),
        ("@at 2031-05-06", Once(datetime.fromisoformat("2031-05-06T00:00"))),
        ("@at 2031-05-06T07:08:09Z", Once(datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC))),
        ("@at 2031-05-06 07:08 UTC", Once(datetime(2031, 5, 6, 7, 8, tzinfo=UTC))),
        ("@at 2031-05-06 07:08:00.5-02", Once(datetime(2031, 5, 6, 9, 8, 0, 500000, tzinfo=UTC))),
    ],
)
def test_other_forms(text, schedule):
    assert parse(text) == schedule


@pytest.mark.parametrize(
    ("text", "problem", "hint"),
    [
        ("75 * * * *", "the minute field, 75, is outside 0 to 59", "0 to 59"),
        ("0 3,25 * * *", "the hour field, 25, is outside 0 to 23", "0 to 23"),
        ("0 0 0 * *", "the day of the month field, 0,", "1 to 31"),
        ("0 0 1 sept *", "the month field, sept,", "Write sep."),
        ("0 0 * * 2#6", "the weekday field, 2#6,", "mon#2"),
        ("0 0 * * tue\N{EM DASH}thu", "the weekday field, tue\N{EM DASH}thu,", "Retype"),
        ("*/75 * * * *", "the minute field, */75, has a step over 59", "75 minutes"),
        ("0 */0 * * *", "the hour field, */0,", "1 or more"),
        ("*20 * * * *", "the minute field, *20,", "*/20"),
        ("0 7:45 * * *", "the hour field, 7:45,", "45 7 * * *"),
        ("1,,2 * * * *", "the minute field has an empty item", "comma"),
        ("0 1 2 * ?", "the weekday field, ?,", "Write *"),
        ("*/20 * * * * *", "six or seven fields", "10 seconds"),
        ("0 0 4 * * mon 2031", "six or seven fields", "10 seconds"),
        ("0 4 * * * Asia/Tokyo", "time zone", "timezone"),
        ("0 4 * * * ANALYZE", "follows the fifth field", '"0 4 * * *"'),
        ("0 4 * *", "five fields", "5 4 * * *"),
        ("", "empty", "5 4 * * *"),
        ("@daily 4", "takes nothing after it", '"@daily"'),
        ("monthly", "starts with @", "@monthly"),
        ("every 3 hours", "every", '"3 hours"'),
        ("1 month", "differ in length", "@monthly"),
        ("07:45", "time of day or an interval", "45 07 * * *"),
        ("minus 5 seconds", "it is not an interval", "1 minute 30 seconds"),
        ("9 ms", "under 10 milliseconds", "10 milliseconds"),
        ("@every 0", "under 10 milliseconds", "10 milliseconds"),
        ("9" * 40 + " seconds", "over 10 years", "@at"),
        ("@after soon", "@after takes an interval", "@after 90 seconds"),
        ("@at 2031-02-29", "no such day", "@at"),
        ("@at tomorrow", "ISO 8601", "@at"),
    ],
)
def test_refusals_name_the_cause_and_the_fix(text, problem, hint):
    with pytest.raises(ScheduleError) as raised:
        parse(text)
    assert raised.value.message.startswith(f"invalid schedule: {text} (")
    assert problem in raised.value.message
    assert hint in raised.value.hint


def test_a_huge_text_is_refused_without_being_repeated():
    with pytest.raises(ScheduleError, match="longer than 1000") as raised:
        parse("1," * 1_000_000 + "1 * * * *")
    assert len(raised.value.message) < 200


def test_any_text_is_read_or_refused():
    read = 0
    for text in texts(seed=1, count=4000):
        pg_cron_problem(text, seconds_supported=True)
        try:
            schedule = parse(text)
        except ScheduleError as error:
            assert error.message.startswith(f"invalid schedule: {text} (")
            assert error.hint
        else:
            read += 1
            assert describe(schedule)
            Timing(text, "Europe/Lisbon").first()
    assert 200 < read < 3800


@pytest.mark.parametrize(
    "text", ["4 4 $ * *", "*/9 19-5 * dec-feb Mon,3-5", "# x\n1 1 * * * # y", "@daily", "9 Seconds"]
)
def test_what_pg_cron_reads(text):
    assert pg_cron_problem(text, seconds_supported=True) is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("61 * * * *", "minute field, 61"),
        ("3/9 * * * *", "minute field, 3/9"),
        ("0 0 2,$ * *", "day of the month field, $"),
        ("0 0 * * 4#1", "weekday field, 4#1"),
        ("0 0 * * thursday", "weekday field, thursday"),
        ("0 15-7 * * *", "backwards"),
        ("0 20-4/2 * * *", "backwards"),
        ("0 0 * * sat-tue", "backwards"),
        ("0 0\n* * *", "one line"),
        ("@annually", "never runs"),
        ("@Midnight", "lower case"),
        ("@every 9s", "has no @every"),
        ("61 seconds", "59 seconds"),
        ("9s", "59 seconds"),
    ],
)
def test_what_pg_cron_refuses_or_misreads(text, reason):
    assert reason in pg_cron_problem(text, seconds_supported=True)


def test_old_pg_cron_has_no_seconds():
    assert "no intervals" in pg_cron_problem("9 seconds", seconds_supported=False)
