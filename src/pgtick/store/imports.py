"""Saves imported jobs, and keeps the record of how far each has come."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pgtick.errors import UserError
from pgtick.store import catalog
from pgtick.store.schema import Connection

State = Literal["copied", "stopped", "moved"]
Kind = Literal["job", "step"]

_LOCK = int.from_bytes(b"import")
# Runs that the source may still start, and that nodes may start while ids are being set aside.
_SPARE_RUN_IDS = 10_000


class Entry(NamedTuple):
    job_id: int
    state: State
    since: datetime | None


@dataclass(frozen=True)
class Arrival:
    key: str
    definition: dict[str, Any]  # a list under "calendar" becomes a calendar
    state: State


class Ledger:
    """The jobs that have come from one source."""

    def __init__(self, connection: Connection, source: str) -> None:
        self.connection = connection
        self.source = source

    def lock(self) -> None:
        """Hold other imports off until the connection closes."""
        self.connection.execute("SELECT pgtick._require_admin('import jobs')")
        if not _value(self.connection, "SELECT pg_try_advisory_lock(%s)", _LOCK):
            raise UserError("another import into this database is under way")

    def entries(self) -> dict[str, Entry]:
        query = "SELECT key, job_id, state, since FROM pgtick._import WHERE source = %s"
        return {key: Entry(*rest) for key, *rest in self.connection.execute(query, [self.source])}

    def save(
        self, arrivals: Sequence[Arrival], removed: Mapping[str, int | None], last_run: int
    ) -> None:
        """Write the jobs. `removed` are those of which only history is left, with ids to keep."""
        definitions = [self._with_shared_objects(arrival.definition) for arrival in arrivals]
        catalog.expect_growth(self.connection)
        ids = catalog.save(self.connection, definitions, new_ids=True)
        self.connection.execute(
            """
            INSERT INTO pgtick._import (source, key, job_id, state, run_offset, last_run)
            SELECT %s, key, coalesce(id, pgtick._new_id('job')), state, %s, %s
            FROM unnest(%s::text[], %s::text[], %s::bigint[]) AS given (key, state, id)
            ON CONFLICT (source, key) DO UPDATE
            SET state = excluded.state, run_offset = excluded.run_offset,
                last_run = excluded.last_run
            """,
            [
                self.source,
                self._set_run_ids_aside(last_run + _SPARE_RUN_IDS) if last_run else 0,
                last_run and last_run + _SPARE_RUN_IDS,
                [*(arrival.key for arrival in arrivals), *removed],
                [*(arrival.state for arrival in arrivals), *["moved"] * len(removed)],
                [*ids, *removed.values()],
            ],
        )

    def _with_shared_objects(self, definition: dict[str, Any]) -> dict[str, Any]:
        if group := definition.get("concurrency_group"):
            self.connection.execute(
                "INSERT INTO pgtick._group (name, max_running) VALUES (%s, 1)"
                " ON CONFLICT DO NOTHING",
                [group],
            )
        if dates := definition.get("calendar"):
            name = f"{definition['name']} ({definition['owner_name']}) exceptions"
            self.connection.execute(
                "INSERT INTO pgtick._calendar (name, dates) VALUES (%s, %s)"
                " ON CONFLICT (name) DO UPDATE SET dates = excluded.dates",
                [name, dates],
            )
            return definition | {"calendar": name}
        return definition

    def _set_run_ids_aside(self, count: int) -> int:
        """What to add to the source's run ids: nothing, where pgtick has had no runs yet."""
        end: int = _value(
            self.connection,
            """
            SELECT setval('pgtick._run_id_seq', greatest(used, %s + CASE
                WHEN EXISTS (SELECT FROM pgtick._any_run)
                  OR EXISTS (SELECT FROM pgtick._job WHERE active)
                  OR EXISTS (SELECT FROM pgtick._import WHERE last_run > 0)
                THEN used + %s ELSE 0 END))
            FROM coalesce(pg_sequence_last_value('pgtick._run_id_seq'), 0) AS used
            """,
            count,
            _SPARE_RUN_IDS,
        )
        return end - count

    def obstacles(self, keys: Collection[str]) -> list[str]:
        """Why no live node would take these jobs' runs."""
        rows = self.connection.execute(
            """
            SELECT DISTINCT coalesce(pgtick._obstacle(lane::jsonb), (
                SELECT format('role "%%s" needs: SELECT pgtick.allow(%%L, %%L)',
                              owner_name, owner, need)
                FROM unnest(needs) AS need
                WHERE NOT has_table_privilege(owner, 'pgtick._job'::regclass, 'TRIGGER')
                  AND (owner, need) NOT IN (SELECT role, capability FROM pgtick._permission)
                LIMIT 1))
            FROM (
                -- No join: the statistics are from before these rows, and would make it quadratic.
                SELECT DISTINCT lane, owner, owner_name, needs FROM pgtick._job
                WHERE id = ANY (ARRAY(
                    SELECT (SELECT job_id FROM pgtick._import WHERE key = wanted AND source = %s)
                    FROM unnest(%s::text[]) AS wanted))
            ) AS lanes ORDER BY 1
            """,
            [self.source, list(keys)],
        )
        return [obstacle for (obstacle,) in rows if obstacle]

    def mark_stopped(self, since: Mapping[str, datetime]) -> None:
        self.connection.execute(
            """
            UPDATE pgtick._import i SET state = 'stopped', since = given.since
            FROM unnest(%s::text[], %s::timestamptz[]) AS given (key, since)
            WHERE i.source = %s AND i.key = given.key
            """,
            [list(since), list(since.values()), self.source],
        )

    def take_over(self, keys: Collection[str], start: Mapping[str, datetime | None]) -> None:
        """End these jobs' move. Those in `start` become active as of that instant, or of now."""
        self.connection.execute(
            """
            WITH moved AS (
                UPDATE pgtick._import i SET state = 'moved' FROM unnest(%s::text[]) AS given (key)
                WHERE i.source = %s AND i.key = given.key
            )
            UPDATE pgtick._job j SET active = true, since = coalesce(given.since, j.since)
            FROM unnest(%s::text[], %s::timestamptz[]) AS given (key, since)
            JOIN pgtick._import i ON i.source = %s AND i.key = given.key
            WHERE j.id = i.job_id AND NOT j.active
            """,
            [list(keys), self.source, list(start), list(start.values()), self.source],
        )


