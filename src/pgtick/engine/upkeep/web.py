"""A very small HTTP server: one request a connection, and no request bodies.

A web framework would add more to a node's memory than the node itself uses.
"""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qsl, urlsplit

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep.settings import parse_address
from pgtick.errors import UserError

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 16 * 1024
MAX_CONNECTIONS = 64
_PATIENCE = 15
"""Seconds from accepting a connection to closing it."""


@dataclass(frozen=True)
class Request:
    method: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """By name in lower case."""
    node: NodeState


@dataclass(frozen=True)
class Response:
    status: int
    body: str
    content_type: str = "text/plain; charset=utf-8"


Route = Callable[[Request], Awaitable[Response]]


def bind(address: str) -> socket.socket:
    host, port = parse_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {address}: {error.strerror}") from None


async def serve(listener: socket.socket, routes: Mapping[str, Route], node: NodeState) -> None:
    """Answer requests until cancelled. The listener stays open, for the next call."""
    clients: list[asyncio.Task[None]] = []

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients[:] = [task for task in clients if not task.done()]
        if len(clients) >= MAX_CONNECTIONS:
            clients.pop(0).cancel()  # so that silent clients cannot keep a health check out
        task = asyncio.create_task(_converse(reader, writer, routes, node))
        task.add_done_callback(lambda _: writer.close())
        clients.append(task)

    server = await asyncio.start_server(accept, sock=listener.dup(), limit=MAX_HEAD_BYTES)
    try:
        await asyncio.Future()
    finally:
        server.close()
        for task in clients:
            task.cancel()


async def _converse(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    routes: Mapping[str, Route],
    node: NodeState,
) -> None:
    with suppress(OSError, EOFError):
        async with asyncio.timeout(_PATIENCE):
            try:
                path, request = _parse(await reader.readuntil(b"\r\n\r\n"), node)
            except (ValueError, asyncio.LimitOverrunError):
                writer.write(b"".join(_encode(Response(400, "bad request\n"))))
            else:
                head, body = _encode(await _answer(routes, path, request))
                writer.write(head if request.method == "HEAD" else head + body)
            await writer.drain()


def _parse(head: bytes, node: NodeState) -> tuple[str, Request]:
    first, *lines = head.decode("latin-1").strip().split("\r\n")
    method, target, _version = first.split(" ")
    fields = (line.split(":", 1) for line in lines)
    headers = {name.lower(): value.strip() for name, value in fields}
    url = urlsplit(target)
    return url.path, Request(method, dict(parse_qsl(url.query)), headers, node)


async def _answer(routes: Mapping[str, Route], path: str, request: Request) -> Response:
    if path not in routes:
        return Response(404, f"not found: try {', '.join(routes)}\n")
    try:
        return await routes[path](request)
    except Exception:
        log.exception("could not answer %s", path)
        return Response(500, "internal error\n")


def _encode(response: Response) -> tuple[bytes, bytes]:
    body = response.body.encode(errors="replace")
    head = (
        f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}\r\n"
        f"Content-Type: {response.content_type}\r\nContent-Length: {len(body)}\r\n"
        "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    )
    return head.encode(), body
