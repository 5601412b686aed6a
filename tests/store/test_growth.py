"""Work grows no faster than its input. It is counted in rows read, which load does not change."""

import pytest

ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'pgtick'::regnamespace"""
SCANS = ROWS_READ.replace("tuples_returned", "numscans")
EACH = "FROM generate_series(%(first)s::integer, %(last)s::integer) AS n"
WRITES = {
    "cron": f"SELECT cron.schedule('j' || n, '@daily', 'SELECT 1') {EACH}",
    "timetable": f"SELECT timetable.add_job('j' || n, '@reboot', 'SELECT 1') {EACH}",
    "schedule": f"SELECT pgtick.run_now(pgtick.schedule('j' || n, NULL, 'SELECT 1')) {EACH}",
    "steps": f"INSERT INTO pgtick.step (job_id, command) SELECT 1, 'SELECT 1' {EACH}",
    "dependencies": f"""INSERT INTO pgtick.job (name, command, depends_on)
        SELECT 'j' || n, 'SELECT 1', ARRAY['j' || n - 1] {EACH} ORDER BY n DESC""",
}


def measure(connection, counter, query, parameters=None):
    with connection.transaction():
        [(before,)] = connection.execute(counter)
        connection.execute(query, parameters)
        [(after,)] = connection.execute(counter)
    return after - before


@pytest.mark.parametrize("write", WRITES)
def test_a_bulk_write_does_not_keep_plans_made_for_empty_tables(pg, write):
    connection = pg.new_role().connect(autocommit=True)
    pg.sql("GRANT USAGE ON SCHEMA timetable TO PUBLIC")
    connection.execute("INSERT INTO pgtick.job (name) VALUES ('j0')")
    pg.sql("ANALYZE")
    for n in range(1, 9):
        connection.execute(WRITES[write], {"first": n, "last": n})
    assert measure(connection, ROWS_READ, WRITES[write], {"first": 9, "last": 508}) < 500 * 60


@pytest.fixture
def busy(pg):
    """One job has 20,000 runs. A second role has a job with none."""
    pg.sql("""
        SELECT pgtick.schedule('busy', NULL, 'SELECT 1');
        INSERT INTO pgtick._history (id, job_id, scheduled_at, started_at, finished_at, owner,
                                     status, origin, owner_name, database)
        SELECT n, id, at, at, at, owner, 'succeeded', 'schedule', owner_name, database
        FROM pgtick._job, generate_series(1, 20000) AS n, to_timestamp(n) AS at;
        ANALYZE""")
    newcomer = pg.new_role()
    newcomer.sql("SELECT pgtick.schedule('new', NULL, 'SELECT 1')")
    return pg.connect(autocommit=True), newcomer.connect(autocommit=True)


def test_the_latest_runs_are_found_without_reading_the_others(busy):
    for connection in busy:
        for query in (
            "SELECT * FROM pgtick.job_status",
            "SELECT pgtick._newest_runs(pgtick._caller(), NULL, NULL, NULL, 20)",
            "SELECT pgtick._newest_runs(pgtick._caller(), 2, NULL, NULL, 20)",
        ):
            assert measure(connection, ROWS_READ, query) < 1000, query


@pytest.mark.parametrize(
    "view", ["pgtick.run ORDER BY started_at", "cron.job_run_details ORDER BY start_time"]
)
def test_the_last_rows_of_a_view_of_runs_come_from_an_index(busy, view):
    owner, _ = busy
    assert measure(owner, ROWS_READ, f"SELECT * FROM {view} DESC LIMIT 20") < 1000


def test_the_status_of_a_job_and_its_last_change_cost_no_look_at_others(pg):
    pg.sql(WRITES["timetable"], {"first": 1, "last": 300})
    connection = pg.connect(autocommit=True)
    for query in (
        "SELECT * FROM pgtick.change ORDER BY id DESC LIMIT 1",
        "SELECT * FROM pgtick.job_status JOIN pgtick.job j USING (id) WHERE j.name = 'j7'",
    ):
        assert measure(connection, SCANS, query) < 100, query


def test_runs_are_deleted_in_one_statement_and_only_ones_own(pg, busy):
    owner, newcomer = busy
    assert newcomer.execute("DELETE FROM pgtick.run").rowcount == 0
    oldest = owner.execute("SELECT * FROM pgtick.run WHERE id = 1").fetchall()
    assert owner.execute("DELETE FROM pgtick.run WHERE id = 1 RETURNING *").fetchall() == oldest
    [([plan],)] = owner.execute("EXPLAIN (ANALYZE, FORMAT JSON) DELETE FROM pgtick.run")
    assert plan["Plan"]["Relation Name"] == "_history"
    assert pg.one("SELECT count(*) FROM pgtick.run") == 0


def test_a_call_counts_its_work_on_a_table_made_since_the_last_call(pg):
    function = "CREATE OR REPLACE FUNCTION f() RETURNS batchjobstate LANGUAGE sql AS $$ {} $$"
    again = "SELECT 'AGAIN'::batchjobstate"
    pg.sql(f"""
        {function.format(again)};
        SELECT cron.Register('f()');
        SELECT cron._call(1);
        CREATE TABLE t (n integer);
        {function.format(f"INSERT INTO t VALUES (1); {again}")};
        SELECT cron._call(1), cron._call(1)""")
    assert pg.sql("SELECT n_tup_ins FROM cron.vLog") == [(0,), (1,), (1,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT FROM pgtick.job_status WHERE pg_temp.peek(name)",
        "SELECT FROM pgtick.job_status WHERE pg_temp.peek(last_status)",
        "DELETE FROM pgtick.run WHERE pg_temp.peek(status) RETURNING pg_temp.peek(status)",
        "DELETE FROM cron.job_run_details WHERE pg_temp.peek(status)",
    ],
)
def test_the_quick_ways_show_a_condition_no_rows_of_other_roles(busy, query):
    _, newcomer = busy
    seen = set()
    newcomer.add_notice_handler(lambda notice: seen.add(notice.message_primary))
    newcomer.execute("""CREATE FUNCTION pg_temp.peek(text) RETURNS boolean STRICT IMMUTABLE
        COST 0.0001 LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
    newcomer.execute(query)
    assert seen == ({"new"} if "(name)" in query else set())


def test_the_planner_knows_how_few_of_pg_crons_runs_failed(busy):
    query = "EXPLAIN (FORMAT JSON) SELECT FROM cron.job_run_details WHERE status <> 'succeeded'"
    [([plan],)] = busy[0].execute(query)
    assert plan["Plan"]["Plan Rows"] < 1000
