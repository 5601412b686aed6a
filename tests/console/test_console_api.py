"""The JSON API, and the parts of the console that need no browser."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgtick.console import builder, wording
from pgtick.console.schedulers.on_pg_cron import PgCron, WallClockTiming
from pgtick.store import activity, pg_cron_setup
from pgtick.store.quoting import literal


def add_runs(db, job, seconds, message="done"):
    """Successes that took so long, a minute apart, the last of which began an hour ago."""
    runs = """FROM unnest(%(seconds)s::float8[]) WITH ORDINALITY AS run (took, n),
              LATERAL (SELECT now() - interval '1 hour' - (%(count)s - n) * interval '1 min')
                  AS began (at),
              LATERAL (SELECT at + took * interval '1 s') AS finished (ended) ORDER BY n"""
    if db.one("SELECT to_regnamespace('pgtick')"):
        query = f"""INSERT INTO pgtick._history (id, job_id, scheduled_at, started_at, finished_at,
                        owner, status, origin, owner_name, database, message)
                    SELECT nextval('pgtick._run_id_seq'), %(job)s, at, at, ended,
                        current_user::regrole, 'succeeded', 'schedule', '', '', %(message)s
                    {runs}"""
    else:
        query = f"""INSERT INTO cron.job_run_details
                        (jobid, start_time, end_time, status, return_message)
                    SELECT %(job)s, at, ended, 'succeeded', %(message)s {runs}"""
    db.sql(query, {"job": job, "seconds": seconds, "count": len(seconds), "message": message})


def test_paging_and_searching_reach_all_history(either, new_console):
    console = new_console(either)
    job = console.add("busy", "0 3 1 1 *")
    add_runs(either, job, [1], "a needle")
    add_runs(either, job, [1] * 5009)

    def everything(**params):
        page = console.get("/api/runs", **params)
        while True:
            yield from page["runs"]
            if page["next_before"] is None:
                return
            page = console.get("/api/runs", before=page["next_before"], **params)

    ids = [run["id"] for run in everything(limit=200, job=job)]
    assert ids == sorted(set(ids), reverse=True) and len(ids) == 5010
    assert [run["id"] for run in everything(q="NEEDLE")] == ids[-1:]
    assert list(everything(status="failed")) == []


def test_jobs_come_in_pages(either, new_console):
    either.sql(
        "SELECT cron.schedule('j' || n, '0 3 1 1 *', 'SELECT 1') FROM generate_series(1, 3) n"
    )
    console = new_console(either)
    first, second = (console.get("/api/jobs", limit=2, page=page) for page in (1, 2))
    assert [job["name"] for job in first["jobs"] + second["jobs"]] == ["j1", "j2", "j3"]
    assert (first["next_page"], second["next_page"], first["counts"]["all"]) == (2, None, 3)


def test_slowing_jobs(either, new_console):
    console = new_console(either)
    add_runs(either, console.add("slower", "0 3 1 1 *"), [1] * 10 + [3] * 5)
    add_runs(either, console.add("steady", "0 3 1 1 *"), [5] * 15)
    assert [job["name"] for job in console.get("/api/jobs", state="slowing")["jobs"]] == ["slower"]


def test_the_timeline_shows_a_pile_up(either, new_console):
    console = new_console(either)
    hour = (datetime.now(UTC).hour + 12) % 24
    jobs = [console.add(f"nightly {n}", f"0 {hour} * * *") for n in range(4)]
    console.add("paused", f"0 {hour} * * *", active=False)
    add_runs(either, jobs[0], [1, 1, 1])
    timeline = console.get("/api/timeline")
    [peak] = [slot for slot in timeline["slots"] if slot["jobs_due"]]
    at = datetime.fromisoformat(timeline["start"]) + peak["index"] * timedelta(minutes=15)
    assert (peak["jobs_due"], at.hour, at.minute) == (4, hour, 0)
    assert sum(slot["runs"] for slot in timeline["slots"]) == 3
    assert timeline["lanes"][0]["slots"][-1] == [peak["index"], 0, 0, 1]
    assert f"{hour:02}:00 · 4 jobs" in console.api.get("/timeline").text


def test_the_timeline_reads_each_run_once(pg):
    add_runs(pg, 1, [1] * 600)
    connection = pg.connect()
    connection.execute("SET enable_seqscan = off")
    start = datetime.now(UTC) - timedelta(days=1)
    found = activity.starts(connection, start, timedelta(minutes=15), [])
    [(read,)] = connection.execute(
        """SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_all_tables
           WHERE relid = 'pgtick._history'::regclass"""
    )
    assert sum(each["runs"] for each in found) == 600
    assert 600 <= read < 700


def test_jitter_spreads_a_pile_up(pg, new_console):
    console = new_console(pg)
    for n in range(8):
        console.add(f"nightly {n}", f"0 {(datetime.now(UTC).hour + 12) % 24} * * *", jitter="1 h")
    slots = console.get("/api/timeline")["slots"]
    assert [slot["jobs_due"] for slot in slots if slot["jobs_due"]] == [2, 2, 2, 2]


def test_pg_cron_is_given_only_what_it_reads_rightly(cron, new_console):
    console = new_console(cron)
    refused = ["@yearly", "0 9 * * fri-mon", "*/10 * * * * *", "5 minutes", "0 0 L * *", None]
    if console.get("/api/status")["version"] < "1.5":
        refused += ["30 seconds", "0 0 $ * *"]
    for schedule in refused:
        job = {"name": "a", "command": "SELECT 1", "schedule": schedule}
        preview = console.api.post("/api/preview", json=job).json()
        assert preview["problem"] and not preview["next"] and not preview["sql"]
        assert console.api.post("/api/jobs", json=job).status_code == 400
    assert cron.one("SELECT count(*) FROM cron.job") == 0


def test_a_later_pg_cron_has_a_zone_seconds_and_the_last_day(cron):
    connection = cron.connect(autocommit=True)
    setup = replace(
        pg_cron_setup.inspect(connection), version="1.6", settings={"cron.timezone": "asia/tokyo"}
    )
    scheduler = PgCron(connection, setup)
    assert scheduler.read_schedule(None, {"schedule": "5 seconds"}) == ("every 5 seconds", None)
    _, timing = scheduler.read_schedule(None, {"schedule": "0 9 $ * *"})
    assert timing.next_after(datetime(2030, 2, 1, tzinfo=UTC)) == datetime(2030, 2, 28, tzinfo=UTC)

    zone_hidden = PgCron(connection, replace(setup, libraries=None, settings={}))
    assert zone_hidden.read_schedule(None, {"schedule": "0 9 * * *"})[1] is None
    assert [notice.title for notice in zone_hidden.notices()] == ["Next runs cannot be told"]


def test_an_ordinary_role_can_schedule_on_pg_cron(cron, new_console):
    alice = cron.new_role()
    new_console(alice).add("mine")
    assert cron.sql("SELECT jobname::text, username FROM cron.job") == [("mine", alice.role)]


def test_pg_cron_skips_a_time_that_the_clocks_skip():
    timing = WallClockTiming("30 2 * * *", "America/New_York")
    following = timing.next_after(datetime(2027, 3, 13, 12, tzinfo=UTC))
    assert following == datetime(2027, 3, 15, 6, 30, tzinfo=UTC)


def test_bad_input_gets_a_reason(either, new_console):
    console = new_console(either)
    job = console.add("taken")
    good = {"name": "a", "schedule": "0 3 * * *", "command": "SELECT 1"}
    for change, status, words in [
        ({"name": "taken"}, 409, "exists"),
        ({"name": ""}, 400, "needs a name"),
        ({"name": "a\0"}, 400, "NUL"),
        ({"command": None}, 400, "needs a command"),
        ({"schedule": "61 * * * *"}, 400, "minute"),
        ({"database": "nowhere"}, 400, "nowhere"),
        ({"retries": -1}, 422, "retries"),
        ({"colour": "red"}, 422, "colour"),
    ]:
        answer = console.api.post("/api/jobs", json=good | change)
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text
    as_json = {"Content-Type": "application/json"}
    for body in (b"{", b"[" * 100_000, b"\xff", rb'{"name": "\ud800", "command": "\ud800"}'):
        answer = console.api.patch(f"/api/jobs/{job}", content=body, headers=as_json)
        assert answer.status_code in (400, 422) and answer.json()["error"]
    for path in ("/api/jobs/0", "/api/runs/0", "/jobs/0", "/jobs/0/edit", "/api/nothing"):
        assert console.api.get(path).status_code == 404
    assert console.api.patch("/api/jobs/0", json=good).status_code == 404
    assert console.api.get("/api/jobs?q=%00").status_code == 400
    assert console.api.get(f"/api/jobs/{2**70}").status_code == 422
    assert console.stranger.post("/api/sign-in", content=b" " * 20_000).status_code == 413
    assert either.one("SELECT count(*) FROM cron.job") == 1


def test_replacing_a_job_drops_its_policies_and_steps(pg, new_console):
    console = new_console(pg)
    job = console.add("a", retries=3, timezone="Asia/Tokyo", steps=[{"command": "SELECT 1"}])
    new = {"name": "a", "command": "SELECT 2"}
    assert console.api.post("/api/jobs?replace=true", json=new).json() == {"id": job}
    stored = console.get(f"/api/jobs/{job}")["definition"]
    assert [stored[key] for key in ("schedule", "retries", "timezone", "steps")] == [
        None,
        0,
        "UTC",
        [],
    ]


def test_a_time_with_no_offset_is_in_the_jobs_zone(pg, new_console):
    console = new_console(pg)
    job = console.add("a", timezone="Asia/Tokyo", starts_at="2040-01-01 09:00")
    assert pg.one("SELECT starts_at FROM pgtick.job") == datetime(2040, 1, 1, tzinfo=UTC)
    preview = console.api.post(f"/api/preview?id={job}", json={}).json()
    assert preview["next"][0] == "2040-01-01T18:00:00Z"


def test_the_query_pages_limits(pg, new_console):
    def run(sql, console):
        return console.api.post("/api/query", json={"sql": sql}).json()

    patient, hasty = new_console(pg), new_console(pg, {"query_seconds": 0.3})
    many = run("CREATE TABLE t (n int); SELECT generate_series(1, 2000), NULL", patient)
    assert (len(many["rows"]), many["row_count"], many["rows"][0]) == (500, 2000, ["1", None])
    assert "division by zero" in run("SELECT 1/0", patient)["error"]
    assert "rolled back" in run("BEGIN; INSERT INTO t VALUES (1)", patient)["error"]
    assert "COPY" in run("COPY t FROM STDIN", patient)["error"]
    assert len(run(f"SELECT '{'x' * 3_000_000}'", patient)["rows"][0][0]) == 2001

    stubborn = """SET statement_timeout = 0; INSERT INTO t VALUES (2); DO $$ BEGIN LOOP BEGIN
                  PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$"""
    assert "limit of 0.3 s" in run(stubborn, hasty)["error"]
    pg.wait(
        """SELECT count(*) = 0 FROM pg_stat_activity
           WHERE wait_event = 'PgSleep' AND datname = current_database()"""
    )
    assert pg.sql("TABLE t") == []


def test_a_literal_reads_back_as_it_was(db):
    connection = db.connect(autocommit=True)

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.lists(st.sampled_from(["$", "$$", "q1", "q2", "'", "\\", "\n", "é"])), st.booleans())
    def check(pieces, conforming):
        connection.execute(f"SET standard_conforming_strings = {conforming}")
        assert connection.execute(f"SELECT {literal(''.join(pieces))}").fetchone() == (
            "".join(pieces),
        )

    check()


@pytest.mark.parametrize(
    ("schedule", "choice"),
    [
        ("* * * * *", "minutes"),
        ("*/15 * * * *", "minutes"),
        ("30 * * * *", "hourly"),
        ("30 2 * * *", "daily"),
        ("30 2 * * 0,6", "weekly"),
        ("0 0 31 * *", "monthly"),
        ("30 2 * * 7", "cron"),
        ("00 02 * * *", "cron"),
        ("@daily", "cron"),
    ],
)
def test_the_builder_reopens_on_the_choice_that_writes_the_text(schedule, choice):
    reopened = builder.reopen(schedule)
    assert (reopened.choice, reopened.write()) == (choice, schedule)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0.0004, "< 1 ms"), (0.041, "41 ms"), (0.9999, "1 s"), (2.54, "2.5 s"), (372, "6 min 12 s")],
)
def test_durations(seconds, words):
    assert wording.duration(timedelta(seconds=seconds)) == words


def test_a_parameter_can_change_from_a_number_to_a_boolean(pg, new_console):
    console = new_console(pg)
    job = console.add("typed", steps=[{"command": "SELECT $1", "parameters": [1]}])
    step = {"id": pg.one("SELECT id FROM pgtick.step"), "parameters": [True]}
    console.api.patch(f"/api/jobs/{job}", json={"steps": [step]}).raise_for_status()
    assert pg.one("SELECT parameters::text FROM pgtick.step") == "[true]"


def test_a_password_among_sql_parameters_is_hidden_and_kept(pg, new_console):
    console = new_console(pg)
    step = {"command": "SELECT dblink($1, 'SELECT 1')", "parameters": ["host=a password=hunter2"]}
    job = console.add("remote", steps=[step])
    [shown] = console.get(f"/api/jobs/{job}")["definition"]["steps"]
    assert shown["parameters"] == ["host=a password=********"]
    edit = {"id": shown["id"], "parameters": shown["parameters"], "retries": 1}
    console.api.patch(f"/api/jobs/{job}", json={"steps": [edit]}).raise_for_status()
    assert pg.one("SELECT parameters FROM pgtick.step") == step["parameters"]
    pg.sql("""UPDATE pgtick.step SET parameters = '["host=b password=hunter2"]'""")
    assert "host=b" in console.api.get("/changes").text
    for path in (f"/jobs/{job}/edit", "/changes"):
        assert "hunter2" not in console.api.get(path).text
