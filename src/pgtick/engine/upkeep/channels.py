"""Sends alerts to one channel."""

import asyncio
import json
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from urllib.parse import unquote

from pgtick.engine.upkeep import outbound, wording
from pgtick.engine.upkeep.outbound import SendError
from pgtick.engine.upkeep.settings import Channel
from pgtick.engine.upkeep.text import one_line
from pgtick.errors import UserError
from pgtick.store.alerts import Alert
from pgtick.store.plain import plain
from pgtick.store.redact import passwords, scrub

_APPRISE_PATIENCE = 60
_TYPES = {
    "recovery": "success", "test": "info",
    "missed": "warning", "slow": "warning", "ignored_error": "warning",
}  # fmt: skip


async def send(channel: Channel, alerts: Sequence[Alert]) -> None:
    """Send these as one message, or raise SendError."""
    if channel.webhook is not None:
        listed = [asdict(alert) | {"summary": wording.headline(alert)} for alert in alerts]
        headers = {"Content-Type": "application/json", **channel.headers}
        body = json.dumps({"alerts": listed}, default=plain)
        await outbound.call("POST", channel.webhook, headers, body)
    elif channel.url is not None:
        title, body = wording.compose(alerts)
        types = {_TYPES.get(alert.kind, "failure") for alert in alerts}
        worst = min(types, key=["failure", "warning", "success", "info"].index)
        [problem] = await _apprise([channel.url], {"title": title, "body": body, "type": worst})
        if problem:
            raise SendError(one_line(scrub(problem, _secret_parts(channel.url))[:300]))


def send_test(channels: Mapping[str, Channel], node: str) -> dict[str, str | None]:
    """Gives what went wrong with each channel, or None."""
    message = f'"pgtick test-alert" was run on {node}. Nothing is wrong.'
    alert = Alert(id=0, raised_at=datetime.now(UTC), kind="test", message=message)

    async def attempt(channel: Channel) -> str | None:
        try:
            await send(channel, [alert])
        except SendError as error:
            return str(error)
        return None

    async def attempt_all() -> list[str | None]:
        return await asyncio.gather(*map(attempt, channels.values()))

    return dict(zip(channels, asyncio.run(attempt_all()), strict=True))


def check(channels: Mapping[str, Channel]) -> None:
    """Refuse a URL that apprise cannot read now, and not when the first job fails."""
    urls = {name: channel.url for name, channel in channels.items() if channel.url is not None}
    try:
        problems = asyncio.run(_apprise(list(urls.values()), None)) if urls else []
    except SendError as error:
        raise UserError(f"cannot check the alert channels: {error}") from None
    for name, problem in zip(urls, problems, strict=True):
        if problem:
            raise UserError(f'channel "{name}": {problem}')


async def _apprise(urls: list[str], message: dict[str, str] | None) -> list[str | None]:
    """URLs go by standard input, since anyone on the host can read a command line."""
    order = json.dumps({"urls": urls, "message": message}).encode()
    pipe = asyncio.subprocess.PIPE
    try:
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", f"{__package__}.apprise_child",
            stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL,
        )  # fmt: skip
    except OSError as error:
        raise SendError(f"cannot start apprise: {error.strerror}") from None
    try:
        async with asyncio.timeout(_APPRISE_PATIENCE):
            answer, _ = await child.communicate(order)
        return list(json.loads(answer))
    except TimeoutError:
        raise SendError(f"no answer within {_APPRISE_PATIENCE} s") from None
    except ValueError:
        raise SendError(f"apprise ended with exit status {child.returncode}") from None
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()


def _secret_parts(url: str) -> set[str]:
    """Each service keeps its token in another part of the URL, so any long part may be one."""
    parts = {part for part in re.split(r"[:/@?&=]", url.partition("://")[2]) if len(part) >= 8}
    return parts | set(map(unquote, parts)) | passwords(url)
