"""The real `pgtick` command, run to its end or kept running as a node."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from support.waiting import wait_for

PGTICK = str(Path(sys.executable).with_name("pgtick"))
TRACEBACK = "Traceback (most recent call last)"


def clean_env(extra=None):
    """Our environment without the developer's own PG* settings. None unsets a variable."""
    env = {
        name: value
        for name, value in os.environ.items()
        if name == "PGTICK_PG_BIN" or not name.startswith(("PG", "FORCE_COLOR"))
    }
    env |= {"COLUMNS": "200", **(extra or {})}
    return {name: str(value) for name, value in env.items() if value is not None}


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def run_pgtick(*args, input=None, env=None, check=True, cwd=None):
    """Run `pgtick` in an empty folder. A traceback fails the test even without `check`."""
    __tracebackhide__ = True
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [PGTICK, *map(str, args)],
            input=input or "",
            env=clean_env(env),
            cwd=cwd or empty,
            capture_output=True,
            text=True,
        )
    if (check and done.returncode != 0) or TRACEBACK in done.stderr:
        raise AssertionError(f"{done.args} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return Result(done.args, done.returncode, done.stdout, done.stderr)


class Node:
    """A `pgtick run` process. `prefix` is a command that wraps it, such as faketime."""

    def __init__(self, name, args, env, log_file, cwd, prefix=()):
        self.name = name
        self._log_file = log_file
        with log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, PGTICK, "run", "--name", name, *map(str, args)],
                env=clean_env(env),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    @property
    def alive(self):
        return self.process.poll() is None

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=20):
        """Wait for the process to end, and return its exit status."""
        wait_for(lambda: not self.alive, timeout, lambda: f"{self.name} to exit\n{self.log}")
        return self.process.returncode

    def wait_for_log(self, text, timeout=20):
        wait_for(lambda: text in self.log, timeout, lambda: f"{text!r} in this log:\n{self.log}")

    def stop(self, timeout=20):
        """Send SIGTERM and return the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()

    def close(self):
        """End the node in whatever state a test left it, giving it a chance to stop programs."""
        for number, patience in ((signal.SIGTERM, 0.5), (signal.SIGTERM, 2), (signal.SIGKILL, 20)):
            if not self.alive:
                return
            # The whole group, which is the node's own, so as to reach it behind a prefix.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.pid, signal.SIGCONT)
                os.killpg(self.pid, number)
                self.process.wait(patience)
