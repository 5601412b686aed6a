"""Servers that are cheap to make and easy to log in to."""

import atexit
import functools
import shutil

import psycopg

from pgtick.cli.server import Server, major_version

SETTINGS = {
    "fsync": "off",
    "max_connections": 300,
    "shared_buffers": "32MB",
    "log_line_prefix": "%m [%p] %q%u@%d %a ",
}


def run_sql(dsn, query, params=None):
    """The rows of the last statement, run in autocommit on a connection of its own."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        cursor = connection.execute(query, params)
        while cursor.nextset():
            pass
        return [] if cursor.description is None else cursor.fetchall()


@functools.cache
def _template():
    """A cluster that never starts. Copying it is several times as fast as initdb."""
    template = Server(trust=True)
    atexit.register(template.close)
    template.create_cluster()
    return template


class LocalServer(Server):
    """A server that lets every role in without a password. Its socket is in `folder`."""

    def __init__(self, **settings):
        super().__init__(trust=True)
        self.settings = {**SETTINGS, "unix_socket_directories": self.folder, **settings}

    @functools.cached_property
    def major(self):
        return major_version(self.binaries)

    def create_cluster(self):
        self.run(shutil.which("cp"), "-Rp", _template().data, self.data)

    def sql(self, query, params=None):
        """Run SQL as the superuser in the database `postgres`."""
        return run_sql(self.dsn(), query, params)
