"""Gives scenarios their servers and sizes, and takes the servers away afterwards."""

import time
from contextlib import ExitStack, contextmanager
from statistics import median

import psycopg

from bench import ledger
from pgtick.cli.server import HOST
from support import LocalServer, Sandbox, servers

PATIENCE = 300
"""Seconds after which a wait is given up."""


class DurableServer(LocalServer):
    """A test server with PostgreSQL's own defaults in place of the tests' short cuts."""

    def __init__(self, **settings):
        super().__init__()
        kept = {name: v for name, v in self.settings.items() if name not in servers.SETTINGS}
        self.settings = kept | settings


class Rig:
    def __init__(self, scale, repeats):
        self.scale = scale
        self.repeats = repeats
        self._known = {}
        self._scopes = []

    def size(self, full, least=1):
        return max(round(full * self.scale), least)

    def median(self, measure):
        return median(measure() for _ in range(self.repeats))

    def shared(self, measure):
        """`measure(rig)`, on servers of its own, just once however many scenarios ask for it."""
        if measure not in self._known:
            with self.scope():
                self._known[measure] = measure(self)
        return self._known[measure]

    @contextmanager
    def scope(self):
        """Servers that are started inside it end with it."""
        with ExitStack() as stack:
            self._scopes.append(stack)
            stack.callback(self._scopes.pop)
            yield

    def enter(self, context):
        return self._scopes[-1].enter_context(context)

    def plain(self, **settings):
        """A database with a ledger, on a new server."""
        server = self.enter(DurableServer(**settings))
        db = self.enter(Sandbox()).database(server, "app")
        db.sql(ledger.TABLE)
        return db

    def pgtick(self, **settings):
        return self.plain(**settings).install()

    def pg_cron(self, shared_preload_libraries=None, **settings):
        libraries = ",".join(filter(None, ["pg_cron", shared_preload_libraries]))
        settings |= {"cron.database_name": "app", "cron.host": HOST}
        db = self.plain(shared_preload_libraries=libraries, **settings)
        db.admin.sql(f"CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO {db.owner}")
        return db


def poll(db, query, params=None, every=0.25, patience=PATIENCE):
    """Wait until a query's first value is truthy. It keeps one session, so as to disturb little."""
    deadline = time.monotonic() + patience
    with psycopg.connect(db.dsn, autocommit=True) as connection:
        while not (row := connection.execute(query, params).fetchone()) or not row[0]:
            for node in db.sandbox.nodes[-1:]:
                ledger.require(node.alive, f"the node exited: {node.log[-300:]}")
            ledger.require(time.monotonic() < deadline, f"no result in {patience} s from {query}")
            time.sleep(every)
    return row[0]


def sleep_until(instant):
    """The servers are on this machine, so their clock is ours."""
    time.sleep(max(instant - time.time(), 0))
