"""An HTTP server on loopback that records what it is sent."""

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """`body` is bytes, or an iterable of them to send piece by piece."""

    body: bytes | Iterable[bytes] = b"ok"
    status: int = 200
    headers: dict = field(default_factory=dict)


class HttpServer(ThreadingHTTPServer):
    """`with HttpServer() as web:` answers 200 at `web.url`, and keeps `web.requests`.

    `web.replies[path]` is another Reply, or a function from the Request to one. A function that
    should never answer waits for `web.closing`.
    """

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if certificate:
            self.socket = certificate.context.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        self.requests = []
        self.replies = {}
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.replies.get(self.path.partition("?")[0], Reply())
        if callable(reply):
            reply = reply(request) or Reply()
        headers, pieces = reply.headers, reply.body
        if isinstance(pieces, bytes):
            headers, pieces = {"Content-Length": len(pieces), **headers}, [pieces]
        with suppress(OSError):  # The client may have given up.
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            for piece in pieces if self.command != "HEAD" else ():
                self.wfile.write(piece)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
