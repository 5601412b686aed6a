"""JSON whose numbers keep every digit, as in jsonb, and are still floats to those who show them."""

import json
from collections.abc import Iterator
from typing import Any

from pgtick.store.plain import plain


class _Number(float):
    digits: str


def _number(digits: str) -> _Number:
    number = _Number(digits)
    number.digits = digits
    return number


def loads(text: str) -> Any:
    return json.loads(text, parse_float=_number)


def dumps(value: object) -> str:
    match value:
        case _Number():
            return value.digits
        case dict():
            members = map("{}: {}".format, map(dumps, map(str, value)), map(dumps, value.values()))
            return "{" + ", ".join(members) + "}"
        case list():
            return "[" + ", ".join(map(dumps, value)) + "]"
    return json.dumps(value, default=plain, ensure_ascii=False)


def with_digits_of(stored: object, edited: Any) -> Any:
    """Give back their digits to the numbers of `stored` that an editor has rounded to floats."""
    known = {number: number for number in _numbers(stored)}
    if not known:
        return edited

    def restore(digits: str) -> float:
        number = _number(digits)
        return known.get(number, number) if digits == repr(number) else number

    return json.loads(dumps(edited), parse_float=restore)


def _numbers(value: object) -> Iterator[_Number]:
    pending = [value]
    while pending:
        match item := pending.pop():
            case _Number():
                yield item
            case dict():
                pending += item.values()
            case list():
                pending += item
