"""The job form, in a browser."""

import re

from playwright.sync_api import expect

AWKWARD = "SELECT 'it''s', E'\\\\', $$a$$, $q1$b$q1$, '%s :x'; -- $"


def save(page, name="Save"):
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_url(re.compile(r"/jobs/\d+$"))


def test_the_builder_writes_schedules_and_reopens_on_them(either, visit, page):
    visit(either, "/jobs/new")
    written, words = page.locator("#written"), page.locator("#words")
    expect(words).to_have_text("Every day at 03:00")
    expect(page.locator("#next")).to_have_text(re.compile(r"Next: (.+03:00.*){3} \((UTC|GMT)\)"))
    expect(page.get_by_role("button", name="Save", exact=True)).to_be_disabled()

    for choice, schedule in [
        ("Minutes", "*/15 * * * *"),
        ("Hourly", "0 * * * *"),
        ("Monthly", "0 3 1 * *"),
        ("Weekly", "0 3 * * 1"),
    ]:
        page.get_by_role("radio", name=choice).check()
        expect(written).to_have_text(schedule)
    page.get_by_label("Thu").check()
    page.get_by_label("Hour", exact=True).fill("99")
    expect(page.get_by_label("Hour", exact=True)).to_have_value("23")
    page.get_by_role("radio", name="Cron").check()
    expect(page.get_by_label("Schedule text")).to_have_value("0 23 * * 1,4")
    page.get_by_label("Schedule text").fill("75 23 * * 1,4")
    expect(words).to_contain_text(re.compile("minute field, 75"))

    page.get_by_role("radio", name="Weekly").check()
    page.locator("#job-name").fill("report")
    page.locator("#job-command").fill(AWKWARD)
    save(page)
    assert either.sql(
        "SELECT jobname::text, schedule, command, database, active FROM cron.job"
    ) == [("report", "0 23 * * 1,4", AWKWARD, either.name, True)]
    page.get_by_role("link", name="Edit").click()
    expect(page.get_by_role("radio", name="Weekly")).to_be_checked()
    expect(page.get_by_label("Thu")).to_be_checked()


def test_the_sql_can_be_copied_saved_and_run_in_the_query_page(either, visit, page):
    visit(either, "/jobs/new")
    page.locator("#job-name").fill("report")
    page.locator("#job-command").fill(AWKWARD)
    expect(page.locator("#sql")).to_contain_text(AWKWARD)
    sql = page.locator("#sql").text_content()

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == sql
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as a file").click()
    assert download.value.suggested_filename == "report.sql"
    assert download.value.path().read_text() == sql + "\n"

    page.get_by_role("button", name="Open in the query page").click()
    expect(page.get_by_label("SQL")).to_have_value(sql)
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#answer h2")).to_have_text("SELECT 1")
    assert either.sql("SELECT jobname::text, command FROM cron.job") == [("report", AWKWARD)]


def test_renaming_and_replacing(either, visit, page):
    first = either.one("SELECT cron.schedule('first', '0 3 * * *', E'SELECT 1\\r\\n')")
    either.sql("SELECT cron.schedule('second', '0 3 * * *', 'SELECT 2')")
    console = visit(either, f"/jobs/{first}/edit")
    page.locator("#job-name").fill("second")
    expect(page.locator("#sql")).to_contain_text("has this name already")
    page.locator("#job-name").fill("renamed")
    console.api.post(f"/api/jobs/{first}/pause").raise_for_status()
    save(page)
    job = f"SELECT jobname::text, command, active FROM cron.job WHERE jobid = {first}"
    assert either.sql(job) == [("renamed", "SELECT 1\r\n", False)]

    page.goto(f"{console.url}/jobs/new")
    page.locator("#job-name").fill("renamed")
    page.locator("#job-command").fill("SELECT 3")
    expect(page.locator("#replaces")).to_contain_text("Saving replaces it")
    save(page, "Replace job")
    assert either.sql(job) == [("renamed", "SELECT 3", True)]


