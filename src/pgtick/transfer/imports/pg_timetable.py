"""Reads the chains of the real pg_timetable, and switches them off.

They are saved in its own spelling, which pgtick's triggers translate as for any other chain.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import orjson

from pgtick.schedule.grammar import After, Cron, Interval, parse
from pgtick.store.schema import Connection
from pgtick.transfer.imports.source import DatabaseSource, Found, originals

# A client notices only at its next poll that an interval chain was paused.
POLL_SECONDS = 62


class PgTimetable(DatabaseSource):
    kind = "pg_timetable"
    table = "timetable.chain"
    switch_on = "UPDATE timetable.chain SET live = true"
    id_column = "chain_id"
    last_run_query = "SELECT count(*) FROM timetable.execution_log"
    # Its log has a row for each execution of a task. Their parameters may hold passwords.
    runs_query = """
        SELECT row_number() OVER (ORDER BY min(last_run)), chain_id,
               CASE WHEN bool_or(fatal) THEN 'failed' ELSE 'succeeded' END,
               min(last_run), max(coalesce(finished, last_run)), NULL, NULL, NULL, client_name,
               NULL, min(output) FILTER (WHERE fatal),
               json_agg(json_build_object(
                   'step_id', task_id, 'kind', lower(coalesce(kind, 'SQL')::text),
                   'command', coalesce(command, ''), 'ignore_error', ignore_error IS TRUE,
                   'status', CASE returncode WHEN 0 THEN 'succeeded' ELSE 'failed' END,
                   'started_at', last_run, 'finished_at', coalesce(finished, last_run),
                   'output', output))
        FROM timetable.execution_log l,
             LATERAL (SELECT returncode <> 0 AND ignore_error IS NOT TRUE) AS outcome (fatal)
        WHERE last_run IS NOT NULL AND NOT EXISTS (
            SELECT FROM timetable.active_chain a
            WHERE a.chain_id = l.chain_id AND a.started_at <= l.last_run)
        GROUP BY chain_id, txid, pid, client_name
    """

    def __init__(self, connection: Connection, timezone: str | None, owner: str | None) -> None:
        super().__init__(connection)
        self.timezone = timezone or self.session_zone()
        self._owner = owner or self.client_role(
            "pid IN (SELECT server_pid FROM timetable.active_session)"
        )
        self._first_look: float | None = None

    def read(self) -> list[Found]:
        parameters, tasks = defaultdict(list), defaultdict(list)
        for row in self.rows("SELECT task_id, order_id, value::text FROM timetable.parameter"):
            value = row.value and orjson.Fragment(row.value)  # keeps every digit
            parameters[row.task_id].append({"position": row.order_id, "value": value})
        for row in self.rows("SELECT * FROM timetable.task ORDER BY task_order, task_id"):
            tasks[row.chain_id].append(_step(row) | {"more_parameters": parameters[row.task_id]})
        if parked := tasks[None]:
            self.notes.append(f"Tasks that belong to no chain are not copied: {len(parked)}.")
        chains = self.rows("SELECT * FROM timetable.chain ORDER BY chain_id")
        return [self._job(row, tasks[row.chain_id]) for row in chains]

    def _job(self, row: Any, steps: list[dict[str, Any]]) -> Found:
        definition = {
            "id": row.chain_id,
            "name": row.chain_name,
            "schedule": row.run_at or "* * * * *",
            "database": self.connection.info.dbname,
            "owner_name": self._owner,
            "timezone": self.timezone,
            "timetable_name": row.chain_name,
            "timetable_run_at": row.run_at,
            "timetable_max_instances": row.max_instances,
            "timetable_timeout": row.timeout or 0,
            "remove_after_success": bool(row.self_destruct),
            "exclusive": bool(row.exclusive_execution),
            "node": row.client_name,
            "on_error": getattr(row, "on_error", None),
            "steps": steps,
        }
        label = f"{row.chain_id} {row.chain_name}"
        job = Found(str(row.chain_id), label, definition, row.chain_id, on=bool(row.live))
        if row.run_at == "@reboot" and not row.client_name:
            job.notes.append("runs when the database server starts, not when a client does")
        if any(step["timetable_timeout"] is None and step["active"] for step in steps):
            job.arrives_paused = True
            job.notes.append("arrives paused: pg_timetable never runs a task whose timeout is NULL")
        if any("timetable." in text for text in _sql(definition)):
            job.notes.append(
                "it uses schema timetable, which is pg_timetable's until it is dropped"
            )
        return job

    def removed_ids(self) -> list[int]:
        return self.column("""
            SELECT chain_id FROM timetable.execution_log WHERE chain_id IS NOT NULL
            EXCEPT SELECT chain_id FROM timetable.chain
        """)

    def stop(self, ids: list[int]) -> dict[int, datetime]:
        self.connection.execute(
            "UPDATE timetable.chain SET live = false"
            " WHERE chain_id IN (SELECT unnest(%s::bigint[]))",
            [ids],
        )
        # A client starts a minute's chains at any time in that minute, and only its log tells
        # whether it has. With no successes in the log, it is taken to be off, and they have.
        since = self.value("""
            SELECT CASE WHEN EXISTS (SELECT FROM timetable.execution_log WHERE returncode = 0)
                   THEN date_trunc('minute', clock_timestamp()) ELSE clock_timestamp() END
        """)
        return dict.fromkeys(ids, since)

    def busy(self, ids: Collection[int]) -> set[int]:
        self._first_look = self._first_look or time.monotonic()
        query = """
            WITH client AS (SELECT client_name FROM timetable.active_session
                            WHERE server_pid IN (SELECT pid FROM pg_stat_activity))
            SELECT chain_id FROM timetable.active_chain WHERE client_name IN (TABLE client)
            UNION SELECT chain_id FROM timetable.chain c
            WHERE %s AND run_at ~ '^@(every|after)' AND EXISTS (
                SELECT FROM client WHERE client_name = coalesce(c.client_name, client_name))
        """
        return set(self.column(query, time.monotonic() - self._first_look < POLL_SECONDS))

    def release(
        self, jobs: Sequence[Found], since: Mapping[str, datetime]
    ) -> dict[str, datetime | None]:
        query = """
            SELECT id, (SELECT min(last_run) FROM timetable.execution_log
                        WHERE chain_id = id AND txid = last.txid AND pid = last.pid), last.finished
            FROM unnest(%s::bigint[]) AS id, LATERAL (
                SELECT * FROM timetable.execution_log WHERE chain_id = id AND finished IS NOT NULL
                ORDER BY finished DESC LIMIT 1) AS last
        """
        last = {id: (began or end, end) for id, began, end in self.rows(query, originals(jobs))}
        # A run in flight may have been the last of a chain that destroys itself.
        present = set(self.column("SELECT chain_id FROM timetable.chain"))
        now = self.now()
        for job in jobs:
            job.arrives_paused |= job.original not in present
        return {j.key: _resumption(j, since[j.key], last.get(j.original), now) for j in jobs}


def _resumption(
    job: Found, since: datetime, last_run: tuple[datetime, datetime] | None, now: datetime
) -> datetime | None:
    match parse(job.definition["schedule"]), last_run:
        case Cron(), (began, _):
            return max(since, began + timedelta(microseconds=1))
        case Cron(), None:
            return since
        # These run at once when they are resumed, so they resume when their next run is due.
        case Interval(length), (began, _):
            return max(now, began + length)
        case After(gap), (_, ended):
            return max(now, ended + gap)
    return None


def _step(row: Any) -> dict[str, Any]:
    return {
        "id": row.task_id,
        "position": row.task_order,
        "name": row.task_name,
        "kind": row.kind.lower(),
        "command": row.command,
        "connection": row.database_connection,
        "ignore_error": row.ignore_error,
        "autonomous": row.autonomous,
        "active": getattr(row, "live", True),
        "timetable_run_as": row.run_as,
        "timetable_timeout": row.timeout,
    }


def _sql(definition: dict[str, Any]) -> list[str]:
    return [definition["on_error"] or "", *(step["command"] for step in definition["steps"])]
