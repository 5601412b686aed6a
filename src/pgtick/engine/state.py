"""What a node's side tasks may know of it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

import psycopg

Observer = Callable[[str, float, float], None]
"""Is told how an attempt ended: its status, seconds late at its start, and seconds taken."""


@dataclass(kw_only=True)
class NodeState:
    name: str
    max_running: int
    database: Callable[[], AbstractAsyncContextManager[psycopg.AsyncConnection[Any]]]
    """Lends the node's one connection for chores, in autocommit, as the schema's owner.

    It waits while the database is away. Hold it for short statements only: others want it too.
    """
    running: Callable[[], int]
    is_ready: Callable[[], bool]
    """Whether it has joined, its heartbeat is fresh, and it takes runs."""
    is_senior: Callable[[], bool]
    """True on one live node, as a rule. Chores that any node could do are left to that one."""
    observers: list[Observer] = field(default_factory=list)
