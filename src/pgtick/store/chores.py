"""Queries for pruning, vacuuming, watching runs and measuring the installation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import class_row

Connection = psycopg.AsyncConnection[Any]

BATCH = 1000
"""About how many rows one transaction prunes."""

_HOT_TABLES = [
    "_flight", "_plan", "_replan", "_request", "_node", "_summary", "_news", "_pruning", "_deadline"
]  # fmt: skip


@dataclass(frozen=True)
class Wear:
    table: str
    live: int
    dead: int
    churn: int
    """Rows updated or deleted since the statistics were last reset."""


@dataclass(frozen=True)
class Vitals:
    live_nodes: int
    paused: bool
    unconfirmed_copy: bool
    waiting_runs: int
    longest_wait: float
    incidents: dict[str, int]
    pending_alerts: dict[str, int]


@contextmanager
def skipped_if_unavailable() -> Iterator[None]:
    """Passes over a lock that someone holds, and a lost connection, which the node reports."""
    try:
        yield
    except psycopg.OperationalError as error:
        if not (error.sqlstate or "08").startswith(("08", "40", "55P03", "57")):
            raise


async def value(connection: Connection, query: str, *parameters: object) -> Any:
    [(found,)] = await (await connection.execute(query, parameters)).fetchall()
    return found


async def tidy(connection: Connection) -> bool:
    """Prune one batch and check `alert_after`. True if there is more to do."""
    return bool(await value(connection, "SELECT pgtick._tidy(%s)", BATCH))


async def watch_runs(connection: Connection, slow_after: float, stuck_after: float) -> None:
    await connection.execute(
        "SELECT pgtick._watch_slow(%s), pgtick._watch_stuck(%s)",
        [timedelta(seconds=slow_after), timedelta(seconds=stuck_after)],
    )


async def wear(connection: Connection) -> list[Wear]:
    cursor = await connection.cursor(row_factory=class_row(Wear)).execute(
        """
        SELECT name AS table, pg_stat_get_live_tuples(oid) AS live,
               pg_stat_get_dead_tuples(oid) AS dead,
               pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid) AS churn
        FROM unnest(%s::text[]) AS name, to_regclass('pgtick.' || name) AS oid
        WHERE oid IS NOT NULL
        """,
        [_HOT_TABLES],
    )
    return await cursor.fetchall()


async def vacuum(connection: Connection, table: str) -> None:
    """Truncating would take a lock that stops every node."""
    statement = sql.SQL("VACUUM (SKIP_LOCKED, TRUNCATE false, INDEX_CLEANUP true, PARALLEL 0) {}")
    await connection.execute(statement.format(sql.Identifier("pgtick", table)))


async def renew(connection: Connection, table: str, most_dead: int) -> None:
    """Write the table afresh, if a vacuum has had to leave more dead rows than this."""
    await connection.execute("SELECT pgtick._renew(%s, %s)", [f"pgtick.{table}", most_dead])


async def is_unconfirmed_copy(connection: Connection) -> bool:
    return bool(await value(connection, "SELECT unconfirmed_copy FROM pgtick.health"))


async def vitals(connection: Connection) -> Vitals:
    cursor = await connection.cursor(row_factory=class_row(Vitals)).execute(
        """
        SELECT live_nodes, paused, unconfirmed_copy, waiting_runs,
               coalesce(date_part('epoch', now() - least(oldest, (
                   SELECT min(fire_at) FROM pgtick._plan WHERE fire_at <= now()
               ))), 0) AS longest_wait,
               (SELECT coalesce(json_object_agg(kind, count), '{}')
                FROM (SELECT kind, count(*) FROM pgtick._incident GROUP BY kind) AS i) AS incidents,
               (SELECT coalesce(json_object_agg(name, (
                    SELECT count(*) FROM pgtick._delivery
                    WHERE channel = c.name AND status = 'pending')), '{}')
                FROM pgtick._channel c) AS pending_alerts
        FROM pgtick.health, (
            SELECT count(*) AS waiting_runs, min(ready_at) AS oldest FROM pgtick._flight
            WHERE state = 'ready' AND ready_at <= now()
        ) AS queue
        """
    )
    [found] = await cursor.fetchall()
    return found
