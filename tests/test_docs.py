"""The manual's examples work, its links lead somewhere, and its references are whole."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer

from pgtick.cli.main import COMMANDS, app
from pgtick.cli.settings import load_settings
from pgtick.schedule.options import JOB_OPTIONS, STEP_OPTIONS
from support import LocalServer, clean_env
from support.processes import PGTICK
from support.smtp import SmtpServer

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

# A shell block is run if all its lines are of these kinds. In the others, only flags are checked.
STOOD_IN_FOR = re.compile(r"export PGTICK_DSN=\S+$|pgtick run( --allow \S+)? &$")
HARMLESS = re.compile(
    r"pgtick (install|nodes|jobs|runs|show|add|edit|pause|resume|remove|run-now"
    r"|backfill|changes|undo|explain|export|apply|groups|permissions)\b"
)

# What a page takes for granted.
GIVEN = {
    "batch-loops.md": "CREATE TABLE events (id bigint, created_at timestamptz)",
    "commands.md": """
        CREATE PROCEDURE send_report() LANGUAGE sql AS 'SELECT';
        SELECT pgtick.schedule('load', NULL, 'SELECT'), pgtick.schedule('check', NULL, 'SELECT')""",
    "job-files.md": """
        CREATE PROCEDURE rollup() LANGUAGE sql AS 'SELECT'; CREATE TABLE events (kind text)""",
    "pg_timetable.md": """
        INSERT INTO timetable.task (task_id, task_order, command) VALUES (7, 1, 'SELECT')""",
    "pgcronjob.md": "CREATE TABLE orders (id int, total int, price int, quantity int)",
}


def blocks(page, *languages):
    return [block for block in FENCE.findall(PAGES[page].read_text()) if block[0] in languages]


def lines(script):
    """The commands of a shell block."""
    found = (line.strip().removeprefix("$ ") for line in script.replace("\\\n", " ").splitlines())
    return [line for line in found if line]


def can_run(script):
    return all(STOOD_IN_FOR.match(bare(line)) or HARMLESS.match(line) for line in lines(script))


def bare(line):
    return re.sub(r"\s+# .*", "", line)


def examples(page):
    found = blocks(page, "sql", "yaml", "sh")
    return [(language, text) for language, text in found if language != "sh" or can_run(text)]


@pytest.fixture(scope="module")
def manual_server():
    """A server of its own, since the examples' roles have fixed names."""
    with LocalServer() as server:
        server.sql("CREATE ROLE reports LOGIN; CREATE ROLE app LOGIN IN ROLE reports")
        yield server


@pytest.mark.parametrize("page", sorted(filter(examples, PAGES)))
def test_examples_run_and_so_do_the_jobs_that_they_make(page, manual_server, sandbox, tmp_path):
    pg = sandbox.database(manual_server, owner="app").install()
    pg.sql(GIVEN.get(page, "SELECT"))
    smtp = sandbox.enter_context(SmtpServer())
    env = clean_env({"PATH": Path(PGTICK).parent, "PGTICK_DSN": pg.dsn})
    if any(language == "sh" for language, _ in examples(page)):
        pg.node("--allow", "network")

    for language, text in examples(page):
        if language == "sql":
            pg.sql(text)
        elif language == "yaml":
            text = text.replace("smtp.example.com", smtp.host).replace(": 587", f": {smtp.port}")
            assert not re.search(r"://|host: (?!127)", text), "this would leave the machine"
            (tmp_path / "jobs.yaml").write_text(text)
            pg.cli("apply", tmp_path / "jobs.yaml")
        else:
            for line in filter(HARMLESS.match, lines(text)):
                done = subprocess.run(
                    line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
                )
                _, fails, cause = line.partition("# fails: ")
                assert done.returncode == bool(fails), f"{line}\n{done.stdout}{done.stderr}"
                assert cause in done.stdout

    started = [run for (run,) in pg.sql("SELECT pgtick.run_now(id) FROM pgtick.job")]
    if started and not sandbox.nodes:
        pg.node()
    for run in started:
        outcome = "SELECT ARRAY[status, message] FROM pgtick.run WHERE id = %s"
        status, message = pg.wait(f"{outcome} AND finished_at IS NOT NULL", [run])
        assert status == "succeeded", message
    assert bool(smtp.mails) == (page == "recipes.md")


def test_no_example_for_newcomers_is_left_out():
    for page in ("tutorial.md", "recipes.md"):
        assert examples(page) == blocks(page, "sql", "yaml", "sh")
    assert any("pgtick run-now" in text for _, text in examples("README.md"))


@pytest.mark.parametrize("page", sorted(PAGES))
def test_commands_and_flags_exist(page):
    text = PAGES[page].read_text()
    scripts = [bare(line) for _, script in blocks(page, "sh") for line in lines(script)]
    for line in scripts + re.findall(r"`(pgtick [a-z][^`]*)`", FENCE.sub("", text)):
        for call in re.findall(r"(?:^|&& |sudo |=\S+ )pgtick ([^&>]*)", line):
            words, command = shlex.split(call), typer.main.get_command(app)
            while words and hasattr(command, "commands"):
                assert words[0] in command.commands, line
                command = command.commands[words.pop(0)]
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            assert {word for word in words if word.startswith("--")} <= {*flags, "--help"}, line


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "toml", "json")))
def test_settings_and_json_are_read(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, text in blocks(page, "toml", "json"):
        if language == "json":
            json.loads(text)
        else:
            Path("pgtick.toml").write_text(re.sub(r'"/srv/\w+"', '"."', text))
            assert load_settings().model_fields_set


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text()))
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, anchor in found
        if "://" not in path
    ]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for target, anchor in links(PAGES[page]):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_lists_every_page():
    listed = {target.name for target, _ in links(PAGES["README.md"])}
    assert {page.name for page in ROOT.glob("docs/*.md")} <= listed


def quoted(*pages):
    """The first word of everything that these pages set as code."""
    text = "".join(FENCE.sub("", PAGES[page].read_text()) for page in pages)
    return {span.split()[0] for span in re.findall(r"`([^`]+)`", text)}


def test_every_command_and_option_is_described():
    assert set(COMMANDS) <= quoted("commands.md")
    assert {option.name for option in STEP_OPTIONS} <= quoted("steps.md")
    pages = ("jobs.md", "schedules.md", "batch-loops.md", "history.md", "alerts.md")
    assert {option.name for option in JOB_OPTIONS} <= quoted(*pages)


def test_every_view_and_column_is_described(pg):
    found = pg.sql("""
        SELECT table_name, array_agg(column_name::text) FROM information_schema.columns
        WHERE table_schema = 'pgtick' AND table_name !~ '^_' GROUP BY 1
    """)
    assert found
    options = {"job": JOB_OPTIONS, "step": STEP_OPTIONS}
    for view, columns in found:
        place = rf"^## {view}\n.*?^## |^\| `{view}` \| (?:An?|One|The|What) [^\n]*"
        text = "".join(re.findall(place, PAGES["views.md"].read_text(), re.MULTILINE | re.DOTALL))
        described = {*re.findall(r"`(\w+)`", text), *(o.name for o in options.get(view, ()))}
        assert set(columns) <= described, view
