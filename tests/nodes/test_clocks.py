"""Only the database's clock counts, and it may jump."""

import shutil
import subprocess
from datetime import timedelta

import pytest

from support import LocalServer, require_program
from support.ledger import HANG_ONCE, HANGING, add_ticks, await_ticks, ending, note, start


def faketime_env(**more):
    command = [require_program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.check_output(command, text=True).strip()
    return {"LD_PRELOAD": library, "FAKETIME_DONT_FAKE_MONOTONIC": "1"} | more


class ServerWithAClock(LocalServer):
    def __init__(self):
        super().__init__()
        self._offset = 0
        self.jump(0)

    def jump(self, seconds):
        self._offset += seconds
        self.write("new clock", f"{self._offset:+}\n").replace(self.folder / "clock")

    def run(self, program, *args):
        env = faketime_env(FAKETIME_TIMESTAMP_FILE=self.folder / "clock", FAKETIME_NO_CACHE=1)
        settings = [f"{name}={value}" for name, value in env.items()]
        super().run(shutil.which("env"), *settings, self.binaries / program, *args)


@pytest.fixture
def jumpy(own_pg, _servers):
    return own_pg(_servers.enter_context(ServerWithAClock()))


def jump(pg, seconds):
    before = pg.one("SELECT now()")
    pg.server.jump(seconds)
    assert 0 <= (pg.one("SELECT now()") - before).total_seconds() - seconds < 60


def await_new_ticks(pg, jobs):
    """Later rows of the ledger need not have later times."""
    for _ in range(2):
        last = pg.one("SELECT coalesce(max(run_id), 0) FROM ledger")
        query = "SELECT count(DISTINCT job) = %s FROM ledger WHERE run_id > %s AND job ^@ 'tick'"
        pg.wait(query, [jobs, last])
    assert pg.sql("SELECT job, due FROM ledger GROUP BY 1, 2 HAVING count(*) > 1") == []


@pytest.mark.parametrize("offset", ["+600", "-600"])
def test_a_node_whose_own_clock_is_off_behaves_the_same(pg, offset):
    pg.node(env=faketime_env(FAKETIME=offset))
    add_ticks(pg)
    await_ticks(pg)
    await_ticks(pg)
    times = "SELECT started_at - scheduled_at, now() - finished_at FROM pgtick.run"
    for spans in pg.sql(f"{times} WHERE status = 'succeeded'"):
        assert all(timedelta(0) <= span < timedelta(minutes=5) for span in spans)
    assert pg.one("SELECT alive FROM pgtick.node")


def test_jobs_resume_after_each_jump_and_no_node_is_taken_for_dead(jumpy):
    nodes = [jumpy.node(), jumpy.node()]
    add_ticks(jumpy, 3)
    jumpy.sql("SELECT pgtick.schedule('tick every', '@every 1s', %s)", [note()])
    jumpy.sql("SELECT pgtick.schedule('tick after', '@after 1s', %s)", [note()])
    await_new_ticks(jumpy, 5)
    for seconds in (-4, -3600, 400 * 86400, -400 * 86400):
        jump(jumpy, seconds)
        await_new_ticks(jumpy, 5)
    assert not any("dead" in node.log for node in nodes)


def test_a_daily_job_is_not_repeated_when_the_clock_goes_back(jumpy):
    def set_clock(time):
        gap = "SELECT extract(epoch FROM %s::timestamptz - now())::bigint"
        jump(jumpy, jumpy.one(gap, [time]))

    set_clock("2040-01-01 11:00+00")
    jumpy.sql("SELECT pgtick.schedule('daily', '0 12 * * *', %s)", [note()])
    add_ticks(jumpy)
    jumpy.node()
    for time in ("11:59:58", "12:10", "11:59:57", "12:10"):
        await_new_ticks(jumpy, 1)
        set_clock(f"2040-01-01 {time}+00")
    await_new_ticks(jumpy, 1)
    assert jumpy.one("SELECT count(*) FROM ledger WHERE job = 'daily'") == 1


def test_a_clock_that_went_back_while_no_node_ran_holds_nothing_up(jumpy):
    node = jumpy.node("--grace", 0)
    add_ticks(jumpy)
    run = start(jumpy, f"{note()}; {HANG_ONCE}")
    jumpy.wait(HANGING, [1])
    await_new_ticks(jumpy, 1)
    node.stop()
    jump(jumpy, -3600)
    jumpy.node()
    await_new_ticks(jumpy, 1)
    assert ending(jumpy, run) == ("succeeded", 2, 1)


def test_a_run_that_a_node_had_in_hand_does_not_wait_for_the_clock(jumpy):
    node = jumpy.node("--grace", 0)
    start(jumpy, HANG_ONCE, "first")
    jumpy.wait(HANGING, [1])
    run = start(jumpy, note(), exclusive=True)
    jumpy.wait("SELECT state = 'taken' FROM pgtick._flight WHERE id = %s", [run])
    jump(jumpy, -3600)
    jumpy.wait("SELECT clock_setbacks FROM pgtick._site")
    node.stop()
    jumpy.node()
    assert ending(jumpy, run, timeout=20) == ("succeeded", 1, 1)


def test_next_times_are_worked_out_again_under_new_zone_rules(pg):
    pg.sql("SELECT pgtick.schedule('yearly', '@yearly', 'SELECT', timezone => 'Europe/Oslo')")
    node = pg.node()
    right = pg.wait("SELECT next_run_at FROM pgtick.job_status")
    node.stop()
    pg.sql("UPDATE pgtick._site SET zone_rules = '2001a'")
    pg.sql("UPDATE pgtick._plan SET next_at = next_at + '1 hour'")
    pg.node()
    pg.wait("SELECT next_run_at = %s FROM pgtick.job_status", [right])
