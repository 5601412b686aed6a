"""Fills an installation as users would, and describes one so that two can be compared."""

import re
import subprocess
from dataclasses import replace

from psycopg.sql import SQL, Identifier

from support import require_program
from support.processes import clean_env

# Only through the public interface, which every schema version keeps.
_AS_OWNER = """
    CREATE TABLE ledger (who text DEFAULT current_user, at timestamptz DEFAULT now());
    GRANT INSERT ON ledger TO PUBLIC;
    CREATE FUNCTION work() RETURNS batchjobstate LANGUAGE sql RETURN 'DONE'::batchjobstate;
    UPDATE pgtick.setting SET timezone = 'Europe/Berlin', keep_for = '1 year';
    INSERT INTO pgtick.concurrency_group (name, max_running) VALUES ('heavy', 2);
    INSERT INTO pgtick.calendar (name, dates) VALUES ('holidays', '{2030-12-25}');
    SELECT cron.schedule('0 3 29 2 *', 'VACUUM'), cron.register('work()');
    SELECT pgtick.schedule('parent', '@yearly', 'SELECT 1', calendar => 'holidays');
    SELECT pgtick.schedule('child', command => 'SELECT 1 / 0', depends_on => '{parent}',
                           concurrency_group => 'heavy', retries => 1, retry_delay => '0');
    SELECT timetable.add_job('chain', '@yearly', 'SELECT $1::text', '["é"]');
    REVOKE DELETE ON cron.job_run_details FROM PUBLIC;
    REVOKE INSERT ON cron.jobs FROM PUBLIC;
    REVOKE EXECUTE ON FUNCTION cron.unschedule(text) FROM PUBLIC;
"""


def fill(pg, alice=None):
    """Jobs of every dialect, grants, and grants taken back. Gives a second role that has a job."""
    alice = replace(pg, role=alice.role) if alice else pg.new_role(grant_cron=False)
    pg.sql(_AS_OWNER)
    pg.sql(f"GRANT USAGE ON SCHEMA cron TO {alice.role}")
    pg.sql("SELECT pgtick.allow(%s, 'network')", [alice.role])
    alice.sql("SELECT cron.schedule('hers', '@yearly', 'INSERT INTO ledger DEFAULT VALUES')")
    return alice


def make_history(pg):
    node = pg.node()
    pg.sql("SELECT pgtick.run_now(name) FROM pgtick.job WHERE name IN ('parent', 'chain', 'hers')")
    pg.wait("SELECT count(DISTINCT job_id) = 5 FROM pgtick.run WHERE finished_at IS NOT NULL")
    assert node.stop() == 0


def client(program, *args, input=None):
    command = [require_program(program), *args]
    done = subprocess.run(command, input=input, capture_output=True, env=clean_env())
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def structure(pg):
    """Every definition and privilege, as pg_dump's lines."""
    dump = client("pg_dump", "--schema-only", pg.admin.dsn).decode()
    return re.sub(r"(?m)^\\(un)?restrict .*", "", dump).splitlines()  # less a random key


def columns(pg):
    return dict(
        pg.admin.sql(
            """
            SELECT relname, array_agg(attname ORDER BY attnum)
            FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND NOT attisdropped
            WHERE relnamespace = 'pgtick'::regnamespace AND relkind IN ('r', 'S') AND attnum > 0
              AND attname <> 'log_cnt' AND (relname, attname) <> ('_installation', 'version')
            GROUP BY 1
            """
        )
    )


def contents(pg, tables):
    """What those of `columns` hold, sequences included."""
    connection = pg.admin.connect(autocommit=True)
    query = SQL("SELECT ROW({})::text FROM pgtick.{} ORDER BY 1")
    return {
        table: connection.execute(
            query.format(SQL(", ").join(map(Identifier, names)), Identifier(table))
        ).fetchall()
        for table, names in tables.items()
    }
