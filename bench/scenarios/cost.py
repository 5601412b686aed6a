"""What the scheduler costs the database."""

import time
from collections import Counter
from contextlib import contextmanager

from bench import jobs, ledger, pgbench
from bench.burst import PgtickBurst, RebootBurst
from bench.figures import Figure
from bench.load import SteadyLoad
from bench.meters import cpu_seconds, node_processes, sampling
from bench.scenarios.bursts import BIG, SMALL

_COUNTING = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.max": 100_000}
_COUNTED = (
    ("Statements", ""),
    ("Transactions that write", ""),
    ("WAL", "bytes"),
    ("New entries in pg_stat_statements", ""),
)
# The benchmark's own polling is left out.
_COUNTERS = """
SELECT sum(calls), pg_snapshot_xmax(pg_current_snapshot())::text::numeric,
       pg_current_wal_insert_lsn() - '0/0', count(*)
FROM pg_stat_statements WHERE query !~ 'count\\(end_time\\)|pg_stat_statements'"""

_TURN_HOLDER = """
SELECT max(pid) FROM pg_locks
WHERE relation = 'pgtick._turn'::regclass AND mode = 'ExclusiveLock' AND granted"""


def cost(rig):
    """Statements, commits and WAL for each run, beside pg_cron"""
    count = rig.size(SMALL)
    with rig.scope():
        db = rig.pg_cron(**_COUNTING)
        jobs.add_burst(db, count)
        references = _count_per_run(RebootBurst(db))
    db = rig.pgtick(**_COUNTING)
    db.node()
    jobs.add_burst(db, count)
    values = _count_per_run(PgtickBurst(db))
    for (name, unit), value, reference in zip(_COUNTED, values, references, strict=True):
        yield Figure(f"{name} per run, the job's own included", value, unit, ("pg_cron", reference))


def _count_per_run(burst):
    burst.db.sql("CREATE EXTENSION pg_stat_statements")
    readings = []

    @contextmanager
    def meter():
        readings.extend(burst.db.sql(_COUNTERS))
        yield
        readings.extend(burst.db.sql(_COUNTERS))

    burst.rate(meter)
    return [float(after - before) / burst.count for before, after in zip(*readings, strict=True)]


def turn(rig):
    """The part of a burst that more nodes could not share"""
    db, count = rig.pgtick(), rig.size(BIG)
    node = db.node()
    jobs.add_burst(db, count)
    burst, processes = PgtickBurst(db), node_processes(db, node)
    watcher = db.admin.connect(autocommit=True)
    holders, spent, bursts = [], Counter(), []

    def look():
        return time.time(), watcher.execute(_TURN_HOLDER).fetchone()[0]

    @contextmanager
    def meter():
        spent.subtract({pid: cpu_seconds(pid) for pid in processes})
        with sampling(look, 0.005) as samples:
            yield
        spent.update({pid: cpu_seconds(pid) for pid in processes})
        holders.extend(samples)

    for _ in range(rig.repeats):
        took = count / burst.rate(meter)
        bursts.append((burst.due, burst.due + took))
    during = [pid for at, pid in holders if any(start <= at <= end for start, end in bursts)]
    held = Counter(filter(None, during))
    ledger.require(held, "no sample saw the turn lock held")
    runs, seconds = count * rig.repeats, sum(end - start for start, end in bursts)
    share, busy = held.total() / len(during), spent[held.most_common(1)[0][0]]
    yield Figure(f"Turn lock held during a burst ({len(during):,} samples)", 100 * share, "%")
    yield Figure("The dispatch backend uses", 100 * busy / seconds, "% of a core")
    yield Figure("The dispatch backend's processor time per run", 1e6 * busy / runs, "us")
    yield Figure("The node's processor time per run", 1e6 * spent[node.pid] / runs, "us")
    yield Figure(
        "Estimated limit of one primary: lock always held", runs / seconds / share, "runs/s"
    )
    yield Figure("Estimated limit of one primary: dispatch on its own core", runs / busy, "runs/s")


def neighbour(rig):
    """An unrelated pgbench, beside 500 runs/s"""
    db, per_second, seconds = rig.pgtick(), rig.size(500), rig.size(2)
    other = db.new_database()
    other.sql(ledger.TABLE)
    # Only transactions that notify wait for the lock that another's NOTIFY takes.
    scripts = {"inserts": pgbench.INSERT, "inserts and notifies": f"{pgbench.INSERT}\\; NOTIFY app"}

    def rates():
        return [
            rig.median(lambda script=script: pgbench.rate(other, script, 4, f"--time={seconds}"))
            for script in scripts.values()
        ]

    alone = rates()
    db.node()
    load = SteadyLoad(db, per_second, len(scripts) * rig.repeats * (seconds + 1))
    load.wait_until(0)
    beside = rates()
    ledger.require(time.time() < load.start + load.seconds, "the load ended before pgbench did")
    ledger.require(load.finish() == 0, "the load skipped due times")
    for what, rate, reference in zip(scripts, beside, alone, strict=True):
        name = f"pgbench that {what}, beside {per_second:,} runs/s"
        yield Figure(name, rate, "tps", ("alone", reference))
