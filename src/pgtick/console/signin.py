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
        self._failures: dict[str, list[float]] = {}
        self._lock = threading.Lock()

    def charge(self, *keys: str) -> None:
        """Count a try as failed before it is made, so that tries in parallel gain nothing."""
        with self._lock:
            now = time.monotonic()
            self._failures = {
                key: recent
                for key, times in list(self._failures.items())[-_MOST_KEPT:]
                if (recent := [at for at in times if now - at < _FORGET_FAILURES_AFTER])
            }
            known = [self._failures[key] for key in keys if key in self._failures]
            free_at = max((times[-1] + _delay(len(times)) for times in known), default=now)
            if (wait := math.ceil(free_at - now)) > 0:
                message = f"Too many failed sign-ins. Try again in {wait} s."
                raise Refusal(429, message, retry_after=wait)
            for key in keys:
                self._failures.setdefault(key, []).append(now)

    def refund(self, *keys: str) -> None:
        """Take back one try only: a login of one's own must not wipe out guesses at another."""
        with self._lock:
            for key in keys:
                del self._failures.get(key, [])[-1:]


def _delay(failures: int) -> int:
    return 0 if failures < FREE_TRIES else min(2 << min(failures - FREE_TRIES, 10), LONGEST_WAIT)
