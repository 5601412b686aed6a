"""Queries for the delivery of alerts."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from psycopg.rows import class_row

from pgtick.store.chores import Connection, value

LEASE = timedelta(seconds=10)
"""How long after its sender's last sign of life a channel passes to another node."""

Status = Literal["pending", "sent", "failed"]


@dataclass(frozen=True, kw_only=True)
class Alert:
    id: int
    raised_at: datetime
    kind: str
    database: str | None = None
    job_id: int | None = None
    job_name: str | None = None
    owner: str | None = None
    run_id: int | None = None
    message: str | None = None


@dataclass(frozen=True)
class Batch:
    """Alerts that one node alone may send, while it keeps renewing the lease on their channel."""

    channel: str
    token: int
    alerts: list[Alert]


async def offer(
    connection: Connection, channels: Iterable[tuple[str, bool, tuple[str, ...]]], starting: bool
) -> None:
    rows = [dict(zip(("name", "is_default", "roles"), row, strict=True)) for row in channels]
    await connection.execute("SELECT pgtick._offer_channels(%s, %s)", [json.dumps(rows), starting])


async def route(connection: Connection, channels: list[str]) -> list[str]:
    """Queue new alerts for their channels, and name those of these that can send now."""
    return list(await value(connection, "SELECT pgtick._route_alerts(%s)", channels))


async def take(connection: Connection, channel: str, most: int) -> Batch:
    token = secrets.randbits(63)
    cursor = await connection.cursor(row_factory=class_row(Alert)).execute(
        "SELECT * FROM pgtick._take_alerts(%s, %s, %s, %s)", [channel, token, LEASE, most]
    )
    return Batch(channel, token, await cursor.fetchall())


async def renew(connection: Connection, batch: Batch) -> None:
    await connection.execute(
        "UPDATE pgtick._channel SET free_at = now() + %s WHERE name = %s AND sender = %s",
        [LEASE, batch.channel, batch.token],
    )


async def settle(
    connection: Connection, batch: Batch, status: Status, error: str | None, spacing: timedelta
) -> None:
    await connection.execute(
        "SELECT pgtick._settle_alerts(%s, %s, %s, %s, %s, %s)",
        [batch.channel, batch.token, [alert.id for alert in batch.alerts], status, error, spacing],
    )


async def expire(connection: Connection) -> None:
    await connection.execute("SELECT pgtick._expire_alerts()")
