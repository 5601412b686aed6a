"""Pairs a file's steps with the stored ones, whose ids and passwords they take over."""

from collections.abc import Callable
from typing import Any

from pgtick.store.catalog import Definition, to_json
from pgtick.store.step_passwords import PasswordNeeded, with_passwords_of, without_passwords
from pgtick.transfer.job_files import layout
from pgtick.transfer.job_files.reading import Wanted


def _as_exported(step: Definition) -> str:
    step = without_passwords(step)
    more = [item["value"] for item in step["more_parameters"] or []]
    return to_json(
        [step["name"], step["command"], step["connection"] or "", step["parameters"], more]
    )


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
        try:
            new.definition.update(with_passwords_of(old, new.definition))
        except PasswordNeeded as error:
            raise new.keys[error.key].error(str(error)) from None


def differ(new: list[Definition], old: list[Definition]) -> bool:
    """As JSON, since to Python 1, 1.0 and true are all equal."""

    def text(steps: list[Definition]) -> str:
        keys = (*layout.STEP, "more_parameters")
        return to_json([[step[key] for key in keys] for step in steps])

    return bool(new or old) and text(new) != text(old)
