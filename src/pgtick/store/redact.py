"""Keeps the passwords that users write inline out of logs, history, pages and exports.

Redacting changes nothing but the passwords, so that an edited copy can be restored.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

PLACEHOLDER = "********"

NESTING_LIMIT = 100
"""A parameter nested deeper than this is hidden whole, and no step on the host takes it."""

_ENDING = (
    r"(?:password|passwd|passphrase|_pwd|_pass|secret|token|credentials?|authorization|cookie"
    r"|-auth|(?:api|access|auth|client|functions|private|secret|server|subscription)[-_]?key)"
)
_SENSITIVE_NAME = re.compile(rf"{_ENDING}\Z", re.IGNORECASE)
_QUOTED = r"'(?:[^'\\]|\\.)*+'"
_KEYWORD = re.compile(rf"([^\s=]+)\s*=\s*({_QUOTED}|(?:[^\s\\]|\\.?)*+)", re.DOTALL | re.ASCII)
_URL_PATTERNS = {
    # Up to the last @, since people leave @ and / unescaped; `host:8080/a@b` holds no password.
    "userinfo": r"://[^\s:/\[]*+:(?!\d+(?:[/\s]|,[^@/]*+/))(?P<value>(?:(?!://)[^\n])+)@",
    "user": r"https?://(?P<value>[^\s:/@]++)@(?![^\s/]*@)",
    "query": rf"[?&](?P<name>[\w.-]*{_ENDING})=(?P<value>[^&\s]+)",
}
_TEXT_PATTERNS = {
    "assignment": rf"(?P<name>{_ENDING})=(?P<value>{_QUOTED}|\"[^\"]*+\"|\S+)",
    "header": r"(?P<name>authorization|cookie|api-key|-token): *(?P<value>[^\r\n'\"]+)",
    "json": rf"(?P<name>{_ENDING})\"\s*:\s*\"(?P<value>(?:[^\"\\]|\\.)++)\"",
}
# What decides where a password is sent: in a connection string, and among a parameter's keys.
_SERVER_KEYWORDS = ("host", "hostaddr", "port", "service", "sslmode")
_STEERING_KEY = re.compile(r"host|server|port\Z|url|uri|\A(cmd|args|env|stdin|cwd)\Z", re.I)


class _Span(NamedTuple):
    """Where a password stands in a text. `kind` pairs it with its like in another version."""

    start: int
    end: int
    kind: str


def is_sensitive(name: str) -> bool:
    """Does a key, header or variable of this name hold a credential?"""
    return _SENSITIVE_NAME.search(name) is not None


def is_secret_reference(value: object) -> bool:
    """Is this `{"secret": "name"}`, which names a node's secret and holds none itself?"""
    return (
        isinstance(value, dict) and list(value) == ["secret"] and isinstance(value["secret"], str)
    )


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(NESTING_LIMIT + 1):
        if not (level := [item for parent in level for _, item, _ in _members(parent)]):
            return False
    return True


def redact_connection(text: str) -> str:
    """Hide the passwords in a connection string or URL, or all of it if it is malformed."""
    return _replace(text, _connection_spans(text), lambda _: PLACEHOLDER)


def restore_connection(new: str, stored: str | None) -> str:
    """Put the stored passwords where placeholders stand.

    Raises ValueError if there is none, or if it would now be sent to another server.
    """
    restored = _restore_text(new, stored or "", _connection_spans)
    if restored not in (new, stored) and _server(restored) != _server(stored or ""):
        raise _moved()
    return restored


def _server(connection: str) -> object:
    try:
        keywords = conninfo_to_dict(connection)
    except (psycopg.ProgrammingError, UnicodeError):
        return connection
    return [keywords.get(keyword) for keyword in _SERVER_KEYWORDS]


def redact_parameter(value: Any) -> Any:
    """Copy a step's JSON parameter with its passwords hidden."""
    return PLACEHOLDER if is_too_deep(value) else _redact(value)


def _redact(value: Any) -> Any:
    if isinstance(value, str):
        return _replace(value, _text_spans(value), lambda _: PLACEHOLDER)
    return _rebuild(value, lambda _, item, hidden: PLACEHOLDER if hidden else _redact(item))


def restore_parameter(new: Any, stored: Any) -> Any:
    """Put the stored passwords where placeholders stand.

    Raises ValueError if there is none, or if it might now be sent somewhere else.
    """
    if is_too_deep(new):
        raise ValueError(f"the parameter is nested more than {NESTING_LIMIT} levels deep")
    if is_too_deep(stored):
        return stored if new == PLACEHOLDER else _restore(new, None)
    restored = _restore(new, stored)
    if restored != new and _destinations(_redact(restored)) != _destinations(_redact(stored)):
        raise _moved()
    return restored


def _destinations(shown: Any) -> Any:
    """The parts of a redacted parameter that may say where its passwords go.

    Any of a program's arguments may, so only an object has other parts.
    """
    if not isinstance(shown, dict):
        return shown
    return {
        key.lower(): item
        for key, item in shown.items()
        if _STEERING_KEY.search(key) or (isinstance(item, str) and re.match(r"\w+://", item))
    }


def _restore(new: Any, stored: Any) -> Any:
    if isinstance(new, str):
        return _restore_text(new, stored if isinstance(stored, str) else "", _text_spans)
    old = {key: (item, hidden) for key, item, hidden in _members(stored)}

    def restore(key: str | int, item: Any, hidden: bool) -> Any:
        old_item, old_hidden = old.get(key, (None, False))
        if not hidden:
            return _restore(item, old_item)
        if item != PLACEHOLDER:
            return item
        if not old_hidden:
            raise _nothing_stored()
        return old_item

    return _rebuild(new, restore)


