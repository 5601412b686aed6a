"""Moves the data of one COPY between libpq and a file descriptor.

libpq hands over one row at a time. A bare loop in a thread keeps up with psql; psycopg's `Copy`,
which awaits each row, does not.
"""

import codecs
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from pgtick.steps.context import StepError
from pgtick.steps.threads import in_thread

_CHUNK = 256 * 1024
_FORMS = {ExecStatus.COPY_IN: "COPY ... FROM STDIN", ExecStatus.COPY_OUT: "COPY ... TO STDOUT"}

Check = Callable[[], None]
"""Called while a descriptor stays silent; raises to give up on it."""


class Pump:
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._pgconn = connection.pgconn
        self._stop = threading.Event()

    async def start(self, sql: str, direction: ExecStatus) -> None:
        await in_thread(self._start, sql, direction, stop=self._stop.set)

    async def unload(self, target: int, check: Check = lambda: None) -> int:
        """Write the server's rows to a descriptor, and count them."""
        return await in_thread(self._unload, target, check, stop=self._stop.set)

    async def load(self, source: int, check: Check = lambda: None) -> int:
        """Send the server all that a descriptor gives, and count the rows."""
        return await in_thread(self._load, source, check, stop=self._stop.set)

    def _start(self, sql: str, direction: ExecStatus) -> None:
        # The extended protocol admits only one statement.
        self._pgconn.send_query_params(sql.encode(), None)
        self._flush()
        result = self._next_result()
        if result is None or result.status != direction:
            raise StepError(f"sql must be one {_FORMS[direction]} statement")

    def _unload(self, target: int, check: Check) -> int:
        os.set_blocking(target, False)
        next_row = self._pgconn.get_copy_data
        batch = bytearray()
        while True:
            size, row = next_row(1)
            while size > 0:
                batch += row
                size, row = next_row(1)
            if size < 0 or len(batch) >= _CHUNK:
                while batch:
                    self._wait(target, select.POLLOUT, check)
                    with suppress(BlockingIOError):
                        del batch[: os.write(target, batch)]
            if size < 0:
                return self._row_count()
            self._receive()

    def _load(self, source: int, check: Check) -> int:
        # Spreadsheets begin a file with a byte order mark, which COPY would take for data.
        mark = codecs.BOM_UTF8
        while True:
            self._wait(source, select.POLLIN, check)
            if not (data := os.read(source, _CHUNK)):
                break
            data, mark = data.removeprefix(mark), b""
            while not self._pgconn.put_copy_data(data):
                self._flush()
            self._flush()
        while not self._pgconn.put_copy_end():
            self._flush()
        self._flush()
        return self._row_count()

    def _row_count(self) -> int:
        count = 0
        while result := self._next_result():
            count = result.command_tuples or 0
        return count

    def _next_result(self) -> PGresult | None:
        while self._pgconn.is_busy():
            self._receive()
        result = self._pgconn.get_result()
        if result is not None and result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
        return result

    def _receive(self) -> None:
        self._wait(self._pgconn.socket, select.POLLIN)
        self._pgconn.consume_input()

    def _flush(self) -> None:
        while self._pgconn.flush():
            self._wait(self._pgconn.socket, select.POLLIN | select.POLLOUT)
            self._pgconn.consume_input()

    def _wait(self, descriptor: int, events: int, check: Check = lambda: None) -> None:
        poll = select.poll()
        poll.register(descriptor, events)
        while not self._stop.is_set():
            if poll.poll(100):
                return
            check()
        raise StepError("the COPY was stopped")
