"""Hides the passwords of a step that is shown or exported, and puts them back when it is saved."""

from collections.abc import Callable
from typing import Any

from pgtick.store import redact

Step = dict[str, Any]


class PasswordNeeded(ValueError):
    def __init__(self, key: str, reason: str) -> None:
        super().__init__(reason)
        self.key = key


def without_passwords(step: Step) -> Step:
    step = dict(step)
    if step.get("connection"):
        step["connection"] = redact.redact_connection(step["connection"])
    return _map_parameters(step, {}, lambda _, new, __: redact.redact_parameter(new))


def with_passwords_of(stored: Step, step: Step) -> Step:
    """Raises PasswordNeeded for a placeholder that no stored password may fill."""
    step = dict(step)
    try:
        if step.get("connection"):
            step["connection"] = redact.restore_connection(
                step["connection"], stored.get("connection")
            )
    except ValueError as error:
        raise PasswordNeeded("connection", str(error)) from None
    # Another program, or another server, is not the one that the password was meant for.
    receiver = "connection" if step.get("kind", "sql") == "sql" else "command"
    is_same = all(step.get(key) == stored.get(key) for key in ("kind", receiver))

    def restore(key: str, new: Any, old: Any) -> Any:
        try:
            restored = new and redact.restore_parameter(new, old)
        except ValueError as error:
            raise PasswordNeeded(key, str(error)) from None
        if restored != new and not is_same:
            reason = f"the step's {receiver} has changed, so give its password again"
            raise PasswordNeeded(key, reason)
        return restored

    return _map_parameters(step, stored, restore)


def _map_parameters(step: Step, stored: Step, change: Callable[[str, Any, Any], Any]) -> Step:
    """`change` is given the key, the value, and its like in the stored step."""
    old = {more["position"]: more["value"] for more in stored.get("more_parameters") or []}
    key = "more_parameters"
    return step | {
        "parameters": change("parameters", step.get("parameters"), stored.get("parameters")),
        key: [
            more | {"value": change(key, more.get("value"), old.get(more.get("position")))}
            for more in step.get(key) or []
        ]
        or None,
    }
