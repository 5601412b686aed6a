"""The built-in tasks, by name."""

import importlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pgtick.steps.context import StepContext, StepError, StepResult
from pgtick.steps.credentials import Credentials
from pgtick.steps.threads import in_thread

_Function = Callable[[Any, StepContext, Credentials], Awaitable[StepResult]]


class _Builtin(NamedTuple):
    """Named, not imported: a node that sends no mail should not hold a mail library."""

    module: str
    function: str
    needs: tuple[str, ...] = ()
    has_effects: bool = True


_BUILTINS = {
    "NoOp": _Builtin("simple", "no_op", has_effects=False),
    "Sleep": _Builtin("simple", "sleep", has_effects=False),
    "Log": _Builtin("simple", "log", has_effects=False),
    "Shutdown": _Builtin("simple", "shutdown"),
    "SendMail": _Builtin("mail", "send", ("network",)),
    "HTTP": _Builtin("http", "request", ("network",)),
    "Download": _Builtin("http", "download", ("network", "files")),
    "CopyFromFile": _Builtin("copy", "from_file", ("files",)),
    "CopyToFile": _Builtin("copy", "to_file", ("files",)),
    "CopyFromProgram": _Builtin("copy", "from_program", ("programs",)),
    "CopyToProgram": _Builtin("copy", "to_program", ("programs",)),
}
NAMES = tuple(_BUILTINS)

_loaded: dict[str, _Function] = {}


async def run_builtin(name: str, parameter: Any, context: StepContext) -> StepResult:
    """Run a built-in. `parameter` is decoded JSON, or None. Raises StepError."""
    if name not in _BUILTINS:
        raise StepError(f'there is no built-in "{name}": choose one of {", ".join(NAMES)}')
    for capability in sorted(needs(name, parameter)):
        context.require(capability)
    if name not in _loaded:
        builtin = _BUILTINS[name]
        module = await in_thread(importlib.import_module, f"{__package__}.{builtin.module}")
        _loaded[name] = getattr(module, builtin.function)
    credentials = Credentials(context, parameter)
    return await credentials.scrubbed(_loaded[name](parameter, context, credentials))


def needs(name: str, parameter: Any) -> frozenset[str]:
    """The capabilities that this built-in needs with this parameter. Never raises."""
    always = _BUILTINS[name].needs if name in _BUILTINS else ()
    attaches_files = name == "SendMail" and _sets(parameter, "attachment")
    return frozenset([*always, "files"] if attaches_files else always)


def has_effects(name: str) -> bool:
    """False for the built-ins that are safe to repeat."""
    return name not in _BUILTINS or _BUILTINS[name].has_effects


def uses_previous(name: str, parameter: Any) -> bool:
    """Whether the earlier step's rows must be kept for this built-in. Never raises."""
    return name == "SendMail" and _sets(parameter, "resultbody", "resultattachment")


def _sets(parameter: Any, *keys: str) -> bool:
    return isinstance(parameter, dict) and any(
        value for key, value in parameter.items() if key.lower() in keys
    )
