"""What pages and the API need of a scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, NamedTuple

from pgtick.console.models import Job, JobDetail, RunDetail, Show
from pgtick.errors import UserError
from pgtick.schedule.timing import Timing
from pgtick.store import server_info
from pgtick.store.edits import Edit
from pgtick.store.query import Row
from pgtick.store.runs import Status
from pgtick.store.schema import Connection


class BadSchedule(UserError):
    """The scheduler would refuse or misread it."""


class Notice(NamedTuple):
    """Something that keeps jobs from running as they should."""

    title: str
    remedy: str


class Due(NamedTuple):
    """Jobs that are due at the same times."""

    timing: Timing
    ids: list[int]
    jitter: timedelta = timedelta(0)


@dataclass(frozen=True)
class Draft:
    edit: Edit
    job_id: int | None  # None for a new job
    replaces: int | None = None


class Scheduler(ABC):
    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    most_starts_counted: ClassVar[int | None] = None
    version: str
    timezone: str

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.database = connection.info.dbname

    @cached_property
    def now(self) -> datetime:
        return server_info.now(self.connection)

    @abstractmethod
    def notices(self) -> list[Notice]: ...

    @abstractmethod
    def jobs(
        self, show: Show, search: str, offset: int, limit: int
    ) -> tuple[list[Job], dict[str, int]]:
        """A page of jobs by name, and how many are in "all", "failed" and "paused"."""

    @abstractmethod
    def job(self, job_id: int) -> JobDetail: ...

    @abstractmethod
    def runs(
        self, job_id: int | None, status: Status | None, before: int | None, limit: int
    ) -> list[Row]: ...

    @abstractmethod
    def run(self, run_id: int) -> RunDetail: ...

    @abstractmethod
    def starts(self, start: datetime, step: timedelta, job_ids: Sequence[int]) -> list[Row]: ...

    @abstractmethod
    def due(self) -> Iterator[Due]:
        """The timings of active jobs, the most shared first."""

    @abstractmethod
    def read_schedule(self, job_id: int | None, given: Row) -> tuple[str, Timing | None]:
        """The words and, if it can be told, the timing after an edit. Raises BadSchedule."""

    @abstractmethod
    def draft(self, job_id: int | None, given: Row) -> Draft:
        """The SQL for an edit or a new job. Raises UserError if it cannot be saved."""

    @abstractmethod
    def set_active(self, job_id: int, active: bool) -> None: ...

    @abstractmethod
    def remove(self, job_id: int) -> None: ...


def next_times(timing: Timing | None, now: datetime, count: int) -> list[datetime]:
    if timing is None:
        return []
    first = timing.first()
    upcoming = first if first and first >= now else timing.next_after(now)
    times: list[datetime] = []
    while upcoming and len(times) < count:
        times.append(upcoming)
        upcoming = timing.next_after(upcoming)
    return times
