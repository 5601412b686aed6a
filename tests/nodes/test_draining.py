"""A node that is told to stop loses nothing."""

import signal

import pytest

from chaos.oracle import judge
from chaos.workload import Workload
from support.ledger import HANG_ONCE, HANGING, ending, note, start

PASS_GATE = "SELECT pg_advisory_xact_lock_shared(1)"
AT_GATE = """
SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()
"""


@pytest.fixture
def gate(pg):
    """Holds back the jobs that run PASS_GATE, until it is closed."""
    connection = pg.connect(autocommit=True)
    connection.execute("SELECT pg_advisory_lock(1)")
    return connection


def test_sigterm_lets_runs_finish_and_takes_no_more(pg, gate):
    node = pg.node()
    run = start(pg, f"{note()}; {PASS_GATE}")
    pg.wait(AT_GATE)
    node.signal(signal.SIGTERM)
    pg.wait("SELECT draining FROM pgtick.node")
    later = start(pg, note(), "later")
    pg.wait("SELECT NOT EXISTS (SELECT FROM pgtick._request)")
    gate.close()
    assert node.wait() == 0
    assert ending(pg, run) == ("succeeded", 1, 1)
    assert pg.one("SELECT status FROM pgtick.run WHERE id = %s", [later]) == "queued"
    assert pg.sql("SELECT FROM pgtick.node") == []


@pytest.mark.parametrize("grace", [0.2, 600])
def test_the_end_of_grace_or_a_second_signal_hands_runs_on(pg, gate, grace):
    node = pg.node("--grace", grace)
    atomic = start(pg, f"{note()}; {HANG_ONCE}", "atomic")
    command = f"BEGIN; {note('first')}; COMMIT; {PASS_GATE}; {note('second')}"
    at_most_once = start(pg, command, "at most once")
    pg.wait(HANGING, [1])
    pg.wait(AT_GATE)
    node.signal(signal.SIGTERM)
    if grace == 600:
        node.wait_for_log("stopping")
        node.signal(signal.SIGTERM)
    assert node.wait() == 0

    pg.node()
    assert ending(pg, atomic) == ("succeeded", 2, 1)
    assert pg.one(AT_GATE) == 1  # it is left to finish
    gate.close()
    assert ending(pg, at_most_once) == ("unknown", 1, 2)


def test_a_run_that_is_being_claimed_at_sigterm_is_not_cut_short(pg, gate):
    pg.sql("""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
        CREATE TRIGGER hold BEFORE UPDATE OF state ON pgtick._flight
        FOR EACH ROW WHEN (NEW.state = 'taken') EXECUTE FUNCTION hold()""")
    node = pg.node()
    run = start(pg, f"{note()}; SELECT pg_sleep(6)")  # outlasts the wait for the last records
    pg.wait(AT_GATE)
    node.signal(signal.SIGTERM)
    node.wait_for_log("stopping")
    gate.close()
    assert node.wait() == 0
    pg.node()
    assert ending(pg, run) == ("succeeded", 1, 1)


def test_a_stopping_node_waits_a_moment_to_record_what_has_ended(pg, gate, new_proxy):
    proxy = new_proxy(pg.server)
    node = pg.node(dsn=proxy.dsn(pg))
    run = start(pg, f"{PASS_GATE}; {note()}", transaction="as_is")
    pg.wait(AT_GATE)
    node.signal(signal.SIGTERM)
    node.wait_for_log("stopping")
    order = proxy.cut_before(b'"status":"succeeded"')
    gate.close()
    assert node.wait() == 0
    assert order.count == 1
    assert ending(pg, run, timeout=0) == ("succeeded", 1, 1)


def test_a_rolling_restart_loses_no_due_time(db):
    pg = db.install()
    nodes = [pg.node(), pg.node()]
    workload = Workload(pg, plain=6, special=0)
    for node in nodes:
        pg.wait("SELECT max(at) > %s FROM ledger", [pg.one("SELECT now()")])
        assert node.stop() == 0
        pg.node()
    verdict = judge(workload)
    assert (verdict.violations, set(verdict.statuses), verdict.repeated) == ([], {"succeeded"}, 0)


def test_a_node_that_meets_a_newer_schema_finishes_its_runs_and_exits(pg, gate):
    node = pg.node()
    run = start(pg, f"{note()}; {PASS_GATE}")
    pg.wait(AT_GATE)
    pg.sql("UPDATE pgtick._installation SET version = version + 1")
    node.wait_for_log("the schema is newer")
    gate.close()
    node.wait()
    assert ending(pg, run) == ("succeeded", 1, 1)
    late = pg.node(wait=False)
    assert late.wait() != 0
    assert "upgrade pgtick" in late.log
