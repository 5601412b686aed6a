"""What a node knows of the others: which are dead, and which could log in where it cannot."""

import time
from dataclasses import dataclass

from pgtick.engine.run import Json, Login, Run

GONE_SECONDS = 2.0
SILENT_SECONDS = 10.0
_REFUSAL_SECONDS = 30.0


@dataclass
class _Watch:
    beat: str
    beat_seen_at: float
    connected_at: float


class Peers:
    """Judges by its own stopwatch, so that no jump of the server's clock can kill a node."""

    def __init__(self) -> None:
        self.others: list[Json] = []
        self.has_news = False  # its own refusals have changed since the last heartbeat
        self._watches: dict[int, _Watch] = {}
        self._observed_at = 0.0
        self._refusals: dict[str, tuple[float, str]] = {}

    def observe(self, others: list[Json]) -> list[tuple[Json, str]]:
        """Gives the nodes that are dead, each with the reason."""
        now = time.monotonic()
        if now - self._observed_at > GONE_SECONDS:
            self.start_over()
        self._observed_at, self.others = now, others
        watches, dead = {}, []
        for node in others:
            watch = self._watches.get(node["id"]) or _Watch(node["beat"], now, now)
            watches[node["id"]] = watch
            if watch.beat != node["beat"]:
                watch.beat, watch.beat_seen_at, watch.connected_at = node["beat"], now, now
            if node["connected"]:
                watch.connected_at = now
            if now - watch.connected_at >= GONE_SECONDS:
                dead.append((node, "its node died"))
            elif now - watch.beat_seen_at >= SILENT_SECONDS:
                dead.append((node, "its node stopped answering"))
        self._watches = watches
        return dead

    def start_over(self) -> None:
        """After the database or this node has stalled, the others get their time again."""
        self._watches = {}

    @property
    def has_suspects(self) -> bool:
        return not all(node["connected"] for node in self.others)

    def leaves_to_others(self, run: Run, reason: str) -> bool:
        """Note that this node cannot log in for the run. True if another has yet to try."""
        key = run.login.key
        self.has_news |= key not in self._refusals
        self._refusals[key] = (time.monotonic() + _REFUSAL_SECONDS, reason)
        return any(
            run.policy.node in (None, node["name"])
            and set(run.policy.needs or ()) <= set(node["allow"])
            for node in self._hopeful(key)
        )

    def note_login(self, login: Login) -> None:
        if self._refusals.pop(login.key, None):
            self.has_news = True

    def refusals(self) -> dict[str, str]:
        now = time.monotonic()
        self._refusals = {key: item for key, item in self._refusals.items() if item[0] > now}
        return {key: reason for key, (_, reason) in self._refusals.items()}

    def avoided(self) -> list[str]:
        return [key for key in self._refusals if self._hopeful(key)]

    def _hopeful(self, key: str) -> list[Json]:
        return [
            node
            for node in self.others
            if node["connected"] and not node["draining"] and key not in node["refusals"]
        ]
