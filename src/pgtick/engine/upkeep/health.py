"""Tells the outside that this node is well: when asked, and by a dead-man ping."""

import asyncio
import logging

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep import outbound
from pgtick.engine.upkeep.web import Request, Response
from pgtick.store import chores
from pgtick.store.chores import skipped_if_unavailable

log = logging.getLogger(__name__)


async def liveness(_: Request) -> Response:
    """Restarting a node does not bring its database back, so this asks nothing of that."""
    return Response(200, "alive\n")


async def readiness(request: Request) -> Response:
    return Response(200, "ready\n") if request.node.is_ready() else Response(503, "not ready\n")


async def ping(url: str, seconds: float, state: NodeState) -> None:
    while True:
        pause = min(seconds, 1)
        if await _speaks_for_the_original(state):
            try:
                await outbound.call("GET", url)
                pause = seconds
            except outbound.SendError as error:
                log.warning("the dead-man ping did not arrive: %s", error)
                pause = min(seconds, 10)
        await asyncio.sleep(pause)


async def _speaks_for_the_original(state: NodeState) -> bool:
    """A node on a restored copy would hide that the real ones are down."""
    if state.is_ready():
        with skipped_if_unavailable():
            async with state.database() as connection:
                return not await chores.is_unconfirmed_copy(connection) and state.is_ready()
    return False
