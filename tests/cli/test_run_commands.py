"""The commands that start, stop and show runs, with a real node."""

import signal
import subprocess

from support.processes import PGTICK, clean_env

BLOCKED = "SELECT pg_advisory_xact_lock(1)"


def test_run_now_waits_shows_the_output_and_exits_with_the_result(pg):
    pg.cli("add", "good", "--command", "SELECT 6 * 7", "--no-active", "--history", "none")
    pg.cli("add", "bad", "--command", "SELECT 1 / 0", "--retries", 1, "--retry-delay", "10 ms")
    node = pg.node()
    assert "42" in pg.cli("run-now", "good", "--wait", "--json").json["output"]

    failed = pg.cli("run-now", "bad", "--wait", check=False)
    assert failed.returncode == 1
    assert "division by zero" in failed.stdout
    assert "Attempt 1: failed" in failed.stdout
    assert [job["name"] for job in pg.cli("jobs", "--state", "failed", "--json").json] == ["bad"]
    [run] = pg.cli("runs", "--status", "failed", "--json").json
    assert (run["job_name"], run["attempt"], run["sqlstate"]) == ("bad", 2, "22012")

    assert f"{node.name} " in pg.cli("nodes").stdout
    assert "stop every node first" in pg.cli("uninstall", "--yes", check=False).stderr


def test_waiting_says_why_and_ctrl_c_leaves_the_run_queued(pg):
    pg.sql("SELECT pgtick.schedule('a', NULL, 'SELECT 1')")
    command, env = [PGTICK, "run-now", "a", "--wait"], clean_env({"PGTICK_DSN": pg.dsn})
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as waiting:
        try:
            assert waiting.stderr.readline().startswith("No node is running")
        finally:
            waiting.send_signal(signal.SIGINT)
        assert waiting.stderr.read().strip() == "Run 1 goes on. To end it: pgtick cancel 1"
    assert waiting.returncode == 130
    assert pg.one("SELECT status FROM pgtick.run") == "queued"


def test_run_now_waits_for_every_loop(pg):
    command = "SELECT 0 / (current_setting('pgtick.run_id')::integer - 3)"
    pg.cli("add", "a", "--command", command, "--repeat", "until_no_rows", "--loops", 3)
    pg.node()
    result = pg.cli("run-now", "a", "--wait", "--json", check=False)
    assert (result.returncode, result.json["id"], result.json["sqlstate"]) == (1, 3, "22012")


def test_cancel_by_run_and_by_job(pg):
    pg.connect().execute(BLOCKED)
    pg.sql("SELECT pgtick.schedule('a', NULL, %s, overlap => 'allow')", [BLOCKED])
    pg.node()
    first, *rest = (pg.one("SELECT pgtick.run_now('a')") for _ in range(3))
    pg.wait("SELECT count(*) = 3 FROM pgtick.run WHERE status = 'running'")
    pg.cli("cancel", first)
    pg.wait("SELECT status = 'cancelled' FROM pgtick.run WHERE id = %s", [first])
    assert "has already ended" in pg.cli("cancel", first, check=False).stderr
    assert sorted(pg.cli("cancel", "--job", "a", "--json").json) == rest
    pg.wait("SELECT bool_and(status = 'cancelled') FROM pgtick.run")


def test_backfill_reads_the_range_in_the_jobs_zone_and_reports_failures(pg):
    command = "SELECT 1 / (extract(day FROM current_setting('pgtick.scheduled_at')::date) - 2)"
    pg.sql("SELECT pgtick.schedule('a', '0 23 * * *', %s, timezone => 'Asia/Tokyo')", [command])
    pg.node()
    days = ("--from", "2024-01-01 23:00", "--to", "2024-01-03 23:00")
    result = pg.cli("backfill", "a", *days, check=False)
    assert (result.returncode, result.stdout) == (1, "3 runs: 2 succeeded, 1 did not.\n")
    pg.cli("edit", "a", "--command", "SELECT 1")
    assert pg.cli("backfill", "a", *days, "--json").json["total"] == 1
    assert pg.cli("backfill", "a", *days, "--json").json["total"] == 0


def test_show_gives_each_step_of_a_run(pg):
    pg.sql(
        """SELECT pgtick.schedule('chain');
           INSERT INTO pgtick.step (job_id, name, command, ignore_error)
           VALUES (1, 'shaky', 'SELECT 1 / 0', true), (1, 'sound', 'SELECT 1', false)"""
    )
    pg.node()
    run = pg.cli("run-now", "chain", "--wait", "--json").json
    shown = pg.cli("show", "--run", run["id"]).stdout
    assert shown.index("Step shaky: failed") < shown.index("Step sound: succeeded")
    assert "ignore_error  yes" in pg.cli("show", "chain").stdout


def test_show_gives_a_batch_loops_progress(pg):
    pg.sql("CREATE TABLE old AS SELECT generate_series(1, 25) AS id")
    batch = "DELETE FROM old WHERE id IN (SELECT id FROM old LIMIT 10)"
    pg.cli("add", "a", "@once", batch, "--repeat", "until_no_rows", "--repeat-pause", "1 hour")
    pg.node()
    pg.wait("SELECT calls = 1 FROM pgtick.run")
    loop = pg.cli("show", "a", "--json").json["loop"]
    assert (loop["state"], loop["calls"], loop["rows"]) == ("running", 1, 10)

    pg.sql("UPDATE pgtick.job SET repeat_pause = '0'; SELECT pgtick.wake(1)")
    pg.wait("SELECT status = 'succeeded' FROM pgtick.run")
    loop = pg.cli("show", "a", "--json").json["loop"]
    assert (loop["state"], loop["calls"], loop["rows"]) == ("done", 4, 25)
    assert "calls_per_second" in pg.cli("show", "a").stdout


def test_confirm_copy(pg):
    assert "is not waiting" in pg.cli("confirm-copy").stdout
    pg.sql("UPDATE pgtick._site SET system_identifier = 1")  # as after a restore elsewhere
    pg.node()
    assert "restored copy" in pg.cli("nodes").stderr
    pg.cli("confirm-copy", input="y\n")
    pg.wait("SELECT NOT unconfirmed_copy FROM pgtick.health")


def test_retry_keeps_a_runs_due_time(pg):
    pg.sql("SELECT pgtick.schedule('a', '0 3 1 1 *', 'SELECT 1 / 0')")
    queued = pg.one("SELECT pgtick.run_now('a', delay => '1 day')")
    assert "has not ended" in pg.cli("retry", queued, check=False).stderr
    pg.node()
    pg.cli("cancel", queued)
    pg.cli("backfill", "a", "--from", "2024-01-01", "--to", "2024-01-02", check=False)
    [failed] = pg.cli("runs", "--status", "failed", "--json").json
    pg.cli("edit", "a", "--command", "SELECT 1")
    assert pg.cli("retry", failed["id"], "--wait").stdout == "1 run: 1 succeeded, 0 did not.\n"
    [again] = pg.cli("runs", "--status", "succeeded", "--json").json
    assert again["scheduled_at"] == failed["scheduled_at"]
    assert pg.cli("retry", queued, "--wait", "--json").json["origin"] == "manual"
