"""Warm sessions must not show, and places are shared fairly."""

from engine_kit import GATE, add, close_gate, finish, notes, run, start, value, wait_at_gate, write

from support import require_extension

PID = "SELECT pg_backend_pid()"
JOB_SESSIONS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND application_name ~ '^pgtick [0-9]'
"""


def one_after_another(pg, *commands, **options):
    """Queued before a node with one place starts, so that they get the same session if they may."""
    ids = [start(pg, add(pg, command, **options)) for command in commands]
    pg.node("--max-running", 1)
    return [finish(pg, run_id) for run_id in ids]


def test_a_session_is_reused_and_reset(pg):
    dirty = """
        SET work_mem = '77MB'; CREATE TEMP TABLE mine (); PREPARE p AS SELECT 1; LISTEN x;
        SELECT pg_advisory_lock(7); DECLARE c CURSOR WITH HOLD FOR SELECT 1"""
    look = """
        SELECT current_setting('work_mem') = '77MB' OR to_regclass('mine') IS NOT NULL
            OR EXISTS (SELECT FROM pg_prepared_statements)
            OR EXISTS (SELECT pg_listening_channels())
            OR EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
            OR EXISTS (SELECT FROM pg_cursors WHERE name = 'c') AS leaked"""
    runs = one_after_another(pg, dirty, look, f"BEGIN; {dirty}; COMMIT", look)
    assert [done.status for done in runs] == ["succeeded"] * 4
    assert len({done.pid for done in runs}) == 1
    assert runs[1].output == runs[3].output == "leaked\nf"


def test_a_session_is_retired_after_a_failure(pg):
    failed, after = one_after_another(pg, "SELECT 1 / 0", "SELECT 1")
    assert failed.pid != after.pid


def test_fresh_session_gives_a_new_backend(pg):
    look = "SELECT current_setting('my.flag', true) IS NULL AS fresh; "
    runs = one_after_another(pg, "SET my.flag = 1", look, fresh_session=True)
    assert runs[1].output == "fresh\nt"


def test_dblink_connections_do_not_pass_to_the_next_run(pg):
    require_extension(pg.server, "dblink")
    pg.admin.sql("CREATE EXTENSION dblink")
    connect = f"SELECT dblink_connect('{pg.dsn}'), dblink_connect('named', '{pg.dsn}')"
    commands = (
        connect,
        "SELECT dblink_get_connections() IS NULL AS none",
        "SELECT dblink_exec('SET a.b = 1')",
    )
    ids = [start(pg.admin, add(pg.admin, command)) for command in commands]
    pg.node("--max-running", 1, env={"PGTICK_OWNERS": '["postgres"]'})
    opened, named, unnamed = (finish(pg, run_id) for run_id in ids)
    assert opened.status == "succeeded", opened.message
    assert named.output == "none\nt"
    assert "connection not available" in unnamed.message


def test_changes_to_a_role_or_database_apply_to_the_next_run(live):
    alice = live.new_role()
    assert value(alice, "SHOW work_mem") != "11MB"
    live.admin.sql(f"ALTER ROLE {alice.role} SET work_mem = '11MB'")
    assert value(alice, "SHOW work_mem") == "11MB"
    live.sql(f"ALTER DATABASE {live.name} SET lock_timeout = '12s'")
    assert value(alice, "SHOW lock_timeout") == "12s"
    job = add(alice, "SELECT 1")
    live.admin.sql(f"ALTER ROLE {alice.role} NOLOGIN")
    assert "not permitted to log in" in finish(live, start(live, job)).message


def test_idle_sessions_do_not_keep_a_database_from_being_dropped(live):
    other = live.new_database()
    job = add(live, "SELECT current_database()", database=other.name)
    assert finish(live, start(live, job)).output.endswith(other.name)
    live.sql(f"DROP DATABASE {other.name}")
    assert f'database "{other.name}" does not exist' in finish(live, start(live, job)).message


def test_runs_over_the_cap_wait_and_sessions_stay_under_it(pg):
    gate = close_gate(pg)
    roles = [pg, pg.new_role(), pg.new_role()]
    ids = [start(role, add(role, f"{GATE}; {write('a')}")) for role in roles * 4]
    pg.node("--max-running", 3)
    wait_at_gate(pg, 3)
    pg.wait("SELECT count(*) = 3 FROM pgtick.run WHERE status = 'running' AND pid IS NOT NULL")
    assert pg.one(JOB_SESSIONS) == 3
    gate.close()
    assert {finish(pg, run_id).status for run_id in ids} == {"succeeded"}


def test_one_owners_backlog_does_not_starve_another(pg):
    alice = pg.new_role()
    pg.sql(
        "SELECT pgtick.run_now(pgtick.schedule(n::text, NULL, %s)) FROM generate_series(1, 300) n",
        [f"SELECT pg_sleep(0.05); {write('backlog')}"],
    )
    late = start(alice, add(alice, write("alice")))
    pg.node("--max-running", 2)
    finish(pg, late)
    assert notes(pg).index("alice") < 20


def test_a_full_server_makes_runs_wait(pg):
    alice = pg.new_role()
    ids = [start(alice, add(alice, "SELECT pg_sleep(0.02)")) for _ in range(12)]
    holders = [alice.connect(), alice.connect()]
    pg.admin.sql(f"ALTER ROLE {alice.role} CONNECTION LIMIT 2")
    pg.node().wait_for_log("too many connections")
    for holder in holders:
        holder.close()
    assert {(done.status, done.attempt) for done in (finish(pg, i) for i in ids)} == {
        ("succeeded", 1)
    }


def test_an_exclusive_job_has_its_node_to_itself(live):
    gate = close_gate(live)
    first = start(live, add(live, f"{GATE}; {write('first')}"))
    wait_at_gate(live)
    alone = start(live, add(live, f"SELECT pg_sleep(0.3); {write('alone')}", exclusive=True))
    live.wait("SELECT node IS NOT NULL FROM pgtick.run WHERE id = %s", [alone])
    last = start(live, add(live, write("last")))
    gate.close()
    for run_id in (first, alone, last):
        finish(live, run_id)
    assert notes(live) == ["first", "alone", "last"]


def test_a_terminated_or_cancelled_backend_is_not_run_again(live):
    close_gate(live)
    for function in ("pg_cancel_backend", "pg_terminate_backend"):
        run_id = start(live, add(live, GATE, retries=3))
        wait_at_gate(live)
        live.wait(f"SELECT {function}(pid) FROM pgtick.run WHERE id = %s", [run_id])
        done = finish(live, run_id)
        assert (done.status, done.attempt) == ("cancelled", 1)


def test_a_session_that_died_while_idle_costs_no_run(live):
    pid = int(value(live, PID))
    live.sql("SELECT pg_terminate_backend(%s)", [pid])
    assert run(live, write("a")).status == "succeeded"
    assert notes(live) == ["a"]


def test_runs_do_not_crowd_out_a_dbas_statement_statistics(new_server, new_db):
    pg = new_db(new_server(shared_preload_libraries="pg_stat_statements")).install()
    pg.admin.sql("CREATE EXTENSION pg_stat_statements")
    for n in range(100):
        start(pg, add(pg, "SELECT 1", ["SELECT 1; SELECT 2", "VACUUM pg_am"][: n % 3]))
    pg.node()
    pg.wait("SELECT count(finished_at) = 100 FROM pgtick.run")
    assert (
        pg.admin.one("SELECT count(*) FROM pg_stat_statements WHERE query ~ 'pgtick[.]run_id'") < 5
    )
