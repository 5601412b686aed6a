"""pgcronjob's interface without a node. `cron._call` stands for a node's call."""

import psycopg
import pytest
from loop_kit import EXAMPLES, calls, define, register
from psycopg import errors

from pgtick.store import install, schema

JOBS = (
    "jobid function processes concurrent enabled runifwaiting retryonerror randominterval "
    "intervalagain intervaldone runaftertimestamp rununtiltimestamp runaftertime rununtiltime "
)
COUNTERS = "seq_scan seq_tup_read idx_scan idx_tup_fetch n_tup_ins n_tup_upd n_tup_del"
ERROR = "pgbackendpid pgerr pgerrstr pgstate perlcallerinfo retryinseconds datestamp"
COLUMNS = {
    "jobs": JOBS + "connectionpoolid logtableaccess requestedby requestedat",
    "vjobs": JOBS + "requestedby requestedat",
    "processes": "processid jobid calls enabled runattime firstrunstartedat firstrunfinishedat "
    "lastrunstartedat lastrunfinishedat batchjobstate pgbackendpid statedata",
    "vprocesses": "jobid function processid connectionpool maxprocesses status runinseconds calls "
    "batchjobstate connection procpid waiting query duration totalduration lastrun statedata",
    "connectionpools": "connectionpoolid name maxprocesses lastcycleat thiscycleat "
    "cyclefirstprocessid",
    "log": "logid processid batchjobstate pgbackendpid starttxnat startedat finishedat "
    f"{COUNTERS} n_tup_hot_upd",
    "vlog": f"logid processid batchjobstate pgbackendpid starttxnat duration {COUNTERS}",
    "errorlog": f"errorlogid processid {ERROR}",
    "verrorlog": f"errorlogid processid function {ERROR}",
}
SET_STATE = "UPDATE cron.Processes SET StateData = %s::text::hstore WHERE ProcessID = 1"


def replay(pg):
    with pg.connect(autocommit=True) as connection:
        connection.execute(install.script(schema.inspect(connection)).encode())


def uninstall(pg):
    with pg.connect(autocommit=True) as connection:
        install.uninstall(connection)


def enabled(pg):
    """For each process: its own flag, and whether its job runs."""
    return pg.sql(
        "SELECT p.Enabled, j.active FROM cron.Processes p "
        "JOIN pgtick.job j ON j.name LIKE '%#' || p.ProcessID ORDER BY p.ProcessID"
    )


def test_tables_and_views_have_pgcronjobs_columns(pg):
    user = pg.new_role().connect()
    for name, columns in COLUMNS.items():
        found = user.execute(f"SELECT * FROM cron.{name}").description
        assert [column.name for column in found] == columns.split()


def test_register_has_pgcronjobs_defaults_and_a_new_id_each_time(pg):
    function = define(pg)
    assert [pg.one("SELECT cron.Register(%s)", [function]) for _ in "ab"] == [1, 2]
    row = pg.one("SELECT to_jsonb(j) - 'requestedat' FROM cron.Jobs j WHERE JobID = 1")
    assert {name: value for name, value in row.items() if value is not None} == {
        "jobid": 1, "function": "work(integer)", "processes": 1, "concurrent": True,
        "enabled": True, "runifwaiting": False, "randominterval": False,
        "intervalagain": "00:00:00.1", "logtableaccess": True, "requestedby": pg.role,
    }  # fmt: skip
    words = "Concurrent, Enabled, RunIfWaiting, RetryOnError, RandomInterval"
    assert pg.sql(f"SELECT DISTINCT {words} FROM cron.vJobs") == [
        ("CONCURRENT", "ENABLED", "ABORT_IF_WAITING", "STOP_ON_ERROR", "EXACT_INTERVAL")
    ]


