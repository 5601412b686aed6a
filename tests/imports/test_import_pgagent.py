"""`pgtick import pgagent`, against the real extension and agent."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import clean_env, require_extension, require_program

SIZES = {"minutes": (0, 60), "hours": (0, 24), "weekdays": (0, 7), "monthdays": (1, 33)}
SIZES["months"] = (1, 13)


@pytest.fixture
def agent_db(pg):
    require_extension(pg.server, "pgagent")
    pg.admin.sql(f"""
        CREATE EXTENSION pgagent; GRANT USAGE ON SCHEMA pgagent TO {pg.owner};
        GRANT ALL ON ALL TABLES IN SCHEMA pgagent TO {pg.owner};
        GRANT ALL ON ALL SEQUENCES IN SCHEMA pgagent TO {pg.owner}
    """)
    pg.sql("CREATE TABLE ledger (n serial, word text)")
    return pg


def insert(db, table, **columns):
    marks = ", ".join(["%s"] * len(columns))
    query = f"INSERT INTO pgagent.pga_{table} ({', '.join(columns)}) VALUES ({marks}) RETURNING *"
    return db.one(query, list(columns.values()))


def add_job(db, name, *schedules, **columns):
    job = insert(db, "job", jobjclid=1, jobname=name, **columns)
    for ticked in schedules:
        boxes = {f"jsc{k}": [n in v for n in range(*SIZES[k])] for k, v in ticked.items()}
        insert(db, "schedule", jscjobid=job, jscname="when", **boxes)
    return job


def add_step(db, job, name, code, kind="s", **columns):
    where = {"jstdbname": db.name} if kind == "s" and "jstconnstr" not in columns else {}
    columns |= {"jstjobid": job, "jstname": name, "jstkind": kind, "jstcode": code} | where
    insert(db, "jobstep", **columns)


def test_each_job_is_next_due_when_pgagent_had_it_due(agent_db):
    db = agent_db
    db.admin.sql(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Kolkata'")
    # Months that are not near, so that no due time passes meanwhile.
    month = db.one("SELECT extract(month FROM now() + '3 months')::int")
    far = {"minutes": [5], "hours": [3], "months": [month]}
    # Not several minutes: at some hours pgAgent skips those below the present one, months ahead.
    add_job(db, "plain", far | {"hours": [3, 4, 5, 20]})
    add_job(db, "friday 13", far | {"monthdays": [13], "weekdays": [5]})
    add_job(db, "last day", far | {"monthdays": [32]})
    add_job(db, "merged", far, far | {"hours": [1]})
    add_job(db, "split", far, far | {"hours": [1], "minutes": [9]})
    holiday = add_job(db, "holiday", far)
    db.sql(
        """INSERT INTO pgagent.pga_exception (jexscid, jexdate)
           SELECT jscid, jobnextrun::date FROM pgagent.pga_schedule, pgagent.pga_job
           WHERE jscjobid = jobid AND jobid = %s""",
        [holiday],
    )
    later = add_job(db, "later", far)
    db.sql(
        "UPDATE pgagent.pga_schedule SET jscstart = now() + '1 year' WHERE jscjobid = %s", [later]
    )
    add_job(db, "twin")
    add_job(db, "twin", far, jobenabled=False)
    due = db.sql("SELECT jobid, jobnextrun FROM pgagent.pga_job ORDER BY 1")
    db.node()

    report = db.cli("import", "pgagent", "--yes", "--json").json
    assert report["left"] == []
    db.wait("SELECT NOT EXISTS (TABLE pgtick._replan)")
    ours = dict(db.sql("SELECT id, next_run_at FROM pgtick.job_status"))
    ours[5] = min(ours[5], ours.pop(10))
    assert ours == dict(due)
    assert db.sql("SELECT name, active FROM pgtick.job WHERE id > 7 ORDER BY id") == [
        ("twin (8)", True),
        ("twin (9)", False),
        ("split (schedule 2)", True),
    ]
    assert db.one("SELECT schedule FROM pgtick.job WHERE id = 4") == f"5 1,3 * {month} *"
    assert db.cli("import", "pgagent", "--json").json["unchanged"] == 10


def test_what_has_no_equivalent_stays_on_in_pgagent(agent_db):
    db = agent_db
    add_job(db, "timed exception", {"minutes": [0]})
    insert(db, "exception", jexscid=1, jextime="03:00")
    add_job(db, "coinciding", {"minutes": [0], "hours": [1]}, {"weekdays": [1]})
    add_step(db, add_job(db, "remote"), "far", "SELECT 1", jstconnstr="host=db2.invalid user=u")
    refused = db.cli("import", "pgagent", "--yes", check=False)
    assert refused.returncode == 1
    for why in ("a time of day", "due together", "has no password"):
        assert why in refused.stdout
    assert db.one("SELECT count(*) FROM pgagent.pga_job WHERE jobenabled") == 3


def test_a_run_in_flight_ends_first_and_the_steps_then_do_the_same(agent_db, sandbox, tmp_path):
    db = agent_db
    job = add_job(db, "work")
    add_step(db, job, "b", "INSERT INTO ledger (word) VALUES ('second')")
    add_step(
        db, job, "a", "SELECT pg_advisory_xact_lock(1); INSERT INTO ledger VALUES (0, 'first')"
    )
    add_step(db, job, "c", "SELECT 1 / 0", jstonerror="i")
    add_step(db, job, "d", "INSERT INTO ledger (word) VALUES ('off')", jstenabled=False)
    add_step(db, job, "e", "VACUUM ledger")
    add_step(db, job, "f", f"#!/bin/bash -e\r\necho {{1..2}} >> {tmp_path}/out\r\n", "b")
    add_step(db, job, "g", f"echo plain >> {tmp_path}/out; exit 3", "b")
    gate = db.connect(autocommit=True)
    gate.execute("SELECT pg_advisory_lock(1)")
    db.sql("UPDATE pgagent.pga_job SET jobnextrun = now()")
    command = [require_program("pgagent"), "-f", "-t", "1", db.dsn]
    agent = sandbox.enter_context(subprocess.Popen(command, env=clean_env(), cwd=tmp_path))
    sandbox.callback(agent.kill)
    db.wait("SELECT true FROM pgagent.pga_jobsteplog")
    db.node("--allow", "programs")

    with ThreadPoolExecutor() as pool, gate:
        importing = pool.submit(db.admin.cli, "import", "pgagent", "--yes", "--history")
        db.wait("SELECT NOT jobenabled FROM pgagent.pga_job")
        assert db.sql("SELECT owner::text, active FROM pgtick.job") == [(db.owner, False)]
    assert "Runs copied: 1." in importing.result().stdout

    db.sql("SELECT pgtick.run_now('work')")
    db.wait("SELECT count(finished_at) = 2 FROM pgtick.run")
    assert db.sql("SELECT status FROM pgtick.run") == [("failed",)] * 2
    steps = "SELECT array_agg(name || ' ' || status ORDER BY started_at) FROM pgtick.step_run"
    theirs, ours = db.sql(f"{steps} GROUP BY run_id ORDER BY run_id")
    assert ours == theirs
    assert db.sql("SELECT word FROM ledger") == [("first",), ("second",)] * 2
    assert (tmp_path / "out").read_text() == "1 2\nplain\n" * 2


def test_a_due_time_that_no_agent_has_reached_is_run_once(agent_db):
    db = agent_db
    due = db.one("SELECT date_trunc('minute', now() - interval '3 hours')")
    job = add_job(db, "late", {"minutes": [due.minute], "hours": [due.hour]})
    add_step(db, job, "a", "INSERT INTO ledger (word) VALUES ('ran')")
    db.sql("UPDATE pgagent.pga_job SET jobnextrun = %s", [due])
    db.node()
    db.cli("import", "pgagent", "--yes")
    db.wait("SELECT status = 'succeeded' FROM pgtick.run")
    assert db.sql("SELECT scheduled_at, word FROM pgtick.run, ledger") == [(due, "ran")]


def test_a_step_that_changed_after_it_was_copied_keeps_nothing_of_the_copy(agent_db):
    db = agent_db
    add_step(db, add_job(db, "work"), "a", "echo 1", "b")
    db.cli("import", "pgagent", "--yes", "--copy-only")
    db.sql(f"UPDATE pgagent.pga_jobstep SET jstkind = 's', jstdbname = '{db.name}', jstcode = ';'")
    db.node()
    db.cli("import", "pgagent", "--yes")
    assert db.sql("SELECT kind, command, parameters FROM pgtick.step") == [("sql", ";", None)]
