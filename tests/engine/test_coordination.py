"""Jobs that wait for each other: groups, dependencies and triggers."""

import psycopg
import pytest
from engine_kit import GATE, add, close_gate, finish, notes, start, statuses, wait_at_gate, write

MOST_AT_ONCE = """
SELECT max((SELECT count(*) FROM pgtick.run o
            WHERE r.started_at >= o.started_at AND r.started_at < o.finished_at))
FROM pgtick.run r
"""


def test_a_group_caps_runs_over_all_nodes_and_the_longest_due_goes_first(pg):
    pg.sql("INSERT INTO pgtick.concurrency_group (name, max_running) VALUES ('two', 2)")
    gate = close_gate(pg)
    roles = [pg, pg.new_role()] * 6
    command = f"{GATE}; SELECT pg_sleep(0.02)"
    ids = [start(role, add(role, command, concurrency_group="two")) for role in roles]
    pg.sql("UPDATE pgtick.setting SET paused = true")  # until all can be taken in one turn
    pg.node(), pg.node()
    pg.sql("UPDATE pgtick.setting SET paused = false")
    wait_at_gate(pg, 2)
    pg.wait("SELECT count(*) = 2 FROM pgtick.run WHERE status = 'running'")
    assert pg.sql("SELECT id FROM pgtick.run WHERE status = 'running' ORDER BY id") == [
        (ids[0],),
        (ids[1],),
    ]
    gate.close()
    assert {finish(pg, run_id).status for run_id in ids} == {"succeeded"}
    assert pg.one(MOST_AT_ONCE) <= 2


def test_a_job_runs_once_after_all_that_it_depends_on(live):
    top = add(live, write("top"), name="top")
    add(live, write("left"), name="left", depends_on=["top"])
    add(live, f"SELECT pg_sleep(0.2); {write('right')}", name="right", depends_on=["top"])
    add(live, write("bottom"), name="bottom", depends_on=["left", "right"])
    for count in (1, 2):
        start(live, top)
        live.wait("SELECT count(*) = %s FROM ledger WHERE note = 'bottom'", [count])
    written = notes(live)
    assert written[::4] + written[3::4] == ["top", "top", "bottom", "bottom"]
    assert len(written) == 8


def test_a_failure_is_recorded_for_everything_below_it(live):
    top = add(live, "SELECT 1 / 0", name="top")
    add(live, write("middle"), name="middle", depends_on=["top"])
    bottom = add(live, write("bottom"), depends_on=["middle"])
    finish(live, start(live, top))
    assert statuses(live, bottom) == ["skipped"]
    assert 'depends on "top"' in live.one(
        "SELECT message FROM pgtick.run WHERE job_id = %s", [bottom]
    )
    assert notes(live) == []


def test_dependencies_follow_a_rename_and_refuse_cycles_and_loose_ends(pg):
    add(pg, "SELECT 1", name="a")
    add(pg, "SELECT 1", name="b", depends_on=["a"])
    pg.sql("UPDATE pgtick.job SET name = 'first' WHERE name = 'a'")
    assert pg.one("SELECT depends_on FROM pgtick.job WHERE name = 'b'") == ["first"]
    for statement, complaint in [
        ("UPDATE pgtick.job SET depends_on = '{b}' WHERE name = 'first'", "cycle"),
        ("UPDATE pgtick.job SET depends_on = '{nope}' WHERE name = 'b'", '"nope"'),
        ("SELECT pgtick.unschedule('first')", 'job "b" depends on "first"'),
    ]:
        with pytest.raises(psycopg.Error, match=complaint):
            pg.sql(statement)


@pytest.mark.parametrize(
    "option",
    ["timezone => 'Mars/Olympus'", "timeout => '-1 s'", "overlap => 'never'", "retries => -1",
     "calendar => 'nope'", "concurrency_group => 'nope'", "loops => 2"],
)  # fmt: skip
def test_a_bad_value_is_refused_by_name(pg, option):
    with pytest.raises(psycopg.Error, match=option.split()[0]):
        pg.sql(f"SELECT pgtick.schedule('a', '@daily', 'SELECT 1', {option})")


def test_writes_request_a_run_without_blocking_each_other(live):
    live.sql(
        "CREATE TABLE orders (id int); CREATE TRIGGER refresh AFTER INSERT ON orders"
        " FOR EACH ROW EXECUTE FUNCTION pgtick.run_on_change('count')"
    )
    add(live, f"INSERT INTO ledger (note) SELECT count(*) FROM orders; {GATE}", name="count")
    gate = close_gate(live)
    slow, undone = live.connect(), live.connect()
    for connection in (slow, undone):
        connection.execute("INSERT INTO orders VALUES (0)")
    undone.rollback()
    live.sql("INSERT INTO orders SELECT generate_series(1, 100)")
    wait_at_gate(live)
    for _ in range(20):
        live.sql("INSERT INTO orders VALUES (1)")
    live.wait("SELECT NOT EXISTS (SELECT FROM pgtick._request)")
    gate.close()
    live.wait("SELECT true FROM ledger WHERE note = '120'")
    slow.commit()
    live.wait("SELECT true FROM ledger WHERE note = '121'")
    assert notes(live) == ["100", "120", "121"]


def test_a_change_can_be_undone(pg):
    job = add(pg, "SELECT 1", steps=["SELECT 2"], schedule="@daily")
    pg.sql("UPDATE pgtick.job SET schedule = '@hourly'")
    pg.sql("UPDATE pgtick.job SET retries = 2")
    pg.sql("DELETE FROM pgtick.job")
    changes = pg.sql("SELECT id, action, changed_by FROM pgtick.change ORDER BY id")
    assert [row[1:] for row in changes] == [
        (action, pg.owner) for action in ("created", "edited", "edited", "removed")
    ]
    pg.sql("SELECT pgtick.undo(%s), pgtick.undo(%s)", [changes[3][0], changes[1][0]])
    assert pg.sql("SELECT id, schedule, retries FROM pgtick.job") == [(job, "@daily", 2)]
    assert pg.sql("SELECT command FROM pgtick.step") == [("SELECT 2",)]
