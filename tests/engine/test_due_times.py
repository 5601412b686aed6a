"""Which due times become runs: overlap, missed, backfill, windows, jitter and one-offs."""

from datetime import timedelta

import pytest
from engine_kit import GATE, add, close_gate, finish, notes, start, statuses, wait_at_gate, write

FAST = "100 milliseconds"
ACCOUNTED = """
SELECT sum(coalesce(due_count, 1)),
       extract(epoch FROM max(coalesce(last_scheduled_at, scheduled_at)) - min(scheduled_at))
       / %s + 1
FROM pgtick.run
"""


def assert_every_due_time_is_on_record(pg, seconds):
    [(recorded, due)] = pg.sql(ACCOUNTED, [seconds])
    assert recorded == round(due)


def pretend_downtime(pg, length):
    """As if the job had been made that long ago, with no node running since."""
    pg.admin.sql(
        "SET session_replication_role = replica;"
        f"UPDATE pgtick._job SET since = since - interval '{length}'"
    )


@pytest.mark.parametrize(
    ("options", "running", "queued"),
    [({}, 1, 1), ({"overlap": "skip"}, 1, 0), ({"overlap": "allow", "max_parallel": 3}, 3, 0)],
)
def test_overlap(live, options, running, queued):
    gate = close_gate(live)
    job = add(live, GATE, schedule=FAST, **options)
    wait_at_gate(live, running)
    live.wait("SELECT max(due_count) > 5 FROM pgtick.run WHERE status = 'skipped'")
    assert live.sql("SELECT running, queued FROM pgtick.job_status") == [(running, queued)]
    gate.close()
    live.wait("SELECT count(*) > 6 FROM pgtick.run WHERE status = 'succeeded'")
    assert set(statuses(live, job)) <= {"succeeded", "skipped", "running", "queued"}
    assert_every_due_time_is_on_record(live, 0.1)


def test_overlap_replace_cancels_the_older_run(live):
    gate = close_gate(live)
    add(live, f"{write('a')}; {GATE}", schedule="400 milliseconds", overlap="replace")
    live.wait("SELECT count(*) > 1 FROM pgtick.run WHERE message = 'replaced by a newer run'")
    assert notes(live) == []
    gate.close()
    live.wait("SELECT count(*) > 0 FROM ledger")


@pytest.mark.parametrize(
    ("options", "runs"),
    [({}, 1), ({"missed": "all"}, 5), ({"missed": "skip"}, 0), ({"missed_grace": "1 minute"}, 0)],
)
def test_missed(pg, options, runs):
    minute = (pg.one("SELECT extract(minute FROM now() AT TIME ZONE 'UTC')::int") + 30) % 60
    add(pg, write("a"), schedule=f"{minute} * * * *", **options)
    pretend_downtime(pg, "5 hours")
    pg.node()
    pg.wait("SELECT sum(coalesce(due_count, 1)) = 5 FROM pgtick.run WHERE finished_at IS NOT NULL")
    dues = [due for (due,) in pg.sql("SELECT due FROM ledger ORDER BY id")]
    next_run = pg.one("SELECT next_run_at FROM pgtick.job_status")
    assert dues == [next_run - timedelta(hours=n) for n in range(runs, 0, -1)]
    assert (pg.one("SELECT due_count FROM pgtick.run WHERE status = 'missed'") or 0) == 5 - runs
    assert_every_due_time_is_on_record(pg, 3600)


def test_time_spent_paused_is_not_missed(pg):
    job = add(pg, write("a"), schedule="@hourly", active=False)
    pretend_downtime(pg, "5 hours")
    pg.sql("UPDATE pgtick.job SET active = true")
    pg.node()
    pg.wait("SELECT next_run_at > now() FROM pgtick.job_status")
    assert "missed" not in statuses(pg, job)


def test_run_now_works_on_a_paused_job_and_leaves_the_schedule_alone(live):
    paused, active = (add(live, write("a"), schedule="@yearly", active=a) for a in (False, True))
    next_run = live.wait("SELECT max(next_run_at) FROM pgtick.job_status")
    assert [finish(live, start(live, job)).status for job in (paused, active)] == ["succeeded"] * 2
    assert live.sql("SELECT next_run_at FROM pgtick.job_status ORDER BY id") == [
        (None,),
        (next_run,),
    ]


def test_a_rollback_leaves_neither_job_nor_run(live):
    connection = live.connect()
    connection.execute("SELECT pgtick.run_now(pgtick.schedule('a', '@once', %s))", [write("a")])
    connection.rollback()
    assert finish(live, start(live, add(live, write("b")))).status == "succeeded"
    assert notes(live) == ["b"]


def test_a_one_off_runs_once_at_its_instant(live):
    at = live.one("SELECT date_trunc('second', now()) + interval '2 seconds'")
    add(live, write("a"), schedule=f"@at {at.isoformat()}")
    add(live, write("b"), schedule="@once", remove_after_success=True)
    live.wait("SELECT count(*) = 1 FROM pgtick.job")
    assert live.wait("SELECT at >= due AND due = %s FROM ledger WHERE note = 'a'", [at])
    live.sql("UPDATE pgtick.job SET active = false")
    live.sql("UPDATE pgtick.job SET active = true")
    finish(live, start(live, add(live, "SELECT pg_sleep(0.3)")))
    assert sorted(notes(live)) == ["a", "b"]


def test_after_counts_from_the_end_of_a_run(live):
    add(live, "SELECT pg_sleep(0.1)", schedule="@after 200 milliseconds")
    live.wait("SELECT count(finished_at) > 2 FROM pgtick.run")
    gaps = "SELECT scheduled_at - lag(finished_at) OVER (ORDER BY id) FROM pgtick.run OFFSET 1"
    assert min(live.sql(gaps))[0] >= timedelta(milliseconds=200)


