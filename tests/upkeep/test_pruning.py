"""Which runs pruning takes, and what it costs. Old runs are written straight into the tables."""

from contextlib import suppress

import psycopg
import pytest


def add_job(pg, name, **options):
    job = pg.one("SELECT pgtick.schedule(%s, NULL, 'SELECT 1')", [name])
    for option, value in options.items():
        pg.sql(f"UPDATE pgtick.job SET {option} = '{value}' WHERE id = {job}")
    return job


def add_runs(pg, job, count, age):
    pg.sql(
        """
        INSERT INTO pgtick._history (
            id, job_id, scheduled_at, finished_at, owner, owner_name, status, origin, database)
        SELECT nextval('pgtick._run_id_seq'), %s, at, at, current_user::regrole, current_user,
               'succeeded', 'schedule', current_database()
        FROM generate_series(1, %s), (SELECT now() - %s::interval) AS t (at)
        """,
        [job, count, age],
    )


def tidy(pg, batch=50):
    """Prune as a node would within the next minute."""
    with pg.connect(autocommit=True, options="-c lock_timeout=1s") as connection:
        for _ in range(2):
            while connection.execute("SELECT pgtick._tidy(%s)", [batch]).fetchone()[0]:
                pass
            connection.execute(
                "UPDATE pgtick._pruning SET due_at = now() WHERE due_at < now() + '1 minute'"
            )


def ages(pg, job):
    """How many runs are left of each age in days."""
    query = """
        SELECT date_part('day', now() - finished_at)::int, count(*) FROM pgtick.run
        WHERE job_id = %s GROUP BY 1"""
    return dict(pg.sql(query, [job]))


@pytest.mark.parametrize(
    ("options", "runs", "left"),
    [
        ({}, {91: 300, 89: 150}, {89: 150}),
        ({}, {91: 300, 89: 30}, {91: 70, 89: 30}),
        ({}, {400: 100}, {400: 100}),
        ({"keep_for": "7 days"}, {8: 120, 6: 120}, {6: 120}),
        ({"keep_for": "365 days"}, {400: 120, 200: 120}, {200: 120}),
        ({"keep_runs": 10}, {2: 120, 1: 4}, {2: 6, 1: 4}),
        ({"keep_runs": 200}, {91: 300, 1: 30}, {91: 70, 1: 30}),
    ],
)
def test_what_is_kept(pg, options, runs, left):
    job, other = add_job(pg, "job", **options), add_job(pg, "other")
    for days, count in runs.items():
        add_runs(pg, job, count, f"{days} days")
        add_runs(pg, other, 60, "1 day")
    tidy(pg)
    assert ages(pg, job) == left
    assert ages(pg, other) == {1: 60 * len(runs)}


def test_runs_that_were_kept_go_when_the_reason_does(pg):
    pushed, capped, removed, idle = (add_job(pg, name) for name in "abcd")
    for job in (pushed, capped, removed, idle):
        add_runs(pg, job, 100, "91 days")
    add_runs(pg, removed, 3, "10 days")
    tidy(pg)

    add_runs(pg, pushed, 7, "1 day")
    pg.sql("UPDATE pgtick.job SET keep_runs = 5 WHERE id = %s", [capped])
    pg.sql("DELETE FROM pgtick.job WHERE id = %s", [removed])
    tidy(pg)
    assert [ages(pg, job) for job in (pushed, capped, removed, idle)] == [
        {91: 93, 1: 7}, {91: 5}, {10: 3}, {91: 100}
    ]  # fmt: skip

    pg.sql("UPDATE pgtick.setting SET keep_for = '5 days', keep_last = 2")
    tidy(pg)
    assert [ages(pg, job) for job in (pushed, capped, removed, idle)] == [
        {1: 7}, {91: 2}, {}, {91: 2}
    ]  # fmt: skip


def test_a_longer_age_takes_effect_in_the_middle_of_a_backlog(pg):
    job = add_job(pg, "job")
    add_runs(pg, job, 1000, "91 days")
    pg.sql("UPDATE pgtick.job SET keep_runs = 1")
    pg.sql("SELECT pgtick._tidy(50)")
    pg.sql("UPDATE pgtick.job SET keep_runs = NULL, keep_for = '1 year'")
    left = ages(pg, job)
    tidy(pg)
    assert ages(pg, job) == left != {91: 1}


def test_details_go_with_their_run(pg):
    job = add_job(pg, "job", keep_runs=1)
    add_runs(pg, job, 3, "1 day")
    pg.sql(
        "INSERT INTO pgtick._attempt (run_id, attempt, job_id, owner, status, finished_at)"
        "SELECT id, 1, job_id, owner, 'failed', now() FROM pgtick.run"
    )
    tidy(pg)
    assert pg.sql("SELECT run_id FROM pgtick.attempt") == pg.sql("SELECT id FROM pgtick.run")
    assert ages(pg, job) == {1: 1}


def test_it_goes_around_an_open_delete_and_comes_back(pg):
    job = add_job(pg, "job", keep_runs=10)
    add_runs(pg, job, 200, "1 day")
    user = pg.connect()
    user.execute("DELETE FROM pgtick.run WHERE id <= 5")
    tidy(pg)
    assert ages(pg, job) == {1: 15}
    user.rollback()
    tidy(pg)
    assert ages(pg, job) == {1: 10}


