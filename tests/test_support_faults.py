"""The proxy, replicas and PgBouncer do to a plain client what fault tests count on."""

import select

import psycopg
import pytest

from support import wait_for
from support.proxy import Cut
from support.servers import run_sql

WRITE = "INSERT INTO t VALUES (1)"
ROWS = "SELECT count(*) FROM t"


@pytest.fixture
def proxy(db, new_proxy):
    db.sql("CREATE TABLE t (n int)")
    return new_proxy(db.server)


@pytest.fixture
def connect(sandbox):
    def connect(dsn, **options):
        connection = psycopg.connect(dsn, **options)
        sandbox.callback(connection.close)
        return connection

    return connect


@pytest.mark.parametrize(("when", "rows"), [("cut_before", 0), ("cut_after", 1)])
def test_a_cut_at_commit_hides_the_outcome(db, proxy, connect, when, rows):
    cut = getattr(proxy, when)(b"COMMIT")
    connection = connect(proxy.dsn(db))
    connection.execute(WRITE)
    pid = connection.info.backend_pid
    with pytest.raises(psycopg.OperationalError):
        connection.commit()
    db.wait("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = %s", [pid])
    assert (db.one(ROWS), cut.count, proxy.cuts) == (rows, 1, 1)


def test_a_cut_skips_matches_and_runs_out(db, proxy):
    def arrives():
        try:
            return run_sql(proxy.dsn(db), "SELECT 'marker'") == [("marker",)]
        except psycopg.OperationalError:
            return False

    cut = proxy.cut_before(b"marker", skip=1, times=2)
    assert [arrives() for _ in range(4)] == [True, False, False, True]
    assert cut.count == 2
    proxy.cut_before(b"marker", times=None)
    assert not any(arrives() for _ in range(3))
    proxy.clear()
    assert arrives()


def test_a_pattern_matches_once_wherever_packets_divide_it():
    stream = b"..COMMIT.."
    for at in range(len(stream)):
        cut = Cut(b"COMMIT", forward=False, times=None, skip=0)
        assert cut.fires_on(b"", stream[:at]) + cut.fires_on(stream[:at], stream[at:]) == 1


def test_cut_all_ends_open_connections_only(db, proxy, connect):
    connections = [connect(proxy.dsn(db)) for _ in range(3)]
    assert proxy.cut_all() == 3
    for connection in connections:
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    assert run_sql(proxy.dsn(db), "SELECT length(repeat('x', 9)), repeat('x', 1000000)") == [
        (9, "x" * 1000000)
    ]
    assert proxy.cuts == 3


def test_a_black_hole_holds_traffic_and_hang_ups_until_resumed(db, proxy, connect):
    writer, leaver = (connect(proxy.dsn(db)).pgconn for _ in range(2))
    present = f"SELECT count(*) FROM pg_stat_activity WHERE pid = {leaver.backend_pid}"
    proxy.black_hole()
    writer.send_query(WRITE.encode())
    leaver.finish()
    assert select.select([writer.socket], [], [], 0.3)[0] == []
    assert (db.one(ROWS), db.one(present)) == (0, 1)
    proxy.resume()
    assert db.wait(ROWS) == 1
    wait_for(lambda: db.one(present) == 0)
    assert proxy.cuts == 0


@pytest.mark.parametrize("synchronous", [False, True])
def test_a_replica_follows_and_takes_over(new_server, new_replica, new_db, synchronous):
    primary = new_server()
    db = new_db(primary)
    replica = new_replica(primary, synchronous=synchronous)
    db.sql(f"CREATE TABLE t (n int); {WRITE}")
    assert primary.sql("SELECT sync_state = 'sync' FROM pg_stat_replication") == [(synchronous,)]
    replica.catch_up()
    assert db.on(replica).sql(f"SELECT pg_is_in_recovery(), ({ROWS})") == [(True, 1)]
    primary.stop("immediate")
    replica.promote()
    assert db.on(replica).one(f"{WRITE}; {ROWS}") == 2


@pytest.mark.parametrize(("mode", "backends"), [("session", 2), ("transaction", 1)])
def test_pgbouncer_pools_in_the_chosen_mode(db, new_pgbouncer, connect, mode, backends):
    pooler = new_pgbouncer(db.server, mode)
    alice = db.new_role()
    clients = [connect(pooler.dsn(alice), autocommit=True) for _ in range(2)]
    seen = [client.execute("SELECT user, pg_backend_pid()").fetchone() for client in clients]
    assert {role for role, _ in seen} == {alice.role}
    assert len({pid for _, pid in seen}) == backends
