import re
from concurrent.futures import ThreadPoolExecutor


def names(pg):
    return [name for (name,) in pg.sql("SELECT name FROM pgtick.job ORDER BY name")]


def test_a_dry_run_shows_the_difference_and_changes_nothing(pg, apply):
    apply(pg, 'jobs: [{name: a, command: "SELECT 1,\\n2", retries: 1}, {name: b}]')
    edited = (
        'jobs: [{name: a, command: "SELECT 1,\\n3", timeout: 90}, {name: c, command: "\\e[2J"}]'
    )
    result = apply(pg, edited, "--dry-run", "--prune", check=False)
    assert result.returncode == 3
    assert result.stdout.splitlines() == [
        'change job "a": command, timeout, retries',
        "  command: |-", "    SELECT 1,", "-   2", "+   3",
        "+ timeout: 1 minute 30 seconds",
        "- retries: 1", "+ retries: 0", "",
        'create job "c"', "+ name: c", '+ command: "\\e[2J"', "",
        'remove job "b"', "- name: b", "",
        "1 to create, 1 to change, 1 to remove; 0 unchanged.",
    ]  # fmt: skip
    assert names(pg) == ["a", "b"]

    changes = apply(pg, edited, "--prune", "--json").json["changes"]
    assert [(c["action"], c["name"]) for c in changes] == [
        ("change", "a"), ("create", "c"), ("remove", "b"),
    ]  # fmt: skip
    assert pg.sql("SELECT id, retries FROM pgtick.job WHERE name = 'a'") == [(1, 0)]
    assert apply(pg, edited, "--dry-run", "--prune").returncode == 0


def test_prune_takes_only_what_these_files_made(pg, apply):
    alice = pg.new_role()
    pg.sql("SELECT cron.schedule('by sql', '@daily', ''), cron.schedule('adopted', '@daily', '')")
    apply(alice, "jobs: [{name: hers}]")
    apply(pg, "{set: other, jobs: [{name: other set}]}")
    apply(pg, "jobs: [{name: adopted}]", "--adopt")
    apply(pg, f"jobs: [{{name: by sql}}, {{name: moved}}, {{name: for her, owner: {alice.role}}}]")
    apply(pg, "{set: other, jobs: [{name: moved}]}")
    assert len(names(pg)) == 6

    for cut_short in ("", "jobs:", "groups: []"):
        assert "jobs: []" in apply(pg, cut_short, "--prune", check=False).stderr
    assert '"by sql"' in apply(pg, "jobs: []", "--prune").stderr
    assert names(pg) == ["by sql", "hers", "moved", "other set"]


def test_another_role_does_not_make_second_copies(pg, apply):
    apply(pg, "jobs: [{name: a}]")
    assert 'give an "owner"' in apply(pg.admin, "jobs: [{name: a}]", check=False).stderr
    assert names(pg) == ["a"]


def test_a_role_reaches_only_its_own(pg, apply):
    alice = pg.new_role()
    result = apply(alice, f"jobs: [{{name: a, owner: {pg.role}}}]", check=False)
    assert "jobs.yaml:1: owner: permission denied" in result.stderr
    apply(pg, "groups: [{name: g, max_running: 1}]")
    apply(alice, "groups: [{name: g, max_running: 1}]")
    assert (
        "only its owner" in apply(alice, "groups: [{name: g, max_running: 2}]", check=False).stderr
    )
    assert "may not use" in pg.new_role(grant_cron=False).cli("export", check=False).stderr


def test_dependencies_in_any_order_and_turned_round(pg, apply):
    wiring = "SELECT name, schedule, depends_on FROM pgtick.job ORDER BY name"
    apply(pg, "jobs: [{name: a, depends_on: b}, {name: b, schedule: '@daily'}]")
    apply(pg, "jobs: [{name: b, depends_on: a}, {name: a, schedule: '@daily'}]")
    assert pg.sql(wiring) == [("a", "@daily", None), ("b", None, ["a"])]
    refused = apply(pg, "jobs: [{name: b, depends_on: a}]", "--prune", check=False)
    assert 'job "b" depends on "a"' in refused.stderr
    apply(pg, "jobs: []", "--prune")
    assert names(pg) == []


def test_an_unnamed_job_can_be_edited_and_named(pg, apply):
    job = pg.one("SELECT cron.schedule('@daily', 'SELECT 1')")
    exported = pg.cli("export").stdout
    apply(pg, exported.replace("SELECT 1", "SELECT 2"))
    assert pg.sql("SELECT id, command FROM pgtick.job") == [(job, "SELECT 2")]
    apply(pg, exported + "  name: named\n")
    assert pg.sql("SELECT id, name FROM pgtick.job") == [(job, "named")]

    # The job with the same id in another database is another job.
    other = pg.new_database().install()
    other.sql("SELECT cron.schedule('@daily', 'SELECT 3')")
    apply(other, exported)
    assert other.sql("SELECT command FROM pgtick.job ORDER BY id") == [("SELECT 3",), ("SELECT 1",)]


def test_a_rename_leaves_dependencies_as_the_file_has_them(pg, apply):
    apply(pg, "jobs: [{name: a, key: k}, {name: child, depends_on: a}]")
    apply(pg, "jobs: [{name: a}, {name: b, key: k}, {name: child, depends_on: a}]")
    assert pg.sql("SELECT name, depends_on FROM pgtick.job ORDER BY id") == [
        ("b", None), ("child", ["a"]), ("a", None),
    ]  # fmt: skip


