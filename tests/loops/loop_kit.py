"""What the tests of batch loops share."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "pgcronjob.sql"

LEDGER = """
    CREATE TABLE IF NOT EXISTS ledger (
        process integer, at timestamptz DEFAULT clock_timestamp(), role name DEFAULT current_user);
    GRANT ALL ON ledger TO PUBLIC
"""


def define(pg, name="work", body="", done_at=None):
    """Create a job function that writes one ledger row a call, and give its signature."""
    pg.sql(LEDGER)
    pg.sql(f"""
        CREATE OR REPLACE FUNCTION {name}(me integer) RETURNS batchjobstate LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO ledger VALUES (me);
            {body}
            RETURN CASE WHEN (SELECT count(*) FROM ledger WHERE process = me) >= {done_at or "NULL"}
                        THEN 'DONE' ELSE 'AGAIN' END;
        END $$""")
    return f"{name}(integer)"


def register(pg, function, **arguments):
    """Register with arguments that are SQL text, and give the ids of the processes."""
    named = "".join(f", _{name} := {value}" for name, value in arguments.items())
    job = pg.one(f"SELECT cron.Register('{function}'{named})")
    rows = pg.sql("SELECT ProcessID FROM cron.Processes WHERE JobID = %s ORDER BY 1", [job])
    return [process for (process,) in rows]


def process_is(pg, process, condition):
    """Wait until the process's row meets the condition."""
    __tracebackhide__ = True
    pg.wait(f"SELECT {condition} FROM cron.Processes WHERE ProcessID = {process}")


def calls(pg, process):
    return pg.one("SELECT Calls FROM cron.Processes WHERE ProcessID = %s", [process])


def let_nodes_work(pg):
    """Wait until nodes have acted on all that is committed, and have had time for some calls."""
    name = f"probe {pg.one('SELECT pg_current_xact_id()::text')}"
    pg.sql("SELECT pgtick.schedule(%s, '@once', 'SELECT pg_sleep(0.3)')", [name])
    pg.wait("SELECT true FROM pgtick.run WHERE job_name = %s AND status = 'succeeded'", [name])


def hold_a_backend_on_a_lock(pg):
    """Make a backend of another role wait, and give the function that lets it go."""
    holder, waiter = pg.admin.connect(autocommit=True), pg.admin.connect(autocommit=True)
    holder.execute("SELECT pg_advisory_lock(42)")
    waiter.pgconn.send_query(b"SELECT pg_advisory_lock(42)")
    pg.wait("SELECT true FROM pg_locks WHERE NOT granted")
    return holder.close
