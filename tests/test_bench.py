"""The benchmarks must not print a rate for work that was not done exactly once."""

import pytest

from bench import jobs, ledger
from bench.__main__ import run
from bench.burst import PgtickBurst
from bench.figures import Figure, at_least, below
from bench.rig import Rig


def burst_of(pg, command):
    pg.sql(ledger.TABLE)
    pg.node()
    jobs.add_burst(pg, 3, command)
    return PgtickBurst(pg)


def test_a_burst_gives_a_rate_only_if_every_run_happened_once(pg):
    burst = burst_of(pg, ledger.INSERT)
    assert burst.rate() > 0
    pg.sql("UPDATE pgtick.job SET command = %s WHERE name = 'burst 3'", [ledger.INSERT % 2])
    with pytest.raises(ledger.Unsound, match="1 of 3 ledger rows are repeats"):
        burst.rate()


def test_a_lost_or_failed_run_is_noticed(pg):
    pg.sql(ledger.TABLE)
    pg.sql(ledger.INSERT % 1)
    with pytest.raises(ledger.Unsound, match="has 1 rows, not 2"):
        ledger.check_once(2, pg)
    pg.node()
    pg.sql("SELECT pgtick.schedule('broken', '@once', 'SELECT 1 / 0')")
    pg.wait("SELECT count(finished_at) FROM pgtick.run")
    with pytest.raises(ledger.Unsound, match="division by zero"):
        ledger.check_history(pg, 1)


def test_a_missed_target_and_an_unsound_scenario_both_count_as_misses():
    def scenario(rig):
        yield Figure("fast", 100, reference=("other", 10), ratio=at_least(10))
        yield Figure("slow", 99, reference=("other", 10), ratio=at_least(10))
        yield Figure("large", 80, limit=below(80))
        yield Figure("for the record", 1)
        raise ledger.Unsound("a run was lost")

    figures = run(scenario, Rig(scale=1, repeats=1))
    assert [figure.met for figure in figures] == [True, False, False, None, False]
