"""Run-now, groups, retries, alerts, backfills and triggers."""

import json
import time
from datetime import timedelta
from statistics import median

from bench import jobs, ledger, pgbench
from bench.burst import PgtickBurst
from bench.figures import Figure, below
from bench.meters import timed
from bench.rig import poll
from bench.scenarios.bursts import SMALL, small_rate
from support.http import HttpServer


def run_now(rig):
    """From the call of run_now to the job's insert, on an idle node"""
    db = rig.pgtick()
    db.node()
    db.sql("SELECT pgtick.schedule('manual', NULL, %s)", [ledger.INSERT_DUE % 1])
    caller = db.connect(autocommit=True)

    def latency(gap, count):
        db.sql("TRUNCATE ledger")
        calls = []
        for _ in range(count):
            time.sleep(gap)
            call = caller.execute("SELECT statement_timestamp(), pgtick.run_now('manual')")
            called_at, run = call.fetchone()
            calls.append(called_at)
        time.sleep(0.1)
        jobs.wait_for_run(db, run)
        ledger.check_once(count, db)
        inserts = zip(calls, db.sql("SELECT at FROM ledger ORDER BY due"), strict=True)
        return median((at - called_at).total_seconds() * 1000 for called_at, (at,) in inserts)

    warm = latency(0.1, rig.size(30, least=3))
    yield Figure("run_now to start, median, session still open", warm, "ms", limit=below(20))
    cold = latency(3.2, rig.repeats)
    yield Figure("run_now to start, median, new session", cold, "ms", limit=below(20))


def group(rig):
    """A burst inside a group of 8"""
    count, reference = rig.size(SMALL), ("no group", rig.shared(small_rate))
    db = rig.pgtick()
    db.node()
    jobs.add_burst(db, count)
    db.sql("INSERT INTO pgtick.concurrency_group (name, max_running) VALUES ('eight', 8)")
    db.sql("UPDATE pgtick.job SET concurrency_group = 'eight'")
    rate = rig.median(PgtickBurst(db).rate)
    yield Figure(f"{count:,} inserts in a group of 8", rate, "runs/s", reference)


def failures(rig):
    """1,000 jobs that fail three times and alert a webhook"""
    db, count, web = rig.pgtick(), rig.size(SMALL), rig.enter(HttpServer())
    db.node(env={"PGTICK_CHANNELS": json.dumps({"ops": {"webhook": web.url}})})
    jobs.add_burst(db, count, f"{ledger.INSERT}; SELECT 1 / 0")
    db.sql("UPDATE pgtick.job SET retries = 2, retry_delay = '10 milliseconds'")
    burst = PgtickBurst(db, writes=0)
    rate = burst.rate(status="failed")
    thrice = db.one("SELECT count(*) FROM pgtick.run WHERE attempt = 3")
    ledger.require(thrice == count, f"{thrice:,} of {count:,} runs made three attempts")
    yield Figure(f"{count:,} failing jobs, two retries each", 3 * rate, "attempts/s")

    poll(db, "SELECT count(sent_at) >= %s FROM pgtick.alert_delivery", [count])
    alerted = [alert["job_id"] for request in web.requests for alert in request.json()["alerts"]]
    ledger.require(len(alerted) == len(set(alerted)) == count, f"{len(alerted):,} alerts came")
    sent = db.one("SELECT max(sent_at) FROM pgtick.alert_delivery").timestamp()
    yield Figure("From the last failure to the last alert", sent - burst.due - count / rate, "s")


def backfill(rig):
    """A backfill of 10,000 runs"""
    db, count = rig.pgtick(), rig.size(10_000)
    db.node()
    db.sql(f"SELECT cron.schedule('daily', {jobs.LATER}, 'SELECT') FROM (SELECT 0 AS n) AS one")
    db.sql("UPDATE pgtick.job SET command = %s", [ledger.INSERT_DUE % 1])
    next_at = poll(db, "SELECT next_run_at FROM pgtick.job_status")

    def fill():
        days = [next_at - timedelta(days=count), next_at - timedelta(days=1)]
        db.sql("SELECT pgtick.backfill('daily', %s, %s)", days)
        poll(db, "SELECT remaining = 0 FROM pgtick.backfill_status", every=0.1)

    seconds = timed(fill)
    ledger.check_history(db, count)
    ledger.check_once(count, db)
    yield Figure(f"A backfill of {count:,} runs, one at a time", count / seconds, "runs/s")


def trigger(rig):
    """What run_on_change costs four writers"""
    db = rig.pgtick()
    db.node()
    db.sql("CREATE TABLE seen (at timestamptz)")
    db.sql("SELECT pgtick.schedule('react', NULL, 'INSERT INTO seen VALUES (now())')")

    def rate():
        return pgbench.rate(db, pgbench.INSERT, 4, f"--transactions={rig.size(4000)}")

    reference = "no trigger", rig.median(rate)
    db.sql(
        "CREATE TRIGGER react AFTER INSERT ON ledger EXECUTE FUNCTION pgtick.run_on_change('react')"
    )
    triggered = rig.median(rate)
    poll(db, "SELECT max(at) > (SELECT max(at) FROM ledger) FROM seen", patience=30)
    yield Figure("One-row inserts into a table with the trigger", triggered, "tps", reference)
