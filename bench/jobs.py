"""Making many jobs at once, through the public functions."""

from bench import ledger
from bench.rig import poll

NEVER = "0 0 31 2 *"

# Daily, at a thousand different times, of which none is within the next two hours.
LATER = "format('%s %s * * *', n % 60, (extract(hour FROM now())::int + 3 + n / 60 % 17) % 24)"


def add_burst(db, count, command=ledger.INSERT):
    """Jobs for a burst to set off, on pgtick or pg_cron."""
    db.sql(
        "SELECT count(cron.schedule('burst ' || n, %s, format(%s, n)))"
        " FROM generate_series(1, %s) n",
        [NEVER, command, count],
    )


def add_idle(db, count):
    """Jobs that will not come due during a benchmark, on pgtick or pg_cron."""
    db.sql(
        f"SELECT count(cron.schedule('idle ' || n, {LATER}, 'SELECT ' || n))"
        f" FROM generate_series(1, {count}) n"
    )


def wait_in_force(db, prefix, every=0.25):
    """Wait until the node knows when each job of this name is next due. Gives when that was."""
    unplanned = "SELECT FROM pgtick.job_status WHERE name ^@ %s AND next_run_at IS NULL"
    return poll(db, f"SELECT now() WHERE NOT EXISTS ({unplanned})", [prefix], every).timestamp()


def wait_until_idle(db):
    poll(db, "SELECT count(finished_at) = count(*) FROM pgtick.run")


def wait_for_run(db, run):
    """Gives how many seconds a run took, once it has succeeded."""
    poll(db, "SELECT finished_at FROM pgtick.run WHERE id = %s", [run], every=0.1)
    [(status, message, took)] = db.sql(
        "SELECT status, message, finished_at - started_at FROM pgtick.run WHERE id = %s", [run]
    )
    ledger.require(status == "succeeded", f"the run ended {status}: {message}")
    return took.total_seconds()


def run_now(db, name):
    return wait_for_run(db, db.one("SELECT pgtick.run_now(%s::text)", [name]))
