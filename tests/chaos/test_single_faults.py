"""One fault each, at a chosen moment."""

import json
import signal
from collections import Counter

import pytest

from chaos import scenarios
from chaos.faults import STEPS
from chaos.oracle import judge
from chaos.workload import CALLS, MAILING, WHO, Workload, add_job
from support import wait_for
from support.ledger import HANG_ONCE, HANGING, LEDGER, ending, note, start

NO_FENCE = """
CREATE OR REPLACE FUNCTION pgtick._fence(marks json, chores text[]) RETURNS json LANGUAGE sql
RETURN (SELECT coalesce(json_agg(mark -> 'id'), '[]') FROM json_array_elements(marks) AS mark)
"""


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_the_others_take_over_from_a_node(pg, new_proxy, fault):
    scenarios.node_fault(pg, new_proxy(pg.server), fault)


@pytest.mark.parametrize("mode", ["immediate", "fast"])
def test_runs_are_settled_after_a_restart(new_server, new_db, mode):
    scenarios.restart(new_db(new_server()).install(), mode)


def test_nodes_follow_a_promotion(new_server, new_replica, new_db):
    primary = new_server()
    scenarios.promotion(new_db(primary).install(), new_replica(primary, synchronous=True))


@pytest.mark.parametrize(("cut", "attempts"), [("cut_before", 2), ("cut_after", 1)])
def test_a_commit_with_no_reply_is_looked_up(pg, new_proxy, cut, attempts):
    pg.sql(LEDGER)
    proxy = new_proxy(pg.server)
    pg.node(dsn=proxy.dsn(pg))
    order = getattr(proxy, cut)(STEPS["commit"])
    assert ending(pg, start(pg, note())) == ("succeeded", attempts, 1)
    assert order.count == 1


def test_a_node_that_wakes_with_a_stored_fence_commits_nothing(pg):
    """It is frozen while its fence is being written, so all that it has left to do is COMMIT."""
    pg.sql(LEDGER)
    pg.sql("""
        CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
        CREATE TRIGGER gate BEFORE UPDATE OF xid ON pgtick._flight
        FOR EACH ROW WHEN (NEW.xid IS NOT NULL) EXECUTE FUNCTION gate()""")
    frozen = pg.node()
    with pg.connect() as gate:
        gate.execute("SELECT pg_advisory_xact_lock(1)")
        run = start(pg, note())
        pg.wait(
            "SELECT count(*) FROM pg_stat_activity"
            " WHERE wait_event = 'advisory' AND datname = current_database()"
        )
        frozen.signal(signal.SIGSTOP)
    pg.wait("SELECT xid FROM pgtick._flight")
    pg.node()
    assert ending(pg, run) == ("succeeded", 2, 1)
    frozen.signal(signal.SIGCONT)
    pg.wait("SELECT count(*) = 2 FROM pgtick.node")
    assert frozen.stop() == 0
    assert ending(pg, run) == ("succeeded", 2, 1)


def test_a_cut_before_and_after_each_step_of_the_protocol(pg, new_proxy):
    proxy = new_proxy(pg.server)
    workload = Workload(pg, plain=4, special=0)
    pg.node(dsn=proxy.dsn(pg))
    for pattern in STEPS.values():
        for cut in (proxy.cut_before, proxy.cut_after):
            order = cut(pattern)
            wait_for(lambda: order.count, explain=lambda: order)  # noqa: B023
    verdict = judge(workload)
    assert verdict.violations == []
    assert verdict.statuses["unknown"] == 0


def test_without_the_fence_the_oracle_finds_a_double_commit(pg, new_proxy):
    pg.sql(NO_FENCE)
    proxy = new_proxy(pg.server)
    workload = Workload(pg, plain=4, special=0)
    pg.node(dsn=proxy.dsn(pg))
    order = proxy.cut_after(STEPS["commit"], times=3)
    wait_for(lambda: order.count == 3)
    violations = judge(workload).violations
    assert violations
    assert all(violation.startswith("twice") for violation in violations)


def test_chains_killed_between_any_two_steps_repeat_nothing(pg):
    workload = Workload(pg, plain=0, special=0)
    steps = workload.mailing_steps()
    places = range(len(steps) + 1)
    with pg.connect() as connection:
        for place in places:
            # This ends with the row that the mail is made of, in case the mail comes next.
            hang = {"command": f"{HANG_ONCE}; {WHO}", "autonomous": True}
            add_job(connection, [*steps[:place], hang, *steps[place:]], name=f"chain-{place}")
    node = pg.node("--allow", "programs,network")
    runs = pg.one("SELECT array_agg(pgtick.run_now(id)) FROM pgtick.job")
    pg.wait(HANGING, [len(places)])
    node.kill()
    pg.node("--allow", "programs,network")

    assert [ending(pg, run)[:2] for run in runs] == [("succeeded", 2)] * len(places)
    effects = Counter((run, step) for _, _, run, step in workload.effects())
    assert effects == Counter((run, step) for run in runs for step in MAILING)


@pytest.mark.parametrize(
    ("idempotent", "expected"), [(False, ("unknown", 1, 0)), (True, ("succeeded", 2, 1))]
)
def test_a_program_that_is_cut_short_is_repeated_only_if_it_may_be(
    pg, tmp_path, idempotent, expected
):
    pg.sql(LEDGER)
    starts = tmp_path / "starts"
    script = f"echo >> {starts}; [ $PGTICK_ATTEMPT = 2 ] || sleep 600"
    program = {"kind": "program", "command": "sh", "parameters": json.dumps(["-c", script])}
    with pg.connect() as connection:
        add_job(connection, [program, {"command": note()}], name="job", idempotent=idempotent)
    node = pg.node("--allow", "programs")
    run = pg.one("SELECT pgtick.run_now('job')")
    wait_for(starts.exists)
    node.kill()
    pg.node("--allow", "programs")
    assert ending(pg, run) == expected
    assert starts.read_text().count("\n") == expected[1]


def test_a_loop_counts_its_calls_exactly_through_lost_replies(pg, new_proxy):
    Workload(pg, plain=0, special=0)
    proxy = new_proxy(pg.server)
    pg.node(dsn=proxy.dsn(pg))
    orders = [
        proxy.cut_after(STEPS["commit"], 5, skip=2),
        proxy.cut_before(STEPS["commit"], 2, skip=6),
    ]
    run = start(pg, "SELECT batch()", repeat="until_done")
    assert ending(pg, run)[::2] == ("succeeded", CALLS)
    assert pg.one("SELECT calls FROM pgtick.run") == CALLS
    assert [order.count for order in orders] == [5, 2]


def test_a_run_that_is_cut_short_again_and_again_is_given_up(pg, new_proxy):
    pg.sql(LEDGER)
    proxy = new_proxy(pg.server)
    pg.node(dsn=proxy.dsn(pg))
    proxy.cut_before(STEPS["commit"], times=None)
    assert ending(pg, start(pg, note())) == ("failed", 4, 0)
