"""The tables and functions of schema timetable, with no node running."""

import subprocess

import pytest
from psycopg import errors

from pgtick.store import script
from pgtick.store.schema import DIALECTS, VERSION

COLUMNS = {
    "chain": "chain_id chain_name run_at max_instances timeout live self_destruct "
    "exclusive_execution client_name on_error",
    "task": "task_id chain_id task_order task_name kind command run_as database_connection "
    "ignore_error autonomous timeout live",
    "parameter": "task_id order_id value",
    "task_parameter": "task_id order_id value",
    "execution_log": "chain_id task_id txid last_run finished pid returncode ignore_error kind "
    "command output client_name params",
    "log": "ts pid log_level client_name message message_data",
    "active_session": "client_pid server_pid client_name started_at",
    "active_chain": "chain_id client_name started_at",
    "migration": "id version",
}
SPELLED = "SELECT chain_name, run_at, max_instances, timeout FROM timetable.chain"
MODEL = "SELECT name, schedule, overlap, max_parallel, timeout::text FROM pgtick.job"


def member(pg, prefix="alice"):
    role = pg.new_role(prefix, grant_cron=False)
    pg.sql(f"GRANT USAGE ON SCHEMA timetable TO {role.role}")
    return role


@pytest.fixture
def alice(pg):
    return member(pg)


def test_tables_have_pg_timetables_columns(alice):
    connection = alice.connect()
    for table, columns in COLUMNS.items():
        described = connection.execute(f"SELECT * FROM timetable.{table}").description
        assert [column.name for column in described] == columns.split()


def test_defaults_and_the_forms_of_the_sample_scripts(alice):
    session = alice.connect(autocommit=True)
    alice.sql("SELECT pgtick.schedule('takes an id', '@daily', 'SELECT 1')")
    session.execute("SET TIME ZONE 'Asia/Tokyo'")
    chain = session.execute(
        "INSERT INTO timetable.chain (chain_id, chain_name) VALUES (DEFAULT, 'c') RETURNING *"
    ).fetchone()
    assert chain == (2, "c", None, None, 0, False, False, False, None, None)
    task = session.execute(
        """WITH added AS (
               INSERT INTO timetable.task (task_id, chain_id, task_order, command)
               VALUES (DEFAULT, currval('timetable.chain_chain_id_seq'), 1, 'SELECT $1') RETURNING *
           ) SELECT * FROM added"""
    ).fetchone()
    assert task == (1, 2, 1, None, "SQL", "SELECT $1", None, None, False, False, 0, True)
    for value in ("[1]", "[2]"):
        session.execute(
            """INSERT INTO timetable.parameter VALUES (currval('timetable.task_task_id_seq'), 1, %s)
               ON CONFLICT (task_id, order_id) DO UPDATE SET value = excluded.value""",
            [value],
        )
    assert alice.sql("SELECT * FROM timetable.parameter") == [(1, 1, [2])]
    assert alice.sql(
        "SELECT schedule, timezone, day_rule, overlap, max_parallel FROM pgtick.job WHERE id = 2"
    ) == [("* * * * *", "Asia/Tokyo", "both", "allow", 16)]

    session.execute(
        """INSERT INTO timetable.chain (chain_name, run_at, timeout) VALUES ('c', '@every 5s', 1500)
           ON CONFLICT (chain_name)
           DO UPDATE SET run_at = excluded.run_at, timeout = excluded.timeout"""
    )
    assert alice.sql(MODEL + " WHERE id = 2") == [("c", "@every 5s", "allow", 16, "00:00:01.5")]

    alice.sql("DELETE FROM timetable.chain")
    assert alice.sql("SELECT name FROM pgtick.job") == [("takes an id",)]
    assert alice.sql("SELECT FROM pgtick.step UNION ALL SELECT FROM pgtick.parameter") == []


@pytest.mark.parametrize(("setting", "zone"), [("2", "Etc/GMT-2"), ("'UTC+10'", "Etc/GMT+10")])
def test_a_session_with_a_fixed_offset(pg, setting, zone):
    pg.sql(f"SET TIME ZONE {setting}; SELECT timetable.add_job('j', '0 9 * * *', 'SELECT 1')")
    assert pg.one("SELECT timezone FROM pgtick.job") == zone


