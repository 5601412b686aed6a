"""Jobs of several steps."""

import json

import pytest
from engine_kit import LEDGER, add, finish, notes, run, start, step_statuses, write

from support.smtp import SmtpServer

FAIL = "SELECT 1 / 0"
SECOND_TIME = "SELECT 1 / (current_setting('pgtick.attempt')::int - 1)"
INSERT = "INSERT INTO ledger (note) VALUES ($1)"


def builtin(name, parameters=None, **more):
    return {"kind": "builtin", "command": name, "parameters": parameters, **more}


def shell(script, **more):
    return {"kind": "program", "command": "sh", "parameters": ["-c", script], **more}


def executions(*values):
    return [{"position": n, "value": value} for n, value in enumerate(values, 1)]


def test_atomic_steps_share_one_transaction(live):
    done = run(live, write("own"), [write("a"), {"command": FAIL, "name": "divide"}, write("b")])
    assert done.message == 'step "divide": ERROR:  division by zero\n'
    assert step_statuses(live, done.id) == ["rolled_back", "rolled_back", "failed"]
    assert notes(live) == []
    done = run(live, write("own"), [write("a"), {"command": FAIL, "active": False}, write("b")])
    assert step_statuses(live, done.id) == ["succeeded"] * 3
    assert live.sql("SELECT count(*), count(DISTINCT xmin::text) FROM ledger") == [(3, 1)]


@pytest.mark.parametrize("before", [[], [write("a")]], ids=["first", "later"])
def test_an_ignored_error_undoes_only_its_step_and_alerts(live, before):
    steps = [*before, {"command": f"{write('x')}; {FAIL}", "ignore_error": True}, write("b")]
    done = run(live, steps=steps)
    assert done.status == "succeeded"
    assert "division by zero" in done.message
    assert notes(live) == ["a", "b"][-len(steps) + 1 :]
    assert live.sql("SELECT kind FROM pgtick._alert") == [("ignored_error",)]


def test_a_step_has_its_own_timeout_and_retries(live):
    live.sql("CREATE SEQUENCE tries")
    flaky = {"command": "SELECT 1 / (nextval('tries') / 3)", "retries": 2, "retry_delay": "0"}
    slow = {"command": "SELECT pg_sleep(100)", "timeout": "0.2 s", "ignore_error": True}
    done = run(live, steps=[write("a"), flaky, slow, write("b")])
    assert (done.status, done.attempt, notes(live)) == ("succeeded", 1, ["a", "b"])
    assert step_statuses(live, done.id) == [
        "succeeded", "failed", "failed", "succeeded", "failed", "succeeded",
    ]  # fmt: skip
    assert "the step's timeout is 0.2 s" in done.message


def test_a_retry_resumes_after_the_checkpoint_and_skips_finished_programs(pg, tmp_path):
    pg.node("--allow", "programs")
    checkpoint = {"command": f"{write('a')} RETURNING 'carried'", "checkpoint": True}
    carried = {"command": INSERT, "use_previous": True}
    steps = [checkpoint, carried, shell(f"echo $PGTICK_ATTEMPT >> {tmp_path}/out"), SECOND_TIME]
    done = run(pg, steps=steps, retries=1, retry_delay="0")
    assert (done.status, done.attempt, notes(pg)) == ("succeeded", 2, ["a", "carried"])
    assert (tmp_path / "out").read_text() == "1\n"


def test_parameters_are_bound_exactly(live):
    live.sql("CREATE TABLE got (a bigint, b numeric, c text, d jsonb, e text[], f boolean, g int)")
    values = r"""[9007199254740993, 0.12345678901234567890123, "x'); --", [1, {"k": 1.10}],
                  ["a,\"", null], true, null]"""
    job = add(live, steps=["INSERT INTO got VALUES ($1, $2, $3, $4, $5, $6, $7)"])
    live.sql("UPDATE pgtick.step SET parameters = %s", [values])
    assert finish(live, start(live, job)).status == "succeeded"
    as_list = "SELECT jsonb_build_array(a, b, c, d, e, f, g)::text = %s::jsonb::text FROM got"
    assert live.one(as_list, [values])
    assert "JSON array" in run(live, steps=[{"command": INSERT, "parameters": "x"}]).message


