"""The database's clock, read between round trips. The node's own wall clock is never used."""

import time
from datetime import UTC, datetime


class Clock:
    def __init__(self) -> None:
        self._offset: float | None = None

    def observe(self, reading: float, asked_at: float) -> None:
        """The server read its clock at some time between `asked_at` and now.

        Keeping the lowest offset that fits means that nothing is ever started early.
        """
        lowest, highest = reading - time.monotonic(), reading - asked_at
        if self._offset is None or not lowest <= self._offset <= highest:
            self._offset = lowest

    def now(self) -> float:
        return time.monotonic() + (self._offset or 0)

    def instant(self) -> datetime:
        return datetime.fromtimestamp(self.now(), UTC)
