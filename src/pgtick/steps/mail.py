"""The built-in SendMail."""

import asyncio
import base64
import html
import mimetypes
from collections.abc import Awaitable, Iterator
from contextlib import closing, suppress
from email import policy
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import PurePosixPath
from typing import Annotated, Literal

import aiosmtplib
from pydantic import AfterValidator, Field

from pgtick.steps import files, tables
from pgtick.steps.context import StepContext, StepError, StepResult
from pgtick.steps.credentials import Credentials, require_private, tls_context
from pgtick.steps.parameters import Parameters, Text, TextOrSecret, Texts
from pgtick.steps.threads import in_thread

ATTACHMENT_LIMIT = 25 * 1024 * 1024
"""The most bytes in all of one mail's attachments, which are held in memory."""

_IMPLICIT_TLS_PORT = 465


def _one_line(text: str) -> str:
    # A header's encoded words (=?utf-8?q?=0A?=) are decoded when it is set, so look at both.
    for reading in (text, str(policy.default.header_factory("Subject", text))):
        if "".join(reading.splitlines()) != reading:
            raise ValueError("must not contain a line break")
    return text


Line = Annotated[Text, AfterValidator(_one_line)]


class _InlineAttachment(Parameters):
    name: Line
    base64data: str


class _Mail(Parameters):
    serverhost: Line = Field(min_length=1)
    serverport: int = Field(587, gt=0, lt=65536)
    tls: Literal["auto", "starttls", "implicit", "none"] = "auto"
    username: Line = ""
    password: TextOrSecret = ""
    senderaddr: Line
    toaddr: Texts = Field(default_factory=list)
    ccaddr: Texts = Field(default_factory=list)
    bccaddr: Texts = Field(default_factory=list)
    subject: Line = ""
    msgbody: str = ""
    contenttype: Line = "text/plain"
    attachment: Texts = Field(default_factory=list)
    attachmentdata: list[_InlineAttachment] = Field(default_factory=list)
    resultbody: bool = False
    resultattachment: Line = ""


async def send(parameter: object, context: StepContext, credentials: Credentials) -> StepResult:
    given = _Mail.read(parameter)
    if given.password and not given.username:
        raise StepError("bad parameter: password needs a username")
    password = await credentials.reveal(given.password, (given.serverhost, given.serverport))
    for login in (password, f"\0{given.username}\0{password}") if password else ():
        credentials.hide(base64.b64encode(login.encode()).decode())  # As it is sent.
    sender, recipients, content = await in_thread(_compose, given, context)
    server = f"{given.serverhost}:{given.serverport}"
    try:
        await _stoppable(_deliver(given, password, sender, recipients, content))
    except aiosmtplib.SMTPResponseException as error:
        what = getattr(error, "recipient", "the mail")
        if isinstance(error, aiosmtplib.SMTPAuthenticationError):
            what = "the login"
        raise StepError(f"{server} refused {what}: {error.code} {error.message}") from None
    except (aiosmtplib.SMTPException, OSError, ValueError) as error:
        raise StepError(f"cannot send mail through {server}: {error}") from None
    return StepResult()


