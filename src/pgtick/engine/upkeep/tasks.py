"""The side tasks that a node starts and watches."""

from collections.abc import Awaitable, Callable

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep.settings import UpkeepSettings

Task = Callable[[], Awaitable[None]]


def side_tasks(settings: UpkeepSettings, state: NodeState) -> dict[str, Task]:
    """Endless tasks by name. The node starts one again after an error, and cancels it to stop."""
    return {}
