"""What spans jobs: the timeline, dependencies, nodes and the change log."""

import json
from itertools import zip_longest
from typing import Any

from fastapi import APIRouter

from pgtick.console import graph, timeline
from pgtick.console.models import Change, ChangePage, Created, Difference, Node
from pgtick.console.routes import Id, Limit, OptionalId, PageNumber, Search
from pgtick.console.routes.jobs import list_jobs
from pgtick.console.schedulers.on_pgtick import to_job
from pgtick.console.visit import Changing, Visiting
from pgtick.console.wording import cut
from pgtick.store import activity, changes, jobs, nodes
from pgtick.store.query import Row

MAX_DIFFERENCES = 40

router = APIRouter(prefix="/api", tags=["Overview"])


@router.get("/timeline")
def read_timeline(visit: Visiting, q: Search = "", page: PageNumber = 1) -> timeline.Timeline:
    """The last and next 24 hours by quarter-hour: runs of all jobs, and of a page of them."""
    return timeline.read(visit.scheduler, list_jobs(visit, q=q, page=page, limit=20))


@router.get("/dependencies")
def read_dependencies(visit: Visiting, job: OptionalId = None) -> graph.Graph:
    """All jobs that wait or are waited for, or those connected to `job`."""
    edges = activity.dependencies(visit.pgtick)
    return graph.lay_out(edges, job, lambda ids: map(to_job, jobs.statuses(visit.pgtick, ids)))


@router.get("/nodes")
def list_nodes(visit: Visiting) -> list[Node]:
    return [Node(**node) for node in nodes.list_nodes(visit.pgtick)]


@router.get("/changes")
def list_changes(
    visit: Visiting, job: OptionalId = None, before: OptionalId = None, limit: Limit = 30
) -> ChangePage:
    found = changes.page(visit.pgtick, job_id=job, before=before, limit=limit + 1)
    return ChangePage(
        changes=[Change(**change, differences=_differences(change)) for change in found[:limit]],
        next_before=found[limit - 1]["id"] if len(found) > limit else None,
    )


@router.post("/changes/{id}/undo")
def undo_change(visit: Changing, id: Id) -> Created:
    """Gives the job's id. Undoing its creation removes it."""
    changes.read(visit.pgtick, id)
    return Created(id=changes.undo(visit.pgtick, id))


def _differences(change: Row) -> list[Difference]:
    before, after = change["before"] or {}, change["after"] or {}
    names = change["changed"] if before and after else ["schedule", "command"]
    pairs = [(name, before.get(name), after.get(name)) for name in names if name != "steps"]
    steps = zip_longest(before.get("steps", []), after.get("steps", []), fillvalue=Row())
    for number, (old, new) in enumerate(steps, 1):
        keys = [key for key in new if key != "position"] if old and new else ["command"]
        pairs += [(f"step {number} {key}", old.get(key), new.get(key)) for key in keys]
    return [
        Difference(option=name, before=_text(old), after=_text(new))
        for name, old, new in pairs
        if old != new
    ][:MAX_DIFFERENCES]


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return cut(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 500)
