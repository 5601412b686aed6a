"""Making the jobs named `burst ...` due at one instant, and timing them to the last one's end."""

import itertools
import math
import time
from contextlib import nullcontext

from bench import jobs, ledger
from bench.meters import timed
from bench.rig import poll, sleep_until

_OURS = "jobname LIKE 'burst %%'"


class Burst:
    """`ledgers` are the databases that the jobs write to, and `writes` the rows that each adds."""

    def __init__(self, db, ledgers=None, writes=1):
        self.db = db.admin
        self.ledgers = ledgers or [db]
        self.writes = writes
        self.count = self.db.one(f"SELECT count(*) FROM cron.job WHERE {_OURS}", [])

    def rate(self, meter=nullcontext, status="succeeded"):
        """Runs a second, if each happened once. The context `meter()` spans just the burst."""
        self.start_afresh()
        self.arm()
        runs = f"FROM cron.job_run_details WHERE runid > {self._last_run}"
        with meter():
            self.release()
            poll(self.db, f"SELECT count(end_time) >= {self.count} {runs}")
        ledger.check_history(self.db, self.count, self._last_run, status)
        ledger.check_once(self.count * self.writes, *self.ledgers)
        [(first, last)] = self.db.sql(f"SELECT min(start_time), max(end_time) {runs}")
        return self.count / (last.timestamp() - (self.due or first.timestamp()))

    def start_afresh(self):
        for db in self.ledgers:
            db.sql("TRUNCATE ledger")
        self._last_run = self.db.one("SELECT coalesce(max(runid), 0) FROM cron.job_run_details")

    def reschedule(self, schedule):
        self.db.sql(f"UPDATE cron.job SET schedule = %s WHERE {_OURS}", [schedule])

    def release(self):
        sleep_until(self.due + 0.25)


class PgtickBurst(Burst):
    """The jobs stay ordinary recurring ones: they get an interval whose grid has that instant."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._notice = 2 + 2 * timed(self._plan, time.time() + 500)

    def arm(self):
        self._plan(time.time() + self._notice)
        # A false start: the node is still planning, or has had no time to open its sessions.
        while time.time() > self.due - 1:
            sleep_until(self.due + 1)
            jobs.wait_until_idle(self.db)
            self.start_afresh()
            self._notice *= 2
            self._plan(time.time() + self._notice)
        sleep_until(self.due - 0.05)

    def _plan(self, earliest):
        self.due, period = next(
            (instant, period)
            for instant in itertools.count(math.ceil(earliest))
            for period in range(3600, 200_000)
            if instant % period == 0
        )
        self.reschedule(f"{period} seconds")
        jobs.wait_in_force(self.db, "burst ")


class MinuteBurst(Burst):
    """pg_cron, at the next whole minute."""

    def arm(self):
        self.due = math.ceil((time.time() + 2 + self.count / 5000) / 60) * 60
        self.reschedule(time.strftime("%M %H * * *", time.gmtime(self.due)))
        sleep_until(self.due - 0.05)


class RebootBurst(Burst):
    """pg_cron without the wait for a minute: `@reboot` jobs are all due as the server starts.

    That instant is not on record, so the time counts from the first run's start, which is later.
    """

    due = None

    def arm(self):
        self.reschedule("@reboot")

    def release(self):
        self.db.server.restart()
