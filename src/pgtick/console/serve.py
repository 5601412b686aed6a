"""Listens, and says at which address."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread
from urllib.parse import urlsplit

import uvicorn

from pgtick.console.app import create_app
from pgtick.console.guards import LOOPBACK_NAMES
from pgtick.console.settings import ConsoleSettings, ServerSettings
from pgtick.console.signin import Sessions
from pgtick.console.visit import Console
from pgtick.errors import UserError


class Listener(uvicorn.Server):
    """It accepts connections from the moment that it is made. `run()` answers them."""

    def __init__(self, settings: ConsoleSettings, servers: dict[str, ServerSettings]) -> None:
        host, url = settings.host, settings.url
        if host not in LOOPBACK_NAMES and not url:
            raise UserError(f"to listen on {host}, give the address that people will use as --url")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, settings.port), family=family)
        except OSError as error:
            raise UserError(f"cannot listen on {host} port {settings.port}: {error}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]
        token = secrets.token_urlsafe(32) if settings.sign_in == "link" else None
        base = url or f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self.link = base.rstrip("/") + (f"/?token={token}" if token else "/")
        console = Console(
            servers,
            Sessions(token),
            cookie=f"pgtick_{port}",  # a host's ports share its cookies
            https=urlsplit(base).scheme == "https",
            query_seconds=settings.query_seconds,
        )
        super().__init__(
            uvicorn.Config(
                create_app(console, url),
                log_level="warning",
                access_log=False,  # it would hold the link's token
                server_header=False,
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=2,
            )
        )

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = Thread(target=self.run, name="console")
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run([self._socket])