def test_runs_that_must_stay_are_not_read_again(pg):
    for name, age in (("old", "400 days"), ("young", "1 day")):
        add_runs(pg, add_job(pg, name), 100, age)
    tidy(pg)
    connection = pg.connect()
    connection.execute("SELECT pgtick._tidy(1000)")
    scans = connection.execute(
        "SELECT sum(seq_scan + idx_scan) FROM pg_stat_xact_user_tables"
        " WHERE relname IN ('_history', '_job')"
    )
    assert scans.fetchone() == (0,)


def test_changes_alerts_and_finished_backfills_go_too(pg):
    pg.sql("""
        SELECT pgtick.schedule('old' || n, NULL, 'SELECT 1') FROM generate_series(1, 120) AS n;
        UPDATE pgtick._change SET changed_at = now() - interval '8 days';
        SELECT pgtick.schedule('new', NULL, 'SELECT 1');
        INSERT INTO pgtick._alert (raised_at, kind)
        VALUES (now() - interval '8 days', 'failure'), (now() - interval '6 days', 'recovery');
        INSERT INTO pgtick._delivery (alert_id, channel) SELECT id, 'ops' FROM pgtick.alert;
        INSERT INTO pgtick._backfill (job_id, owner, from_time, to_time, rerun, requested_at, total)
        SELECT 1, current_user::regrole, now(), now(), false, now() - interval '8 days', total
        FROM unnest('{3,0}'::int[]) AS total;
    """)
    tidy(pg)
    assert pg.one("SELECT count(*) FROM pgtick.change") == 121
    pg.sql("UPDATE pgtick.setting SET keep_for = '1 hour'")
    tidy(pg)
    assert pg.sql("SELECT job_name FROM pgtick.change") == [("new",)]
    assert pg.sql("SELECT kind FROM pgtick.alert_delivery") == [("recovery",)]
    assert pg.sql("SELECT remaining FROM pgtick.backfill_status") == [(3,)]


def test_a_node_prunes_as_time_passes(pg):
    pg.sql("UPDATE pgtick.setting SET keep_for = '2 seconds', keep_last = 2")
    job = add_job(pg, "job")
    pg.node()
    pg.sql("SELECT pgtick.run_now('job') FROM generate_series(1, 6)")
    pg.wait("SELECT array_agg(id ORDER BY id) = '{5,6}' FROM pgtick.run WHERE job_id = %s", [job])


def test_a_node_vacuums_its_queue(pg):
    pg.sql("""
        INSERT INTO pgtick._replan (job_id) SELECT generate_series(1, 5000);
        DELETE FROM pgtick._replan;
        ALTER TABLE pgtick._replan SET (autovacuum_enabled = false);
    """)
    pg.node()
    pg.wait("SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = '_replan'")
    assert pg.one("SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = '_plan'") == 0


@pytest.mark.parametrize("holder", ["a query", "pg_dump"])
def test_an_old_snapshot_does_not_pile_dead_rows_up_unless_it_is_a_dump(pg, holder):
    pg.sql("SELECT pgtick.run_now(pgtick.schedule('a', '@yearly', 'SELECT 1'), '1 hour')")
    snapshot = pg.connect(application_name=holder)
    snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    pg.sql("""DO $$ BEGIN FOR n IN 1 .. 15000 LOOP
        INSERT INTO pgtick._flight
            (id, job_id, scheduled_at, ready_at, owner, state, database, origin)
        VALUES (-n, 0, now(), now(), 0, 'held', '', '');
    END LOOP; DELETE FROM pgtick._flight WHERE id < 0; END $$""")
    pg.node()
    size = "SELECT pg_relation_size('pgtick._flight') <= 8192"
    if holder == "pg_dump":
        pg.wait("SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = '_flight'")
        pg.wait("SELECT next_run_at FROM pgtick.job_status")
        assert not pg.one("SELECT pgtick._renew('pgtick._flight', 0)")
        assert not pg.one(size)
    else:
        pg.wait(size)
    assert pg.sql("SELECT job_name, status FROM pgtick.run") == [("a", "queued")]
    pg.sql("SELECT pgtick.run_now('a')")
    pg.wait("SELECT last_status = 'succeeded' FROM pgtick.job_status")


def test_writing_the_queue_afresh_loses_and_repeats_no_run(pg):
    pg.sql("CREATE TABLE ledger (run bigint)")
    command = "INSERT INTO ledger VALUES (current_setting('pgtick.run_id')::bigint)"
    pg.sql("SELECT cron.schedule('20 milliseconds', %s) FROM generate_series(1, 10)", [command])
    nodes = pg.node(), pg.node()
    pg.connect().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    renewer, renewed = pg.connect(autocommit=True), 0
    while renewed < 150:
        table = ("_flight", "_plan", "_node")[renewed % 3]
        with suppress(psycopg.errors.LockNotAvailable):
            call = renewer.execute("SELECT pgtick._renew(%s, -1)", [f"pgtick.{table}"])
            renewed += call.fetchone()[0]
    pg.sql("UPDATE cron.job SET active = false")
    pg.wait("SELECT count(*) = count(finished_at) FROM pgtick.run")
    succeeded = pg.sql("SELECT id FROM pgtick.run WHERE status = 'succeeded' ORDER BY id")
    assert pg.sql("SELECT run FROM ledger ORDER BY run") == succeeded != []
    assert pg.one("SELECT max(attempt) FROM pgtick.run") == 1
    assert not any("dead" in node.log for node in nodes)
