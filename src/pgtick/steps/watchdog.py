"""Kills the node's programs if the node dies without ending them, as under SIGKILL."""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Each line names all the live process groups. Only the node's death closes the pipe.
_SCRIPT = """
trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class _Watchdog:
    """One small shell for the whole node, started with its first program."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    @contextmanager
    def watching(self, group: int) -> Iterator[None]:
        try:
            with self._lock:
                self._groups.add(group)
                self._report()
            yield
        finally:
            with self._lock:
                self._groups.discard(group)
                self._report()

    def _report(self) -> None:
        if self._shell is None or self._shell.poll() is not None:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "pgtick-watchdog"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )
        assert self._shell.stdin is not None
        self._shell.stdin.write(f"{' '.join(map(str, self._groups))}\n".encode())


watching = _Watchdog().watching
