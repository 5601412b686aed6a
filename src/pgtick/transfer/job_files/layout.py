"""The keys of a job file, and the JSON Schema that tells editors about them."""

from typing import Any

from pgtick.schedule.options import JOB_OPTIONS, MAX_STEPS, STEP_OPTIONS, Option

JOB = {option.name: option for option in JOB_OPTIONS} | {
    "key": Option("key", "text", None, "Identifies a job that has no name, or is being renamed",
                  max_bytes=1000),
}  # fmt: skip
DEFAULTS = {name: JOB[name] for name in JOB if name not in ("name", "key", "depends_on")}
STEP = {option.name: option for option in STEP_OPTIONS}
STEP_SPACING = 10  # between the positions of steps that give none

_NAME = Option("name", "text", None, "What jobs call it")
_OWNER = Option("owner", "text", None, "The role that may change it")
MAX_RUNNING = Option(
    "max_running", "integer", None, "Most runs at once", minimum=1, maximum=2**31 - 1
)
_DATES = Option("dates", "text[]", None, "Days on which its jobs are not due, as 2030-12-25")
SHARED = {
    "groups": {option.name: option for option in (_NAME, MAX_RUNNING, _OWNER)},
    "calendars": {option.name: option for option in (_NAME, _DATES, _OWNER)},
}
SET_PATTERN = r"[\w.-]{1,100}"

# Editors read `name: 2024` and `timeout: 30` as numbers, which pgtick takes as written.
_TEXT = ["string", "number"]
_JSON_TYPES = {"boolean": ["boolean"], "integer": ["integer"], "float8": ["number"]}


def json_schema() -> dict[str, Any]:
    more = {
        "description": "Further executions, one for each value: a list, or values by position",
        "type": ["array", "object", "null"],
    }
    step = _object(STEP, more_parameters=more) | {"required": ["command"]}
    job = _object(JOB, steps=_list(step, "What it does, in order") | {"maxItems": MAX_STEPS})
    job["anyOf"] = [{"required": ["name"]}, {"required": ["key"]}]
    group = _object(SHARED["groups"]) | {"required": ["name", "max_running"]}
    calendar = _object(SHARED["calendars"]) | {"required": ["name"]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "pgtick job file",
        **_object(
            {},
            set={
                "description": "Keeps these jobs apart from other files' when pruning",
                "type": "string",
                "pattern": f"^{SET_PATTERN}$",
            },
            defaults={"description": "Options for jobs that leave them out", **_object(DEFAULTS)},
            groups=_list(group, "Concurrency groups"),
            calendars=_list(calendar, "Calendars"),
            jobs=_list(job, "Jobs"),
        ),
    }


def _object(options: dict[str, Option], **more: Any) -> dict[str, Any]:
    properties = {name: _property(option) for name, option in options.items()} | more
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _list(items: dict[str, Any], description: str) -> dict[str, Any]:
    return {"description": description, "type": ["array", "null"], "items": items}


def _property(option: Option) -> dict[str, Any]:
    schema: dict[str, Any] = {"description": option.help}
    if option.default is not None:
        schema["default"] = option.default
    if option.choices:
        schema["enum"] = [*option.choices, None]
    elif option.type == "text[]":
        schema |= {"type": ["array", "string", "null"], "items": {"type": _TEXT}}
    elif option.type != "jsonb":
        schema["type"] = [*_JSON_TYPES.get(option.type, _TEXT), "null"]
    if option.type == "integer":
        schema |= {"minimum": option.minimum, "maximum": option.maximum}
    return schema
