"""One attempt at a run: what it has done so far, its sessions, and how it is stopped."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from pgtick.engine.fence import settle
from pgtick.engine.run import CutShort, Failure, Json, Login, Run
from pgtick.engine.services import Services
from pgtick.steps import sql
from pgtick.steps.result import SHOWN_CHARACTERS
from pgtick.steps.session import Session, SessionLost, SqlError

T = TypeVar("T")


class Transaction:
    """Work that counts only once it has committed."""

    __slots__ = ("done", "records", "session", "xid")

    def __init__(self, session: Session) -> None:
        self.session = session
        self.xid = ""
        self.done: Json = {}
        self.records: list[Json] = []


class Attempt:
    """`progress` is what is known to be done, and is stored with every fence. Its keys:

    done      for each step's key: true, or how far its separate executions have got
    end       the run's outcome, once nothing is left to do
    failed    the outcome of a run that has only its on_error left to do
    ignored   the error of a step that ignores errors
    failures, crashes, calls, rows, began
    """

    def __init__(self, run: Run, node: Services) -> None:
        self.run = run
        self.node = node
        self.progress: Json = run.details.get("progress") or {}
        self.carry: Json = run.details.get("carry") or {}
        self.carry_is_new = False
        self.started: float = run.details.get("started") or node.clock.now()
        self.pid: int | None = None
        self.notices = ""
        self.records: list[Json] = []  # of step executions, not yet stored
        self.sessions: list[Session] = []
        self.informed: tuple[Session, ...] = ()  # those that keep `facts` from a loop's last call
        self.transaction: Transaction | None = None  # the one that its atomic steps share
        self.is_marked = bool(run.details.get("orphan"))  # a start mark would wipe its fence
        self.is_connecting = False
        self.is_committed = False  # `progress` rests on the last fence's commit
        self.in_doubt = False  # a commit, or work that cannot be undone, is under way
        self.cancel_reason: str | None = None
        self.stop: Exception | None = None
        self.timer: asyncio.TimerHandle | None = None
        self.nudge: str | None = None
        self.on_nudge: Callable[[], object] | None = None
        self._stopper: Callable[[], object] | None = None
        self.start_mark: asyncio.Future[bool] | None = None

    # Stopping. No exception is thrown in from outside: each wait is ended, and then checks.

    def interrupt(self, stop: Exception) -> None:
        if self.stop is None or (isinstance(self.stop, Failure) and not self.stop.is_final):
            self.stop = stop
        if self._stopper:
            self._stopper()
        for session in self.sessions:
            if session.wire.pending is None:
                continue
            if isinstance(stop, CutShort):
                session.close()  # atomic work is rolled back; any other is left to finish
            else:
                session.stop()

    @property
    def is_cancelled(self) -> bool:
        return self.cancel_reason is not None

    def cancel(self, reason: str) -> None:
        if not self.is_cancelled:
            self.cancel_reason = reason
            self.interrupt(Failure(reason, status="cancelled"))

    def check(self) -> None:
        if (stop := self.stop) is not None:
            if isinstance(stop, Failure) and not stop.is_final:
                self.stop = None  # it concerned one step
            raise stop

    def limit(self, seconds: float | None) -> None:
        """Give the attempt this long from now."""
        if self.timer:
            self.timer.cancel()
        self.timer = self.time_out(seconds, "the job's", is_final=True) if seconds else None

    def time_out(self, seconds: float, whose: str, is_final: bool) -> asyncio.TimerHandle:
        message = f"timed out: {whose} timeout is {seconds:g} s"
        failure = Failure(message, sqlstate="57014", is_final=is_final)
        return asyncio.get_running_loop().call_later(seconds, self.interrupt, failure)

    async def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that can be cancelled."""
        task = asyncio.ensure_future(work)
        self._stopper = task.cancel
        if self.stop:
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            self._stopper = None
        if task.cancelled():
            self.check()
        return task.result()

    # Sessions.

    async def session(self, login: Login) -> Session:
        pool = self.node.pool
        session = None if self.run.policy.fresh_session else pool.take(login)
        if session is None:
            self.is_connecting = True
            try:
                session = await self.wait(pool.open(login))
            finally:
                self.is_connecting = False
            session.is_spent = self.run.policy.fresh_session
            self.node.peers.note_login(login)
        self.sessions.append(session)
        self.pid = self.pid or session.pid
        return session

    async def release(self, session: Session) -> None:
        self.sessions.remove(session)
        self.note(session)
        if not (session.is_clean or session.is_spent or session.wire.closed):
            await session.reset()
        self.node.pool.put(session)

    def note(self, session: Session) -> None:
        if session.notices and len(self.notices) < SHOWN_CHARACTERS:
            self.notices += session.take_notices()

    def facts(self) -> dict[str, bytes]:
        run = self.run
        return {
            "pgtick.run_id": b"%d" % run.id,
            "pgtick.job_name": (run.job_name or "").encode(),
            "pgtick.scheduled_at": run.scheduled_at.encode(),
            "pgtick.attempt": b"%d" % run.attempt,
        }

    def roll_back(self) -> None:
        if transaction := self.transaction:
            self.transaction = None
            self.drop(transaction)

    def drop(self, transaction: Transaction) -> None:
        """A session that has met a failure is not used again, so closing it is the rollback."""
        transaction.session.close()
        self.keep_records(transaction.records, undone=True)

    def keep_records(self, records: list[Json], undone: bool) -> None:
        for record in records:
            if undone and record["kind"] == "sql" and record["status"] == "succeeded":
                record["status"] = "rolled_back"
        self.records += records

    # The fence.

    def mark_start(self) -> None:
        """Lets people see that it runs. Short runs are over before that is worth a write."""
        self.is_marked = True
        self.start_mark = self.node.fence.store(self._mark(self.pid, None, None))

    async def start_mark_stored(self) -> None:
        """Else the two control sessions could deadlock over this run's row and another's."""
        if self.start_mark and not self.start_mark.done() and self.node.link.current:
            await asyncio.wait([self.start_mark], timeout=1)
        if self.start_mark:
            settle(self.start_mark, False)  # so that it is not written after a reconnection

    async def fence(
        self, pending: Json | None, session: Session | None = None, xid: str | None = None
    ) -> None:
        """Store the progress, and what is about to happen. Raises unless it may happen."""
        self.check()
        self.is_marked = True
        mark = self._mark(self.pid, xid, pending)
        if session:
            mark["pid"], mark["session"] = session.pid, session.name
        if self.records:
            mark["steps"] = self.records
        if self.carry_is_new and not (pending and "end" in pending):
            mark["carry"] = self.carry
        if "failed" in self.progress:
            mark["handler"] = True
        # A commit makes its fence durable with it. Other work must wait for that.
        future = self.node.fence.store(mark, durable=xid is None and pending is not None)
        self._stopper = lambda: settle(future, False)
        accepted = await future
        self._stopper = None
        if accepted:
            self.records, self.carry_is_new, self.is_committed = [], False, False
        self.check()
        if not accepted:
            raise FenceRefused

    async def commit(self, transaction: Transaction, progress: Json, reset: bool) -> None:
        """Commit exactly once. `progress` is what holds if the transaction commits."""
        session = transaction.session
        pending = progress | {"steps": transaction.records} if transaction.records else progress
        await self.fence(pending, session, transaction.xid)
        self.in_doubt = True
        try:
            await sql.commit(session, reset)
        except SqlError:
            self.in_doubt = False
            raise
        except SessionLost:
            transaction.records = []  # the fence has them, for whoever finds out
            raise
        self.in_doubt, self.is_committed = False, True
        self.progress = progress
        self.records += transaction.records

    def _mark(self, pid: int | None, xid: str | None, pending: Json | None) -> Json:
        run = self.run
        return {
            "id": run.id,
            "ticket": run.ticket,
            "pid": pid,
            "started": self.started,
            "xid": xid,
            "pending": pending,
            "progress": self.progress or None,
        }


class FenceRefused(Exception):
    """The run was cancelled or taken over, or its backend is gone."""
