"""A test's own databases, roles and nodes on a shared server."""

import secrets
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from pgtick.cli.server import SUPERUSER
from support.processes import TRACEBACK, Node, run_pgtick
from support.servers import LocalServer, run_sql
from support.waiting import wait_for


def unique(prefix):
    return f"{prefix}_{secrets.token_hex(4)}"


class Sandbox(ExitStack):
    """Owns what one test makes, and removes it in reverse order."""

    def __init__(self):
        super().__init__()
        self.nodes = []
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pgtick-test-")))
        self.callback(self._refuse_tracebacks)

    def database(self, server, name=None, owner=None):
        """A new, empty database. By default its owner is a new role with no special rights."""
        if owner is None:
            owner = unique("owner")
            server.sql(SQL("CREATE ROLE {} LOGIN").format(Identifier(owner)))
        name = name or unique("db")
        server.sql(SQL("CREATE DATABASE {} OWNER {}").format(Identifier(name), Identifier(owner)))
        self.callback(self._drop, server, name)
        database = Database(self, server, name, owner, role=owner)
        if server.major < 15:
            # As later versions have it, so that tests see the same rights everywhere.
            database.admin.sql(
                "ALTER SCHEMA public OWNER TO pg_database_owner;"
                "REVOKE CREATE ON SCHEMA public FROM PUBLIC"
            )
        return database

    def start_node(self, name, args, env, cwd=None, prefix=()):
        log_file = self.folder / f"node-{len(self.nodes)}.log"
        node = Node(name, args, env, log_file, cwd or tempfile.mkdtemp(dir=self.folder), prefix)
        self.nodes.append(node)
        self.callback(node.close)
        return node

    def logs(self):
        return "".join(f"\n--- log of {node.name} ---\n{node.log}" for node in self.nodes)

    def _drop(self, server, name):
        # This only saves space, and the test may have stopped the server.
        with suppress(psycopg.Error):
            server.sql(SQL("DROP DATABASE {} WITH (FORCE)").format(Identifier(name)))

    def _refuse_tracebacks(self):
        logs = self.logs()
        print(logs, end="")  # pytest shows it if the test failed.
        if TRACEBACK in logs:
            raise AssertionError(f"a node logged a traceback:{logs}")


@dataclass
class Database:
    """One database, as seen by one role."""

    sandbox: Sandbox
    server: LocalServer
    name: str
    owner: str
    role: str

    @property
    def dsn(self):
        return self.server.dsn(self.name, self.role)

    @property
    def admin(self):
        return replace(self, role=SUPERUSER)

    def on(self, server):
        """The same database and role on another server, such as a replica."""
        return replace(self, server=server)

    def sql(self, query, params=None):
        """The rows of the last statement. Each call has a new session, in autocommit."""
        return run_sql(self.dsn, query, params)

    def one(self, query, params=None):
        rows = self.sql(query, params)
        return rows[0][0] if rows else None

    def connect(self, **options):
        connection = psycopg.connect(self.dsn, **options)
        self.sandbox.callback(connection.close)
        return connection

    def wait(self, query, params=None, timeout=20):
        """Poll until the query's first value is truthy, and return it. Outlasts a restart."""
        __tracebackhide__ = True
        last = None

        def answer():
            nonlocal last
            try:
                last = self.one(query, params)
            except psycopg.OperationalError as error:
                last = error
                return None
            return last

        def explain():
            return f"{query}\nwith {params!r} last gave {last!r}{self.sandbox.logs()}"

        return wait_for(answer, timeout, explain)

    def new_role(self, prefix="alice", login=True, grant_cron=True):
        """This database as a new role, of which the database's owner is a member."""
        name = unique(prefix)
        role = Identifier(name)
        self.admin.sql(SQL("CREATE ROLE {} LOGIN" if login else "CREATE ROLE {}").format(role))
        self.admin.sql(SQL("GRANT {} TO {}").format(role, Identifier(self.owner)))
        if grant_cron and self.admin.one("SELECT to_regnamespace('cron')"):
            self.admin.sql(SQL("GRANT USAGE ON SCHEMA cron TO {}").format(role))
        return replace(self, role=name)

    def new_database(self, name=None):
        """Another empty database on this server, with the same owner."""
        return self.sandbox.database(self.server, name, self.owner)

    def install(self):
        """Install pgtick as this role, and return this database."""
        from pgtick.store.install import install

        with psycopg.connect(self.dsn, autocommit=True) as connection:
            install(connection)
        return self

    def cli(self, *args, env=None, **options):
        __tracebackhide__ = True
        return run_pgtick(*args, env={"PGTICK_DSN": self.dsn, **(env or {})}, **options)

    def node(self, *args, env=None, dsn=None, wait=True, name=None, cwd=None, prefix=()):
        """Start `pgtick run`, and by default wait until it has registered."""
        __tracebackhide__ = True
        env = {"PGTICK_DSN": dsn or self.dsn, **(env or {})}
        node = self.sandbox.start_node(name or unique("node"), args, env, cwd, prefix)
        if wait:
            wait_for(lambda: self._lists(node), 60, lambda: f"{node.name} to start\n{node.log}")
        return node

    def _lists(self, node):
        assert node.alive, f"{node.name} exited with {node.process.returncode}:\n{node.log}"
        # The node may still be installing the schema.
        with suppress(psycopg.errors.UndefinedTable):
            return self.admin.one("SELECT true FROM pgtick.node WHERE name = %s", [node.name])
