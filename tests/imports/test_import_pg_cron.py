"""`pgtick import pg_cron`, against the real extension."""

import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pgtick.store.connect import connect
from pgtick.transfer.imports.pg_cron import PgCron
from support import PGTICK, clean_env, wait_for
from support.pg_cron import await_launcher, start_pg_cron

JOBS = "SELECT * FROM cron.job ORDER BY jobid"
RUNS = "SELECT * FROM cron.job_run_details ORDER BY runid"
RARELY = "0 0 29 2 *"


@pytest.fixture
def real(server, new_server, new_db):
    """pgtick, installed beside pg_cron by the database's owner, and seen by the superuser."""
    return start_pg_cron(server, new_server, new_db).install().admin


def schedule(real, name, when=RARELY, command="SELECT 1", role=None, database="app", active=True):
    return real.one(
        "SELECT cron.schedule_in_database(%s, %s, %s, %s, %s, %s)",
        [name, when, command, database, role or real.owner, active],
    )


def add_runs(real, job, count=1, age="1 day"):
    real.sql(
        """INSERT INTO cron.job_run_details
           SELECT %s, nextval('cron.runid_seq'), 42, 'app', %s, E'SELECT\\t1', 'succeeded', '1 row',
                  now() - %s::interval, now() - %s::interval + '1 s' FROM generate_series(1, %s)""",
        [job, real.owner, age, age, count],
    )


def state(real):
    tables = ("cron.job", "pgtick._job", "pgtick._change", "pgtick._history", "pgtick._import")
    return [sorted(real.sql(f"SELECT t::text FROM {table} t")) for table in tables]


def start_node(real):
    return replace(real, role=real.owner).node()


def test_after_pg_cron_is_dropped_the_cron_schema_shows_the_same_rows(real):
    alice, other = real.new_role(), real.new_database()
    gone = schedule(real, "gone")
    schedule(real, "plain", command="SELECT 'é\\n' -- [red]\n")
    schedule(real, "plain", role=alice.role, database=other.name)
    schedule(real, "paused", active=False)
    alice.sql("SELECT cron.schedule(%s, 'SELECT 2')", [RARELY])
    add_runs(real, gone, age="400 days")
    add_runs(real, gone + 1, 3)
    real.sql("DELETE FROM cron.job WHERE jobid = 1")
    jobs, runs = real.sql(JOBS), real.sql(RUNS)
    start_node(real)

    real.cli("import", "pg_cron", "--history", input="y\n")
    assert real.sql(JOBS) == [(*job[:7], False, job[8]) for job in jobs]
    assert real.one("SELECT keep_for > '480 days' FROM pgtick.setting")

    before = state(real)
    again = real.cli("import", "pg_cron", "--history", "--yes", "--json").json
    assert (again["moved"], again["unchanged"], again["runs"]) == ([], 4, 0)
    assert state(real) == before

    real.sql("DROP EXTENSION pg_cron")
    real.cli("install")
    assert real.sql(JOBS) == jobs
    assert real.sql(RUNS) == runs
    assert real.one("SELECT cron.schedule('@daily', '')") == 6
    assert "pg_cron is not in" in real.cli("import", "pg_cron", check=False).stderr


def test_it_changes_nothing_unless_told_to_and_a_node_can_run_the_jobs(real):
    schedule(real, "a")
    before = state(real)
    assert "1 a" in real.cli("import", "pg_cron", "--dry-run").stdout
    assert "--yes" in real.cli("import", "pg_cron", input="n\n", check=False).stderr
    refused = real.cli("import", "pg_cron", "--yes", check=False)
    assert refused.returncode == 1 and "no node is running" in refused.stderr
    assert state(real) == before

    start_node(real)
    locked_out = real.new_role()
    schedule(real, "b", role=locked_out.role)
    real.sql(f"ALTER ROLE {locked_out.role} NOLOGIN")
    before = state(real)
    assert locked_out.role in real.cli("import", "pg_cron", "--yes", check=False).stderr
    assert state(real) == before

    real.cli("import", "pg_cron", "--yes", "--except", "b")
    assert real.sql("SELECT jobname FROM cron.job WHERE active") == [("b",)]
    assert real.sql("SELECT name, active FROM pgtick.job") == [("a", True)]


