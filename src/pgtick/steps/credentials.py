"""Hands a step its passwords, and keeps them out of what the step leaves on record."""

import functools
import ipaddress
import ssl
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from pgtick.steps.context import StepContext, StepError, StepResult
from pgtick.steps.threads import in_thread
from pgtick.store.redact import NESTING_LIMIT, is_too_deep, passwords, scrub


class Credentials:
    """The passwords of one execution: those in its parameter, and the secrets that it reads."""

    def __init__(self, context: StepContext, parameter: Any) -> None:
        if is_too_deep(parameter):
            raise StepError(f"bad parameter: nested more than {NESTING_LIMIT} levels deep")
        self._context = context
        self.passwords = passwords(parameter)

    async def reveal(self, value: str | dict[str, str], to: tuple[str, int] | None) -> str:
        """Give a value as written, or the secret that it names.

        `to` is the host and port that will get it. It is None for a program, which could read
        the node's secrets anyway.
        """
        if isinstance(value, str):
            return value
        name, owner = value["secret"], self._context.owner
        secret = self._context.host.secrets.get(name)
        where = f"under [secrets.{name}] in the node's settings"
        if secret is None or owner not in secret.roles:
            raise StepError(f'this node has no secret "{name}" for role "{owner}": list it {where}')
        if to is not None:
            host, port = to
            if not {"*", host.lower(), f"{host.lower()}:{port}"} & {*map(str.lower, secret.hosts)}:
                raise StepError(
                    f'secret "{name}" may not be sent to {host}:{port}: add that to hosts {where}'
                )
        try:
            text = await in_thread(secret.read)
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise StepError(f'cannot read the file of secret "{name}": {reason}') from None
        if not text:
            raise StepError(f'secret "{name}" is empty or not set on this node')
        self.hide(text)
        return text

    def hide(self, password: str) -> None:
        self.passwords |= passwords({"password": password})

    async def scrubbed(self, work: Awaitable[StepResult]) -> StepResult:
        """Do a step's work, and clean its output or its error."""
        try:
            result = await work
        except StepError as error:
            raise StepError(
                self._clean(str(error)),
                sqlstate=error.sqlstate,
                output=self._clean(error.output),
                exit_status=error.exit_status,
            ) from None
        except Exception as error:
            # Whatever a library raises may quote what it was given.
            raise StepError(self._clean(f"{type(error).__name__}: {error}")) from None
        return replace(result, output=self._clean(result.output))

    def _clean(self, text: str) -> str:
        # What other servers say may hold a NUL or a stray byte, which PostgreSQL cannot store.
        storable = text.encode(errors="replace").decode().replace("\0", "\ufffd")
        return scrub(storable, self.passwords)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_private(host: str, *, encrypted: bool) -> None:
    """Refuse to send a password where others on the network could read it."""
    if not encrypted and not is_loopback(host):
        raise StepError(f"refusing to send credentials to {host} unencrypted: use TLS")


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Verifies servers against the system's authorities, or those in SSL_CERT_FILE. Blocks."""
    return ssl.create_default_context()
