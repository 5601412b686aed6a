"""The functions under the commands, the console and job files, as an ordinary role."""

import json

import pytest

from pgtick.errors import UserError
from pgtick.store import changes, definitions, edits, jobs, runs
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


def test_long_decimals_keep_their_digits_through_an_edit(pg, alice):
    job = definitions.save(alice, {"name": "a", "steps": [{"command": "SELECT $1, $2, $3"}]})
    exact = "[0.12345678901234567890123, 1.50, 123456789012345678901234567890]"
    pg.sql("UPDATE pgtick.step SET parameters = %s::jsonb", [exact])
    pg.sql("INSERT INTO pgtick.parameter SELECT id, 1, parameters FROM pgtick.step")
    stored = "SELECT parameters::text, value::text FROM pgtick.step, pgtick.parameter"

    definitions.save(alice, definitions.read(alice, job))
    assert pg.sql(stored) == [(exact, exact)]

    rounded = json.loads(json.dumps(definitions.read(alice, job)))
    definitions.save(alice, rounded)
    assert pg.sql(stored) == [(exact, exact)]

    [step] = rounded["steps"]
    longer = {"id": step["id"], "parameters": [*step["parameters"], 2.5]}
    edits.change(definitions.read_with_passwords(alice, job), {}, [longer]).run(alice)
    assert pg.sql(stored) == [(exact.replace("]", ", 2.5]"), exact)]


@pytest.mark.parametrize("change", [{"command": "curl"}, {"kind": "builtin"}])
def test_a_stored_password_does_not_go_to_another_program(pg, alice, change):
    step = {"kind": "program", "command": "backup", "parameters": ["--password", "marker"]}
    job = definitions.save(alice, {"name": "a", "steps": [step]})
    [read] = definitions.read(alice, job)["steps"]
    with pytest.raises(UserError, match=r"step 1: .* give its password again"):
        definitions.save(alice, {"id": job, "steps": [read | change]})
    with pytest.raises(UserError, match=r"step 1: .* give its password again"):
        edits.change(definitions.read_with_passwords(alice, job), {}, [{"id": read["id"]} | change])

    definitions.save(alice, {"id": job, "steps": [read | {"name": "renamed"}]})
    assert pg.one("SELECT parameters FROM pgtick.step") == step["parameters"]
    definitions.save(alice, {"id": job, "steps": [step | change]})


@pytest.mark.parametrize(("rows", "rate"), [(None, None), (0, 0), (10, 5)])
def test_a_loop_shows_rows_only_if_it_counts_them(pg, alice, rows, rate):
    job = definitions.save(alice, {"name": "a", "command": "SELECT 1"})
    pg.sql(
        """INSERT INTO pgtick._history (id, job_id, scheduled_at, started_at, finished_at, owner,
                                        status, origin, owner_name, database, calls, rows)
           SELECT 1, id, now(), now(), now() + '2 s', owner, 'succeeded', 'manual', owner_name,
                  database, 4, %s::bigint
           FROM pgtick._job""",
        [rows],
    )
    progress = runs.loop_progress(alice, job, 1)
    assert (progress["calls"], progress["rows"], progress["rows_per_second"]) == (4, rows, rate)
