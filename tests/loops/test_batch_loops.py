"""The `repeat` options of any job, as real nodes run them."""

import pytest
from loop_kit import LEDGER, hold_a_backend_on_a_lock, let_nodes_work

PURGE = "DELETE FROM old WHERE id IN (SELECT id FROM old LIMIT 10 FOR UPDATE SKIP LOCKED)"
FOREVER = "INSERT INTO ledger DEFAULT VALUES"
GAPS = "(SELECT at - lag(at) OVER (ORDER BY at) AS gap FROM ledger) AS gaps"


def loop(pg, command, repeat="until_no_rows", name="loop", **options):
    pg.sql(LEDGER)
    named = "".join(f", {option} => '{value}'" for option, value in options.items())
    query = f"SELECT pgtick.schedule(%s, '@once', %s, repeat => %s{named})"
    return pg.one(query, [name, command, repeat])


def old_rows(pg, count):
    pg.sql(f"CREATE TABLE old AS SELECT generate_series(1, {count}) AS id")


def outcome(pg, name="loop", columns="status, calls, rows"):
    """Wait until all of the job's runs have ended, and give them."""
    pg.wait("SELECT every(finished_at IS NOT NULL) FROM pgtick.run WHERE job_name = %s", [name])
    return pg.sql(f"SELECT {columns} FROM pgtick.run WHERE job_name = %s ORDER BY id", [name])


def written(pg):
    return pg.one("SELECT count(*) FROM ledger")


def wait_for_more(pg, calls=3):
    pg.wait("SELECT count(*) >= %s FROM ledger", [written(pg) + calls], timeout=60)


@pytest.mark.parametrize(
    "command", [PURGE, f"WITH gone AS ({PURGE} RETURNING 1) SELECT count(*) FROM gone"]
)
def test_a_purge_is_one_run_of_many_transactions(pg, command):
    old_rows(pg, 95)
    loop(pg, f"INSERT INTO ledger VALUES (txid_current()); {command}")
    pg.node()
    assert outcome(pg) == [("succeeded", 11, 95)]
    assert pg.one("SELECT count(DISTINCT process) FROM ledger") == 11
    assert pg.sql("SELECT FROM old") == []


def test_until_done_goes_by_the_result(pg):
    third = "(SELECT count(*) FROM ledger WHERE process = {0}) = 3"
    results = {
        "CASE WHEN " + third + " THEN 'DONE' ELSE 'AGAIN' END": ("succeeded", 3),
        third: ("succeeded", 3),
        "CASE WHEN " + third + " THEN 'MAYBE' ELSE 'AGAIN' END": ("failed", 2),
        "CASE WHEN NOT " + third + " THEN false END": ("failed", 2),
        "'AGAIN' WHERE NOT " + third: ("failed", 2),
    }
    for n, result in enumerate(results):
        loop(
            pg, f"INSERT INTO ledger VALUES ({n}); SELECT {result.format(n)}", "until_done", str(n)
        )
    pg.node()
    for n, (status, calls) in enumerate(results.values()):
        assert outcome(pg, str(n), "status, calls") == [(status, calls)]
        assert pg.one("SELECT count(*) FROM ledger WHERE process = %s", [n]) == calls


def test_every_call_knows_its_run(pg):
    command = "INSERT INTO ledger VALUES (current_setting('pgtick.run_id')::integer)"
    loop(pg, command, repeat_pause="10 ms")
    pg.node()
    wait_for_more(pg)
    pg.sql("UPDATE pgtick.job SET repeat_pause = '20 ms'")
    wait_for_more(pg, 10)
    assert pg.sql("SELECT DISTINCT process FROM ledger") == pg.sql("SELECT id FROM pgtick.run")


def test_parallel_loops_share_the_work(pg):
    old_rows(pg, 300)
    loop(pg, f"SELECT pg_sleep(0.03); {PURGE}", loops=3)
    pg.node()
    runs = outcome(pg, columns="status, rows")
    assert [status for status, _ in runs] == ["succeeded"] * 3
    assert sum(rows for _, rows in runs) == 300
    assert sum(rows > 0 for _, rows in runs) > 1


def test_the_pause_is_kept_and_the_budget_ends_the_run(pg):
    loop(pg, FOREVER, repeat_pause="100 ms", repeat_for="2 s")
    pg.node()
    assert outcome(pg) == [("succeeded", written(pg), written(pg))]
    assert pg.one(f"SELECT min(gap) >= '100 ms' FROM {GAPS}")
    assert written(pg) <= 21


