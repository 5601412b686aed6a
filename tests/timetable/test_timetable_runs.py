"""Chains made through schema timetable, run by real nodes."""

import pytest
from psycopg.types.json import Jsonb

from support.smtp import SmtpServer

LEDGER = "SELECT coalesce(array_agg(entry ORDER BY id), '{}') FROM ledger"
WRITE = "INSERT INTO ledger (entry) VALUES ($1)"


@pytest.fixture
def pg(pg):
    pg.sql("CREATE TABLE ledger (id serial, entry text)")
    return pg


def add_chain(pg, *tasks, **columns):
    """A task is a command, or its columns with a list of "parameters"."""

    def insert(table, values):
        names, places = ", ".join(values), ", ".join(["%s"] * len(values))
        statement = f"INSERT INTO timetable.{table} ({names}) VALUES ({places}) RETURNING *"
        return session.execute(statement, list(values.values())).fetchone()[0]

    with pg.connect() as session:
        chain = insert("chain", {"chain_name": "chain", **columns})
        for order, task in enumerate(tasks):
            task = {"command": task} if isinstance(task, str) else dict(task)
            values = task.pop("parameters", [])
            task_id = insert("task", {"chain_id": chain, "task_order": order, **task})
            for number, value in enumerate(values, 1):
                insert("parameter", {"task_id": task_id, "order_id": number, "value": Jsonb(value)})
    return chain


def start(pg, chain, worker="any"):
    pg.sql("SELECT timetable.notify_chain_start(%s, %s)", [chain, worker])


def outcome(pg, chain):
    return pg.wait(
        "SELECT status FROM pgtick.run WHERE job_id = %s AND finished_at IS NOT NULL", [chain]
    )


def write(entry, **columns):
    return {"command": WRITE, "parameters": [[entry]], **columns}


def test_jobs_as_articles_write_them(pg, tmp_path):
    service_db = pg.new_database()
    (tmp_path / "pgtick.toml").write_text(
        f'[services.service_db]\nconnection = "{service_db.dsn}"\nroles = ["{pg.role}"]'
    )
    pg.sql(
        """CREATE FUNCTION my_func() RETURNS void LANGUAGE sql AS $$
               INSERT INTO ledger (entry) VALUES ('my_func') $$;
           CREATE FUNCTION generate_weekly_report() RETURNS void LANGUAGE sql AS $$
               INSERT INTO ledger (entry) VALUES ('report') $$"""
    )
    august = pg.one("SELECT timetable.add_job('august', '5 0 * 8 *', 'SELECT public.my_func()')")
    greeting = pg.one(
        """SELECT timetable.add_job(
               job_name => 'greeting', job_schedule => '* * * * *',
               job_command => 'SELECT pg_notify($1, $2)',
               job_parameters => '["TT_CHANNEL", "Hello"]'::jsonb,
               job_kind => 'SQL'::timetable.command_kind, job_client_name => NULL,
               job_max_instances => 1, job_live => TRUE, job_self_destruct => FALSE,
               job_ignore_errors => TRUE) AS chain_id"""
    )
    pg.sql(
        """DO $$
           DECLARE report bigint; announce bigint;
           BEGIN
               INSERT INTO timetable.chain (chain_name, run_at, max_instances, live)
               VALUES ('Generate Weekly Report', '5 4 * * 1', 1, TRUE)
               RETURNING chain_id INTO report;
               INSERT INTO timetable.task
                   (chain_id, task_order, task_name, command, database_connection)
               VALUES (report, 1, 'generate', 'SELECT generate_weekly_report();', NULL);
               INSERT INTO timetable.task
                   (chain_id, task_order, task_name, command, database_connection)
               VALUES (report, 2, 'announce', 'SELECT pg_notify($1, $2)', 'service=service_db')
               RETURNING task_id INTO announce;
               INSERT INTO timetable.task_parameter (task_id, order_id, value)
               VALUES (announce, 1, 'management'), (announce, 2, 'Weekly report');
           END; $$ LANGUAGE plpgsql"""
    )
    here, there = pg.connect(autocommit=True), service_db.connect(autocommit=True)
    here.execute('LISTEN "TT_CHANNEL"')
    there.execute("LISTEN management")
    pg.node("--allow", "network", cwd=tmp_path)
    for chain in (august, greeting, greeting + 1):
        start(pg, chain)
        assert outcome(pg, chain) == "succeeded"
    assert next(here.notifies(timeout=20)).payload == "Hello"
    assert next(there.notifies(timeout=20)).payload == "Weekly report"
    assert pg.sql("SELECT DISTINCT output FROM timetable.execution_log") == [("SELECT 1",)]
    assert set(pg.one(LEDGER)) == {"my_func", "report"}


