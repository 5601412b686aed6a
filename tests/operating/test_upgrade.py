"""An upgraded database must equal a fresh one, and keep all that it held.

Before adding migration N + 1, save version N: pgtick install --sql > tests/operating/versions/N.sql
"""

import shutil
from pathlib import Path

import pytest
from installations import client, columns, contents, fill, make_history, structure

import pgtick
from pgtick.store.schema import VERSION

SAVED = Path(__file__).with_name("versions")

# What later versions will do: new columns under the views, a new table, a rewritten one.
NEXT_MIGRATION = """
    ALTER TABLE pgtick._job ADD note text;
    ALTER TABLE pgtick._change ADD token uuid DEFAULT gen_random_uuid();
    CREATE TABLE pgtick._later (job_id bigint PRIMARY KEY);
    INSERT INTO pgtick._later SELECT id FROM pgtick._job;
"""


@pytest.fixture
def next_release(tmp_path):
    """A copy of the package with one more migration, as the variables that make it the one used."""
    shutil.copytree(Path(pgtick.__file__).parent, tmp_path / "pgtick")
    folder = tmp_path / f"pgtick/store/sql/migrations/{VERSION + 1:03}"
    folder.mkdir()
    (folder / "10_next.sql").write_text(NEXT_MIGRATION)
    return {"PYTHONPATH": tmp_path}


def install_version(db, version):
    path = SAVED / f"{version}.sql"
    script = db.cli("install", "--sql").stdout.encode() if version == VERSION else path.read_bytes()
    client("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", db.dsn, input=script)
    return db


def fresh_like(pg, alice, release):
    fresh = pg.new_database()
    fresh.cli("install", env=release)
    fill(fresh, alice)
    return fresh


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_filled_database_upgrades(db, version, next_release):
    pg = install_version(db, version)
    alice = fill(pg)
    if version == VERSION:  # today's node would upgrade an older one first
        make_history(pg)
    tables = columns(pg)
    before = contents(pg, tables)

    pg.cli("install", env=next_release)
    assert pg.one("SELECT pgtick.schema_version()") == VERSION + 1
    assert contents(pg, tables) == before
    assert structure(pg) == structure(fresh_like(pg, alice, next_release))

    pg.node(env=next_release)
    run = alice.one("SELECT pgtick.run_now('hers')")
    alice.wait("SELECT status = 'succeeded' FROM pgtick.run WHERE id = %s", [run])


def test_the_comparison_notices_a_change_that_has_no_migration(pg, next_release):
    first = next_release["PYTHONPATH"] / "pgtick/store/sql/migrations/001/99_forgotten.sql"
    first.write_text("CREATE INDEX forgotten ON pgtick._job (node);")
    alice = fill(pg)
    pg.cli("install", env=next_release)
    lacking = set(structure(fresh_like(pg, alice, next_release))) - set(structure(pg))
    assert "CREATE INDEX forgotten ON pgtick._job USING btree (node);" in lacking


def test_an_upgrade_that_fails_changes_nothing(pg, next_release):
    fill(pg)
    pg.sql("CREATE TABLE pgtick._later ()")
    before = structure(pg)
    assert "already exists" in pg.cli("install", env=next_release, check=False).stderr
    assert structure(pg) == before


def test_a_newer_node_takes_over_from_a_busy_older_one(pg, next_release):
    pg.sql("CREATE TABLE ledger (due text PRIMARY KEY)")
    command = "INSERT INTO ledger VALUES (current_setting('pgtick.scheduled_at'))"
    pg.sql("SELECT pgtick.schedule('tick', '50 milliseconds', %s)", [command])
    old = pg.node()
    pg.wait("SELECT count(*) >= 5 FROM ledger")
    new = pg.node(env=next_release)
    assert old.wait() == 0
    pg.wait("SELECT count(*) >= 5 FROM pgtick.run WHERE node = %s", [new.name])
    new.stop()
    outcomes = dict(pg.sql("SELECT status, count(*) FROM pgtick.run GROUP BY 1"))
    assert outcomes["succeeded"] == pg.one("SELECT count(*) FROM ledger")
    assert not outcomes.keys() & {"failed", "unknown"}
    assert "upgrade pgtick" in pg.cli("run", check=False).stderr
