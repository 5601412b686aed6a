"""Requests to the URLs in a node's settings. No error shows one: a URL is often a password."""

import asyncio
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx2

PATIENCE = 20
"""Seconds that another service gets to answer."""

# The service has read this very message and will never take it.
_REFUSALS = (400, 413, 422)


class SendError(Exception):
    def __init__(self, reason: str, *, final: bool = False) -> None:
        super().__init__(reason)
        self.final = final


async def call(
    method: str, url: str, headers: Mapping[str, str] | None = None, body: str | None = None
) -> None:
    """Raises SendError unless the answer is a success. Redirects are not followed."""
    try:
        async with (
            await asyncio.to_thread(_client) as client,
            asyncio.timeout(PATIENCE),
            client.stream(method, url, headers=headers, content=body) as response,
        ):
            status = response.status_code
    except TimeoutError:
        raise SendError(f"no answer within {PATIENCE} s") from None
    except Exception as error:
        raise SendError(f"the request failed: {_cause(error)}") from None
    if not 200 <= status < 300:
        raise SendError(f"it answered with HTTP status {status}", final=status in _REFUSALS)


def _client() -> "httpx2.AsyncClient":
    """Blocks, to load the library and the certificates."""
    import httpx2

    for name in ("httpx2", "httpcore2"):  # They log URLs, whoever set the log up.
        logging.getLogger(name).setLevel(logging.WARNING)
    return httpx2.AsyncClient(timeout=None, headers={"User-Agent": "pgtick"})


def _cause(error: BaseException) -> str:
    """The system's words if it has any. The library's own may quote the URL or the answer."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
