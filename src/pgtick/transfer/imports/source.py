"""What an import needs of another scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Any, ClassVar

from psycopg.rows import namedtuple_row

from pgtick.errors import UserError
from pgtick.store.schema import Connection


@dataclass
class Found:
    """One of the source's jobs, in pgtick's terms."""

    key: str  # the same on every import
    label: str
    definition: dict[str, Any]  # options by name, with "owner_name", "steps" and any "id" to keep
    original: int = 0  # its id in the source; several jobs may come of one
    on: bool = True
    stopped: bool = False  # an import has stopped it, though it is still on
    arrives_paused: bool = False  # it is on, yet does not run
    notes: list[str] = field(default_factory=list)  # how its meaning changes
    refusal: str | None = None  # why it cannot be carried over

    @property
    def steps(self) -> list[dict[str, Any]]:
        return list(self.definition.get("steps", ()))

    @property
    def databases(self) -> set[str | None]:
        """Where its SQL runs. None is the scheduler's database."""
        others = (step["database"] for step in self.steps if "database" in step and step["active"])
        return {self.definition.get("database"), *others}


class Source(ABC):
    """A scheduler that is only read."""

    kind: ClassVar[str]
    name_is_taken: ClassVar[str] = 'role "{owner}" already has a job of that name'

    def __init__(self) -> None:
        self.identity = self.kind
        self.notes: list[str] = []  # about all of its jobs, once they have been read

    @abstractmethod
    def read(self) -> list[Found]: ...


class DatabaseSource(Source):
    """A scheduler whose jobs are rows, and can be switched off. It has a connection of its own."""

    table: ClassVar[str]
    switch_on: ClassVar[str]  # a statement that lacks only a condition on `id_column`
    id_column: ClassVar[str]
    where_else: ClassVar[str] = "name its database with --from"

    last_run_query: ClassVar[str]  # gives no less than the highest run number
    runs_query: ClassVar[str]  # gives the finished runs, as `imported_history.COLUMNS`

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        # By OID: a table that was dropped and made again has other jobs under the same ids.
        found = self.rows(
            """
            SELECT format('%%s/%%s/%%s', system_identifier, d.oid, c.oid) AS place
            FROM pg_control_system(), pg_database d, pg_class c
            WHERE d.datname = current_database() AND c.oid = to_regclass(%s) AND c.relkind = 'r'
            """,
            self.table,
        )
        if not found:
            database = connection.info.dbname
            raise UserError(f'{self.kind} is not in database "{database}": {self.where_else}')
        self.identity = f"{self.kind} {found[0].place}"

    def rows(self, query: str, *parameters: object) -> list[Any]:
        cursor = self.connection.cursor(row_factory=namedtuple_row)
        return cursor.execute(query, parameters or None).fetchall()

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def value(self, query: str, *parameters: object) -> Any:
        return next(iter(self.column(query, *parameters)), None)

    def now(self) -> datetime:
        instant: datetime = self.value("SELECT clock_timestamp()")
        return instant

    def session_zone(self) -> str:
        """The zone that a client gets by default."""
        return str(self.value("SELECT reset_val FROM pg_settings WHERE name = 'TimeZone'"))

    def client_role(self, condition: str) -> str:
        """The role of the scheduler's backends, which its jobs run as; with none, our own."""
        query = f"SELECT usename FROM pg_stat_activity WHERE {condition} LIMIT 1"
        return str(self.value(query) or self.connection.info.user)

    def may_stop(self, jobs: Sequence[Found], since: datetime) -> bool:
        """False if a stop that began then and commits now could leave a due time in doubt."""
        return True

    @abstractmethod
    def stop(self, ids: list[int]) -> dict[int, datetime]:
        """Have the jobs start no more runs. Gives the instant from which due times may be owed."""

    @abstractmethod
    def busy(self, ids: Collection[int]) -> set[int]:
        """Those of the stopped jobs that have a run in flight, or may yet get one."""

    @abstractmethod
    def release(
        self, jobs: Sequence[Found], since: Mapping[str, datetime]
    ) -> dict[str, datetime | None]:
        """Leave idle jobs switched off. Gives from when their due times are pgtick's; None: now."""

    def removed_ids(self) -> list[int]:
        """Jobs of which only history is left."""
        return []

    def runs(self) -> Generator[bytes, None, None]:
        with self.connection.cursor().copy(f"COPY ({self.runs_query}) TO STDOUT") as copy:
            yield from map(bytes, copy)


def originals(jobs: Sequence[Found]) -> list[int]:
    return sorted({job.original for job in jobs})


def stretches(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(pairs) for _, pairs in runs)]
