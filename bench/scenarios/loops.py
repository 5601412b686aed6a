"""Batch loops."""

import itertools
from statistics import median

from bench import jobs, ledger, pgbench
from bench.figures import Figure, at_least, at_most
from bench.meters import timed
from bench.rig import poll

_TICK = """
CREATE OR REPLACE FUNCTION tick(process integer) RETURNS batchjobstate LANGUAGE plpgsql AS $$
DECLARE
    call bigint := nextval('calls');
BEGIN
    INSERT INTO ledger (job) VALUES (call);
    RETURN CASE WHEN call < {calls} THEN 'AGAIN' ELSE 'DONE' END;
END $$"""

_STARTS = {
    "A job with repeat": """SELECT pgtick.run_now(pgtick.schedule('loop', NULL, 'SELECT tick(0)',
        repeat => 'until_done', loops => %s, repeat_pause => %s))""",
    "cron.Register": """SELECT cron.Register('tick(integer)',
        _Processes := %s, _IntervalAGAIN := %s)""",
}

_BATCH = "DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT 10000)"
_PURGE = f"""
CREATE PROCEDURE purge() LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        {_BATCH};
        EXIT WHEN NOT FOUND;
        COMMIT;
    END LOOP;
END $$"""


def loops(rig):
    """Loops with no pause, beside pgbench; and how well a pause is kept"""
    db, calls = rig.pgtick(), rig.size(5000, least=16)
    db.node()
    db.sql("CREATE SEQUENCE calls")
    for count, share in ((1, 1 / 5), (8, 1 / 3)):
        rates, references = {name: [] for name in _STARTS}, []
        for _ in range(rig.repeats):
            for name, start in _STARTS.items():
                times = _loop(db, start, calls, count, "0")
                rates[name].append((len(times) - 1) / (times[-1] - times[0]))
            length = f"--transactions={calls // count}"
            references.append(pgbench.rate(db, "SELECT tick(0)", count, length))
        for name, measured in rates.items():
            title, reference = f"{name}, {count} side by side", ("pgbench", median(references))
            yield Figure(title, median(measured), "calls/s", reference, ratio=at_least(share))
    times = _loop(db, _STARTS["cron.Register"], rig.size(30, least=5), 1, "100 ms")
    error = median(abs(b - a - 0.1) * 1000 for a, b in itertools.pairwise(times))
    yield Figure("A 100 ms pause is off by, median", error, "ms", limit=at_most(5))


def _loop(db, start, calls, count, pause):
    """Gives the instant of each call."""
    db.sql(f"TRUNCATE ledger; ALTER SEQUENCE calls RESTART; {_TICK.format(calls=calls)}")
    after = db.one("SELECT coalesce(max(id), 0) FROM pgtick.run")
    runs = f"FROM pgtick.run WHERE id > {after}"
    db.sql(start, [count, pause])
    poll(db, f"SELECT count(finished_at) >= {count} {runs}")
    ledger.check_history(db, count, after)
    made = calls + count - 1  # Each loop hears DONE once.
    ledger.check_once(made, db)
    counted = db.one(f"SELECT sum(calls) {runs}")
    ledger.require(counted == made, f"history counts {counted:,} of {made:,} calls")
    return [at.timestamp() for (at,) in db.sql("SELECT at FROM ledger ORDER BY at")]


def purge(rig):
    """Deleting a million rows in batches of 10,000, beside a procedure"""
    db, rows = rig.pgtick(), rig.size(1_000_000)
    db.node()
    db.sql(f"CREATE TABLE events (id bigint PRIMARY KEY, at timestamptz DEFAULT now()); {_PURGE}")
    db.sql("SELECT pgtick.schedule('purge', NULL, %s, repeat => 'until_no_rows')", [_BATCH])

    def emptying(action):
        db.sql(f"TRUNCATE events; INSERT INTO events SELECT generate_series(1, {rows})")
        db.sql("VACUUM ANALYZE events")
        seconds = action()
        ledger.require(not db.sql("SELECT FROM events LIMIT 1"), "the purge left rows")
        return seconds

    times, references = [], []
    for _ in range(rig.repeats):
        times.append(emptying(lambda: jobs.run_now(db, "purge")))
        references.append(emptying(lambda: timed(db.sql, "CALL purge()")))
    ledger.require(db.sql("SELECT DISTINCT rows FROM pgtick.run") == [(rows,)], "rows miscounted")
    name, reference = f"Purging {rows:,} rows", ("procedure", median(references))
    yield Figure(name, median(times), "s", reference, ratio=at_most(1.2))
