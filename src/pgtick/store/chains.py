"""Chains, written and started through schema timetable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from pgtick.store.schema import Connection


@dataclass(frozen=True)
class Task:
    columns: Mapping[str, Any]  # of timetable.task; the rest have their defaults
    parameters: Sequence[str]  # the JSON text of each execution


def save(
    connection: Connection, chain: Mapping[str, Any], tasks: Sequence[Task], *, replace: bool
) -> bool:
    """Call it in a transaction. False if the name is in use, unless that chain may be replaced.

    A replaced chain keeps its id, and so its history. Its tasks keep theirs by place, since a
    run that is under way knows by id which of them it has done.
    """
    on_conflict = sql.SQL("DO NOTHING" if not replace else "DO UPDATE SET ({0}) = ROW({1})").format(
        _list(map(sql.Identifier, chain)), _list(sql.Identifier("excluded", key) for key in chain)
    )
    statement = _insert("chain", chain) + sql.SQL(
        " ON CONFLICT (chain_name) {} RETURNING chain_id"
    ).format(on_conflict)
    if not (saved := connection.execute(statement, chain).fetchone()):
        return False
    old_ids = connection.execute(
        """WITH old AS (DELETE FROM timetable.task WHERE chain_id = %s RETURNING *)
           SELECT task_id FROM old ORDER BY task_order, task_id""",
        saved,
    ).fetchall()
    for place, task in enumerate(tasks):
        columns = {**task.columns, "chain_id": saved[0], "task_order": 10 * (place + 1)}
        if place < len(old_ids):
            columns["task_id"] = old_ids[place][0]
        statement = _insert("task", columns) + sql.SQL(" RETURNING task_id")
        [(task_id,)] = connection.execute(statement, columns).fetchall()
        if task.parameters:
            connection.execute(
                """INSERT INTO timetable.parameter SELECT %s, number, value
                   FROM unnest(%s::jsonb[]) WITH ORDINALITY AS given (value, number)""",
                [task_id, list(task.parameters)],
            )
    return True


async def start(connection: psycopg.AsyncConnection[Any], chain_id: int, node: str) -> str | None:
    """Ask for a run. Gives the reason if there will be none."""
    return await _refusal(connection, "SELECT timetable._start(%s, %s, NULL)", chain_id, node)


async def stop(connection: psycopg.AsyncConnection[Any], chain_id: int) -> str | None:
    return await _refusal(connection, "SELECT timetable._stop(%s)", chain_id)


async def _refusal(
    connection: psycopg.AsyncConnection[Any], query: str, *arguments: object
) -> str | None:
    [(refusal,)] = await (await connection.execute(query, arguments)).fetchall()
    return refusal and str(refusal)


def _insert(table: str, columns: Mapping[str, Any]) -> sql.Composed:
    return sql.SQL("INSERT INTO {} ({}) VALUES ({})").format(
        sql.Identifier("timetable", table),
        _list(map(sql.Identifier, columns)),
        _list(map(sql.Placeholder, columns)),
    )


_list = sql.SQL(", ").join
