"""The due times just ahead, read early so that a turn can fire them on the dot."""

import logging
import random
from collections import Counter
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pgtick.engine.run import Json
from pgtick.schedule import planning
from pgtick.schedule.grammar import ScheduleError

logger = logging.getLogger(__name__)

_FIRST_BATCH = 200  # small, so that the first runs of a burst need not wait for the rest
_BATCH = 1000


class _Entry(NamedTuple):
    fire_at: float
    due: datetime
    timing: str
    login: tuple[int, str]
    jobs: list[int]


class Agenda:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []  # the earliest last
        self._batch = _FIRST_BATCH

    @property
    def earliest(self) -> float | None:
        return self._entries[-1].fire_at if self._entries else None

    def replace(self, groups: list[Any]) -> None:
        entries = []
        for timing, due_text, fire_text, owner, database, jobs in groups:
            due, fire_at = datetime.fromisoformat(due_text), datetime.fromisoformat(fire_text)
            for start in range(0, len(jobs), _FIRST_BATCH):
                some = jobs[start : start + _FIRST_BATCH]
                entries.append(_Entry(fire_at.timestamp(), due, timing, (owner, database), some))
        random.shuffle(entries)  # so that nodes do not all try for the same jobs
        self._entries = sorted(entries, key=lambda entry: -entry.fire_at)

    def runs_by_login(self) -> Counter[tuple[int, str]]:
        """In the order in which they will be fired."""
        runs: Counter[tuple[int, str]] = Counter()
        for entry in reversed(self._entries):
            runs[entry.login] += len(entry.jobs)
        return runs

    def forget_before(self, due_next: float | None) -> None:
        """Another node has fired these."""
        while self._entries and (due_next is None or self._entries[-1].fire_at < due_next - 1e-6):
            self._entries.pop()

    def ripe(self, now: float) -> list[Json]:
        groups: list[Json] = []
        room = self._batch
        while self._entries and self._entries[-1].fire_at <= now and room > 0:
            fire_at, due, timing, _, jobs = self._entries.pop()
            room -= len(jobs)
            try:
                # A job with jitter lives by a clock that is its share behind.
                group = planning.fire(timing, due, due + timedelta(seconds=now - fire_at))
            except ScheduleError as error:
                logger.error("jobs %s cannot be scheduled: %s", jobs, error)
                group = {"timing": timing, "due": due, "runs": []}
            groups.append(group | {"jobs": jobs})
        self._batch = _BATCH if groups else _FIRST_BATCH
        return groups


def make_plans(changed: list[Json], now: datetime) -> list[Json]:
    plans: dict[int, Json] = {}
    for job in changed:
        if job["job_id"] not in plans:
            try:
                plan = planning.make_plan(job, now)
            except ScheduleError as error:
                logger.error("job %d cannot be scheduled: %s", job["job_id"], error)
                plan = planning.no_plan(job)
            plans[job["job_id"]] = plan | {"requests": []}
        plans[job["job_id"]]["requests"].append(job["request"])
    return list(plans.values())
