"""Reading a long history, in SQL and in the console."""

import itertools
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx2

from bench import jobs, ledger
from bench.burst import PgtickBurst
from bench.figures import Figure, at_least, at_most, below
from bench.history import fill_history
from bench.meters import sampling, timed
from bench.scenarios.bursts import BIG
from support import PGTICK, clean_env

_JOINED = "FROM cron.job_run_details d JOIN cron.job j USING (jobid)"
_SECONDS = "extract(epoch FROM end_time - start_time)"
_MONITORING = {
    "The last 20 runs": """
        SELECT *, end_time - start_time FROM cron.job_run_details
        ORDER BY start_time DESC LIMIT 20""",
    "The last day's failures": f"""
        SELECT jobid, jobname, status, return_message, start_time {_JOINED}
        WHERE status <> 'succeeded' AND start_time > now() - interval '1 day'
        ORDER BY start_time DESC""",
    "This week's durations against last week's": f"""
        SELECT jobname, count(*) FILTER (WHERE start_time > now() - interval '7 days'),
               avg({_SECONDS}) FILTER (WHERE start_time > now() - interval '7 days') AS recent,
               avg({_SECONDS}) FILTER (WHERE start_time <= now() - interval '7 days')
        {_JOINED} WHERE start_time > now() - interval '14 days'
        GROUP BY jobname ORDER BY recent DESC NULLS LAST""",
}

# Each of these is both a page and, under /api, a route.
_VIEWS = (
    "/jobs/1",
    "/runs",
    "/runs?job=1",
    "/runs?status=failed",
    "/runs?status=cancelled",
    "/runs?q=absent",
    "/runs?before=100",
    "/runs/1",
    "/timeline",
    "/dependencies",
    "/nodes",
    "/changes",
    "/setup",
)
_LISTS = ("", "?state=failed", "?state=paused", "?q=idle+77", "?page={last_page}")
_PAGES = (*(f"/{query}" for query in _LISTS), *_VIEWS, "/jobs/new", "/jobs/1/edit", "/query")
_ROUTES = (
    *(f"/jobs{query}" for query in _LISTS),
    *_VIEWS,
    *("/jobs/1/backfills", "/servers", "/status", "/databases"),
)


def history(rig):
    """Monitoring queries over 10 million runs, beside pg_cron"""
    count, runs = rig.size(1000), rig.size(10_000_000, least=10_000)

    def filled(db):
        jobs.add_idle(db, count)
        fill_history(db, runs)
        return db.connect(autocommit=True, prepare_threshold=None)

    def milliseconds(session, query):
        ledger.require(session.execute(query).fetchall(), f"no rows from {query}")
        return 1000 * rig.median(lambda: timed(session.execute, query))

    with rig.scope():
        session = filled(rig.pg_cron())
        references = [milliseconds(session, query) for query in _MONITORING.values()]
    session = filled(rig.pgtick())
    for (name, query), reference in zip(_MONITORING.items(), references, strict=True):
        took = milliseconds(session, query)
        yield Figure(f"{name}, of {runs:,}", took, "ms", ("pg_cron", reference), ratio=at_most(1))
    took = milliseconds(session, "SELECT * FROM pgtick.job_status WHERE name = 'idle 1'")
    yield Figure("job_status for one job", took, "ms", limit=below(10))


def console(rig):
    """The console with 10,000 jobs and 5 million runs, and on pg_cron with a million"""
    count, runs = rig.size(10_000), rig.size(1_000_000, least=1000)
    with rig.scope():
        db = rig.pg_cron()
        jobs.add_idle(db, rig.size(1000))
        fill_history(db, runs)
        get = rig.enter(_serving(db))
        took = 1000 * rig.median(partial(timed, get, "/"))
        yield Figure(f"The list on pg_cron, with {runs:,} runs", took, "ms", limit=below(1000))

    db = rig.pgtick()
    jobs.add_idle(db, count)
    fill_history(db, 5 * runs)
    db.node()
    jobs.wait_in_force(db, "idle ")
    get = rig.enter(_serving(db))
    sizes = {}
    for template in (*_PAGES, *(f"/api{route}" for route in _ROUTES)):
        path = template.format(last_page=max(count // 50, 1))
        sizes[path] = len(get(path))
        took = 1000 * rig.median(partial(timed, get, path))
        yield Figure(f"GET {path}", took, "ms", limit=below(200))
    largest = max(sizes, key=sizes.get)
    yield Figure(f"The largest reply, {largest}", sizes[largest] / 1000, "kB", limit=below(250))

    jobs.add_burst(db, rig.size(BIG))
    burst = PgtickBurst(db)
    reference = "none open", rig.median(burst.rate)
    # An open page reads itself again every 2 s at most.
    pages = itertools.cycle(["/", "/runs", "/jobs/1", "/timeline"])
    with sampling(lambda: len(get(next(pages))), 0.5):
        rate = rig.median(burst.rate)
    yield Figure("A burst with four pages open", rate, "runs/s", reference, ratio=at_least(0.9))


@contextmanager
def _serving(db):
    """Runs `pgtick console`, and gives a function from a path to the reply's body."""
    with ExitStack() as stack:
        process = subprocess.Popen(
            [PGTICK, "console", "--port", "0"],
            env=clean_env({"PGTICK_DSN": db.dsn}),
            cwd=db.sandbox.folder,
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        url, _, token = process.stdout.readline().strip().partition("/?token=")
        ledger.require(token, "the console printed no link")
        headers = {"Authorization": f"Bearer {token}"}
        client = httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
        stack.enter_context(client)
        yield lambda path: client.get(path).raise_for_status().content
