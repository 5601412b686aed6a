"""Commands, timed as whole processes."""

from statistics import median

from bench import jobs, ledger
from bench.figures import Figure, at_most, below
from bench.history import fill_history
from bench.meters import run_command, timed
from bench.scenarios.quiet import FLAT
from support import run_pgtick

JOBS = 10_000


def explain(rig):
    """pgtick explain"""
    runs = [timed(run_pgtick, "explain", "30 2 * * 1-5") for _ in range(3 * rig.repeats)]
    yield Figure("pgtick explain", median(runs), "s", limit=at_most(0.3))


def apply(rig):
    """pgtick apply and export with 10,000 jobs"""
    count, times = rig.size(JOBS), []
    text = "jobs:\n" + "".join(
        f"  - name: job {n}\n"
        f"    schedule: {n % 60} {n // 60 % 24} * * *\n"
        f"    command: DELETE FROM events WHERE tenant = {n} AND at < now() - interval '30 days'\n"
        f"    timeout: 5 minutes\n"
        f"    retries: {n % 3}\n"
        for n in range(count)
    )
    server = rig.plain()
    file = server.sandbox.folder / "jobs.yaml"
    file.write_text(text)
    for _ in range(rig.repeats):
        db = server.new_database().install()
        times.append(run_command(db, "apply", file)[0])
        _check_jobs(db, count)
    yield Figure(f"Applying {count:,} new jobs", median(times), "s", limit=below(5))
    yield Figure("Applying them again", run_command(db, "apply", file)[0], "s", limit=below(5))
    yield Figure("Exporting them", run_command(db, "export")[0], "s")


def imports(rig):
    """pgtick import pg_cron with 10,000 jobs, and with a million runs"""
    count, runs = rig.size(JOBS), rig.size(1_000_000)
    seconds = rig.median(lambda: _import(rig, count, 0)[0])
    yield Figure(f"Importing {count:,} jobs", seconds, "s", limit=below(5))
    _, before = _import(rig, 100, rig.size(100_000))
    seconds, peak = _import(rig, 100, runs)
    name = f"Importing {runs:,} runs"
    yield Figure(f"{name}: peak memory over that for a tenth", peak - before, "MB", limit=FLAT)
    yield Figure(name, runs / seconds, "rows/s")


def _import(rig, count, runs):
    with rig.scope():
        db = rig.pg_cron()
        jobs.add_idle(db, count)
        if runs:
            fill_history(db, runs)
        db.admin.install().node()
        cost = run_command(db.admin, "import", "pg_cron", "--yes", *["--history"] * bool(runs))
        _check_jobs(db.admin, count)
        ledger.require(not db.sql("SELECT FROM cron.job WHERE active"), "originals are still on")
        moved = db.admin.one("SELECT count(*) FROM pgtick.run")
        ledger.require(moved == runs, f"{moved:,} of {runs:,} runs were imported")
        return cost


def _check_jobs(db, count):
    found = db.one("SELECT count(*) FROM pgtick.job WHERE active")
    ledger.require(found == count, f"{found:,} of {count:,} jobs are there and active")
