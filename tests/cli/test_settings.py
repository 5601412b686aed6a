"""Settings come from a flag, else a variable, else the file."""

import dataclasses
import os

import pytest

from pgtick.cli.node import node_settings
from pgtick.cli.settings import Settings, load_settings
from pgtick.engine.settings import NodeSettings
from pgtick.errors import UserError

FILE = """\
name = "café"
max_running = 4
grace = "2 minutes"
allow = ["files"]
folders = ["."]

[logins]
app = "service=app"

[secrets.mail]
value = "marker"
roles = ["reports"]

[services.warehouse]
roles = ["reports"]
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PGTICK_")]:
        monkeypatch.delenv(name)
    return tmp_path / "pgtick.toml"


def test_a_flag_beats_a_variable_which_beats_the_file(file, monkeypatch):
    file.write_text(FILE)
    monkeypatch.setenv("PGTICK_MAX_RUNNING", "5")
    monkeypatch.setenv("PGTICK_ALLOW", "programs, network")
    monkeypatch.setenv("PGTICK_NAME", "")
    monkeypatch.setenv("PGTICK_RUN_ID", "7")
    node = node_settings(load_settings(max_running=6, grace=None))
    assert (node.name, node.max_running, node.grace) == ("café", 6, 120)
    assert node.host.allow == {"programs", "network"}
    assert node.host.folders == (file.parent,)
    assert node.host.secrets["mail"].read() == "marker"
    assert node.logins == {"app": "service=app"}


def test_every_setting_of_a_node_can_be_set_and_has_the_same_default(file):
    fields = {field.name for field in dataclasses.fields(NodeSettings)} - {"host", "upkeep"}
    assert fields <= set(Settings.model_fields)
    assert node_settings(load_settings()) == NodeSettings()


def test_a_file_saved_on_windows_reads_the_same(file):
    file.write_text(FILE)
    clean = load_settings()
    file.write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    assert load_settings() == clean


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"max-running = 3", 'is not a setting; did you mean "max_running"'),
        (b"_env_file = 'x'", "is not a setting"),
        (b"max_running = 0", "pgtick.toml: max_running: .* greater than"),
        (b"grace = 'soon'", "number of seconds"),
        (b"folders = ['absent']", "folders: .* directory"),
        (b"allow = 'file'", "'programs', 'files' or 'network'"),
        (b"dsn = marker", "not valid TOML.*line 1"),
        (b"dsn = ['marker']", "dsn: .* string"),
        (b"[secrets.a]\nvalue = 'marker'", "secrets.a.roles: Field required"),
        (b"[secrets.a]\nroles = []", "exactly one of value, file and env"),
        (b"[secrets.a]\nroles = []\nvalue = 'marker'\nhost = 'b'", '"secrets.a.host" is not'),
        ("name = 'a'".encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"#" * 2_000_000, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_without_quoting_its_values(file, content, complaint):
    file.write_bytes(content)
    with pytest.raises(UserError, match=complaint) as caught:
        load_settings()
    assert "marker" not in str(caught.value)


def test_commands_find_the_database_by_flag_variable_file_or_libpq(pg, tmp_path):
    unset = {"PGTICK_DSN": None}
    libpq = {"PGHOST": "127.0.0.1", "PGPORT": pg.server.port, "PGUSER": pg.role}
    pg.cli("jobs", env=unset | libpq | {"PGDATABASE": pg.name})
    pg.cli("jobs", "--dsn", pg.dsn, env={"PGTICK_DSN": "malformed"})
    (tmp_path / "pgtick.toml").write_text(f'dsn = "{pg.dsn}"')
    pg.cli("jobs", env=unset, cwd=tmp_path)
    pg.cli("--config", tmp_path / "pgtick.toml", "jobs", env=unset)
    missing = pg.cli("run", "--config", "absent.toml", check=False)
    assert missing.stderr == "error: absent.toml: No such file or directory\n"