def test_both_spellings_follow_each_other(alice):
    alice.sql("SELECT timetable.add_job('a', '5 4 * * *', 'SELECT 1', job_max_instances => 2)")
    alice.sql(
        "UPDATE timetable.chain SET chain_name = 'b', run_at = NULL, max_instances = NULL,"
        " timeout = -1"
    )
    assert alice.sql(MODEL) == [("b", "* * * * *", "allow", 16, "100 years")]
    assert alice.sql(SPELLED) == [("b", None, None, -1)]

    alice.sql("UPDATE pgtick.job SET name = 'c', schedule = NULL, overlap = 'skip', timeout = '1h'")
    assert alice.sql(SPELLED) == [("c", "@manual", 1, 3_600_000)]
    alice.sql("UPDATE timetable.chain SET live = false")
    assert alice.sql(MODEL) == [("c", None, "skip", 16, "01:00:00")]

    alice.sql("UPDATE timetable.task SET kind = 'PROGRAM', timeout = 250, run_as = 'Reporter'")
    step = "SELECT kind, timeout::text, run_as FROM pgtick.step"
    assert alice.sql(step) == [("program", "00:00:00.25", "reporter")]
    alice.sql("UPDATE pgtick.step SET kind = 'builtin', timeout = NULL, run_as = 'Mixed Case'")
    task = "SELECT kind, timeout, run_as FROM timetable.task"
    assert alice.sql(task) == [("BUILTIN", 0, '"Mixed Case"')]

    alice.sql("UPDATE pgtick.job SET command = 'SELECT 2'")
    assert alice.sql(SPELLED) == alice.sql(task) == []
    alice.sql("UPDATE pgtick.job SET command = NULL, schedule = '@daily', timeout = '40 days'")
    assert alice.sql(SPELLED) == [("c", "@daily", 1, 2**31 - 1)]


def test_undo_restores_a_chain_and_records_none_of_its_spellings(alice):
    alice.sql("SELECT timetable.add_job('a', '5 4 * * *', 'ls', '[\"-l\"]', 'PROGRAM', NULL, 3)")
    everything = """SELECT * FROM timetable.chain JOIN timetable.task USING (chain_id)
                    JOIN timetable.parameter USING (task_id)"""
    before = alice.sql(everything)
    for change in (
        "UPDATE timetable.chain SET chain_name = 'b', run_at = NULL, max_instances = 1",
        "UPDATE timetable.chain SET timeout = 5",
        "UPDATE timetable.task SET kind = 'SQL', timeout = 7, run_as = 'x'",
        "SELECT timetable.delete_job('a')",
    ):
        alice.sql(change)
        assert alice.sql(everything) != before
        alice.sql("SELECT pgtick.undo(max(id)) FROM pgtick.change")
        assert alice.sql(everything) == before
    assert "timetable" not in str(alice.sql("SELECT before, after FROM pgtick._my_change"))


def test_add_job_and_the_functions_that_edit_a_chain(alice):
    chain = alice.one("SELECT timetable.add_job('j', '@reboot', 'VACUUM')")
    assert alice.sql(
        """SELECT chain_id, c.live, task_order, task_name, ignore_error, autonomous, order_id, value
           FROM timetable.chain c JOIN timetable.task USING (chain_id)
           JOIN timetable.parameter USING (task_id)"""
    ) == [(chain, True, 10, None, True, True, 1, None)]
    with pytest.raises(errors.UniqueViolation):
        alice.sql("SELECT timetable.add_job('j', '@reboot', 'VACUUM')")

    last = alice.one("SELECT timetable.add_task('BUILTIN', 'NoOp', 1)")
    middle = alice.one("SELECT timetable.add_task(kind, 'x', 1, 5) FROM timetable.task LIMIT 1")
    assert alice.one("SELECT timetable.add_task('SQL', 'x', parent_id => 99)") is None
    order = "SELECT array_agg(task_id ORDER BY task_order) FROM timetable.task"
    assert alice.one(order) == [1, middle, last]
    assert alice.one("SELECT timetable.move_task_up(%s)", [last]) is True
    assert alice.one("SELECT timetable.move_task_down(task_id => 1)") is True
    assert alice.one(order) == [last, 1, middle]
    assert alice.one("SELECT timetable.move_task_up(%s)", [last]) is False
    assert alice.one("SELECT timetable.move_task_down(%s)", [middle]) is False
    assert alice.sql(
        "SELECT task_id FROM timetable.task WHERE kind = 'BUILTIN'::timetable.command_kind"
    ) == [(last,)]
    assert alice.sql("SELECT timetable.delete_task(1), timetable.delete_task(1)") == [(True, False)]

    for function, live in (("pause", False), ("resume", True), ("delete", None)):
        assert alice.one(f"SELECT timetable.{function}_job('no such')") is False
        assert alice.one(f"SELECT timetable.{function}_job(job_name => 'j')") is True
        assert alice.one("SELECT live FROM timetable.chain") is live


def test_bad_values_are_refused(alice):
    alice.sql("SELECT timetable.add_job('j', NULL, 'SELECT 1')")
    for statement, message in {
        "SELECT timetable.add_job('k', '60 * * * *', 'x')": "invalid schedule",
        "UPDATE timetable.chain SET run_at = '@every 0'": "invalid schedule",
        "UPDATE timetable.chain SET run_at = '@every -5s'": "invalid schedule",
        "UPDATE timetable.chain SET max_instances = -1": "must be from 0",
        "INSERT INTO timetable.chain (run_at) VALUES ('@reboot')": "needs a chain_name",
        "UPDATE timetable.task SET kind = 'SHELL'": "kind must be one of",
        "INSERT INTO timetable.parameter VALUES (1, 0, '[]')": "must_be_positive",
        "INSERT INTO timetable.task_parameter VALUES (1, 0, 'x')": "must be positive",
        "INSERT INTO timetable.task_parameter VALUES (1, 1, 'x'), (1, 1, 'y')": "already has",
        "INSERT INTO timetable.task_parameter VALUES (9, 1, 'x')": "task 9 does not exist",
    }.items():
        with pytest.raises(errors.DatabaseError, match=message):
            alice.sql(statement)


