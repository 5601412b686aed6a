import re

from pgtick.cli import doctor
from pgtick.cli.checks import storage, work
from pgtick.cli.server import free_port
from pgtick.engine.settings import NodeSettings
from support import run_pgtick, wait_for
from support.pg_cron import start_pg_cron


def complaints(pg, check, *args):
    """One line for each finding of that check that is not ok."""
    found = pg.cli("doctor", "--json", *args, check=False).json
    assert check in [finding["check"] for finding in found]
    return "\n".join(
        "{status}: {message} | {fix}".format(**finding)
        for finding in found
        if finding["check"] == check and finding["status"] != "ok"
    )


def in_process(pg, check):
    """For a test that lowers a threshold."""
    found = doctor.examine(NodeSettings(dsn=pg.dsn))
    return [finding for name, finding in found if name == check and finding.status != "ok"]


def test_from_nothing_to_healthy(new_server, new_db):
    db = new_db(new_server())
    assert 'run "pgtick install"' in complaints(db, "versions")
    pg = db.install()
    alice = pg.new_role()
    alice.sql("SELECT cron.schedule('a', '@daily', 'SELECT 1')")
    result = pg.cli("doctor", check=False)
    assert result.returncode == 1
    assert re.search(r'problem +nodes +no node is running\n +Fix: .*"pgtick run"', result.stdout)
    assert "may not use pgtick" in complaints(pg.new_role(grant_cron=False), "versions")

    pg.node()
    for who in (pg, pg.admin, alice):
        found = who.cli("doctor", "--json").json
        assert [(f["check"], f["status"]) for f in found] == [(c, "ok") for c in doctor.CHECKS]

    pg.sql("UPDATE pgtick.setting SET paused = true; UPDATE pgtick._node SET version = '0.0'")
    assert "all jobs are paused" in complaints(pg, "nodes")
    assert "runs pgtick 0.0" in complaints(pg, "versions")


def test_no_server():
    dsn = f"host=127.0.0.1 port={free_port()} password=marker"
    result = run_pgtick("doctor", "--dsn", dsn, check=False)
    assert result.returncode == 1
    assert "Connection refused" in result.stdout
    assert "marker" not in result.stdout


def test_poolers_and_replicas(new_server, new_db, new_pgbouncer, new_replica):
    pg = new_db(new_server()).install()
    session, transaction = (new_pgbouncer(pg.server, m).dsn(pg) for m in ("session", "transaction"))
    assert complaints(pg, "pooler", "--dsn", session) == ""
    assert "transaction mode" in complaints(pg, "pooler", "--dsn", transaction)
    assert "on a replica" in complaints(pg.on(new_replica(pg.server)), "connection")


def test_logins(pg, tmp_path):
    locked, dropped, stranger = pg.new_role(), pg.new_role(), pg.new_role()
    gone = pg.new_database()
    for name, who in (("locked", locked), ("dropped", dropped), ("stranger", stranger)):
        who.sql("SELECT cron.schedule(%s, '@daily', 'SELECT 1')", [name])
    pg.sql("SELECT cron.schedule_in_database('gone', '@daily', 'SELECT 1', %s)", [gone.name])
    pg.admin.sql(
        f"ALTER ROLE {locked.role} NOLOGIN; REVOKE {stranger.role} FROM {pg.role};"
        f"DROP OWNED BY {dropped.role}; DROP ROLE {dropped.role}"
    )
    pg.admin.sql(f"DROP DATABASE {gone.name}")
    found = complaints(pg.admin, "logins")
    assert re.search(r'"locked": .*not permitted to log in.*\| Give role .* LOGIN', found)
    assert '"dropped": the owner was dropped' in found
    assert re.search(r'"gone": database .* does not exist', found)
    assert re.search(r'"stranger": .*under "owners"', found)

    (tmp_path / "node.toml").write_text(f'owners = ["{stranger.role}"]')
    assert "stranger" not in complaints(pg, "logins", "--config", tmp_path / "node.toml")
    assert "locked" not in complaints(stranger, "logins")


def test_headroom(pg):
    pg.admin.sql(f"ALTER ROLE {pg.role} CONNECTION LIMIT 10")
    assert "need 36 connections, and the CONNECTION LIMIT" in complaints(pg, "headroom")


