"""The functions, views and errors of the cron schema. No node runs here."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.pg_cron import start_pg_cron

SIGNATURES = """
    SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), provolatile,
           proisstrict
    FROM pg_proc WHERE pronamespace = 'cron'::regnamespace AND proname !~ '^_' ORDER BY 1, 2
"""
COLUMNS = """
    SELECT attname, format_type(atttypid, NULL) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum
"""
JOBS = (
    "SELECT jobid, jobname, schedule, command, database, username, active FROM cron.job ORDER BY 1"
)


def outcome(db, statement):
    try:
        return db.sql(statement)
    except psycopg.Error as error:
        return error.sqlstate, error.diag.message_primary, error.diag.message_detail


def with_roles(db):
    """Roles and databases with the same names on any server."""
    db.admin.sql("""
        CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE ROLE stranger LOGIN;
        CREATE ROLE team; GRANT team TO alice; GRANT USAGE ON SCHEMA cron TO alice, bob, team;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA cron TO alice, bob
    """)
    db.admin.sql("CREATE DATABASE closed")
    db.admin.sql("REVOKE CONNECT ON DATABASE closed FROM PUBLIC")
    return db.admin


# Each runs on both schedulers, in this order, as that role.
SCRIPT = [
    ("alice", "SELECT cron.schedule('0 0 1 1 *', 'SELECT 1')"),
    ("alice", "SELECT cron.schedule(schedule => '0 0 1 1 *', command => 'SELECT 1')"),
    ("alice", "SELECT cron.schedule(NULL, 'SELECT 1')"),
    ("alice", "SELECT cron.schedule(job_name => 'a', schedule => ' 0 0 2 1 * ', command => '')"),
    ("alice", "SELECT cron.schedule('A', '0 0 1 1 *', 'not sql')"),
    ("alice", "SELECT cron.schedule('', '0 0 1 1 *', 'SELECT 1')"),
    ("bob", "SELECT cron.schedule('a', '0 0 1 1 *', 'SELECT 2')"),
    ("team", "SELECT cron.schedule('a', '0 0 1 1 *', 'SELECT 3')"),
    ("alice", "SELECT cron.alter_job(job_id := 3, active := false)"),
    ("alice", JOBS),
    ("alice", "SELECT cron.schedule('a', '0 0 3 1 *', 'SELECT 4')"),
    ("alice", JOBS),
    ("alice", "SELECT cron.schedule_in_database('a', '0 0 3 1 *', '', 'app', NULL, true)"),
    ("alice", "SELECT cron.schedule_in_database('b', '0 0 3 1 *', '', NULL, active => false)"),
    ("alice", "SELECT cron.schedule_in_database('c', '0 0 3 1 *', '', 'app', NULL, NULL)"),
    ("postgres", "SELECT cron.schedule_in_database('d', '0 0 3 1 *', '', 'app', 'bob')"),
    ("alice", "SELECT cron.schedule(NULL, '0 0 1 1 *', '')"),
    ("alice", "SELECT cron.schedule('x', NULL, '')"),
    ("alice", "SELECT cron.schedule('x', '0 0 1 1 *', NULL)"),
    ("alice", "SELECT cron.schedule_in_database('x', '0 0 1 1 *', '', 'app', 'alice')"),
    ("alice", "SELECT cron.schedule_in_database('x', '0 0 1 1 *', '', 'nowhere')"),
    ("alice", "SELECT cron.schedule_in_database('x', '0 0 1 1 *', '', 'closed')"),
    ("postgres", "SELECT cron.schedule_in_database('x', '0 0 1 1 *', '', 'app', 'nobody')"),
    ("postgres", "SELECT cron.schedule_in_database('x', '0 0 1 1 *', '', 'app', 'team')"),
    ("postgres", "SELECT cron.schedule_in_database('x', '0 0 1 1 *', '', 'closed', 'bob')"),
    ("alice", "SELECT cron.alter_job(NULL, active => true)"),
    ("alice", "SELECT cron.alter_job(3)"),
    ("alice", "SELECT cron.alter_job(999, active => true)"),
    ("alice", "SELECT cron.alter_job(6, active => false)"),
    ("alice", "SELECT cron.alter_job(3, username => 'alice')"),
    ("alice", "SELECT cron.alter_job(3, database => 'nowhere')"),
    ("alice", "SELECT cron.alter_job(3, database => 'closed')"),
    ("alice", "SELECT cron.alter_job(4, '0 0 5 1 *', 'SELECT 5')"),
    ("postgres", "SELECT cron.alter_job(4, username => 'bob')"),
    ("postgres", "SELECT cron.alter_job(4, username => 'team')"),
    ("bob", JOBS),
    ("alice", "SELECT cron.unschedule(999)"),
    ("alice", "SELECT cron.unschedule(6)"),
    ("alice", "SELECT cron.unschedule('1')"),
    ("alice", "SELECT cron.unschedule(NULL::bigint), cron.unschedule(NULL)"),
    ("postgres", "SELECT cron.unschedule('a')"),
    ("alice", "SELECT cron.unschedule(job_name => 'a'), cron.unschedule(job_id => 1)"),
    ("postgres", "SELECT cron.unschedule(6)"),
    ("alice", "BEGIN; SELECT cron.schedule('undone', '0 0 1 1 *', ''); ROLLBACK"),
    ("stranger", "SELECT cron.schedule('0 0 1 1 *', '')"),
    ("stranger", JOBS),
    ("postgres", JOBS),
    ("postgres", "SELECT DISTINCT nodename, nodeport = inet_server_port() FROM cron.job"),
    ("alice", "SELECT last_value FROM cron.jobid_seq"),
]


def test_the_same_calls_give_the_same_answers_as_pg_cron(server, new_server, new_db):
    real = with_roles(start_pg_cron(server, new_server, new_db))
    ours = with_roles(new_db(new_server(), "app").install())
    for role, statement in SCRIPT:
        statement = f"SET ROLE {role}; {statement}"
        assert outcome(ours, statement) == outcome(real, statement), statement

    def since_1_5(rows):
        return {tuple(str(v).replace("job_name name", "job_name text") for v in r) for r in rows}

    assert since_1_5(ours.sql(SIGNATURES)) >= since_1_5(real.sql(SIGNATURES))
    for table in ("cron.job", "cron.job_run_details"):
        expected = [(n, "text" if t == "name" else t) for n, t in real.sql(COLUMNS, [table])]
        assert ours.sql(COLUMNS, [table]) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT cron.schedule('61 * * * *', '')",
        "SELECT cron.schedule('new', '61 * * * *', '')",
        "SELECT cron.schedule('old', '61 * * * *', '')",
        "SELECT cron.schedule_in_database('new', '61 * * * *', '', 'nowhere', 'nobody')",
        "SELECT cron.alter_job(999, '61 * * * *')",
        "INSERT INTO cron.job (schedule, command) VALUES ('61 * * * *', '')",
        "UPDATE cron.job SET schedule = '61 * * * *'",
    ],
)
def test_a_bad_schedule_is_refused_on_every_way_in(pg, statement):
    pg.sql("SELECT cron.schedule('old', '@daily', '')")
    sqlstate, message, _ = outcome(pg, statement)
    assert sqlstate == "22023"
    assert message.startswith("invalid schedule: 61 * * * *")
    assert pg.sql("SELECT schedule FROM cron.job") == [("@daily",)]


def test_scheduling_a_name_again_also_sets_its_database(pg):
    """As pg_cron 1.6 does. 1.4 leaves it."""
    pg.sql("SELECT cron.schedule('a', '@daily', '')")
    pg.sql("SELECT cron.schedule_in_database('a', '@daily', '', 'postgres')")
    assert pg.one("SELECT database FROM cron.job") == "postgres"
    pg.sql("SELECT cron.schedule('a', '@daily', '')")
    assert pg.one("SELECT database FROM cron.job") == pg.name


def test_a_long_name_is_kept_whole(pg):
    pg.sql("SELECT cron.schedule(%s, '@daily', '')", ["n" * 300])
    assert pg.one("SELECT jobname FROM cron.job") == "n" * 300


def test_a_new_owner_cannot_get_two_jobs_of_one_name(pg):
    alice = pg.new_role()
    alice.sql("SELECT cron.schedule('a', '@daily', '')")
    job = pg.one("SELECT cron.schedule('a', '@daily', '')")
    assert outcome(pg, f"SELECT cron.alter_job({job}, username => '{alice.role}')")[:2] == (
        "23505",
        'duplicate key value violates unique constraint "jobname_username_uniq"',
    )


def test_direct_writes_take_pg_crons_defaults_also_over_a_socket(pg):
    alice = pg.new_role()
    with psycopg.connect(alice.dsn, host=str(pg.server.folder)) as connection:
        row = connection.execute(
            "INSERT INTO cron.job (schedule, command) VALUES ('@daily', 'SELECT 1') RETURNING *"
        ).fetchone()
    assert row == (
        1, "@daily", "SELECT 1", "localhost", pg.server.port, pg.name, alice.role, True, None,
    )  # fmt: skip
    alice.sql("UPDATE cron.job SET nodename = '', database = 'postgres', jobname = 'named'")
    assert alice.sql("SELECT name, database FROM pgtick.job") == [("named", "postgres")]
    assert "another host" in outcome(alice, "UPDATE cron.job SET nodename = 'db2'")[1]
    assert alice.sql("DELETE FROM cron.job RETURNING jobid") == [(1,)]


def test_deployments_that_schedule_one_name_at_once_get_one_job(pg):
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(pg.one, ["SELECT cron.schedule('same', '@daily', '')"] * 12))
    assert ids == {pg.one("SELECT jobid FROM cron.job")}


def test_a_security_definer_function_schedules_as_its_owner(pg):
    alice, bob = pg.new_role(), pg.new_role(grant_cron=False)
    pg.admin.sql(f"""
        CREATE FUNCTION public.set_up() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
        SET search_path = '' AS $$ BEGIN
            BEGIN PERFORM cron.unschedule('poll'); EXCEPTION WHEN OTHERS THEN NULL; END;
            RETURN cron.schedule(job_name => 'poll', schedule => '1 second', command => 'SELECT 1');
        END $$;
        ALTER FUNCTION public.set_up() OWNER TO {alice.role}
    """)
    bob.sql("SELECT set_up(), set_up()")
    assert pg.sql("SELECT jobname, username FROM cron.job") == [("poll", alice.role)]


def test_a_migration_can_replace_its_jobs_by_name(pg):
    migration = """
        SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname = 'nightly';
        SELECT cron.schedule('nightly', '0 3 * * *', 'VACUUM')
    """
    first, second = pg.one(migration), pg.one(migration)
    assert first != second
    assert pg.sql("SELECT jobid FROM cron.job") == [(second,)]
