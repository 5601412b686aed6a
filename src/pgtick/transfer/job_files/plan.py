"""Works out what must change for the database to match the files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pgtick.errors import UserError
from pgtick.store.catalog import Definition, Stored
from pgtick.transfer.job_files import layout, steps
from pgtick.transfer.job_files.reading import Contents, Wanted

_IDENTIFIERS = ("key", "name")


@dataclass
class Change:
    kind: str  # jobs, groups or calendars
    old: Definition | None
    wanted: Wanted | None
    keys: list[str] = field(default_factory=list)  # those that differ, if it is both

    @property
    def action(self) -> str:
        return "create" if self.old is None else "remove" if self.wanted is None else "change"

    @property
    def subject(self) -> Definition:
        return self.wanted.definition if self.wanted else self.old or {}


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    unchanged: list[Change] = field(default_factory=list)
    unlisted: list[Definition] = field(default_factory=list)  # stored jobs that stay


def make(stored: Stored, contents: Contents, *, prune: bool, adopt: bool) -> Plan:
    plan = Plan()
    unlisted = {job["id"]: job for job in stored.jobs}
    jobs = [_job(job, old, stored.role, adopt) for job, old in _match(contents.jobs, unlisted)]
    for change in (*_shared(stored, contents), *jobs):
        (plan.changes if change.old is None or change.keys else plan.unchanged).append(change)
    _refuse_second_copies(jobs, list(unlisted.values()))
    if prune and not contents.sets:
        raise UserError('--prune needs a list of jobs; to remove them all, write "jobs: []"')
    for job in unlisted.values():
        sources = [_source(name, job["owner"], stored.role) for name in contents.sets]
        if prune and job["source"] in sources:
            plan.changes.append(Change("jobs", job, None))
        else:
            plan.unlisted.append(job)
    return plan


def _shared(stored: Stored, contents: Contents) -> Iterator[Change]:
    for kind, items in contents.shared.items():
        _refuse_repeats(items, "name")
        known = {item["name"]: item for item in stored.shared[kind]}
        for item in items:
            old = known.get(item.definition["name"])
            item.definition.setdefault("owner", old["owner"] if old else stored.role)
            keys = [key for key, value in item.definition.items() if old and old[key] != value]
            yield Change(kind, old, item, keys)


def _match(
    jobs: list[Wanted], unlisted: dict[int, Definition]
) -> list[tuple[Wanted, Definition | None]]:
    """Find each job by its key, else by its name, and take it out of `unlisted`."""
    found: dict[int, Definition] = {}
    for key in _IDENTIFIERS:
        _refuse_repeats(jobs, key, "owner")
        known = {(old[key], old["owner"]): old for old in unlisted.values() if old[key] is not None}
        for index, job in enumerate(jobs):
            old = known.get((job.definition[key], job.definition["owner"]))
            if old and index not in found:
                found[index] = unlisted.pop(old["id"])
    return [(job, found.get(index)) for index, job in enumerate(jobs)]


def _refuse_repeats(items: list[Wanted], key: str, *within: str) -> None:
    seen: dict[Any, Wanted] = {}
    for item in items:
        identity = tuple(item.definition[part] for part in (key, *within))
        if identity[0] is not None and (first := seen.setdefault(identity, item)) is not item:
            place = f"{first.node.file}:{first.node.line}"
            raise item.keys[key].error(f'"{identity[0]}" is already defined at {place}')


def _job(wanted: Wanted, old: Definition | None, role: str, adopt: bool) -> Change:
    job = wanted.definition
    steps.carry_over(wanted.steps, old["steps"] if old else [])
    job["source"] = _source(wanted.set_name, job["owner"], role)
    if old is None:
        return Change("jobs", None, wanted)
    job["id"] = old["id"]
    if job["key"] is None:
        job["key"] = old["key"]
    keys = [key for key in layout.JOB if job[key] != old[key]]
    if steps.differ(job["steps"], old["steps"]):
        keys.append("steps")
    # A job that moves to another set must be safe from the pruning of the one that it left.
    moved = wanted.set_name and _set_of(old) not in (None, wanted.set_name)
    if job["source"] != old["source"] and (adopt or moved):
        keys.append("source")
    return Change("jobs", old, wanted, keys)


def _source(set_name: str, owner: str, role: str) -> str:
    """An administrator's files and a role's own do not prune each other's jobs."""
    return "file" + (f":{set_name}" if set_name else "") + ("" if role == owner else f" by {role}")


def _set_of(job: Definition) -> str | None:
    """None if no file made it."""
    kind, _, name = (job["source"] or "").partition(" by ")[0].partition(":")
    return name if kind == "file" else None


def _refuse_second_copies(jobs: list[Change], unlisted: list[Definition]) -> None:
    """A file that names no owner, applied by another role than before, would run all twice."""
    others = {job["name"]: job for job in unlisted if _set_of(job) is not None}
    for change in jobs:
        job = change.wanted
        if job and not change.old and "name" in job.keys and "owner" not in job.keys:
            other = others.get(job.definition["name"])
            if other and _set_of(other) == job.set_name:
                raise job.keys["name"].error(
                    f'role "{other["owner"]}" already has this job from a file: '
                    'give an "owner" to say whose is meant'
                )
