"""A real PgBouncer in front of a test server."""

import socket
import subprocess

from pgtick.cli.server import HOST, free_port
from support.programs import require_program
from support.waiting import wait_for


class PgBouncer:
    """Pools every database of `server` in `mode`, and lets each of its roles in."""

    def __init__(self, server, mode="session", **settings):
        self.program = require_program("pgbouncer")
        self.server = server
        self.port = free_port()
        self._log_file = server.folder / f"pgbouncer-{self.port}.log"
        self.settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": mode,
            "default_pool_size": 100,
            "max_client_conn": 300,
            # It looks roles up as the superuser, so they can be made after it starts.
            "auth_type": "trust",
            "auth_user": "postgres",
            "auth_query": "SELECT usename, '' FROM pg_user WHERE usename = $1",
            "auth_file": server.write(f"pgbouncer-{self.port}.users", '"postgres" ""\n'),
            **settings,
        }

    def __enter__(self):
        lines = ["[databases]", f"* = host={HOST} port={self.server.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in self.settings.items()]
        config = self.server.write(f"pgbouncer-{self.port}.ini", "\n".join([*lines, ""]))
        with self._log_file.open("wb") as log:
            self.process = self.server.spawn(
                [self.program, config], stdout=log, stderr=subprocess.STDOUT
            )
        try:
            wait_for(self._listens, explain=lambda: self.log)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    def dsn(self, db):
        """The connection string of a `db`, through the pooler."""
        return self.server.dsn(db.name, db.role, port=self.port)

    def close(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        assert self.process.poll() is None, f"PgBouncer exited:\n{self.log}"
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
