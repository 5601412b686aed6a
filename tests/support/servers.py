"""Servers that are cheap to make and easy to log in to."""

import atexit
import functools
import shutil

import psycopg

from pgtick.cli.server import Server, major_version
from support.waiting import wait_for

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
        self.settings |= {**SETTINGS, "unix_socket_directories": self.folder, **settings}

    @functools.cached_property
    def major(self):
        return major_version(self.binaries)

    def create_cluster(self):
        self.run(shutil.which("cp"), "-Rp", _template().data, self.data)

    def sql(self, query, params=None):
        """Run SQL as the superuser in the database `postgres`."""
        return run_sql(self.dsn(), query, params)

    def reload(self, **settings):
        """Change settings that need no restart. The server applies them a moment later."""
        self.settings |= settings
        self.write_settings()
        self.run("pg_ctl", "reload", "--pgdata", self.data)


class Replica(LocalServer):
    """A streaming replica, with its primary's settings. `with` waits until it streams.

    The primary of a synchronous replica commits nothing while the replica is down.
    """

    def __init__(self, primary, synchronous=False, **settings):
        super().__init__()
        self.primary = primary
        self.synchronous = synchronous
        self.name = f"replica_{self.port}"
        own = {
            "unix_socket_directories": self.folder,
            "primary_conninfo": primary.dsn(application_name=self.name),
            "synchronous_standby_names": "",
            "wal_retrieve_retry_interval": "100ms",
        }
        self.settings = primary.settings | own | settings

    def __enter__(self):
        super().__enter__()
        if self.synchronous:
            self.primary.reload(synchronous_standby_names=self.name)
        wanted = [("streaming", "sync" if self.synchronous else "async")]
        state = "SELECT state, sync_state FROM pg_stat_replication WHERE application_name = %s"
        wait_for(lambda: self.primary.sql(state, [self.name]) == wanted, explain=lambda: self.log)
        return self

    def create_cluster(self):
        source = ["--dbname", self.primary.dsn(), "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self.run("pg_basebackup", *source, "--pgdata", self.data)
        self.write("data/standby.signal", "")

    def catch_up(self):
        """Wait until all that the primary has committed can be read here."""
        [(position,)] = self.primary.sql("SELECT pg_current_wal_flush_lsn()")
        replayed = "SELECT WHERE pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_for(lambda: self.sql(replayed, [position]), explain=lambda: self.log)

    def promote(self):
        """Make this a primary, and wait until it accepts writes."""
        self.run("pg_ctl", "promote", "--pgdata", self.data)
