"""`pgtick explain`, and what else needs no database."""

import pytest

from pgtick.cli.main import COMMANDS
from support import run_pgtick


def explain(*args):
    return run_pgtick("explain", *args, "--json").json


def test_words_and_due_times_in_the_zone():
    options = ("--timezone", "Europe/Berlin", "--after", "2026-03-28T02:30", "--count", 2)
    assert explain("30 2 * * *", *options) == {
        "words": "every day at 02:30",
        "next": ["2026-03-29T03:00:00+02:00", "2026-03-30T02:30:00+02:00"],
    }


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("90 seconds", ["2030-01-01T00:01:30+00:00", "2030-01-01T00:03:00+00:00"]),
        ("@at 2031-01-01 09:00", ["2031-01-01T09:00:00+00:00"]),
        ("@at 2020-01-01 09:00", []),
        ("@reboot", []),
        ("0 0 30 2 *", []),
    ],
)
def test_each_kind_of_schedule(schedule, expected):
    assert explain(schedule, "--after", "2030-01-01T00:00Z", "--count", 2)["next"] == expected


def test_a_schedule_that_never_fires_says_so():
    assert "never fires" in run_pgtick("explain", "0 0 30 2 *").stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["61 * * * *"], "minute"),
        (["@daily", "--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["@daily", "--after", "9999-12-31"], "--after"),
    ],
)
def test_a_mistake_takes_a_line_or_two(args, cause):
    result = run_pgtick("explain", *args, check=False)
    assert result.returncode == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) <= 2


def test_it_imports_nothing_slow():
    imports = run_pgtick("explain", "@daily", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    packages = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert "typer" in packages
    assert not packages & {"psycopg", "pydantic_settings", "rich", "jinja2"}


def test_help_lists_every_command():
    listed = run_pgtick("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == list(COMMANDS)
    assert run_pgtick("--version").stdout.startswith("pgtick 0.")


def test_the_shell_completes_commands_and_flags():
    def complete(*words):
        env = {"COMP_WORDS": " ".join(words), "COMP_CWORD": len(words) - 1}
        return run_pgtick(env=env | {"_PGTICK_COMPLETE": "complete_bash"}).stdout.split()

    assert complete("pgtick", "back") == ["backfill"]
    assert complete("pgtick", "edit", "--retry-d") == ["--retry-delay"]
