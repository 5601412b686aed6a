"""What SQL gave back. Rows are counted as they stream past, and only the first are kept."""

from collections.abc import Sequence

from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

SHOWN_ROWS = 20
SHOWN_CHARACTERS = 8192
"""Of a result's rows, and likewise of notices, a run keeps this much."""
PASSED_ROWS = 100_000
PASSED_BYTES = 32_000_000
"""The most that one step can pass to the next."""

_COMMAND = ExecStatus.COMMAND_OK.value
_CHUNK = ExecStatus.TUPLES_CHUNK.value


class Result:
    """Describes the last statement of a command."""

    __slots__ = ("_over", "_size", "columns", "count", "is_cut", "keeps_all", "rows", "tag")

    def __init__(self, keeps_all: bool = False) -> None:
        self.keeps_all = keeps_all
        self.tag = b""
        self.count: int | None = None  # rows returned or changed
        self.columns: list[str] | None = None  # None unless it returned a result
        self.rows: list[list[str | None]] = []
        self.is_cut = False
        self._size = 0
        self._over = True

    def add(self, part: PGresult) -> None:
        status = part.status
        if status == _COMMAND:
            self.tag, self.count = part.command_status or b"", part.command_tuples
            self.columns, self.rows, self.is_cut = None, [], False
            return
        if self._over:
            self.columns = [_text(part.fname(n)) or "" for n in range(part.nfields)]
            self.tag, self.count, self.rows, self.is_cut, self._size = b"", 0, [], False, 0
        self._over = status != _CHUNK
        self.tag = part.command_status or self.tag
        self.count = (self.count or 0) + part.ntuples
        if not self.is_cut:
            self._keep(part)

    def _keep(self, part: PGresult) -> None:
        rows, size = (
            (PASSED_ROWS, PASSED_BYTES) if self.keeps_all else (SHOWN_ROWS, SHOWN_CHARACTERS)
        )
        for number in range(part.ntuples):
            if len(self.rows) >= rows or self._size >= size:
                self.is_cut = True
                return
            values = [part.get_value(number, column) for column in range(part.nfields)]
            self._size += sum(len(value) for value in values if value)
            self.rows.append([_text(value and value[: size + 1]) for value in values])
        self.is_cut = self._size > size

    @property
    def message(self) -> str:
        """As pg_cron words it."""
        if self.columns is None:
            return self.tag.decode()
        return "1 row" if self.count == 1 else f"{self.count} rows"

    @property
    def output(self) -> str | None:
        """The first rows, with tabs between columns. A void function shows nothing."""
        if not self.rows or self.rows == [[""]]:
            return None
        shown: list[Sequence[str | None]] = [self.columns or [], *self.rows[:SHOWN_ROWS]]
        text = "\n".join("\t".join([value or "" for value in row]) for row in shown)
        if len(text) > SHOWN_CHARACTERS or len(shown) <= (self.count or 0):
            return f"{text[:SHOWN_CHARACTERS]}\n[... cut: {self.message} in all]"
        return text


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="replace")
