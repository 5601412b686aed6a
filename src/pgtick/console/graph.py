"""Dependencies laid out as a picture: each job stands to the right of those that it waits for."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from pydantic import BaseModel, Field

from pgtick.console.models import Job

MAX_JOBS = 150


class Placed(BaseModel):
    job: Job
    column: int
    row: int


class Graph(BaseModel):
    jobs: list[Placed]
    edges: list[tuple[int, int]] = Field(
        description="A job's id, and that of one that waits for it"
    )
    left_out: int


def lay_out(
    edges: list[tuple[int, int]], around: int | None, read: Callable[[list[int]], Iterable[Job]]
) -> Graph:
    neighbours: dict[int, list[int]] = defaultdict(list)
    parents: dict[int, set[int]] = defaultdict(set)
    for parent, child in edges:
        neighbours[parent].append(child)
        neighbours[child].append(parent)
        parents[child].add(parent)
    families = _families(neighbours, [id for id in neighbours if around in (None, id)])
    ids = [id for family in families for id in family]
    jobs = {job.id: job for job in read(ids[:MAX_JOBS])}

    placed: dict[int, Placed] = {}
    for family in families:
        if not (members := jobs.keys() & family):
            break
        top = max((each.row + 1 for each in placed.values()), default=0)
        taken: set[tuple[int, int]] = set()
        order = TopologicalSorter({id: parents[id] & members for id in sorted(members)})
        for id in order.static_order():
            before = [placed[parent] for parent in parents[id] & members]
            column = max((parent.column + 1 for parent in before), default=0)
            row = min((parent.row for parent in before), default=top)
            while (column, row) in taken:
                row += 1
            taken.add((column, row))
            placed[id] = Placed(job=jobs[id], column=column, row=row)
    return Graph(
        jobs=list(placed.values()),
        edges=[edge for edge in edges if edge[0] in placed and edge[1] in placed],
        left_out=len(ids) - len(placed),
    )


def _families(neighbours: dict[int, list[int]], starts: list[int]) -> list[list[int]]:
    """The connected sets of jobs that hold these, each with the nearest first."""
    families, seen = [], set()
    for start in starts:
        if start in seen:
            continue
        family = [start]
        seen.add(start)
        for id in family:
            family += [other for other in neighbours[id] if other not in seen]
            seen.update(neighbours[id])
        families.append(family)
    return families
