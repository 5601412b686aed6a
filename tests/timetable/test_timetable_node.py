"""A node started by `pgtick timetable`: its flags and REST routes."""

import json

import httpx2
import psutil
import pytest

from pgtick.cli.server import HOST, free_port
from support import wait_for

TOKEN = "a-token-for-the-test"
# The fixture starts `pgtick run --name NAME ...`.
AS_TIMETABLE = ("sh", "-c", 'name=$3; shift 3; exec "$0" timetable -c "$name" "$@"')


@pytest.fixture
def port():
    return free_port()


def call(port, path, token=None, method="GET"):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    answer = httpx2.request(method, f"http://{HOST}:{port}{path}", headers=headers, trust_env=False)
    return answer.status_code, answer.text


def test_rest_routes(pg, port):
    pg.sql("SELECT timetable.add_job('slow', NULL, 'SELECT pg_sleep(60)', job_live => false)")
    pg.sql("SELECT timetable.add_job('away', NULL, 'SELECT 1', job_client_name => 'other')")
    env = {"PGTT_RESTPORT": port, "PGTT_RESTTOKEN": TOKEN}
    node = pg.node(prefix=AS_TIMETABLE, env=env)
    wait_for(lambda: call(port, "/readiness")[0] == 200)
    assert call(port, "/liveness")[0] == 200

    for path, token, method, status, reason in [
        ("/startchain?id=1", None, "GET", 401, "Bearer"),
        ("/stopchain?id=1", "wrong", "POST", 401, "Bearer"),
        ("/startchain?id=1", TOKEN, "HEAD", 405, ""),
        ("/startchain", TOKEN, "GET", 400, "chain's number"),
        ("/startchain?id=1;2", TOKEN, "GET", 400, "chain's number"),
        ("/startchain?id=99", TOKEN, "GET", 400, "does not exist"),
        ("/startchain?id=2", TOKEN, "GET", 400, 'only on "other"'),
        ("/stopchain?id=1", TOKEN, "GET", 400, "not running"),
    ]:
        answer = call(port, path, token, method)
        assert answer[0] == status
        assert reason in answer[1]
    runs = "SELECT count(*) FROM pgtick.run WHERE job_id = 1"
    assert pg.one(runs) == 0

    assert call(port, "/startchain?id=1", TOKEN)[0] == 200
    assert pg.one(runs) == 1  # it is stored before the answer, so it cannot be lost
    pg.wait("SELECT count(*) FROM timetable.active_chain")
    assert call(port, "/stopchain?id=1", TOKEN, "POST")[0] == 200
    pg.wait("SELECT status = 'cancelled' FROM pgtick.run WHERE job_id = 1")
    assert TOKEN not in node.log


def test_without_a_token_nothing_starts_and_only_loopback_is_served(pg, port):
    node = pg.node("--rest-port", port, prefix=AS_TIMETABLE)
    sockets = wait_for(
        lambda: [s for s in psutil.Process(node.pid).net_connections() if s.status == "LISTEN"]
    )
    assert [tuple(each.laddr) for each in sockets] == [("127.0.0.1", port)]
    status, reason = call(port, "/startchain?id=1", "anything")
    assert status == 403
    assert "PGTT_RESTTOKEN" in reason


def test_a_config_file_sets_up_the_node(db, tmp_path):
    (tmp_path / "chains.yaml").write_text(
        """chains:
        - {name: c, schedule: '@every 1d', live: true, tasks: [{command: SELECT pg_sleep(60)}]}
        """
    )
    (tmp_path / "config.yaml").write_text(
        "clientname: overruled\n"
        "no-program-tasks: true\n"
        "start: {file: chains.yaml, upgrade: true}\n"
        "resource: {cron-workers: 3, task-timeout: 200}\n"
        "logging: {log-file: node.log, log-file-rotate: true}\n"
    )
    args = "--config", "config.yaml", "--allow", "programs,network"
    node = db.node(*args, prefix=AS_TIMETABLE, cwd=tmp_path)
    assert db.sql("SELECT name, max_running, allow FROM pgtick.node") == [
        (node.name, 19, ["network"])
    ]
    assert db.sql("SELECT DISTINCT client_pid, client_name FROM timetable.active_session") == [
        (node.pid, node.name)
    ]
    assert "time" in db.wait("SELECT output FROM timetable.execution_log WHERE returncode = -1")
    lines = (tmp_path / "node.log").read_text().splitlines()
    assert any(node.name in json.loads(line)["message"] for line in lines)


def test_shutdown_exits_with_5(pg):
    node = pg.node(prefix=AS_TIMETABLE)
    pg.sql("SELECT timetable.add_job('stop', '@every 1 day', 'Shutdown', job_kind => 'BUILTIN')")
    assert node.wait() == 5
