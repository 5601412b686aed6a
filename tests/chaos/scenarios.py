"""One fault at a time, on a scheduler at rest. Each checks the outcome, and gives its times."""

import re
import signal
from dataclasses import dataclass
from datetime import UTC, datetime

from support import wait_for
from support.ledger import HANG_ONCE, HANGING, LEDGER, add_ticks, await_ticks, ending, note, start

_TICKS = 12

# Jobs that the fault caught in flight are not "other jobs".
_OTHERS = """
SELECT coalesce(sum(due_count), 0), extract(epoch FROM max(started_at - scheduled_at))::float8
FROM pgtick.run
WHERE coalesce(last_scheduled_at, scheduled_at) > %s AND job_id NOT IN (
    SELECT job_id FROM pgtick.run WHERE attempt > 1 OR node = %s AND finished_at > %s)
"""
_RESUMED = """
SELECT max(first) FROM (SELECT min(at) AS first FROM ledger WHERE at > %s GROUP BY job) AS jobs
"""


@dataclass
class NodeFigures:
    passed_over: int  # due times of other jobs that got no run
    lateness: float  # the longest that one of their runs started after its due time
    run_again: float  # from the fault until the run that was in flight started again


def node_fault(pg, proxy, fault):
    """One of three nodes is `killed`, `frozen` or `cut off` in the middle of a transaction."""
    pg.sql(LEDGER)
    victim = pg.node(dsn=proxy.dsn(pg))
    run = start(pg, f"{note()}; {HANG_ONCE}")
    pg.wait(HANGING, [1])
    pg.node()
    pg.node()
    add_ticks(pg, _TICKS)
    await_ticks(pg)

    struck_at = pg.one("SELECT now()")
    match fault:
        case "killed":
            victim.kill()
        case "frozen":
            victim.signal(signal.SIGSTOP)
        case "cut off":
            proxy.black_hole()
    assert ending(pg, run) == ("succeeded", 2, 1)
    again_at = pg.one("SELECT started_at FROM pgtick.run WHERE id = %s", [run])
    assert not pg.one(HANGING, [1])
    if fault != "killed":
        meanwhile = "SELECT count(*) FROM ledger WHERE due > %s AND at < %s"
        assert pg.one(meanwhile, [struck_at, again_at]) > 0
        victim.signal(signal.SIGCONT)
        proxy.resume()
        pg.wait("SELECT count(*) = 3 FROM pgtick.node")
    await_ticks(pg)
    assert ending(pg, run) == ("succeeded", 2, 1)
    [(passed_over, lateness)] = pg.sql(_OTHERS, [struck_at, victim.name, again_at])
    return NodeFigures(passed_over, lateness, (again_at - struck_at).total_seconds())


def server_fault(pg, dsn, strike):
    """`strike()` ends the primary, and gives the one that follows it.

    Gives the seconds from when that accepted writes until every job had run again.
    """
    pg.sql(LEDGER)
    nodes = [pg.node(dsn=dsn) for _ in range(2)]
    atomic = start(pg, f"{note()}; {HANG_ONCE}", "atomic")
    at_most_once = start(pg, f"BEGIN; {note()}; COMMIT; {HANG_ONCE}", "at most once")
    add_ticks(pg, _TICKS)
    pg.wait(HANGING, [2])
    await_ticks(pg)

    pg = pg.on(strike())
    assert ending(pg, atomic) == ("succeeded", 2, 1)
    assert ending(pg, at_most_once) == ("unknown", 1, 1)
    await_ticks(pg)
    for node in nodes:
        wait_for(lambda: node.log.count("runs jobs of database") > 1)  # noqa: B023
    opened_at = _accepted_writes_at(pg.server.log)
    return (pg.one(_RESUMED, [opened_at]) - opened_at).total_seconds()


def restart(pg, mode):
    def strike():
        pg.server.restart(mode)
        return pg.server

    return server_fault(pg, pg.dsn, strike)


def promotion(pg, replica):
    def strike():
        pg.server.stop("immediate")
        replica.promote()
        return replica

    return server_fault(pg, dsn_of_all(pg, [replica, pg.server]), strike)


def dsn_of_all(pg, servers):
    ports = ",".join(str(server.port) for server in servers)
    return f"host={','.join('127.0.0.1' for _ in servers)} port={ports} " + (
        f"dbname={pg.name} user={pg.role}"
    )


def _accepted_writes_at(log):
    times = re.findall(
        r"^(.{23}) (?:UTC|GMT) .*database system is ready to accept connections", log, re.M
    )
    return datetime.fromisoformat(times[-1]).replace(tzinfo=UTC)
