"""Runs a program on the node's host."""

from typing import Any

from pgtick.steps.context import StepContext, StepResult


async def run_program(command: str, parameter: Any, context: StepContext) -> StepResult:
    """Run one executable. `parameter` is decoded JSON, or None. Raises StepError."""
    raise NotImplementedError
