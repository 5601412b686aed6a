"""The fixtures themselves: other tests are only as good as these."""

import signal
import sys

import psycopg
import pytest

from support import Sandbox, require_extension, require_program


def test_owner_is_an_ordinary_role(db):
    assert db.sql(
        "SELECT rolname, rolsuper, rolcreaterole, rolcreatedb FROM pg_roles WHERE rolname = user"
    ) == [(db.owner, False, False, False)]
    assert db.admin.one("SHOW is_superuser") == "on"
    assert db.sql("CREATE TABLE t (n int)") == []
    assert db.one("SELECT n FROM t") is None
    assert db.one("INSERT INTO t VALUES (7); SELECT n FROM t") == 7


def test_new_roles_and_databases(db):
    db.sql("CREATE SCHEMA cron")
    alice, bob = db.new_role(), db.new_role("Bob Smith", grant_cron=False)
    may_schedule = "SELECT has_schema_privilege('cron', 'USAGE')"
    assert (alice.one(may_schedule), bob.one(may_schedule)) == (True, False)
    assert db.one("SELECT pg_has_role(%s, 'MEMBER')", [bob.role])
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        alice.sql("CREATE TABLE public.t ()")
    other = db.new_database()
    assert other.sql("SELECT current_database(), user") == [(other.name, db.owner)]
    assert other.name != db.name


def test_wait_gives_the_value_or_names_the_query(db):
    db.sql("CREATE SEQUENCE s")
    assert db.wait("SELECT nextval('s') / 3 * 5") == 5
    with pytest.raises(AssertionError, match="SELECT 1 = 2"):
        db.wait("SELECT 1 = 2", timeout=0)


def test_an_extra_server_has_its_own_settings_and_survives_a_crash(new_server, new_db):
    server = new_server(work_mem="7MB")
    db = new_db(server)
    db.sql("CREATE TABLE t AS SELECT 1 AS n")
    server.restart("immediate")
    assert db.sql("SELECT n, current_setting('work_mem') FROM t") == [(1, "7MB")]


@pytest.mark.parametrize(
    ("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)]
)
def test_what_is_missing_skips_a_test_but_fails_it_in_ci(server, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    assert require_program("psql") == str(server.binaries / "psql")
    require_extension(server, "plpgsql")
    with pytest.raises(outcome, match="no-such-program"):
        require_program("no-such-program")
    with pytest.raises(outcome, match="no_such_extension"):
        require_extension(server, "no_such_extension")


def instead_of_pgtick(script):
    """A `prefix` that runs a script and ignores the node's own command line."""
    return [sys.executable, "-uc", script]


def test_a_node_that_exits_at_start_fails_the_test_with_its_log(db):
    with pytest.raises(AssertionError, match=r"exited with 1:\sno luck"):
        db.node(prefix=instead_of_pgtick("raise SystemExit('no luck')"))


def test_a_traceback_in_a_log_fails_the_test(server):
    with pytest.raises(AssertionError, match="ZeroDivisionError"), Sandbox() as box:
        box.database(server).node(prefix=instead_of_pgtick("1 / 0"), wait=False).wait()


def test_a_frozen_node_ends_with_its_test(server):
    with Sandbox() as box:
        script = "import signal; print('up'); signal.pause()"
        node = box.database(server).node(prefix=instead_of_pgtick(script), wait=False)
        node.wait_for_log("up")
        node.signal(signal.SIGSTOP)
    assert not node.alive