def test_task_parameter_rows_make_one_list_of_arguments(alice):
    alice.sql("SELECT timetable.add_job('j', NULL, 'SELECT $1, $2, $3')")
    alice.sql(
        "INSERT INTO timetable.task_parameter VALUES (1, 30, NULL), (1, 5, 'a \"b'), (1, 9, '1')"
    )
    executions = "SELECT pgtick._step_parameters(1)"
    assert alice.one(executions) == ['["a \\"b", "1", null]']
    alice.sql("UPDATE timetable.task_parameter SET value = order_id::text WHERE order_id > 5")
    alice.sql("DELETE FROM timetable.task_parameter WHERE order_id = 5")
    assert alice.sql("SELECT * FROM timetable.task_parameter") == [(1, 9, "9"), (1, 30, "30")]
    alice.sql("UPDATE pgtick.step SET parameters = '[7]'")
    assert alice.sql("SELECT * FROM timetable.task_parameter") == [(1, 1, "7")]
    alice.sql("DELETE FROM timetable.task_parameter")
    assert alice.one(executions) == []


def test_a_task_with_no_chain_is_parked(pg, alice):
    alice.sql("INSERT INTO timetable.task (task_order, command) VALUES (1, 'SELECT 1')")
    assert alice.sql("SELECT chain_id FROM timetable.task") == [(None,)]
    assert member(pg, "bob").sql("SELECT FROM timetable.task") == []


def test_chains_have_owners(pg, alice):
    bob = member(pg, "bob")
    alice.sql("SELECT timetable.add_job('hers', NULL, 'SELECT $1', '[1]')")
    alice.sql("INSERT INTO timetable.task_parameter VALUES (1, 1, 'x')")
    for table in ("chain", "task", "parameter", "task_parameter"):
        assert bob.sql(f"DELETE FROM timetable.{table} RETURNING 1") == []
        assert len(alice.sql(f"SELECT 1 FROM timetable.{table}")) == 1
    assert bob.one("SELECT timetable.pause_job('hers')") is False
    bob.sql("SELECT timetable.notify_chain_start(1, 'w')")
    assert pg.sql("SELECT id FROM pgtick.run") == []
    for statement, message in {
        """INSERT INTO timetable.chain (chain_name) VALUES ('hers')
           ON CONFLICT (chain_name) DO UPDATE SET on_error = 'x'""": "another role has a chain",
        "INSERT INTO timetable.task (chain_id, task_order, command) VALUES (1, 1, 'x')": "denied",
        "INSERT INTO timetable.parameter VALUES (1, 2, '[]')": "denied",
    }.items():
        with pytest.raises(errors.DatabaseError, match=message):
            bob.sql(statement)

    his = bob.one("SELECT pgtick.schedule('hers', '@daily')")
    assert bob.sql("SELECT chain_name FROM timetable.chain") == [(f"hers #{his}",)]
    with pytest.raises(errors.InsufficientPrivilege):
        pg.new_role(grant_cron=False).sql("SELECT timetable.add_job('x', NULL, 'SELECT 1')")


def test_the_dialect_shows_the_same_chains_when_it_is_added_later(db):
    db.sql("CREATE SCHEMA timetable")
    db.install()
    db.sql("SELECT pgtick.schedule('early', '1 2 * * *', timeout => '2s')")
    db.sql("INSERT INTO pgtick.step (job_id, kind, command) VALUES (1, 'builtin', 'NoOp')")
    for _ in range(2):
        db.sql("DROP SCHEMA timetable CASCADE")
        db.install()
        assert db.sql(SPELLED) == [("early", "1 2 * * *", 1, 2000)]
        assert db.sql("SELECT kind, timeout FROM timetable.task") == [("BUILTIN", 0)]


def test_an_upgrade_can_replay_the_dialect(pg):
    pg.sql("SELECT timetable.add_job('j', NULL, 'SELECT 1')")
    pg.sql(script.render(VERSION, DIALECTS))
    assert pg.one("SELECT timetable.add_job('k', NULL, 'SELECT 1')") == 2


def test_chains_can_be_written_after_a_dump_and_restore(pg):
    pg.sql("SELECT timetable.add_job('j', NULL, 'NoOp', job_kind => 'BUILTIN')")
    copy = pg.new_database()
    dump = subprocess.check_output([pg.server.binaries / "pg_dump", "-Fc", pg.dsn])
    subprocess.run(
        [pg.server.binaries / "pg_restore", "-e", "-d", copy.dsn], input=dump, check=True
    )
    assert copy.sql(SPELLED) == [("j", None, None, 0)]
    assert copy.one("SELECT timetable.add_task(kind, 'Log', task_id) FROM timetable.task") == 2
