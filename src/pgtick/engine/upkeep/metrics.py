"""Prometheus metrics. No label holds anything that users write, so the series are bounded."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

import prometheus_client as prometheus
import psycopg
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep.web import Request, Response
from pgtick.store import chores

_BUCKETS = (0.001, 0.005, 0.02, 0.1, 0.5, 1, 5, 30, 60, 300, 1800, 7200)
# Present from the start, since a rate cannot see the first count of a new series.
_STATUSES = ("succeeded", "failed", "cancelled", "unknown")
_INCIDENTS = ("failure", "unknown", "missed", "no_success", "slow", "stuck", "ignored_error")
_PATIENCE = 2
"""Seconds that a scrape waits for the database."""


class Metrics(Collector):
    def __init__(self, state: NodeState) -> None:
        self._state = state
        self._vitals: chores.Vitals | None = None
        self._reading: asyncio.Task[chores.Vitals | None] | None = None
        self._read_at = 0.0

        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = prometheus.CollectorRegistry()
        registry.register(self)
        prometheus.ProcessCollector(registry=registry)
        self._attempts = prometheus.Counter(
            "pgtick_attempts", "Attempts that ended on this node", ["status"], registry=registry
        )
        self._lateness = prometheus.Histogram(
            "pgtick_attempt_lateness_seconds", "How late attempts started",
            buckets=_BUCKETS, registry=registry,
        )  # fmt: skip
        self._duration = prometheus.Histogram(
            "pgtick_attempt_duration_seconds", "How long attempts took",
            buckets=_BUCKETS, registry=registry,
        )  # fmt: skip
        for status in _STATUSES:
            self._attempts.labels(status)

    def observe(self, status: str, late: float, taken: float) -> None:
        self._attempts.labels(status).inc()
        self._lateness.observe(max(late, 0))
        self._duration.observe(max(taken, 0))

    async def scrape(self, _: Request) -> Response:
        # Anyone may scrape, so the database is asked once a second at most.
        if self._reading is None or (self._reading.done() and time.monotonic() > self._read_at + 1):
            self._reading = asyncio.create_task(self._read())
        reading = self._reading
        await asyncio.wait([reading], timeout=_PATIENCE)
        self._vitals = reading.result() if reading.done() else None
        text = prometheus.generate_latest(self._registry).decode()
        return Response(200, text, "text/plain; version=0.0.4; charset=utf-8")

    async def _read(self) -> chores.Vitals | None:
        with suppress(psycopg.Error):
            async with self._state.database() as connection:
                try:
                    return await chores.vitals(connection)
                finally:
                    self._read_at = time.monotonic()
        return None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state, vitals = self._state, self._vitals
        yield _gauge("ready", "Whether this node takes runs", state.is_ready())
        yield _gauge("running", "Runs in hand on this node", state.running())
        yield _gauge("max_running", "Most runs at once on this node", state.max_running)
        yield _gauge("database_up", "Whether the database answered in time", vitals is not None)
        if vitals is None:
            return
        yield _gauge("live_nodes", "Nodes with a fresh heartbeat", vitals.live_nodes)
        yield _gauge("paused", "Whether all jobs are paused", vitals.paused)
        yield _gauge("unconfirmed_copy", "Whether this is a restored copy", vitals.unconfirmed_copy)
        yield _gauge("waiting_runs", "Runs that could start but have no node", vitals.waiting_runs)
        yield _gauge("longest_wait_seconds", "Age of the oldest of those", vitals.longest_wait)
        incidents = dict.fromkeys(_INCIDENTS, 0) | vitals.incidents
        yield _gauges("incidents", "Jobs in trouble since their last success", "kind", incidents)
        yield _gauges("pending_alerts", "Alerts yet to be sent", "channel", vitals.pending_alerts)


def _gauge(name: str, help: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"pgtick_{name}", help, value)


def _gauges(name: str, help: str, label: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"pgtick_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