def test_an_open_edit_blocks_no_run_and_a_job_can_remove_itself(live):
    add(live, write("a"), schedule=FAST, name="busy")
    live.connect().execute("UPDATE pgtick.job SET name = 'renamed'")
    live.wait("SELECT count(*) > 3 FROM ledger")
    job = add(live, f"{write('b')}; SELECT pgtick.unschedule('self')", schedule=FAST, name="self")
    live.wait("SELECT true FROM pgtick.run WHERE job_id = %s AND status = 'succeeded'", [job])
    assert notes(live).count("b") == 1


def test_jitter_is_a_stable_offset_that_differs_between_jobs(live):
    for _ in range(20):
        add(live, "SELECT 1", schedule="@yearly", jitter="1 hour")
    offsets = """SELECT next_run_at - date_trunc('day', next_run_at, 'UTC')
                 FROM pgtick.job_status ORDER BY id"""
    live.wait("SELECT count(next_run_at) = 20 FROM pgtick.job_status")
    before = live.sql(offsets)
    assert len({offset.seconds // 600 for (offset,) in before}) == 6
    live.sql("UPDATE pgtick.job SET schedule = '@monthly'")
    live.wait("SELECT count(next_run_at) = 20 FROM pgtick.job_status")
    assert live.sql(offsets) == before

    job = add(live, write("a"), schedule="1 second", jitter="0.9 s")
    live.wait("SELECT count(*) > 0 FROM ledger")
    delay = live.one("SELECT delay FROM pgtick._plan WHERE job_id = %s", [job])
    assert live.one("SELECT min(at - due) FROM ledger") >= delay > timedelta(0)


def test_windows_and_calendars_move_the_next_run(live):
    live.sql("INSERT INTO pgtick.calendar (name, dates) VALUES ('holidays', '{2100-01-01}')")
    add(
        live, "SELECT 1", schedule="@hourly", timezone="Asia/Tokyo", calendar="holidays",
        starts_at="2100-01-01 00:00+09", window_start="22:00", window_end="03:00",
    )  # fmt: skip
    next_run = "SELECT next_run_at = %s FROM pgtick.job_status"
    live.wait(next_run, ["2100-01-02 00:00+09"])
    live.sql("UPDATE pgtick.calendar SET dates = '{}'")
    live.wait(next_run, ["2100-01-01 00:00+09"])
    live.sql("UPDATE pgtick.job SET starts_at = '2100-01-01 04:00+09'")
    live.wait(next_run, ["2100-01-01 22:00+09"])


def test_backfill_runs_each_due_time_in_order_and_leaves_out_successes(live):
    job = add(live, write("a"), schedule="@daily", overlap="skip", active=False)

    def backfill(last, rerun=False):
        call = "SELECT pgtick.backfill(%s, '2024-02-27 00:00Z', %s, %s)"
        request = live.one(call, [job, f"{last} 00:00Z", rerun])
        done = """SELECT ARRAY[total, succeeded] FROM pgtick.backfill_status
                  WHERE id = %s AND remaining = 0"""
        return live.wait(done, [request])

    assert backfill("2024-02-29") == [3, 3]
    assert backfill("2024-03-01") == [1, 1]
    assert backfill("2024-02-27", rerun=True) == [1, 1]
    days = live.sql("SELECT to_char(due AT TIME ZONE 'UTC', 'MM-DD') FROM ledger ORDER BY id")
    assert [day for (day,) in days] == ["02-27", "02-28", "02-29", "03-01", "02-27"]


def test_a_backfill_does_not_starve_the_jobs_own_schedule(live):
    job = add(live, f"SELECT pg_sleep(0.02); {write('a')}", schedule="1 second")
    live.sql("SELECT pgtick.backfill(%s, '2024-01-01', '2024-01-01 01:00')", [job])
    live.wait("SELECT count(*) > 0 FROM ledger WHERE due < '2025-01-01'")
    count = live.one("SELECT count(*) FROM ledger WHERE due > '2025-01-01'")
    live.wait("SELECT count(*) >= %s FROM ledger WHERE due > '2025-01-01'", [count + 2])
    assert live.one("SELECT remaining FROM pgtick.backfill_status") > 0


def test_a_backfill_past_the_limit_is_refused(live):
    job = add(live, write("a"), schedule="1 second", active=False)
    live.sql("SELECT pgtick.backfill(%s, '2000-01-01', '2020-01-01')", [job])
    assert "at most 100,000 runs" in live.wait("SELECT error FROM pgtick.backfill_status")
    assert statuses(live, job) == []


def test_jitter_longer_than_the_period_drops_no_run(live):
    job = add(live, "SELECT 1", schedule="300 milliseconds", jitter="2 seconds", overlap="replace")
    live.wait("SELECT count(*) > 3 FROM pgtick.run WHERE status = 'succeeded'")
    assert live.one("SELECT min(started_at - scheduled_at) > '1 second' FROM pgtick.run")
    assert "missed" not in statuses(live, job)


def test_a_resumed_one_off_does_not_repeat_its_committed_steps(live):
    steps = [{"command": write("a"), "checkpoint": True}, "SELECT 1 / 0"]
    job = add(live, steps=steps, schedule="@once", retries=1, retry_delay="1 hour")
    live.wait("SELECT attempt = 2 FROM pgtick.run")
    live.sql("UPDATE pgtick.job SET active = false")
    live.wait("SELECT status = 'cancelled' FROM pgtick.run")
    live.sql("UPDATE pgtick.job SET active = true")
    finish(live, start(live, add(live, "SELECT pg_sleep(0.3)")))
    assert (statuses(live, job), notes(live)) == (["cancelled"], ["a"])
