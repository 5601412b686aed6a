"""What a step is given, what it gives back, and what the node's settings let it do."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import psycopg

Capability = Literal["programs", "files", "network"]

OUTPUT_LIMIT = 64 * 1024
"""The most characters of output that one execution of a step keeps."""


class StepError(Exception):
    """A step failed. The message goes into the run's history, so it holds no password."""

    def __init__(
        self,
        message: str,
        *,
        sqlstate: str | None = None,
        output: str = "",
        exit_status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.output = output
        self.exit_status = exit_status


@dataclass(frozen=True)
class StepResult:
    """What a step produced. `columns` and `rows` hold a query's result as text."""

    output: str = ""
    exit_status: int | None = None
    columns: list[str] = field(default_factory=list)
    rows: list[list[str | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", self.output[:OUTPUT_LIMIT])


@dataclass(frozen=True)
class Secret:
    """A password or token that stays on the node.

    It is sent only to `hosts`: otherwise a job could read it by sending it to its own server.
    """

    roles: tuple[str, ...]
    hosts: tuple[str, ...] = ()
    value: str | None = field(default=None, repr=False)
    file: Path | None = None
    env: str | None = None

    def __post_init__(self) -> None:
        if [self.value, self.file, self.env].count(None) != 2:
            raise ValueError("a secret needs exactly one of value, file and env")

    def read(self) -> str:
        """Fetch the value anew, so that a rotated file takes effect. Empty if it is not set."""
        if self.file is not None:
            return self.file.read_text(encoding="utf-8-sig").rstrip("\n")
        if self.env is not None:
            return os.environ.get(self.env, "")
        return self.value or ""


@dataclass(frozen=True)
class Service:
    """Another server. Without `connection`, libpq's service of the same name is used."""

    roles: tuple[str, ...]
    connection: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Host:
    """The node's settings for steps. By default everything is closed."""

    allow: frozenset[Capability] = frozenset()
    folders: tuple[Path, ...] = ()
    secrets: Mapping[str, Secret] = field(default_factory=dict)
    services: Mapping[str, Service] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class StepContext:
    """One execution of a step: who it runs for, and what it can reach."""

    host: Host
    owner: str
    is_admin: bool
    """The owner is the schema's owner or a superuser, and so needs no grants."""
    grants: frozenset[str]
    facts: Mapping[str, object]
    previous: StepResult | None = None
    connect: Callable[[], Awaitable[psycopg.AsyncConnection[Any]]]
    """Opens an autocommit connection as the owner in the job's database; the step closes it."""
    shutdown: Callable[[], object]

    def require(self, capability: str) -> None:
        """Fail, saying what to switch on, unless both the node and a grant allow this."""
        remedies = []
        if capability not in self.host.allow:
            remedies.append(f"start the node with --allow {capability}")
        if not self.is_admin and capability not in self.grants:
            role = self.owner.replace("'", "''")
            remedies.append(
                f"have an administrator run SELECT pgtick.allow('{role}', '{capability}')"
            )
        if remedies:
            raise StepError(f"this step needs {capability}: {' and '.join(remedies)}")
