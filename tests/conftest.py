"""Fixtures for every test. docs/development.md describes them."""

import os
import signal
from contextlib import ExitStack

import pytest

from support import LocalServer, PgBouncer, Proxy, Replica, Sandbox

# A developer's own libpq and pgtick settings must not steer the tests.
for name in [name for name in os.environ if name.startswith("PG") and name != "PGTICK_PG_BIN"]:
    del os.environ[name]

# A shell ignores Ctrl-C for what it starts in the background, and commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server():
    """The server that tests share. A test that restarts or reconfigures one uses `new_server`."""
    with LocalServer() as shared:
        yield shared


@pytest.fixture
def _servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def sandbox(_servers):
    """Ends the test's nodes and connections, before its servers go."""
    with Sandbox() as box:
        yield box


@pytest.fixture
def new_server(_servers):
    """`new_server(**settings)` starts a server for this test alone."""
    return lambda **settings: _servers.enter_context(LocalServer(**settings))


@pytest.fixture
def new_replica(_servers):
    """`new_replica(primary, synchronous=False)` starts a streaming replica of a `new_server`."""
    return lambda *args, **options: _servers.enter_context(Replica(*args, **options))


@pytest.fixture
def new_proxy(_servers):
    """`new_proxy(server)` gives a proxy that can cut and hold connections to that server."""
    return lambda server: _servers.enter_context(Proxy(server))


@pytest.fixture
def new_pgbouncer(_servers):
    """`new_pgbouncer(server, "session" or "transaction", **settings)` starts PgBouncer."""
    return lambda *args, **settings: _servers.enter_context(PgBouncer(*args, **settings))


@pytest.fixture
def new_db(sandbox):
    """`new_db(server, name=None)` gives a `db` on any server; `.install()` makes it a `pg`."""
    return sandbox.database


@pytest.fixture
def db(server, new_db):
    """An empty database, owned by an ordinary role."""
    return new_db(server)


@pytest.fixture
def pg(db):
    """A database in which its owner has installed pgtick."""
    return db.install()
