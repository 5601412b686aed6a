"""What `pgtick timetable` does before it starts a node: flags, config file and --file."""

from datetime import timedelta

import pytest

from pgtick.cli.server import HOST
from pgtick.transfer import chain_file
from pgtick.transfer.yaml_file import FileError
from support import run_pgtick

CHAINS = """\
chains:
  - name: nightly
    schedule: "0 2 * * *"
    live: true
    max_instances: 2
    timeout: 60000
    self_destruct: true
    exclusive: yes
    client_name: worker01
    on_error: SELECT 'failed'
    tasks:
      - name: load
        command: SELECT $1, $2
        parameters:
          - [9007199254740993, 0.10000000000000000001]
          - ["two", {a: null}]
        run_as: Loader
        connect_string: service=dw
        ignore_error: true
        autonomous: true
        timeout: 500
      - kind: PROGRAM
        command: chmod
        parameters: [0644, 1.10]
        live: false
      - kind: builtin
        command: Sleep
        parameters: [1, 2]
  - name: bare
    tasks:
      - command: SELECT 1
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_a_chain_file_is_imported(db, write):
    db.sql(f"ALTER ROLE {db.role} SET TimeZone = 'Europe/Berlin'")
    db.cli("timetable", "--init", "-f", write("c.yaml", CHAINS))
    assert db.sql("SELECT * FROM timetable.chain ORDER BY 1") == [
        (1, "nightly", "0 2 * * *", 2, 60000, True, True, True, "worker01", "SELECT 'failed'"),
        (2, "bare", "* * * * *", None, 0, False, False, False, None, None),
    ]
    assert [row[1:] for row in db.sql("SELECT * FROM timetable.task ORDER BY 1")] == [
        (1, 10, "load", "SQL", "SELECT $1, $2", "Loader", "service=dw", True, True, 500, True),
        (1, 20, None, "PROGRAM", "chmod", None, None, False, False, 0, False),
        (1, 30, None, "BUILTIN", "Sleep", None, None, False, False, 0, True),
        (2, 10, None, "SQL", "SELECT 1", None, None, False, False, 0, True),
    ]  # fmt: skip
    parameters = "SELECT task_id, order_id, value::text FROM timetable.parameter ORDER BY 1, 2"
    assert db.sql(parameters) == [
        (1, 1, "[9007199254740993, 0.10000000000000000001]"),
        (1, 2, '["two", {"a": null}]'),
        (2, 1, '["0644", "1.10"]'),
        (3, 1, "1"),
        (3, 2, "2"),
    ]  # fmt: skip
    assert db.sql("SELECT timezone, max_parallel, timeout FROM pgtick.job ORDER BY id") == [
        ("Europe/Berlin", 2, timedelta(minutes=1)),
        ("Europe/Berlin", 16, None),
    ]


def test_an_import_is_one_transaction_and_replace_keeps_ids(pg, write):
    pg.sql("SELECT timetable.add_job('bare', '@reboot', 'SELECT 0', '[]', job_max_instances => 1)")
    file = write("c.yml", CHAINS)
    refused = pg.cli("timetable", "--init", "--file", file, check=False)
    assert refused.returncode == 1
    assert 'c.yml:29: chains: chain "bare" already exists; --replace' in refused.stderr
    assert pg.sql("SELECT chain_name FROM timetable.chain") == [("bare",)]

    pg.cli("timetable", "--init", f"--file={file}", "--replace")
    assert pg.sql(
        """SELECT chain_id, run_at, max_instances, task_id, command, value
           FROM timetable.chain JOIN timetable.task USING (chain_id)
           LEFT JOIN timetable.parameter USING (task_id) WHERE chain_name = 'bare'"""
    ) == [(1, "* * * * *", None, 1, "SELECT 1", None)]


def test_chains_survive_an_export(pg, write):
    pg.cli("timetable", "--init", "-f", write("c.yaml", CHAINS.replace("Loader", "loader")))
    pg.sql("SELECT timetable.add_job('one', '@reboot', 'SELECT $1', '[1]', job_max_instances => 1)")
    pg.sql("INSERT INTO timetable.task_parameter VALUES (4, 1, 'text')")
    exported = pg.cli("export").stdout
    assert "timetable" not in exported
    copy = pg.new_database().install()
    copy.cli("apply", write("jobs.yaml", exported))
    everything = """
        SELECT chain_name, run_at, coalesce(max_instances, 16), c.timeout, task_order, kind, run_as,
               t.timeout, p.order_id, p.value::text, a.value
        FROM timetable.chain c JOIN timetable.task t USING (chain_id)
        LEFT JOIN timetable.parameter p USING (task_id)
        LEFT JOIN timetable.task_parameter a USING (task_id)
        ORDER BY chain_name, task_order, p.order_id"""
    assert copy.sql(everything) == pg.sql(everything)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chains:", "jobs:", 'expected a key "chains"'),
        ("name: bare", "name: nightly", ":29: chains: the chain on line 2 has the same name"),
        ("name: bare", "live: no", ':29: chains: "name" is missing'),
        ("- command: SELECT 1", "", ':29: chains: a chain needs "tasks"'),
        ("command: chmod", "name: x", ':22: tasks: "command" is missing'),
        ('"0 2 * * *"', "0 25 * * *", ":3: schedule: invalid schedule"),
        ('"0 2 * * *"', "* * * * *", "quote a value that starts with"),
        ("timeout: 500", "timeout: -1", ":21: timeout: must be from 0"),
        ("timeout: 60000", "timeout: 1m", ":6: timeout: expected a whole number"),
        ("kind: PROGRAM", "kind: SHELL", ":22: kind: expected SQL, PROGRAM or BUILTIN"),
        ('["two", {a: null}]', "two", ":16: parameters: expected a list"),
    ],
)
def test_a_bad_chain_file_is_refused_with_its_line(write, old, new, message):
    with pytest.raises(FileError, match=message):
        chain_file.read(write("c.yaml", CHAINS.replace(old, new)), print)


def test_validate_needs_no_database_and_names_unknown_keys(write):
    file = write("c.yaml", "\ufeff" + CHAINS.replace("schedule", "shedule").replace("\n", "\r\n"))
    done = run_pgtick("timetable", "--validate", "-f", file)
    assert "valid, with 2 chain(s)" in done.stdout
    assert ':3: shedule: unknown key, ignored; did you mean "schedule"?' in done.stderr


def test_scripts_run_in_order_with_the_roles_search_path(db, write):
    first = write("1.sql", "\ufeffCREATE TABLE t AS SELECT '100%' AS v; CREATE TABLE u (LIKE t);")
    second = write("2.sql", "INSERT INTO u SELECT * FROM t")
    bad = write("3.sql", "DELETE FROM u; SELECT nonsense")
    done = db.cli("timetable", "--init", "-f", first, "-f", second, "-f", bad, check=False)
    assert done.returncode == 2
    assert '3.sql: column "nonsense" does not exist' in done.stderr
    done = db.cli("timetable", "--init", "-f", write("4.sql", "BEGIN; DELETE FROM u"), check=False)
    assert "leaves a transaction open" in done.stderr
    assert db.sql("SELECT v FROM public.u") == [("100%",)]


def test_each_way_to_name_the_database(db, write):
    port = db.server.port
    parts = {"PGTT_PGHOST": HOST, "PGTT_PGPORT": port, "PGTT_PGUSER": db.role}
    wrong = db.server.dsn("no_such_database", db.role)
    config = write("right.yaml", f"connstr: {db.dsn}\nstart:\n  init: true\n")
    overruled = write("wrong.yaml", f"connstr: {wrong}\n")
    for args, env in [
        (["--init", f"postgresql://{db.role}@{HOST}:{port}/{db.name}"], {}),
        (["--init", "--connstr", db.dsn], {"PGTT_CONNSTR": wrong}),
        (["--init", "--config", overruled], {"PGTT_CONNSTR": db.dsn}),
        (["--config", config], {}),
        (["--init", "-h", HOST, "-p", port, "-u", db.role, "-d", db.name, "--timeout=9"], {}),
        (["--init", "--dbname", db.name], parts),
    ]:
        db.sql("DROP SCHEMA IF EXISTS timetable CASCADE")
        run_pgtick("timetable", *args, env=env)
        assert db.one("SELECT count(*) FROM timetable.chain") == 0
    assert run_pgtick("timetable", "--init", wrong, check=False).returncode == 2


def test_flags_with_no_equivalent_are_named(db, write):
    config = write("c.yaml", "otel:\n  otel-headers: {key: s3cret}\nlogging:\n  log-fil: x\n")
    said = db.cli(
        "timetable", "--init", "--config", config, "--otel-traces", "--log-database-level=none"
    ).stderr
    assert "--otel-traces has no equivalent: scrape /metrics" in said
    assert "--otel-headers has no equivalent" in said
    assert "--log-database-level has no equivalent: set history" in said
    assert 'log-fil: unknown key, ignored; did you mean "log-file"?' in said
    assert "s3cret" not in said


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--clientname"),
        (["-c", "w", "--debug"], "pgtick pause"),
        (["-c", "w", "--log-level", "loud"], "--log-level must be debug or info or error"),
        (["-c", "w", "--task-timeout=-1"], "--task-timeout must be from 0"),
        (["-c", "w", "--rest-port=70000"], "no valid address"),
        (["-c", "w", "-f", "chains.json"], "must end in .sql, .yaml or .yml"),
        (["-c", "w", "--config", "absent.yaml"], "absent.yaml: No such file"),
    ],
)
def test_a_configuration_error_exits_with_1(db, args, message):
    done = db.cli("timetable", *args, check=False)
    assert done.returncode == 1
    assert message in done.stderr


def test_it_does_not_start_beside_another_timetable_schema(db):
    db.sql("CREATE SCHEMA timetable")
    done = db.cli("timetable", "-c", "w", check=False)
    assert done.returncode == 3
    assert "pgtick import pg_timetable" in done.stderr
