"""A steady load: jobs that are due every second for a set time."""

import math
import time

from bench import jobs, ledger
from bench.meters import timed
from bench.rig import poll, sleep_until


class SteadyLoad:
    """Starts at `start`, a few seconds from now. `options` are more columns of `pgtick.job`."""

    def __init__(self, db, count, seconds, **options):
        self.db, self.count, self.seconds = db, count, seconds
        db.sql(
            "SELECT count(pgtick.schedule('steady ' || n, %s, format(%s, n)))"
            " FROM generate_series(1, %s) n",
            [jobs.NEVER, ledger.INSERT_DUE, count],
        )
        rehearsal = timed(self._plan, time.time() + 3600, options)
        self._plan(time.time() + 2 + 2 * rehearsal, options)
        ledger.require(time.time() < self.start, "the jobs came into force after their due time")

    def _plan(self, earliest, options):
        self.start = math.ceil(earliest)
        self.db.sql(
            "UPDATE pgtick.job SET schedule = '1 second',"
            " starts_at = to_timestamp(%s), ends_at = to_timestamp(%s)"
            f"{''.join(f', {name} = %s' for name in options)} WHERE name ^@ 'steady '",
            [self.start - 0.5, self.start + self.seconds - 0.5, *options.values()],
        )
        jobs.wait_in_force(self.db, "steady ")

    def wait_until(self, second):
        sleep_until(self.start + second)

    def finish(self, is_pruned=False):
        """Wait for the last run, and give the number of due times that did not run."""
        self.wait_until(self.seconds)
        busy = "name ^@ 'steady ' AND (next_run_at IS NOT NULL OR running + queued > 0)"
        poll(self.db, f"SELECT NOT EXISTS (SELECT FROM pgtick.job_status WHERE {busy})", every=1)
        done, due = ledger.count_distinct(self.db), self.count * self.seconds
        ledger.require(done <= due, f"{done:,} runs for {due:,} due times")
        if not is_pruned:
            ledger.check_history(self.db, done)
            recorded = self.db.one("SELECT sum(coalesce(due_count, 1)) FROM pgtick.run")
            ledger.require(recorded == due, f"{recorded:,} of {due:,} due times are on record")
        return due - done

    def lateness(self, first, last, fraction=0.5):
        """Milliseconds from due to insert, over the runs due between two seconds of the load."""
        late = self.db.one(
            "SELECT percentile_cont(%s) WITHIN GROUP (ORDER BY at - due) FROM ledger"
            " WHERE due >= to_timestamp(%s) AND due < to_timestamp(%s)",
            [fraction, self.start + first, self.start + last],
        )
        ledger.require(late is not None, f"nothing ran from second {first} to {last}")
        return late.total_seconds() * 1000
