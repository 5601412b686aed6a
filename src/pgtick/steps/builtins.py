"""The built-in tasks, by name."""

from typing import Any

from pgtick.steps.context import StepContext, StepResult


async def run_builtin(name: str, parameter: Any, context: StepContext) -> StepResult:
    """Run a built-in. `parameter` is decoded JSON, or None. Raises StepError."""
    raise NotImplementedError


def needs(name: str, parameter: Any) -> frozenset[str]:
    """The capabilities that this built-in needs with this parameter. Never raises."""
    raise NotImplementedError


def has_effects(name: str) -> bool:
    """False for the built-ins that are safe to repeat."""
    return name not in {"NoOp", "Sleep", "Log"}


def uses_previous(name: str, parameter: Any) -> bool:
    """Whether the earlier step's rows must be kept for this built-in. Never raises."""
    return (
        name == "SendMail"
        and isinstance(parameter, dict)
        and bool(parameter.get("resultbody") or parameter.get("resultattachment"))
    )
