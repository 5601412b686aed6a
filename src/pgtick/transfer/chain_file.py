"""pg_timetable's YAML files of chains."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from pgtick.schedule.grammar import ScheduleError, parse
from pgtick.schedule.options import MAX_STEPS
from pgtick.store import catalog, chains
from pgtick.store.catalog import to_json
from pgtick.store.connect import explain_error
from pgtick.store.schema import Connection
from pgtick.transfer import yaml_file
from pgtick.transfer.yaml_file import Node

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Chain:
    columns: dict[str, Any]
    tasks: list[chains.Task]
    place: Node


def _schedule(node: Node) -> str:
    try:
        parse(node.text(), "both")
    except ScheduleError as error:
        raise node.error(f"{error.message}\n{error.hint}") from None
    return node.text()


def _kind(node: Node) -> str:
    if (kind := node.text().upper()) not in ("SQL", "PROGRAM", "BUILTIN"):
        raise node.error(f'expected SQL, PROGRAM or BUILTIN, found "{node.text()[:60]}"')
    return kind


def _number(least: int) -> Callable[[Node], int]:
    def read(node: Node) -> int:
        if not least <= node.integer() < 2**31:
            raise node.error(f"must be from {least} to {2**31 - 1}")
        return node.integer()

    return read


_REQUIRED = object()
# By key: its column, how it is read, and its default.
_Keys = Mapping[str, tuple[str, Callable[[Node], Any], Any]]
_CHAIN: _Keys = {
    "name": ("chain_name", Node.text, _REQUIRED),
    "schedule": ("run_at", _schedule, "* * * * *"),
    "live": ("live", Node.boolean, False),
    "max_instances": ("max_instances", _number(0), None),
    "timeout": ("timeout", _number(-(2**31)), 0),
    "self_destruct": ("self_destruct", Node.boolean, False),
    "exclusive": ("exclusive_execution", Node.boolean, False),
    "client_name": ("client_name", Node.text, None),
    "on_error": ("on_error", Node.text, None),
}
_TASK: _Keys = {
    "name": ("task_name", Node.text, None),
    "kind": ("kind", _kind, "SQL"),
    "command": ("command", Node.text, _REQUIRED),
    "run_as": ("run_as", Node.text, None),
    "connect_string": ("database_connection", Node.text, None),
    "ignore_error": ("ignore_error", Node.boolean, False),
    "autonomous": ("autonomous", Node.boolean, False),
    "timeout": ("timeout", _number(0), 0),
    "live": ("live", Node.boolean, True),
}


def read(path: Path, warn: Warn) -> list[Chain]:
    """Check a whole file, with no database. Raises FileError."""
    top = yaml_file.read(path)
    if "chains" not in (keys := known_keys(top, ["chains"], warn)):
        raise top.error('expected a key "chains" with a list of chains')
    found: dict[str, Chain] = {}
    for node in keys["chains"].items():
        chain = _chain(node, warn)
        if (first := found.setdefault(chain.columns["chain_name"], chain)) is not chain:
            raise node.error(f"the chain on line {first.place.line} has the same name")
    return list(found.values())


def save(connection: Connection, found: list[Chain], *, replace: bool) -> None:
    """Save all of the chains, or none."""
    with connection.transaction():
        catalog.expect_growth(connection)
        for chain in found:
            try:
                saved = chains.save(connection, chain.columns, chain.tasks, replace=replace)
            except (psycopg.IntegrityError, psycopg.DataError) as error:
                raise chain.place.error(explain_error(error)) from None
            if not saved:
                name = chain.columns["chain_name"]
                raise chain.place.error(f'chain "{name}" already exists; --replace overwrites it')


def known_keys(node: Node, known: Collection[str], warn: Warn) -> dict[str, Node]:
    """The keys that have a value. pg_timetable ignores unknown ones, so they are no error."""
    given = {}
    for key, value in node.mapping().items():
        if key not in known:
            warn(str(value.error(f"unknown key, ignored{yaml_file.suggestion(key, known)}")))
        elif not value.is_null and value.value != "":
            given[key] = value
    return given


def _chain(node: Node, warn: Warn) -> Chain:
    given = known_keys(node, [*_CHAIN, "tasks"], warn)
    columns = _columns(node, given, _CHAIN)
    tasks = given["tasks"].items() if "tasks" in given else []
    if not 1 <= len(tasks) <= MAX_STEPS:
        raise node.error(f'a chain needs "tasks", from 1 to {MAX_STEPS} of them')
    return Chain(columns, [_task(task, warn) for task in tasks], node)


def _task(node: Node, warn: Warn) -> chains.Task:
    given = known_keys(node, [*_TASK, "parameters"], warn)
    columns = _columns(node, given, _TASK)
    values = _executions(given["parameters"], columns["kind"]) if "parameters" in given else []
    return chains.Task(columns, [to_json(value) for value in values])


def _executions(parameters: Node, kind: str) -> list[Any]:
    items = parameters.items()
    scalars = [item for item in items if isinstance(item.value, str)]
    if kind != "BUILTIN" and scalars == items and not all(item.is_null for item in items):
        items = [parameters]  # a flat list holds the arguments of one execution
    return [_execution(item, kind) for item in items]


def _execution(item: Node, kind: str) -> Any:
    if item.is_null or kind == "BUILTIN" or (kind == "PROGRAM" and isinstance(item.value, dict)):
        return item.data()
    return [each.text() if kind == "PROGRAM" else each.data() for each in item.items()]


def _columns(node: Node, given: Mapping[str, Node], keys: _Keys) -> dict[str, Any]:
    columns = {}
    for key, (column, convert, default) in keys.items():
        if key not in given and default is _REQUIRED:
            raise node.error(f'"{key}" is missing')
        columns[column] = convert(given[key]) if key in given else default
    return columns