def test_each_parameter_row_is_one_execution_on_record(pg):
    node = pg.node()
    chain = add_chain(
        pg,
        write("left out", live=False),
        {"command": "INSERT INTO ledger (entry) SELECT $1::int8", "parameters": [[2**53 + 1], [2]]},
        "INSERT INTO timetable.parameter VALUES (4, 1, '[\"supplied\"]')",
        {"command": WRITE, "timeout": None},
        """INSERT INTO ledger (entry) SELECT concat_ws(' ',
               current_setting('pg_timetable.current_chain_id'),
               current_setting('pg_timetable.current_task_id'),
               current_setting('pg_timetable.current_client_name'))""",
        {"kind": "BUILTIN", "command": "Log", "parameters": ["noted"]},
        "DO $$ BEGIN RAISE NOTICE 'seen'; END $$",
    )
    start(pg, chain)
    assert outcome(pg, chain) == "succeeded"
    assert pg.one(LEDGER) == [str(2**53 + 1), "2", "supplied", f"{chain} 5 {node.name}"]
    assert pg.sql(
        """SELECT task_id, returncode, kind::text, output, params FROM timetable.execution_log
           WHERE task_id IN (2, 3, 6) AND client_name = %s ORDER BY last_run""",
        [node.name],
    ) == [
        (2, 0, "SQL", "INSERT 0 1", f"[{2**53 + 1}]"),
        (2, 0, "SQL", "INSERT 0 1", "[2]"),
        (3, 0, "SQL", "INSERT 0 1", ""),
        (6, 0, "BUILTIN", 'Logged: "noted"', '"noted"'),
    ]
    assert pg.one("SELECT count(DISTINCT txid) FROM timetable.execution_log") == 1
    log = "SELECT string_agg(log_level || ' ' || message, ',') FROM timetable.log"
    assert 'INFO Logged: "noted"' in pg.one(log)
    assert pg.one("SELECT message ~ 'seen' FROM timetable.log WHERE log_level = 'NOTICE'")

    other = pg.new_role()
    pg.sql(f"GRANT USAGE ON SCHEMA timetable TO {other.role}")
    assert other.one(log) is None
    assert other.sql("DELETE FROM timetable.execution_log RETURNING 1") == []
    pg.sql("DELETE FROM timetable.log")
    assert len(pg.sql("DELETE FROM timetable.execution_log WHERE task_id = 2 RETURNING 1")) == 2
    assert pg.one("SELECT count(*) FROM timetable.execution_log") == 5


