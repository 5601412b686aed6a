import asyncio
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime

import psutil
import pytest
import uvloop

from pgtick.steps import child
from pgtick.steps.context import OUTPUT_LIMIT, Secret
from support import wait_for


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pids_in(path):
    return path.read_text().split() if path.exists() else []


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(child, "GRACE", 0.5)
    monkeypatch.setattr(child, "LINGER", 0.2)


def test_arguments_reach_the_program_untouched(steps):
    result = steps.run("printf", ["[%s]", "a b", "$HOME;*", "", 2**63 + 1, "é"])
    assert result.output == "[a b][$HOME;*][][9223372036854775809][é]"
    assert result.exit_status == 0


def test_failure_keeps_status_and_both_streams(steps):
    error = steps.fails("sh", ["-c", "echo out; echo bad >&2; exit 3"], "status 3: bad$")
    assert (error.exit_status, error.output) == (3, "out\nbad")


def test_death_by_signal(steps):
    assert steps.fails("sh", ["-c", "kill -9 $$"], "signal 9").exit_status == 137


@pytest.mark.parametrize(
    ("command", "parameter", "message"),
    [
        ("no-such-program", None, 'cannot run "no-such-program": No such file'),
        ("echo hello", None, "there is no shell"),
        ("echo", "hello", "must be a JSON array"),
        ("echo", [["nested"]], "args.0"),
        ("echo", [None], "args.0"),
        ("echo", ["a\0b"], "NUL"),
        ("echo", {"arguments": []}, "arguments: unknown key"),
        ("echo", {"env": {"A=B": "c"}}, "env"),
        ("echo", {"cwd": "no-such-folder"}, "no-such-folder"),
    ],
)
def test_bad_invocations_name_the_cause(steps, command, parameter, message):
    steps.fails(command, parameter, message)


def test_stdin_is_empty_unless_given(steps):
    assert steps.run("cat").output == ""
    assert steps.run("wc", {"args": ["-c"], "stdin": "x" * 300_000}).output == "300000"


def test_cwd_and_path(steps):
    script = steps.folder / "where"
    script.write_text("#!/bin/sh\npwd -P\n")
    script.chmod(0o755)
    result = steps.run("where", {"cwd": str(steps.folder), "env": {"PATH": str(steps.folder)}})
    assert result.output == str(steps.folder.resolve())


def test_environment_is_clean(steps, monkeypatch):
    for name in ("PGPASSWORD", "PGTICK_DSN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "marker")
    steps.settings["facts"]["scheduled_at"] = datetime(2030, 1, 2, tzinfo=UTC)
    output = steps.run("env", {"env": {"MINE": "yes"}}).output
    assert "marker" not in output
    assert "\nPATH=" in f"\n{output}"
    assert {"MINE=yes", "PGTICK_RUN_ID=7", "PGTICK_SCHEDULED_AT=2030-01-02T00:00:00+00:00"} <= {
        *output.splitlines()
    }


def test_passwords_reach_the_program_but_not_its_output(steps):
    steps.host["secrets"] = {"db": Secret(roles=("alice",), value="marker-one")}
    parameter = {
        "args": ["-c", 'echo "${#A} $A $PGPASSWORD $1"; exit 1', "sh", "--token=marker-three"],
        "env": {"A": {"secret": "db"}, "PGPASSWORD": "marker-two"},
    }
    error = steps.fails("sh", parameter, "status 1")
    assert error.output == "10 ******** ******** --token=********"
    assert "marker" not in str(error)


def test_a_flood_keeps_both_ends_in_flat_memory(steps):
    tracemalloc.start()
    result = steps.run("sh", ["-c", "echo first; head -c 50000000 /dev/zero; echo last"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.output.startswith("first")
    assert result.output.endswith("last")
    assert "50000011 bytes" in result.output
    assert len(result.output) <= OUTPUT_LIMIT
    assert "\0" not in result.output
    assert peak < 5_000_000


def test_a_cut_leaves_no_piece_of_a_password(steps):
    script = 'yes "$A_TOKEN" | head -n 9000'
    output = steps.run("sh", {"args": ["-c", script], "env": {"A_TOKEN": "Z" * 22}}).output
    assert "cut" in output
    assert "Z" not in output


def test_a_grandchild_holding_the_pipe_does_not_hang_the_step(steps):
    pid, note = steps.run("sh", ["-c", "sleep 600 & echo $!"]).output.splitlines()
    assert "left running" in note
    wait_for(lambda: gone(pid))


def test_cancel_asks_first(steps, monkeypatch):
    monkeypatch.setattr(child, "GRACE", 30)
    # More than a pipe holds: it is ready only once the step has started it and reads its output.
    started = "head -c 200000 /dev/zero; : > ready"
    script = f"trap ': > asked; exit' TERM; {started}; while :; do sleep 0.05; done"
    parameter = {"args": ["-c", script], "cwd": str(steps.folder)}
    steps.cancel("sh", parameter, when=(steps.folder / "ready").exists)
    assert steps.listing() == ["asked", "ready"]


def test_cancel_kills_a_group_that_ignores_term(steps):
    pids = steps.folder / "pids"
    script = f"trap '' TERM; sleep 600 & echo $$ $! > {pids}; wait"
    steps.cancel("sh", ["-c", script], when=lambda: pids_in(pids))
    wait_for(lambda: all(map(gone, pids_in(pids))))


def test_cancel_at_any_moment_leaks_nothing(steps):
    async def scenario():
        await steps.start("true")
        me = psutil.Process()
        before = me.num_fds(), me.children()
        for delay in range(20):
            task = asyncio.create_task(steps.start("sleep", {"args": ["600"], "stdin": "x"}))
            await asyncio.sleep(delay / 4000)
            while not task.done():
                task.cancel()
                await asyncio.sleep(0)
        assert me.num_fds() <= before[0]
        assert me.children() == before[1]

    uvloop.run(scenario())


NODE = """
import asyncio, sys
from pgtick.steps.context import Host, StepContext
from pgtick.steps.program import run_program
context = StepContext(host=Host(allow={"programs"}), owner="a", is_admin=True, grants=set(),
                      facts={}, connect=None, shutdown=None)
async def main():
    await asyncio.gather(*(run_program("sh", ["-c", sys.argv[1]], context) for _ in range(2)))
asyncio.run(main())
"""


def test_programs_do_not_outlive_a_killed_node(steps):
    pids = steps.folder / "pids"
    script = f"sleep 0.3; sleep 600 & echo $$ $! >> {pids}; wait"
    with subprocess.Popen([sys.executable, "-c", NODE, script]) as node:
        try:
            wait_for(lambda: len(pids_in(pids)) == 4)
        finally:
            node.kill()
    wait_for(lambda: all(map(gone, pids_in(pids))))
