"""Keeps the start and the end of a stream of any length."""

from collections.abc import Collection

from pgtick.steps.context import OUTPUT_LIMIT
from pgtick.store.redact import scrub

# Both ends and a few lines of our own fit in the limit.
_END_SIZE = OUTPUT_LIMIT // 2 - 512


class Output:
    def __init__(self, passwords: Collection[str]) -> None:
        self._passwords = passwords
        self._head = bytearray()
        self._tail = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        room = _END_SIZE - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_END_SIZE:]
        self._size += len(data)

    def text(self) -> str:
        """What was kept, as text that PostgreSQL can store and that shows no password."""
        if self._size <= 2 * _END_SIZE:
            return self._clean(bytes(self._head) + self._tail).strip()
        # A cut may fall inside a password, whose pieces would no longer be recognised.
        margin = max(map(len, self._passwords), default=0)
        head = self._clean(bytes(self._head))[: -margin or None][:_END_SIZE]
        tail = self._clean(self._tail)[margin:][-_END_SIZE:]
        return f"{head}\n[... cut: {self._size} bytes in all ...]\n{tail}".strip()

    def _clean(self, data: bytes) -> str:
        return scrub(data.decode(errors="replace").replace("\0", "\ufffd"), self._passwords)
