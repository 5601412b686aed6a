import pytest

from pgtick.steps.classify import read

MODES = {
    "atomic": [
        "",
        "-- nothing",
        "SELECT 1;",
        "select 'commit; begin'",
        "/* commit; */ UPDATE t SET a = 1; DELETE FROM t",
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1",
        "PREPARE p AS SELECT 1; EXECUTE p",
        "DO $$ BEGIN PERFORM 'commit'; END $$",
        "DO $x$ BEGIN INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING; END $x$ LANGUAGE plpgsql",
        "DO 'BEGIN CREATE TEMP TABLE t (a int) ON COMMIT DROP; RAISE NOTICE ''call''; END'",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END",
        "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)",
    ],
    "as_is": [
        "BEGIN; SELECT 1; COMMIT",
        "SELECT 1; end",
        "INSERT INTO t VALUES (1); /* x */ ROLLBACK",
        "START TRANSACTION",
        "PREPARE TRANSACTION 'x'",
        "RELEASE pgtick_step",
        "BEGIN; VACUUM",
        "DO $$ BEGIN COMMIT; END $$",
        "DO $$ BEGIN CALL p(); END $$",
        "DO $$ BEGIN DO 'BEGIN END'; END $$",
        "DO LANGUAGE plperl $$ 1 $$",
        r"DO E'BEGIN \x43OMMIT; END'",
        "SELEKT 1",
        "SELECT 'open; SELECT 1",
        "SELECT 1; SELECT " + "(" * 20000 + "1" + ")" * 20000,
    ],
    "statements": ["VACUUM", "SET work_mem = '1GB'; vacuum a; VACUUM b"],
}


@pytest.mark.parametrize(
    ("mode", "text"),
    [(mode, text) for mode, texts in MODES.items() for text in texts],
    ids=lambda value: value[:40],
)
def test_mode(mode, text):
    assert read(text).mode == mode


def test_statements_keep_their_text_and_lines():
    command = read("SELECT 'é;';\n\n-- why\nSELECT\n2; SELECT 3")
    assert command.statements == ("SELECT 'é;'".encode(), b"SELECT\n2", b"SELECT 3")
    assert command.lines == (0, 3, 4)


def test_procedures_are_named_as_the_server_folds_them():
    command = read('CALL Tidy(); CALL db."A b"."x""É"(1); CALL s . É ()')
    assert command.procedures == ((None, "tidy"), ("A b", 'x"É'), ("s", "É"))
