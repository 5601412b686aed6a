"""How the commands speak of a job."""

from collections.abc import Mapping
from typing import Any

from pgtick.schedule.grammar import Cron, Once, parse
from pgtick.schedule.words import describe


def label(job: Mapping[str, Any]) -> str:
    return f"job {job['id']}" + (f' "{job["name"]}"' if job["name"] else "")


def when(job: Mapping[str, Any], *, words: bool = False) -> str:
    """What makes the job run: its schedule as written, or in words."""
    if job["schedule"] is None:
        return f"after {', '.join(job['depends_on'])}" if job["depends_on"] else "on request"
    if not words:
        return str(job["schedule"])
    parsed = parse(job["schedule"], job["day_rule"])
    has_zone = isinstance(parsed, Cron) or (
        isinstance(parsed, Once) and parsed.at and not parsed.at.tzinfo
    )
    return describe(parsed) + (f" ({job['timezone']})" if has_zone else "")
