"""Work grows no faster than its input. It is counted in rows read, which load does not change."""

import pytest

ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'pgtick'::regnamespace"""
EACH = "FROM generate_series(%(first)s::integer, %(last)s::integer) AS n"
WRITES = {
    "cron": f"SELECT cron.schedule('j' || n, '@daily', 'SELECT 1') {EACH}",
    "timetable": f"SELECT timetable.add_job('j' || n, '@reboot', 'SELECT 1') {EACH}",
    "schedule": f"SELECT pgtick.run_now(pgtick.schedule('j' || n, NULL, 'SELECT 1')) {EACH}",
    "steps": f"INSERT INTO pgtick.step (job_id, command) SELECT 1, 'SELECT 1' {EACH}",
    "dependencies": f"""INSERT INTO pgtick.job (name, command, depends_on)
        SELECT 'j' || n, 'SELECT 1', ARRAY['j' || n - 1] {EACH} ORDER BY n DESC""",
}


def rows_read(connection, query, parameters=None):
    with connection.transaction():
        [(before,)] = connection.execute(ROWS_READ)
        connection.execute(query, parameters)
        [(after,)] = connection.execute(ROWS_READ)
    return after - before


@pytest.mark.parametrize("write", WRITES)
def test_a_bulk_write_does_not_keep_plans_made_for_empty_tables(pg, write):
    connection = pg.new_role().connect(autocommit=True)
    pg.sql("GRANT USAGE ON SCHEMA timetable TO PUBLIC")
    connection.execute("INSERT INTO pgtick.job (name) VALUES ('j0')")
    pg.sql("ANALYZE")
    for n in range(1, 9):
        connection.execute(WRITES[write], {"first": n, "last": n})
    assert rows_read(connection, WRITES[write], {"first": 9, "last": 508}) < 500 * 60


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
            assert rows_read(connection, query) < 1000, query


def test_runs_are_deleted_in_one_statement_and_only_ones_own(pg, busy):
    owner, newcomer = busy
    assert newcomer.execute("DELETE FROM pgtick.run").rowcount == 0
    oldest = owner.execute("SELECT * FROM pgtick.run WHERE id = 1").fetchall()
    assert owner.execute("DELETE FROM pgtick.run WHERE id = 1 RETURNING *").fetchall() == oldest
    [([plan],)] = owner.execute("EXPLAIN (ANALYZE, FORMAT JSON) DELETE FROM pgtick.run")
    assert plan["Plan"]["Relation Name"] == "_history"
    assert pg.one("SELECT count(*) FROM pgtick.run") == 0
