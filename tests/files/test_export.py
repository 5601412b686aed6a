import json
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pgtick.schedule.options import JOB_OPTIONS, STEP_OPTIONS
from pgtick.store.catalog import to_json
from pgtick.transfer import yaml_file
from pgtick.transfer.job_files import yaml_text
from support import run_pgtick

EVERY_OPTION = Path(__file__).with_name("every_option.yaml").read_text("utf-8")
SCHEMA = Path(__file__).parents[2] / "docs" / "job-file.schema.json"

awkward = st.lists(
    st.sampled_from([*" \t\n\r#:-'\"\\|>%&*!{[,.~0", "\x85", "\u2028", "\ufeff", "\x1b", "😀"])
    | st.sampled_from(["no", "null", "---", "...", "1e3", "<<", "a", "********"])
).map("".join)
texts = awkward | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
numbers = st.integers() | st.decimals(allow_nan=False, allow_infinity=False, places=30)
values = st.recursive(
    st.none() | st.booleans() | numbers.map(Decimal) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def contents(pg):
    """Read through the public views, so that it shares no code with export."""
    return pg.sql(
        """
        SELECT (to_jsonb(j) - '{id,source,database}'::text[])::text,
               replace(database, current_database(), ''),
               ARRAY(SELECT (to_jsonb(s) - '{id,job_id}'::text[])::text || ARRAY(
                         SELECT (position, nullif(value, 'null')) FROM pgtick.parameter
                         WHERE step_id = s.id ORDER BY position)::text
                     FROM pgtick.step s WHERE job_id = j.id ORDER BY position, id)
        FROM pgtick.job j ORDER BY id
        """
    ) + pg.sql(
        "SELECT name, max_running::text, owner FROM pgtick.concurrency_group "
        "UNION ALL SELECT name, dates::text, owner FROM pgtick.calendar ORDER BY 1"
    )


def assert_round_trip(pg):
    exported = pg.cli("export").stdout
    assert "No changes" in pg.cli("apply", "-", "--dry-run", input=exported).stdout
    copy = pg.new_database().install()
    copy.cli("apply", "-", input=exported)
    assert contents(copy) == contents(pg)
    assert copy.cli("export").stdout == exported
    assert "No changes" in copy.cli("apply", "-", input=exported).stdout
    return exported


def test_the_sample_sets_every_option():
    jobs = yaml.safe_load(EVERY_OPTION)["jobs"]
    assert {key for job in jobs for key in job} >= {o.name for o in JOB_OPTIONS} - {"owner"}
    assert {key for step in jobs[0]["steps"] for key in step} >= {o.name for o in STEP_OPTIONS}


def test_every_option(pg, apply):
    apply(pg, EVERY_OPTION)
    assert pg.sql(
        "SELECT active, timezone, starts_at, window_start, timeout, retries, alerts "
        "FROM pgtick.job WHERE name = 'no'"
    ) == [(False, "Europe/Berlin", datetime(2030, 1, 31, 8, tzinfo=UTC), time(2, 30),
           timedelta(hours=2.5), 10, [])]  # fmt: skip
    assert pg.one("SELECT parameters::text FROM pgtick.step WHERE name = 'first'") == (
        "[12345678901234567890123, 0.10000000000000000000001]"
    )
    changes = pg.one("SELECT count(*) FROM pgtick.change")
    assert "No changes" in apply(pg, EVERY_OPTION).stdout
    assert pg.one("SELECT count(*) FROM pgtick.change") == changes

    exported = assert_round_trip(pg)
    assert "retry_delay: 5 minutes" in exported
    jsonschema.validate(yaml.safe_load(exported), json.loads(SCHEMA.read_text()))


def test_jobs_from_the_dialects_and_other_roles(pg):
    alice = pg.new_role('Al"ice')
    for who in (pg, pg, alice):
        who.sql("SELECT cron.schedule('0 3 * * *', 'VACUUM'), cron.schedule('a', '@daily', '')")
    pg.sql("SELECT timetable.add_job('chain', '@every 1 hour', 'SELECT $1', '[1]')")
    pg.sql("INSERT INTO timetable.task (task_order, command) VALUES (1, 'parked')")
    assert_round_trip(pg)
    assert "steps that belong to no job (1)" in pg.cli("export").stderr
    assert len(yaml.safe_load(alice.cli("export").stdout)["jobs"]) == 2

    # Applied by another role, the file still means the same jobs.
    assert "No changes" in pg.admin.cli("apply", "-", input=pg.cli("export").stdout).stdout


def test_settings_of_the_session_do_not_show(pg, apply):
    apply(pg, EVERY_OPTION)
    exported = pg.cli("export").stdout
    for setting in ("IntervalStyle = sql_standard", "DateStyle = German", "TimeZone = 'Japan'"):
        pg.sql(f"ALTER DATABASE {pg.name} SET {setting}")
    assert pg.cli("export", env={"PYTHONIOENCODING": "ascii"}).stdout == exported
    assert "No changes" in apply(pg, EVERY_OPTION).stdout


@settings(derandomize=True, max_examples=500, database=None, deadline=None)
@given(values)
def test_any_value_reads_back(value):
    text = yaml_text.dump({"value": value})
    assert to_json(yaml_file.parse(text.encode(), "").data()) == to_json({"value": value})


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(texts | st.from_regex(r"[-+.0-9:_xobeT ]+", fullmatch=True))
def test_other_readers_agree_on_any_text(text):
    assert yaml.safe_load(yaml_text.dump({"text": text})) == {"text": text}


def test_any_text_survives_the_database(pg):
    connection = pg.connect(autocommit=True)

    @settings(derandomize=True, max_examples=200, database=None, deadline=None)
    @given(st.none() | texts, texts, values)
    def add(name, command, parameters):
        connection.execute(
            """
            WITH job AS (INSERT INTO pgtick.job (name, command) VALUES (%s, %s)
                         ON CONFLICT DO NOTHING RETURNING *)
            INSERT INTO pgtick.step (job_id, name, command, parameters)
            SELECT id, name, command, %s FROM job
            """,
            [name, command, to_json(parameters)],
        )

    add()
    assert pg.one("SELECT count(*) FROM pgtick.job") > 100
    assert_round_trip(pg)


def test_the_published_schema_is_current_and_strict():
    assert run_pgtick("export", "--schema").stdout == SCHEMA.read_text(), (
        "run: pgtick export --schema > docs/job-file.schema.json"
    )
    schema = json.loads(SCHEMA.read_text())
    for job in ({"name": "a", "shedule": ""}, {"name": "a", "overlap": "no"}, {"command": ""}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"jobs": [job]}, schema)


