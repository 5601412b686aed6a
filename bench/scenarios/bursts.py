"""Many one-row inserts that are due at one instant."""

from contextlib import contextmanager
from statistics import median

import psycopg

from bench import jobs, ledger, pgbench
from bench.burst import MinuteBurst, PgtickBurst, RebootBurst
from bench.delay import delaying_proxy
from bench.figures import Figure, at_least
from bench.meters import cpu_seconds, timed

SMALL, BIG = 1000, 10_000
FAR_SESSIONS = 128


def pg_cron_rate(rig):
    db = rig.pg_cron()
    jobs.add_burst(db, rig.size(SMALL))
    return rig.median(RebootBurst(db).rate)


def small_rate(rig):
    return _pgtick_rate(rig, SMALL)


def big_rate(rig):
    return _pgtick_rate(rig, BIG)


def _pgtick_rate(rig, count):
    db = rig.pgtick()
    db.node()
    jobs.add_burst(db, rig.size(count))
    return rig.median(PgtickBurst(db).rate)


def burst(rig):
    """1,000 inserts due at once, beside pg_cron"""
    name = f"{rig.size(SMALL):,} inserts due at once"
    reference = "pg_cron", rig.shared(pg_cron_rate)
    yield Figure(name, rig.shared(small_rate), "runs/s", reference, ratio=at_least(10))


def big_burst(rig):
    """10,000 inserts due at once, beside pg_cron and pgbench"""
    count = rig.size(BIG)
    name, rate = f"{count:,} inserts due at once", rig.shared(big_rate)
    with rig.scope():
        db, length = rig.plain(), f"--transactions={-(-count // 32)}"
        limit = rig.median(lambda: pgbench.rate(db, pgbench.INSERT, 32, length))
    yield Figure(name, rate, "runs/s", ("pgbench", limit), ratio=at_least(1 / 3))
    db = rig.pg_cron()
    jobs.add_burst(db, count)
    yield Figure(name, rate, "runs/s", ("pg_cron", MinuteBurst(db).rate()), ratio=at_least(15))


def spread(rig):
    """A burst over 20 roles and 5 databases, beside pg_cron"""
    count = rig.size(SMALL)
    with rig.scope():
        db = rig.pg_cron()
        reference = rig.median(RebootBurst(db, _add_spread(db, count)).rate)
    db = rig.pgtick()
    ledgers = _add_spread(db, count)
    db.node()
    rate = rig.median(PgtickBurst(db, ledgers).rate)
    name = f"{count:,} inserts over 20 roles and 5 databases"
    yield Figure(name, rate, "runs/s", ("pg_cron", reference), ratio=at_least(5))


def _add_spread(db, count):
    """Every role has jobs in every database. Gives the databases."""
    roles = [db.new_role().role for _ in range(20)]
    databases = [db.new_database() for _ in range(5)]
    for database in databases:
        database.sql(ledger.TABLE)
    db.admin.sql(
        "SELECT count(cron.schedule_in_database('burst ' || n, %s, format(%s, n),"
        " (%s::text[])[1 + n / 20 %% 5], (%s::text[])[1 + n %% 20])) FROM generate_series(1, %s) n",
        [jobs.NEVER, ledger.INSERT, [database.name for database in databases], roles, count],
    )
    return databases


def far_node(rig):
    """The big burst, with 1 ms added to each round trip between node and server"""
    count, loopback = rig.size(BIG), ("loopback", rig.shared(big_rate))
    db = rig.pgtick(max_connections=FAR_SESSIONS + 50)
    port, proxy = rig.enter(delaying_proxy(db.server.port, 0.001))
    dsn = db.server.dsn(db.name, db.role, port=port)
    added = _round_trip(dsn) - _round_trip(db.dsn)
    db.node("--max-running", FAR_SESSIONS, dsn=dsn)
    jobs.add_burst(db, count)
    spent = []

    @contextmanager
    def proxy_meter():
        before = cpu_seconds(proxy)
        yield
        spent.append(cpu_seconds(proxy) - before)

    far = PgtickBurst(db)
    rate = rig.median(lambda: far.rate(proxy_meter))
    name = f"{count:,} inserts, 1 ms a round trip, --max-running {FAR_SESSIONS}"
    yield Figure(name, rate, "runs/s", loopback, ratio=at_least(0.5))
    yield Figure("The proxy adds to a round trip, when idle", added * 1000, "ms")
    yield Figure("The proxy itself uses", 100 * median(spent) * rate / count, "% of a core")


def _round_trip(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return median(timed(connection.execute, "SELECT") for _ in range(200))
