"""The cron functions of schema timetable give the times at which nodes really run a chain."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from psycopg import errors

from pgtick.schedule.syntax import FIELDS
from pgtick.schedule.timing import Timing

# Changes of the clocks: by an hour, by half an hour, at midnight, and over a whole day.
CHANGES = [
    ("Europe/Berlin", "2021-03-28T01:00Z"),
    ("Europe/Berlin", "2021-10-31T01:00Z"),
    ("Australia/Lord_Howe", "2021-04-03T15:00Z"),
    ("Australia/Lord_Howe", "2021-10-02T15:30Z"),
    ("America/Sao_Paulo", "2018-02-18T02:00Z"),
    ("America/Sao_Paulo", "2018-11-04T03:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("Asia/Kathmandu", "2020-02-28T00:00Z"),
]


def random_field(chance, field):
    def item():
        first, last = (chance.randint(field.low, field.high) for _ in range(2))
        step = chance.randint(1, field.high)
        spans = [f"{first}", f"{first}-{last}", f"{first}-{last}/{step}", f"{first}/{step}"]
        return chance.choice([*spans, f"*/{step}"])

    return ",".join(item() for _ in range(chance.randint(1, 2)))


def random_cron(chance):
    minute = chance.choice(["*/20", "30", "0,45", random_field(chance, FIELDS[0])])
    hour = chance.choice(["*", "0-3", "2", "23-1", random_field(chance, FIELDS[1])])
    dates = [random_field(chance, field) if chance.random() < 0.3 else "*" for field in FIELDS[2:]]
    return " ".join([minute, hour, *dates])


@pytest.mark.parametrize("seed", range(2))
def test_they_agree_with_the_evaluator(pg, seed):
    chance = random.Random(seed)
    session = pg.connect(autocommit=True)

    def ask(query, *params):
        return session.execute(query, params).fetchone()[0]

    for zone, change in CHANGES:
        ask("SELECT set_config('TimeZone', %s, false)", zone)
        for trial in range(8):
            cron = random_cron(chance)
            start = datetime.fromisoformat(change) + timedelta(seconds=chance.randint(-9000, 3600))
            timing, case = Timing(cron, zone, "both"), (cron, zone, start)
            due = timing.next_after(start)
            found = ask("SELECT timetable._next_after(%s, %s) AT TIME ZONE 'UTC'", start, cron)
            assert (found and found.replace(tzinfo=UTC)) == due, case

            minute = start.replace(second=0)
            matches = timing.next_after(minute - timedelta(seconds=1)) == minute
            assert ask("SELECT timetable.is_cron_in_time(%s, %s)", cron, start) == matches, case
            assert due is None or ask("SELECT timetable.is_cron_in_time(%s, %s)", cron, due), case

            if trial == 0:
                runs = "SELECT ARRAY(SELECT extract(epoch FROM timetable.cron_runs(%s, %s))::int8)"
                for run in ask(runs, start, cron)[:300]:
                    assert run == due.timestamp(), case
                    due = timing.next_after(due)


def test_next_run_has_none_of_pg_timetables_faults(pg):
    assert pg.one("SELECT extract(dow FROM timetable.next_run('0 0 * * 7'))") == 0
    for cron, start, expected in [
        ("0 0 29 2 *", "2021-01-01", "2024-02-29 00:00:00+01"),
        ("0 0 29 2 1", "2017-01-01", "2044-02-29 00:00:00+01"),
        ("30 2 * * *", "2021-03-28", "2021-03-28 03:00:00+02"),
        ("0 0 13 * 5", "2021-01-01", "2021-08-13 00:00:00+02"),
        ("0 0 31 2 *", "2021-01-01", None),
    ]:
        query = f"SELECT timetable._next_after('{start}', '{cron}')::text"
        assert pg.one(f"SET TIME ZONE 'Europe/Berlin'; {query}") == expected


def test_null_and_other_forms(pg):
    assert pg.sql("SELECT timetable.next_run(NULL), timetable.is_cron_in_time(NULL, now())") == [
        (None, True)
    ]
    with pytest.raises(errors.FeatureNotSupported, match="five numeric fields"):
        pg.sql("SELECT timetable.next_run('@every 1 hour')")
    with pytest.raises(errors.InvalidParameterValue, match="invalid schedule"):
        pg.sql("SELECT timetable.cron_runs(now(), '61 * * * *')")


def test_building_blocks(pg):
    assert pg.sql("SELECT * FROM timetable.cron_split_to_arrays('0-20/10 3,1 */10 11/1 6-7')") == [
        ([0, 10, 20], [1, 3], [1, 11, 21, 31], [11, 12], [6, 7])
    ]
    for call, expected in {
        "cron_months('2021-03-15', '{3,4}')::date": "2021-03-01 2021-04-01 2022-03-01",
        "cron_days('2021-03-15', '{3,8}', '{13}', '{5,7}')::date": "2021-08-13 2022-03-13",
        "cron_times('{9,8}', '{30}')": "08:30:00 09:30:00",
        "cron_runs('2021-03-15', '0 0 10,31 3 *')::date": "2021-03-31 2022-03-10 2022-03-31",
    }.items():
        assert [str(value) for (value,) in pg.sql(f"SELECT timetable.{call}")] == expected.split()
