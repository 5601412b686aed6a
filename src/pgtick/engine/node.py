"""A node's life: connecting, joining, serving, and stopping in order."""

import asyncio
import gc
import importlib.metadata
import logging
import os
import random
import signal
import socket
import time
from contextlib import suppress
from typing import Any

import psycopg
import tzdata  # type: ignore[import-untyped]
import uvloop

from pgtick.engine.dispatcher import Dispatcher, JudgedDead
from pgtick.engine.fence import Fence
from pgtick.engine.heartbeat import Heartbeat, do_chores
from pgtick.engine.link import Link
from pgtick.engine.peers import SILENT_SECONDS
from pgtick.engine.pool import Pool
from pgtick.engine.services import Services
from pgtick.engine.settings import NodeSettings
from pgtick.engine.state import NodeState
from pgtick.engine.supervision import first, in_daemon, supervise
from pgtick.engine.upkeep.tasks import side_tasks
from pgtick.engine.workers import Workers
from pgtick.schedule.clock import zone_names
from pgtick.store import site
from pgtick.store.control import Control, ControlError, ControlLost
from pgtick.store.schema import NewerSchemaError, SchemaError

logger = logging.getLogger(__name__)

SHUTDOWN_STATUS = 5  # after the Shutdown built-in, as in pg_timetable
_LONGEST_BACK_OFF = 1.0  # well inside the time that other nodes allow after a restart
_PARTING_SECONDS = 5.0


def run_node(settings: NodeSettings) -> int:
    """Serve until told to stop, and give the exit status."""

    async def main() -> int:
        return await Node(settings).run()

    # A burst makes short-lived objects by the thousand, and each collection would walk the modules.
    gc.freeze()
    gc.set_threshold(20_000)
    return uvloop.run(main())


