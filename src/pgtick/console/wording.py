"""Times, durations and values as people read them."""

import json
import re
from datetime import datetime, timedelta, tzinfo
from typing import Any

from pgtick.schedule import clock
from pgtick.schedule.options import Option

_NEAR_DAYS = {-1: "Yesterday", 0: "Today", 1: "Tomorrow"}
_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def when(instant: datetime, now: datetime, zone: tzinfo, seconds: bool = False) -> str:
    """Seconds are left out when they are zero, unless asked for."""
    local, today = instant.astimezone(zone), now.astimezone(zone).date()
    time = f"{local:%H:%M:%S}" if seconds or local.second else f"{local:%H:%M}"
    year = "" if local.year == today.year else f" {local.year}"
    day = _NEAR_DAYS.get((local.date() - today).days, f"{local:%b} {local.day}{year},")
    return f"{day} {time}"


def duration(length: timedelta | None) -> str:
    if length is None:
        return ""
    seconds = max(length.total_seconds(), 0)
    if seconds < 0.9995:
        return "< 1 ms" if 0 < seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    return " ".join(_parts(round(seconds))[:2])


def _parts(seconds: int) -> list[str]:
    parts = []
    for unit, size in _UNITS.items():
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count} {unit}")
    return parts


def option_text(value: Any, option: Option, zone: str) -> str:
    """A value of a job's definition, in a spelling that PostgreSQL reads back."""
    if value is None:
        return ""
    match option.type:
        case "interval" if parts := re.fullmatch(r"(\d+):(\d\d):(\d\d)", value):
            hours, minutes, seconds = map(int, parts.groups())
            return " ".join(_parts(hours * 3600 + minutes * 60 + seconds)) or "0 s"
        case "timestamptz":
            return f"{datetime.fromisoformat(value).astimezone(clock.zone(zone)):%Y-%m-%d %H:%M:%S}"
        case "text[]":
            return "\n".join(value)
        case "jsonb" | "boolean":
            return json.dumps(value, ensure_ascii=False)
    return str(value)


def sentence(text: str) -> str:
    """Begin with a capital, unless the first word is a name."""
    return text if re.match(r"\w*[_:]|pgtick", text) else text[:1].upper() + text[1:]


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"
