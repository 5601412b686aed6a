import logging
import subprocess
import sys
import tomllib

import pytest
from pydantic import TypeAdapter, ValidationError

from pgtick.steps.builtins import NAMES, has_effects, needs, uses_previous
from pgtick.steps.context import Host, Secret
from pgtick.steps.credentials import is_loopback


@pytest.mark.parametrize(
    ("command", "parameter", "capability"),
    [
        ("true", None, "programs"),
        ("CopyToProgram", {}, "programs"),
        ("CopyFromProgram", {}, "programs"),
        ("CopyToFile", {}, "files"),
        ("CopyFromFile", {}, "files"),
        ("Download", {}, "files"),
        ("Download", {}, "network"),
        ("HTTP", {}, "network"),
        ("SendMail", {}, "network"),
        ("SendMail", {"attachment": ["a"]}, "files"),
        ("SendMail", {"ATTACHMENT": "a"}, "files"),
    ],
)
def test_each_needs_both_the_node_and_a_grant(steps, command, parameter, capability):
    everything = steps.host["allow"]
    steps.settings["grants"] = everything - {capability}
    error = steps.fails(command, parameter, rf"SELECT pgtick.allow\('alice', '{capability}'\)")
    assert "--allow" not in str(error)
    steps.settings["is_admin"] = True
    steps.host["allow"] = everything - {capability}
    assert "SELECT" not in str(steps.fails(command, parameter, f"--allow {capability}"))


def test_what_the_engine_asks():
    assert {name for name in NAMES if not has_effects(name)} == {"NoOp", "Sleep", "Log"}
    assert needs("SendMail", {"attachment": [], "attachmentdata": [{}]}) == {"network"}
    assert needs("Unknown", 1) == set()
    assert uses_previous("SendMail", {"ResultBody": True})
    assert not uses_previous("SendMail", ["resultbody"])


def test_unknown_name_lists_the_known(steps):
    steps.fails("Sendmail", None, 'no built-in "Sendmail".*SendMail')


def test_noop_and_log_echo_all_but_passwords(steps, caplog):
    caplog.set_level(logging.INFO)
    value = {"n": 2**63 + 1, "password": 'mar"ker', "again": 'mar"ker', "text": "a\nb"}
    shown = '{"n": 9223372036854775809, "password": "********", "again": "********", '
    shown += '"text": "a\\nb"}'
    assert steps.run("NoOp", value).output.endswith(shown)
    assert steps.run("Log", value).output == f"Logged: {shown}"
    assert caplog.messages == [f"job 'nightly' logs {shown}"]


def test_sleep(steps):
    assert steps.run("Sleep", 0.01).output == ""
    polls = iter([False, False, True])
    steps.cancel("Sleep", 600, when=lambda: next(polls))


@pytest.mark.parametrize("seconds", [None, "5", True, -1, [1], 10**400])
def test_sleep_takes_only_a_number(steps, seconds):
    steps.fails("Sleep", seconds, "number of seconds")


def test_shutdown_is_for_admins(steps):
    calls = []
    steps.settings["shutdown"] = lambda: calls.append(1)
    steps.fails("Shutdown", None, "only for")
    assert calls == []
    steps.settings["is_admin"] = True
    steps.run("Shutdown")
    assert calls == [1]


def test_an_idle_node_loads_no_mail_or_http_library():
    code = "import sys, pgtick.steps.builtins, pgtick.steps.program; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx2", "aiosmtplib"} & {*loaded}


def test_settings_load_from_toml():
    text = """
        allow = ["files"]
        folders = ["exports"]
        secrets.mail = {roles = ["alice"], hosts = ["mail.test"], value = "marker"}
        services.far = {roles = ["alice"], connection = "password=marker"}
    """
    host = TypeAdapter(Host).validate_python(tomllib.loads(text))
    assert host.secrets["mail"].read() == "marker"
    assert "marker" not in repr(host)
    with pytest.raises(ValidationError, match="exactly one of"):
        TypeAdapter(Secret).validate_python({"roles": []})


@pytest.mark.parametrize("saved", [b"abc", b"abc\n", b"abc\r\n", b"\xef\xbb\xbfabc\r\n\r\n"])
def test_secret_files_as_editors_save_them(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert Secret(roles=(), file=tmp_path / "secret").read() == "abc"


def test_secrets_that_cannot_be_used(steps, monkeypatch):
    monkeypatch.delenv("UNSET_SECRET", raising=False)
    steps.host["secrets"] = {
        "bobs": Secret(roles=("bob",), value="marker"),
        "lost": Secret(roles=("alice",), file=steps.folder / "lost"),
        "unset": Secret(roles=("alice",), env="UNSET_SECRET"),
    }
    messages = {"bobs": "for role", "other": "for role", "lost": "No such file", "unset": "not set"}
    for name, message in messages.items():
        steps.fails("true", {"env": {"A": {"secret": name}}}, f'secret "{name}".*{message}')


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "::1", "LocalHost"]))
    assert not any(map(is_loopback, ["127.0.0.1.test", "localhost.test", "192.0.2.1", ""]))


def test_nesting_has_a_limit(steps):
    parameter = 1
    for _ in range(100):
        parameter = [parameter]
    assert steps.run("Log", parameter).output.count("[") == 100
    steps.fails("Log", [parameter], "nested more than 100")
