"""Splits a command into statements, and tells whether they can share a transaction block."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

LONG = 100_000
"""A longer command is slow to read, and is not remembered."""

# Most commands are one plain statement, and need no parser.
_PLAIN = re.compile(
    r"\s*(?:select|insert|update|delete|merge|with|refresh|analyze|truncate|notify)\b[^;]*;?\s*",
    re.IGNORECASE | re.ASCII,
)
_CONTROL = {"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"}
_LANGUAGES = {"plpgsql", "sql"}


@dataclass(frozen=True, slots=True)
class Command:
    statements: tuple[bytes, ...]
    mode: str = "atomic"  # what `auto` comes to, unless a procedure or the server objects
    lines: tuple[int, ...] = (0,)  # before each statement
    procedures: tuple[tuple[str | None, str], ...] = ()  # (schema, name) of each CALL
    controls_transaction: bool = False
    is_plain: bool = False  # one query, or one change of rows


def read(text: str) -> Command:
    if _PLAIN.fullmatch(text):
        return Command((text.encode(),), is_plain=True)
    return _read(text) if len(text) <= LONG else _read.__wrapped__(text)


@lru_cache(maxsize=512)
def _read(text: str) -> Command:
    import postgast  # big, and many installations never need it

    try:
        statements = postgast.split(text)
    except postgast.PgQueryError:
        return Command((text.encode(),), "as_is")  # the server may know better, or will say why

    modes, lines, procedures = set(), [], []
    controls, position, line = False, 0, 0
    for statement in statements:
        start = text.index(statement, position)
        line += text.count("\n", position, start)
        lines.append(line)
        line += statement.count("\n")
        position = start + len(statement)
        if _PLAIN.fullmatch(statement):
            continue
        words = list(_tokens(statement))
        first = words[0].lower()
        if first in _CONTROL or [w.lower() for w in words[:2]] == ["prepare", "transaction"]:
            controls = True
        elif first == "vacuum":
            modes.add("statements")
        elif first == "do" and _block_may_commit(words[1:]):
            modes.add("as_is")
        elif first == "call":
            *qualifiers, name = map(_identifier, list(takewhile("(".__ne__, words[1:]))[::2])
            procedures.append((qualifiers[-1] if qualifiers else None, name))
    mode = "as_is" if controls else max(modes, default="atomic")  # `statements` beats `as_is`
    encoded = tuple(statement.encode() for statement in statements) or (b"",)
    return Command(encoded, mode, tuple(lines) or (0,), tuple(procedures), controls)


@lru_cache(maxsize=128)
def body_may_commit(language: str, body: str) -> bool:
    """False only if it is certain that this code neither ends a transaction nor calls on."""
    import postgast

    if language not in _LANGUAGES:
        return True
    try:
        words = ["", *map(str.lower, _tokens(body)), ""]
    except postgast.PgQueryError:
        return True
    return any(
        word in ("rollback", "call")
        or (word == "commit" and before != "on")
        or (word == "do" and after not in ("nothing", "update", "select", "instead", "also"))
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
    )


def _block_may_commit(words: list[str]) -> bool:
    language = "plpgsql"
    folded = [word.lower() for word in words]
    if "language" in folded:
        at = folded.index("language")
        language = folded[at + 1].strip("'\"")
        del words[at : at + 2]
    body = words[0]
    if body.startswith("$"):
        tag = body.index("$", 1) + 1
        return body_may_commit(language, body[tag:-tag])
    if re.fullmatch("'(?:[^']|'')*+'", body):
        return body_may_commit(language, body[1:-1].replace("''", "'"))
    return True


def _tokens(text: str) -> Iterator[str]:
    import postgast

    encoded = text.encode()
    for token in postgast.scan(text).tokens:
        word = encoded[token.start : token.end].decode()
        if not word.startswith(("--", "/*")):
            yield word


def _identifier(word: str) -> str:
    if word.startswith('"'):
        return word[1:-1].replace('""', '"')
    return word.encode().lower().decode()  # the server folds only ASCII
