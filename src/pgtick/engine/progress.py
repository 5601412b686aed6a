"""The part of a run's progress that says which steps and executions are done."""

from typing import Any

from pgtick.engine.run import Json, Step


def allow_again(progress: Json) -> None:
    """Before a retry: executions that failed are due again, and those that succeeded are not."""
    for key, state in progress.get("done", {}).items():
        if state is not True:
            again = state["again"] + state["failed"]
            progress["done"][key] = state | {"again": sorted(again), "failed": []}


def state_of(progress: Json, step: Step) -> Any:
    """True if the step is done, else how far its separate executions have got, if anywhere."""
    return progress.get("done", {}).get(step.key)


def with_done(progress: Json, done: Json) -> Json:
    return progress | {"done": progress.get("done", {}) | done}
