"""Registered functions, as real nodes run them."""

import pytest
from loop_kit import (
    EXAMPLES,
    calls,
    define,
    hold_a_backend_on_a_lock,
    let_nodes_work,
    process_is,
    register,
)

DONE = "BatchJobState = 'DONE' AND RunAtTime IS NULL"
HOUR = "'1 hour'"
MOST_AT_ONCE = """
    SELECT max((SELECT count(*) FROM cron.Log b
                WHERE b.StartedAt <= a.StartedAt AND a.StartedAt < b.FinishedAt))
    FROM cron.Log a
"""


def time_of_day(shift):
    return f"now()::time + interval '{shift}'"


def test_default_jobs_run_until_done_as_the_role_that_registered_them(pg):
    alice = pg.new_role()
    pg.connect()  # an idle backend has a wait event, but waits for no lock
    register(alice, define(pg, done_at=3), Processes=2)
    pg.node()
    pg.wait(f"SELECT bool_and({DONE}) FROM cron.Processes")
    assert pg.sql("SELECT process, role, count(*) FROM ledger GROUP BY 1, 2 ORDER BY 1") == [
        (1, alice.role, 3),
        (2, alice.role, 3),
    ]
    assert alice.sql("SELECT Status, Calls FROM cron.vProcesses") == [("STOPPED", 3)] * 2
    assert alice.sql("SELECT status, calls FROM pgtick.run") == [("succeeded", 3)] * 2
    log = alice.sql("SELECT BatchJobState, n_tup_ins FROM cron.vLog WHERE ProcessID = 1")
    assert log == [("AGAIN", 1), ("AGAIN", 1), ("DONE", 1)]

    pg.sql("SELECT cron.Disable('work(int)')")
    let_nodes_work(pg)
    pg.sql("SELECT cron.Enable('work(int)'), cron.Schedule('work(int)', 1)")
    pg.sql("UPDATE cron.Jobs SET IntervalAGAIN = '0', RunUntilTimestamp = now() + '1 day'")
    let_nodes_work(pg)
    assert pg.one("SELECT count(*) FROM ledger") == 6


def test_a_finished_process_runs_again_after_interval_done(pg):
    register(pg, define(pg, done_at=1), IntervalDONE="'200 ms'")
    pg.node()
    process_is(pg, 1, "Calls >= 3")
    assert pg.one("""SELECT min(gap) >= '200 ms' FROM (
        SELECT StartedAt - lag(FinishedAt) OVER (ORDER BY LogID) AS gap FROM cron.Log) AS gaps""")


def test_an_error_disables_that_process_alone_until_it_is_enabled(pg):
    register(pg, define(pg, body="PERFORM 1 / (me - 1);"), Processes=2)
    pg.sql("CREATE FUNCTION silent() RETURNS batchjobstate RETURN NULL::batchjobstate")
    register(pg, "silent()")
    register(pg, define(pg, "gone"))
    pg.sql("DROP FUNCTION gone")
    pg.node()
    pg.wait("SELECT count(*) = 3 FROM cron.Processes WHERE NOT Enabled")
    process_is(pg, 2, "Enabled AND Calls > 2")
    errors = pg.sql("SELECT ProcessID, PgState, RetryInSeconds, PgErrStr FROM cron.vErrorLog")
    assert [error[:3] for error in sorted(errors)] == [
        (1, "22012", None), (3, "P0001", None), (4, "42883", None),
    ]  # fmt: skip
    reasons = "division by zero", "silent() returned NULL", "public.gone(integer) does not exist"
    assert all(reason in error[3] for reason, error in zip(reasons, sorted(errors), strict=True))
    assert pg.sql("SELECT Status, Calls FROM cron.vProcesses WHERE ProcessID = 1") == [
        ("STOPPED", 0)
    ]
    assert pg.sql("SELECT FROM ledger WHERE process = 1") == []

    define(pg, done_at=2)
    pg.sql("SELECT cron.Enable_Process(1)")
    process_is(pg, 1, f"{DONE} AND Calls = 2")


def test_errors_are_retried_when_asked_and_deadlocks_always(pg):
    pg.sql("CREATE SEQUENCE a; CREATE SEQUENCE b")
    flaky = define(pg, "flaky", "IF nextval('a') < 4 THEN RAISE 'not yet'; END IF;", done_at=1)
    stuck = define(pg, "stuck", "IF nextval('b') = 1 THEN RAISE deadlock_detected; END IF;", 1)
    register(pg, flaky, RetryOnError="'50 ms'")
    register(pg, stuck)
    pg.node()
    pg.wait(f"SELECT bool_and({DONE} AND Enabled AND Calls = 1) FROM cron.Processes")
    assert pg.sql("SELECT ProcessID, RetryInSeconds::text FROM cron.ErrorLog ORDER BY 1") == [
        *[(1, "0.05")] * 3,
        (2, "1"),
    ]


