"""Writes definitions as a job file shows them: without defaults, and without passwords."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from pgtick.schedule.options import Option
from pgtick.store import catalog
from pgtick.store.catalog import Definition, Stored
from pgtick.store.schema import Connection
from pgtick.store.step_passwords import without_passwords
from pgtick.transfer.job_files import layout

# The source of a pgcronjob process. Its command means nothing without its row in cron.Jobs.
_REGISTERED = "cron.Register"
_CLOCK = re.compile(r"(.* |)([-+]?)(\d+):(\d\d):([\d.]+)")


def left_out(stored: Stored) -> list[str]:
    """What a file cannot hold, in words."""
    counts = {
        "processes made by cron.Register": sum(job["source"] == _REGISTERED for job in stored.jobs),
        "steps that belong to no job": stored.parked_steps,
    }
    return [f"Not exported: {what} ({count})." for what, count in counts.items() if count]


def load(connection: Connection) -> Stored:
    """The stored definitions, with a job's keys as in a file."""
    stored = catalog.read(connection)
    for job in stored.jobs:
        job["key"] = job.pop("file_key")
        for step in job["steps"]:
            step["position"] = float(step["position"])
    return stored


class Writer:
    def __init__(self, connection: Connection, stored: Stored) -> None:
        def defaults(options: Iterable[Option]) -> Definition:
            return {
                o.name: catalog.spellings(connection, o, [str(o.default)])[0]
                if o.type == "interval" and o.default
                else o.default
                for o in options
            }

        self._stored = stored
        self._file_defaults = {"owner": stored.role, "timezone": stored.timezone}
        self._step_defaults = defaults(layout.STEP.values())
        self.job_defaults = defaults(layout.JOB.values()) | self._file_defaults
        self.job_defaults["database"] = stored.database

    def document(self) -> dict[str, Any]:
        """The owner and zone are written out, so that it means the same to whoever applies it."""
        stored = self._stored
        document: dict[str, Any] = {"defaults": self._file_defaults}
        for kind, items in stored.shared.items():
            if own := [i for i in items if stored.is_admin or i["owner"] == stored.role]:
                document[kind] = [self.shared(item) for item in own]
        jobs = [self.job(job) for job in stored.jobs if job["source"] != _REGISTERED]
        return document | {"jobs": jobs}

    def shared(self, item: Definition) -> Definition:
        return {k: v for k, v in item.items() if (k, v) != ("owner", self._stored.role)}

    def job(self, job: Definition) -> Definition:
        key = {"key": job["key"]} if job["key"] is not None else {}
        shown = key | _without_defaults(job, layout.JOB, self.job_defaults)
        positions = [0.0, *(step["position"] for step in job["steps"])]
        if steps := list(map(self.step, job["steps"], positions)):
            shown["steps"] = steps
        return shown

    def step(self, step: Definition, last_position: float) -> Definition:
        defaults = self._step_defaults | {"position": last_position + layout.STEP_SPACING}
        step = without_passwords(step)
        shown = _without_defaults(step, layout.STEP, defaults)
        if more := step["more_parameters"]:
            values = {str(item["position"]): item["value"] for item in more}
            is_gapless = more[-1]["position"] == len(more)
            shown["more_parameters"] = list(values.values()) if is_gapless else values
        return shown


def _without_defaults(
    item: Definition, options: dict[str, Option], defaults: Definition
) -> Definition:
    return {
        name: readable(options[name], item[name])
        for name, default in defaults.items()
        if item[name] != default
    }


def readable(option: Option, value: Any) -> Any:
    """An interval as "1 day 5 minutes", where the server says "1 day 00:05:00"."""
    if option.type != "interval" or not value or not (clock := _CLOCK.fullmatch(value)):
        return value
    days, sign, *counts = clock.groups()
    parts = [
        f"{sign}{Decimal(count):f} {unit}{'' if Decimal(count) == 1 else 's'}"
        for count, unit in zip(counts, ("hour", "minute", "second"), strict=True)
        if Decimal(count)
    ]
    return days + " ".join(parts or ["0 seconds"])