def test_generated_commands_recreate_pools_and_unfinished_jobs(pg):
    other = pg.new_database().install()
    for database in pg, other:
        define(database, done_at=1)
    pg.sql("SELECT cron.New_Connection_Pool('it''s', 2)")
    pg.sql("""SELECT cron.Register('work(int)', 3, false, false, true, '5 s', true, '0', '1 day',
        '2030-02-01 00:00Z', '2031-01-01 00:00Z', '22:00', '06:00', 'it''s', false, 'me', now())""")
    expected = pg.sql("SELECT * FROM cron.Jobs")
    [finished] = register(pg, "work(int)")
    pg.sql("SELECT cron._call(%s)", [finished])
    for (command,) in pg.sql(
        "SET DateStyle = 'SQL, DMY'; SELECT cron.Generate_Register_Commands()"
    ):
        other.sql(command)
    assert other.sql("SELECT * FROM cron.Jobs") == expected
    assert other.sql("SELECT DISTINCT ConnectionPool, MaxProcesses FROM cron.vProcesses") == [
        ("it's(1)", 2)
    ]


def test_unfit_functions_are_refused_with_the_reason(pg):
    user = pg.new_role()
    for definition, reason in {
        "FUNCTION f(integer) RETURNS boolean RETURN true": "must return batchjobstate, not boolean",
        "FUNCTION f(bigint) RETURNS batchjobstate RETURN NULL::batchjobstate": "one integer",
        "FUNCTION f(int, int) RETURNS batchjobstate RETURN NULL::batchjobstate": "one integer",
        "FUNCTION f() RETURNS SETOF batchjobstate RETURN NULL::batchjobstate": "not SETOF",
        "PROCEDURE f() LANGUAGE sql AS ''": "not a plain function",
        "FUNCTION f() RETURNS batchjobstate RETURN NULL::batchjobstate;"
        "REVOKE ALL ON FUNCTION f FROM PUBLIC": "may not execute",
    }.items():
        pg.sql(f"DROP ROUTINE IF EXISTS f; CREATE {definition}")
        assert user.one("SELECT cron.Is_Valid_Function('f'::regproc)") is None
        with pytest.raises(errors.RaiseException, match=reason):
            user.sql("SELECT cron.Register('f'::regproc)")
    assert pg.one("SELECT cron.Is_Valid_Function('f()')") is True
    assert pg.sql("SELECT FROM pgtick.job") == []


def test_bad_arguments_are_refused_with_the_reason(pg):
    define(pg)
    pg.sql("SELECT cron.New_Connection_Pool('pool', 1)")
    for call, sqlstate, reason in [
        ("Register(NULL)", "P0001", "does not exist"),
        ("Register('work(int)', _ConnectionPool := 'nope')", "P0002", '"nope" does not exist'),
        ("Register('work(int)', -1)", "23514", "processes_must_be"),
        ("Register('work(int)', 1000000)", "23514", "processes_must_be"),
        ("Register('work(int)', _IntervalAGAIN := '-1 s')", "23514", "intervalagain_must_be"),
        ("Register('work(int)', _IntervalAGAIN := NULL)", "23502", "intervalagain"),
        ("New_Connection_Pool('pool', 1)", "23505", "already exists"),
        ("New_Connection_Pool('other', 0)", "23514", "must_be_positive"),
        ("Disable('work(int)')", "P0001", "not registered"),
        ("Disable_Process(99)", "P0002", "process 99"),
        ("Enable_Process(99)", "P0002", "process 99"),
    ]:
        with pytest.raises(psycopg.Error, match=reason) as caught:
            pg.sql(f"SELECT cron.{call}")
        assert caught.value.sqlstate == sqlstate


def test_every_allowed_pause_after_done_makes_a_schedule(pg):
    define(pg)
    for pause in "0", "1 ms", "10 ms", "1.5 s", "1 month", "10 years":
        register(pg, "work(int)", IntervalDONE=f"'{pause}'")
    assert pg.one("SELECT array_agg(split_part(schedule, ' ', 2) ORDER BY id) FROM pgtick.job") == [
        "0", "0", "0.01", "1.5", "2592000", "315576000",
    ]  # fmt: skip


def test_a_job_and_its_processes_are_enabled_separately(pg):
    register(pg, define(pg), Processes=2)
    assert pg.one("SELECT cron.Disable_Process(1)") is True
    assert pg.one("SELECT cron.Disable('work(int)')") == 1
    assert enabled(pg) == [(False, False), (True, False)]
    assert pg.one("SELECT cron.Enable('work(int)')") == 1
    assert enabled(pg) == [(False, False), (True, True)]
    pg.sql("UPDATE cron.Jobs SET Enabled = false")
    pg.sql("SELECT cron.Enable_Process(1), cron.Disable_Process(2)")
    assert enabled(pg) == [(True, False), (False, False)]
    pg.sql("UPDATE cron.Jobs SET Enabled = true")
    assert enabled(pg) == [(True, True), (False, False)]

    connection, notices = pg.connect(autocommit=True), []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    connection.execute("SELECT cron.Enable('work(int)')")
    assert notices == ["function public.work(integer) is already enabled"]
    register(pg, "work(int)")
    with pytest.raises(errors.TooManyRows, match="JobID 1 or 2"):
        pg.sql("SELECT cron.Disable('work(int)')")


