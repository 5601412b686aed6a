"""Writes YAML that reads back exactly, in pgtick and in other readers."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import yaml

from pgtick.store.catalog import to_json

# What some version of YAML reads as other than text, and then some.
_LOOKS_TYPED = re.compile(
    r"|~|<<|=|null|true|false|yes|no|on|off|y|n|[-+]?\.(inf|nan)|[-+]?[.0-9][^ ]*( [0-9]+:.*)?",
    re.IGNORECASE,
)
# Line breaks that a reader would turn into "\n", or might, unless they are escaped.
_ODD_BREAK = re.compile("[\r\x85\u2028\u2029]")


def dump(value: Any) -> str:
    events = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=False), *_events(value)]
    events += [yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.CBaseDumper, allow_unicode=True, width=-1)
    return text


def _events(value: Any) -> Iterator[yaml.Event]:
    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key, item in value.items():
            yield _scalar(key)
            yield from _events(item)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list):
        is_short = len(value) <= 8 and all(map(_is_short, value))
        yield yaml.SequenceStartEvent(None, None, True, flow_style=is_short)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    else:
        yield _scalar(value)


def _is_short(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= 30 and "\n" not in value
    return not isinstance(value, dict | list)


def _scalar(value: str | int | float | Decimal | None) -> yaml.Event:
    if not isinstance(value, str):
        return yaml.ScalarEvent(None, None, (True, False), to_json(value))
    if _ODD_BREAK.search(value):
        style = '"'
    elif "\n" in value:
        style = "|"
    else:
        style = "'" if _LOOKS_TYPED.fullmatch(value) else ""
    return yaml.ScalarEvent(None, None, (True, True), value, style=style)