def passwords(parameter: Any = None, connection: str | None = None) -> set[str]:
    """Collect the passwords in a parameter and a connection string, for `scrub`."""
    found = set() if is_too_deep(parameter) else _parameter_passwords(parameter)
    if connection:
        found |= _span_values(connection, _connection_spans(connection))
    return found


def scrub(text: str, passwords: Iterable[str]) -> str:
    """Hide the given passwords in a message or output, also where they stand escaped."""
    forms = {
        form
        for password in passwords
        for form in (password, json.dumps(password)[1:-1], repr(password)[1:-1])
        if form
    }
    if not forms:
        return text
    longest_first = sorted(forms, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), PLACEHOLDER, text)


def _members(value: Any) -> Iterator[tuple[str | int, Any, bool]]:
    """Yield each member of an object or array: its key, itself, and whether it is a password."""
    if isinstance(value, dict) and not is_secret_reference(value):
        for key, item in value.items():
            yield key, item, is_sensitive(str(key)) and _is_inline(item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield (
                index,
                item,
                index > 0 and _is_password_flag(value[index - 1]) and _is_inline(item),
            )


def _is_password_flag(item: Any) -> bool:
    flag = isinstance(item, str) and re.fullmatch(r"--(?!no-)[\w-]+", item) is not None
    return flag and is_sensitive(item)


def _is_inline(item: Any) -> bool:
    return item not in (None, "") and not isinstance(item, bool) and not is_secret_reference(item)


def _rebuild(value: Any, change: Callable[[str | int, Any, bool], Any]) -> Any:
    changed = {key: change(key, item, hidden) for key, item, hidden in _members(value)}
    if not changed:
        return value
    return changed if isinstance(value, dict) else list(changed.values())


def _parameter_passwords(value: Any, hidden: bool = False) -> set[str]:
    if hidden and not isinstance(value, dict | list):
        # A server that complains about `Bearer abc` may quote only `abc`.
        return {str(value), re.sub(r"(?i)^(basic|bearer|token) +", "", str(value))}
    if isinstance(value, str):
        return _span_values(value, _text_spans(value))
    found: set[str] = set()
    for _, item, item_hidden in _members(value):
        found |= _parameter_passwords(item, hidden or item_hidden)
    return found


def _span_values(text: str, spans: list[_Span]) -> set[str]:
    """Each password as it is written, and as it reads without its quoting."""
    found = set()
    for start, end, _ in spans:
        written = text[start:end]
        bare = written[1:-1] if written[0] in "'\"" else written
        found |= {written, unquote(written), re.sub(r"\\(.)", r"\1", bare)}
    return found - {""}


def _connection_spans(text: str) -> list[_Span]:
    everything = [_Span(0, len(text), "all")]
    try:
        password = str(conninfo_to_dict(text).get("password", ""))
    except (psycopg.ProgrammingError, UnicodeError):
        return everything
    if text.startswith(("postgresql://", "postgres://")):
        spans = _find(text, _URL_PATTERNS)
        # libpq has the last word: a URL can spell its password in ways that we do not look for.
        found = not password or any(password in unquote(text[a:b]) for a, b, _ in spans)
        return spans if found else everything
    return [
        _Span(*match.span(2), match[1])
        for match in _KEYWORD.finditer(text)
        if match[2] and (is_sensitive(match[1]) or "://" in match[2])
    ]


def _text_spans(text: str) -> list[_Span]:
    return _find(text, _URL_PATTERNS | _TEXT_PATTERNS)


def _find(text: str, patterns: dict[str, str]) -> list[_Span]:
    """Find passwords, in order. Of two that overlap, the earlier pattern's reading stands."""
    found = [
        (match.start("value"), rank, match.end("value"), kind + match.groupdict().get("name", ""))
        for rank, (kind, pattern) in enumerate(patterns.items())
        for match in re.finditer(pattern, text, re.IGNORECASE)
    ]
    spans: list[_Span] = []
    for start, _, end, kind in sorted(found):
        if not spans or start >= spans[-1].end:
            spans.append(_Span(start, end, kind))
    return spans


def _replace(text: str, spans: list[_Span], replacement: Callable[[_Span], str]) -> str:
    parts, position = [], 0
    for span in spans:
        parts += [text[position : span.start], replacement(span)]
        position = span.end
    return "".join([*parts, text[position:]])


def _restore_text(new: str, stored: str, find: Callable[[str], list[_Span]]) -> str:
    if PLACEHOLDER not in new:
        return new
    old_spans = find(stored)
    if new == _replace(stored, old_spans, lambda _: PLACEHOLDER):
        return stored
    old: dict[str, list[str]] = {}
    for start, end, kind in reversed(old_spans):
        old.setdefault(kind, []).append(stored[start:end])

    def restore(span: _Span) -> str:
        written = new[span.start : span.end]
        before = old[span.kind].pop() if old.get(span.kind) else None
        if PLACEHOLDER not in written:
            return written
        if before is None or written.strip("'\"") != PLACEHOLDER:
            raise _nothing_stored()
        return before

    return _replace(new, find(new), restore)


def _moved() -> ValueError:
    return ValueError(
        f"{PLACEHOLDER} stands for a password that was stored for another host, URL or arguments: "
        "write the password itself"
    )


def _nothing_stored() -> ValueError:
    return ValueError(
        f"{PLACEHOLDER} stands for a stored password, but none is stored in that place: "
        "write the password itself"
    )