def test_registered_functions_are_left_out_and_left_alone(pg):
    pg.sql(
        "CREATE FUNCTION work() RETURNS batchjobstate LANGUAGE sql RETURN 'DONE'::batchjobstate;"
        "SELECT cron.register('work()')"
    )
    result = pg.cli("export")
    assert "Not exported: processes made by cron.Register (1)" in result.stderr
    assert "No changes" in pg.cli("apply", "-", "--prune", input=result.stdout).stdout
    assert pg.one("SELECT count(*) FROM cron.processes") == 1


def test_a_chain_is_a_chain_again_and_runs(pg):
    pg.sql("SELECT timetable.add_job('c', '@every 1 hour', 'INSERT INTO t VALUES ($1)', '[7]', "
           "job_max_instances => 3)")  # fmt: skip
    copy = pg.new_database().install()
    copy.sql("CREATE TABLE t (n integer)")
    copy.cli("apply", "-", input=pg.cli("export").stdout)
    for table in ("chain", "task", "parameter"):
        assert copy.sql(f"TABLE timetable.{table}") == pg.sql(f"TABLE timetable.{table}")
    copy.node()
    assert copy.wait("SELECT n FROM t") == 7


def test_awkward_intervals(pg):
    lengths = ["0", "1 us", "24 hours", "1 day", "1 day -01:30:00.5", "1 mon -3 days +00:00:01"]
    pg.sql("INSERT INTO pgtick.job (jitter) SELECT unnest(%s::text[])::interval", [lengths])
    assert "jitter: 1 day -1 hour -30 minutes -0.5 seconds" in assert_round_trip(pg)


def test_deep_parameters_are_kept_or_refused(pg):
    job = pg.one("SELECT pgtick.schedule('deep')")
    pg.sql("INSERT INTO pgtick.step (job_id, command) VALUES (%s, '')", [job])
    deepen = "UPDATE pgtick.step SET parameters = %s"
    pg.sql(deepen, ["[" * 100 + "]" * 100])
    assert_round_trip(pg)
    pg.sql(deepen, ["[" * 150 + "]" * 150])
    assert "No changes" in pg.cli("apply", "-", input=pg.cli("export").stdout).stdout
    pg.sql(deepen, ["[" * 2000 + "]" * 2000])
    assert f"job {job} has a parameter that is nested" in pg.cli("export", check=False).stderr
