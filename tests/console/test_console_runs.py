"""What only pgtick has, in a browser, with a real node."""

import re

from playwright.sync_api import expect


def test_run_now_cancel_and_retry(pg, visit, page):
    pg.sql("CREATE TABLE naps AS SELECT 600 AS seconds")
    console = visit(pg)
    console.add("nap", None, "SELECT 'slept', pg_sleep(seconds) FROM naps")
    expect(page.locator("#banners")).to_contain_text("No node is running")
    node = pg.node()
    expect(page.locator("#banners")).to_be_hidden()

    page.get_by_role("button", name="Run nap now").click()
    expect(page.locator("#result")).to_have_text("Running")
    page.get_by_role("button", name="Cancel run").click()
    expect(page.locator("#result")).to_have_text("Cancelled")
    pg.sql("UPDATE naps SET seconds = 0")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#recent .status")).to_have_text(["Succeeded", "Cancelled"])
    expect(page.locator("#durations a rect")).to_have_count(2)
    page.locator("#recent tbody a").first.click()
    expect(page.locator("section", has_text="Output")).to_contain_text("slept")

    page.get_by_role("link", name="Nodes").click()
    expect(page.locator("tr", has_text=node.name)).to_contain_text("Live")


def test_backfill_and_retrying_a_due_time(pg, visit, page):
    console = visit(pg)
    steps = [{"name": "first", "command": "SELECT 1"}, {"name": "bad", "command": "SELECT 1/0"}]
    job = console.add("daily", command=None, steps=steps, retries=1, retry_delay="1 ms")
    pg.node()
    page.goto(f"{console.url}/jobs/{job}")
    page.get_by_role("button", name="Backfill…").click()
    page.get_by_label("From").fill("2999-01-01T00:00")
    page.get_by_label("To", exact=True).fill("2020-01-03T00:00")
    page.get_by_role("button", name="Start backfill").click()
    expect(page.locator("#backfill [role=alert]")).to_contain_text("range in the past")
    page.get_by_label("From").fill("2020-01-01T00:00")
    page.get_by_role("button", name="Start backfill").click()
    expect(page.locator("#backfills")).to_contain_text("0 of 2 succeeded, 2 failed")

    page.locator("#recent tbody a").first.click()
    expect(page.locator("section", has_text="Earlier attempts")).to_contain_text("division by zero")
    expect(page.locator("section", has_text="Steps").locator("h3").last).to_have_text("bad")
    pg.sql("UPDATE pgtick.step SET command = 'SELECT 2'")
    page.get_by_role("button", name="Retry").click()
    due = pg.wait("SELECT scheduled_at FROM pgtick.run WHERE status = 'succeeded'")
    assert due.timestamp() == 1577934000  # 2020-01-02 03:00 UTC


def test_a_batch_loops_progress(pg, visit, page):
    console = visit(pg)
    job = console.add("loop", None, "SELECT 1", repeat="until_no_rows", repeat_pause="50 ms")
    pg.node()
    page.goto(f"{console.url}/jobs/{job}")
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#run .facts")).to_contain_text(re.compile(r"\d+ calls · \d+ rows"))


def test_the_change_log_undoes_edits_and_removals(pg, visit, page):
    pg.sql("SELECT cron.schedule('purge', '0 3 * * *', 'SELECT 1')")
    pg.sql("UPDATE pgtick.job SET schedule = '0 4 * * *'")
    pg.sql("DELETE FROM pgtick.job")
    visit(pg, "/changes")
    expect(page.locator("article .badge")).to_have_text(["Removed", "Edited", "Created"])
    expect(page.locator("#change-2 dd")).to_have_text("0 3 * * * → 0 4 * * *")
    for change, schedule in ((3, "0 4 * * *"), (2, "0 3 * * *")):
        page.locator(f"#change-{change}").get_by_role("button", name="Undo…").click()
        page.get_by_role("button", name="Undo", exact=True).click()
        expect(page.locator("#ask")).to_be_hidden()
        assert pg.one("SELECT schedule FROM pgtick.job") == schedule


def test_dependencies_are_drawn_left_to_right(pg, visit, page):
    console = visit(pg)
    for name, parents in {
        "a": [],
        "b": ["a"],
        "c": ["a", "b"],
        "x": [],
        "y": ["x"],
        "z": [],
    }.items():
        console.add(name, None, depends_on=parents)
    page.get_by_role("link", name="Dependencies").click()
    expect(page.locator(".graph .name")).to_have_text(["a", "b", "c", "x", "y"])
    expect(page.locator(".graph .edge")).to_have_count(4)
    near = console.get("/api/dependencies", job=2)["jobs"]
    assert [(each["job"]["name"], each["column"]) for each in near] == [
        ("a", 0),
        ("b", 1),
        ("c", 2),
    ]
