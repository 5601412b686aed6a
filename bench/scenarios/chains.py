"""pg_timetable's chains, programs and COPY."""

import filecmp
import subprocess
from statistics import median

from psycopg.types.json import Jsonb

from bench import jobs, ledger
from bench.burst import PgtickBurst
from bench.figures import Figure, at_least, at_most
from bench.meters import megabytes, sampling, timed
from bench.scenarios.bursts import SMALL, pg_cron_rate
from bench.scenarios.quiet import FLAT


def chains(rig):
    """Bursts of one-task chains, ten-step chains, remote steps and programs"""
    count, few = rig.size(SMALL), rig.size(SMALL / 4)
    reference = "pg_cron", rig.shared(pg_cron_rate)
    rate = _rate(rig, _one_task, count)
    yield Figure(f"{count:,} add_job chains", rate, "runs/s", reference, ratio=at_least(8))
    yield Figure(f"{few:,} chains of ten inserts", 10 * _rate(rig, _ten_steps, few), "steps/s")
    yield Figure(f"{few:,} inserts on another server", _rate(rig, _remote, few), "runs/s")
    yield Figure(f"{few:,} programs", _rate(rig, _programs, few), "runs/s")


def _rate(rig, make_burst, count):
    with rig.scope():
        return rig.median(make_burst(rig, rig.pgtick(), count).rate)


def _add_chains(db, count):
    db.sql(
        "SELECT count(timetable.add_job('burst ' || n, %s, format(%s, n)))"
        " FROM generate_series(1, %s) n",
        [jobs.NEVER, ledger.INSERT, count],
    )


def _one_task(rig, db, count):
    db.node()
    _add_chains(db, count)
    return PgtickBurst(db)


def _ten_steps(rig, db, count):
    db.node()
    db.sql(
        "INSERT INTO timetable.chain (chain_name, run_at, live)"
        " SELECT 'burst ' || n, %s, true FROM generate_series(1, %s) n",
        [jobs.NEVER, count],
    )
    db.sql(
        "INSERT INTO timetable.task (chain_id, task_order, command)"
        " SELECT chain_id, step, format(%s, chain_id * 10 + step)"
        " FROM timetable.chain, generate_series(0, 9) step",
        [ledger.INSERT],
    )
    return PgtickBurst(db, writes=10)


def _remote(rig, db, count):
    other = rig.plain()
    (db.sandbox.folder / "pgtick.toml").write_text(
        f'services.other = {{ connection = "{other.dsn}", roles = ["{db.owner}"] }}'
    )
    db.node("--allow", "network", cwd=db.sandbox.folder)
    _add_chains(db, count)
    db.sql("UPDATE timetable.task SET database_connection = 'service=other'")
    return PgtickBurst(db, [other])


class _ProgramBurst(PgtickBurst):
    """Each program adds a line to a file, which stands in for the ledger."""

    def rate(self):
        lines = self.db.sandbox.folder / "lines"
        lines.write_text("")
        rate = super().rate()
        written = lines.read_text().split()
        once = len(written) == len(set(written)) == self.count
        ledger.require(once, f"{self.count:,} programs wrote {len(written):,} lines")
        return rate


def _programs(rig, db, count):
    db.node("--allow", "programs", cwd=db.sandbox.folder)
    db.sql(
        "SELECT count(timetable.add_job('burst ' || n, %s, '/bin/sh',"
        " jsonb_build_array('-c', 'echo ' || n || ' >> lines'), 'PROGRAM'))"
        " FROM generate_series(1, %s) n",
        [jobs.NEVER, count],
    )
    return _ProgramBurst(db, writes=0)


def copy(rig):
    """CopyToFile of 1 GB, beside psql's \\copy"""
    db = rig.pgtick()
    ours, theirs = db.sandbox.folder / "ours", db.sandbox.folder / "theirs"
    node = db.node("--allow", "files", env={"PGTICK_FOLDERS": db.sandbox.folder})
    # Lines of 100 bytes. The table is small enough to stay in the cache, and is read many times.
    db.sql(
        "CREATE TABLE lines AS SELECT 1000000 + n AS id, md5(n::text), repeat('x', 58) AS filler"
        " FROM generate_series(1, 10000) n"
    )
    passes = rig.size(1000)
    query = f"(SELECT lines.* FROM lines, generate_series(1, {passes}))"
    parameters = Jsonb({"sql": f"COPY {query} TO STDOUT", "filename": ours.name})
    db.sql(
        "SELECT timetable.add_job('copy', %s, 'CopyToFile', %s, 'BUILTIN')",
        [jobs.NEVER, parameters],
    )
    psql = [db.server.binaries / "psql", "-Xq", db.dsn, "-c", f"\\copy {query} TO '{theirs}'"]

    times, references = [], []
    with sampling(lambda: megabytes(node.pid), 0.05) as sizes:
        for _ in range(rig.repeats):
            times.append(jobs.run_now(db, "copy"))
            references.append(timed(subprocess.check_call, psql))
            ledger.require(filecmp.cmp(ours, theirs, shallow=False), "the two files differ")
            size = ours.stat().st_size
            ours.unlink()
            theirs.unlink()
    name, reference = f"CopyToFile of {size / 1e6:,.0f} MB", ("psql", median(references))
    yield Figure(name, median(times), "s", reference, ratio=at_most(1.5))
    yield Figure(f"{name}: the node grows by", max(sizes) - sizes[0], "MB", limit=FLAT)