def test_a_refusal_keeps_what_was_typed(either, visit, page):
    visit(either, "/jobs/new", read_only=True)
    page.locator("#job-name").fill("report")
    page.locator("#job-command").fill("SELECT 1")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#job-form [role=alert]")).to_contain_text("read-only")
    expect(page.locator("#job-command")).to_have_value("SELECT 1")
    assert either.one("SELECT count(*) FROM cron.job") == 0


def test_policies_and_steps(pg, visit, page):
    visit(pg, "/jobs/new")
    page.locator("#job-name").fill("chain")
    page.locator("summary", has_text="Failure").click()
    page.locator("#job-timeout").fill("soon")
    expect(page.locator("#sql")).to_contain_text("timeout: invalid input")
    page.locator("#job-timeout").fill("90 s")
    page.locator("#job-retries").fill("3")
    page.locator("summary", has_text="time zone").click()
    page.locator("#job-timezone").fill("Asia/Tokyo")
    expect(page.locator("#next")).to_contain_text("03:00 (Asia/Tokyo)")
    page.locator("summary", has_text="Steps").click()
    steps = page.locator(".step")
    for command in ("SELECT 1", "SELECT $1", "SELECT 3"):
        page.get_by_role("button", name="Add a step").click()
        steps.last.get_by_label("Command").fill(command)
    steps.nth(1).get_by_label("Parameters").fill("[12345678901234567890]")
    save(page)
    assert pg.sql("SELECT timeout::text, retries, timezone FROM pgtick.job") == [
        ("00:01:30", 3, "Asia/Tokyo")
    ]
    query = "SELECT id, command, parameters FROM pgtick.step ORDER BY position"
    one, two, _ = pg.sql(query)
    assert two[1:] == ("SELECT $1", [12345678901234567890])

    page.get_by_role("link", name="Edit").click()
    expect(page.locator("#job-timeout")).to_have_value("1 min 30 s")
    steps.last.get_by_role("button", name="Remove").click()
    steps.last.get_by_role("button", name="Move up").click()
    page.locator("#job-form > div > .card > details > summary", has_text="Failure").last.click()
    page.locator("#job-timeout").fill("")
    save(page)
    assert pg.sql(query) == [two, one]
    assert pg.sql("SELECT timeout, retries FROM pgtick.job") == [(None, 3)]


def test_a_steps_password_is_hidden_and_stays_with_its_host(pg, visit, page):
    console = visit(pg)
    step = {"command": "SELECT 1", "connection": "host=a.invalid password=hunter2"}
    job = console.add("remote", steps=[step])
    page.goto(f"{console.url}/jobs/{job}/edit")
    page.locator("summary", has_text="Where").click()
    connection = page.get_by_label("Connection")
    expect(connection).to_have_value("host=a.invalid password=********")
    connection.fill("host=b.invalid password=********")
    expect(page.locator("#sql")).to_contain_text("another host")
    connection.fill("host=a.invalid dbname=x password=********")
    expect(page.locator("#sql")).to_contain_text("dbname=x password=********")
    page.get_by_role("button", name="Open in the query page").click()
    expect(page.locator("#job-form [role=alert]")).to_contain_text("as a password")
    save(page)
    assert pg.one("SELECT connection FROM pgtick.step").endswith("dbname=x password=hunter2")
    for path in (f"/jobs/{job}", f"/jobs/{job}/edit", f"/api/jobs/{job}", "/changes"):
        assert "hunter2" not in console.api.get(path).text


def test_saving_steps_keeps_one_that_another_has_added(pg, visit, page):
    console = visit(pg)
    job = console.add("chain", steps=[{"command": "SELECT 1"}])
    page.goto(f"{console.url}/jobs/{job}/edit")
    page.locator(".step").get_by_label("Command").fill("SELECT 2")
    expect(page.locator("#sql")).to_contain_text("SELECT 2")
    pg.sql(f"INSERT INTO pgtick.step (job_id, command) VALUES ({job}, 'theirs')")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#job-form [role=alert]")).to_contain_text("removed a step meanwhile")
    assert pg.sql("SELECT command FROM pgtick.step ORDER BY id") == [("SELECT 1",), ("theirs",)]