class Node:
    def __init__(self, settings: NodeSettings) -> None:
        self._settings = settings
        self._keywords = site.take_keywords(settings.dsn)
        self._id = random.getrandbits(53)
        self._is_member = False  # the database has, or had, a row with this id
        self._started_at: str | None = None
        self._status = 0
        self._stopping = asyncio.Event()
        self._hurry = asyncio.Event()
        self._chores_due = asyncio.Event()
        link = self._link = Link()
        self._state = NodeState(
            name=settings.name,
            max_running=settings.max_running,
            database=link.chores,
            running=lambda: self._workers.running,
            is_ready=self._is_ready,
            is_senior=lambda: all(other["id"] > self._id for other in self._live_peers()),
        )
        self._node = Services(
            settings=settings,
            link=link,
            pool=Pool(settings, link, lambda: self._id),
            fence=Fence(link),
            observers=self._state.observers,
            shutdown=lambda: self._stop("a job ran Shutdown", SHUTDOWN_STATUS),
        )
        self._workers: Workers = Workers(self._node)
        self._heartbeat = Heartbeat(self._node, self._workers)
        self._dispatcher = Dispatcher(
            self._node, self._workers, self._chores_due.set, self._on_newer_schema
        )

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_signal)
        tasks = side_tasks(self._settings.upkeep, self._state)
        tasks |= {"fence": self._node.fence.serve, "chores": self._chores, "watch": self._watch}
        side = [asyncio.create_task(supervise(name, task)) for name, task in tasks.items()]
        serving = asyncio.create_task(self._serve())
        try:
            await first(self._stopping.wait(), asyncio.shield(serving))
            await self._drain()
        finally:
            for task in (serving, *side):
                task.cancel()
            await asyncio.wait([serving, *side], timeout=_PARTING_SECONDS)
            self._node.pool.close_idle()
            if control := self._link.current:
                control.close()
        if serving.done() and not serving.cancelled():
            serving.result()
        logger.info('node "%s" has stopped', self._settings.name)
        return self._status

    def _is_ready(self) -> bool:
        is_fresh = time.monotonic() - self._heartbeat.beaten_at < SILENT_SECONDS
        return is_fresh and self._link.current is not None and not self._node.is_draining

    def _live_peers(self) -> list[dict[str, Any]]:
        return [node for node in self._node.peers.others if node["connected"]]

    # Serving.

    async def _serve(self) -> None:
        failures, complaint = 0, None
        while True:
            try:
                control = await self._connect()
            except (psycopg.Error, SchemaError, ControlLost, ControlError) as error:
                if isinstance(error, NewerSchemaError) and self._started_at:
                    self._on_newer_schema()
                elif not self._started_at and _is_mistake(error):
                    raise
                reason = site.one_line(error) or "the connection was lost"
                if reason != complaint:
                    logger.warning("waiting for the database: %s", complaint := reason)
                failures += 1
                await asyncio.sleep(min(0.05 * 2 ** min(failures, 9), _LONGEST_BACK_OFF))
                continue
            failures, complaint = 0, None
            try:
                await first(
                    self._dispatcher.serve(control, self._id, self._join),
                    self._heartbeat.serve(control, self._id),
                    control.lost.wait(),
                )
            except ControlLost:
                pass
            except JudgedDead:
                self._start_afresh()
            finally:
                if not asyncio.current_task().cancelling():  # type: ignore[union-attr]
                    control.close()
            logger.warning("lost the database")
            self._node.pool.close_idle()
            self._workers.give_back_waiting()

    async def _connect(self) -> Control:
        found, keywords = await in_daemon(site.survey, self._keywords, not self._started_at)
        control = await Control.open(found, keywords, self._id)
        try:
            self._node.outbox.forget_commits()
            async with asyncio.timeout(30):
                await self._join(control)
        except BaseException as error:
            control.close()
            if isinstance(error, TimeoutError):
                raise ControlLost from None
            raise
        self._node.pool.close_idle()  # they may lead to a former primary
        self._link.attach(control)
        logger.info(
            'node "%s" runs jobs of database "%s" on %s:%s',
            self._settings.name, found.database, keywords["host"], keywords["port"],
        )  # fmt: skip
        return control

    async def _join(self, control: Control) -> None:
        settings, outbox = self._settings, self._node.outbox
        self._workers.give_back_waiting()
        in_hand = [{"id": run.id, "ticket": run.ticket} for run in self._workers.in_hand()]
        in_hand += [{"id": f["id"], "ticket": f["ticket"]} for f in outbox.endings + outbox.returns]
        facts = {
            "id": self._id,
            "name": settings.name,
            "host": socket.gethostname(),
            "process_id": os.getpid(),
            "version": importlib.metadata.version("pgtick"),
            "allow": sorted(settings.host.allow),
            "max_running": settings.max_running,
            "started_at": self._started_at,
            "running": 0,
            "draining": self._node.is_draining,
            "refusals": {},
            "zone_rules": tzdata.IANA_VERSION,
            "zones": zone_names(),
        }
        asked_at = time.monotonic()
        answer = await control.join(facts, not self._is_member, in_hand)
        if answer is None:
            self._start_afresh()
            raise ControlLost("it was taken for dead, and joins anew")
        self._is_member, self._started_at = True, answer["started_at"]
        self._node.clock.observe(answer["now"], asked_at)
        self._heartbeat.beaten_at = asked_at
        self._workers.cut_short("its claim was lost", is_crash=True, keep=frozenset(answer["kept"]))

    def _start_afresh(self) -> None:
        logger.warning("other nodes took this one for dead, and have taken its runs over")
        self._workers.cut_short("its node was taken for dead", is_crash=True)
        self._id, self._is_member = random.getrandbits(53), False

    async def _watch(self) -> None:
        """Others are about to take this node's runs over, so its programs must not run on."""
        while True:
            overdue = time.monotonic() - self._heartbeat.beaten_at - (SILENT_SECONDS - 1)
            if overdue >= 0:
                self._workers.cut_short("its node lost the database", is_crash=True)
            await asyncio.sleep(max(-overdue, 0.5))

    async def _chores(self) -> None:
        while True:
            await self._chores_due.wait()
            with suppress(ControlLost):
                await do_chores(await self._link.control())
            self._chores_due.clear()
            await asyncio.sleep(0.02)

    # Stopping.

    def _on_signal(self) -> None:
        if self._stopping.is_set():
            self._hurry.set()
        self._stop("it was told to")

    def _on_newer_schema(self) -> None:
        self._stop("the schema is newer than this pgtick: upgrade it")

    def _stop(self, why: str, status: int = 0) -> None:
        if not self._stopping.is_set():
            logger.info("stopping, as %s; %d runs are under way", why, self._workers.running)
            self._status = status
            self._node.is_draining = True
            self._stopping.set()

    async def _drain(self) -> None:
        workers = self._workers
        self._node.is_draining = True
        workers.give_back_waiting()
        self._dispatcher.wake()
        self._heartbeat.wake()
        await first(self._quiet(), self._hurry.wait(), asyncio.sleep(self._settings.grace))
        workers.cut_short("its node was stopped", is_crash=False)
        with suppress(TimeoutError, ControlLost, ControlError):
            async with asyncio.timeout(_PARTING_SECONDS):
                await self._quiet()
                while self._node.outbox:  # the database may be back in time
                    await asyncio.sleep(0.005)
                    await self._quiet()
                await self._link.ask(lambda c: c.dismiss(self._id, None, "its node was stopped"))

    async def _quiet(self) -> None:
        """Until nothing runs, and no turn is under way that could bring more."""
        while True:
            await self._workers.idle.wait()
            if not self._dispatcher.is_in_turn:
                return
            await asyncio.sleep(0.005)


def _is_mistake(error: Exception) -> bool:
    """Whether waiting is unlikely to help a node that has never been connected."""
    if isinstance(error, psycopg.OperationalError):
        return not site.is_passing(error)
    return not isinstance(error, ControlLost | ControlError)
