"""Runs one step at a time, on the event loop that a node uses."""

import asyncio
import time

import psycopg
import pytest
import uvloop

from pgtick.steps import credentials
from pgtick.steps.builtins import run_builtin
from pgtick.steps.context import Host, StepContext, StepError
from pgtick.steps.program import run_program
from support.tls import Certificate

EVERYTHING = frozenset({"programs", "files", "network"})


class Steps:
    """Steps of the role alice, who may do everything until a test says otherwise."""

    def __init__(self, folder):
        self.folder = folder
        self.dsn = None
        self.host = {"allow": EVERYTHING, "folders": (folder,)}
        self.settings = {
            "owner": "alice",
            "is_admin": False,
            "grants": EVERYTHING,
            "facts": {"run_id": 7, "job_name": "nightly"},
            "connect": lambda: psycopg.AsyncConnection.connect(self.dsn, autocommit=True),
            "shutdown": lambda: pytest.fail("the node was shut down"),
        }

    @property
    def context(self):
        return StepContext(host=Host(**self.host), **self.settings)

    def start(self, command, parameter=None):
        """A command that starts with a capital is a built-in; any other is a program."""
        run = run_builtin if command[0].isupper() else run_program
        return run(command, parameter, self.context)

    def run(self, command, parameter=None):
        return uvloop.run(self.start(command, parameter))

    def fails(self, command, parameter, match):
        with pytest.raises(StepError, match=match) as caught:
            self.run(command, parameter)
        return caught.value

    def cancel(self, command, parameter, when):
        """Cancel a step once `when()` holds, and wait for it to clean up."""

        async def scenario():
            task = asyncio.create_task(self.start(command, parameter))
            deadline = time.monotonic() + 30
            while not when():
                assert not task.done(), task.result()
                assert time.monotonic() < deadline
                await asyncio.sleep(0.01)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

        uvloop.run(scenario())

    def listing(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*"))


@pytest.fixture
def steps(tmp_path):
    (tmp_path / "files").mkdir()
    return Steps(tmp_path / "files")


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def trusted(certificate, monkeypatch):
    """The certificate, which steps now trust."""
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.file))
    credentials.tls_context.cache_clear()
    yield certificate
    credentials.tls_context.cache_clear()


@pytest.fixture
def far_away(monkeypatch):
    """Makes steps treat the tests' own servers as if they were across a network."""
    monkeypatch.setattr(credentials, "is_loopback", lambda host: False)
