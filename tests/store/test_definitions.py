"""The functions under the commands, the console and job files, as an ordinary role."""

import json

import pytest

from pgtick.errors import UserError
from pgtick.store import changes, definitions, jobs, runs
from pgtick.store.connect import connect
from pgtick.store.plain import plain
from pgtick.store.query import NotFound

STEPS = [
    {"command": "SELECT 1", "connection": "host=far password=marker1"},
    {
        "kind": "builtin",
        "command": "SendMail",
        "parameters": {"password": "marker2"},
        "more_parameters": [{"position": 1, "value": {"password": "marker3"}}],
    },
]


@pytest.fixture
def alice(pg):
    with connect(pg.new_role("Alice O'Hara").dsn) as connection:
        yield connection


def test_passwords_are_hidden_and_survive_saving_what_was_read(pg, alice):
    job = definitions.save(alice, {"name": "chain", "steps": STEPS})
    stored = pg.sql("SELECT * FROM pgtick.step, pgtick.parameter ORDER BY id")
    read = definitions.read(alice, job)
    assert read["owner"] == alice.info.user
    assert "marker" not in json.dumps([read, changes.page(alice)], default=plain)

    definitions.save(alice, read | {"retries": 2})
    assert pg.sql("SELECT * FROM pgtick.step, pgtick.parameter ORDER BY id") == stored
    assert changes.page(alice)[0]["changed"] == ["retries"]
    with pytest.raises(UserError, match=r"step 1: .* write the password itself"):
        definitions.save(alice, {"name": "copy", "steps": read["steps"]})


def test_saving_a_removed_job_does_not_bring_it_back(alice):
    job = definitions.save(alice, {"name": "a"})
    jobs.remove(alice, [job])
    with pytest.raises(NotFound):
        definitions.save(alice, {"id": job, "retries": 1})
    assert jobs.find(alice, "a", or_removed=True) == job


def test_jobs_are_searched_counted_and_paged(pg, alice):
    pg.sql("SELECT pgtick.schedule('not hers', NULL, 'SELECT 100')")
    for name, command in [("c", "SELECT '100%'"), ("b", "VACUUM"), ("a", "SELECT 100")]:
        definitions.save(alice, {"name": name, "command": command, "active": name != "b"})

    def names(**options):
        return [job["name"] for job in jobs.page(alice, **options)]

    assert names() == ["c", "b", "a"]
    assert names(order="name", offset=1, limit=1) == ["b"]
    assert names(search="0%") == ["c"]
    assert names(search="vacuum") == names(state="paused") == ["b"]
    assert jobs.counts(alice) == {"all": 3, "active": 2, "paused": 1, "failed": 0}


def test_runs_are_paged_newest_first_and_only_ones_own(pg, alice):
    job = definitions.save(alice, {"name": "a", "command": "SELECT 1", "overlap": "allow"})
    ids = [runs.run_now(alice, job) for _ in range(3)]
    pg.sql("SELECT pgtick.schedule('b', NULL, 'SELECT 1')")
    other = pg.one("SELECT pgtick.run_now('b')")

    assert [run["id"] for run in runs.page(alice, limit=2)] == [ids[2], ids[1]]
    assert [run["id"] for run in runs.page(alice, before=ids[1])] == [ids[0]]
    assert runs.unfinished(alice, job) == ids[::-1]
    assert runs.read(alice, ids[0])["status"] == "queued"
    assert not runs.cancel(alice, other)
    with pytest.raises(NotFound):
        runs.read(alice, other)
