"""`pgtick import pg_timetable`, on tables shaped as pg_timetable 7.0's."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pgtick.store.connect import connect
from pgtick.transfer.imports import pg_timetable

TABLES = """
    CREATE SCHEMA timetable;
    SET search_path = timetable;
    CREATE TYPE command_kind AS ENUM ('SQL', 'PROGRAM', 'BUILTIN');
    CREATE DOMAIN cron AS text;
    CREATE TABLE chain (
        chain_id bigserial PRIMARY KEY, chain_name text NOT NULL UNIQUE, run_at cron,
        max_instances int, timeout int DEFAULT 0, live bool DEFAULT false,
        self_destruct bool DEFAULT false, exclusive_execution bool DEFAULT false,
        client_name text, on_error text);
    CREATE TABLE task (
        task_id bigserial PRIMARY KEY, chain_id bigint REFERENCES chain ON DELETE CASCADE,
        task_order float8 NOT NULL, task_name text, kind command_kind NOT NULL DEFAULT 'SQL',
        command text NOT NULL, run_as text, database_connection text,
        ignore_error bool NOT NULL DEFAULT false, autonomous bool NOT NULL DEFAULT false,
        timeout int DEFAULT 0, live bool NOT NULL DEFAULT true);
    CREATE TABLE parameter (
        task_id bigint REFERENCES task ON DELETE CASCADE, order_id int, value jsonb,
        PRIMARY KEY (task_id, order_id));
    CREATE TABLE execution_log (
        chain_id bigint, task_id bigint, txid bigint NOT NULL, last_run timestamptz DEFAULT now(),
        finished timestamptz, pid bigint, returncode int, ignore_error bool, kind command_kind,
        command text, output text, client_name text NOT NULL, params text);
    CREATE TABLE active_session (
        client_pid bigint, server_pid bigint, client_name text, started_at timestamptz);
    CREATE TABLE active_chain (
        chain_id bigint, client_name text, started_at timestamptz DEFAULT now());
    CREATE TABLE public.ledger (value text);
"""
CHAINS = """
    INSERT INTO timetable.chain VALUES
        (3, 'report', '0 0 29 2 5', 2, 5000, true, false, true, 'worker01', 'SELECT 1'),
        (4, 'manual', NULL, NULL, -1, false, true, false, NULL, NULL);
    INSERT INTO timetable.task VALUES
        (7, 3, 1.5, 'store', 'SQL', 'INSERT INTO ledger VALUES ($1)', NULL, NULL,
         false, true, 9000, true),
        (6, 3, 20, NULL, 'BUILTIN', 'Log', NULL, NULL, true, false, 0, true),
        (9, 4, 10, NULL, 'PROGRAM', 'true', 'Reports', NULL, false, false, 0, false),
        (8, 4, 20, NULL, 'SQL', 'SELECT 1', NULL, 'host=db2.invalid', false, false, 0, true);
    INSERT INTO timetable.parameter VALUES
        (7, 2, '["a"]'), (7, 5, '[12345678901234567890.10]'), (6, 1, NULL);
"""
LOG = """
    INSERT INTO timetable.execution_log
    SELECT %s, %s, %s, at, at + '1 ms', 1, %s, false, 'SQL', 'SELECT 1', 'said', 'worker01',
           'secret'
    FROM (SELECT clock_timestamp() - %s::interval) AS t (at)
