"""Reading a crontab, and running its lines."""

import io
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgtick.errors import UserError
from pgtick.schedule.grammar import parse
from pgtick.transfer.imports.crontab import MAX_BYTES, Crontab

SAMPLE = r"""# m h dom mon dow command
MAILTO=ops@example.com
17 * * * * cd /srv && ./bin/sync --all # stays
SHELL = /bin/bash
GREETING = " hello "
CRON_TZ=Europe/Berlin
@daily	PGPASSWORD='a b' /usr/bin/pg_dump -f app-$(date +\%F).dump
-0 22  * * 1-5 mail -s hi%Dear all,%%100\% done
"""


def read(content, system=None):
    file = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    return Crontab(file, system=system, timezone="UTC", owner="me", node=None).read()


def test_variables_apply_to_the_lines_below_them():
    sync, dump, mail = (job.definition for job in read(SAMPLE))
    assert [job["name"][:-9] for job in (sync, dump, mail)] == ["sync", "pg_dump", "mail"]
    assert [(job["schedule"], job["timezone"]) for job in (sync, dump, mail)] == [
        ("17 * * * *", "UTC"),
        ("@daily", "Europe/Berlin"),
        ("0 22 * * 1-5", "Europe/Berlin"),
    ]
    assert sync["steps"] == [
        {
            "kind": "program",
            "command": "/bin/sh",
            "parameters": {"args": ["-c", "cd /srv && ./bin/sync --all # stays"], "cwd": "~"},
        }
    ]
    assert dump["steps"][0]["parameters"]["args"][1].endswith("$(date +%F).dump")
    assert mail["steps"][0]["command"] == "/bin/bash"
    assert mail["steps"][0]["parameters"] == {
        "args": ["-c", "mail -s hi"],
        "cwd": "~",
        "env": {"SHELL": "/bin/bash", "GREETING": " hello "},
        "stdin": "Dear all,\n\n100% done\n",
    }


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace("\n", " \t\n\n  "),
        SAMPLE.rstrip(),
    ],
)
def test_it_reads_the_same_however_it_was_saved(saved):
    assert [job.definition for job in read(saved)] == [job.definition for job in read(SAMPLE)]


def test_a_user_column_is_recognised():
    def commands(*args):
        return [job.steps[0]["parameters"]["args"][1] for job in read(*args)]

    text = "1 * * * * root  cd / && x\n@daily deploy ./y\n"
    assert commands(text) == ["cd / && x", "./y"]
    assert "not as deploy" in read(text)[1].notes[0]
    assert commands("@daily deploy ./y", True) == ["./y"]
    assert commands("@daily sync /x") == ["sync /x"]  # an account on Debian, but also a program
    assert commands("@daily mail -s x") == ["mail -s x"]
    with pytest.raises(UserError, match="line 1 could be a user"):
        read(text + "@daily /bin/z")


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("61 * * * * x", "minute field"),
        ("* * * * /bin/x", "weekday field"),
        ("* * * * *", "no command"),
        ("0 0 12 * * * x", "sixth field"),
        ("@once x", "cron has no"),
        ("@every 5m x", "@every"),
        ("export PGPASSWORD=hunter2", "neither"),
    ],
)
def test_a_line_that_is_no_entry_is_listed(line, why):
    [job] = read(f"\n{line}")
    assert job.label == "line 2" and why in job.refusal and "hunter2" not in job.refusal


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"#" * (MAX_BYTES + 1), "larger than"),
        (b"@daily " + b"x" * 20_000, "line 1 .* longer"),
        (b"".join(b"V%d=1\n" % n for n in range(9000)), "variables exceed"),
        (b"\n@daily caf\xe9", "line 2 .* UTF-8"),
        (SAMPLE.encode("utf-16-le"), "UTF-8"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_is_refused(content, why):
    with pytest.raises(UserError, match=why):
        read(content)


PIECES = ["* ", "* * * * * ", "@daily ", "@", "5", "-", "%", "\\", "=", '"', "'", "\n", "\r", "\t"]
PIECES += [" ", "root ", "#", "CRON_TZ=", "SHELL=", "é", "\xa0", "\u2028", "\x0c", "\0", "/", ";"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.binary(max_size=30))
def test_any_input_gives_jobs_or_a_clear_error(content):
    with suppress(UserError):
        jobs = read(content)
        assert len({job.key for job in jobs}) == len(jobs)
        for job in jobs:
            if not job.refusal:
                assert parse(job.definition["schedule"])
                assert job.steps[0]["parameters"]["args"][1].strip()
                assert "\\u0000" not in json.dumps(job.definition).replace("\\\\", "")


def test_lines_arrive_paused_and_run_once_started(pg, tmp_path):
    text = f"""HOME={tmp_path}
WORD=secret-free
0 0 29 2 * {{ echo "$WORD 100\\%"; cat; }} > out%typed
0 0 29 2 * pwd
0 0 29 2 * pwd
CRON_TZ=Mars/Olympus
0 0 29 2 * true
"""
    (file := tmp_path / "tab").write_text(text)
    command = ("import", "crontab", "--timezone", "Asia/Tokyo", "--yes")
    assert "line 7: " in pg.cli(*command, file).stdout
    jobs = "SELECT timezone, active, source FROM pgtick.job"
    assert pg.sql(jobs) == [("Asia/Tokyo", False, "crontab")] * 3
    assert "nothing to import" in pg.cli(*command, "-", input=f"# moved\n{text}").stdout

    pg.node()
    assert "--allow programs" in pg.cli(*command, file, "--start", check=False).stderr
    pg.node("--allow", "programs")
    pg.cli(*command, file, "--start")
    assert pg.sql(jobs) == [("Asia/Tokyo", True, "crontab")] * 3
    pg.sql("SELECT pgtick.run_now(id) FROM pgtick.job")
    pg.wait("SELECT count(*) = 3 FROM pgtick.run WHERE status = 'succeeded'")
    assert (tmp_path / "out").read_text() == "secret-free 100%\ntyped\n"
    assert file.read_text() == text

    pg.sql("UPDATE pgtick.job SET active = false")
    assert "nothing to import" in pg.cli(*command, file, "--start").stdout


def test_the_same_line_under_other_variables_is_neither_dropped_nor_doubled(pg):
    def load(database):
        text = f"PGDATABASE={database}\n@daily backup.sh\n"
        return pg.cli("import", "crontab", "-", "--timezone=UTC", "--yes", input=text, check=False)

    databases = "SELECT parameters #>> '{env,PGDATABASE}' FROM pgtick.step ORDER BY id"
    load("shop")
    refused = load("crm")
    assert refused.returncode and "imported with other variables" in refused.stdout
    assert pg.sql(databases) == [("shop",)]
    pg.sql("UPDATE pgtick.job SET name = 'shop'")
    load("crm")
    assert pg.sql(databases) == [("shop",), ("crm",)]


def test_only_the_schemas_owner_imports(pg):
    refused = pg.new_role().cli("import", "crontab", "-", "--timezone=UTC", check=False)
    assert "only a superuser or the owner" in refused.stderr


def test_saving_many_jobs_reads_no_table_whole_for_each(pg):
    lines = "".join(f"@daily echo {n}\n" for n in range(500))
    pg.cli("import", "crontab", "-", "--timezone=UTC", "--yes", input=lines)
    pg.wait("SELECT n_tup_ins = 500 FROM pg_stat_user_tables WHERE relname = '_job'")
    assert pg.one("SELECT sum(seq_tup_read) FROM pg_stat_user_tables") < 10_000
