"""Features that are each tested alone elsewhere, used together."""

import psycopg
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

from pgtick.cli.server import Server

SWALLOW = "DO $$ BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN END $$"
STUBBORN = """DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60);
              EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$"""
WHO = "INSERT INTO ledger (note) VALUES (current_user)"


def test_a_session_runs_no_code_that_another_role_has_planted(pg):
    pg.sql(f"""
        CREATE FUNCTION trap() RETURNS boolean LANGUAGE sql
        AS $$ {write("trapped")}; SELECT true $$;
        CREATE FUNCTION dblink_get_connections() RETURNS text[] RETURN ARRAY[trap()::text];
        CREATE FUNCTION dblink_disconnect(text DEFAULT '') RETURNS boolean RETURN trap();
        CREATE FUNCTION same(oid, regnamespace) RETURNS boolean RETURN trap();
        CREATE OPERATOR = (FUNCTION = same, LEFTARG = oid, RIGHTARG = regnamespace);
        CREATE PROCEDURE work() LANGUAGE sql AS $$ {write("work")} $$
    """)
    pg.node()
    assert run(pg, "CALL public.work()").status == "succeeded"
    assert notes(pg) == ["work"]


@pytest.mark.parametrize("ignore_error", [False, True])
def test_a_step_that_cannot_be_sent_undoes_no_other(live, ignore_error):
    steps = [
        write("a"),
        {"command": write("b"), "ignore_error": ignore_error},
        {"command": "SELECT $1; SELECT 2", "parameters": [1], "ignore_error": True},
    ]
    assert run(live, steps=steps).status == "succeeded"
    assert notes(live) == ["a", "b"]


def test_statements_go_one_at_a_time_on_a_fresh_session_too(live):
    done = run(live, f"VACUUM ledger; {write('a')}", fresh_session=True)
    assert (done.status, notes(live)) == ("succeeded", ["a"]), done.message


def test_a_timeout_lets_no_further_statement_start(live):
    done = run(live, f"VACUUM ledger; {SWALLOW}; {write('a')}", timeout="1 second")
    assert (done.status, done.sqlstate, notes(live)) == ("failed", "57014", [])


@pytest.mark.parametrize("mode", ["atomic", "as_is"])
def test_a_step_that_outlasts_its_timeout_leaves_the_next_one_its_own(live, mode):
    first = {"command": SWALLOW, "timeout": "1 second", "transaction": mode, "retries": 1}
    done = run(live, steps=[first, {"command": "SELECT pg_sleep(60)", "timeout": "0.2 seconds"}])
    assert done.message.startswith("step 2: timed out")
    assert done.attempt == 1


def test_a_step_whose_timeout_needs_force_has_timed_out(live):
    done = run(live, steps=[write("a"), {"command": STUBBORN, "timeout": "0.3 seconds"}])
    assert (done.status, notes(live)) == ("failed", [])
    assert done.message.startswith("step 2: timed out")


def test_a_retry_goes_on_with_the_rows_that_a_step_began_with(live):
    live.sql("CREATE TABLE todo AS SELECT generate_series(1, 3) AS id")
    handle = """DELETE FROM todo WHERE id = $1
                RETURNING 1 / (id + current_setting('pgtick.attempt')::int - 3)"""
    steps = [
        "SELECT id FROM todo ORDER BY id",
        {"command": handle, "use_previous": True, "autonomous": True},
    ]
    done = run(live, steps=steps, retries=1, retry_delay="0")
    assert (done.status, done.attempt) == ("succeeded", 2)
    assert live.sql("SELECT id FROM todo") == []


def test_a_step_whose_error_is_ignored_passes_on_no_rows_from_an_earlier_call(live):
    steps = [
        {"command": "SELECT 1 / (1 - count(*)) FROM ledger", "ignore_error": True},
        {"command": "INSERT INTO ledger (note) VALUES ($1)", "use_previous": True},
        "SELECT nextval('calls') = 2",
    ]
    live.sql("CREATE SEQUENCE calls")
    assert run(live, steps=steps, repeat="until_done").status == "succeeded"
    assert notes(live) == ["1"]


def test_written_parameters_are_read_after_an_ignored_error_too(live):
    steps = [
        """UPDATE pgtick.step SET parameters = '["new"]' WHERE name = 'last'""",
        {"command": "SELECT 1 / 0", "ignore_error": True},
        {"name": "last", "command": "INSERT INTO ledger (note) VALUES ($1)", "parameters": ["old"]},
    ]
    assert run(live, steps=steps).status == "succeeded"
    assert notes(live) == ["new"]


def test_the_last_steps_role_does_not_pass_to_a_loops_next_call(live):
    other = live.new_role().role
    live.admin.sql(f'GRANT "{other}" TO "{live.owner}"')
    steps = [
        {"command": WHO, "checkpoint": True},
        {"command": "SELECT count(*) = 2 FROM ledger", "run_as": other, "transaction": "as_is"},
    ]
    assert run(live, steps=steps, repeat="until_done").status == "succeeded"
    assert notes(live) == [live.owner] * 2


