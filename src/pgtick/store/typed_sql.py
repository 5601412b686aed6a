"""Runs whatever SQL someone types, within limits of rows and time."""

import selectors
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from psycopg import OperationalError
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from pgtick.store.schema import Connection

MAX_ROWS = 500
MAX_VALUE_CHARACTERS = 2000
MAX_CHARACTERS = 1_000_000


@dataclass
class Answer:
    """What the last statement gave."""

    columns: list[str] = field(default_factory=list)
    rows: list[list[str | None]] = field(default_factory=list)
    row_count: int = 0  # also those past the limit
    status: str = ""
    error: str | None = None


def run(connection: Connection, watchdog: Connection, text: str, seconds: float) -> Answer:
    """Use up `connection`. At the limit `watchdog` ends it: SQL can undo a timeout of its own."""
    answer, finished, room = Answer(), True, 0
    connection.execute("RESET ALL")  # the role's own search_path and time zone
    pgconn = connection.pgconn
    pgconn.send_query(text.encode())
    pgconn.set_single_row_mode()
    try:
        for result in _results(pgconn, time.monotonic() + seconds):
            if result.status in (ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH):
                return Answer(error="COPY to or from the client does not work here.")
            if result.status == ExecStatus.FATAL_ERROR:
                return Answer(error=result.get_error_message())
            if finished:
                names = [_text(result.fname(n)) or "" for n in range(result.nfields)]
                answer, room = Answer(names), MAX_CHARACTERS
            if finished := result.status != ExecStatus.SINGLE_TUPLE:
                answer.status = _text(result.command_status) or ""
                continue
            answer.row_count += 1
            if answer.row_count <= MAX_ROWS and room > 0:
                answer.rows.append([_text(result.get_value(0, n)) for n in range(result.nfields)])
                room -= sum(len(value or "") for value in answer.rows[-1])
    except TimeoutError:
        watchdog.execute("SELECT pg_terminate_backend(%s, 2000)", [pgconn.backend_pid])
        answer.error = f"Stopped at the limit of {seconds:g} s. Uncommitted work was rolled back."
    except OperationalError as error:
        answer.error = str(error)
    else:
        if pgconn.transaction_status == TransactionStatus.INTRANS:
            answer.error = "The transaction was left open, so it was rolled back. End with COMMIT."
    return answer


def _results(pgconn: PGconn, deadline: float) -> Iterator[PGresult]:
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        while (left := deadline - time.monotonic()) > 0:
            if pgconn.flush() or pgconn.is_busy():
                selector.select(min(left, 0.05))
                pgconn.consume_input()
            elif (result := pgconn.get_result()) is not None:
                yield result
            else:
                return
    raise TimeoutError


def _text(value: bytes | None) -> str | None:
    if value is None:
        return None
    text = value.decode(errors="replace")
    return text if len(text) <= MAX_VALUE_CHARACTERS else text[:MAX_VALUE_CHARACTERS] + "…"