def test_updating_jobs_changes_processes_and_keeps_other_options(pg):
    register(pg, define(pg))
    pg.sql("UPDATE pgtick.job SET timeout = '1 minute'")
    pg.sql("UPDATE cron.Jobs SET Processes = 3, IntervalAGAIN = '2 s'")
    assert pg.sql("SELECT repeat_pause::text, timeout::text FROM pgtick.job ORDER BY id") == [
        ("00:00:02", "00:01:00"), ("00:00:02", None), ("00:00:02", None),
    ]  # fmt: skip
    pg.sql("SELECT cron._call(3); UPDATE cron.Jobs SET Processes = 2")
    pg.sql("DELETE FROM cron.Processes WHERE ProcessID = 1")
    assert pg.sql("SELECT name FROM pgtick.job") == [("work(integer) #2",)]
    assert pg.sql("SELECT FROM pgtick._cronjob_log") == []
    pg.sql("DELETE FROM cron.Jobs")
    assert pg.sql("SELECT FROM pgtick.job") == []


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("'Asia/Tokyo'", ("Asia/Tokyo", "22:00:00", None)),
        ("5.5", ("UTC", "16:30:00", "18:29:59.999999")),
    ],
)
def test_windows_are_in_the_callers_zone(pg, zone, expected):
    define(pg)
    pg.sql(f"SET TIME ZONE {zone}; SELECT cron.Register('work(int)', _RunAfterTime := '22:00')")
    pg.sql("UPDATE cron.Jobs SET IntervalAGAIN = '1 s'")
    window = pg.sql("SELECT timezone, window_start::text, window_end::text FROM pgtick.job")
    assert window == [expected]


def test_roles_reach_only_their_own(pg):
    alice, bob = pg.new_role(), pg.new_role("bob")
    register(alice, define(pg))
    alice.sql("SELECT cron._call(1)")
    for name in COLUMNS:
        assert bob.sql(f"SELECT FROM cron.{name}") == []
    bob.sql(
        "UPDATE cron.Jobs SET Enabled = false; DELETE FROM cron.Log; DELETE FROM cron.Processes"
    )
    bob.sql("SELECT cron._record(1, true, now(), now(), NULL, NULL)")
    for role, call in (bob, "Disable_Process"), (bob, "_call"), (pg.admin, "_call"):
        with pytest.raises(errors.NoDataFound):
            role.sql(f"SELECT cron.{call}(1)")
    assert alice.sql(
        "SELECT Calls, Enabled FROM cron.Processes JOIN cron.Log USING (ProcessID)"
    ) == [(1, True)]
    pg.sql("UPDATE cron.Jobs SET Processes = 2")
    assert pg.sql("SELECT DISTINCT owner::text FROM pgtick.job") == [(alice.role,)]


def test_pg_cron_shares_the_schema(pg):
    register(pg, define(pg))
    job = pg.one("SELECT cron.schedule('@daily', 'SELECT 1')")
    assert pg.one("SELECT cron.schedule(%s, %s)", ["@daily", "SELECT 1"]) == job + 1
    assert pg.sql("SELECT cron.Schedule('work(int)'), cron.Schedule('work(int)', 1)") == [
        (True, True)
    ]
    assert pg.one("SELECT cron.unschedule(%s)", [job])
    assert pg.one("SELECT count(*) FROM cron.Processes") == 1


def test_the_log_counts_only_the_calls_own_work(pg):
    pg.sql("CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1), (2)")
    pg.sql("""CREATE FUNCTION f() RETURNS batchjobstate SET enable_seqscan = off BEGIN ATOMIC
              UPDATE t SET n = 1 WHERE id = 1; SELECT 'AGAIN'::batchjobstate; END""")
    register(pg, "f()")
    register(pg, "f()", LogTableAccess="false")
    pg.sql("SELECT cron._call(1), cron._call(1), cron._call(2)")
    counters = COUNTERS.replace(" ", ", ")
    assert pg.sql(f"SELECT ProcessID, {counters} FROM cron.vLog") == [(1, 0, 0, 1, 1, 0, 1, 0)] * 2


