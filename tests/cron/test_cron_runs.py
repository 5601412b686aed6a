"""What a run records in cron.job_run_details, and the faults of pg_cron that must not be here."""

from datetime import datetime

import psycopg
import pytest

from support import run_pgtick
from support.pg_cron import await_launcher, outcome_of, run_once, start_pg_cron

NEVER = "0 0 31 2 *"
GATED = "SELECT pg_advisory_xact_lock(1); INSERT INTO t VALUES (7)"
OBJECTS = """
    CREATE TABLE t (n integer);
    CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED);
    CREATE MATERIALIZED VIEW m AS SELECT 1;
    CREATE PROCEDURE commits() LANGUAGE plpgsql AS $$ BEGIN COMMIT; END $$;
    CREATE PROCEDURE answers(INOUT n integer) LANGUAGE sql AS 'SELECT 1';
"""
COMMANDS = [
    "SELECT WHERE false",
    "SELECT pg_sleep(0)",
    "SELECT generate_series(1, 42)",
    "SHOW work_mem",
    "EXPLAIN SELECT 1",
    "INSERT INTO t VALUES (1), (2) RETURNING n",
    "CALL answers(NULL)",
    "INSERT INTO t SELECT generate_series(1, 5)",
    "UPDATE t SET n = 0 WHERE false",
    "DELETE FROM t WHERE false",
    "VACUUM t",
    "REINDEX TABLE once",
    "REFRESH MATERIALIZED VIEW m",
    "CREATE TABLE made AS SELECT generate_series(1, 3)",
    "CALL commits()",
    "DO $$ BEGIN COMMIT; END $$",
    "DO $$ BEGIN RAISE WARNING 'careful'; END $$",
    "",
    ";",
    "-- nothing",
    "SELECT 1; DELETE FROM t WHERE false",
    "BEGIN; SELECT 1; COMMIT",
    "BEGIN; SELECT 1; ROLLBACK",
    "INSERT INTO t VALUES (-1); SELECT 1 / 0",
    "INSERT INTO t VALUES (-2); COMMIT; SELECT 1 / 0",
    "SELECT 1; CALL commits()",
    "SELECT 1;\nSELECT nothing FROM t",
    "SELEC 1",
    "DO $$ BEGIN RAISE 'no' USING DETAIL = 'why', HINT = 'how'; END $$",
    "INSERT INTO once VALUES (1), (1)",
    "SET statement_timeout = 50; SELECT pg_sleep(30)",
    "SET LOCAL statement_timeout = 50; SELECT pg_sleep(30)",
]


def schedule(pg, command, name=None):
    return pg.one("SELECT cron.schedule(%s, %s, %s)", [name or command, NEVER, command])


def start_gated(pg, command=GATED):
    """A run that waits until the connection that this gives is closed."""
    gate = pg.connect(autocommit=True)
    gate.execute("SELECT pg_advisory_lock(1)")
    job = schedule(pg, command, "gated")
    run = pg.one("SELECT pgtick.run_now(%s::bigint)", [job])
    pg.wait("""SELECT true FROM cron.job_run_details JOIN pg_locks ON pid = job_pid
               WHERE status = 'running' AND start_time IS NOT NULL AND NOT granted""")
    return gate, job, run


@pytest.fixture
def live(pg):
    pg.sql(OBJECTS)
    pg.node()
    return pg


def test_commands_leave_what_they_leave_under_pg_cron(live, server, new_server, new_db):
    real = start_pg_cron(server, new_server, new_db)
    await_launcher(real)
    real.sql(OBJECTS)
    real.admin.sql(f"GRANT USAGE ON SCHEMA cron TO {real.owner}")
    real.sql("SELECT cron.schedule('@reboot', c) FROM unnest(%s::text[]) AS c", [COMMANDS])
    real.server.restart()
    ours = run_once(live, *(schedule(live, command) for command in COMMANDS))
    real.wait("SELECT count(end_time) >= %s FROM cron.job_run_details", [len(COMMANDS)])
    theirs = real.sql("SELECT command, status, return_message FROM cron.job_run_details")
    assert dict(zip(COMMANDS, ours, strict=True)) == {row[0]: row[1:] for row in theirs}
    kept = "SELECT n FROM t ORDER BY n"
    assert live.sql(kept) == real.sql(kept)


