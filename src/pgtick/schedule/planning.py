"""A job's next due time after it changes, and what becomes of one that has come.

The dictionaries are the JSON that sql/engine reads and writes.
"""

import json
import random
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from pgtick.schedule.clock import MICROSECOND
from pgtick.schedule.grammar import After, Cron, Interval, Once, Reboot
from pgtick.schedule.timing import HICCUP, Timing

Json = dict[str, Any]

_KINDS = {Cron: "cron", Interval: "interval", After: "after", Once: "once", Reboot: "reboot"}
# As in Vixie cron, a clock that goes back by less than this does not repeat a fixed time.
_SMALL_SETBACK = timedelta(hours=3)
_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread consecutive ids most evenly


@lru_cache(maxsize=4096)
def read_timing(text: str) -> Timing:
    values = json.loads(text)
    for name in values.keys() & {"since", "starts_at", "ends_at"}:
        values[name] = datetime.fromisoformat(values[name])
    for name in values.keys() & {"window_start", "window_end"}:
        values[name] = time.fromisoformat(values[name])
    values["excluded_dates"] = frozenset(map(date.fromisoformat, values.get("excluded_dates", ())))
    values["missed_grace"] = timedelta(seconds=values["missed_grace"])
    return Timing(**values)


def no_plan(job: Json) -> Json:
    """For a job that is gone, or never due."""
    old = job["old"] or {}
    return {
        "job_id": job["job_id"],
        "timing": job["timing"],
        "since": job["since"],
        "kind": "manual",
        "delay": (job["jitter"] or 0) * (job["job_id"] * _GOLDEN_RATIO % 1),
        "last_at": old.get("last_at"),
        "old_next_at": old.get("next_at"),
        "old_last_at": old.get("last_at"),
        "old_ended_at": old.get("ended_at"),
    }


def make_plan(job: Json, now: datetime) -> Json:
    plan = no_plan(job)
    if job["timing"] is None:
        return plan
    old = job["old"] or {}
    since = datetime.fromisoformat(job["since"])
    last = _instant(old.get("last_at"))
    owed = _instant(old.get("stalled_at") or old.get("next_at"))
    is_new = old.get("since") != job["since"]
    if is_new and owed and owed < since and old["kind"] in ("cron", "interval"):
        plan["missed"] = _passed_over(read_timing(old["timing"]), owed, min(since, now))
        was_late = min(since, now) - (_instant(old["fire_at"]) or owed) >= HICCUP
        plan["missed"]["status"] = "missed" if was_late else "skipped"

    timing = read_timing(job["timing"])
    schedule = timing.parsed
    if schedule is None:
        return plan
    plan["kind"] = _KINDS[type(schedule)]
    if isinstance(schedule, Interval) and schedule.from_start:
        if since > now:  # the clock was set back
            since += (now - since) // schedule.length * schedule.length
        plan["timing"] = json.dumps(json.loads(job["timing"]) | {"since": since.isoformat()})
        timing = read_timing(plan["timing"])
    if (
        isinstance(schedule, Once)
        and old
        and read_timing(old["timing"]).schedule != timing.schedule
    ):
        plan["last_at"] = last = None
    if not job["active"]:
        return plan

    match schedule:
        case Once(at=at):
            due = None if last else timing.first() if at else timing.opens_at(min(since, now))
        case Reboot():
            booted = _instant(job["booted_at"])
            due = min(booted, now) if booted and since < booted != last else None
        case After(gap=gap):
            ended = _instant(old.get("ended_at"))
            pause = gap * random.random() if job["random_pause"] else gap
            start = min(since, now + gap)  # an import resumes a job as of its next run
            if ended and ended >= min(since, now):
                start = min(ended, now) + pause
            due = None if job["busy"] else timing.opens_at(max(start, now))
        case _:
            start = min(since if is_new else owed or now, now)
            due = _next_repeat(timing, start, last, now)
    plan["next_at"] = due
    return plan


def fire(text: str, due: datetime, now: datetime) -> Json:
    """The runs and misses that a due time has become by `now`, and the next due time."""
    timing = read_timing(text)
    group: Json = {"timing": text, "due": due, "last": due, "runs": [due], "origin": "schedule"}
    match timing.parsed:
        case After() | Once(at=None):  # they are for whenever a node gets to them
            opening = timing.opens_at(now)
            if opening != now:
                group |= {"runs": [], "last": None, "next": opening}
            return group
    runs, missed, group["next"] = timing.catch_up(due, now)
    group["runs"] = runs
    group["last"] = runs[-1] if runs else missed and missed.last
    group["missed"] = missed and missed._asdict()
    if timing.missed == "all" and len(runs) > 1 and now - due >= HICCUP:
        group["origin"] = "catch_up"
    return group


def _next_repeat(
    timing: Timing, start: datetime, last: datetime | None, now: datetime
) -> datetime | None:
    due = timing.next_after(start - MICROSECOND)
    if due is None or last is None or due > last:
        return due
    if last > now:
        # The clock was set back. Waiting for it repeats nothing, but may stop the job for long.
        is_fixed = isinstance(timing.parsed, Cron) and timing.parsed.fixed_time
        if due < last and not (is_fixed and last - now < _SMALL_SETBACK):
            return due
    return timing.next_after(last)


def _passed_over(timing: Timing, first: datetime, until: datetime) -> Json:
    runs, missed, _ = replace(timing, missed="skip").catch_up(
        first, max(first, until - MICROSECOND)
    )
    return {
        "first": first,
        "last": runs[-1] if runs else missed and missed.last,
        "count": len(runs) + (missed.count if missed else 0),
    }


def _instant(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
