"""How many jobs ran, or will be due, in each quarter-hour around now."""

import time
from array import array
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache

from pydantic import BaseModel, Field

from pgtick.console.models import JobPage
from pgtick.console.schedulers.base import Scheduler
from pgtick.schedule.clock import EPOCH, MICROSECOND
from pgtick.schedule.timing import Timing

STEP = timedelta(minutes=15)
STEPS_A_DAY = 96

# Thousands of different schedules take too long for one request; the next carries on from it.
_FORECAST_CPU_SECONDS = 0.03


class Slot(BaseModel):
    index: int = Field(description="Steps since the timeline's start")
    jobs_run: int = 0
    runs: int = 0
    failed: int = 0
    jobs_due: int = 0
    at_least: bool = Field(default=False, description="Counting stopped at `runs`")

    @property
    def jobs(self) -> int:
        """Not runs: one job that is due every second would hide any pile-up."""
        return max(self.jobs_run, self.jobs_due)


class Lane(BaseModel):
    job_id: int
    name: str
    slots: list[tuple[int, int, int, int]] = Field(description="index, runs, failed and due")

    def stretches(self) -> list[tuple[str, int, int]]:
        """Slots in a row that look alike, joined: their kind, the first index and how many."""
        joined: list[tuple[str, int, int]] = []
        for index, runs, failed, _ in self.slots:
            kind = "failed" if failed else "past" if runs else "future"
            last_kind, first, length = joined[-1] if joined else ("", 0, 0)
            if (last_kind, first + length) == (kind, index):
                joined[-1] = (kind, first, length + 1)
            else:
                joined.append((kind, index, 1))
        return joined


class Timeline(BaseModel):
    start: datetime
    now: datetime
    step_seconds: int = STEP.seconds
    slots: list[Slot]
    lanes: list[Lane]
    next_page: int | None
    forecast_complete: bool = Field(description="If not, ask again: each request adds to it")

    def time_of(self, index: int) -> datetime:
        return self.start + STEP * index

    def pile_ups(self) -> list[Slot]:
        """The busiest slots ahead, if they stand well above the usual."""
        ahead = sorted(self.slots[STEPS_A_DAY:], key=lambda slot: -slot.jobs_due)
        usual = ahead[len(ahead) // 2].jobs_due
        return [slot for slot in ahead[:5] if slot.jobs_due >= max(usual * 1.5, usual + 3)]


def read(scheduler: Scheduler, page: JobPage) -> Timeline:
    now = scheduler.now
    current = now - (now - EPOCH) % STEP
    start = current - STEP * STEPS_A_DAY
    slots = [Slot(index=index) for index in range(2 * STEPS_A_DAY + 1)]
    lanes: dict[int, dict[int, list[int]]] = {job.id: {} for job in page.jobs}

    for found in scheduler.starts(start, STEP, list(lanes)):
        slot = slots[(found["at"] - start) // STEP]
        slot.jobs_run += found["jobs"]
        slot.runs += found["runs"]
        slot.failed += found["failed"]
        slot.at_least = slot.runs == scheduler.most_starts_counted
        if found["job_id"] is not None:
            lanes[found["job_id"]][slot.index] = [found["runs"], found["failed"], 0]

    due: Counter[tuple[int, timedelta]] = Counter()
    complete, deadline = True, None
    for group in scheduler.due():
        deadline = deadline or time.thread_time() + _FORECAST_CPU_SECONDS
        listed = lanes.keys() & group.ids
        if time.thread_time() > deadline and not listed:
            complete = False
            continue
        for index, count in _forecast(group.timing, now, current):
            due[index, group.jitter] += len(group.ids)
            for job_id in listed:
                lanes[job_id].setdefault(index, [0, 0, 0])[2] = count
    for (index, jitter), jobs in due.items():
        over = max(jitter // STEP, 1)  # jitter starts jobs evenly over its length
        for n, slot in enumerate(slots[index : index + over]):
            slot.jobs_due += jobs // over + (n < jobs % over)

    return Timeline(
        start=start,
        now=now,
        slots=slots,
        lanes=[
            Lane(
                job_id=job.id,
                name=job.title,
                slots=[(index, a, b, c) for index, (a, b, c) in sorted(lanes[job.id].items())],
            )
            for job in page.jobs
        ],
        next_page=page.next_page,
        forecast_complete=complete,
    )


def _forecast(timing: Timing, now: datetime, current: datetime) -> list[tuple[int, int]]:
    """Due times still to come, by slot."""
    day = current - (current - EPOCH) % (STEP * STEPS_A_DAY)
    offset = STEPS_A_DAY - (current - day) // STEP
    counts = []
    for step, count in zip(*_two_days(timing, day), strict=True):
        index = step + offset
        if index == STEPS_A_DAY:
            count = timing.count_between(now, current + STEP - MICROSECOND)
        if count and STEPS_A_DAY <= index <= 2 * STEPS_A_DAY:
            counts.append((index, count))
    return counts


@lru_cache(maxsize=12_000)
def _two_days(timing: Timing, day: datetime) -> tuple[Sequence[int], Sequence[int]]:
    """The steps that hold due times, and how many each holds. Packed, since they are kept."""
    steps, counts = array("B"), array("L")
    start, end = day, day + STEP * 2 * STEPS_A_DAY - MICROSECOND
    while first := next(timing.between(start, end), None):
        steps.append((first - day) // STEP)
        start = day + STEP * (steps[-1] + 1)
        counts.append(timing.count_between(first, start - MICROSECOND))
    return steps, counts
