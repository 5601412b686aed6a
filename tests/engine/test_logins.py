"""Whose jobs a node runs, and with which credentials."""

import pytest
from engine_kit import LEDGER, add, finish, run, start, value

WHO = "SELECT session_user || ' ' || current_user"


def settings(tmp_path, text):
    (tmp_path / "pgtick.toml").write_text(text)
    return tmp_path


def stranger(pg):
    """A role that is let in, but of which the schema's owner is not a member."""
    role = pg.new_role()
    pg.admin.sql(f"REVOKE {role.role} FROM {pg.owner}")
    return role


def test_a_job_logs_in_as_its_owner(live):
    alice = live.new_role()
    assert value(alice, f"RESET ROLE; {WHO}") == f"{alice.role} {alice.role}"
    assert run(alice, f"SET ROLE {live.owner}").sqlstate == "42501"


def test_a_database_name_is_never_a_connection_string(live):
    other = live.new_database(f"dbname={live.name} user=postgres")
    assert value(live, "SELECT current_database()", database=other.name) == other.name


def test_the_schemas_owner_gains_no_role_through_a_node(live):
    for owner in ("postgres", stranger(live).role):
        done = run(live, "SELECT 1", owner=owner)
        assert done.status == "failed"
        assert f'does not run jobs of role "{owner}"' in done.message


def test_a_node_runs_the_owners_that_its_settings_list(pg, tmp_path):
    bob = stranger(pg)
    pg.node(cwd=settings(tmp_path, f'owners = ["{bob.role}"]'))
    assert value(bob, "SELECT current_user") == bob.role


def test_control_sessions_never_keep_a_stronger_login(pg):
    pg.node(dsn=pg.admin.dsn)
    users = "SELECT DISTINCT usename FROM pg_stat_activity WHERE application_name ^@ 'pgtick node'"
    assert pg.sql(f"{users} AND datname = current_database()") == [(pg.owner,)]
    assert run(pg, "SELECT 1", owner="postgres").status == "failed"


def test_a_login_can_stand_in_for_a_role_that_has_none(pg, tmp_path):
    team, other = pg.new_role(login=False), pg.new_role(login=False)
    pg.admin.sql(f"CREATE ROLE {team.role}_login LOGIN IN ROLE {team.role}")
    logins = f'[logins]\n{team.role} = "{team.role}_login"\n{other.role} = "{pg.owner}"'
    pg.node(cwd=settings(tmp_path, logins))
    for command in (WHO, f"RESET ROLE; SET ROLE {team.role}; {WHO}", WHO):
        assert value(pg, command, owner=team.role) == f"{team.role}_login {team.role}"
    assert "has rights that the role lacks" in run(pg, WHO, owner=other.role).message


def test_a_new_role_does_not_inherit_a_dropped_namesakes_jobs(live):
    alice = live.new_role()
    job = add(alice, "SELECT 1")
    live.admin.sql(f"DROP OWNED BY {alice.role}; DROP ROLE {alice.role}")
    live.admin.sql(f"CREATE ROLE {alice.role} LOGIN ROLE {live.owner}")
    assert "owner was dropped" in finish(live, start(live, job)).message


@pytest.mark.parametrize("source", ["environment", "dsn", "service"])
def test_the_nodes_password_is_sent_for_its_own_role_only(new_server, new_db, tmp_path, source):
    server = new_server()
    pg = new_db(server).install()
    pg.sql(LEDGER)
    alice, bob = pg.new_role(), pg.new_role()
    for role, password in ((pg, "shared"), (alice, "shared"), (bob, "his own")):
        pg.admin.sql(f"ALTER ROLE {role.role} PASSWORD '{password}'")
    jobs = [add(role, "SELECT 1") for role in (pg, alice, bob)]
    hba = pg.admin.one("SHOW hba_file")
    with open(hba, "w") as file:  # noqa: PTH123
        file.write(
            "local all all trust\nhost all postgres all trust\nhost all all all scram-sha-256\n"
        )
    server.reload()

    (tmp_path / "pgpass").write_text(f"*:*:*:{bob.role}:his own\n")
    (tmp_path / "pgpass").chmod(0o600)
    (tmp_path / "services").write_text("[main]\npassword=shared\n")
    env = {"PGPASSFILE": tmp_path / "pgpass", "PGSERVICEFILE": tmp_path / "services"}
    env |= {"environment": {"PGPASSWORD": "shared"}, "service": {"PGSERVICE": "main"}}.get(
        source, {}
    )
    pg.node(env=env, dsn=f"{pg.dsn} password=shared" if source == "dsn" else None)
    own, hers, his = (finish(pg.admin, start(pg.admin, job)) for job in jobs)
    assert (own.status, hers.status, his.status) == ("succeeded", "failed", "succeeded")
    assert "no password supplied" in hers.message
    assert ".pgpass" in hers.message