def test_a_random_pause_varies(pg):
    loop(pg, FOREVER, repeat_pause="200 ms", random_pause=True)
    pg.node()
    assert pg.wait(f"SELECT min(gap) < '100 ms' AND max(gap) > '120 ms' FROM {GAPS}")


def test_a_pause_does_not_outlast_the_window(pg):
    pg.node()
    loop(pg, FOREVER, repeat_pause="1 hour", ends_at=pg.one("SELECT now() + '3 s'"))
    assert outcome(pg) == [("succeeded", 1, 1)]


def test_timeout_and_retries_count_for_each_call(pg):
    pg.sql("CREATE SEQUENCE n")
    every_other_call_hangs = "SELECT pg_sleep(nextval('n') % 2 * 600)"
    done = "SELECT count(*) = 3 FROM ledger"
    command = f"{every_other_call_hangs}; {FOREVER}; {done}"
    loop(pg, command, "until_done", timeout="700 ms", retries=1, retry_delay="0")
    pg.node()
    assert outcome(pg, columns="status, calls, attempt") == [("succeeded", 3, 4)]


@pytest.mark.parametrize(
    "stop",
    [
        "SELECT pgtick.cancel(id) FROM pgtick.run",
        "UPDATE pgtick.job SET active = false",
        "SELECT pgtick.unschedule('loop')",
    ],
)
@pytest.mark.parametrize("pause", ["0", "1 hour"])
def test_a_loop_can_be_stopped_and_its_count_is_exact(pg, stop, pause):
    loop(pg, FOREVER, repeat_pause=pause)
    pg.node()
    pg.wait("SELECT status = 'running' AND calls > 0 AND rows > 0 FROM pgtick.run")
    pg.sql(stop)
    assert outcome(pg) == [("cancelled", written(pg), written(pg))]


def test_a_loop_outlives_its_nodes(pg):
    loop(pg, FOREVER)
    for end in "kill", "stop", "kill":
        node = pg.node()
        wait_for_more(pg, 50)
        getattr(node, end)()
    pg.node()
    wait_for_more(pg)
    pg.sql("SELECT pgtick.cancel(id) FROM pgtick.run")
    assert outcome(pg) == [("cancelled", written(pg), written(pg))]


def test_each_call_commits_once_when_connections_break_around_commit(pg, new_proxy):
    old_rows(pg, 300)
    loop(pg, f"{FOREVER}; {PURGE}")
    proxy = new_proxy(pg.server)
    cuts = proxy.cut_after(b"COMMIT", times=2, skip=3), proxy.cut_before(b"COMMIT", skip=12)
    pg.node(dsn=proxy.dsn(pg))
    assert outcome(pg) == [("succeeded", 31, 300)]
    assert (written(pg), [cut.count for cut in cuts]) == (31, [2, 1])


def test_a_loop_gives_way_to_lock_waits(pg):
    loop(pg, FOREVER, yield_to_locks=True, repeat_pause="10 ms")
    pg.node()
    wait_for_more(pg)
    release = hold_a_backend_on_a_lock(pg)
    let_nodes_work(pg)
    before = written(pg)
    let_nodes_work(pg)
    assert written(pg) == before
    release()
    wait_for_more(pg)


def test_a_loop_gives_way_to_a_lagging_replica(new_server, new_replica, new_db):
    primary = new_server()
    pg = new_db(primary).install()
    pg.admin.sql(f"GRANT pg_monitor TO {pg.owner}")
    replica = new_replica(primary)
    loop(pg, FOREVER, yield_to_lag="500 ms", repeat_pause="10 ms")
    pg.node()
    wait_for_more(pg)
    replica.sql("SELECT pg_wal_replay_pause()")
    pg.wait("SELECT replay_lag > '1500 ms' FROM pg_stat_replication")
    before = written(pg)
    let_nodes_work(pg)
    assert written(pg) == before
    replica.sql("SELECT pg_wal_replay_resume()")
    wait_for_more(pg)


def test_pausing_loops_leave_room_for_other_jobs(pg):
    loop(pg, FOREVER, repeat_pause="100 ms", loops=5)
    pg.node("--max-running", "2")
    pg.wait("SELECT count(*) = 5 FROM pgtick.run WHERE calls > 0")
    let_nodes_work(pg)