"""


@pytest.fixture
def old(db):
    db.sql(TABLES)
    return db.install()


def client(old):
    """A connection that stands for a running pg_timetable."""
    connection = old.connect(autocommit=True)
    connection.execute("INSERT INTO timetable.active_session VALUES (1, pg_backend_pid(), 'w')")
    return connection


def test_after_its_schema_is_dropped_the_dialect_shows_the_same_rows(old):
    def rows():
        tables = ("chain", "task", "parameter")
        return [old.sql(f"SELECT t::text FROM timetable.{t} t ORDER BY 1") for t in tables]

    old.sql(CHAINS)
    for line in ((3, 7, 1, 0, "2 days"), (3, 6, 1, 0, "2 days"), (3, 7, 2, -1, "1 day")):
        old.sql(LOG, line)
    old.admin.sql(f"ALTER DATABASE {old.name} SET TimeZone = 'Europe/Vienna'")
    before = rows()
    old.node()
    command = ("import", "pg_timetable", "--yes", "--history")
    assert 'no node "worker01"' in old.cli(*command, check=False).stderr
    old.node(name="worker01")
    assert "has no user or password" in old.cli(*command).stdout
    assert old.sql("SELECT FROM timetable.chain WHERE live") == []
    assert "Runs copied: 0." in old.cli(*command).stdout

    old.sql("DROP SCHEMA timetable CASCADE")
    old.cli("install")
    assert rows() == before
    assert old.sql("SELECT DISTINCT timezone, day_rule FROM pgtick.job") == [
        ("Europe/Vienna", "both")
    ]
    assert old.sql("SELECT status FROM pgtick.run ORDER BY id") == [("succeeded",), ("failed",)]
    log = (
        "SELECT task_id, returncode, output, params FROM timetable.execution_log ORDER BY last_run"
    )
    assert old.sql(log) == [(7, 0, "said", ""), (6, 0, "said", ""), (7, -1, "said", "")]

    run = old.one("SELECT pgtick.run_now('report')")
    assert old.wait("SELECT status FROM pgtick._history WHERE id = %s", [run]) == "succeeded"
    assert old.sql("TABLE ledger") == [("a",), ("12345678901234567890.10",)]


def add_chain(old, id, run_at):
    old.sql(f"""
        INSERT INTO timetable.chain (chain_id, chain_name, run_at, live)
        VALUES ({id}, 'c{id}', '{run_at}', true);
        INSERT INTO timetable.task (chain_id, task_order, command) VALUES ({id}, 1, 'SELECT 1')
    """)


def test_each_chain_goes_on_where_its_client_left_off(old):
    old.node()
    for id, run_at in enumerate(("* * * * *", "* * * * *", "@every 1 day", "@after 1 day"), 1):
        add_chain(old, id, run_at)
    for id, age in ((1, "0"), (2, "1 minute"), (3, "20 hours"), (4, "20 hours")):
        old.sql(LOG, [id, id, id, 0, age])
    old.cli("import", "pg_timetable", "--yes")
    # Only chain 2 still owes this minute's run, unless a new minute began meanwhile.
    minute = old.one("SELECT min(since) FROM pgtick._import")
    owed = "SELECT chain_id FROM timetable.execution_log WHERE chain_id < 3 AND last_run < %s"
    old.wait("SELECT true FROM pgtick.run WHERE job_id = 2")
    old.wait("SELECT NOT EXISTS (TABLE pgtick._replan)")
    runs = old.sql("SELECT job_id FROM pgtick.run WHERE scheduled_at = %s ORDER BY 1", [minute])
    assert (2,) in runs and runs == old.sql(owed, [minute])
    assert old.sql("""
        SELECT next_run_at - '1 day'::interval = CASE id WHEN 3 THEN last_run ELSE finished END
        FROM pgtick.job_status JOIN timetable.execution_log ON chain_id = id WHERE id > 2
    """) == [(True,), (True,)]


def test_a_running_chain_is_awaited_and_one_that_destroys_itself_is_not_started(old):
    for id in (1, 2, 3):
        add_chain(old, id, "0 0 29 2 *")
    old.sql("INSERT INTO timetable.active_chain VALUES (1, 'w'), (2, 'w'), (3, 'long gone')")
    old.node()
    active = "SELECT array_agg(id ORDER BY id) FROM pgtick.job WHERE active AND id > 0"
    with ThreadPoolExecutor() as pool, client(old):
        importing = pool.submit(old.cli, "import", "pg_timetable", "--yes")
        assert old.wait(active) == [3]
        old.sql("DELETE FROM timetable.chain WHERE chain_id = 2")
    importing.result()
    assert old.one(active) == [1, 3]


def test_an_interval_chain_is_busy_until_its_client_has_polled(old, monkeypatch):
    add_chain(old, 1, "@every 10s")
    add_chain(old, 2, "@reboot")
    with client(old), connect(old.dsn) as connection:
        source = pg_timetable.PgTimetable(connection, None, None)
        assert source.busy([1, 2]) == {1}
        monkeypatch.setattr(pg_timetable, "POLL_SECONDS", 0)
        assert source.busy([1, 2]) == set()


def test_tasks_keep_their_ids_when_a_copy_is_taken_over(old):
    old.node()
    old.sql("SELECT setval('timetable.task_task_id_seq', 40)")
    add_chain(old, 1, "0 0 29 2 *")
    old.cli("import", "pg_timetable", "--yes", "--copy-only")
    old.sql("UPDATE timetable.task SET command = 'SELECT 2'")
    old.cli("import", "pg_timetable", "--yes")
    assert old.sql("SELECT id, command FROM pgtick.step") == [(41, "SELECT 2")]