def test_separate_executions_go_on_after_a_failure_and_only_it_is_retried(live):
    command = f"{INSERT} RETURNING 1 / (current_setting('pgtick.attempt')::int - $2)"
    step = {"command": command, "autonomous": True}
    step["more_parameters"] = executions(["a", 0], ["b", 1], ["c", 0])
    done = run(live, steps=[step], retries=1, retry_delay="0")
    assert (done.status, notes(live)) == ("succeeded", ["a", "c", "b"])


def test_an_earlier_step_can_write_a_later_ones_parameters(live):
    supply = """UPDATE pgtick.step SET parameters = '["fresh"]' WHERE name = 'use'"""
    run(live, steps=[supply, {"name": "use", "command": INSERT, "parameters": ["stale"]}])
    assert notes(live) == ["fresh"]


def test_rows_become_the_next_steps_executions(live):
    for query in ("VALUES ('a'), ('b')", "SELECT 'none' WHERE false"):
        done = run(live, steps=[query, {"command": INSERT, "use_previous": True}])
        assert (done.status, notes(live)) == ("succeeded", ["a", "b"])
    flood = ["SELECT generate_series(0, 100000)", {"command": INSERT, "use_previous": True}]
    assert "at most 100,000 rows" in run(live, steps=flood).message


def test_rows_become_a_mail(pg):
    pg.node("--allow", "network")
    with SmtpServer() as smtp:
        mail = {"serverhost": "127.0.0.1", "serverport": smtp.port, "senderaddr": "a@example.com"}
        mail |= {"toaddr": "b@example.com"}
        done = run(pg, "SELECT 4711 AS total", [builtin("SendMail", mail, use_previous=True)])
        assert done.status == "succeeded", done.message
        assert "4711" in smtp.mails[0].message.get_content()


def test_an_autonomous_step_outlives_a_rollback(live):
    steps = [write("a"), {"command": write("b"), "autonomous": True}, "VACUUM ledger", FAIL]
    done = run(live, steps=steps)
    assert step_statuses(live, done.id) == ["rolled_back", "succeeded", "succeeded", "failed"]
    assert notes(live) == ["b"]


def test_a_step_that_waits_for_its_own_job_is_ended(live):
    done = run(live, steps=[write("a"), "VACUUM FULL ledger"])
    assert "make that step a checkpoint" in done.message


def test_no_transaction_is_open_during_a_sleep_unless_it_must_be(live):
    start(
        live, add(live, steps=[{"command": write("a"), "checkpoint": True}, builtin("Sleep", 100)])
    )
    live.wait("SELECT count(*) = 1 FROM ledger")
    open_transactions = """
        SELECT count(xact_start) = 0 FROM pg_stat_activity
        WHERE datname = current_database() AND application_name ~ '^pgtick [0-9]'"""
    live.wait(open_transactions)


def test_steps_reach_other_databases_and_servers(pg, new_server, new_db, tmp_path):
    near, far = pg.new_database(), new_db(new_server())
    for database in (near, far):
        database.sql(LEDGER)
    service = f'[services.far]\nroles = ["{pg.owner}"]\nconnection = "{far.dsn}"'
    (tmp_path / "pgtick.toml").write_text(service)
    pg.node("--allow", "network", cwd=tmp_path)
    steps = [{"command": write("near"), "database": near.name}]
    steps += [{"command": INSERT, "parameters": ["far"], "connection": "service=far"}]
    assert run(pg, steps=steps).status == "succeeded"
    assert (notes(pg), notes(near), notes(far)) == ([], ["near"], ["far"])
    slow = {"command": "SELECT pg_sleep(100)", "connection": "service=far", "timeout": "0.3 s"}
    assert "timed out" in run(pg, steps=[slow]).message
    far.wait("SELECT count(*) = 0 FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(100)'")


