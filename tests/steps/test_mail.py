import base64
import csv
import select
import socket

import pytest

from pgtick.steps.context import Secret, StepResult
from pgtick.steps.mail import ATTACHMENT_LIMIT
from support.smtp import SmtpServer

LOGIN = {"username": "me", "password": "marker"}


@pytest.fixture
def smtp():
    with SmtpServer(password="marker") as server:
        yield server


def mail(smtp, **more):
    server = {"serverhost": smtp.host, "serverport": smtp.port}
    return server | {"senderaddr": "db@a.test", "toaddr": ["ann@a.test"]} | more


def attachments(sent):
    parts = sent.message.iter_attachments()
    return {part.get_filename(): part.get_payload(decode=True) for part in parts}


def test_all_of_pg_timetables_keys(steps, smtp):
    (steps.folder / "a.pdf").write_bytes(b"\0\xff\n")
    parameter = mail(
        smtp,
        **LOGIN,
        senderaddr="Büro <db@a.test>",
        ccaddr=['"Doe, J" <jo@a.test>, kim@a.test'],
        bccaddr=["hidden@a.test"],
        subject="Größe",
        msgbody="<b>é</b>\n.\nend",
        contenttype="text/html; charset=UTF-8",
        attachment=["a.pdf"],
        attachmentdata=[{"name": "b.txt", "base64data": base64.encodebytes(b"x" * 99).decode()}],
    )
    steps.run("SendMail", parameter)
    [sent] = smtp.mails
    assert (sent.sender, smtp.logins) == ("db@a.test", [("me", "marker")])
    assert sent.recipients == ["ann@a.test", "jo@a.test", "kim@a.test", "hidden@a.test"]
    assert "hidden" not in str(sent.message)
    assert (sent.message["Subject"], sent.message["From"]) == ("Größe", "Büro <db@a.test>")
    assert sent.message.get_body(["html"]).get_content().splitlines() == ["<b>é</b>", ".", "end"]
    assert attachments(sent) == {"a.pdf": b"\0\xff\n", "b.txt": b"x" * 99}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "a\r\nBcc: x@a.test"}, "subject: must not contain a line break"),
        ({"subject": "=?utf-8?q?a=0D=0ABcc:_x@a.test?="}, "line break"),
        ({"toaddr": ["a@a.test\r\nRCPT TO:<x@a.test>"]}, "toaddr"),
        ({"toaddr": ["a@a.test; b@a.test"]}, "toaddr"),
        ({"toaddr": ["a@a.test b@a.test"]}, "toaddr"),
        ({"toaddr": ["ann"]}, "toaddr"),
        ({"toaddr": ["ann@"]}, "toaddr"),
        ({"toaddr": []}, "at least one"),
        ({"contenttype": "text/x\r\nA: b"}, "contenttype"),
        ({"attachmentdata": [{"name": "a\nb", "base64data": ""}]}, "line break"),
        ({"attachmentdata": [{"name": "a", "base64data": "!"}]}, "not base64"),
        ({"attachment": ["../a"]}, "outside"),
        ({"resultbody": True}, "earlier step"),
        ({"tls": "starttls"}, "STARTTLS"),
    ],
)
def test_bad_parameters_send_nothing(steps, smtp, change, message):
    assert "marker" not in str(steps.fails("SendMail", mail(smtp, **LOGIN, **change), message))
    assert smtp.mails == []


def test_attachments_have_a_limit(steps, smtp):
    with (steps.folder / "big").open("wb") as file:
        file.truncate(ATTACHMENT_LIMIT + 1)
    steps.fails("SendMail", mail(smtp, attachment=["big"]), "exceed 25 MiB")


def test_one_refused_address_stops_the_mail_for_all(steps, smtp):
    smtp.unknown.add("gone@a.test")
    steps.fails("SendMail", mail(smtp, ccaddr=["gone@a.test"]), "refused gone@a.test: 550")
    assert smtp.mails == []


def test_a_refused_login_shows_no_password(steps, smtp):
    steps.host["secrets"] = {"mail": Secret(("alice",), (smtp.host,), value="secret-marker")}
    for password in ("wrong-marker", {"secret": "mail"}):
        parameter = mail(smtp, username="me", password=password)
        steps.fails("SendMail", parameter, r"refused the login: 535 \*+ is wrong")
    assert ("me", "secret-marker") in smtp.logins


def test_a_secret_goes_only_to_its_hosts(steps, smtp):
    steps.host["secrets"] = {"mail": Secret(("alice",), ("mail.test",), value="marker")}
    steps.fails("SendMail", mail(smtp, username="me", password={"secret": "mail"}), "not be sent")
    assert smtp.logins == []


def test_no_password_in_the_clear_across_a_network(steps, smtp, far_away):
    steps.fails("SendMail", mail(smtp, **LOGIN), "unencrypted")
    steps.run("SendMail", mail(smtp))
    assert (smtp.logins, len(smtp.mails)) == ([], 1)


@pytest.mark.parametrize("tls", ["auto", "starttls", "implicit"])
def test_tls(steps, trusted, far_away, tls):
    with SmtpServer(trusted, implicit=tls == "implicit", password="marker") as smtp:
        steps.run("SendMail", mail(smtp, **LOGIN, tls=tls))
    assert [sent.encrypted for sent in smtp.mails] == [True]


def test_certificates_are_verified(steps, certificate):
    with SmtpServer(certificate, password="marker") as smtp:
        steps.fails("SendMail", mail(smtp, **LOGIN), "certificate verify failed")
    assert (smtp.logins, smtp.mails) == ([], [])


def test_cancel_hangs_up_on_a_silent_server(steps):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        parameter = {"serverhost": "127.0.0.1", "serverport": listener.getsockname()[1]}
        parameter |= {"senderaddr": "db@a.test", "toaddr": "ann@a.test"}
        steps.cancel("SendMail", parameter, when=lambda: select.select([listener], [], [], 0)[0])
        with listener.accept()[0] as peer:
            peer.settimeout(20)
            assert peer.recv(1) == b""


def test_a_result_as_body_and_attachment(steps, smtp):
    rows = [["=1+1", "-5"], ["<é>", None], ["@x", "-1+2"]]
    steps.settings["previous"] = StepResult(columns=["name", "n"], rows=rows)
    steps.run("SendMail", mail(smtp, msgbody="Hi", resultbody=True, resultattachment="r.csv"))
    steps.run("SendMail", mail(smtp, resultbody=True, contenttype="text/html"))
    plain, page = smtp.mails
    assert plain.message.get_body().get_content().splitlines() == [
        *("Hi", ""),
        *("name | n", "-----+-----", "=1+1 | -5", "<é>  |", "@x   | -1+2", "(3 rows)"),
    ]
    assert "&lt;é&gt;" in page.message.get_content()
    sheet = csv.reader(attachments(plain)["r.csv"].decode("utf-8-sig").splitlines())
    assert list(sheet) == [["name", "n"], ["'=1+1", "-5"], ["<é>", ""], ["'@x", "'-1+2"]]


def test_a_programs_output_as_body(steps, smtp):
    steps.settings["previous"] = StepResult("disk is full")
    steps.run("SendMail", mail(smtp, resultbody=True))
    assert smtp.mails[0].message.get_content().strip() == "disk is full"
    steps.fails("SendMail", mail(smtp, resultattachment="r.csv"), "to be a query")
