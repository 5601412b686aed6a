"""The commands that define jobs and what they share. None of these needs a node."""

import os
import pty
import subprocess
from contextlib import suppress

from pgtick.schedule.options import JOB_OPTIONS
from support.processes import PGTICK, clean_env
from support.servers import run_sql


def refusal(database, *args, **options):
    result = database.cli(*args, check=False, **options)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) <= 2
    return result.stderr


def on_a_terminal(database, *args):
    ours, theirs = pty.openpty()
    env = clean_env({"PGTICK_DSN": database.dsn, "TERM": "xterm"})
    with (
        subprocess.Popen([PGTICK, *args], stdout=theirs, env=env),
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux's way of saying that the other end has closed
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def test_every_option_is_a_flag_of_add_and_edit(pg):
    for command in ("add", "edit"):
        words = pg.cli(command, "--help").stdout.split()
        missing = [o.name for o in JOB_OPTIONS if "--" + o.name.replace("_", "-") not in words]
        assert missing == (["name"] if command == "add" else [])


def test_add_edit_and_reset(pg):
    flags = ["--retries", 2, "--timeout", "5 min", "--no-active", "--alerts", 'a,"b,c"']
    added = pg.cli("add", "nightly", "0 3 * * *", "VACUUM", *flags)
    assert added.stdout == 'Added job 1 "nightly": every day at 03:00 (UTC).\n'
    assert "No node is running" in added.stderr
    query = "SELECT name, retries, timeout::text, active, alerts FROM pgtick.job"
    assert pg.sql(query) == [("nightly", 2, "00:05:00", False, ["a", "b,c"])]

    pg.cli("edit", "nightly", "--name", "late", "--reset", "retries,timeout", "--alerts", "")
    assert pg.sql(query) == [("late", 0, None, False, [])]

    pg.cli("edit", 1, "--timezone", "Asia/Tokyo", "--starts_at", "2030-01-01 09:00")
    assert pg.cli("show", "late", "--json").json["starts_at"] == "2030-01-01T00:00:00+00:00"


def test_likely_slips_are_saved_with_a_warning(pg):
    warnings = pg.cli("add", "a", "0 0 31 2 *", "SELECT 1", "--alerts", "opps").stderr
    assert "never due" in warnings and 'channel "opps"' in warnings
    warnings = pg.cli("edit", "a", "--schedule", "0 0 29 2 *", "--reset", "alerts").stderr
    assert "never due" not in warnings and "channel" not in warnings


def test_mistakes_are_named_and_change_nothing(pg):
    pg.cli("add", "a", "@daily", "SELECT 1")
    before = pg.sql("TABLE pgtick.job")
    for args, cause in [
        (["add", "a", "@hourly", "SELECT 2"], "already has a job of that name"),
        (["add", "b", "61 * * * *", "SELECT 2"], "minute"),
        (["add", "b", "@daily"], "needs a command"),
        (["add", "b", "@daily", "SELECT '\udcff'"], "encoding"),
        (["edit", "a", "--timeout", "soon"], 'timeout: invalid input syntax for type interval: "'),
        (["edit", "a", "--ends-at", "soon"], "ends_at: invalid"),
        (["edit", "a", "--overlap", "never"], "overlap must be one of"),
        (["edit", "a", "--reset", "colour"], '"colour" is not an option'),
        (["pause", "a", "absent"], 'job "absent" does not exist'),
        (["settings", "--keep-for", "-1 day"], "keep_for must be 0 to 100 years"),
        (["cancel", "a"], "or --job and a job's name"),
        (["cancel", "99"], "run 99 does not exist"),
    ]:
        assert cause in refusal(pg, *args)
    assert pg.sql("TABLE pgtick.job") == before


def test_a_number_that_is_both_a_name_and_an_id_is_refused(pg):
    pg.sql("SELECT pgtick.schedule('a', NULL, ''), pgtick.schedule('1', NULL, '')")
    assert "write id:2 or id:1" in refusal(pg, "remove", "1")
    assert pg.cli("remove", "id:2", "--json").json[0]["name"] == "1"


def test_pause_and_resume_one_job_or_everything(pg):
    pg.sql("SELECT pgtick.schedule(name, '@daily', '') FROM unnest('{a,b}'::text[]) AS name")
    pg.cli("pause", "a")
    pg.cli("pause", "--all")
    assert "All jobs are paused" in pg.cli("jobs").stderr
    assert pg.cli("resume", "--all", "--json").json["paused"] is False
    assert [job["name"] for job in pg.cli("jobs", "--state", "paused", "--json").json] == ["a"]
    assert pg.cli("resume", "a", "--json").json[0]["active"] is True


def test_edits_and_removals_are_listed_and_undone(pg):
    pg.cli("add", "a", "@daily", "SELECT 1", "--starts-at", "2030-01-01")
    pg.sql("INSERT INTO pgtick.step (job_id, command) VALUES (1, 'SELECT 2')")
    pg.sql(
        "SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601;"
        "UPDATE pgtick.job SET retries = 3"
    )
    assert pg.cli("changes", "--limit", 1).stdout.endswith("  retries: 0 -> 3\n")
    assert "pgtick undo 4" in pg.cli("remove", "a").stdout
    assert pg.cli("changes", "a", "--json").json[0]["action"] == "removed"
    pg.cli("undo", "a")
    pg.cli("undo", 3)
    job = pg.cli("show", "a", "--json").json
    assert (job["retries"], [step["command"] for step in job["steps"]]) == (0, ["SELECT 2"])


def test_a_role_sees_only_its_own_and_a_stranger_is_told_how_to_get_in(pg):
    alice = pg.new_role()
    pg.cli("add", "theirs", "@daily", "SELECT 1")
    pg.cli("add", "hers", "@daily", "SELECT 1", "--owner", alice.role)
    assert [job["name"] for job in alice.cli("jobs", "--json").json] == ["hers"]
    assert "does not exist" in refusal(alice, "show", "1")
    assert "only a superuser" in refusal(alice, "pause", "--all")
    assert "GRANT USAGE" in refusal(pg.new_role(grant_cron=False), "jobs")


def test_what_users_wrote_stays_text(pg):
    name = "[red]a[/b] :smile: \x1b]0;title\x07"
    pg.sql("SELECT pgtick.schedule(%s, NULL, %s)", [name, "SELECT '\x1b[2J'"])
    pg.sql(
        "INSERT INTO pgtick.step (job_id, command, connection) VALUES (1, '', 'password=marker')"
    )
    for shown in (on_a_terminal(pg, "jobs"), pg.cli("jobs").stdout, on_a_terminal(pg, "show", "1")):
        assert r"[red]a[/b] :smile: \x1b]0;title\x07" in shown
        assert "\x1b]" not in shown
        assert "\x1b[2J" not in shown
    assert "password=********" in shown
    assert "\x1b" not in refusal(pg, "show", "\x1b[2J")
    assert pg.cli("jobs", "--json").json[0]["name"] == name


def test_a_password_is_in_no_connection_error(db):
    address = f"127.0.0.1:{db.server.port}"
    for dsn in (
        f"postgres:/me:marker@{address}",
        f"postgresql://nobody_here:marker@{address}/x",
        f"postgresql://{db.role}:a@{address}/marker@b",
    ):
        assert "marker" not in refusal(db, "jobs", "--dsn", dsn)
    assert 'run "pgtick install"' in refusal(db, "jobs")


def test_commands_leave_no_setting_behind_in_a_pooler(pg, new_pgbouncer):
    pooled = new_pgbouncer(pg.server, "transaction").dsn(pg)
    pg.cli("add", "a", "@daily", "SELECT 1", "--dsn", pooled)
    assert run_sql(pooled, "SHOW search_path") == pg.sql("SHOW search_path")


def test_settings_groups_calendars_and_permissions(pg):
    changed = pg.cli("settings", "--timezone", "asia/tokyo", "--keep-for", "7 days", "--json").json
    assert (changed["timezone"], changed["keep_for"]) == ("Asia/Tokyo", "7 days")

    pg.cli("groups", "set", "heavy", "--max-running", 2)
    assert "heavy  3" in pg.cli("groups", "set", "heavy", "--max-running", 3).stdout
    pg.cli("calendars", "add", "holidays", "2030-12-25,2030-01-01")
    pg.cli("calendars", "add", "holidays", "2030-12-25", "2030-05-01")
    [calendar] = pg.cli("calendars", "remove", "holidays", "2030-01-01", "--json").json
    assert calendar["dates"] == ["2030-05-01", "2030-12-25"]
    pg.cli("add", "a", "@daily", "SELECT 1", "--concurrency-group", "heavy")
    assert "is in use" in refusal(pg, "groups", "remove", "heavy")
    assert pg.cli("calendars", "remove", "holidays").stdout == "No calendars.\n"

    role = pg.new_role("Mixed Case").role
    pg.cli("permissions", "allow", role, "files,network")
    left = pg.cli("permissions", "disallow", role, "files", "--json").json
    assert left == [{"role": role, "capabilities": ["network"]}]
    assert "programs, files or network" in refusal(pg, "permissions", "disallow", role, "netwrok")
