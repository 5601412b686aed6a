"""The side tasks that a node starts and watches."""

from collections.abc import Awaitable, Callable
from functools import partial

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep import chores, delivery, health, web
from pgtick.engine.upkeep.settings import UpkeepSettings

Task = Callable[[], Awaitable[None]]


def side_tasks(settings: UpkeepSettings, state: NodeState) -> dict[str, Task]:
    """Endless tasks by name. The node starts one again after an error, and cancels it to stop.

    Raises UserError if it cannot listen.
    """
    tasks: dict[str, Task] = {
        "prune": partial(chores.prune, state),
        "vacuum": partial(chores.vacuum, state),
        "watch runs": partial(chores.watch, settings, state),
    }
    if settings.channels:
        tasks["deliver"] = partial(delivery.deliver, settings, state)
    if settings.ping_url:
        tasks["ping"] = partial(health.ping, settings.ping_url, settings.ping_every, state)
    if settings.listen:
        from pgtick.engine.upkeep.metrics import Metrics  # only now worth its memory

        metrics = Metrics(state)
        state.observers.append(metrics.observe)
        routes: dict[str, web.Route] = {
            "/liveness": health.liveness,
            "/readiness": health.readiness,
            "/metrics": metrics.scrape,
            **settings.routes,
        }
        tasks["listen"] = partial(web.serve, web.bind(settings.listen), routes, state)
    return tasks
