"""Two servers under real Patroni, with etcd, on loopback."""

import json
import os
import platform
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2

from pgtick.cli.server import HOST, SUPERUSER, free_port
from support import LocalServer, require_program, wait_for

_CLUSTER = {
    "ttl": 20,  # the least that Patroni takes
    "loop_wait": 1,
    "retry_timeout": 5,
    "synchronous_mode": True,
    "postgresql": {"parameters": {"max_connections": 200, "timezone": "UTC"}},
}


@contextmanager
def _running(server, name, command):
    with (server.folder / f"{name}.log").open("wb") as log:
        process = server.spawn(command, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Member(LocalServer):
    """Patroni makes and starts the cluster. The base class gives a folder, and clears it away."""

    def __init__(self, etcd_port):
        super().__init__()
        self._etcd_port, self._api_port = etcd_port, free_port()
        self.log_file = self.folder / "patroni.log"  # the server writes there too

    def start(self):
        address, api = f"{HOST}:{self.port}", f"{HOST}:{self._api_port}"
        config = {
            "scope": "chaos",
            "name": f"member{self.port}",
            "restapi": {"listen": api, "connect_address": api},
            "etcd3": {"host": f"{HOST}:{self._etcd_port}"},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": _CLUSTER,
                "initdb": [{"encoding": "UTF8"}, {"auth": "trust"}, "no-sync"],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self.data),
                "bin_dir": str(self.binaries),
                "pgpass": str(self.folder / "pgpass"),
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": str(self.folder), "log_timezone": "UTC"},
                "authentication": {
                    "superuser": {"username": SUPERUSER},
                    "replication": {"username": "replicator"},
                },
            },
        }
        command = [require_program("patroni"), self.write("patroni.yml", json.dumps(config))]
        self._stack = ExitStack()
        self._patroni = self._stack.enter_context(_running(self, "patroni", command))

    def await_role(self, role):
        def has_role():
            assert self._patroni.poll() is None, self.log
            with suppress(httpx2.TransportError):
                url = f"http://{HOST}:{self._api_port}/{role}"
                return httpx2.get(url, trust_env=False).status_code == 200

        wait_for(has_role, 120, lambda: f"{role}:\n{self.log}")

    def lose_power(self):
        """Nobody hands the leader's key over, so the other member has to wait for it to expire."""
        self._stack.close()
        os.kill(int((self.data / "postmaster.pid").read_text().split()[0]), signal.SIGQUIT)

    def close(self):
        self._stack.close()
        super().close()


@contextmanager
def patroni_pair():
    """Gives the primary and its synchronous standby."""
    client_port = free_port()
    client, peer = f"http://{HOST}:{client_port}", f"http://{HOST}:{free_port()}"
    etcd = [shutil.which("env")]
    if platform.machine() == "aarch64":
        etcd.append("ETCD_UNSUPPORTED_ARCH=arm64")  # needed before etcd 3.5
    etcd += [require_program("etcd"), "--name=only", f"--initial-cluster=only={peer}"]
    etcd += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    with ExitStack() as stack:
        home = LocalServer()  # only for its folder and account
        stack.callback(home.close)
        stack.enter_context(_running(home, "etcd", etcd))
        primary = stack.enter_context(Member(client_port))
        primary.await_role("primary")
        standby = stack.enter_context(Member(client_port))
        standby.await_role("synchronous")
        yield primary, standby
