"""A primary, its synchronous replica, and nodes that each reach it through their own proxy."""

import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass

from support import LocalServer, Node, Proxy, Replica, Sandbox, wait_for

NODE_OPTIONS = ("--allow", "programs,network", "--grace", "0.2", "--max-running", "12")


@dataclass
class Member:
    proxy: Proxy
    node: Node
    absent_until: float | None = None  # frozen or cut off


class Cluster(ExitStack):
    def __init__(self, nodes=3):
        super().__init__()
        self._size = nodes

    def __enter__(self):
        with ExitStack() as stack:
            self._servers = stack.enter_context(ExitStack())
            primary = self._servers.enter_context(LocalServer(wal_keep_size="512MB"))
            self.replica = self._servers.enter_context(Replica(primary, synchronous=True))
            proxies = [stack.enter_context(Proxy(primary)) for _ in range(self._size)]
            self.pg = stack.enter_context(Sandbox()).database(primary).install()
            self.members = [Member(proxy, self._start_node(proxy)) for proxy in proxies]
            self.await_nodes()
            self.push(stack.pop_all())
        return self

    def replace_node(self, member):
        member.node = self._start_node(member.proxy)

    def fail_over(self):
        """The proxies move to the new primary, as a virtual address would."""
        old, new = self.pg.server, self.replica
        self._await_replica()
        old.stop("immediate")
        new.promote()
        self.pg.server = new
        for member in self.members:
            member.proxy.server = new
        old.close()
        self.replica = self._servers.enter_context(Replica(new, synchronous=True))
        self.replica.catch_up()

    def bring_back(self, until):
        """End the freezes and partitions that were to last until then."""
        for member in self.members:
            if member.absent_until is not None and member.absent_until <= until:
                member.absent_until = None
                member.node.signal(signal.SIGCONT)
                member.proxy.resume()

    def calm(self):
        self.bring_back(float("inf"))
        for member in self.members:
            member.proxy.clear()
        self.await_nodes()

    def await_nodes(self):
        names = sorted(member.node.name for member in self.members)
        query = "SELECT array_agg(name ORDER BY name) = %s FROM pgtick.node"
        self.pg.wait(query, [names], timeout=60)

    def tend(self):
        self.bring_back(time.monotonic())
        for member in self.members:
            assert member.node.alive, f"a node has exited by itself:\n{member.node.log}"

    def _await_replica(self):
        query = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        wait_for(lambda: self.pg.server.sql(query), 60)

    def _start_node(self, proxy):
        return self.pg.node(*NODE_OPTIONS, dsn=proxy.dsn(self.pg), wait=False)
