import tracemalloc

import pytest

from pgtick.steps import child

OUT, IN = "COPY t TO STDOUT", "COPY t FROM STDIN"
OTHERS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename = current_user
"""


@pytest.fixture(autouse=True)
def table(db, steps, monkeypatch):
    monkeypatch.setattr(child, "GRACE", 0.3)
    monkeypatch.setattr(child, "LINGER", 0.2)
    steps.dsn = db.dsn
    db.sql("CREATE TABLE t (id int, name text); INSERT INTO t VALUES (1, 'é%'), (2, NULL)")
    yield
    db.wait(f"SELECT ({OTHERS}) = 0")


def shell(sql, script):
    return {"sql": sql, "cmd": "sh", "args": ["-c", script]}


@pytest.mark.parametrize("form", ["text", "csv", "binary"])
def test_round_trip_through_a_file(steps, db, form):
    result = steps.run("CopyToFile", {"sql": f"{OUT} (FORMAT {form});", "filename": "t"})
    assert result.output == "2 rows copied to t"
    result = steps.run("CopyFromFile", {"sql": f"{IN} (FORMAT {form})", "filename": "t"})
    assert result.output == "2 rows copied from t"
    assert db.sql("TABLE t") == [(1, "é%"), (2, None)] * 2


def test_no_rows_make_an_empty_file(steps):
    steps.run("CopyToFile", {"sql": "COPY (TABLE t LIMIT 0) TO STDOUT", "filename": "t"})
    assert (steps.folder / "t").read_bytes() == b""


def test_a_file_from_a_spreadsheet(steps, db):
    (steps.folder / "t").write_bytes("\ufeff3,ü\r\n4,x".encode())
    steps.run("CopyFromFile", {"sql": f"{IN} (FORMAT csv)", "filename": "t"})
    assert db.sql("SELECT * FROM t WHERE id > 2") == [(3, "ü"), (4, "x")]


def test_large_copies_take_flat_memory(steps, db):
    sql = "COPY (SELECT g, repeat('x', 1000) FROM generate_series(1, 30000) g) TO STDOUT"
    steps.run("CopyToFile", {"sql": OUT, "filename": "t"})
    tracemalloc.start()
    steps.run("CopyToFile", {"sql": sql, "filename": "t"})
    steps.run("CopyFromFile", {"sql": IN, "filename": "t"})
    counted = steps.run("CopyToProgram", {"sql": sql, "cmd": "wc", "args": ["-l"]})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counted.output == "30000 rows copied to wc\n30000"
    assert db.one("SELECT sum(length(name)) FROM t") == 30_000_002
    assert peak < 8_000_000


FAILS_LATE = "COPY (SELECT 1 / (200000 - g) FROM generate_series(1, 200000) g) TO STDOUT"


def test_a_failed_export_leaves_the_old_file(steps):
    (steps.folder / "t").write_text("old")
    error = steps.fails("CopyToFile", {"sql": FAILS_LATE, "filename": "t"}, "division by zero")
    assert error.sqlstate == "22012"
    assert steps.listing() == ["t"]
    assert (steps.folder / "t").read_text() == "old"


def test_a_program_never_sees_a_failed_export_end_cleanly(steps):
    script = f"cat > /dev/null && touch {steps.folder}/complete"
    steps.fails("CopyToProgram", shell(FAILS_LATE, script), "division by zero")
    assert steps.listing() == []


def test_a_bad_row_is_located(steps, db):
    (steps.folder / "t").write_text("3\ta\nfour\tb\n")
    error = steps.fails("CopyFromFile", {"sql": IN, "filename": "t"}, "line 2")
    assert error.sqlstate == "22P02"
    assert db.one("SELECT count(*) FROM t") == 2


@pytest.mark.parametrize("sql", ["DELETE FROM t", IN, "", f"DELETE FROM t; COMMIT; {OUT}"])
def test_other_statements_are_refused_and_change_nothing(steps, db, sql):
    steps.fails("CopyToFile", {"sql": sql, "filename": "t"}, "TO STDOUT|multiple commands")
    assert db.one("SELECT count(*) FROM t") == 2
    assert steps.listing() == []


def test_files_stay_in_the_folders(steps):
    steps.fails("CopyToFile", {"sql": OUT, "filename": "../t"}, "outside")
    steps.fails("CopyFromFile", {"sql": IN, "filename": "../t"}, "outside")
    steps.fails("CopyFromFile", {"sql": IN, "filename": "t"}, 'cannot read "t": No such file')


def test_from_a_program(steps, db):
    result = steps.run("CopyFromProgram", shell(IN, r'printf "$PGTICK_RUN_ID\tx\n"; echo hi >&2'))
    assert (result.output, result.exit_status) == ("1 rows copied from sh\nhi", 0)
    assert db.one("SELECT name FROM t WHERE id = 7") == "x"


@pytest.mark.parametrize(
    ("name", "sql", "script", "message"),
    [
        ("CopyFromProgram", IN, r"printf '3\tx\n'; exit 4", "status 4"),
        ("CopyFromProgram", IN, r"printf '3\tx\n4'; exit 4", "status 4"),
        ("CopyFromProgram", IN, r"printf '3\tx\n'; sleep 600 &", "left a process holding"),
        ("CopyToProgram", "COPY (DELETE FROM t RETURNING *) TO STDOUT", "cat; exit 4", "status 4"),
        (
            "CopyToProgram",
            "COPY (SELECT generate_series(1, 1e6)) TO STDOUT",
            ":",
            "stopped reading",
        ),
    ],
)
def test_a_failed_program_changes_no_table(steps, db, name, sql, script, message):
    steps.fails(name, shell(sql, script), message)
    assert db.one("SELECT count(*) FROM t") == 2


def test_cancel_ends_the_query_and_leaves_no_file(steps, db):
    parameter = {"sql": "COPY (SELECT pg_sleep(600)) TO STDOUT", "filename": "t"}
    steps.cancel("CopyToFile", parameter, lambda: db.one(f"{OTHERS} AND wait_event = 'PgSleep'"))
    assert steps.listing() == []


@pytest.mark.parametrize(
    ("name", "sql"),
    [("CopyFromProgram", IN), ("CopyToProgram", "COPY (SELECT generate_series(1, 1e7)) TO STDOUT")],
)
def test_cancel_with_a_stalled_program(steps, db, name, sql):
    ready = steps.folder / "ready"
    script = rf"printf '3\tx\n'; touch {ready}; exec sleep 600"
    steps.cancel(name, shell(sql, script), when=ready.exists)
    assert db.one("SELECT count(*) FROM t") == 2


def test_a_lost_connection_fails_the_step(steps):
    sql = "COPY (SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)) TO STDOUT"
    steps.fails("CopyToFile", {"sql": sql, "filename": "t"}, "connection")
    assert steps.listing() == []
