"""Real consoles, a real browser, and the two kinds of server that they manage."""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from pgtick.console.serve import Listener
from pgtick.console.settings import ConsoleSettings, ServerSettings
from support import PGTICK, LocalServer, clean_env, require_extension, require_program
from support.processes import TRACEBACK

expect.set_options(timeout=30_000)


class Console:
    """A running console. `api` is signed in with the link's token, and `stranger` is not."""

    def __init__(self, link, stack):
        self.link = link
        self.url, _, self.token = link.partition("/?token=")
        options = {"base_url": self.url, "timeout": 60, "trust_env": False, "verify": False}
        self.stranger = stack.enter_context(httpx2.Client(**options))
        bearer = {"Authorization": f"Bearer {self.token}"}
        self.api = stack.enter_context(httpx2.Client(headers=bearer, **options))

    def get(self, path, **params):
        return self.api.get(path, params=params).raise_for_status().json()

    def add(self, name, schedule="0 3 * * *", command="SELECT 1", **options):
        job = {"name": name, "schedule": schedule, "command": command, **options}
        response = self.api.post("/api/jobs", json=job)
        assert response.status_code == 201, response.text
        return response.json()["id"]


@pytest.fixture
def new_console(sandbox):
    """`new_console(db, **marks)` serves from a thread, which starts far faster than a process."""

    def start(db, console=None, **marks):
        server = ServerSettings(dsn=db if isinstance(db, str) else db.dsn, **marks)
        listener = Listener(ConsoleSettings(port=0, **console or {}), {"main": server})
        stack.enter_context(listener.in_background())
        return Console(listener.link, stack)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def console_process(sandbox):
    """`console_process(*args, **servers)` runs the real command. Each server is a TOML table."""

    def start(*args, **servers):
        folder = Path(tempfile.mkdtemp(dir=sandbox.folder))
        (folder / "pgtick.toml").write_text(
            "".join(
                f"servers.{name}.{key} = {json.dumps(value)}\n"
                for name, table in servers.items()
                for key, value in table.items()
            )
        )
        process = subprocess.Popen(
            [PGTICK, "console", "--port", "0", *args],
            cwd=folder,
            env=clean_env(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        stack.callback(stop, process)
        return Console(process.stdout.readline().strip(), stack)

    def stop(process):
        process.terminate()
        rest, _ = process.communicate()
        assert TRACEBACK not in rest, rest
        assert "token" not in rest

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def cron_server(server):
    require_extension(server, "pg_cron")
    with LocalServer(shared_preload_libraries="pg_cron") as with_cron:
        with_cron.sql("CREATE EXTENSION pg_cron")
        yield with_cron


@pytest.fixture
def cron(cron_server, new_db):
    """The database of a real pg_cron with no jobs, as a superuser."""
    cron_server.sql("DELETE FROM cron.job; DELETE FROM cron.job_run_details")
    return replace(new_db(cron_server).admin, name="postgres")


@pytest.fixture(params=["pg", "cron"], ids=["pgtick", "pg_cron"])
def either(request):
    """Each kind of server in turn. Both have `cron.job` and its functions."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def browser():
    # Not for the session: while it runs, Playwright holds the thread's event loop.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


@pytest.fixture
def page(browser, sandbox):
    """A script's error, a breach of the content security policy or a 500 fails the test."""
    faults = []
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    page.on("response", lambda answer: answer.status == 500 and faults.append(answer.url))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def visit(new_console, page):
    """`visit(db, path, **marks)` starts a console, signs in by its link and opens a page."""

    def start(db, path="/", **marks):
        console = new_console(db, **marks)
        page.goto(console.link)
        if path != "/":
            page.goto(console.url + path)
        return console

    return start