def test_history_tells_the_truth_about_failures(pg):
    pg.sql("CREATE TABLE once (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    pg.node("--allow", "programs")
    handler = """INSERT INTO ledger (entry)
                 SELECT 'handled ' || current_setting('pg_timetable.current_task_id')"""
    chains = {
        "rolled back|division by zero": [write("undone"), "SELECT 1 / 0"],
        "rolled back": ["INSERT INTO once VALUES (1), (1)"],
        "NoSuch": [{"kind": "BUILTIN", "command": "NoSuch"}],
        "nobody_here": [{"command": "SELECT 1", "run_as": "nobody_here"}],
        "x; DROP TABLE ledger": [{"command": "SELECT 1", "run_as": "x; DROP TABLE ledger"}],
        "array": [{"command": "SELECT $1", "parameters": [{"not": "a list"}]}],
        "oops": [{"kind": "PROGRAM", "command": "sh", "parameters": [["-c", "echo oops; exit 7"]]}],
    }
    for expected, tasks in chains.items():
        chain = add_chain(pg, *tasks, chain_name=expected, on_error=handler, self_destruct=True)
        start(pg, chain)
        assert outcome(pg, chain) == "failed"
        rows = pg.sql(
            "SELECT returncode, output FROM timetable.execution_log WHERE chain_id = %s"
            " ORDER BY last_run",
            [chain],
        )
        assert [code for code, _ in rows] == [7 if expected == "oops" else -1] * len(tasks)
        assert all(part in row[1] for part, row in zip(expected.split("|"), rows, strict=True))
    assert pg.one(LEDGER) == ["handled 0"] * len(chains)
    assert pg.one("SELECT count(*) FROM timetable.chain") == len(chains)


def test_ignored_errors_autonomous_tasks_and_self_destruct(pg):
    pg.node()
    chain = add_chain(pg, write("kept", autonomous=True), write("undone"), "SELECT 1 / 0")
    start(pg, chain)
    assert outcome(pg, chain) == "failed"
    assert pg.one(LEDGER) == ["kept"]

    vacuum = pg.one("SELECT timetable.add_job('vacuum', '@every 1 day', 'VACUUM ledger')")
    once = pg.one(
        "SELECT timetable.add_job('once', '@every 1d', 'SELECT 1 / 0', job_self_destruct => true)"
    )
    assert outcome(pg, vacuum) == outcome(pg, once) == "succeeded"
    log = "SELECT returncode, output FROM timetable.execution_log WHERE chain_id = %s"
    assert pg.sql(log, [vacuum]) == [(0, "VACUUM")]
    assert "division by zero" in pg.wait(
        "SELECT message FROM pgtick._alert WHERE job_id = %s", [once]
    )
    pg.wait("SELECT count(*) = 0 FROM timetable.chain WHERE chain_id = %s", [once])


def test_on_error_can_count_failures_and_start_the_chain_again(pg):
    pg.node()
    chain = add_chain(
        pg,
        "SELECT 1 / 0",
        max_instances=1,
        on_error="""
            SELECT timetable.notify_chain_start(
                current_setting('pg_timetable.current_chain_id')::bigint,
                current_setting('pg_timetable.current_client_name'), '50 ms')
            FROM timetable.execution_log WHERE returncode <> 0 HAVING count(*) < 3""",
    )
    start(pg, chain)
    pg.wait("SELECT count(*) >= 3 AND every(status = 'failed') FROM pgtick.run")
    assert pg.one("SELECT count(*) FROM pgtick.run") == 3


def test_a_chain_runs_once_however_many_nodes_there_are(pg):
    first, second = pg.node(), pg.node()
    everywhere = add_chain(pg, write("any"), run_at="@every 1 day", live=True)
    assert outcome(pg, everywhere) == "succeeded"
    pinned = add_chain(pg, write("pinned"), chain_name="pinned", client_name=second.name)
    start(pg, pinned, first.name)
    assert pg.sql("SELECT id FROM pgtick.run WHERE job_id = %s", [pinned]) == []
    start(pg, pinned, second.name)
    assert outcome(pg, pinned) == "succeeded"
    assert pg.one("SELECT node FROM pgtick.run WHERE job_id = %s", [pinned]) == second.name

    # A restart starts the node's own @reboot chain, and does not repeat the interval chain.
    add_chain(pg, write("boot"), chain_name="boot", run_at="@reboot", client_name="late", live=True)
    for starts in (1, 2):
        late = pg.node(name="late")
        pg.wait("SELECT count(*) = %s FROM ledger WHERE entry = 'boot'", [starts])
        late.stop()
    assert pg.one(LEDGER) == ["any", "pinned", "boot", "boot"]


def test_manual_starts_are_stored_and_each_one_counts(pg):
    chain = add_chain(pg, write("run"))
    pg.sql("SELECT timetable.notify_chain_start(%s, 'w') FROM generate_series(1, 2)", [chain])
    pg.node()
    pg.wait("SELECT count(*) = 2 FROM ledger")


def test_max_instances_holds_across_nodes_and_stop_reaches_interval_runs(pg):
    pg.node(), pg.node()
    never = add_chain(
        pg, write("never"), chain_name="0", run_at="@after 1s", max_instances=0, live=True
    )
    chain = add_chain(pg, "SELECT pg_sleep(60)", run_at="@every 100ms", max_instances=2, live=True)
    pg.wait("SELECT sum(due_count) >= 3 FROM pgtick.run WHERE job_id = %s", [chain])
    active = "SELECT count(*) = %s FROM timetable.active_chain"
    pg.wait(active, [2])
    pg.sql("SELECT timetable.pause_job('chain')")
    pg.sql("SELECT timetable.notify_chain_stop(%s, 'any')", [chain])
    pg.wait(active, [0])
    assert pg.one("SELECT count(*) FROM pgtick.run WHERE status = 'cancelled'") == 2
    start(pg, never)
    assert (
        pg.sql("SELECT id FROM pgtick.run WHERE job_id = %s AND status <> 'skipped'", [never]) == []
    )
    pg.sql("UPDATE timetable.chain SET max_instances = 1 WHERE chain_id = %s", [never])
    pg.wait("SELECT count(*) FROM ledger")


def test_an_exclusive_chain_has_its_node_to_itself(pg):
    for number in range(5):
        chain = add_chain(
            pg, "SELECT pg_sleep(0.1)", chain_name=str(number), exclusive_execution=number == 2
        )
        start(pg, chain)
    pg.node()
    pg.wait("SELECT count(*) = 5 FROM timetable.execution_log")
    assert pg.sql(
        """SELECT b.chain_id FROM timetable.execution_log a, timetable.execution_log b
           WHERE a.chain_id = 3 AND (a.last_run, a.finished) OVERLAPS (b.last_run, b.finished)"""
    ) == [(3,)]


def test_a_changed_interval_holds_at_once_and_does_not_drift(pg):
    pg.node()
    chain = add_chain(pg, write("tick"), run_at="@every 1 day", live=True)
    assert outcome(pg, chain) == "succeeded"
    pg.sql("UPDATE timetable.chain SET run_at = '@every 200ms'")
    pg.wait("SELECT count(*) >= 5 FROM ledger")
    assert pg.one(
        """SELECT count(DISTINCT extract(epoch FROM scheduled_at) % 0.2) = 1
           FROM pgtick.run WHERE id > 1"""
    )


def test_timeouts_are_milliseconds_and_a_negative_one_is_none(pg):
    pg.node("--default-step-timeout", "0.1")
    for name, task, columns, expected in [
        ("chain", {"command": "SELECT pg_sleep(60)", "timeout": -1}, {"timeout": 200}, "failed"),
        ("task", {"command": "SELECT pg_sleep(60)", "timeout": 200}, {}, "failed"),
        ("default", {"command": "SELECT pg_sleep(60)"}, {}, "failed"),
        ("none", {"command": "SELECT pg_sleep(0.4)", "timeout": -1}, {"timeout": -1}, "succeeded"),
    ]:
        chain = add_chain(pg, task, chain_name=name, **columns)
        start(pg, chain)
        assert outcome(pg, chain) == expected


def test_a_mail_password_stays_out_of_the_logs(pg):
    node = pg.node("--allow", "network")
    with SmtpServer(password="another") as smtp:
        mail = {"username": "u", "password": "marker-4711", "senderaddr": "a@example.com"}
        mail |= {"serverhost": smtp.host, "serverport": smtp.port, "toaddr": ["b@example.com"]}
        chain = add_chain(pg, {"kind": "BUILTIN", "command": "SendMail", "parameters": [mail]})
        start(pg, chain)
        assert outcome(pg, chain) == "failed"
    record = str(pg.sql("TABLE timetable.execution_log") + pg.sql("TABLE timetable.log"))
    assert "b@example.com" in record
    assert "marker-4711" not in record + node.log
