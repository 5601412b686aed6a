"""How a command is sent, and what its run keeps."""

import psutil
from engine_kit import add, finish, notes, run, start, value, write

# Only a transaction that pgtick opened, and will fence, has this.
IS_FENCED = "current_setting('client_connection_check_interval') <> '0'"
NOTE_MODE = f"INSERT INTO ledger (note) SELECT ({IS_FENCED})::text"


def test_several_statements_are_atomic(live):
    done = run(live, f"{write('a')};\n{write('b')};\nSELECT nope")
    assert (done.status, done.sqlstate) == ("failed", "42703")
    assert "LINE 3: SELECT nope\n               ^" in done.message
    assert notes(live) == []


def test_a_run_knows_its_facts(live):
    name = 'it\'s \\ "é"'
    facts = ", ".join(f"current_setting('pgtick.{fact}')" for fact in ("run_id", "job_name"))
    done = run(live, f"{write('a')}; SELECT {facts}, current_setting('pgtick.attempt')", name=name)
    assert done.output.split("\n")[1] == f"{done.id}\t{name}\t1"
    assert live.one("SELECT due = %s FROM ledger", [done.scheduled_at])


def test_set_transaction_and_a_lone_notify_work(live):
    isolation = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SHOW transaction_isolation"
    assert value(live, isolation) == "serializable"
    assert value(live, "SET TRANSACTION READ ONLY; SELECT 1") == "1"
    listener = live.connect(autocommit=True)
    listener.execute("LISTEN news")
    assert run(live, "NOTIFY news, 'hi'").status == "succeeded"
    assert [n.payload for n in listener.notifies(timeout=10, stop_after=1)] == ["hi"]


def test_a_procedure_is_fenced_unless_it_may_commit(live):
    live.sql(f"CREATE PROCEDURE calm() LANGUAGE plpgsql AS $$ BEGIN {NOTE_MODE}; END $$")
    live.sql(f"CREATE PROCEDURE wild() LANGUAGE plpgsql AS $$ BEGIN COMMIT; {NOTE_MODE}; END $$")
    commands = ["CALL calm()", "CALL public.wild()", f"DO $$ BEGIN {NOTE_MODE}; END $$"]
    commands += [f"BEGIN; {NOTE_MODE}; COMMIT"]
    assert [run(live, command).status for command in commands] == ["succeeded"] * 4
    assert notes(live) == ["true", "false", "true", "false"]


def test_what_the_server_refuses_in_a_block_goes_one_statement_at_a_time(live):
    job = add(
        live, f"{write('a')}; CREATE INDEX CONCURRENTLY ON ledger (id); SELECT 1 / 0; SELECT 1"
    )
    for expected in (["a"], ["a", "a"]):
        assert finish(live, start(live, job)).sqlstate == "22012"
        assert notes(live) == expected
    assert live.one("SELECT count(*) FROM pg_indexes WHERE tablename = 'ledger'") == 2
    assert live.one("SELECT max(id) FROM ledger") == 3  # it tried the block only once


def test_other_errors_with_that_sqlstate_do_not_break_atomicity(live):
    for tail in ("SET TRANSACTION DEFERRABLE", "DO $$ BEGIN EXECUTE 'VACUUM'; END $$"):
        assert run(live, f"{write('a')}; {tail}").sqlstate == "25001"
    assert notes(live) == []


def test_a_mode_can_be_forced(live):
    assert run(live, "VACUUM ledger", transaction="atomic").sqlstate == "25001"
    assert "cannot be atomic" in run(live, f"{write('a')}; COMMIT", transaction="atomic").message
    assert run(live, f"{write('b')}; SELECT 1 / 0", transaction="as_is").status == "failed"
    assert run(live, f"{write('c')}; SELECT 1 / 0", transaction="statements").status == "failed"
    assert notes(live) == ["c"]


def test_text_that_could_be_read_two_ways_is_sent_as_it_is(pg):
    pg.sql(f'ALTER DATABASE "{pg.name}" SET standard_conforming_strings = off')
    pg.node()
    assert value(pg, r"SELECT 'a\'; COMMIT; --' || (" + IS_FENCED + ")") == "a'; COMMIT; --false"


def test_an_error_at_commit_fails_the_run(live):
    live.sql("ALTER TABLE ledger ADD UNIQUE (note) DEFERRABLE INITIALLY DEFERRED")
    done = run(live, f"{write('a')}; {write('a')}")
    assert (done.status, done.sqlstate, done.attempt) == ("failed", "23505", 1)


def test_output_and_notices_are_cut(live):
    done = run(live, "SELECT n, NULL AS gap FROM generate_series(1, 1000) n")
    assert done.message == "1000 rows"
    assert done.output.split("\n")[:2] == ["n\tgap", "1\t"]
    assert done.output.endswith("\n20\t\n[... cut: 1000 rows in all]")
    assert len(run(live, "SELECT repeat('x', 1000000)").output) < 9000
    noisy = "DO $$ BEGIN FOR n IN 1..50000 LOOP RAISE NOTICE 'note %', n; END LOOP; END $$"
    notices = run(live, noisy).notices
    assert notices.startswith("NOTICE:  note 1\n")
    assert len(notices) < 9000


def test_a_big_result_does_not_fill_the_node(pg):
    process = psutil.Process(pg.node().pid)
    run(pg, "SELECT 1; SELECT 2")
    before = process.memory_info().rss
    for mode in ("atomic", "as_is"):
        query = "SELECT 1; SELECT generate_series(1, 200000), repeat('x', 1000)"
        assert run(pg, query, transaction=mode).message == "200000 rows"
    assert process.memory_info().rss - before < 30e6


def test_a_long_command_and_an_absurd_one_each_end_by_themselves(live):
    assert run(live, ";\n".join([write("a")] * 20000)).message == "INSERT 0 1"
    assert live.one("SELECT count(*) FROM ledger") == 20000
    for absurd in ("(" * 50000 + "1" + ")" * 50000, "1" + " + 1" * 200000):
        assert run(live, f"SELECT 1; SELECT {absurd}").status == "failed"
    assert value(live, "SELECT 1") == "1"


def test_characters_that_the_schedulers_database_lacks_are_escaped(server, sandbox, db):
    name = f"{db.name}_latin"
    server.sql(
        f"CREATE DATABASE {name} OWNER {db.owner} TEMPLATE template0 LOCALE 'C' ENCODING LATIN1"
    )
    latin = type(db)(sandbox, server, name, db.owner, db.owner).install()
    latin.node()
    assert value(latin, "SELECT 'é'") == "é"
    assert value(latin, "SELECT chr(8364)", database=db.name) == r"\u20ac"
    failed = run(latin, "SELECT chr(8364)::int", database=db.name)
    assert (failed.sqlstate, failed.attempt) == ("22P02", 1)
