"""Roles see and change only their own jobs and runs, whichever view or function they use."""

from contextlib import suppress

import psycopg
import pytest
from psycopg import errors

SECRET = "bobs_secret"


@pytest.fixture
def bob(pg):
    """A role with job 1, which has a step, a parameter, a finished run 1 and a queued run."""
    bob = pg.new_role("bob")
    bob.sql(f"""
        SELECT cron.schedule('{SECRET}', '0 0 1 1 *', 'SELECT ''{SECRET}''');
        INSERT INTO pgtick.step (job_id, command) VALUES (1, '{SECRET}');
        INSERT INTO pgtick.parameter VALUES (1, 1, '["{SECRET}"]')
    """)
    pg.sql(f"""
        INSERT INTO pgtick._history (id, job_id, scheduled_at, started_at, finished_at, owner,
                                     status, origin, owner_name, database, message)
        VALUES (nextval('pgtick._run_id_seq'), 1, now(), now(), now(), '{bob.role}', 'failed',
                'schedule', '{bob.role}', '{pg.name}', '{SECRET}');
        INSERT INTO pgtick._attempt (run_id, attempt, job_id, owner, status, finished_at, message)
        VALUES (1, 1, 1, '{bob.role}', 'failed', now(), '{SECRET}');
        INSERT INTO pgtick._step_run (run_id, job_id, owner, attempt, kind, command, ignore_error,
                                      status, started_at, finished_at)
        VALUES (1, 1, '{bob.role}', 1, 'sql', '{SECRET}', false, 'failed', now(), now())
    """)
    bob.sql("SELECT pgtick.run_now(1), pgtick.backfill(1, '2020-01-01', '2020-01-02')")
    return bob


def relations(pg):
    return [
        name
        for (name,) in pg.sql("""
            SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'v')
            AND relnamespace::regnamespace::text IN ('pgtick', 'cron', 'timetable') ORDER BY 1
        """)
    ]


def all_it_can_read(pg, role):
    """Includes what a cheap function in the WHERE clause gets to see."""
    seen = []
    with role.connect(autocommit=True) as connection:
        connection.add_notice_handler(lambda notice: seen.append(notice.message_primary))
        connection.execute("""
            CREATE FUNCTION pg_temp.peek(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
            AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$
        """)
        for name in relations(pg):
            with suppress(errors.InsufficientPrivilege):
                connection.execute(f"SELECT t::text FROM {name} t WHERE pg_temp.peek(t::text)")
    return "\n".join(seen)


def everything(pg):
    tables = pg.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'pgtick'")
    return {name: sorted(pg.sql(f"SELECT t::text FROM pgtick.{name} t")) for (name,) in tables}


def test_no_view_shows_anothers_job_or_run(pg, bob):
    alice, stranger = pg.new_role(), pg.new_role(grant_cron=False)
    pg.admin.sql(f"GRANT {bob.role} TO {alice.role}")  # membership reveals nothing
    assert SECRET in all_it_can_read(pg, bob)
    assert SECRET not in all_it_can_read(pg, alice)
    assert SECRET not in all_it_can_read(pg, stranger)


ATTEMPTS = [
    "SELECT cron.unschedule(1)",
    f"SELECT cron.unschedule('{SECRET}')",
    "SELECT cron.alter_job(1, active => false)",
    "SELECT cron.schedule_in_database('x', '@daily', '', NULL, '{bob}')",
    "UPDATE cron.job SET command = 'x' RETURNING *",
    "INSERT INTO cron.job (schedule, command, username) VALUES ('@daily', '', '{bob}')",
    "INSERT INTO cron.job (jobid) VALUES (1) ON CONFLICT (jobid) DO UPDATE SET command = 'x'",
    "INSERT INTO cron.job (jobid) VALUES (1) ON CONFLICT (jobid) DO UPDATE SET active = true"
    " WHERE job.command::int = 1",
    "INSERT INTO pgtick.step (job_id, command) VALUES (1, 'x')",
    "INSERT INTO pgtick.step (id, command) VALUES (1, '') ON CONFLICT (id) DO UPDATE SET name = ''",
    "INSERT INTO pgtick.parameter VALUES (1, 1, '1') ON CONFLICT (step_id, position)"
    " DO UPDATE SET value = '2'",
    "SELECT pgtick.schedule('x', '@daily', '', owner => '{bob}')",
    f"SELECT pgtick.unschedule('{SECRET}')",
    f"SELECT pgtick.run_now('{SECRET}')",
    "SELECT pgtick.run_now(1)",
    "SELECT pgtick.cancel(2)",
    "SELECT pgtick.wake(1)",
    "SELECT pgtick.backfill(1, '2020-01-01', '2020-01-02')",
    "SELECT pgtick.undo(1)",
    "SELECT pgtick.allow(current_user::regrole, 'programs')",
    "SELECT pgtick.confirm_copy()",
    "UPDATE pgtick.setting SET paused = true",
    """SELECT pgtick._save('{{"id": 1, "command": "x"}}')""",
    """SELECT pgtick._save_steps(1, '[{{"command": "x"}}]')""",
    "SELECT pgtick._definition(j) FROM (SELECT 1 AS id) AS j",
    "SELECT pgtick._step_parameters(1)",
    "SELECT pgtick._jobs_to_plan(10)",
    "SELECT pgtick._cancel('{{2}}', 'x')",
    "SELECT pgtick._add_run(j, now(), 'manual') FROM jsonb_populate_record(NULL::pgtick._job, "
    """'{{"id": 1, "loops": 1, "database": "x", "owner": "{bob}"}}') AS j""",
]


