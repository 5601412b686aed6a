"""Retries, timeouts, cancelling, on_error and brakes."""

import pytest
from engine_kit import (
    GATE,
    add,
    close_gate,
    finish,
    notes,
    run,
    start,
    statuses,
    wait_at_gate,
    write,
)

THIRD_TIME = "SELECT 1 / (current_setting('pgtick.attempt')::int / 3)"
STUBBORN = """
DO $$ BEGIN LOOP
    BEGIN PERFORM pg_sleep(100); EXCEPTION WHEN query_canceled THEN END;
END LOOP; END $$
"""
IS_GONE = "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = %s)"


def test_retries_back_off_and_stay_one_run(live):
    done = run(live, f"{write('a')}; {THIRD_TIME}", retries=5, retry_delay="0.2 s")
    assert (done.status, done.attempt, notes(live)) == ("succeeded", 3, ["a"])
    attempts = live.sql(
        """SELECT attempt, status, sqlstate,
                  extract(epoch FROM lead(started_at, 1, %s) OVER (ORDER BY attempt) - finished_at)
           FROM pgtick.attempt ORDER BY attempt""",
        [done.started_at],
    )
    assert [row[:3] for row in attempts] == [(1, "failed", "22012"), (2, "failed", "22012")]
    assert attempts[0][3] >= 0.199
    assert attempts[1][3] >= 0.399


def test_a_run_fails_when_its_retries_are_used_up(live):
    done = run(live, THIRD_TIME, retries=1, retry_delay="0", on_error=write("handled"))
    assert (done.status, done.attempt, notes(live)) == ("failed", 2, ["handled"])


def test_a_retry_survives_its_node(pg):
    node = pg.node()
    run_id = start(pg, add(pg, THIRD_TIME, retries=2, retry_delay="1 s"))
    pg.wait("SELECT message LIKE '%%tried again%%' FROM pgtick.run WHERE id = %s", [run_id])
    node.kill()
    pg.node()
    assert finish(pg, run_id).status == "succeeded"


@pytest.mark.parametrize("mode", ["atomic", "as_is"])
@pytest.mark.parametrize("command", ["SELECT pg_sleep(100)", STUBBORN], ids=["meek", "stubborn"])
def test_a_timeout_ends_the_statement_on_the_server(live, command, mode):
    done = run(live, f"{write('a')}; {command}", timeout="0.5 s", transaction=mode)
    assert (done.status, done.attempt) == ("failed", 1)
    assert done.message == "timed out: the job's timeout is 0.5 s"
    live.wait(IS_GONE, [done.pid])
    assert notes(live) == []


@pytest.mark.parametrize("command", ["SELECT pg_sleep(100)", STUBBORN], ids=["meek", "stubborn"])
def test_cancel_ends_a_running_run_and_frees_its_place(pg, command):
    pg.node("--max-running", 1)
    run_id = start(pg, add(pg, f"{write('a')}; {command}", retries=3, on_error=write("handled")))
    pg.wait("SELECT status = 'running' FROM pgtick.run WHERE id = %s", [run_id])
    assert pg.one("SELECT pgtick.cancel(%s)", [run_id])
    done = finish(pg, run_id)
    assert (done.status, done.attempt) == ("cancelled", 1)
    assert done.message == f"cancelled by {pg.owner}"
    pg.wait(IS_GONE, [done.pid])
    assert run(pg, write("next")).status == "succeeded"
    assert notes(pg) == ["handled", "next"]
    assert not pg.one("SELECT pgtick.cancel(%s)", [run_id])


def test_cancel_ends_a_queued_run_and_one_that_waits_to_retry(live):
    gate = close_gate(live)
    job = add(live, GATE)
    first, second = start(live, job), start(live, job)
    retrying = start(live, add(live, "SELECT 1 / 0", retries=1, retry_delay="1 hour"))
    wait_at_gate(live)
    live.wait("SELECT attempt = 2 FROM pgtick.run WHERE id = %s", [retrying])
    for run_id in (second, retrying):
        live.sql("SELECT pgtick.cancel(%s)", [run_id])
        assert finish(live, run_id).status == "cancelled"
    gate.close()
    assert finish(live, first).status == "succeeded"


def test_on_error_reads_the_error_and_its_own_failure_is_told(live):
    facts = "current_setting('pgtick.error_sqlstate') || current_setting('pgtick.error_message')"
    run(live, "SELECT 1 / 0", on_error=f"INSERT INTO ledger (note) SELECT {facts}")
    assert notes(live) == ["22012ERROR:  division by zero\n"]
    done = run(live, "SELECT 1 / 0", on_error="SELECT nope")
    assert (done.status, done.sqlstate) == ("failed", "22012")
    assert 'on_error failed too: ERROR:  column "nope"' in done.message


def test_a_job_is_paused_after_failures_in_a_row(live):
    job = add(live, "SELECT 1 / 0", schedule="50 milliseconds", pause_after_failures=3)
    live.wait("SELECT NOT active FROM pgtick.job")
    assert statuses(live, job).count("failed") == 3
    assert live.one("SELECT failures_in_a_row FROM pgtick.job_status") == 3
    live.sql("UPDATE pgtick.job SET active = true, command = 'SELECT 1'")
    live.wait("SELECT last_status = 'succeeded' AND failures_in_a_row = 0 FROM pgtick.job_status")


def test_one_switch_pauses_everything(live):
    job = add(live, write("a"), schedule="50 milliseconds")
    live.wait("SELECT count(*) > 0 FROM ledger")
    live.sql("UPDATE pgtick.setting SET paused = true")
    skipped = "SELECT max(due_count) > %s FROM pgtick.run WHERE status = 'skipped'"
    live.wait(skipped, [5])
    count = len(notes(live))
    live.wait(skipped, [15])
    assert len(notes(live)) == count
    assert live.one("SELECT active FROM pgtick.job WHERE id = %s", [job])
    live.sql("UPDATE pgtick.setting SET paused = false")
    live.wait("SELECT count(*) > %s FROM ledger", [count + 2])


def test_history_can_keep_only_failures_or_nothing(live):
    flaky = f"{write('a')}; SELECT 1 / (currval('ledger_id_seq') % 2)"
    some = add(live, flaky, schedule="50 milliseconds", history="failures")
    none = add(live, "SELECT 1", schedule="50 milliseconds", history="none")
    live.wait("SELECT count(*) > 3 FROM ledger")
    assert "failed" in statuses(live, some)
    assert "succeeded" not in statuses(live, some) + statuses(live, none)
    live.wait("SELECT last_status = 'succeeded' FROM pgtick.job_status WHERE id = %s", [none])
