"""An SMTP server on loopback that keeps the mail it is sent."""

import email
import email.policy
from dataclasses import dataclass

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from pgtick.cli.server import free_port


@dataclass
class Mail:
    sender: str
    recipients: list[str]
    message: email.message.EmailMessage
    encrypted: bool


class SmtpServer:
    """`with SmtpServer() as smtp:` listens at `smtp.host` and `smtp.port`, and keeps `smtp.mails`.

    With a certificate it offers STARTTLS, or speaks only TLS if `implicit`. It takes any login
    with `password`, lists attempts in `smtp.logins`, and refuses recipients in `smtp.unknown`.
    """

    def __init__(self, certificate=None, *, implicit=False, password=None):
        self.host, self.port = "127.0.0.1", free_port()
        self.password = password
        self.mails, self.logins, self.unknown = [], [], set()
        tls = {"ssl_context" if implicit else "tls_context": certificate and certificate.context}
        self._controller = Controller(
            self,
            hostname=self.host,
            port=self.port,
            server_hostname="mail.test",
            ready_timeout=30,
            authenticator=self._authenticate,
            auth_require_tls=False,
            **tls,
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def _authenticate(self, server, session, envelope, mechanism, login):
        username, password = login.login.decode(), login.password.decode()
        self.logins.append((username, password))
        if password == self.password:
            return AuthResult(success=True)
        # Careless on purpose: a client must not pass this on.
        return AuthResult(success=False, handled=False, message=f"535 {password} is wrong")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.mails.append(Mail(envelope.mail_from, envelope.rcpt_tos, message, encrypted))
        return "250 OK"
