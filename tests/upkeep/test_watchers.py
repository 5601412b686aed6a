"""Alerts for trouble that no run's ending reveals."""

ALERTS = "SELECT kind, job_name FROM pgtick.alert ORDER BY id"


def wait_for_alert(pg, kind, job):
    query = "SELECT message FROM pgtick.alert WHERE kind = %s AND job_name = %s"
    return pg.wait(query, [kind, job])


def succeed(pg, name, times=1):
    for _ in range(times):
        run = pg.one("SELECT pgtick.run_now(%s)", [name])
        pg.wait("SELECT status = 'succeeded' FROM pgtick.run WHERE id = %s", [run])


def test_no_success_alerts_once_and_recovers(pg):
    pg.node()
    pg.sql("""
        SELECT pgtick.schedule('paused', NULL, 'SELECT 1', alert_after => '1s', active => false);
        SELECT pgtick.schedule('later', NULL, 'SELECT 1', alert_after => '1s',
                               starts_at => '2999-01-01');
        SELECT pgtick.schedule('first', NULL, 'SELECT 1', alert_after => '1s');
    """)
    assert wait_for_alert(pg, "no_success", "first").endswith("none is on record")
    pg.sql("SELECT pgtick.schedule('second', NULL, 'SELECT 1', alert_after => '2s')")
    wait_for_alert(pg, "no_success", "second")
    succeed(pg, "first")
    assert pg.sql(ALERTS)[:3] == [
        ("no_success", "first"), ("no_success", "second"), ("recovery", "first")
    ]  # fmt: skip
    pg.wait("SELECT true FROM pgtick.alert WHERE message LIKE '%the last was at%'")


def test_a_success_counts_although_history_has_none(pg):
    node = pg.node()
    for name, history in (("deleted", "all"), ("unkept", "none"), ("never", "all")):
        pg.sql(
            "SELECT pgtick.schedule(%s, '1 second', 'SELECT 1/' || %s::int, history => %s,"
            " alert_after => '1 hour')",
            [name, name != "never", history],
        )
    pg.wait("SELECT count(last_success_at) = 2 FROM pgtick.job_status")
    node.stop()
    pg.admin.sql("""
        DELETE FROM pgtick.run;
        SET session_replication_role = replica;
        UPDATE pgtick._job SET since = now() - interval '2 hours';
        UPDATE pgtick._deadline SET due_at = now();
        INSERT INTO pgtick._news (jobs) SELECT array_agg(id) FROM pgtick._job;
    """)
    pg.sql("SELECT pgtick._tidy(1000)")
    assert pg.sql("SELECT job_name FROM pgtick.alert WHERE kind = 'no_success'") == [("never",)]


def test_a_run_far_longer_than_usual(pg):
    pg.sql("CREATE TABLE gate ()")
    for name in ("new", "known"):
        pg.sql("SELECT pgtick.schedule(%s, NULL, 'TABLE gate')", [name])
    pg.node(env={"PGTICK_SLOW_AFTER": "1"})
    succeed(pg, "known", times=5)
    with pg.connect() as holder:
        holder.execute("LOCK gate")
        pg.sql("SELECT pgtick.run_now('new'), pgtick.run_now('known')")
        assert "it usually takes 00:00:0" in wait_for_alert(pg, "slow", "known")
        pg.sql("SELECT pgtick._watch_slow('0')")
    pg.wait("SELECT bool_and(status = 'succeeded') FROM pgtick.run")
    assert pg.sql(ALERTS) == [("slow", "known")]


def test_a_run_that_no_node_can_serve(pg):
    pg.sql("""
        SELECT pgtick.schedule('busy', NULL, 'SELECT pg_sleep(60)');
        SELECT pgtick.schedule('behind', NULL, 'SELECT 1');
        SELECT pgtick.schedule('pinned', NULL, 'SELECT 1', node => 'far');
    """)
    pg.node("--max-running", "1", "--grace", "0", env={"PGTICK_STUCK_AFTER": "1"})
    pg.sql("SELECT pgtick.run_now('busy')")
    pg.wait("SELECT status = 'running' FROM pgtick.run")
    pg.sql("SELECT pgtick.run_now('behind'), pgtick.run_now('pinned')")
    assert wait_for_alert(pg, "stuck", "pinned").endswith('no node "far" is running')
    pg.node(name="far")
    wait_for_alert(pg, "recovery", "pinned")
    assert pg.sql(ALERTS) == [("stuck", "pinned"), ("recovery", "pinned")]