def test_run_as_reaches_only_roles_that_the_owner_has(live):
    alice = live.new_role()
    who = "INSERT INTO ledger (note) VALUES (current_user)"
    run(live, steps=[{"command": who, "run_as": alice.role}, who])
    assert notes(live) == [alice.role, live.owner]
    for role in (live.owner, f"x; {write('injected')}"):
        assert run(alice, steps=[{"command": who, "run_as": role}]).status == "failed"
    assert len(notes(live)) == 2


def test_a_program_waits_for_a_node_that_may_and_needs_a_grant(live):
    alice = live.new_role()
    job = add(alice, steps=[shell("echo hello; exit 3")])
    run_id = start(alice, job)
    live.wait("SELECT message LIKE '%%--allow programs' FROM pgtick.run WHERE id = %s", [run_id])
    live.node("--allow", "programs")
    assert "pgtick.allow(" in finish(live, run_id).message
    live.sql("SELECT pgtick.allow(%s, 'programs')", [alice.role])
    done = finish(live, start(alice, job))
    assert (done.status, done.output) == ("failed", "hello")
    assert live.one("SELECT exit_status FROM pgtick.step_run WHERE run_id = %s", [done.id]) == 3


def test_a_timeout_or_cancel_ends_a_program(pg, tmp_path):
    pg.node("--allow", "programs")
    assert "timed out" in run(pg, steps=[shell("sleep 100")], timeout="0.5 s").message
    run_id = start(pg, add(pg, steps=[shell("sleep 100")]))
    pg.wait("SELECT pgtick.cancel(id) FROM pgtick.run WHERE status = 'running'")
    assert finish(pg, run_id).status == "cancelled"
    assert step_statuses(pg, run_id) == ["cancelled"]


def test_shutdown_is_for_the_schemas_owner(pg):
    node = pg.node()
    assert run(pg.new_role(), steps=[builtin("Shutdown")]).status == "failed"
    assert run(pg, steps=[builtin("Shutdown")]).status == "succeeded"
    assert node.wait() == 5


def test_no_password_reaches_logs_history_or_exports(pg):
    marker = "m4rker-pw"
    node = pg.node("--allow", "programs,network")
    closed = f"127.0.0.1:{pg.server.port}"  # answers, but is neither a web nor a mail server
    mail = {"serverhost": "127.0.0.1", "serverport": 1, "username": "u", "password": marker}
    steps = [
        {"command": "SELECT 1", "connection": f"{pg.dsn} password={marker}"},
        {"command": "SELECT 1", "connection": f"postgresql://u:{marker}@{closed}/x"},
        {"command": "SELECT 1", "connection": f"password={marker} oops"},
        builtin("HTTP", {"url": f"http://u:{marker}@{closed}/", "headers": {"X-Token": marker}}),
        builtin("SendMail", mail | {"serverport": pg.server.port, "toaddr": "x", "oops": 1}),
        builtin("Log", {"password": marker}),
        {"kind": "program", "command": "env", "parameters": {"env": {"PGPASSWORD": marker}}},
        {"kind": "program", "command": "echo", "parameters": [f"--password={marker}"]},
    ]
    done = run(pg, steps=[step | {"ignore_error": True} for step in steps])
    assert len(step_statuses(pg, done.id)) == len(steps)
    views = ("run", "step_run", "attempt", "change", "job_status", "_alert")
    seen = [json.dumps(pg.sql(f"SELECT to_json(v) FROM pgtick.{view} v")) for view in views]
    seen += [node.log, pg.cli("export").stdout, pg.cli("show", done.job_name).stdout]
    assert [text for text in seen if marker in text] == []


def test_a_step_that_fails_before_it_is_sent_is_on_record(live):
    done = run(live, steps=[write("a"), {"command": "COMMIT", "transaction": "atomic"}])
    assert step_statuses(live, done.id) == ["rolled_back", "failed"]
