"""Health checks, metrics, the dead-man ping and logs."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx2
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pgtick.cli.server import free_port
from pgtick.engine.upkeep.settings import parse_address
from pgtick.engine.upkeep.web import MAX_CONNECTIONS, MAX_HEAD_BYTES
from support import require_program, wait_for

RULES = Path(__file__).parents[2] / "deploy" / "prometheus-rules.yml"


def get(port, path):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=20)
    except httpx2.ConnectError:
        return httpx2.Response(599)


def wait_for_status(port, path, status):
    wait_for(lambda: get(port, path).status_code == status, 30)


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def promtool(*args, input=None):
    command = [require_program("promtool"), *args]
    result = subprocess.run(command, input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_metrics_count_runs_in_a_fixed_set_of_series(pg, web, channels):
    port = free_port()
    pg.node("--listen", port, env=channels(ops={"webhook": web.url}))
    pg.wait("SELECT true FROM pgtick.alert_channel")
    before = wait_for(
        lambda: "pending_alerts{" in (text := get(port, "/metrics").text) and samples(text)
    )
    pg.sql(
        "SELECT pgtick.schedule('private' || n, NULL, 'SELECT 1/' || n)"
        " FROM generate_series(0, 9) AS n"
    )
    pg.sql("SELECT pgtick.run_now(name) FROM pgtick.job")
    expected = {
        ("pgtick_attempts_total", "succeeded"): 9,
        ("pgtick_attempts_total", "failed"): 1,
        ("pgtick_attempt_duration_seconds_count",): 10,
        ("pgtick_incidents", "failure"): 1,
        ("pgtick_live_nodes",): 1,
        ("pgtick_waiting_runs",): 0,
    }
    wait_for(lambda: expected.items() <= samples(get(port, "/metrics").text).items())

    text = get(port, "/metrics").text
    assert samples(text).keys() == before.keys()
    assert "private" not in text and "SELECT" not in text
    promtool("check", "metrics", input=text)
    promtool("check", "rules", str(RULES))
    assert set(re.findall(r"pgtick_\w+", RULES.read_text())) <= {key[0] for key in before}


def test_health_and_pings_follow_the_database(new_server, new_db, web):
    server, port = new_server(), free_port()
    pg = new_db(server).install()
    pg.node("--listen", port, "--ping-url", f"{web.url}/ping", env={"PGTICK_PING_EVERY": "1"})
    wait_for_status(port, "/readiness", 200)
    wait_for(lambda: web.requests)

    server.stop("fast")
    wait_for_status(port, "/readiness", 503)
    assert get(port, "/liveness").status_code == 200
    wait_for(lambda: samples(get(port, "/metrics").text)["pgtick_database_up",] == 0)
    pings = len(web.requests)
    assert samples(get(port, "/metrics").text)["pgtick_ready",] == 0  # It waits for the database.
    assert len(web.requests) == pings

    server.start()
    wait_for_status(port, "/readiness", 200)
    wait_for(lambda: len(web.requests) > pings)


def test_the_server_stays_on_loopback_and_outlasts_bad_clients(pg):
    port = free_port()
    node = pg.node("--listen", port)
    wait_for_status(port, "/liveness", 200)
    sockets = psutil.Process(node.pid).net_connections()
    assert {s.laddr for s in sockets if s.status == "LISTEN"} == {("127.0.0.1", port)}

    for request in (b"\xff\0\r\n\r\n", b"GET /" + b"x" * MAX_HEAD_BYTES * 2):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(request)
            assert client.recv(12) == b"HTTP/1.1 400"
    with ExitStack() as silent:
        for _ in range(MAX_CONNECTIONS + 10):
            silent.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert get(port, "/liveness?x=1").text == "alive\n"
    assert get(port, "/other").status_code == 404

    second = pg.cli("run", "--listen", port, check=False)
    assert second.returncode == 1
    assert f"cannot listen on {port}: Address already in use" in second.stderr


@pytest.mark.parametrize(
    ("text", "host"),
    [("80", "127.0.0.1"), (":80", "127.0.0.1"), ("0.0.0.0:80", "0.0.0.0"), ("[::]:80", "::")],
)
def test_addresses(text, host):
    assert parse_address(text) == (host, 80)


@pytest.mark.parametrize("text", ["", "host", "0", "65536", "::1:80", "http://host:80"])
def test_bad_addresses(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        parse_address(text)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_users_text_cannot_forge_a_log_entry(pg, log_format):
    node = pg.node("--log-format", log_format)
    command = r"DO $$ BEGIN RAISE '%', E'boom\nforged\rforged\x1b[2J\u2028forged'; END $$"
    pg.sql("SELECT pgtick.schedule(E'a\\nforged', NULL, %s)", [command])
    pg.sql("SELECT pgtick.run_now(name) FROM pgtick.job")
    node.wait_for_log("boom")
    node.stop()
    assert "\x1b" not in node.log
    for line in node.log.splitlines():
        if log_format == "json":
            assert json.loads(line).keys() >= {"time", "level", "logger", "message"}
        else:
            assert re.match(r"\d{4}-\d\d-\d\d \S+ [A-Z]+ ", line)
