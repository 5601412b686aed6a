"""Settings: a flag, else a PGTICK_* variable, else pgtick.toml."""

import json
import os
import socket
import tomllib
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, DirectoryPath, Field, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from pgtick.console.settings import ConsoleSettings, ServerSettings
from pgtick.engine.upkeep.settings import Channel, UpkeepSettings, parse_address, require_http
from pgtick.errors import UserError
from pgtick.schedule.grammar import Interval, ScheduleError, parse
from pgtick.steps.context import Capability, Secret, Service

DEFAULT_FILE = "pgtick.toml"
MAX_FILE_BYTES = 1_000_000


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _seconds(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
        with suppress(ScheduleError):
            if isinstance(schedule := parse(value), Interval):
                return schedule.length.total_seconds()
        raise ValueError('give a number of seconds, or a length such as "5 minutes"')
    return value


def _address(value: str) -> str:
    parse_address(value)
    return value


_COMMAS = BeforeValidator(_split)
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_seconds)]
Timeout = Annotated[Seconds, Field(gt=0)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="PGTICK_", env_ignore_empty=True, extra="forbid", hide_input_in_errors=True
    )

    dsn: str = Field("", repr=False)

    name: str = Field(default_factory=socket.gethostname, min_length=1, max_length=255)
    max_running: int = Field(32, ge=1, le=10_000)
    grace: Seconds = 30
    default_timeout: Timeout | None = None
    default_step_timeout: Timeout | None = None
    owners: Annotated[tuple[str, ...], NoDecode, _COMMAS] = ()
    logins: dict[str, str] = Field({}, repr=False)

    allow: Annotated[tuple[Capability, ...], NoDecode, _COMMAS] = ()
    folders: Annotated[tuple[DirectoryPath, ...], NoDecode, _COMMAS] = ()
    secrets: dict[str, Secret] = {}
    services: dict[str, Service] = {}

    listen: Annotated[str, BeforeValidator(str), AfterValidator(_address)] | None = None
    channels: dict[str, Channel] = {}
    slow_after: Timeout = UpkeepSettings.slow_after
    stuck_after: Timeout = UpkeepSettings.stuck_after
    ping_url: Annotated[str, AfterValidator(require_http)] | None = Field(None, repr=False)
    ping_every: Annotated[Seconds, Field(ge=1)] = UpkeepSettings.ping_every
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    console: ConsoleSettings = ConsoleSettings()
    servers: dict[str, ServerSettings] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)  # load_settings merges the rest, to say where a bad value stands


def load_settings(**flags: Any) -> Settings:
    """Flags that are None were not given."""
    path = os.environ.get("PGTICK_CONFIG")
    in_file = _read_file(Path(path or DEFAULT_FILE)) if path or Path(DEFAULT_FILE).exists() else {}
    try:
        in_environment = EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise UserError(f"a PGTICK_ variable is not valid JSON: {error}") from None
    given = {name: value for name, value in flags.items() if value is not None}
    if stray := [key for key in in_file if key not in Settings.model_fields]:
        raise UserError(f"{path or DEFAULT_FILE}: {_unknown(stray[0])}")
    try:
        return Settings(**in_file | in_environment | given)
    except ValidationError as error:
        problem = error.errors()[0]
    name = str(problem["loc"][0])
    if name in given:
        place = "--" + name.replace("_", "-")
    elif name in in_environment:
        place = f"PGTICK_{name.upper()}"
    else:
        place = path or DEFAULT_FILE
    raise UserError(f"{place}: {_describe(problem)}")


def _read_file(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES} bytes")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def _unknown(key: str) -> str:
    likely = get_close_matches(key.lower(), Settings.model_fields, 1)
    return f'"{key}" is not a setting' + (f'; did you mean "{likely[0]}"?' if likely else "")


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f'"{key}" is not a setting'
    return f"{key}: {problem['msg'].removeprefix('Value error, ')}"