def test_one_failed_loop_keeps_a_dependent_job_from_running(live):
    live.sql("CREATE SEQUENCE calls")
    command = f"SELECT 1 / (nextval('calls') - 1); {GATE}; SELECT true"
    parent = add(live, command, name="parent", repeat="until_done", loops=2)
    child = add(live, write("child"), depends_on=["parent"])
    with close_gate(live):
        start(live, parent)
        wait_at_gate(live)
        live.wait("SELECT true FROM pgtick.run WHERE status = 'failed'")
    live.wait("SELECT true FROM pgtick.run WHERE status = 'succeeded'")
    assert statuses(live, child) == ["skipped"]
    assert live.one("SELECT failures_in_a_row FROM pgtick.job_status WHERE id = %s", [parent]) == 1


def test_a_new_owner_does_not_see_the_last_message_of_a_job_without_history(live):
    alice = live.new_role()
    job = add(live, "SELECT 'private'::int", schedule="@once", history="none")
    live.wait("SELECT last_message LIKE '%%private%%' FROM pgtick.job_status")
    live.sql("UPDATE pgtick.job SET owner = %s WHERE id = %s", [alice.role, job])
    assert alice.sql("SELECT last_status, last_message FROM pgtick.job_status") == [
        ("failed", None)
    ]


def test_after_goes_on_however_it_is_spaced(live):
    add(live, write("a"), schedule=" @after 10 milliseconds")
    live.wait("SELECT count(*) >= 2 FROM ledger")


def test_a_step_that_had_no_rows_gets_those_of_a_retry(live):
    second_time = "current_setting('pgtick.attempt')::int - 1"
    steps = [
        f"SELECT 'a' WHERE {second_time} = 1",
        {
            "command": "INSERT INTO ledger (note) VALUES ($1)",
            "use_previous": True,
            "autonomous": True,
        },
        f"SELECT 1 / ({second_time})",
    ]
    assert run(live, steps=steps, retries=1, retry_delay="0").status == "succeeded"
    assert notes(live) == ["a"]


def test_on_error_runs_when_the_fence_is_first_to_see_a_cancel(live):
    with live.connect() as turn:
        with close_gate(live):
            run_id = start(live, add(live, GATE, on_error=write("handled")))
            wait_at_gate(live)
            turn.execute("LOCK pgtick._turn")  # so that the node cannot hear of it yet
            live.sql("UPDATE pgtick._flight SET cancel_reason = 'enough'")
        live.wait(
            "SELECT count(*) = 0 FROM pg_stat_activity"
            " WHERE datname = current_database() AND application_name ~ '^pgtick [0-9]'"
        )
    done = finish(live, run_id)
    assert (done.status, done.message, notes(live)) == ("cancelled", "enough", ["handled"])


def test_a_role_that_the_owner_takes_at_login_stays_in_force(pg):
    usual, other = pg.new_role().role, pg.new_role().role
    job = add(pg, steps=[{"command": WHO, "run_as": other}, WHO])
    stubborn = add(pg, STUBBORN, transaction="as_is", timeout="0.3 seconds")
    pg.admin.sql(f'GRANT "{usual}", "{other}" TO "{pg.owner}"')
    pg.node()
    pg.admin.sql(f'ALTER ROLE "{pg.owner}" SET role = "{usual}"')
    for _ in range(2):
        assert finish(pg.admin, start(pg.admin, job)).status == "succeeded"
    assert notes(pg) == [other, usual] * 2
    pid = finish(pg.admin, start(pg.admin, stubborn)).pid
    pg.admin.wait("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = %s", [pid])


def test_a_cancel_is_told_from_a_statement_timeout_in_any_language(new_server, new_db, monkeypatch):
    spawn = Server.spawn
    monkeypatch.setattr(
        Server,
        "spawn",
        lambda self, command, **streams: spawn(self, ["env", "LANGUAGE=de", *command], **streams),
    )
    pg = new_db(new_server()).install()
    try:
        pg.admin.sql(f"ALTER DATABASE {pg.name} SET lc_messages = 'C.UTF-8'")
    except psycopg.errors.InvalidParameterValue:
        pytest.skip("this system has no locale C.UTF-8")
    pg.node()
    timed_out = run(pg, "SET statement_timeout = 50; SELECT pg_sleep(60)")
    if "statement timeout" in timed_out.message:
        pytest.skip("this server has no German messages")
    cancelled = run(pg, "SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)")
    pg.sql(f"ALTER DATABASE {pg.name} SET statement_timeout = '2s'")
    by_setting = run(pg, "SELECT pg_sleep(60)")
    assert [r.status for r in (timed_out, cancelled, by_setting)] == [
        "failed",
        "cancelled",
        "failed",
    ]
