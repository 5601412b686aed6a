"""Pairs a file's steps with the stored ones, whose ids and passwords they take over."""

from collections.abc import Callable
from typing import Any

from pgtick.store.catalog import Definition, to_json
from pgtick.store.redact import (
    redact_connection,
    redact_parameter,
    restore_connection,
    restore_parameter,
)
from pgtick.transfer.job_files import layout
from pgtick.transfer.job_files.reading import Wanted


def _as_exported(step: Definition) -> str:
    more = [item["value"] for item in step["more_parameters"] or []]
    parameters = [redact_parameter(value) for value in (step["parameters"], *more)]
    connection = redact_connection(step["connection"]) if step["connection"] else ""
    return to_json([step["name"], step["command"], connection, parameters])


# From the surest sign that two steps are the same one to the weakest.
_LIKENESSES: tuple[Callable[[Definition], Any], ...] = (
    _as_exported,
    lambda step: step["name"],
    lambda step: step["command"],
    lambda step: step["position"],
)


def carry_over(wanted: list[Wanted], stored: list[Definition]) -> None:
    """A run in progress names steps by id, so a step that moves or changes keeps its own."""
    pairs: dict[int, Definition] = {}
    for likeness in _LIKENESSES if stored else ():
        taken = {step["id"] for step in pairs.values()}
        free: dict[Any, list[Definition]] = {}
        for step in reversed(stored):
            if step["id"] not in taken and (mark := likeness(step)) is not None:
                free.setdefault(mark, []).append(step)
        for index, new in enumerate(wanted):
            if index not in pairs and (alike := free.get(likeness(new.definition))):
                pairs[index] = alike.pop()
    # Steps at one position run in the order of their ids, so those must be given out afresh.
    has_ties = len({new.definition["position"] for new in wanted}) < len(wanted)
    for index, new in enumerate(wanted):
        old = pairs.get(index, {})
        new.definition["id"] = None if has_ties else old.get("id")
        _restore_passwords(new, old)


def _restore_passwords(wanted: Wanted, old: Definition) -> None:
    def restored(key: str, restore: Callable[[Any, Any], Any], new: Any, stored: Any) -> Any:
        try:
            return new and restore(new, stored)
        except ValueError as error:
            raise wanted.keys[key].error(str(error)) from None

    step = wanted.definition
    step["connection"] = restored(
        "connection", restore_connection, step["connection"], old.get("connection")
    )
    # Another program, or another server, is not the one that the password was meant for.
    receiver = ("kind", "connection") if step["kind"] == "sql" else ("kind", "command")
    if any(step[key] != old.get(key) for key in receiver):
        old = {}
    step["parameters"] = restored(
        "parameters", restore_parameter, step["parameters"], old.get("parameters")
    )
    old_values = {item["position"]: item["value"] for item in old.get("more_parameters") or []}
    for item in step["more_parameters"] or []:
        stored = old_values.get(item["position"])
        item["value"] = restored("more_parameters", restore_parameter, item["value"], stored)


def differ(new: list[Definition], old: list[Definition]) -> bool:
    """As JSON, since to Python 1, 1.0 and true are all equal."""

    def text(steps: list[Definition]) -> str:
        keys = (*layout.STEP, "more_parameters")
        return to_json([[step[key] for key in keys] for step in steps])

    return bool(new or old) and text(new) != text(old)
