"""One thin layer over libpq, for the connections that every run passes through.

psycopg's cursors cost more than a short statement does. Here a round trip is one write, a
callback on the socket and one future, however many statements it carries.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

Parameters = Sequence[bytes | None]


class Prepared(NamedTuple):
    name: bytes
    parameters: Parameters


Statement = bytes | Prepared | tuple[bytes, Parameters | None]
"""With None for its parameters, a statement is only described."""
Sink = Callable[[PGresult], None]

_CHUNK_ROWS = 32  # held at once, whatever their size
_LOOK_SECONDS = 0.25
_SYNC = ExecStatus.PIPELINE_SYNC.value
_ERROR = ExecStatus.FATAL_ERROR.value
_ABORTED = ExecStatus.PIPELINE_ABORTED.value
_COPY = frozenset({ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH})
_NONE = range(0)


def field(result: PGresult, code: DiagnosticField) -> str:
    return (result.error_field(code) or b"").decode(errors="replace")


class Reply:
    __slots__ = ("completed", "copy", "error", "last")

    def __init__(self) -> None:
        self.completed = 0  # statements of a pipeline that succeeded
        self.last: PGresult | None = None
        self.error: PGresult | None = None
        self.copy = False  # a statement began to COPY over the connection, which was then closed

    def value(self) -> bytes | None:
        """The first value of the last statement."""
        assert self.last is not None
        return self.last.get_value(0, 0) if self.last.ntuples else None


class Wire:
    """Carries one exchange at a time. A lost connection is no exception: it sets `closed`."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self.connection = connection
        self.closed = False
        self.last_words: tuple[str, str] | None = None  # SQLSTATE and text of a FATAL error
        self.on_close: Callable[[], object] | None = None
        self.on_notify: Callable[[bytes, bytes], object] | None = None
        self.on_notice: Sink | None = None
        self.pending: asyncio.Future[Reply] | None = None
        self._libpq = connection.pgconn
        self._socket = self._libpq.socket
        self._loop = asyncio.get_running_loop()
        self._reply = Reply()
        self._sink: Sink | None = None
        self._streamed = _NONE
        self._pipelined = True
        self._libpq.notice_handler = self._notice
        self._libpq.enter_pipeline_mode()
        self._loop.add_reader(self._socket, self._read)
        self._loop.call_later(_LOOK_SECONDS, self._look)

    def send(
        self, statements: Sequence[Statement], sink: Sink | None = None, streamed: range = _NONE
    ) -> asyncio.Future[Reply]:
        """Run statements until one fails. Results of those in `streamed` go to `sink`."""
        future = self._begin(sink, streamed)
        libpq = self._libpq
        try:
            for statement in statements:
                if isinstance(statement, bytes):
                    libpq.send_query_params(statement, None)
                elif isinstance(statement, Prepared):
                    libpq.send_query_prepared(*statement)
                elif statement[1] is None:
                    libpq.send_prepare(b"", statement[0])
                    libpq.send_describe_prepared(b"")
                else:
                    libpq.send_query_params(statement[0], statement[1])
            if 0 in streamed:
                libpq.set_chunked_rows_mode(_CHUNK_ROWS)
            libpq.pipeline_sync()
            if libpq.flush():
                self._loop.add_writer(self._socket, self._write)
        except psycopg.OperationalError:
            self.close()
        return future

    def send_whole(self, text: bytes, sink: Sink) -> asyncio.Future[Reply]:
        """Run text as one simple query, in which the server finds the statements itself."""
        future = self._begin(sink, range(1))
        self._pipelined = False
        try:
            self._libpq.exit_pipeline_mode()
            self._libpq.send_query(text)
            self._libpq.set_chunked_rows_mode(_CHUNK_ROWS)
            if self._libpq.flush():
                self._loop.add_writer(self._socket, self._write)
        except psycopg.OperationalError:
            self.close()
        return future

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._libpq.notice_handler = None
            self._libpq.finish()
            if self.on_close:
                self.on_close()
        self._finish()

    def _begin(self, sink: Sink | None, streamed: range) -> asyncio.Future[Reply]:
        self._reply = Reply()
        self._sink = sink
        self._streamed = streamed
        self.pending = future = self._loop.create_future()
        return future

    def _finish(self) -> None:
        future, self.pending, self._sink = self.pending, None, None
        if future is not None and not future.cancelled():
            future.set_result(self._reply)

    def _write(self) -> None:
        try:
            if not self._libpq.flush():
                self._loop.remove_writer(self._socket)
        except psycopg.OperationalError:
            self.close()
        else:
            self._read()  # libpq reads while it writes, which the socket will not announce

    def _look(self) -> None:
        """After a reset uvloop calls the reader only once, which may find just the last words."""
        if not self.closed:
            self._loop.call_later(_LOOK_SECONDS, self._look)
            self._read()

    def _read(self) -> None:
        libpq = self._libpq
        try:
            libpq.consume_input()
            if self.pending is not None:
                self._collect()
            if self.pending is None and not self.closed:
                # Also parses what came unasked, such as a last FATAL.
                while notice := libpq.notifies():
                    if self.on_notify:
                        self.on_notify(notice.relname, notice.extra)
        except psycopg.OperationalError:
            self.close()

    def _collect(self) -> None:
        libpq, reply, sink, streamed = self._libpq, self._reply, self._sink, self._streamed
        while not libpq.is_busy():
            result = libpq.get_result()
            if result is None:
                if not self._pipelined:
                    self._pipelined = True
                    libpq.enter_pipeline_mode()
                    return self._finish()
                if reply.error is None:
                    reply.completed += 1
                    if reply.completed in streamed:
                        libpq.set_chunked_rows_mode(_CHUNK_ROWS)
                continue
            status = result.status
            if status == _SYNC:
                return self._finish()
            if status == _ERROR:
                self._notice(result)
                reply.error = reply.error or result
            elif status in _COPY:
                reply.copy = True
                return self.close()
            elif status != _ABORTED:
                reply.last = result
                if sink is not None and reply.completed in streamed:
                    sink(result)
        return None

    def _notice(self, result: PGresult) -> None:
        severity = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED)
        if severity in (b"FATAL", b"PANIC"):
            text = result.error_message.decode(errors="replace")
            self.last_words = (field(result, DiagnosticField.SQLSTATE), text)
        elif severity not in (b"ERROR", None) and self.on_notice:
            self.on_notice(result)
