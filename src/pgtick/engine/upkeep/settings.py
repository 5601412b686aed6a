"""Settings for what a node does beside running jobs."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class UpkeepSettings:
    listen: str | None = None
