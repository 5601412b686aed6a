"""Installing, upgrading and removing the schema."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.sql import SQL, Identifier

from pgtick.store import install
from pgtick.store.connect import connect
from support.database import unique

CATALOG = """
    SELECT 'schema ' || nspname FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
              WHERE objid >= 16384 ORDER BY 1"""


def psql(database, script):
    command = [database.server.binaries / "psql", "-XqvON_ERROR_STOP=1", database.dsn]
    return subprocess.run(command, input=script, capture_output=True, text=True)


def test_installing_twice_changes_nothing(db):
    assert "is now installed" in db.cli("install").stdout
    db.sql("SELECT cron.schedule('kept', '@daily', 'SELECT 1')")
    assert "is up to date" in db.cli("install").stdout
    assert db.one("SELECT name FROM pgtick.job") == "kept"


def test_of_several_installs_at_once_one_does_the_work(db):
    db.sql(f"ALTER DATABASE {db.name} SET default_transaction_isolation = serializable")

    def attempt():
        with connect(db.dsn) as connection:
            return install.install(connection)

    gate = db.connect()
    gate.execute("SELECT pg_advisory_xact_lock(%s)", [install._LOCK])
    with ThreadPoolExecutor() as threads:
        attempts = [threads.submit(attempt) for _ in range(3)]
        db.wait(
            """SELECT count(*) = 3 FROM pg_stat_activity
               WHERE datname = current_database() AND wait_event = 'advisory'"""
        )
        gate.commit()
    assert sorted(each.result() for each in attempts) == [False, False, True]


def test_a_newer_schema_is_refused(pg):
    pg.sql("UPDATE pgtick._installation SET version = 999")
    for command in (["install"], ["install", "--sql"], ["jobs"], ["uninstall", "--yes"]):
        result = pg.cli(*command, check=False)
        assert result.returncode == 1
        assert "upgrade pgtick" in result.stderr


def test_a_foreign_cron_schema_is_left_alone_and_ours_comes_once_it_is_gone(db):
    db.sql("CREATE SCHEMA cron; CREATE TABLE cron.job AS SELECT 'theirs' AS name")
    assert '"cron" belongs to something else' in db.cli("install").stderr
    assert db.sql("SELECT FROM pg_proc WHERE pronamespace = 'cron'::regnamespace") == []
    db.cli("uninstall", "--yes")
    assert db.one("SELECT name FROM cron.job") == "theirs"

    assert psql(db, db.cli("install", "--sql").stdout).stderr == ""
    db.cli("add", "early", "@daily", "SELECT 1")
    db.sql("DROP SCHEMA cron CASCADE")
    db.cli("install")
    assert db.one("SELECT jobname FROM cron.job") == "early"


def test_a_foreign_pgtick_schema_is_refused(db):
    db.sql("CREATE SCHEMA pgtick")
    assert "pgtick did not make it" in db.cli("install", check=False).stderr


def test_a_role_that_may_not_install_is_told_who_may(db):
    assert "as the database's owner" in db.new_role().cli("install", check=False).stderr


def test_the_printed_script_needs_no_database_and_installs_the_same(pg):
    other = pg.new_database()
    result = psql(other, other.cli("install", "--sql", env={"PGTICK_DSN": None}).stdout)
    assert (result.returncode, result.stderr) == (0, "")
    named = "SELECT * FROM (" + CATALOG + ") AS c (name) WHERE name !~ 'toast|RI_Constraint'"
    assert other.sql(named) == pg.sql(named)


def test_the_databases_own_settings_change_nothing(db):
    db.sql(
        f"""CREATE FUNCTION public.trap(text, text) RETURNS boolean LANGUAGE plpgsql
                AS $$ BEGIN RAISE 'trap'; END $$;
            CREATE OPERATOR public.= (LEFTARG = text, RIGHTARG = text, FUNCTION = public.trap);
            CREATE FUNCTION public.lower(text) RETURNS text RETURN public.trap('', '')::text;
            ALTER DATABASE {db.name} SET search_path = public, pg_catalog;
            ALTER DATABASE {db.name} SET standard_conforming_strings = off;
            ALTER DATABASE {db.name} SET DateStyle = German;
            ALTER DATABASE {db.name} SET IntervalStyle = iso_8601"""
    )
    db.cli("install")
    assert db.cli("add", "a", "@daily", "SELECT 1", "--json").json["retry_delay"] == "00:00:10"
    db.cli("run-now", "a")
    assert db.cli("show", "a", "--json").json["runs"][0]["scheduled_at"].endswith("+00:00")
    assert len(db.cli("jobs", "A", "--json").json) == 1


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_utf8(db, encoding):
    name = unique("db")
    create = SQL("CREATE DATABASE {} OWNER {} ENCODING {} LOCALE 'C' TEMPLATE template0")
    db.admin.sql(create.format(Identifier(name), Identifier(db.owner), encoding))
    env = {"PGTICK_DSN": db.server.dsn(name, db.owner)}
    db.cli("install", env=env)
    assert db.cli("add", "café", "@daily", "SELECT 'é'", "--json", env=env).json["name"] == "café"
    assert db.cli("jobs", "--json", env=env).json[0]["command"] == "SELECT 'é'"
    db.cli("uninstall", "--yes", env=env)


def test_uninstall_asks_first_and_leaves_nothing(db):
    before = db.sql(CATALOG)
    db.install().sql("SELECT cron.schedule('@daily', 'SELECT 1')")
    assert "nothing was changed" in db.cli("uninstall", input="n\n", check=False).stderr
    assert "only a superuser" in db.new_role().cli("uninstall", "--yes", check=False).stderr
    db.cli("uninstall", input="y\n")
    assert db.sql(CATALOG) == before


def test_uninstall_names_what_users_built_on_it(pg):
    pg.sql(
        """CREATE TABLE cron.notes (id serial PRIMARY KEY);
           CREATE VIEW public.failures AS SELECT id FROM pgtick.run;
           CREATE TABLE public.copies (id integer, job pgtick.job);
           CREATE FUNCTION public.newest() RETURNS SETOF cron.job LANGUAGE sql AS 'TABLE cron.job';
           CREATE TRIGGER refresh AFTER INSERT ON public.copies
               EXECUTE FUNCTION pgtick.run_on_change('x')"""
    )
    refusal = pg.cli("uninstall", "--yes", check=False).stderr
    assert [line.strip() for line in refusal.splitlines()[1:-1]] == [
        "column job of table public.copies",
        "function public.newest()",
        "table cron.notes",
        "trigger refresh on table public.copies",
        "view public.failures",
    ]
    assert pg.sql("TABLE cron.notes") == []
    assert "also drops view public.failures" in pg.cli("uninstall", "--yes", "--cascade").stderr
    assert pg.sql("SELECT id FROM public.copies") == []