def test_the_record_of_endless_errors_is_bounded(pg):
    register(pg, define(pg, body="RAISE 'never';"), RetryOnError="'0'")
    pg.sql("""
        INSERT INTO pgtick._attempt (run_id, attempt, job_id, owner, status, finished_at)
        SELECT 1, n, 1, current_user::regrole, 'failed', now() FROM generate_series(-999, 0) n""")
    pg.node()
    pg.wait("SELECT max(ErrorLogID) > 1020 FROM cron.ErrorLog")
    assert pg.one("SELECT count(*) FROM cron.ErrorLog") == 1000
    assert pg.one("SELECT count(*) FROM pgtick.attempt") == 1000


def test_disabling_holds_from_the_next_call_and_enabling_needs_no_restart(pg):
    stop = "IF (SELECT count(*) FROM ledger) = 5 THEN PERFORM cron.Disable_Process(me); END IF;"
    register(pg, define(pg, body=stop, done_at=10), IntervalAGAIN="'0'")
    pg.node()
    process_is(pg, 1, "NOT Enabled")
    let_nodes_work(pg)
    assert pg.sql("SELECT Status, Calls FROM cron.vProcesses") == [("STOPPED", 5)]
    pg.sql("SELECT cron.Enable_Process(1)")
    process_is(pg, 1, f"{DONE} AND Calls = 10")
    assert pg.one("SELECT sum(calls) FROM pgtick.run") == 10

    pg.sql("SELECT cron.Disable_Process(1), pgtick.run_now('work(integer) #1')")
    process_is(pg, 1, "Calls = 11")


def test_edits_reach_a_process_that_is_at_work(pg):
    register(pg, define(pg))
    pg.node()
    process_is(pg, 1, "Calls > 1")
    pg.sql(f"UPDATE cron.Jobs SET IntervalAGAIN = {HOUR}, Processes = 2")
    pg.wait("SELECT count(*) = 2 FROM cron.vProcesses WHERE RunInSeconds > 3000")
    let_nodes_work(pg)
    before = calls(pg, 1)
    let_nodes_work(pg)
    assert (calls(pg, 1), calls(pg, 2)) == (before, 1)


def test_calls_that_are_not_concurrent_take_turns_and_hold_no_other_job_back(pg):
    function = define(pg, body="PERFORM pg_sleep(0.03);")
    for _ in range(3):
        register(pg, function, Concurrent="false", IntervalAGAIN="'0'")
    pg.node()
    pg.node()
    pg.wait("SELECT min(Calls) >= 5 FROM cron.Processes")
    [other] = register(pg, define(pg, "other", done_at=3), LogTableAccess="false")
    process_is(pg, other, DONE)
    assert pg.one(MOST_AT_ONCE) == 1
    assert pg.sql("SELECT FROM cron.ErrorLog") == []


@pytest.mark.parametrize("window", ["RunUntilTimestamp = now()", "RunUntilTime = now()::time"])
def test_a_call_that_waited_for_its_turn_does_not_start_after_the_window(pg, window):
    register(pg, define(pg), Concurrent="false")
    turn = pg.connect(autocommit=True)
    turn.execute("SELECT pg_advisory_lock('work'::regproc::oid::integer, 0)")
    pg.node()
    pg.wait("SELECT waiting = 'WAITING' FROM cron.vProcesses")
    pg.sql(f"UPDATE cron.Jobs SET {window}")
    turn.close()
    process_is(pg, 1, DONE)
    assert pg.sql("SELECT FROM ledger") == []


def test_a_pool_caps_calls_over_all_nodes_and_starves_none(pg):
    pg.sql("SELECT cron.New_Connection_Pool('pool', 2)")
    function = define(pg, body="PERFORM pg_sleep(0.05);")
    register(pg, function, Processes=5, ConnectionPool="'pool'", IntervalAGAIN="'0'")
    pg.node()
    pg.node()
    pg.wait("SELECT min(Calls) >= 4 FROM cron.Processes")
    assert pg.one(MOST_AT_ONCE) == 2
    assert pg.one(
        "SELECT LastCycleAt < ThisCycleAt AND CycleFirstProcessID = 1 FROM cron.ConnectionPools"
    )
    pg.sql("UPDATE cron.ConnectionPools SET MaxProcesses = 4")
    assert pg.wait(f"SELECT nullif(greatest(({MOST_AT_ONCE}), 3), 3)") == 4


