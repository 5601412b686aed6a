"""Short ways to make a job, run it and read what happened."""

import json
from types import SimpleNamespace

from support.database import unique

LEDGER = """
CREATE TABLE ledger (
    id serial, note text, at timestamptz DEFAULT clock_timestamp(),
    due timestamptz DEFAULT nullif(current_setting('pgtick.scheduled_at', true), '')::timestamptz
);
GRANT ALL ON ledger, ledger_id_seq TO PUBLIC
"""
GATE = "SELECT pg_advisory_xact_lock_shared(1)"


def write(note):
    return f"INSERT INTO ledger (note) VALUES ('{note}')"


def notes(pg):
    return [note for (note,) in pg.sql("SELECT note FROM ledger ORDER BY id")]


def close_gate(pg):
    """Holds every job that runs GATE, until the connection that this gives is closed."""
    holder = pg.connect(autocommit=True)
    holder.execute("SELECT pg_advisory_lock(1)")
    return holder


def wait_at_gate(pg, count=1):
    pg.wait(
        "SELECT count(*) = %s FROM pg_locks l JOIN pg_database d ON d.oid = l.database"
        " WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()",
        [count],
    )


def add(pg, command=None, steps=(), **options):
    """Make a job, by default with no schedule. A step is its command, or a dict of its columns."""
    steps = [{"command": step} if isinstance(step, str) else step for step in steps]
    job = {"name": unique("job"), "command": command, "steps": steps} | options
    return pg.one("SELECT pgtick._save(%s)", [json.dumps(job)])


def start(pg, job):
    return pg.one("SELECT pgtick.run_now(%s)", [job])


def finish(pg, run_id):
    query = "SELECT to_json(r) FROM pgtick.run r WHERE id = %s AND finished_at IS NOT NULL"
    return SimpleNamespace(**pg.wait(query, [run_id]))


def run(pg, command=None, steps=(), **options):
    return finish(pg, start(pg, add(pg, command, steps, **options)))


def value(pg, query, **options):
    """The one value that a query gives when it runs as a job."""
    done = run(pg, query, **options)
    assert done.status == "succeeded", done.message
    return done.output and done.output.split("\n", 1)[1]


def statuses(pg, job):
    query = "SELECT status FROM pgtick.run WHERE job_id = %s ORDER BY scheduled_at, id"
    return [status for (status,) in pg.sql(query, [job])]


def step_statuses(pg, run_id):
    query = "SELECT status FROM pgtick.step_run WHERE run_id = %s ORDER BY started_at"
    return [status for (status,) in pg.sql(query, [run_id])]
