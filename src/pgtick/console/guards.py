"""Checks on every request, before any route sees it, and the headers of every response."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})
MAX_BODY_BYTES = 16_000_000
MAX_SIGN_IN_BYTES = 10_000

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guards:
    """`url` is the address that people use, if that is not loopback."""

    def __init__(self, app: ASGIApp, url: str | None) -> None:
        self.app = app
        self.public = urlsplit(url or "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        app = self.app
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            app = JSONResponse({"error": refusal[1]}, refusal[0])
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        # A name that an outsider's DNS points at loopback would make their page ours.
        if _host_name(headers.get("host", "")) not in {*LOOPBACK_NAMES, self.public.hostname or ""}:
            return 400, "The console does not answer to this host name. Start it with --url."
        if scope["method"] in ("GET", "HEAD"):
            return None
        if not self._is_from_our_page_or_a_program(headers):
            return 403, "A change must come from the console's own pages, or carry a bearer token."
        if "transfer-encoding" in headers:
            return 411, "A request needs a Content-Length."
        limit = MAX_SIGN_IN_BYTES if scope["path"] == "/api/sign-in" else MAX_BODY_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return 413, f"A request may be at most {limit:,} bytes."
        return None

    def _is_from_our_page_or_a_program(self, headers: Headers) -> bool:
        """Browsers name the page behind every change. SameSite alone would let other ports in."""
        if origin := headers.get("origin"):
            return origin.partition("://")[2] in (headers["host"], self.public.netloc or None)
        return "cookie" not in headers or "authorization" in headers


def _host_name(header: str) -> str | None:
    try:
        return None if "@" in header else urlsplit(f"//{header}").hostname
    except ValueError:
        return None