@pytest.mark.parametrize("let_in", [True, False])
def test_no_statement_reaches_anothers_job_or_run(pg, bob, let_in):
    alice = pg.new_role(grant_cron=let_in)
    before = everything(pg)
    statements = [attempt.format(bob=bob.role) for attempt in ATTEMPTS]
    with alice.connect(autocommit=True) as connection:
        for statement in statements + [f"DELETE FROM {name}" for name in relations(pg)]:
            try:
                cursor = connection.execute(statement)
                answer = cursor.description and cursor.fetchall()
            except (errors.SyntaxError, errors.UndefinedFunction, errors.UndefinedColumn):
                raise
            except psycopg.Error as error:
                answer = error
            assert SECRET in statement or SECRET not in str(answer), statement
    assert everything(pg) == before


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT cron.schedule('@daily', '')",
        "SELECT pgtick.schedule('a', '@daily', '')",
        "INSERT INTO pgtick.job (name) VALUES ('a')",
        "INSERT INTO pgtick._my_job (name) VALUES ('a')",
        "INSERT INTO pgtick._job (name) VALUES ('a')",
        """SELECT pgtick._save('{"name": "a"}')""",
        "INSERT INTO pgtick.step (command) VALUES ('')",
    ],
)
def test_the_grant_is_what_lets_a_role_in(pg, statement):
    alice = pg.new_role(grant_cron=False)
    with pytest.raises(errors.InsufficientPrivilege):
        alice.sql(statement)
    if "pgtick._job" not in statement:
        pg.sql(f"GRANT USAGE ON SCHEMA cron TO {alice.role}")
        alice.sql(statement)


def test_a_job_cannot_be_given_away(pg, bob):
    with pytest.raises(errors.InsufficientPrivilege):
        bob.sql("UPDATE cron.job SET username = 'postgres'")
    with pytest.raises(errors.InsufficientPrivilege):
        bob.sql("UPDATE pgtick.job SET owner = 'postgres'")


def test_a_job_that_changes_hands_leaves_its_runs_with_the_old_owner(pg, bob):
    alice = pg.new_role()
    pg.sql("SELECT cron.alter_job(1, username => %s)", [alice.role])
    assert alice.sql("SELECT last_message FROM pgtick.job_status") == [(None,)]
    assert bob.one("SELECT return_message FROM cron.job_run_details WHERE runid = 1") == SECRET


def test_the_id_of_a_removed_job_is_only_its_owners_to_take_again(pg, bob):
    bob.sql("SELECT cron.unschedule(1)")
    again = "INSERT INTO cron.job (jobid, schedule, command) VALUES (1, '@daily', '')"
    with pytest.raises(errors.InsufficientPrivilege):
        pg.new_role().sql(again)
    bob.sql(again)


def test_one_role_cannot_use_up_the_job_ids(pg):
    with pytest.raises(errors.InsufficientPrivilege, match="id"):
        pg.new_role().sql(f"INSERT INTO cron.job (jobid) VALUES ({2**63 - 1})")
    assert pg.one("SELECT cron.schedule('@daily', '')") == 1


def test_history_can_be_deleted_but_not_written(pg, bob):
    for statement in (
        "UPDATE cron.job_run_details SET return_message = ''",
        "INSERT INTO cron.job_run_details (runid) VALUES (9)",
    ):
        with pytest.raises((errors.InsufficientPrivilege, errors.ObjectNotInPrerequisiteState)):
            bob.sql(statement)
    assert bob.sql("DELETE FROM cron.job_run_details RETURNING runid") == [(1,)]
    assert bob.sql("SELECT runid, status FROM cron.job_run_details") == [(2, "starting")]


def test_history_shows_only_pg_crons_statuses(pg, bob):
    shown = {}
    for status in ("succeeded", "failed", "cancelled", "unknown", "skipped", "missed"):
        pg.sql("UPDATE pgtick._history SET status = %s", [status])
        shown[status] = bob.one("SELECT status FROM cron.job_run_details WHERE runid = 1")
    assert list(shown.values()) == ["succeeded", "failed", "failed", "failed", None, None]
