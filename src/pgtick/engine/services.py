"""The parts of a node that its attempts use."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pgtick.engine.clock import Clock
from pgtick.engine.fence import Fence
from pgtick.engine.link import Link
from pgtick.engine.outbox import Outbox
from pgtick.engine.peers import Peers
from pgtick.engine.pool import Pool
from pgtick.engine.settings import NodeSettings
from pgtick.engine.state import Observer


@dataclass(kw_only=True, slots=True)
class Services:
    settings: NodeSettings
    link: Link
    pool: Pool
    fence: Fence
    observers: list[Observer]
    shutdown: Callable[[], object]
    clock: Clock = field(default_factory=Clock)
    outbox: Outbox = field(default_factory=Outbox)
    peers: Peers = field(default_factory=Peers)
    is_draining: bool = False
    is_paused: bool = False
    is_crowded: bool = False
    """Other runs could use a place: a batch loop then gives its own up between calls."""
    unblockable: set[tuple[int, int]] = field(default_factory=set)
    """(job id, hash of command) of what the server has refused inside a transaction block."""