def test_copies_wait_paused_and_the_printed_statements_switch_back(real):
    schedule(real, "a")
    schedule(real, "off", active=False)
    on = (
        "SELECT ARRAY(SELECT jobid FROM cron.job WHERE active), array_agg(id) FILTER (WHERE active)"
    )
    on += " FROM pgtick.job"
    real.cli("import", "pg_cron", "--yes", "--copy-only")
    assert real.sql(on) == [([1], None)]

    start_node(real)
    for command in ("SELECT 'first'", "SELECT 'edited while it was back'"):
        real.sql("SELECT cron.alter_job(1, command := %s)", [command])
        printed = real.cli("import", "pg_cron", "--yes").stdout
        assert real.sql(on) == [([], [1])]
        assert real.one("SELECT command FROM pgtick.job WHERE id = 1") == command
        real.sql("".join(re.findall("^  (?:UPDATE|SELECT) .*;", printed, re.MULTILINE)))
        assert real.sql(on) == [([1], None)]


def test_a_job_that_was_removed_after_its_import_stays_away(real):
    schedule(real, "a", active=False)
    real.cli("import", "pg_cron", "--yes")
    assert real.sql("DELETE FROM pgtick.job RETURNING name") == [("a",)]
    real.cli("import", "pg_cron", "--yes")
    assert real.sql("SELECT FROM pgtick.job") == []


def test_it_lists_what_changes_and_what_stays(real):
    for name, when in [
        ("never ran", "0 0 29 2 *"), ("misread", "0 0 * 2 1#2"), ("six", "0 0 29 2 * *"),
        ("elsewhere", RARELY), ("no database", RARELY), ("clash", RARELY),
    ]:  # fmt: skip
        schedule(real, name, when)
    real.sql("""
        UPDATE cron.job SET schedule = '0 9 * * MON-SUN' WHERE jobid = 1;
        UPDATE cron.job SET nodename = 'db2.invalid' WHERE jobid = 4;
        UPDATE cron.job SET database = 'dropped' WHERE jobid = 5
    """)
    real.sql("SELECT pgtick.schedule('clash', NULL, 'SELECT 1', owner => %s)", [real.owner])
    start_node(real)
    report = real.cli("import", "pg_cron", "--yes", "--json").json
    assert {job["name"]: job["refusal"] for job in report["left"]} == {
        "elsewhere": f"it runs on another server, db2.invalid:{real.server.port}",
        "no database": 'database "dropped" does not exist',
        "clash": f'role "{real.owner}" already has a job of that name',
    }
    assert [len(job["changes"]) for job in report["moved"]] == [2, 1, 1]
    assert real.sql("SELECT id, schedule, active FROM pgtick.job WHERE id > 1 ORDER BY 1") == [
        (2, "0 0 * 2 1#2", True),
        (3, "0 0 29 2 *", True),
        (7, "0 9 * * MON-SUN", False),
    ]
    assert real.sql("SELECT jobid FROM cron.job WHERE active ORDER BY 1") == [(4,), (5,), (6,)]


def test_an_ordinary_role_moves_its_own_jobs_from_another_database(server, new_server, new_db):
    source = start_pg_cron(server, new_server, new_db)
    source.admin.sql(f"GRANT USAGE ON SCHEMA cron TO {source.owner}")
    source.admin.sql("SELECT cron.schedule('hidden', %s, '')", [RARELY])
    source.sql("SELECT cron.schedule('mine', %s, 'SELECT 1')", [RARELY])
    target = source.new_database().install()
    target.node()
    command = ("import", "pg_cron", "--from", "app", "--yes")
    assert "EXECUTE on cron.alter_job" in target.cli(*command, check=False).stderr
    assert target.sql(JOBS) == []

    source.admin.sql(f"GRANT EXECUTE ON FUNCTION cron.alter_job TO {source.owner}")
    jobs = source.sql(JOBS)
    assert "only its own jobs" in target.cli(*command).stdout
    assert target.sql(JOBS) == jobs
    assert source.sql("SELECT schedule, active FROM cron.job") == [(RARELY, False)]


