"""A node with little to do."""

import math
import time
from statistics import median

from bench import jobs, ledger
from bench.figures import Figure, at_most, below
from bench.meters import megabytes, node_processes, percent_of_a_core, sampling
from bench.rig import poll, sleep_until

FLAT = at_most(20)
"""Megabytes of growth that still count as flat memory."""

# So long that the node has closed its session in between, and out of step with pg_cron's minutes.
_PERIOD = 5.303


def lateness(rig):
    """A lone job beside pg_cron's, for three whole minutes; meanwhile, an idle node"""
    theirs, ours, idle = rig.pg_cron(), rig.pgtick(), rig.pgtick()
    ours.node()
    idle_node = idle.node()
    jobs.add_idle(idle, 10)

    # pg_cron 1.4 gives one sample a minute.
    minutes = rig.size(rig.repeats)
    first = math.ceil((time.time() + 2 * _PERIOD) / 60) * 60
    last = first + 60 * (minutes - 1)
    theirs.sql(
        "SELECT cron.schedule(%s, %s)",
        [
            ",".join(str(at // 60 % 60) for at in range(first, last + 1, 60)) + " * * * *",
            "INSERT INTO ledger VALUES (1, date_trunc('minute', now()))",
        ],
    )
    ours.sql(
        "SELECT pgtick.schedule('lone', %s, %s, ends_at => to_timestamp(%s))",
        [f"{_PERIOD} seconds", ledger.INSERT_DUE % 1, last],
    )
    share = percent_of_a_core(node_processes(idle, idle_node), lambda: sleep_until(last + 1))

    medians = []
    for db in (theirs, ours):
        poll(db, "SELECT count(end_time) = count(*) FROM cron.job_run_details")
        ledger.check_history(db, minutes if db is theirs else ledger.count_distinct(db))
        late = db.sql("SELECT at - due FROM ledger")
        medians.append(median(span.total_seconds() * 1000 for (span,) in late))
    ledger.check_once(minutes, theirs)
    name = f"A lone job's median lateness ({len(late)} runs, and {minutes} of pg_cron)"
    yield Figure(name, medians[1], "ms", ("pg_cron", medians[0]), ratio=at_most(0.5))
    yield Figure("An idle node and its backends", share, "% of a core", limit=below(1))
    yield Figure("An idle node's memory", megabytes(idle_node.pid), "MB", limit=below(80))


def big_result(rig):
    """A job that returns 10 million rows"""
    db, rows = rig.pgtick(), rig.size(10_000_000, least=2)
    node = db.node()
    query = f"SELECT generate_series(1, {rows}), 'a line of text to go with it'"
    db.sql("SELECT pgtick.schedule('rows', NULL, %s)", [query])
    with sampling(lambda: megabytes(node.pid), 0.02) as sizes:
        seconds = jobs.run_now(db, "rows")
    message = db.one("SELECT message FROM pgtick.run")
    ledger.require(str(rows) in message.split(), f"the run says {message}")
    yield Figure(f"{rows:,} rows: the node grows by", max(sizes) - sizes[0], "MB", limit=FLAT)
    yield Figure(f"{rows:,} rows: the run takes", seconds, "s")
