"""Writes values into SQL that people will read, copy and run."""

from collections.abc import Mapping, Sequence
from itertools import count

from pgtick.errors import UserError


def literal(value: object) -> str:
    """It means the same whatever standard_conforming_strings is, and in psql."""
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, list):
        return f"ARRAY[{', '.join(map(literal, value))}]::text[]"
    text = str(value)
    if "\0" in text:
        raise UserError("PostgreSQL cannot store a NUL character")
    if "'" not in text and "\\" not in text:
        return f"'{text}'"
    taken = {*text.split("$")}
    tag = next(tag for n in count() if (tag := f"q{n}" if n else "") not in taken)
    return f"${tag}${text}${tag}$"


def call(function: str, arguments: Mapping[str, str]) -> str:
    listed = ",\n".join(f"    {name} => {text}" for name, text in arguments.items())
    return f"SELECT {function}(\n{listed}\n);"


def update(table: str, assignments: Mapping[str, str], condition: str) -> str:
    listed = ",\n    ".join(f"{name} = {text}" for name, text in assignments.items())
    return f"UPDATE {table}\nSET {listed}\nWHERE {condition};"


def script(statements: Sequence[str]) -> str:
    return "\n".join(["BEGIN;", *statements, "COMMIT;"] if len(statements) > 1 else statements)
