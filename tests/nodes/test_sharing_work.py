"""Nodes share the work, and each takes only what it can serve."""

import socket
from importlib.metadata import version

import pytest

from support import wait_for
from support.ledger import HANG_ONCE, HANGING, add_ticks, await_ticks, ending, note, start


def test_a_burst_spreads_over_the_nodes(pg):
    nodes = [pg.node("--max-running", 4, wait=False) for _ in range(3)]
    pg.wait("SELECT count(*) = 3 FROM pgtick.node", timeout=60)
    with pg.connect() as gate:
        gate.execute("SELECT pg_advisory_xact_lock(1)")
        pg.sql(
            "SELECT pgtick.schedule(n::text, '@once', %s) FROM generate_series(1, 120) n",
            [f"{note()}; SELECT pg_advisory_xact_lock_shared(1)"],
        )
        pg.wait("SELECT count(*) = 3 * 4 FROM pgtick.run WHERE status = 'running'")
    pg.wait("SELECT count(*) = 120 FROM pgtick.run WHERE status = 'succeeded'")
    assert pg.sql("SELECT count(*), count(DISTINCT job) FROM ledger") == [(120, 120)]
    assert {name for (name,) in pg.sql("SELECT node FROM pgtick.run")} == {n.name for n in nodes}


def test_nodes_are_listed_with_their_load(pg):
    node = pg.node("--max-running", 4)
    start(pg, HANG_ONCE)
    pg.wait(HANGING, [1])
    pg.wait("SELECT load = 0.25 FROM pgtick.node")
    pg.wait("SELECT heartbeat_at > %s FROM pgtick.node", [pg.one("SELECT now()")])
    [listed] = pg.cli("nodes", "--json").json
    expected = {"name": node.name, "host": socket.gethostname(), "version": version("pgtick")}
    assert listed.items() >= (expected | {"running": 1, "max_running": 4, "alive": True}).items()
    assert "1/4" in pg.cli("nodes").stdout


@pytest.fixture
def alice(own_pg):
    """A role that needs a password, and `pg`'s own role, which does not."""
    pg = own_pg()
    alice = pg.new_role()
    pg.admin.sql(f"ALTER ROLE {alice.role} PASSWORD 'secret'")
    rules = f"host all {alice.role} all scram-sha-256\nhost all all all trust\n"
    pg.server.write("data/pg_hba.conf", rules)
    pg.server.restart()
    return pg, alice.role


def test_a_node_without_credentials_leaves_the_job_to_one_that_has_them(alice, tmp_path):
    pg, owner = alice
    passwords = tmp_path / "pgpass"
    passwords.write_text(f"*:*:*:{owner}:secret\n")
    passwords.chmod(0o600)
    able = pg.node(env={"PGPASSFILE": passwords})
    pg.node()
    runs = [start(pg, note(), f"job {n}", owner=owner) for n in range(20)]
    assert [ending(pg, run) for run in runs] == [("succeeded", 1, 1)] * 20
    assert pg.sql("SELECT DISTINCT node FROM pgtick.run") == [(able.name,)]


def test_a_job_that_no_node_can_log_in_for_says_why(alice):
    pg, owner = alice
    pg.node()
    pg.node()
    assert ending(pg, start(pg, note(), owner=owner))[::2] == ("failed", 0)
    assert f'give the node credentials for "{owner}"' in pg.one("SELECT message FROM pgtick.run")


def test_a_job_waits_for_the_node_that_it_names(pg):
    pg.node()
    run = start(pg, note(), node="special")
    pg.wait("""SELECT message = 'no node "special" is running' FROM pgtick.run""")
    pg.node(name="special")
    assert ending(pg, run) == ("succeeded", 1, 1)


def test_session_pooling_works(pg, new_pgbouncer):
    dsn = new_pgbouncer(pg.server, "session").dsn(pg)
    node = pg.node(dsn=dsn)
    run = start(pg, f"{note()}; {HANG_ONCE}")
    add_ticks(pg, 3)
    pg.wait(HANGING, [1])
    await_ticks(pg)
    node.kill()
    pg.node(dsn=dsn)
    assert ending(pg, run) == ("succeeded", 2, 1)
    await_ticks(pg)


def test_transaction_pooling_is_refused(pg, new_pgbouncer):
    node = pg.node(dsn=new_pgbouncer(pg.server, "transaction").dsn(pg), wait=False)
    assert wait_for(node.process.poll, 60) > 0
    assert "pooler in transaction mode" in node.log


def test_install_names_what_the_fence_lacks(db):
    db.admin.sql("REVOKE EXECUTE ON FUNCTION pg_xact_status FROM PUBLIC")
    result = db.cli("install", check=False)
    assert result.returncode != 0
    assert "cannot call pg_xact_status" in result.stderr
    assert db.one("SELECT to_regnamespace('pgtick')") is None
