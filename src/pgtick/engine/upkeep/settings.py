"""Settings for what a node does beside running jobs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from pgtick.engine.upkeep.web import Route

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^]]+)]|(?P<host>[^\s:/]*)):)?(?P<port>[0-9]{1,5})")
_HEADER = re.compile(r"[A-Za-z0-9_-]+:[ -~]*")


def parse_address(text: str) -> tuple[str, int]:
    """Without a host it is loopback, so that nothing is exposed by accident."""
    found = _ADDRESS.fullmatch(text.strip())
    if not found or not 0 < int(found["port"]) < 65536:
        raise ValueError("give PORT or HOST:PORT, such as 9188 or 0.0.0.0:9188")
    return found["v6"] or found["host"] or "127.0.0.1", int(found["port"])


def require_http(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # Its message may quote part of a password.
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError("write the URL as http://host/path or https://host/path")
    return url


@dataclass(frozen=True)
class Channel:
    """Where alerts go: an apprise `url`, or a `webhook` that takes JSON."""

    url: str | None = field(default=None, repr=False)
    webhook: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    default: bool | None = None
    roles: tuple[str, ...] = ()
    """Who, beside administrators, may name it although it is not a default one."""

    @property
    def is_default(self) -> bool:
        """Does it get the alerts of jobs that name no channels? Not by chance if it has roles."""
        return not self.roles if self.default is None else self.default

    def __post_init__(self) -> None:
        if (self.url is None) == (self.webhook is None):
            raise ValueError("a channel needs exactly one of url and webhook")
        if self.webhook is not None:
            require_http(self.webhook)
        elif self.headers:
            raise ValueError("only a webhook takes headers")
        if not all(_HEADER.fullmatch(f"{name}:{value}") for name, value in self.headers.items()):
            raise ValueError("a header must be one line of ASCII")


@dataclass(frozen=True, kw_only=True)
class UpkeepSettings:
    listen: str | None = None
    routes: Mapping[str, "Route"] = field(default_factory=dict)
    """Further paths to serve at `listen`."""
    channels: Mapping[str, Channel] = field(default_factory=dict)
    slow_after: float = 60
    """Seconds before which no run counts as slow."""
    stuck_after: float = 300
    """Seconds for which a run may wait for a node that can serve it."""
    ping_url: str | None = field(default=None, repr=False)
    ping_every: float = 60
