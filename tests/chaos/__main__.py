"""`make chaos`: times single faults, fails over under Patroni, then raises a long storm."""

import argparse
import io
import random
import signal
import sys
import time
from contextlib import ExitStack, contextmanager, redirect_stdout

from chaos import scenarios
from chaos.cluster import Cluster
from chaos.faults import Storm
from chaos.oracle import judge
from chaos.patroni import patroni_pair
from chaos.workload import Workload
from support import LocalServer, Proxy, Replica, Sandbox

_SUCCEEDED = "SELECT count(*) FROM pgtick.run WHERE status = 'succeeded'"


def say(text):
    print(text, file=sys.__stdout__, flush=True)


def row(what, seconds, target):
    is_met = seconds <= target
    say(f"{what:<62} {seconds:6.2f} s   target {target} s{'' if is_met else '   MISSED'}")
    return is_met


@contextmanager
def scheduler():
    """Gives a `pg` on a server of its own, and a function to start helpers that outlast it."""
    with ExitStack() as servers, Sandbox() as sandbox:
        yield (
            sandbox.database(servers.enter_context(LocalServer())).install(),
            servers.enter_context,
        )


def node_faults(_):
    for fault, target in (("killed", 5), ("frozen", 15), ("cut off", 15)):
        with scheduler() as (pg, keep):
            figures = scenarios.node_fault(pg, keep(Proxy(pg.server)), fault)
        yield row(f"Node {fault}: its run in flight starts again after", figures.run_again, target)
        say(f"  due times of other jobs without a run: {figures.passed_over}   target 0")
        say(f"  their latest start: {figures.lateness:.2f} s after the due time")
        yield not figures.passed_over


def server_faults(_):
    for what, mode in (("crash", "immediate"), ("restart", "fast")):
        with scheduler() as (pg, _):
            yield row(
                f"Server {what}: every job has run again after", scenarios.restart(pg, mode), 5
            )
    with scheduler() as (pg, keep):
        seconds = scenarios.promotion(pg, keep(Replica(pg.server, synchronous=True)))
    yield row("Promotion: every job has run again after", seconds, 5)


def patroni(_):
    with patroni_pair() as (primary, standby), Sandbox() as sandbox:

        def strike():
            primary.lose_power()
            standby.await_role("primary")
            return standby

        pg = sandbox.database(primary).install()
        seconds = scenarios.server_fault(pg, scenarios.dsn_of_all(pg, [primary, standby]), strike)
    yield row("Failover under Patroni: every job has run again after", seconds, 5)


def storm(options):
    say(f"Storm with seed {options.seed}")
    began = time.monotonic()
    with Cluster() as cluster:
        workload = Workload(cluster.pg, plain=options.jobs, special=2)
        faults, runs, blows = Storm(cluster, options.seed), 0, 0
        while faults.counts.total() < options.faults or runs < options.runs:
            faults.blow(options.pause)
            if (blows := blows + 1) % 25 == 0:
                runs = cluster.pg.wait(_SUCCEEDED)
            if blows % 200 == 0:
                elapsed = time.monotonic() - began
                say(f"  {elapsed:4.0f} s: {faults.counts.total()} faults, {runs} runs")
        cluster.calm()
        verdict = judge(workload)
    for title, counts in (("faults", faults.counts), ("runs", verdict.statuses)):
        say(f"{counts.total():,} {title}")
        for name, count in counts.most_common():
            say(f"  {count:7,}  {name}")
    say(f"{verdict.repeated:,} runs took more than one attempt")
    say(f"{len(verdict.violations)} violations, in {time.monotonic() - began:.0f} s")
    for violation in verdict.violations[:50]:
        say(f"  {violation}")
    yield not verdict.violations


PARTS = {"nodes": node_faults, "server": server_faults, "patroni": patroni, "storm": storm}


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="by default all")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--faults", type=int, default=1000, help="at least this many")
    parser.add_argument("--runs", type=int, default=100_000, help="at least this many succeed")
    parser.add_argument("--jobs", type=int, default=350, help="plain ones, each due every second")
    parser.add_argument("--pause", type=float, default=0.15, help="mean seconds between faults")
    parser.add_argument("--logs", action="store_true", help="print the nodes' logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no node is left behind
    with redirect_stdout(sys.stdout if options.logs else io.StringIO()):
        results = [met for part in options.only or PARTS for met in PARTS[part](options)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
