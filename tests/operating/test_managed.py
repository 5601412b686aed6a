"""pgtick as on a hosted server: no superuser, and only SCRAM over TLS."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.tls import Certificate

HBA = "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"

JOBS = """
jobs:
  - name: over tls
    schedule: 100 milliseconds
    command: INSERT INTO ledger SELECT user, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()
  - name: vacuum
    command: VACUUM ledger
  - name: stuck
    owner: alice
    command: SELECT pg_advisory_xact_lock(1); INSERT INTO ledger VALUES (user)
"""


@pytest.fixture
def hosted(new_server, new_db, tmp_path):
    """A database, and its owner's connection string. Only the test itself has the superuser."""
    server, certificate = new_server(), Certificate(tmp_path)
    for name in ("server.crt", "server.key"):
        server.write(f"data/{name}", (tmp_path / name).read_text())
    server.write("data/pg_hba.conf", HBA)
    server.settings["ssl"] = "on"
    server.restart()
    db = new_db(server)
    server.sql(f"ALTER ROLE {db.owner} PASSWORD 'owner secret'")
    server.sql(f"CREATE ROLE alice LOGIN PASSWORD 'her secret' ROLE {db.owner}")
    server.sql("REVOKE CONNECT ON DATABASE postgres, template1 FROM PUBLIC")
    tls = {"sslmode": "verify-full", "sslrootcert": str(certificate.file)}
    return db, make_conninfo(db.dsn, password="owner secret", channel_binding="require", **tls)


def test_a_role_that_only_owns_its_database(hosted, tmp_path):
    db, dsn = hosted
    with pytest.raises(psycopg.OperationalError, match="pg_hba"):
        psycopg.connect(dsn, sslmode="disable")
    owner = psycopg.connect(dsn, autocommit=True)
    db.sandbox.callback(owner.close)
    owner.execute("CREATE TABLE ledger (who text, ssl boolean); GRANT INSERT ON ledger TO alice")
    env = {"PGTICK_DSN": dsn, "PGPASSFILE": tmp_path / "pgpass"}

    first = db.node(env=env)  # it installs the schema
    db.cli("apply", "-", input=JOBS, env=env)
    db.cli("run-now", "vacuum", "--wait", env=env)
    db.admin.wait("SELECT count(*) > 1 AND bool_and(ssl) FROM ledger")

    assert "no password supplied" in db.cli("doctor", env=env, check=False).stdout
    env["PGPASSFILE"].touch(mode=0o600)
    env["PGPASSFILE"].write_text("*:*:*:alice:her secret\n")
    assert "over TLS" in db.cli("doctor", env=env).stdout

    # Ending another role's backend, and learning what became of it, need no superuser either.
    waiting = "SELECT pid FROM pg_stat_activity WHERE usename = 'alice' AND wait_event = 'advisory'"
    status = "SELECT status = %s FROM pgtick.run WHERE id = %s"
    owner.execute("SELECT pg_advisory_lock(1)")
    [(run,)] = owner.execute("SELECT pgtick.run_now('stuck')")
    db.admin.wait(waiting)
    db.cli("cancel", run, env=env)
    db.admin.wait(status, ["cancelled", run])
    db.admin.wait(f"SELECT NOT EXISTS ({waiting})")

    [(run,)] = owner.execute("SELECT pgtick.run_now('stuck')")
    orphan = db.admin.wait(waiting)
    first.kill()
    second = db.node(env=env)
    db.admin.wait(f"{waiting} AND pid <> {orphan}")
    owner.execute("SELECT pg_advisory_unlock(1)")
    db.admin.wait(status, ["succeeded", run])
    assert db.admin.one("SELECT count(*) FROM ledger WHERE who = 'alice'") == 1

    assert "owner: alice" in db.cli("export", env=env).stdout
    assert second.stop() == 0
    assert "secret" not in first.log + second.log
    db.cli("uninstall", "--yes", env=env)


def test_installations_in_one_cluster_keep_apart(server, new_db):
    one, two = (new_db(server).install() for _ in range(2))
    nodes = []
    for pg in (one, two):
        pg.sql("CREATE TABLE ledger (run text PRIMARY KEY)")
        command = "INSERT INTO ledger VALUES (current_setting('pgtick.run_id'))"
        pg.sql("SELECT cron.schedule('same', '50 milliseconds', %s)", [command])
        nodes.append(pg.node(name="same"))
    for pg in (one, two):
        pg.wait("SELECT count(*) >= 3 FROM ledger")
        assert pg.one("SELECT count(*) FROM pgtick.node") == 1

    one.sql("UPDATE pgtick.setting SET paused = true")
    nodes[0].stop()
    one.cli("uninstall", "--yes")
    two.wait("SELECT count(*) >= %s FROM ledger", [two.one("SELECT count(*) + 3 FROM ledger")])
    assert two.sql("SELECT FROM pgtick.run WHERE attempt > 1 OR status = 'failed'") == []
