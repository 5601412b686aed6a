"""What a check is given, and what it gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pgtick.engine.settings import NodeSettings
from pgtick.store.schema import Connection
from pgtick.store.site import Keywords


@dataclass(frozen=True)
class Patient:
    connection: Connection
    settings: NodeSettings
    keywords: Keywords  # those that a node with these settings would connect by


class Finding(NamedTuple):
    """With a problem, some job does not run as it should. With a warning, one may not."""

    status: Literal["ok", "warning", "problem"]
    message: str
    fix: str | None = None


Findings = Iterator[Finding]


def jobs(labels: Sequence[str]) -> str:
    """The start of a message about these jobs."""
    more = f" and {len(labels) - 5} more" if len(labels) > 5 else ""
    return f"{'job' if len(labels) == 1 else 'jobs'} {', '.join(labels[:5])}{more}"
