"""The JSON form of the values that queries return."""

from dataclasses import asdict, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal


def plain(value: object) -> object:
    """For `json.dumps(default=plain)`: instants become ISO 8601, and durations seconds."""
    match value:
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return float(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