def test_schedules_that_never_fire(pg):
    pg.sql(
        """
        INSERT INTO pgtick.job (name, schedule, window_start, window_end, ends_at, active) VALUES
            ('february', '0 0 30 2 *', NULL, NULL, NULL, true),
            ('paused', '0 0 30 2 *', NULL, NULL, NULL, false),
            ('leap', '0 0 29 2 *', NULL, NULL, NULL, true),
            ('once', '@at 2020-01-01', NULL, NULL, NULL, true),
            ('outside', '0 3 * * *', '09:00', '17:00', NULL, true),
            ('over', '@after 1 hour', NULL, NULL, '2020-01-01', true)
        """
    )
    never, ended = complaints(pg, "schedules").splitlines()
    assert never.startswith('problem: jobs "february", "outside": the schedule never fires')
    assert ended.startswith('warning: job "over": no due time is left')


def test_jobs_that_no_node_may_run_and_their_pile(pg, monkeypatch):
    alice = pg.new_role()
    alice.sql(
        """
        SELECT pgtick.schedule('program', '@daily'),
               pgtick.schedule('pinned', '100 milliseconds', 'SELECT 1', node => 'elsewhere'),
               pgtick.schedule('capped', '@daily', '', overlap => 'allow', max_parallel => 0);
        INSERT INTO pgtick.step (job_id, kind, command)
        SELECT id, 'program', 'true' FROM pgtick.job WHERE name = 'program'
        """
    )
    pg.node()
    found = complaints(pg, "placement")
    assert '"program": no node was started with --allow programs' in found
    assert f"SELECT pgtick.allow('{alice.role}', 'programs')" in found
    assert '"pinned": no node "elsewhere" is running' in found
    assert '"capped": max_parallel is 0' in found

    pg.wait("SELECT count(*) FROM pgtick.run WHERE status = 'skipped'")
    monkeypatch.setattr(work, "LONG_WAIT_SECONDS", 0)
    messages = "\n".join(finding.message for finding in in_process(pg, "pile-ups"))
    assert re.search(r'"pinned": \d+ queued for up to .*: no node "elsewhere"', messages)
    assert '"pinned": due times were skipped' in messages


def test_a_job_that_pg_cron_runs_too(server, new_server, new_db):
    cron = start_pg_cron(server, new_server, new_db)
    pg = cron.new_database().install()
    pg.sql("SELECT cron.schedule('ours', '@daily', 'VACUUM  a;'), cron.schedule('@daily', 'x')")
    cron.admin.sql("SELECT cron.schedule_in_database('b', '@daily', 'VACUUM a', %s)", [pg.name])
    pg.wait("SELECT true FROM pg_stat_activity WHERE application_name = 'pg_cron scheduler'")
    assert 'job "ours": also active in pg_cron' in complaints(pg.admin, "schedulers")
    assert "cannot read the jobs of pg_cron" in complaints(pg, "schedulers")
    cron.admin.sql("UPDATE cron.job SET active = false")
    assert complaints(pg.admin, "schedulers") == ""


def test_jobs_that_pg_timetable_and_pgagent_run_too(db):
    db.sql(
        """
        CREATE SCHEMA timetable
            CREATE TABLE chain (chain_id int, chain_name text, live boolean)
            CREATE TABLE task (chain_id int, command text);
        INSERT INTO timetable.chain VALUES (1, 'a', true);
        INSERT INTO timetable.task VALUES (1, 'SELECT 1');
        CREATE SCHEMA pgagent
            CREATE TABLE pga_job (jobid int, jobname text, jobenabled bool)
            CREATE TABLE pga_jobstep (jstjobid int, jstdbname name, jstcode text, jstenabled bool);
        INSERT INTO pgagent.pga_job VALUES (1, 'theirs', true);
        INSERT INTO pgagent.pga_jobstep VALUES (1, current_database(), 'SELECT 2', true)
        """
    )
    pg = db.install()
    pg.sql("SELECT cron.schedule('a', '@daily', 'x'), cron.schedule('b', '@daily', 'SELECT 2')")
    found = complaints(pg, "schedulers")
    assert 'job "a": also active in pg_timetable' in found
    assert 'job "b": also active in pgAgent' in found


def test_history_and_an_old_snapshot(new_server, new_db, monkeypatch):
    pg = new_db(new_server()).install()
    monkeypatch.setattr(storage, "LARGE_HISTORY_BYTES", 1000)
    assert "keep_for" in in_process(pg, "history")[0].fix

    reader = pg.new_role().connect()
    reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert in_process(pg, "vacuum") == []
    monkeypatch.setattr(storage, "OLD_SNAPSHOT_TRANSACTIONS", 100)
    pg.sql("DO $$ BEGIN FOR i IN 0 .. 100 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$")
    [finding] = in_process(pg, "vacuum")
    assert finding.fix == f"SELECT pg_terminate_backend({reader.info.backend_pid})"
    pg.sql(finding.fix)
    wait_for(lambda: in_process(pg, "vacuum") == [])
