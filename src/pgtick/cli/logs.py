"""The log on standard error: lines for people, or one JSON object a line."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from pgtick.engine.upkeep.text import one_line

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Text(logging.Formatter):
    """Only an entry's first line starts at the margin, so no message can pose as an entry."""

    def format(self, record: logging.LogRecord) -> str:
        time = _time(record).astimezone().isoformat(" ", "milliseconds")
        lines = [f"{time} {record.levelname:7} {record.getMessage()}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(one_line, lines))


class _Json(logging.Formatter):
    """What a call passes as `extra` becomes further keys."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": _time(record).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        for key, value in vars(record).items():
            if key not in _BUILT_IN:
                entry.setdefault(key, value)
        return json.dumps(entry, default=str)


def _time(record: logging.LogRecord) -> datetime:
    return datetime.fromtimestamp(record.created, UTC)


def formatter(log_format: str) -> logging.Formatter:
    return _Json() if log_format == "json" else _Text()


def start_logging(log_format: str = "text", level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(log_format))
    threshold = logging.getLevelNamesMapping()[level.upper()]
    # Below warnings, libraries log whole URLs and headers, which may hold passwords.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.getLogger("pgtick").setLevel(threshold)
    logging.captureWarnings(True)
