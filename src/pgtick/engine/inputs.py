"""What a step is given: its parameters, and the rows of the step before."""

import json

from pgtick.engine.attempt import Attempt
from pgtick.engine.execution import Execution, decode
from pgtick.engine.progress import state_of
from pgtick.engine.run import Step
from pgtick.steps.context import StepError, StepResult
from pgtick.store.control import STEP_PARAMETERS

NO_PARAMETERS: list[str | None] = [None]


def passes_rows(attempt: Attempt, steps: list[Step], index: int) -> bool:
    """A step that is partly done counts its rows by position, so it keeps those that it had."""
    if index + 1 == len(steps) or not _wants_rows(taker := steps[index + 1]):
        return False
    state = state_of(attempt.progress, taker)
    return not state or (
        state is not True and state["next"] == len(state["again"] + state["failed"])
    )


def keep_rows(execution: Execution, result: StepResult | None) -> None:
    attempt, source = execution.attempt, result or execution.result
    assert source is not None
    kept = [execution.output or "", source.columns or [], source.rows]
    attempt.carry, attempt.carry_is_new = attempt.carry | {execution.step.key: kept}, True


def forget_rows(attempt: Attempt, step: Step) -> None:
    if step.key in attempt.carry:
        attempt.carry = {key: rows for key, rows in attempt.carry.items() if key != step.key}
        attempt.carry_is_new = True


def previous(attempt: Attempt, steps: list[Step], index: int) -> StepResult | None:
    if not index or not (kept := attempt.carry.get(steps[index - 1].key)):
        return None
    return StepResult(kept[0], columns=kept[1], rows=kept[2])


async def parameters(attempt: Attempt, steps: list[Step], index: int) -> list[str | None]:
    """One for each execution of the step."""
    step = steps[index]
    if step.use_previous and step.command != "SendMail":
        result = previous(attempt, steps, index)
        rows = result.rows if result else []
        return [row[0] if step.kind == "builtin" else json.dumps(row) for row in rows]
    values = step.parameters
    if index and (step.kind != "sql" or "$1" in step.command):
        # An earlier step may have written them, perhaps in the transaction that is open.
        fresh = None
        transaction = attempt.transaction
        if transaction and attempt.run.login.database == attempt.node.link.site.database:
            reply = await transaction.session.ask((STEP_PARAMETERS, [b"%d" % (step.id or 0)]))
            fresh = json.loads(reply.value() or "null")
        if fresh is None:
            fresh = await attempt.node.link.ask(lambda c: c.step_parameters(step.id or 0))
        values = values if fresh is None else fresh
    return [*values] if values else NO_PARAMETERS


def _wants_rows(step: Step) -> bool:
    if step.use_previous or step.kind != "builtin":
        return step.use_previous
    from pgtick.steps.builtins import uses_previous

    try:
        # With none yet, an earlier step may be about to write them.
        return any(uses_previous(step.command, decode(p)) for p in step.parameters or ())
    except StepError:
        return False
