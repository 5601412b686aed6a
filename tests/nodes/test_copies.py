"""A restored, cloned or subscribed database must not repeat what its original does."""

import subprocess

import pytest

from pgtick.cli.server import Server
from support import LocalServer, require_program
from support.database import Database, unique
from support.ledger import HANG_ONCE, HANGING, LEDGER, add_ticks, await_ticks, ending, note, start

UNCONFIRMED = "SELECT unconfirmed_copy FROM pgtick.health"


class UnrelatedServer(LocalServer):
    """Other test servers are physical copies of one template."""

    create_cluster = Server.create_cluster


@pytest.fixture
def elsewhere(_servers):
    return _servers.enter_context(UnrelatedServer(wal_retrieve_retry_interval="100ms"))


def restore(pg, server, *options):
    server.sql(f"CREATE ROLE {pg.owner} LOGIN")
    copy = pg.sandbox.database(server, pg.name, pg.owner)
    dump = subprocess.check_output([require_program("pg_dump"), *options, pg.admin.dsn])
    psql = [require_program("psql"), "-Xq", "--set=ON_ERROR_STOP=1", copy.admin.dsn]
    subprocess.run(psql, input=dump, check=True, stdout=subprocess.DEVNULL)
    return copy


def add_outside_work(pg):
    pg.sql("""
        INSERT INTO pgtick.step (job_id, kind, command)
        VALUES (pgtick.schedule('program', NULL), 'program', 'true')""")


def check_that_it_waits_until_confirmed(copy):
    assert copy.one(UNCONFIRMED)
    copy.node("--allow", "programs")
    outside = copy.one("SELECT pgtick.run_now('program')")
    await_ticks(copy)
    await_ticks(copy)
    [(status, message)] = copy.sql(
        "SELECT status, message FROM pgtick.run WHERE id = %s", [outside]
    )
    assert (status, "confirm-copy" in message) == ("queued", True)
    assert copy.one("SELECT count(*) FROM pgtick._alert WHERE kind = 'copy'") == 1

    copy.cli("confirm-copy", "--yes")
    assert ending(copy, outside) == ("succeeded", 1, 0)
    assert not copy.one(UNCONFIRMED)
    copy.wait("SELECT NOT EXISTS (SELECT FROM pgtick.run WHERE message ~ 'confirm-copy')")
    await_ticks(copy)


@pytest.fixture
def original(own_pg):
    pg = own_pg(wal_level="logical")
    add_ticks(pg)
    add_outside_work(pg)
    return pg


def test_a_restored_dump(original, elsewhere):
    original.node()
    under_way = start(original, f"{note()}; {HANG_ONCE}")
    original.wait(HANGING, [1])
    await_ticks(original)
    copy = restore(original, elsewhere)
    check_that_it_waits_until_confirmed(copy)
    assert ending(copy, under_way) == ("unknown", 1, 0)


def test_a_clone_on_the_same_server_leaves_other_databases_alone(original):
    other = original.new_database()
    other.sql(LEDGER)
    original.sql("SELECT pgtick.schedule('far', '@every 1s', %s, %s)", [note(), other.name])
    name = unique("clone")
    original.server.sql(f"CREATE DATABASE {name} TEMPLATE {original.name} OWNER {original.owner}")
    clone = Database(original.sandbox, original.server, name, original.owner, original.role)
    node = clone.node()
    await_ticks(clone)
    await_ticks(clone)
    assert original.sql("SELECT FROM ledger") == other.sql("SELECT FROM ledger") == []
    node.stop()
    check_that_it_waits_until_confirmed(clone)
    other.wait("SELECT count(*) FROM ledger")


def test_a_publication_of_all_tables_breaks_nothing_and_its_subscriber_is_a_copy(
    original, elsewhere
):
    copy = restore(original, elsewhere, "--schema-only")
    original.admin.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    node = original.node()
    copy.admin.sql(
        f"CREATE SUBSCRIPTION everything CONNECTION '{original.admin.dsn}' PUBLICATION everything"
    )
    copy.admin.wait("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel", timeout=90)
    await_ticks(copy)
    assert node.stop() == 0
    assert "ERROR" not in original.server.log + copy.server.log
    copy.wait("SELECT count(*) = 0 FROM pgtick.node")
    copy.admin.sql("DROP SUBSCRIPTION everything")
    check_that_it_waits_until_confirmed(copy)
