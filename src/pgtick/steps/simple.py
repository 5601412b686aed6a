"""The built-ins that touch nothing outside the node."""

import asyncio
import json
import logging
from decimal import Decimal
from typing import Any

from pgtick.steps.context import OUTPUT_LIMIT, StepContext, StepError, StepResult
from pgtick.steps.credentials import Credentials
from pgtick.store.redact import redact_parameter, scrub

logger = logging.getLogger(__name__)

_LONGEST_SLEEP = 366 * 86400


async def no_op(parameter: object, _: StepContext, credentials: Credentials) -> StepResult:
    return StepResult(f"NoOp task called with value: {_shown(parameter, credentials)}")


async def log(parameter: object, context: StepContext, credentials: Credentials) -> StepResult:
    text = _shown(parameter, credentials)
    logger.info("job %r logs %s", context.facts.get("job_name"), text)
    return StepResult(f"Logged: {text}")


async def sleep(parameter: Any, *_: object) -> StepResult:
    is_number = isinstance(parameter, int | float | Decimal) and not isinstance(parameter, bool)
    if not is_number or not 0 <= parameter <= _LONGEST_SLEEP:
        raise StepError("bad parameter: must be a JSON number of seconds, from 0 to a year")
    await asyncio.sleep(float(parameter))
    return StepResult()


async def shutdown(_: object, context: StepContext, __: Credentials) -> StepResult:
    if not context.is_admin:
        raise StepError("Shutdown is only for jobs of the schema's owner or of a superuser")
    context.shutdown()
    return StepResult("The node is shutting down")


def _shown(parameter: object, credentials: Credentials) -> str:
    text = json.dumps(redact_parameter(parameter), ensure_ascii=False, default=float)
    return scrub(text, credentials.passwords)[:OUTPUT_LIMIT]
