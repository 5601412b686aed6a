"""A table in which jobs write what they have done. With no unique key, it shows any repeat."""

LEDGER = """
CREATE TABLE ledger (
    step text NOT NULL,
    job text DEFAULT current_setting('pgtick.job_name'),
    due timestamptz DEFAULT current_setting('pgtick.scheduled_at')::timestamptz,
    run_id bigint DEFAULT current_setting('pgtick.run_id')::bigint,
    at timestamptz DEFAULT clock_timestamp()
);
CREATE INDEX ON ledger (due, job);
GRANT SELECT, INSERT ON ledger TO PUBLIC
"""
HANG_ONCE = "SELECT pg_sleep(600) WHERE current_setting('pgtick.attempt') = '1'"
HANGING = """
SELECT count(*) >= %s FROM pg_stat_activity
WHERE datname = current_database() AND wait_event = 'PgSleep' AND query ~ 'pg_sleep.600'
"""
_ALL_RAN_SINCE = """
SELECT NOT EXISTS (SELECT name FROM pgtick.job WHERE schedule = '1 second'
                   EXCEPT SELECT job FROM ledger WHERE due > %s)
"""


def note(step="only"):
    return f"INSERT INTO ledger VALUES ('{step}')"


def add_ticks(pg, count=1):
    """Jobs that write in the ledger every second."""
    query = "SELECT pgtick.schedule('tick ' || n, '1 second', %s) FROM generate_series(1, %s) n"
    pg.sql(query, [note(), count])


def await_ticks(pg, timeout=40):
    """Wait until each of those jobs has run for a time that is yet to come, and none twice."""
    __tracebackhide__ = True
    pg.wait(_ALL_RAN_SINCE, [pg.wait("SELECT now()")], timeout)
    assert pg.sql("SELECT job, due FROM ledger GROUP BY job, due, step HAVING count(*) > 1") == []


def start(pg, command, name="job", **options):
    """Make a job with no schedule and ask for a run. Gives the run's id."""
    given = "".join(f", {option} => %({option})s" for option in options)
    query = f"SELECT pgtick.run_now(pgtick.schedule(%(name)s, NULL, %(command)s{given}))"
    return pg.one(query, {"name": name, "command": command} | options)


def ending(pg, run_id, timeout=40):
    """Wait for a run's end. Gives its status, its attempts and the rows that it has written."""
    __tracebackhide__ = True
    pg.wait("SELECT finished_at FROM pgtick.run WHERE id = %s", [run_id], timeout)
    query = """
        SELECT status, attempt, (SELECT count(*) FROM ledger WHERE run_id = run.id)
        FROM pgtick.run WHERE id = %s"""
    return pg.sql(query, [run_id])[0]
