"""Loads that last."""

import time
from statistics import mean

import psutil

from bench import jobs
from bench.figures import Figure, at_most
from bench.load import SteadyLoad
from bench.meters import megabytes, node_processes, percent_of_a_core, sampling, timed

_TABLES = "FROM pg_stat_user_tables WHERE schemaname = 'pgtick'"


def many_jobs(rig):
    """100,000 idle jobs: scheduling them, their cost, and 3,000 one-second jobs beside them"""
    idle, busy, seconds = rig.size(100_000), rig.size(3000), rig.size(20, least=3)
    with rig.scope():
        reference = "pg_cron", timed(jobs.add_idle, rig.pg_cron(), idle)
    db = rig.pgtick()
    node = db.node()
    took, committed = timed(jobs.add_idle, db, idle), time.time()
    yield Figure(f"cron.schedule of {idle:,} jobs", took, "s", reference, ratio=at_most(2))
    took = jobs.wait_in_force(db, "idle ", every=0.5) - committed
    yield Figure("All in force after", took, "s", limit=at_most(10))

    time.sleep(rig.size(5))
    share = percent_of_a_core(node_processes(db, node), lambda: time.sleep(seconds))
    name = f"{idle:,} idle jobs"
    yield Figure(f"{name}: the node and its backends", share, "% of a core", limit=at_most(1))
    yield Figure(f"{name}: the node's memory", megabytes(node.pid), "MB", limit=at_most(100))

    load = SteadyLoad(db, busy, seconds)
    name = f"{busy:,} one-second jobs beside them for {seconds} s: skipped"
    yield Figure(name, load.finish(), limit=at_most(0))
    yield Figure("Their lateness, 99th percentile", load.lateness(0, seconds, 0.99), "ms")


def old_snapshot(rig):
    """500 runs/s for 10 minutes while another backend holds an old snapshot"""
    db, count = rig.pgtick(), rig.size(500)
    window, held = rig.size(30, least=2), rig.size(600, least=4)
    released = window + held
    end = released + 3 * window
    db.node()
    load = SteadyLoad(db, count, end)
    load.wait_until(window)
    with db.connect() as holder:
        holder.execute(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM ledger LIMIT 1"
        )
        load.wait_until(released)
        dead_rows = f"SELECT sum(n_dead_tup)::float8 {_TABLES}"
        worst = "at its release", db.one(dead_rows)
    load.wait_until(end)
    left = db.one(dead_rows)
    name = f"{count:,} runs/s, a snapshot held for {held} s: skipped"
    yield Figure(name, load.finish(), limit=at_most(0))
    before = "before", load.lateness(0, window)
    late = load.lateness(released - window, released)
    yield Figure("Median lateness just before its release", late, "ms", before)
    late = load.lateness(end - window, end)
    yield Figure(f"Median lateness {2 * window} s after", late, "ms", before, ratio=at_most(1.5))
    yield Figure(f"Dead rows {3 * window} s after", left, "", worst, limit=at_most(10_000))


def soak(rig):
    """1,000 runs/s for 30 minutes, with pruning"""
    db, count, third = rig.pgtick(), rig.size(1000), rig.size(600, least=4)
    node = db.node()
    watcher = db.connect(autocommit=True)

    def read():
        tables = watcher.execute(f"SELECT sum(pg_total_relation_size(relid))::float8 {_TABLES}")
        return megabytes(node.pid), psutil.Process(node.pid).num_fds(), tables.fetchone()[0] / 1e6

    load = SteadyLoad(db, count, 3 * third, keep_runs=rig.size(100))
    means = []
    load.wait_until(third)
    for end in (2 * third, 3 * third):
        with sampling(read, 1) as samples:
            load.wait_until(end)
        means.append([mean(column) for column in zip(*samples, strict=True)])
    name = f"{count:,} runs/s for {load.seconds:,} s: skipped"
    yield Figure(name, load.finish(is_pruned=True), limit=at_most(0))
    measures = ("The node's memory", "MB"), ("Its descriptors", ""), ("pgtick's tables", "MB")
    for (name, unit), middle, last in zip(measures, *means, strict=True):
        yield Figure(f"{name}, last third", last, unit, ("middle", middle), ratio=at_most(1.1))
    middle, last = load.lateness(third, 2 * third), load.lateness(2 * third, 3 * third)
    yield Figure("Median lateness, last third", last, "ms", ("middle", middle), ratio=at_most(1.25))
