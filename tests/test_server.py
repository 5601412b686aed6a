"""The throwaway server, with the defaults that `pgtick demo` uses."""

import stat
import subprocess
import sys
from pathlib import Path

import psutil
import psycopg
import pytest

from pgtick.cli.server import Server, ServerError, find_binaries
from support import wait_for
from support.servers import run_sql


def postmaster(data):
    return psutil.Process(int((data / "postmaster.pid").read_text().split()[0]))


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_is_closed_to_other_users_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("PGDATA", "/no/such/folder")
    awkward = r"it's a \ # test"
    with Server({"demo.note": awkward}) as server:
        process = postmaster(server.data)
        assert run_sql(server.url, "SHOW demo.note") == [(awkward,)]
        assert run_sql(
            server.dsn(),
            "SELECT DISTINCT auth_method, current_setting('listen_addresses'),"
            " current_setting('unix_socket_directories') FROM pg_hba_file_rules",
        ) == [("scram-sha-256", "127.0.0.1", "")]
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(server.dsn(password="wrong"))
        assert stat.S_IMODE(server.folder.stat().st_mode) == 0o700
        assert {path.name for path in server.folder.iterdir()} == {"data", "server.log"}
        assert process.uids().real != 0
        assert server.password not in " ".join(process.cmdline()) + server.log
    assert not server.folder.exists()
    wait_for(lambda: ended(process))


def test_it_goes_away_when_its_parent_is_killed():
    script = "from pgtick.cli.server import Server\nwith Server() as s: print(s.data); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], text=True, **pipes) as parent:
        data = Path(parent.stdout.readline().strip())
        process = postmaster(data)
        parent.kill()
    wait_for(lambda: ended(process) and not data.parent.exists())


def test_a_failed_start_gives_the_reason_and_leaves_nothing():
    server = Server({"work_mem": "plenty"})
    with pytest.raises(ServerError, match=r"work_mem.*plenty"), server:
        pass
    assert not server.folder.exists()


def test_chosen_binaries_are_used_or_refused(monkeypatch, tmp_path):
    (tmp_path / "bin").symlink_to(find_binaries())
    monkeypatch.setenv("PGTICK_PG_BIN", str(tmp_path / "bin"))
    assert find_binaries() == tmp_path / "bin"
    monkeypatch.setenv("PGTICK_PG_BIN", str(tmp_path))
    with pytest.raises(ServerError, match=r"PGTICK_PG_BIN is .* holds no PostgreSQL server"):
        find_binaries()