def test_calls_give_way_to_a_backend_that_waits_on_a_lock(pg):
    release = hold_a_backend_on_a_lock(pg)
    [polite] = register(pg, define(pg))
    [pushy] = register(pg, "work(int)", RunIfWaiting="true")
    pg.node()
    process_is(pg, pushy, "Calls >= 5")
    assert calls(pg, polite) == 0
    release()
    process_is(pg, polite, "Calls > 0")


def test_windows(pg):
    function = define(pg)
    pg.node()
    # Open, though it crosses midnight unless the time is just before or after it.
    [overnight] = register(
        pg, function, RunAfterTime=time_of_day("-1 min"), RunUntilTime=time_of_day("-2 min")
    )
    [tomorrow] = register(
        pg, function, RunAfterTime=time_of_day("-2 min"), RunUntilTime=time_of_day("-1 min")
    )
    [brief] = register(
        pg, function, RunAfterTimestamp="now() + '1 s'", RunUntilTimestamp="now() + '4 s'"
    )
    process_is(pg, tomorrow, "RunAtTime > now() + '20 hours'")
    pg.sql("SELECT cron.Schedule(%s::regprocedure, %s)", [function, tomorrow])
    process_is(pg, brief, f"{DONE} AND Calls > 0")
    assert pg.one(f"""
        SELECT bool_and(StartTxnAt BETWEEN RunAfterTimestamp AND RunUntilTimestamp + '1 s')
        FROM cron.Log, cron.Jobs WHERE ProcessID = {brief} AND RunAfterTimestamp IS NOT NULL""")
    assert calls(pg, overnight) > 0
    process_is(pg, tomorrow, "Calls = 0 AND BatchJobState IS NULL AND RunAtTime > now()")


@pytest.mark.parametrize(
    "wake", ["SELECT cron.Schedule('work(int)', {})", """NOTIFY "cron.Dispatch()", '{}'"""]
)
def test_a_wake_up_ends_one_pause(pg, wake):
    register(pg, define(pg, done_at=2), Processes=2, IntervalAGAIN=HOUR, IntervalDONE=HOUR)
    pg.node()
    pg.node()
    pg.wait("SELECT min(Calls) = 1 FROM cron.Processes")
    for payload in "", "nonsense", "9" * 30, "-1", "1; SELECT", "77":
        pg.sql("SELECT pg_notify('cron.Dispatch()', %s)", [payload])
    assert pg.one("SELECT cron.Schedule(%s)", [define(pg, "unregistered")]) is True
    for count in 2, 3:  # the pause after AGAIN, then that after DONE
        pg.sql(wake.format(1))
        process_is(pg, 1, f"Calls >= {count}")
        let_nodes_work(pg)
        assert (calls(pg, 1), calls(pg, 2)) == (count, 1)


@pytest.mark.parametrize("done_at", [None, 1])
def test_a_wake_up_during_a_call_adds_one(pg, done_at):
    function = define(pg, body="PERFORM pg_advisory_xact_lock(7);", done_at=done_at)
    register(pg, function, IntervalAGAIN=HOUR, IntervalDONE=HOUR, RunIfWaiting="true")
    gate = pg.connect(autocommit=True)
    gate.execute("SELECT pg_advisory_lock(7)")
    pg.node()
    pg.wait("SELECT waiting = 'WAITING' AND Connection = 'OPEN' FROM cron.vProcesses")
    pg.sql("SELECT cron.Schedule('work(int)')")
    let_nodes_work(pg)
    gate.close()
    process_is(pg, 1, "Calls >= 2")
    let_nodes_work(pg)
    assert calls(pg, 1) == 2


def test_a_restart_keeps_the_pause_and_ends_no_other_session(pg):
    register(pg, define(pg), IntervalAGAIN="'20 s'")
    bystander = pg.connect(autocommit=True)
    for end in "stop", "kill":
        node = pg.node()
        process_is(pg, 1, "Calls > 0")
        let_nodes_work(pg)
        getattr(node, end)()
    pg.node()
    pg.wait("SELECT count(*) = 1 FROM pgtick.node")
    let_nodes_work(pg)
    assert pg.one(
        "SELECT Calls = 1 OR LastRunStartedAt - FirstRunFinishedAt >= '20 s' FROM cron.Processes"
    )
    assert bystander.execute("SELECT 1").fetchall() == [(1,)]


