"""A flag for each option of a job, made from the one table of options."""

import csv
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import typer

from pgtick.errors import UserError
from pgtick.schedule.options import JOB_OPTIONS, Option

Command = Callable[..., None]

_TYPES: dict[str, Any] = {"boolean": bool, "integer": int, "text[]": list[str]}
_METAVARS = {
    "integer": "N", "interval": "LENGTH", "timestamptz": "INSTANT", "time": "HH:MM",
    "text[]": "LIST",
}  # fmt: skip
_NAMES = [option.name for option in JOB_OPTIONS]


def job_flags(*, without: str = "") -> Callable[[Command], Command]:
    """Fill a command's `**flags` with the options. One that is not given is None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = [_flag(option) for option in JOB_OPTIONS if option.name != without]
        vars(command)["__signature__"] = signature.replace(parameters=own + flags)
        return command

    return decorate


def _flag(option: Option) -> inspect.Parameter:
    name = option.name.replace("_", "-")
    is_switch = option.type == "boolean"
    says_default = option.default is not None and not is_switch
    declaration = typer.Option(
        f"--{name}/--no-{name}" if is_switch else f"--{name}",
        metavar="|".join(option.choices) or _METAVARS.get(option.type, "TEXT"),
        help=option.help + (f" [default: {option.default}]" if says_default else ""),
    )
    annotation = Annotated[_TYPES.get(option.type, str) | None, declaration]  # type: ignore[valid-type]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def given_options(flags: Mapping[str, Any], reset: Iterable[str] = ()) -> dict[str, Any]:
    """The options to save. Those to set back to their defaults are None."""
    options = {
        name: split_lists(value) if isinstance(value, list) else value
        for name, value in flags.items()
        if value is not None
    }
    for name in (name.replace("-", "_") for name in split_lists(reset)):
        if name not in _NAMES:
            raise UserError(f'--reset: "{name}" is not an option of a job')
        if options.setdefault(name, None) is not None:
            raise UserError(f"{name} cannot be both set and reset")
    return options


def split_lists(texts: Iterable[str]) -> list[str]:
    """Commas part the items. One that has a comma in it stands in double quotes."""
    try:
        return [item for line in csv.reader(texts, skipinitialspace=True) for item in line if item]
    except csv.Error:
        raise UserError("the items of a list are parted by commas, on one line") from None
