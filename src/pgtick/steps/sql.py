"""Sends a command in each of the three transaction modes."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import orjson
from psycopg.pq import TransactionStatus

from pgtick.steps import classify
from pgtick.steps.classify import Command
from pgtick.steps.context import StepError
from pgtick.steps.result import PASSED_BYTES, PASSED_ROWS, Result
from pgtick.steps.session import Session, SqlError
from pgtick.store.wire import Reply, Statement

# Last, so that SET TRANSACTION still works. It also forces an id, which a lone NOTIFY lacks.
_READ_XID = b"SELECT pg_catalog.pg_current_xact_id()"
_PROCEDURES = b"""
SELECT pg_catalog.json_agg(ARRAY[l.lanname::pg_catalog.text, p.prosrc])
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
WHERE p.proname = $2 AND p.prokind = 'p' AND ($1::pg_catalog.text IS NULL
    OR p.pronamespace = pg_catalog.to_regnamespace(pg_catalog.quote_ident($1))::pg_catalog.oid)
"""
_TAKES_JSON_TEXT = {25, 114, 1043, 3802}  # text, json, varchar, jsonb
_MAX_PARAMETERS = 65535


def settings(values: dict[str, bytes]) -> Statement:
    """Not SET, whose every new value would take up an entry of pg_stat_statements."""
    return _set_config(tuple(values)), list(values.values())


@cache
def _set_config(names: tuple[str, ...]) -> bytes:
    calls = (f"pg_catalog.set_config('{name}', ${n}, false)" for n, name in enumerate(names, 1))
    return f"SELECT {', '.join(calls)}".encode()


def begin(values: dict[str, bytes], command: Command) -> list[Statement]:
    """Opens a transaction, in a session that has these settings."""
    if not values:
        return [b"BEGIN"]
    if command.is_plain:
        return [b"BEGIN", settings(values)]
    # The command may start with SET TRANSACTION or LOCK, which must come before any query.
    return [b"BEGIN", settings(values), b"COMMIT AND CHAIN"]


async def choose_mode(session: Session, text: str, command: Command) -> str:
    """What `auto` comes to for this command on this session."""
    if "\\" in text:
        conforms = session.wire.connection.pgconn.parameter_status(b"standard_conforming_strings")
        if conforms != b"on" or "standard_conforming_strings" in text.lower():
            return "as_is"
    if command.mode == "atomic":
        for schema, name in command.procedures:
            # Every namesake counts: the command may change search_path before it calls.
            arguments = [schema.encode() if schema else None, name.encode()]
            bodies = (await session.ask((_PROCEDURES, arguments))).value()
            if not bodies or any(classify.body_may_commit(*body) for body in json.loads(bodies)):
                return "as_is"
    return command.mode


async def run_atomic(
    session: Session,
    before: Sequence[Statement],
    command: Command,
    parameter: str | None,
    after: Sequence[Statement],
    result: Result,
) -> str:
    """Run inside a transaction, which `before` opens if need be. Gives the transaction's id."""
    statements: Sequence[Statement] = command.statements
    if parameter is not None:
        statements, before = await _bind(session, before, command, parameter)
    streamed = range(len(before), len(before) + len(statements))
    reply = await session.wire.send([*before, *statements, *after, _READ_XID], result.add, streamed)
    _check(session, reply, command, -len(before), result)
    return (reply.value() or b"").decode()


async def commit(session: Session, reset: bool) -> None:
    """Raises SqlError if the transaction was rolled back, and SessionLost if none can tell."""
    reply = await session.wire.send([b"COMMIT", *session.resets] if reset else (b"COMMIT",))
    if not reply.completed:
        session.checked(reply)
    session.is_clean = reply.completed > len(session.resets)


async def run_unguarded(
    session: Session,
    mode: str,
    text: str,
    command: Command,
    parameter: str | None,
    result: Result,
    is_stopped: Callable[[], bool],
) -> None:
    """Run outside any transaction of ours, so that nothing can take it back."""
    wire = session.wire
    statements, _ = await _bind(session, (), command, parameter)
    if not isinstance(statements[0], bytes):
        _check(session, await wire.send(statements, result.add, range(1)), command, 0, result)
    elif mode == "as_is":
        _check(session, await wire.send_whole(text.encode(), result.add), command, None, result)
    else:
        for index, statement in enumerate(command.statements):
            _check(session, await wire.send_whole(statement, result.add), command, index, result)
            if is_stopped() and index + 1 < len(statements):
                raise StepError("it was stopped between two statements")
    if wire.connection.pgconn.transaction_status != TransactionStatus.IDLE:
        session.close()
        raise StepError(
            "the command left a transaction open, and its work was rolled back: add COMMIT"
        )


def _check(
    session: Session, reply: Reply, command: Command, shift: int | None, result: Result
) -> None:
    try:
        session.checked(reply)
    except SqlError as error:
        if shift is not None and 0 <= error.index + shift < len(command.lines):
            error.args = (_renumber(str(error), command.lines[error.index + shift]),)
        raise
    finally:
        session.is_clean = False
    if result.keeps_all and result.is_cut:
        raise StepError(
            f"a step can pass on at most {PASSED_ROWS:,} rows and {PASSED_BYTES // 10**6} MB, "
            f"and this one gave {result.message}"
        )


def _renumber(message: str, lines_before: int) -> str:
    """Count an error's LINE from the start of the command, and not of its statement."""

    def shifted(match: re.Match[str]) -> str:
        number = str(int(match[1]) + lines_before)
        return f"LINE {number}:{match[2]}{' ' * (len(number) - len(match[1]))}"

    if "\nQUERY:" in message:  # the line is one of that query
        return message
    return re.sub(r"(?m)^LINE (\d+):(.*\n)", shifted, message, count=1)


async def _bind(
    session: Session, before: Sequence[Statement], command: Command, parameter: str | None
) -> tuple[Sequence[Statement], Sequence[Statement]]:
    """The statements to send, and what of `before` is still to be sent."""
    values = [] if parameter is None else _read_values(parameter)
    if not values:
        return command.statements, before
    if len(command.statements) > 1:
        raise StepError("a command with parameters must be one statement")
    [text] = command.statements
    as_array = set()
    if any(isinstance(value, list) for value in values):
        described = (await session.ask(*before, (text, None))).last
        assert described is not None
        types = map(described.param_type, range(described.nparams))
        as_array = {n for n, oid in enumerate(types) if oid not in _TAKES_JSON_TEXT}
        before = ()
    return [(text, [_value(value, n in as_array) for n, value in enumerate(values)])], before


def _read_values(parameter: str) -> list[Any]:
    try:
        # Numbers stay as they were written, whatever their size.
        values = json.loads(parameter, parse_int=orjson.Fragment, parse_float=orjson.Fragment)
        orjson.dumps(values)
    except (RecursionError, orjson.JSONEncodeError):
        raise StepError("bad parameter: it is nested too deeply") from None
    if not isinstance(values, list) or len(values) > _MAX_PARAMETERS:
        raise StepError('bad parameter: must be a JSON array of values, such as ["a", 1]')
    return values


def _value(value: Any, as_array: bool) -> bytes | None:
    if value is None:
        return None
    if as_array and isinstance(value, list):
        return b"{%s}" % b",".join(map(_element, value))
    return value.encode() if isinstance(value, str) else orjson.dumps(value)


def _element(value: Any) -> bytes:
    text = _value(value, as_array=True)
    if text is None or isinstance(value, list):
        return text or b"NULL"
    return b'"%s"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
