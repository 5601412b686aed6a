"""The oracle finds each kind of fault that it is there for."""

from datetime import UTC, datetime, timedelta

import pytest

from chaos.oracle import Run, compare
from chaos.workload import Job

SECOND = timedelta(seconds=1)
START = datetime(2030, 1, 1, tzinfo=UTC)
JOBS = {"job": Job("chain", SECOND, ("a", "b"), START)}


def run(number, status="succeeded", last=None, count=1):
    due, last = (START + n * SECOND for n in (number, last or number))
    return Run(number, "job", due, last, count, status, 1, "", None, None)


def wrote(number, steps="ab"):
    return [("job", START + number * SECOND, number, step) for step in steps]


@pytest.mark.parametrize(
    ("runs", "effects", "found"),
    [
        ([run(1), run(2, "missed", 4, 3), run(5)], wrote(1) + wrote(5), []),
        ([run(1)], wrote(1, "aab"), ["twice"]),
        ([run(1)], wrote(1, "a"), ["lost"]),
        ([run(1)], wrote(1, "b"), ["a step was left out"]),
        ([run(1)], wrote(1) + wrote(2), ["not in history"]),
        ([run(1), run(3)], wrote(1) + wrote(3), ["gap"]),
        ([run(2)], wrote(2), ["gap"]),
        ([run(1), run(1, "skipped")], wrote(1), ["on record twice"]),
        ([run(1, "missed", 4, 3)], [], ["due times are miscounted"]),
        ([run(1, "skipped")], wrote(1), ["ran, but is recorded as passed over"]),
        ([run(1, "failed")], wrote(1), ["committed, but is not recorded as succeeded"]),
        ([run(1, "failed")], [], ["ended without cause"]),
        ([run(1, "unknown")], [], ["unknown without cause"]),
    ],
)
def test_it_finds(runs, effects, found):
    assert [line.partition(":")[0] for line in compare(JOBS, runs, effects)] == found
