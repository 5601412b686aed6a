"""A node outlives the database, and errors in its own bookkeeping."""

import asyncio

import pytest

from chaos.oracle import judge
from chaos.scenarios import dsn_of_all
from chaos.workload import Workload
from pgtick.engine.supervision import supervise
from support.ledger import add_ticks, await_ticks, ending, note, start

OF_NODES = "pg_stat_activity WHERE datname = current_database() AND application_name ^@ 'pgtick'"


def test_a_node_started_before_the_database_says_what_it_waits_for(new_server, new_db):
    db = new_db(new_server())
    db.server.stop()
    node = db.node(wait=False)
    node.wait_for_log("waiting for the database", timeout=60)
    assert "Connection refused" in node.log
    db.server.start()
    node.wait_for_log("runs jobs of database")
    assert db.sql("SELECT name FROM pgtick.node") == [(node.name,)]


def test_it_outlives_the_end_of_all_its_sessions_and_leaks_none(pg):
    node = pg.node("--max-running", 3)
    add_ticks(pg, 10)
    for _ in range(3):
        await_ticks(pg)
        assert pg.one(f"SELECT count(pg_terminate_backend(pid)) FROM {OF_NODES}") >= 4
    await_ticks(pg)
    pg.wait(f"SELECT count(*) <= 4 + 3 FROM {OF_NODES}")
    assert node.alive


def test_on_a_standby_it_runs_nothing_until_promotion(own_pg, new_replica):
    pg = own_pg()
    add_ticks(pg)
    standby = pg.on(new_replica(pg.server))
    node = standby.node(wait=False)
    node.wait_for_log("hot standby", timeout=60)
    assert pg.sql("SELECT FROM pgtick.node UNION ALL SELECT FROM ledger") == []
    standby.server.promote()
    await_ticks(standby)


def test_it_leaves_a_primary_that_has_gone_silent(own_pg, new_replica, new_proxy):
    pg = own_pg()
    replica = new_replica(pg.server, synchronous=True)
    proxy = new_proxy(pg.server)
    pg.node(dsn=dsn_of_all(pg, [proxy, replica]))
    add_ticks(pg, 3)
    await_ticks(pg)
    proxy.black_hole()
    pg.server.stop("immediate")
    replica.promote()
    await_ticks(pg.on(replica), timeout=60)


def test_errors_in_bookkeeping_drop_no_job(db):
    """Every 17th write of a node fails, whatever the table."""
    pg = db.install()
    workload = Workload(pg, plain=4, special=0)
    pg.sql("""
        CREATE SEQUENCE writes;
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('application_name') ^@ 'pgtick node'
                AND nextval('public.writes') % 17 = 0 THEN RAISE disk_full; END IF;
            RETURN NULL;
        END $$""")
    for table in ("_plan", "_replan", "_flight", "_history", "_node"):
        pg.sql(
            f"CREATE TRIGGER fail AFTER INSERT OR UPDATE OR DELETE ON pgtick.{table}"
            " FOR EACH ROW EXECUTE FUNCTION fail()"
        )
    node = pg.node()
    pg.wait("SELECT last_value > 17 * 12 FROM writes", timeout=60)
    pg.sql("ALTER SEQUENCE writes INCREMENT 17; SELECT setval('writes', 1)")
    assert judge(workload).violations == []
    assert "disk_full" in node.log


def test_an_error_after_a_claim_has_committed_leaves_no_run_stuck(pg):
    """The answer to a claim is put together after its commit, and a cancel can strike there."""
    pg.sql("""
        CREATE SEQUENCE calls;
        ALTER FUNCTION pgtick._login RENAME TO _real_login;
        CREATE FUNCTION pgtick._login(role oid, database text) RETURNS json LANGUAGE plpgsql AS $$
        BEGIN
            IF nextval('public.calls') = 1 THEN RAISE query_canceled; END IF;
            RETURN pgtick._real_login(role, database);
        END $$""")
    pg.sql(
        pg.one("SELECT pg_get_functiondef('pgtick._real_login'::regproc)").replace(
            " _login.role", " _real_login.role"
        )
    )
    node = pg.node()
    assert ending(pg, start(pg, note()), timeout=20)[::2] == ("succeeded", 1)
    assert "query_canceled" in node.log


def test_a_claim_that_arrives_after_its_node_has_reconnected_takes_nothing(pg):
    """A network can deliver it long after the node gave that connection up."""
    node = pg.node("--max-running", 1)
    node_id = pg.one("SELECT id FROM pgtick._node")
    with pg.connect() as gate:
        gate.execute("SELECT pg_advisory_xact_lock(1)")
        start(pg, "SELECT pg_advisory_xact_lock(1)", "keeps the node busy", exclusive=True)
        pg.wait("SELECT status = 'running' FROM pgtick.run")
        run = start(pg, note())
        pg.sql(f"CALL pgtick._dispatch({node_id}, 1, 1, NULL, NULL, NULL, NULL, '{{}}', '[]')")
    assert ending(pg, run, timeout=20) == ("succeeded", 1, 1)
    assert "dead" not in node.log


@pytest.mark.parametrize("error", [OSError("no space"), KeyError("no space")])
def test_a_background_task_that_fails_is_logged_and_started_again(caplog, error):
    errors = [error]

    async def task():
        if errors:
            raise errors.pop()
        caplog.records.append("finished")

    asyncio.run(supervise("pruning", task))
    assert "pruning failed, and starts again" in caplog.text
    assert "no space" in caplog.text
    assert caplog.records[-1] == "finished"