def test_calls_and_state_stay_exact_through_kills_and_a_server_crash(new_server, new_db):
    server = new_server()
    pg = new_db(server).install()
    pg.sql("CREATE EXTENSION hstore")
    count = """UPDATE cron.Processes
               SET StateData = hstore('n', (coalesce((StateData -> 'n')::int, 0) + 1)::text)
               WHERE ProcessID = me;"""
    register(pg, define(pg, body=count), Processes=2, IntervalAGAIN="'0'")

    def go_on():
        least = pg.wait("SELECT max(Calls) + 50 FROM cron.Processes")
        pg.wait("SELECT min(Calls) > %s FROM cron.Processes", [least], timeout=60)

    node = pg.node()
    go_on()
    node.kill()
    pg.node()
    go_on()
    server.restart("immediate")
    go_on()
    define(pg, body=count, done_at=1)
    pg.wait(f"SELECT bool_and({DONE}) FROM cron.Processes")
    for counts in pg.sql("""
        SELECT Calls, (StateData -> 'n')::int,
               (SELECT count(*) FROM ledger WHERE process = ProcessID),
               (SELECT sum(calls) FROM pgtick.run WHERE job_name LIKE '%#' || ProcessID)
        FROM cron.Processes"""):
        assert len(set(counts)) == 1, counts


def test_pgcronjobs_own_examples(pg):
    pg.sql(EXAMPLES.read_text())
    pg.node()
    pg.sql("SELECT cron.New_Connection_Pool(_Name := 'My test pool', _MaxProcesses := 2)")

    def in_seconds(start, seconds):
        return f"{start}+'{seconds} seconds'::interval"

    def example(name, **arguments):
        return register(pg, f"cron.Example_{name}(integer)", **arguments)

    def sleeper(**arguments):
        return example("Random_Sleep", RunIfWaiting="TRUE", **arguments)[0]

    [stops] = example("Random_Error", RetryOnError="NULL")
    [retries] = example("Random_Error", RetryOnError="'1 second'::interval")
    [fast] = example("No_Sleep", IntervalAGAIN="'0'::interval")
    at_once = [
        *example("Random_Sleep", Concurrent="TRUE"),
        *example("Random_Sleep", Concurrent="FALSE"),
        *example("No_Sleep", IntervalAGAIN="'100 ms'::interval"),
        *example("No_Sleep", Processes=1),
        *example("No_Sleep", Processes=2),
        *example("No_Sleep", ConnectionPool="NULL"),
        *example("No_Sleep", ConnectionPool="'My test pool'"),
        *example("No_Sleep", IntervalDONE="NULL"),
        *example("No_Sleep", IntervalDONE="'60 seconds'::interval"),
        *example("Update_Same_Row", RunIfWaiting="FALSE"),
        *example("Update_Same_Row", RunIfWaiting="TRUE"),
        sleeper(RunUntilTimestamp=in_seconds("now()", 15)),
    ]
    sleeper(RunUntilTime=in_seconds("now()::time", 35))
    sleeper(RunAfterTime=in_seconds("now()::time", 30))
    later = {
        10: sleeper(RunAfterTimestamp=in_seconds("now()", 10)),
        20: sleeper(
            RunAfterTimestamp=in_seconds("now()", 20), RunUntilTimestamp=in_seconds("now()", 25)
        ),
        40: sleeper(
            RunAfterTime=in_seconds("now()::time", 40), RunUntilTime=in_seconds("now()::time", 45)
        ),
    }
    for seconds, process in later.items():
        assert pg.wait(f"""
            SELECT coalesce(FirstRunStartedAt, RunAtTime) - RequestedAt >= '{seconds} s'
            FROM cron.Processes JOIN cron.Jobs USING (JobID) WHERE ProcessID = {process}""")
    for process in *at_once, fast:
        process_is(pg, process, "Calls > 0")
    pg.sql("UPDATE cron.Jobs SET IntervalAGAIN = '0', RunIfWaiting = true WHERE JobID <= 2")
    process_is(pg, stops, "NOT Enabled")
    pg.wait(f"SELECT count(*) >= 2 FROM cron.ErrorLog WHERE ProcessID = {retries}")
    assert pg.sql("SELECT ProcessID FROM cron.Processes WHERE NOT Enabled") == [(stops,)]
