"""A TCP proxy that adds a delay to each round trip. Run as a script, it is that process."""

import select
import selectors
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager, suppress

HOST = "127.0.0.1"


@contextmanager
def delaying_proxy(port, seconds):
    """Gives the proxy's own port and its process id."""
    command = [sys.executable, __file__, str(port), str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline()), process.pid


def serve(port, delay):
    """Requests pass at once and replies wait out the whole delay, which halves the timers."""
    listener = socket.create_server((HOST, 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    selector.register(sys.stdin, selectors.EVENT_READ)
    held = deque()
    while True:
        if held:
            # Alone, the selector would round the wait up to a whole millisecond.
            select.select([selector], [], [], max(held[0][0] - time.monotonic(), 0))
        for key, _ in selector.select(0 if held else None):
            if key.fileobj is sys.stdin:
                return
            if key.fileobj is listener:
                client, server = listener.accept()[0], socket.create_connection((HOST, port))
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    selector.register(source, selectors.EVENT_READ, (sink, source is server))
                continue
            sink, is_reply = key.data
            data = _receive(key.fileobj)
            if not data:
                selector.unregister(key.fileobj)
            if is_reply and delay:
                held.append((time.monotonic() + delay, sink, data))
            else:
                _send(sink, data)
        while held and held[0][0] <= time.monotonic():
            _send(*held.popleft()[1:])


def _receive(source):
    with suppress(OSError):
        return source.recv(65536)
    return b""


def _send(sink, data):
    try:
        if data:
            sink.sendall(data)
        else:
            sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass  # It has hung up, which its own reading side will find.


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]))
