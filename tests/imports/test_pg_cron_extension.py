"""The stand-in extension, on a server that has a private copy of PostgreSQL's folders."""

import shutil
import tempfile
from pathlib import Path

import psycopg
import pytest

from support import LocalServer, run_pgtick

MIGRATION = """
    CREATE EXTENSION IF NOT EXISTS pg_cron WITH SCHEMA pg_catalog;
    DO $$ BEGIN
        IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
            PERFORM cron.schedule('nightly', '0 3 * * *', 'VACUUM');
        END IF;
    END $$
"""


@pytest.fixture
def private(server):
    """A server, and its extension folder. PostgreSQL finds its folders relative to its program."""
    paths = {name: Path(path) for name, path in server.sql("TABLE pg_config") if "DIR" in name}
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        copies = {key: Path(f"{name}{path}") for key, path in paths.items()}
        copies["BINDIR"].mkdir(parents=True)
        for program in ("postgres", "pg_ctl"):
            shutil.copy(paths["BINDIR"] / program, copies["BINDIR"])
        copies["PKGLIBDIR"].parent.mkdir(parents=True, exist_ok=True)
        copies["PKGLIBDIR"].symlink_to(paths["PKGLIBDIR"])
        extensions = copies["SHAREDIR"] / "extension"
        extensions.mkdir(parents=True)
        shutil.copy(paths["SHAREDIR"] / "extension/plpgsql.control", extensions)
        for item in paths["SHAREDIR"].iterdir():
            if item.name != "extension":
                (copies["SHAREDIR"] / item.name).symlink_to(item)
        own = LocalServer()
        own.binaries = copies["BINDIR"]
        with own:
            yield own, extensions


def test_migrations_find_it_and_dropping_it_loses_no_job(private, new_db):
    server, folder = private
    db = new_db(server)
    available = "SELECT default_version FROM pg_available_extensions WHERE name = 'pg_cron'"
    assert db.one(available) is None
    for _ in range(2):
        run_pgtick("pg-cron-extension", folder)
    with pytest.raises(psycopg.Error, match="pgtick install"):
        db.sql(MIGRATION)

    db.install().sql(MIGRATION)
    db.sql(MIGRATION + "; ALTER EXTENSION pg_cron UPDATE")
    assert "pg_cron is not in" in db.cli("import", "pg_cron", check=False).stderr
    db.sql("DROP EXTENSION pg_cron CASCADE")
    assert db.sql("SELECT jobname FROM cron.job") == [("nightly",)]

    run_pgtick("pg-cron-extension", folder, "--remove")
    assert db.one(available) is None


@pytest.mark.parametrize("name", ["pg_cron.control", "pg_cron--1.0.sql"])
@pytest.mark.parametrize("flags", [(), ("--remove",)])
def test_the_real_extensions_files_are_never_touched(tmp_path, name, flags):
    files = {name: "the real one", "plpgsql.control": ""}
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    refused = run_pgtick("pg-cron-extension", tmp_path, *flags, check=False)
    assert refused.returncode == 1 and name in refused.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_folder_that_is_no_servers_is_refused(tmp_path):
    assert "plpgsql.control" in run_pgtick("pg-cron-extension", tmp_path, check=False).stderr
    assert list(tmp_path.iterdir()) == []
