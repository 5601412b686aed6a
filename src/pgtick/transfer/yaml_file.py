"""The one YAML reader. It keeps each value as written, with its place in the file.

Whoever uses a value says what it should be, so `no`, `02:30`, `010` and `1.10` stay text where
text is wanted. libyaml only splits the file into events: it builds nothing and runs nothing.
"""

import difflib
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from pgtick.errors import UserError

MAX_BYTES = 64_000_000  # of the file, and of its text with aliases written out
MAX_VALUES = 2_000_000  # likewise
MAX_DEPTH = 110

_NULLS = {"", "~", "null", "Null", "NULL"}
_LITERALS = {text: word == "true" for word in ("true", "false")
             for text in (word, word.title(), word.upper())}  # fmt: skip
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,19}")
_NEEDS_QUOTES = re.compile(r"alias|cannot start any token|values are not allowed")


class FileError(UserError):
    """A file cannot be used. The message names the place and the cause."""


@dataclass(slots=True)
class Node:
    """A value in a file. Each method gives it as one kind of thing, or raises FileError."""

    value: "str | list[Node] | dict[str, Node]"
    file: str
    line: int
    key: str = ""  # under which it, or its list, stands
    plain: bool = False  # a scalar without quotes

    def error(self, problem: str) -> FileError:
        key = f"{self.key[:80]}: " if self.key else ""
        return FileError(f"{self.file}:{self.line}: {key}{problem}")

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.unexpected("text")
        return self.value

    def boolean(self) -> bool:
        if not isinstance(self.value, str) or self.value.lower() not in _FLAGS:
            raise self.unexpected("true or false")
        return _FLAGS[self.value.lower()]

    def integer(self) -> int:
        if not isinstance(self.value, str) or not _WHOLE_NUMBER.fullmatch(self.value):
            raise self.unexpected("a whole number")
        return int(self.value)

    def items(self) -> "list[Node]":
        if self.is_null:
            return []
        if not isinstance(self.value, list):
            raise self.unexpected("a list")
        return self.value

    def mapping(self, known: Collection[str] | None = None) -> "dict[str, Node]":
        """Its keys and values. A key that is not among `known` is refused."""
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            raise self.unexpected("keys and values")
        for key, node in self.value.items():
            if known is not None and key not in known:
                raise node.error(f"unknown key{suggestion(key, known)}")
        return self.value

    def data(self) -> Any:
        """As JSON would give it. A number is an int or a Decimal, and so loses no digit."""
        value = self.value
        if isinstance(value, dict):
            return {key: node.data() for key, node in value.items()}
        if isinstance(value, list):
            return [node.data() for node in value]
        return plain_meaning(value) if self.plain else value

    def unexpected(self, what: str) -> FileError:
        if isinstance(self.value, str):
            found = f'"{self.value[:60]}"' if self.value else "nothing"
        else:
            found = "a list" if isinstance(self.value, list) else "keys and values"
        return self.error(f"expected {what}, found {found}")


def plain_meaning(text: str) -> Any:
    """What a scalar without quotes means where any JSON value would do."""
    if text in _NULLS:
        return None
    if _JSON_NUMBER.fullmatch(text):
        return int(text) if len(text) < 19 and _WHOLE_NUMBER.fullmatch(text) else Decimal(text)
    return _LITERALS.get(text, text)


def suggestion(word: str, known: Collection[str]) -> str:
    """The end of a message about an unknown word."""
    close = difflib.get_close_matches(word[:80].lower(), known, n=1)
    return f'; did you mean "{close[0]}"?' if close else ""


def read(path: Path | str) -> Node:
    """Read a file, or standard input if the path is `-`."""
    if str(path) == "-":
        return parse(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    try:
        with Path(path).open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None


def parse(content: bytes, file: str) -> Node:
    if len(content) > MAX_BYTES:
        raise FileError(f"{file}: larger than {MAX_BYTES // 1_000_000} MB")
    try:
        return _Builder(content, file).document()
    except yaml.MarkedYAMLError as error:
        raise FileError(_syntax_error(error, file)) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise FileError(f"{file}:{line}: {error.reason}; save the file as UTF-8 text") from None


def _syntax_error(error: yaml.MarkedYAMLError, file: str) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"{file}:{line}: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if _NEEDS_QUOTES.search(f"{error.problem} {error.context}"):
        message += '; indent with spaces, and quote a value that starts with * or @ or holds ": "'
    return message


class _Builder:
    def __init__(self, content: bytes, file: str) -> None:
        self._next: Any = yaml.CBaseLoader(content).get_event
        self._file = file
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}  # with values, size and height
        self._values = self._size = self._deepest = 0

    def document(self) -> Node:
        found = Node("", self._file, 1, plain=True)
        while (event := self._next()) is not None:
            if isinstance(event, yaml.NodeEvent) and not (node := self._node(event, "", 1)).is_null:
                if not found.is_null:
                    raise node.error('a second document starts here: remove the "---" above it')
                found = node
        return found

    def _node(self, event: Any, key: str, depth: int) -> Node:
        node = Node("", self._file, event.start_mark.line + 1, key)
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, node, depth)
        values, size, deepest = self._values, self._size, self._deepest
        self._deepest = 0
        self._count(node, 1, len(event.value) if kind is yaml.ScalarEvent else 0, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise node.error("tags are not read; put quotes around a value that starts with !")
        if kind is yaml.ScalarEvent:
            node.value, node.plain = event.value, not event.style and not event.tag
            if "\0" in event.value:
                raise node.error("PostgreSQL cannot store the character NUL")
        elif kind is yaml.SequenceStartEvent:
            node.value = items = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                items.append(self._node(item, key, depth + 1))
        else:
            node.value = self._mapping(depth + 1)
        if event.anchor:
            measures = self._values - values, self._size - size, self._deepest - depth
            self._anchors[event.anchor] = (node, *measures)
        self._deepest = max(self._deepest, deepest)
        return node

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, "", depth)
            if not isinstance(name := key.value, str):
                raise key.error("a key must be text; put quotes around a value that starts with {")
            node = self._node(self._next(), name, depth)
            node.line = key.line
            if key.plain and name == "<<":
                for source in node.value if isinstance(node.value, list) else [node]:
                    merged = source.mapping() | merged
            elif name in own:
                raise node.error(f"given twice, first on line {own[name].line}")
            else:
                own[name] = node
        return merged | own if merged else own

    def _alias(self, anchor: str, node: Node, depth: int) -> Node:
        if anchor not in self._anchors:
            raise node.error(f"*{anchor} names no anchor above it; if it is text, put it in quotes")
        target, values, size, height = self._anchors[anchor]
        self._count(node, values, size, depth + height)
        node.value, node.plain = target.value, target.plain
        return node

    def _count(self, node: Node, values: int, size: int, depth: int) -> None:
        self._values += values
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise node.error(f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._size > MAX_BYTES:
            raise node.error(
                f"more than {MAX_VALUES:,} values or {MAX_BYTES // 1_000_000} MB of text, "
                "counting what aliases repeat"
            )
