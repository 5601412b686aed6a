"""Who is signed in. It is all kept in memory, so a restart signs everyone out."""

import math
import secrets
import threading
import time
from dataclasses import dataclass, field

from pgtick.console.refusal import Refusal

SESSION_SECONDS = 12 * 3600
FREE_TRIES = 5
LONGEST_WAIT = 60
_FORGET_FAILURES_AFTER = 900
_MOST_KEPT = 10_000


@dataclass(frozen=True)
class Login:
    role: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Session:
    logins: dict[str, Login]  # by server; none for whoever came by the link
    ends: float = math.inf


class Sessions:
    """`link_token` is None where people sign in as their roles."""

    def __init__(self, link_token: str | None) -> None:
        self.link_token = link_token
        self._sessions: dict[str, Session] = {}
        self._lock = threading.Lock()

    def start(self, logins: dict[str, Login]) -> str:
        token = secrets.token_urlsafe(32)
        with self._lock:
            live = [item for item in self._sessions.items() if item[1].ends > time.time()]
            self._sessions = dict(live[-_MOST_KEPT:])
            self._sessions[token] = Session(logins, time.time() + SESSION_SECONDS)
        return token

    def find(self, token: str) -> Session | None:
        if self.is_link_token(token):
            return Session({})
        session = self._sessions.get(token)
        return session if session and session.ends > time.time() else None

    def end(self, token: str) -> None:
        with self._lock:
            self._sessions.pop(token, None)

    def is_link_token(self, token: str) -> bool:
        expected = self.link_token
        return expected is not None and secrets.compare_digest(token.encode(), expected.encode())


class Throttle:
    """After a few failed sign-ins, each further try must wait twice as long as the last."""

    def __init__(self) -> None:
        self._failures: dict[str, tuple[int, float]] = {}  # how many, and when the last was
        self._lock = threading.Lock()

    def charge(self, *keys: str) -> None:
        """Count a try as failed before it is made, so that tries in parallel gain nothing."""
        now = time.monotonic()
        with self._lock:
            recent = [
                item for item in self._failures.items() if now - item[1][1] < _FORGET_FAILURES_AFTER
            ]
            self._failures = dict(recent[-_MOST_KEPT:])
            counts = {key: self._failures.get(key, (0, now)) for key in keys}
            wait = math.ceil(max(last + _delay(count) - now for count, last in counts.values()))
            if wait > 0:
                message = f"Too many failed sign-ins. Try again in {wait} s."
                raise Refusal(429, message, retry_after=wait)
            self._failures |= {key: (count + 1, now) for key, (count, _) in counts.items()}

    def refund(self, *keys: str) -> None:
        """Take back one try only: a login of one's own must not wipe out guesses at another."""
        with self._lock:
            for key in self._failures.keys() & keys:
                count, last = self._failures[key]
                self._failures[key] = (count - 1, last)


def _delay(failures: int) -> int:
    return 0 if failures < FREE_TRIES else min(2 << min(failures - FREE_TRIES, 10), LONGEST_WAIT)