def test_steps_at_one_position_keep_the_order_of_the_file(pg, apply):
    for order in ("ab", "ba"):
        steps = ", ".join(f"{{position: 1, command: {command}}}" for command in order)
        apply(pg, f"jobs: [{{name: j, steps: [{steps}]}}]")
        assert pg.one("SELECT string_agg(command, '' ORDER BY id) FROM pgtick.step") == order


def test_a_role_applies_steps_and_an_edit_can_be_undone(pg, apply):
    alice = pg.new_role()
    text = "jobs: [{name: j, retries: 1, steps: [{command: a, more_parameters: [[1]]}]}]"
    apply(alice, text)
    apply(alice, text.replace("1", "2"))
    assert alice.sql("SELECT value FROM pgtick.parameter") == [([2],)]
    alice.sql("SELECT pgtick.undo(max(id)) FROM pgtick.change")
    assert "No changes" in apply(alice, text).stdout


WITH_PASSWORDS = """
    jobs:
      - name: a
        steps:
          - {command: SELECT 1, connection: host=far user=u password=marker1}
          - {kind: builtin, command: HTTP, parameters: {url: "https://a.test", password: marker2}}
          - {kind: builtin, command: HTTP, parameters: {url: "https://b.test", password: marker3}}
          - {kind: program, command: psql, more_parameters: [[--password, marker4]]}
"""


def test_passwords_stay_in_the_database(pg, apply):
    assert "marker" not in apply(pg, WITH_PASSWORDS, "--dry-run", check=False).stdout
    apply(pg, WITH_PASSWORDS)
    steps = """
        SELECT id, connection, parameters, value FROM pgtick.step s
        LEFT JOIN pgtick.parameter ON step_id = id WHERE command <> 'new' ORDER BY s.position
    """
    stored = pg.sql(steps)
    exported = pg.cli("export").stdout
    assert "marker" not in exported
    assert "No changes" in apply(pg, exported).stdout

    apply(pg, exported.replace("  steps:\n", "  steps:\n  - command: new\n"))
    assert pg.sql(steps) == stored

    for old, new in (("host=far", "host=near"), ("a.test", "c.test"), ("psql", "curl")):
        refused = apply(pg, exported.replace(old, new), check=False).stderr
        assert re.search(r"jobs.yaml:\d+: \w+: .*write the password itself", refused)
    assert "none is stored" in apply(pg.new_database().install(), exported, check=False).stderr
    assert pg.sql(steps) == stored

    apply(pg, WITH_PASSWORDS)
    diff = apply(pg, WITH_PASSWORDS.replace("marker1", "marker5"), "--dry-run", check=False).stdout
    assert "a password differs" in diff
    assert "marker" not in diff


MISTAKES = {
    "shedule: x": 'shedule: unknown key; did you mean "schedule"?',
    "schedule: 61 * * * *": "schedule: invalid schedule",
    "overlap: skipp": 'overlap: must be one of queue, skip, allow, replace; did you mean "skip"?',
    "retries: 1.5": "retries: expected a whole number",
    "retries: -1": "retries: expected from 0 to",
    "active: maybe": "active: expected true or false",
    "timeout: soon": 'timeout: invalid input syntax for type interval: "soon"',
    "timeout: -5s": "timeout: expected from 1 millisecond",
    "starts_at: 01/02/2030": "starts_at: expected a date and time",
    "window_start: now": "window_start: expected a time of day",
    "timezone: Mars": "timezone: ",
    "owner: nobody": 'owner: role "nobody" does not exist',
    "database: nowhere": 'database: database "nowhere" does not exist',
    "calendar: none": 'calendar: calendar "none" does not exist',
    "depends_on: [gone]": 'depends_on: depends_on names "gone"',
    "depends_on: bad": "depends_on: depends_on would make a cycle",
    "command: [a]": "command: expected text, found a list",
    "steps: [{name: s}]": 'steps: a step needs a "command"',
    "steps: [{command: a, database: a, connection: b}]": "steps: a step takes a database or",
}


def test_an_error_names_its_place_and_changes_nothing(pg, apply):
    good = "groups: [{name: g, max_running: 1}]\njobs:\n- name: a\n- name: b\n- name: bad\n  {}\n"
    for mistake, message in MISTAKES.items():
        result = apply(pg, good.replace("{}", mistake) + "- name: z", check=False)
        assert result.returncode == 1
        assert result.stderr.startswith(f"error: jobs.yaml:6: {message}")
    assert pg.sql("SELECT FROM pgtick.job UNION ALL SELECT FROM pgtick.concurrency_group") == []


def test_several_files_are_one_whole(pg, tmp_path):
    (tmp_path / "a.yaml").write_text("jobs: [{name: a, depends_on: b}]")
    (tmp_path / "b.yaml").write_bytes(
        b"\xef\xbb\xbfdefaults: {retries: 2}\r\njobs:\r\n- name: b\r\n"
    )
    pg.cli("apply", "a.yaml", "b.yaml", cwd=tmp_path)
    assert pg.sql("SELECT name, retries FROM pgtick.job ORDER BY 1") == [("a", 0), ("b", 2)]
    refused = pg.cli("apply", "b.yaml", "-", input="jobs: [name: b]", cwd=tmp_path, check=False)
    assert '"b" is already defined at b.yaml:3' in refused.stderr


def test_deployments_at_once_take_turns(pg):
    pg.sql(f"ALTER DATABASE {pg.name} SET default_transaction_isolation = serializable")
    text = "jobs:\n" + "".join(f"- name: j{number}\n" for number in range(500))
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda _: pg.cli("apply", "-", "--json", input=text).json, range(3))
        assert sorted(result["unchanged"] for result in results) == [0, 500, 500]
