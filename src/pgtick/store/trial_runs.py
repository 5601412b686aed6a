"""Finds out whether nodes can log in as some roles. Only a run can tell: credentials are theirs."""

import time
from collections.abc import Collection
from typing import NamedTuple

from psycopg.types.json import Jsonb

from pgtick.store.schema import Connection

PATIENCE_SECONDS = 30

# Trial jobs have negative ids, so that they use up none.
_START = """
    SELECT pgtick.run_now(pgtick._save(login || jsonb_build_object(
        'id', -number, 'command', 'SELECT', 'alerts', '{}'::text[], 'source', 'trial')))
    FROM jsonb_array_elements(%s) WITH ORDINALITY AS given (login, number)
"""
_OUTCOMES = """
    SELECT j.owner_name, j.database, pgtick._obstacle(j.lane::jsonb), r.status, r.message
    FROM pgtick._job j JOIN pgtick._any_run r ON r.job_id = j.id
    WHERE j.id < 0 AND j.source = 'trial' AND r.id = ANY (%s) AND r.status <> 'succeeded'
    ORDER BY j.id DESC
"""


class Login(NamedTuple):
    owner_name: str
    database: str | None
    node: str | None


def problems(connection: Connection, logins: Collection[Login]) -> list[str]:
    """Run an empty job for each login, leave no trace of it, and say what went wrong."""
    _clear(connection)  # of an import that was killed
    try:
        given = Jsonb([login._asdict() for login in logins])
        runs = [run for (run,) in connection.execute(_START, [given])]
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            rows = connection.execute(_OUTCOMES, [runs]).fetchall()
            if obstacles := {obstacle for _, _, obstacle, _, _ in rows if obstacle}:
                return sorted(obstacles)
            waiting = any(status in ("queued", "running") for _, _, _, status, _ in rows)
            if not waiting or time.monotonic() > deadline:
                return [
                    f'role "{role}" in database "{database}": '
                    + " ".join((message or "no node had room for a trial run").split())
                    for role, database, _, _, message in rows
                ]
            time.sleep(0.05)
    finally:
        _clear(connection)


def _clear(connection: Connection) -> None:
    with connection.transaction():
        removal = "DELETE FROM pgtick._job WHERE id < 0 AND source = 'trial' RETURNING id"
        ids = [id for (id,) in connection.execute(removal)]
        connection.execute(
            "DELETE FROM pgtick._flight WHERE job_id = ANY (%s) AND state <> 'taken'", [ids]
        )
        for table in ("_history", "_change", "_alert"):
            connection.execute(f"DELETE FROM pgtick.{table} WHERE job_id = ANY (%s)", [ids])