async def _stoppable(work: Awaitable[None]) -> None:
    """aiosmtplib uses wait_for, which in Python 3.11 drops a cancel that comes with a reply."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=0.05)


async def _deliver(
    given: _Mail, password: str, sender: str, recipients: list[str], content: bytes
) -> None:
    implicit = given.tls == "implicit" or (
        given.tls == "auto" and given.serverport == _IMPLICIT_TLS_PORT
    )
    smtp = aiosmtplib.SMTP(
        hostname=given.serverhost,
        port=given.serverport,
        use_tls=implicit,
        start_tls=None if given.tls == "auto" and not implicit else given.tls == "starttls",
        tls_context=await in_thread(tls_context),
    )
    with closing(smtp):
        await smtp.connect()
        if password:
            encrypted = smtp.get_transport_info("sslcontext") is not None
            require_private(given.serverhost, encrypted=encrypted)
            await smtp.login(given.username, password)
        options = [] if all(map(str.isascii, [sender, *recipients])) else ["SMTPUTF8"]
        await smtp.mail(sender, options=options, encoding="utf-8")
        # One refused address stops the mail for all, so that a retry sends it to nobody twice.
        for recipient in recipients:
            await smtp.rcpt(recipient, encoding="utf-8")
        await smtp.data(content)
        with suppress(aiosmtplib.SMTPException, OSError):  # The mail has gone, whatever follows.
            await smtp.quit(timeout=1)


def _compose(given: _Mail, context: StepContext) -> tuple[str, list[str], bytes]:
    """Give the envelope's sender and recipients, and the message. Blocks."""
    senders = _addresses("senderaddr", [given.senderaddr])
    to, cc = _addresses("toaddr", given.toaddr), _addresses("ccaddr", given.ccaddr)
    everyone = to + cc + _addresses("bccaddr", given.bccaddr)
    if len(senders) != 1:
        raise StepError("bad parameter: senderaddr must be one address")
    if not everyone:
        raise StepError("bad parameter: give at least one of toaddr, ccaddr and bccaddr")
    international = not all(address.addr_spec.isascii() for address in senders + everyone)
    message = EmailMessage(policy.SMTP.clone(utf8=international, cte_type="7bit"))
    for header, addresses in {"From": senders, "To": to, "Cc": cc}.items():
        if addresses:
            message[header] = addresses
    message["Subject"] = given.subject
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=senders[0].domain)
    _set_body(message, given, context)
    size = 0
    for name, data in _attachments(given, context):
        if (size := size + len(data)) > ATTACHMENT_LIMIT:
            raise StepError(f"the attachments exceed {ATTACHMENT_LIMIT // 2**20} MiB at {name}")
        kind, compression = mimetypes.guess_type(name)
        if not kind or compression or kind.startswith(("message/", "multipart/")):
            kind = "application/octet-stream"
        maintype, subtype = kind.split("/")
        message.add_attachment(data, maintype=maintype, subtype=subtype, filename=name)
    recipients = list(dict.fromkeys(address.addr_spec for address in everyone))
    return senders[0].addr_spec, recipients, message.as_bytes()


def _addresses(key: str, texts: list[str]) -> list[Address]:
    found: list[Address] = []
    for text in filter(str.strip, texts):
        try:
            header = policy.default.header_factory("To", _one_line(text))
            addresses = header.addresses
            # The parser reads past what it does not understand, and so could drop an address.
            sound = len(addresses) >= text.count("@") - text.count('"') // 2
            if not (sound and addresses and all(one.username and one.domain for one in addresses)):
                raise ValueError
        except (ValueError, IndexError, AttributeError, MessageError):
            raise StepError(
                f"bad parameter: {key}: {text!r} is not an address, or a list of them with commas"
            ) from None
        found += addresses
    return found


def _set_body(message: EmailMessage, given: _Mail, context: StepContext) -> None:
    kind = given.contenttype.partition(";")[0].strip().lower() or "text/plain"
    maintype, _, subtype = kind.partition("/")
    if maintype != "text" or not subtype.replace("-", "").isalnum():
        raise StepError("bad parameter: contenttype must be a text type, such as text/html")
    parts = [given.msgbody]
    if given.resultbody:
        previous = _previous(context, "resultbody")
        text = tables.as_text(previous) if previous.columns else previous.output
        parts.append(f"<pre>{html.escape(text)}</pre>" if subtype == "html" else text)
    message.set_content("\n\n".join(filter(None, parts)), subtype=subtype)


def _attachments(given: _Mail, context: StepContext) -> Iterator[tuple[str, bytes]]:
    for path in given.attachment:
        with files.reading(context.host, path) as file:
            data = file.read(ATTACHMENT_LIMIT + 1)
        try:
            yield _one_line(PurePosixPath(path).name), data
        except ValueError as error:
            raise StepError(f"bad parameter: attachment: {error}") from None
    for inline in given.attachmentdata:
        try:
            # PostgreSQL's encode() breaks its lines.
            data = base64.b64decode("".join(inline.base64data.split()), validate=True)
        except ValueError:
            raise StepError(f"bad parameter: base64data of {inline.name} is not base64") from None
        yield inline.name, data
    if given.resultattachment:
        previous = _previous(context, "resultattachment")
        if not previous.columns:
            raise StepError("resultattachment needs the step before this one to be a query")
        yield given.resultattachment, tables.as_csv(previous)


def _previous(context: StepContext, key: str) -> StepResult:
    if context.previous is None:
        raise StepError(f"{key} needs the result of an earlier step, and there is none")
    return context.previous
