"""Carries queued alerts to this node's channels, each in its own task."""

import asyncio
import logging
import time
from datetime import timedelta

from pgtick.engine.state import NodeState
from pgtick.engine.upkeep import channels, wording
from pgtick.engine.upkeep.outbound import SendError
from pgtick.engine.upkeep.settings import Channel, UpkeepSettings
from pgtick.store import alerts
from pgtick.store.chores import skipped_if_unavailable

log = logging.getLogger(__name__)

_OFFER_EVERY = 60


async def deliver(settings: UpkeepSettings, state: NodeState) -> None:
    offers = [(name, c.is_default, c.roles) for name, c in settings.channels.items()]
    offered_at: float | None = None
    has_work = {name: asyncio.Event() for name in settings.channels}
    async with asyncio.TaskGroup() as group:
        for name, channel in settings.channels.items():
            group.create_task(_serve(name, channel, has_work[name], state))
        while True:
            with skipped_if_unavailable():
                async with state.database() as connection:
                    if offered_at is None or time.monotonic() > offered_at + _OFFER_EVERY:
                        await alerts.offer(connection, offers, starting=offered_at is None)
                        offered_at = time.monotonic()
                    for name in await alerts.route(connection, list(has_work)):
                        has_work[name].set()
            await asyncio.sleep(1)


async def _serve(name: str, channel: Channel, has_work: asyncio.Event, state: NodeState) -> None:
    # A program wants every alert, in requests of modest size. People want few messages.
    most, spacing = (100, timedelta(0)) if channel.webhook else (2000, timedelta(minutes=1))
    while True:
        await has_work.wait()
        has_work.clear()
        with skipped_if_unavailable():
            async with state.database() as connection:
                batch = await alerts.take(connection, name, most)
            if batch.alerts:
                status, error = await _send(channel, batch, state)
                await _settle(batch, status, error, spacing, state)
                has_work.set()


async def _send(
    channel: Channel, batch: alerts.Batch, state: NodeState
) -> tuple[alerts.Status, str | None]:
    first, *rest = batch.alerts
    what = f"{len(batch.alerts)} alerts" if rest else f"the alert that {wording.headline(first)}"
    sending = asyncio.create_task(channels.send(channel, batch.alerts))
    try:
        while not (await asyncio.wait([sending], timeout=alerts.LEASE.seconds / 4))[0]:
            with skipped_if_unavailable():
                async with state.database() as connection:
                    await alerts.renew(connection, batch)
        sending.result()
    except SendError as error:
        outlook = "giving up" if error.final else "will try again"
        log.warning('channel "%s" did not take %s: %s; %s', batch.channel, what, error, outlook)
        return "failed" if error.final else "pending", str(error)
    finally:
        sending.cancel()
        await asyncio.wait([sending])  # for it to end its child process
    log.info('channel "%s" took %s', batch.channel, what)
    return "sent", None


async def _settle(
    batch: alerts.Batch,
    status: alerts.Status,
    error: str | None,
    spacing: timedelta,
    state: NodeState,
) -> None:
    """Outlasts a restart of the database, or what was sent would be sent again."""
    while True:
        with skipped_if_unavailable():
            async with state.database() as connection:
                return await alerts.settle(connection, batch, status, error, spacing)
        await asyncio.sleep(1)