def test_the_log_is_bounded_and_keeps_the_latest(new_server, new_db):
    pg = new_db(new_server(fsync="off")).install()
    pg.sql("CREATE FUNCTION f() RETURNS batchjobstate RETURN 'AGAIN'::batchjobstate")
    register(pg, "f()")
    pg.sql("DO $$ BEGIN FOR n IN 1 .. 10500 LOOP PERFORM cron._call(1); COMMIT; END LOOP; END $$")
    assert calls(pg, 1) == 10500
    assert pg.sql("SELECT count(*), min(LogID), max(LogID) FROM cron.Log") == [(10000, 501, 10500)]
    assert pg.one("SELECT pg_relation_size('pgtick._cronjob_tally')") < 100_000
    assert pg.one("SELECT cron.Delete_Old_Log_Rows(1)") == "DONE"


@pytest.mark.parametrize("hstore_comes", ["first", "later"])
def test_state_data_is_an_hstore(db, hstore_comes):
    if hstore_comes == "first":
        db.sql("CREATE EXTENSION hstore")
    pg = db.install()
    user = pg.new_role()
    pg.sql("CREATE EXTENSION IF NOT EXISTS hstore")
    register(user, define(pg))
    user.sql(SET_STATE, ["a=>1"])
    replay(pg)
    assert user.one("SELECT StateData -> 'a' FROM cron.Processes FOR UPDATE") == "1"
    assert user.one("SELECT StateData -> 'a' FROM cron.vProcesses") == "1"


def test_state_data_says_that_it_needs_hstore(pg):
    register(pg, define(pg))
    with pytest.raises(errors.CheckViolation, match="needs_extension_hstore"):
        pg.sql("UPDATE cron.Processes SET StateData = 'a=>1'")


def test_a_call_in_flight_blocks_no_edit(pg):
    pg.sql("CREATE EXTENSION hstore")
    register(pg, define(pg))
    pg.connect().execute("SELECT cron._call(1)")
    user = pg.connect(autocommit=True, options="-c lock_timeout=5s")
    user.execute(SET_STATE, ["a=>1"])
    pg.connect().execute(SET_STATE, ["a=>2"])
    user.execute("SELECT cron.Disable_Process(1), cron.Disable('work(int)')")
    user.execute("UPDATE cron.Jobs SET IntervalAGAIN = '1 s', Processes = 2")
    assert enabled(pg) == [(False, False), (True, False)]


def test_the_type_needs_no_schema_name_and_outlasts_an_upgrade(pg):
    pg.sql(EXAMPLES.read_text())
    replay(pg)
    assert pg.new_role().one("SELECT 'DONE'::BatchJobState") == "DONE"
    assert register(pg, "cron.Example_No_Sleep(integer)") == [1]


def test_a_type_left_by_pgcronjob_is_kept(db):
    db.sql("CREATE TYPE batchjobstate AS ENUM ('AGAIN', 'DONE')")
    register(db.install(), define(db, done_at=1))
    assert db.one("SELECT cron._call(1)") == "DONE"
    uninstall(db)
    assert db.one("SELECT work(1)") == "DONE"


def test_it_installs_without_schema_public(db):
    db.sql("DROP SCHEMA public")
    assert db.install().one("SELECT 'DONE'::cron.batchjobstate") == "DONE"


def test_uninstall_drops_no_function_of_the_users(pg):
    define(pg)
    pg.sql("CREATE FUNCTION cron.helper() RETURNS integer RETURN 1")
    replay(pg)
    with pytest.raises(schema.SchemaError, match=r"cron\.helper\(\)"):
        uninstall(pg)
    pg.sql("DROP FUNCTION cron.helper")
    uninstall(pg)
    assert pg.one("SELECT work(1)") == "AGAIN"
    assert register(pg.install(), "work(int)") == [1]
    pg.sql("DROP FUNCTION work")
    uninstall(pg)
    assert pg.one("SELECT to_regtype('batchjobstate')") is None