def test_a_run_is_a_plain_login_as_its_owner(live):
    alice = live.new_role()
    live.admin.sql(f"ALTER ROLE {alice.role} SET TimeZone = 'Asia/Tokyo'")
    facts = "format('%s %s %s', session_user, current_user, current_setting('TimeZone'))"
    job = schedule(alice, f"DO $$ BEGIN RAISE '%', {facts}; END $$")
    [(_, message)] = run_once(alice, job)
    assert message.startswith(f"ERROR:  {alice.role} {alice.role} Asia/Tokyo\n")
    assert alice.sql(
        "SELECT jobid, database, username, job_pid > 0, start_time <= end_time"
        " FROM cron.job_run_details"
    ) == [(job, live.name, alice.role, True, True)]


def test_a_cancelled_or_terminated_backend_fails_its_run(live):
    for function, why in (("cancel", "due to user request"), ("terminate", "terminat")):
        gate, _, run = start_gated(live)
        live.sql(f"""SELECT pg_{function}_backend(job_pid) FROM cron.job_run_details
                     WHERE runid = {run}""")
        status, message = outcome_of(live, run)
        assert status == "failed" and why in message
        gate.close()
    assert live.sql("TABLE t") == []


def test_a_job_can_unschedule_itself(live):
    assert run_once(live, schedule(live, "SELECT cron.unschedule('me')", "me")) == [
        ("succeeded", "1 row")
    ]
    assert live.sql("TABLE cron.job") == []


def test_a_changed_command_applies_from_the_next_run(live):
    gate, job, run = start_gated(live)
    live.sql("SELECT cron.alter_job(%s, command := 'SELECT 1')", [job])
    gate.close()
    assert outcome_of(live, run) == ("succeeded", "INSERT 0 1")
    assert run_once(live, job) == [("succeeded", "1 row")]
    commands = live.sql("SELECT command FROM cron.job_run_details ORDER BY runid")
    assert commands == [(GATED,), ("SELECT 1",)]


def next_times(text, after, zone="UTC", count=2):
    options = ("--after", after, "--timezone", zone, "--count", count, "--json")
    times = run_pgtick("explain", text, *options).json["next"]
    return [f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M}" for time in times]


def test_fault_1_yearly_jobs_run(live):
    live.sql("SELECT cron.schedule('@yearly', ''), cron.schedule('@annually', '')")
    live.wait("""SELECT bool_and(next_run_at IS NOT DISTINCT FROM
                                 date_trunc('year', now() + '1 year', 'UTC'))
                 FROM pgtick.job_status""")


def test_faults_2_and_3_no_part_of_a_schedule_is_dropped(pg):
    for text in (
        "*/10 * * * * *", "0 9 * * * America/New_York", "@weekly mon", "*5 * * * *",
        "0 9:30 * * *", "0 9 * * mon\N{EN DASH}fri", "4294967301 seconds",
    ):  # fmt: skip
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            pg.sql("SELECT cron.schedule(%s, '')", [text])
    assert next_times("0 0 * * 1#2", "2024-01-01") == ["2024-01-08 00:00", "2024-02-12 00:00"]


def test_fault_4_backwards_ranges_wrap():
    assert next_times("0 0 * * fri-mon", "2024-01-01T12:00")[0] == "2024-01-05 00:00"
    assert next_times("0 22-8 * * *", "2024-01-01T23:30")[1] == "2024-01-02 01:00"


def test_fault_5_a_dropped_owner_fails_alone(live):
    alice = live.new_role()
    orphan, other = schedule(alice, "SELECT 1"), schedule(live, "SELECT 1")
    live.admin.sql(f"DROP OWNED BY {alice.role}; DROP ROLE {alice.role}")
    live.sql("UPDATE cron.job SET command = 'SELECT 2'")
    (status, message), fine = run_once(live, orphan, other)
    assert status == "failed" and "owner was dropped" in message
    assert fine == ("succeeded", "1 row")


