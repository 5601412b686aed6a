"""Reads job files into definitions that can be compared with the stored ones."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

from pgtick.schedule import clock
from pgtick.schedule.grammar import ScheduleError
from pgtick.schedule.options import MAX_STEPS, Option
from pgtick.store import catalog
from pgtick.store.catalog import Definition, Stored
from pgtick.store.schema import Connection
from pgtick.transfer.job_files import layout
from pgtick.transfer.job_files.bulk import in_bulk
from pgtick.transfer.yaml_file import Node, suggestion

_TOP_KEYS = ("set", "defaults", *layout.SHARED, "jobs")
_JOB_KEYS = {*layout.JOB, "steps"}
_STEP_KEYS = {*layout.STEP, "more_parameters"}
_TIME = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_SPELLED_BY_SERVER = ("interval", "time", "timestamptz")


@dataclass
class Wanted:
    """A job, step, group or calendar as a file wants it, and where each of its keys stands."""

    definition: Definition
    node: Node
    keys: dict[str, Node]
    steps: list["Wanted"] = field(default_factory=list)
    set_name: str = ""


@dataclass
class Contents:
    jobs: list[Wanted] = field(default_factory=list)
    shared: dict[str, list[Wanted]] = field(default_factory=dict)
    sets: set[str] = field(default_factory=set)  # of the files that list jobs, be it none


def read(connection: Connection, stored: Stored, files: list[Node]) -> Contents:
    reader = _Reader(connection, stored)
    for file in files:
        reader.add(file)
    reader.respell()
    return reader.contents


class _Reader:
    def __init__(self, connection: Connection, stored: Stored) -> None:
        self.contents = Contents()
        self._connection = connection
        self._local = {
            "owner": stored.role,
            "database": stored.database,
            "timezone": stored.timezone,
        }
        self._blank_job = {name: option.default for name, option in layout.JOB.items()}
        self._blank_step = {name: option.default for name, option in layout.STEP.items()}
        self._unspelled: dict[Option, dict[str, Node]] = {}

    def add(self, file: Node) -> None:
        if not (top := file.mapping(_TOP_KEYS)):
            raise file.error('the file is empty; one without jobs says "jobs: []"')
        set_name = top["set"].text() if "set" in top else ""
        if "set" in top and not re.fullmatch(layout.SET_PATTERN, set_name):
            raise top["set"].error("use letters, digits, dots, dashes and underscores")
        defaults = top["defaults"].mapping(layout.DEFAULTS) if "defaults" in top else {}
        for kind in layout.SHARED:
            items = top[kind].items() if kind in top else []
            owner = {"owner": defaults["owner"]} if "owner" in defaults else {}
            self.contents.shared.setdefault(kind, []).extend(
                self._shared(kind, item, owner) for item in items
            )
        if "jobs" in top and not top["jobs"].is_null:
            self.contents.sets.add(set_name)
            self.contents.jobs += [self._job(n, defaults, set_name) for n in top["jobs"].items()]

    def _shared(self, kind: str, node: Node, defaults: dict[str, Node]) -> Wanted:
        options = layout.SHARED[kind]
        keys = _given(defaults | node.mapping(options))
        item = {name: _value(options[name], value) for name, value in keys.items()}
        if kind == "calendars":
            dates = _one_or_many(keys["dates"]) if "dates" in keys else []
            item["dates"] = [_date(day) for day in dates]
        for required in options.keys() - item.keys() - {"owner"}:
            raise node.error(f'"{required}" is missing')
        return Wanted(item, node, keys)

    def _job(self, node: Node, defaults: dict[str, Node], set_name: str) -> Wanted:
        keys = _given(defaults | node.mapping(_JOB_KEYS))
        if "name" not in keys and "key" not in keys:
            raise node.error('a job needs a "name"')
        job: Definition = self._blank_job | self._local
        if "timezone" in keys:
            job["timezone"] = _zone_name(keys["timezone"])
        for name, value in keys.items():
            if name not in ("steps", "timezone"):
                job[name] = self._option(layout.JOB[name], value, job["timezone"])
        job["depends_on"] = job["depends_on"] or None
        steps = self._steps(keys["steps"]) if "steps" in keys else []
        job["steps"] = [step.definition for step in steps]
        return Wanted(job, node, keys, steps, set_name)

    def _steps(self, listed: Node) -> list[Wanted]:
        if len(listed.items()) > MAX_STEPS:
            raise listed.error(f"a job has at most {MAX_STEPS} steps")
        steps: list[Wanted] = []
        for node in listed.items():
            keys = _given(node.mapping(_STEP_KEYS))
            if "command" not in keys:
                raise node.error('a step needs a "command"')
            last = steps[-1].definition["position"] if steps else 0.0
            step: Definition = self._blank_step | {"position": last + layout.STEP_SPACING}
            step["more_parameters"] = _more_parameters(keys.get("more_parameters"))
            for name in keys.keys() & layout.STEP.keys():
                step[name] = self._option(layout.STEP[name], keys[name])
            if steps and step["position"] < last:
                raise keys["position"].error(f"is lower than that of the step above, {last:g}")
            steps.append(Wanted(step, node, keys))
        return steps

    def _option(self, option: Option, node: Node, zone: str = "UTC") -> Any:
        value = _instant(node, zone) if option.type == "timestamptz" else _value(option, node)
        if option.type in _SPELLED_BY_SERVER:
            self._unspelled.setdefault(option, {}).setdefault(value, node)
        return value

    def respell(self) -> None:
        """`90s` and `1.5 minutes` are the same. Only the server can tell, so ask it."""
        jobs = [job.definition for job in self.contents.jobs]
        steps = [step for job in jobs for step in job["steps"]]
        for options, items in ((layout.JOB, jobs), (layout.STEP, steps)):
            for name, option in options.items():
                if option.type in _SPELLED_BY_SERVER:
                    spelled = self._spellings(option)
                    for item in items if spelled else ():
                        item[name] = spelled.get(item[name])

    def _spellings(self, option: Option) -> dict[str, str | None]:
        nodes = self._unspelled.get(option, {})
        texts = [*nodes, *([str(option.default)] if option.default else [])]
        ask = partial(catalog.spellings, self._connection, option)
        found = in_bulk(self._connection, ask, texts, lambda text, why: nodes[text].error(why))
        if None in found:
            raise _out_of_range(option, nodes[texts[found.index(None)]])
        return dict(zip(texts, found, strict=True))


def _given(keys: dict[str, Node]) -> dict[str, Node]:
    """Null stands for the option's own default."""
    return {name: node for name, node in keys.items() if not node.is_null}


