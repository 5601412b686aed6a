import re

import psycopg
import pytest
from installations import client, columns, contents, fill, make_history, structure


def loosely(lines):
    """A restored definition may differ in its brackets, and in the names of unnamed columns."""
    return [re.sub(r"[()]| AS \S+?(?=,?$)", "", line) for line in lines]


def test_a_backup_role_s_dump_restores_whole_where_roles_have_other_oids(pg, new_server, new_db):
    alice = fill(pg)
    make_history(pg)
    alice.sql("SELECT pgtick.run_now('hers')")  # still queued
    backup = pg.new_role("backup", grant_cron=False)
    pg.admin.sql(f"GRANT pg_read_all_data TO {backup.role}")
    dump = client("pg_dump", "--format=custom", backup.dsn)

    server = new_server()
    server.sql(f"CREATE ROLE {alice.role} LOGIN; CREATE ROLE {pg.role} LOGIN IN ROLE {alice.role}")
    copy = new_db(server, pg.name, pg.role)
    oid = f"SELECT '{alice.role}'::regrole::oid"
    assert copy.one(oid) != pg.one(oid)
    client("pg_restore", "--dbname", copy.admin.dsn, input=dump)

    assert loosely(structure(copy)) == loosely(structure(pg))
    assert contents(copy, columns(pg)) == contents(pg, columns(pg))
    assert alice.on(server).sql("SELECT DISTINCT job_name FROM pgtick.run") == [("hers",)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        alice.on(server).sql("DELETE FROM cron.job_run_details")

    copy.node()
    assert "confirm-copy" in copy.cli("doctor", check=False).stdout
    copy.cli("confirm-copy", input="y\n")
    alice.on(server).sql("SELECT pgtick.run_now('hers')")
    copy.wait("SELECT count(*) = 3 FROM ledger")
    assert copy.sql("SELECT DISTINCT who FROM ledger") == [(alice.role,)]
    copy.cli("doctor")


def test_a_dropped_role_s_jobs_do_not_run_as_whoever_has_its_oid(new_server, new_db):
    source, target = new_db(new_server()).install(), new_db(new_server()).new_database()
    gone = source.new_role()
    oid = source.one("SELECT %s::regrole::oid", [gone.role])
    gap = oid - target.one("SELECT lo_create(0)") - 1
    target.sql("SELECT lo_create(0) FROM generate_series(1, %s)", [gap])  # to use OIDs up
    assert target.one("SELECT %s::regrole::oid", [target.new_role().role]) == oid
    gone.sql("SELECT cron.schedule('1 second', 'SELECT 1')")
    source.admin.sql(f"DROP OWNED BY {gone.role}; DROP ROLE {gone.role}")
    dump = client("pg_dump", "--format=custom", "--no-owner", "--no-acl", source.dsn)
    client("pg_restore", "--no-owner", "--dbname", target.dsn, input=dump)

    target.sql(f"REVOKE CONNECT ON DATABASE {target.name} FROM PUBLIC")
    target.node()
    assert target.sql("SELECT active, database FROM pgtick.job") == [(False, target.name)]
    assert ("paused",) in target.sql("SELECT kind FROM pgtick.alert")


def test_the_owner_restores_beside_the_original(pg):
    fill(pg)
    copy = pg.new_database()
    dump = client("pg_dump", pg.dsn)
    client("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", copy.dsn, input=dump)
    copy.node()
    copy.sql("SELECT pgtick.run_now('hers')")
    copy.wait("SELECT count(*) FROM ledger")
    assert pg.sql("SELECT * FROM ledger") == []
    assert copy.cli("export").stdout == pg.cli("export").stdout