def test_history_that_comes_later_stands_before_the_runs_made_since(real):
    add_runs(real, schedule(real, "a"), 25_000)
    start_node(real)
    real.cli("import", "pg_cron", "--yes")
    run = real.one("SELECT pgtick.run_now(1)")
    real.wait("SELECT status = 'succeeded' FROM pgtick.run WHERE id = %s", [run])
    assert real.cli("import", "pg_cron", "--yes", "--history", "--json").json["runs"] == 25_000
    assert real.sql("SELECT count(*), max(id) FROM pgtick.run") == [(25_001, run)]
    assert real.one("SELECT keep_for::text FROM pgtick.setting") == "90 days"


def test_a_history_copy_that_fails_leaves_no_part_behind(real):
    add_runs(real, schedule(real, "a", active=False), 45_000)
    real.sql("ALTER TABLE pgtick._history ADD CONSTRAINT broken CHECK (id <> 30000)")
    command = ("import", "pg_cron", "--yes", "--history")
    assert '"broken"' in real.cli(*command, check=False).stderr
    assert real.one("SELECT count(*) FROM pgtick.run") == 0
    real.sql("ALTER TABLE pgtick._history DROP CONSTRAINT broken")
    assert "Runs copied: 45,000." in real.cli(*command).stdout


def test_pg_cron_is_not_stopped_on_the_verge_of_a_due_time(real):
    schedule(real, "a", "0 3 29 2 *")
    due = datetime(2028, 2, 29, 3, tzinfo=UTC)
    with connect(real.dsn) as connection:
        source = PgCron(connection, None, None)
        jobs = source.read()

        def may_stop(seconds):
            source.now = lambda: due + timedelta(seconds=seconds)
            return source.may_stop(jobs, source.now())

        assert [s for s in (-60, -3, -1, 0, 1, 3, 60) if not may_stop(s)] == [-1, 0, 1]


@pytest.mark.timeout(240)
def test_a_run_in_flight_finishes_and_a_due_time_in_the_switch_runs_once(
    server, new_server, new_db
):
    real = start_pg_cron(server, new_server, new_db, max_running_jobs=1).install().admin
    await_launcher(real)
    real.sql(f"SET ROLE {real.owner}; CREATE TABLE ledger (job text); CREATE TABLE go ()")
    gate = "DO $$ BEGIN WHILE NOT EXISTS (TABLE go) LOOP PERFORM pg_sleep(0.1); END LOOP; END $$"
    for name in ("a", "b"):
        schedule(real, name, "@reboot", f"{gate}; INSERT INTO ledger VALUES ('{name}')")
    real.server.restart()  # starts both now, so that the test waits for one minute and not two
    real.wait("SELECT status = 'running' FROM cron.job_run_details")
    real.sql("UPDATE cron.job SET schedule = '* * * * *'")
    start_node(real)

    # One run is in flight and one waits for its place. The import is killed while it waits too.
    command = [PGTICK, "import", "pg_cron", "--yes"]
    env = clean_env({"PGTICK_DSN": real.dsn})
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as first:
        assert "Waiting" in first.stderr.readline()
        first.kill()
    assert real.one("SELECT count(*) FROM pgtick.job WHERE active") == 0
    due = real.one("SELECT date_trunc('minute', max(since)) + '1 minute' FROM pgtick._import")
    real.wait("SELECT now() > %s", [due], timeout=70)
    real.sql("INSERT INTO go DEFAULT VALUES")
    wait_for(lambda: real.cli("import", "pg_cron", "--yes", check=False).returncode == 0, 60)

    real.wait(
        "SELECT count(*) = 2 FROM pgtick.run WHERE status = 'succeeded' AND scheduled_at = %s",
        [due],
    )
    old = real.sql("SELECT jobid, status FROM cron.job_run_details")
    assert set(old) == {(1, "succeeded"), (2, "succeeded")}
    assert real.one("SELECT min(scheduled_at) FROM pgtick.run") == due
    ledger = """SELECT (SELECT count(*) FROM ledger) - count(*) FROM pgtick.run
                HAVING bool_and(status = 'succeeded')"""
    assert real.wait(ledger) == len(old)
    assert real.sql("SELECT DISTINCT schedule, active FROM cron.job") == [("* * * * *", False)]