def _value(option: Option, node: Node) -> Any:
    match option.type:
        case "boolean":
            return node.boolean()
        case "integer":
            if not int(option.minimum or 0) <= node.integer() <= int(option.maximum or 0):
                raise _out_of_range(option, node)
            return node.integer()
        case "float8":
            return _parsed(node, _finite, "a number")
        case "jsonb":
            return node.data()
        case "text[]":
            return [item.text() for item in _one_or_many(node)]
    text = node.text()
    if option.type == "time" and not _TIME.fullmatch(text):
        raise node.unexpected("a time of day such as 02:30")
    if option.choices and text not in option.choices:
        choices = ", ".join(option.choices)
        raise node.error(f"must be one of {choices}{suggestion(text, option.choices)}")
    if option.max_bytes and len(text.encode()) > option.max_bytes:
        raise node.error(f"is longer than {option.max_bytes} bytes")
    return text


def _out_of_range(option: Option, node: Node) -> Exception:
    return node.unexpected(f"from {option.minimum} to {option.maximum}")


def _one_or_many(node: Node) -> list[Node]:
    return [node] if isinstance(node.value, str) else node.items()


def _parsed(node: Node, parse: Callable[[str], Any], what: str) -> Any:
    try:
        return parse(node.text())
    except (ValueError, OverflowError):
        raise node.unexpected(what) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _date(node: Node) -> str:
    return str(_parsed(node, date.fromisoformat, "a date such as 2030-12-25"))


def _instant(node: Node, zone: str) -> str:
    def parse(text: str) -> datetime:
        instant = datetime.fromisoformat(text)
        return instant.replace(tzinfo=instant.tzinfo or clock.zone(zone)).astimezone(UTC)

    return str(_parsed(node, parse, "a date and time such as 2030-01-31 09:00"))


def _zone_name(node: Node) -> str:
    try:
        return clock.zone(node.text()).key
    except ScheduleError as error:
        raise node.error(f"{error.message}\n{error.hint}") from None


def _more_parameters(node: Node | None) -> list[Definition] | None:
    if node is None:
        return None
    if not isinstance(node.value, dict):
        numbered = dict(enumerate(node.items(), 1))
    elif all(re.fullmatch(r"[1-9][0-9]{0,9}", key) for key in node.value):
        numbered = {int(key): item for key, item in node.value.items()}
    else:
        raise node.unexpected("a list, or values by their position from 1")
    return [{"position": n, "value": numbered[n].data()} for n in sorted(numbered)] or None
