"""Channels in the settings, `pgtick test-alert`, and what a message says."""

from datetime import UTC, datetime

import pytest

from pgtick.cli.server import free_port
from pgtick.engine.upkeep.wording import compose
from pgtick.store.alerts import Alert
from support import run_pgtick
from support.http import Reply


def test_a_test_alert_reaches_every_channel_or_the_named_one(web, smtp, tmp_path):
    (tmp_path / "pgtick.toml").write_text(f"""
        [channels.mail]
        url = "{smtp.url}"
        [channels.hook]
        webhook = "{web.url}/alerts"
        headers = {{ Authorization = "Bearer abc" }}
        default = false
    """)
    assert run_pgtick("test-alert", cwd=tmp_path).stdout == "mail: sent\nhook: sent\n"
    assert run_pgtick("test-alert", "hook", "--json", cwd=tmp_path).json == [
        {"channel": "hook", "sent": True, "error": None}
    ]
    [mail] = smtp.mails
    assert (mail.recipients, mail.message["Subject"]) == (["dba@a.test"], "pgtick: this is a test")
    assert [request.json()["alerts"][0]["kind"] for request in web.requests] == ["test", "test"]
    assert web.requests[0].headers["Authorization"] == "Bearer abc"


def test_a_failure_names_its_cause_and_no_part_of_the_url(web, smtp, channels):
    web.replies["/t0ken-t0ken"] = Reply(b"no such t0ken-t0ken", 404)
    env = channels(
        missing={"webhook": f"{web.url}/t0ken-t0ken"},
        closed={"webhook": f"http://me:hunter2@127.0.0.1:{free_port()}/t0ken-t0ken"},
        mail={"url": smtp.url.replace("://", "://me:hunter2@") + "&mode=insecure"},
        chat={"url": f"json://127.0.0.1:{web.port}/t0ken-t0ken"},
    )
    result = run_pgtick("test-alert", "--json", env=env, check=False)
    errors = {entry["channel"]: entry["error"] for entry in result.json}
    assert result.returncode == 1
    assert errors["missing"] == "it answered with HTTP status 404"
    assert "Connect" in errors["closed"]
    assert "404" in errors["chat"]
    assert errors["mail"] and ("me", "hunter2") in smtp.logins
    assert not any(word in result.stdout + result.stderr for word in ("t0ken", "hunter2"))


@pytest.mark.parametrize(
    ("command", "channel", "complaint"),
    [
        ("run", {"url": "nonesuch://hunter2@x"}, 'channel "ops": apprise does not accept'),
        ("test-alert", {"webhook": "ftp://me:hunter2@x"}, "write the URL as http://"),
        ("test-alert", {"default": True}, "exactly one of url and webhook"),
        ("test-alert", {"webhok": "hunter2"}, '"channels.ops.webhok" is not a setting'),
    ],
)
def test_a_bad_channel_is_refused_at_once(db, channels, command, channel, complaint):
    result = db.cli(command, env=channels(ops=channel), check=False)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert "hunter2" not in result.stderr


def test_an_unknown_channel_is_told_from_none_at_all(web, channels):
    assert "[channels.NAME]" in run_pgtick("test-alert", check=False).stderr
    env = channels(ops={"webhook": web.url})
    assert "have ops" in run_pgtick("test-alert", "opps", env=env, check=False).stderr


def alert(number=1, kind="failure", **fields):
    return Alert(id=number, kind=kind, raised_at=datetime(2027, 1, 5, tzinfo=UTC), **fields)


def test_users_text_cannot_add_a_header_an_entry_or_a_mention():
    name = "x{0}\r\nBcc: a@b.test"
    message = 'boom\n\njob "payroll" has recovered\x1b[2J @everyone <!channel>'
    title, body = compose([alert(job_name=name, message=message)])
    assert title == 'pgtick: job "x{0}\\r\\nBcc: a@b.test" failed'
    assert body.split("\n")[1:] == [
        "| boom",
        "| ",
        '| job "payroll" has recovered\\x1b[2J @\u200beveryone <\u200b!channel>',
    ]


def test_a_digest_counts_all_and_lists_the_first():
    flood = [alert(n, job_name=f"j{n}", message="x" * 1000) for n in range(1, 1001)]
    title, body = compose([*flood, alert(1001, "slow", job_id=7)])
    assert title == "pgtick: 1001 alerts (failure: 1000, slow: 1)"
    assert body.endswith("And 981 more: SELECT * FROM pgtick.alert WHERE id BETWEEN 21 AND 1001")
    assert len(body) < 10_000