def used_job_ids(connection: Connection, ids: Iterable[int]) -> set[int]:
    """Those that are taken. A removed job's id stays so, since its runs still bear it."""
    query = """
        SELECT wanted FROM unnest(%s::bigint[]) AS wanted
        WHERE EXISTS (SELECT FROM pgtick._job WHERE id = wanted)
           OR EXISTS (SELECT FROM pgtick._change WHERE job_id = wanted)
           OR EXISTS (SELECT FROM pgtick._history WHERE job_id = wanted)
           OR wanted IN (SELECT job_id FROM pgtick._import)"""
    return {id for (id,) in connection.execute(query, [list(ids)])}


def jobs_by_step(connection: Connection, ids: Iterable[int]) -> dict[int, int | None]:
    """For each of these step ids that is taken, its job."""
    query = "SELECT id, job_id FROM pgtick._step JOIN unnest(%s::bigint[]) AS id USING (id)"
    return dict(connection.execute(query, [list(ids)]).fetchall())


def skip_ids(connection: Connection, kind: Kind, highest: int) -> None:
    """Have new ids start above this one."""
    connection.execute(
        "SELECT setval(%(name)s::regclass, %(id)s)"
        " WHERE %(id)s > coalesce(pg_sequence_last_value(%(name)s::regclass), 0)",
        {"name": f"pgtick._{kind}_id_seq", "id": highest},
    )


def named_jobs(connection: Connection) -> dict[tuple[str, str], int]:
    """Job ids by owner and name."""
    query = "SELECT pg_get_userbyid(owner)::text, name, id FROM pgtick._job WHERE name IS NOT NULL"
    return {(owner, name): id for owner, name, id in connection.execute(query)}


def login_problem(connection: Connection, role: str, database: str | None) -> str | None:
    """Why this role can have no job in that database."""
    problem: str | None = _value(
        connection,
        """
        SELECT CASE WHEN r.oid IS NULL THEN format('role "%%s" does not exist', role)
                    WHEN d.oid IS NULL THEN format('database "%%s" does not exist', database)
                    WHEN NOT has_database_privilege(r.oid, d.oid, 'CONNECT')
                    THEN format('role "%%s" may not connect to database "%%s"', role, database) END
        FROM (VALUES (%s::text, coalesce(%s::text, current_database()))) AS given (role, database)
        LEFT JOIN pg_roles r ON r.rolname = role LEFT JOIN pg_database d ON d.datname = database
        """,
        role,
        database,
    )
    return problem


def _value(connection: Connection, query: str, *parameters: object) -> Any:
    [(value,)] = connection.execute(query, parameters).fetchall()
    return value