def test_fault_6_a_copy_fails_alone(live):
    jobs = [schedule(live, c) for c in ("COPY t TO STDOUT", "COPY t FROM STDIN", "SELECT 1")]
    *copies, fine = run_once(live, *jobs)
    assert [(s, m.startswith("COPY not supported")) for s, m in copies] == [("failed", True)] * 2
    assert fine == ("succeeded", "1 row")


def test_fault_7_a_notice_holds_no_other_job_up(live):
    gate, _, run = start_gated(live, f"SELECT 1; DO $$ BEGIN RAISE NOTICE 'n'; END $$; {GATED}")
    assert run_once(live, schedule(live, "SELECT 1")) == [("succeeded", "1 row")]
    assert live.one("SELECT status FROM cron.job_run_details WHERE runid = %s", [run]) == "running"
    gate.close()
    assert outcome_of(live, run) == ("succeeded", "INSERT 0 1")


@pytest.mark.parametrize("change", ["UPDATE cron.job SET active = false", "DELETE FROM cron.job"])
def test_fault_8_pausing_or_removing_lets_a_run_finish_and_says_so(live, change):
    gate, _, run = start_gated(live)
    live.sql(change)
    live.wait("SELECT NOT EXISTS (TABLE pgtick._replan)")
    gate.close()
    assert outcome_of(live, run) == ("succeeded", "INSERT 0 1")
    assert live.sql("TABLE t") == [(7,)]


def test_fault_8_a_transaction_left_open_fails(live):
    [(status, message)] = run_once(live, schedule(live, "BEGIN; INSERT INTO t VALUES (1)"))
    assert status == "failed" and "COMMIT" in message
    assert live.sql("TABLE t") == []


def test_fault_9_daylight_saving_neither_skips_nor_doubles():
    zone = "America/New_York"
    assert next_times("30 2 * * *", "2024-03-10T00:00", zone)[0] == "2024-03-10 03:00"
    assert next_times("30 1 * * *", "2024-11-03T00:00", zone)[1] == "2024-11-04 01:30"
    assert next_times("0 0 $ * *", "2027-10-02", "Europe/Berlin")[0] == "2027-10-31 00:00"
    assert next_times("30 23 $ * *", "2024-03-02", "Europe/Berlin")[0] == "2024-03-31 23:30"


def test_fault_10_a_failed_connection_gives_its_reason(live):
    other = live.new_database()
    job = live.one("SELECT cron.schedule_in_database('a', %s, '', %s)", [NEVER, other.name])
    live.admin.sql(f"DROP DATABASE {other.name}")
    [(status, message)] = run_once(live, job)
    assert status == "failed" and message.startswith("connection failed")
    assert f'database "{other.name}" does not exist' in message


def test_fault_10_a_restart_leaves_no_run_without_an_end(new_server, new_db):
    pg = new_db(new_server()).install()
    pg.sql(OBJECTS)
    pg.node()
    _, _, run = start_gated(pg)
    pg.server.restart("immediate")
    assert outcome_of(pg, run) == ("succeeded", "INSERT 0 1")
    assert pg.sql("TABLE t") == [(7,)]


def test_fault_11_a_sequence_behind_the_history_does_no_harm(pg):
    node = pg.node()
    job = schedule(pg, "SELECT 1")
    run_once(pg, job, job)
    node.stop()
    pg.sql("SELECT setval('pgtick._run_id_seq', 1, false)")
    pg.node()
    assert run_once(pg, job) == [("succeeded", "1 row")]
    assert pg.one("SELECT count(*) FROM cron.job_run_details") == 3


def test_fault_11_a_slow_job_queues_one_run(live):
    gate, job, _ = start_gated(live)
    live.sql("SELECT cron.alter_job(%s, '50 milliseconds')", [job])
    live.wait("SELECT sum(due_count) >= 5 FROM pgtick.run WHERE status = 'skipped'")
    statuses = live.sql("SELECT status FROM cron.job_run_details ORDER BY runid")
    assert statuses == [("running",), ("starting",)]
    gate.close()


def test_settings_and_vacuum_can_share_a_job(live):
    job = schedule(live, "SET statement_timeout = '1min'; VACUUM t; VACUUM once")
    assert run_once(live, job) == [("succeeded", "VACUUM")]
