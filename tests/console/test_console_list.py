"""The list and a job's page, in a browser, on both kinds of server."""

import re

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>'\"&"


def names(page):
    return page.locator("#list tbody th a")


def test_the_list_shows_filters_and_finds_jobs(either, visit, page):
    visit(either)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    expect(page.locator(".heading")).to_contain_text(re.compile(f"in {either.name} · times in"))

    either.sql("SELECT cron.schedule('vacuum', '0 3 * * *', 'VACUUM')")
    either.sql("SELECT cron.schedule('purge', '0 8 * * 1-5', 'DELETE FROM sessions')")
    unnamed = either.one("SELECT cron.schedule('30 * * * *', 'SELECT 1')")
    expect(names(page)).to_have_text(["purge", "vacuum", f"job {unnamed}"])  # with no reload
    row = page.locator("tr", has_text="purge")
    for text in ("0 8 * * 1-5", "weekdays at 08:00", either.name, "DELETE FROM sessions", "Never"):
        expect(row).to_contain_text(text)

    row.get_by_role("checkbox").click()
    expect(row).to_contain_text("Paused")
    assert either.sql("SELECT jobname::text FROM cron.job WHERE NOT active") == [("purge",)]
    page.get_by_role("link", name="Paused 1").click()
    expect(names(page)).to_have_text(["purge"])
    row.get_by_role("checkbox").click()
    expect(page.get_by_text("No job is paused")).to_be_visible()

    page.get_by_role("link", name="All 3").click()
    page.get_by_role("searchbox").fill("SESSIONS")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["purge"])
    row.locator(".database").dblclick()
    expect(page.get_by_role("heading", name="Edit job")).to_be_visible()


def test_unscheduling_takes_two_steps(either, visit, page):
    job = either.one("SELECT cron.schedule('purge', '0 3 * * *', 'SELECT 1')")
    visit(either, f"/jobs/{job}/edit")
    page.get_by_role("button", name="Unschedule…").click()
    page.keyboard.press("Escape")
    assert either.one("SELECT count(*) FROM cron.job") == 1
    page.get_by_role("button", name="Unschedule…").click()
    page.get_by_role("button", name="Unschedule purge").click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert either.one("SELECT count(*) FROM cron.job") == 0


def test_production_asks_for_the_databases_name(either, visit, page):
    job = either.one("SELECT cron.schedule('purge', '0 3 * * *', 'SELECT 1')")
    console = visit(either, environment="production")
    page.get_by_role("checkbox", name="purge is active").click()
    pause = page.get_by_role("button", name="Pause", exact=True)
    page.get_by_label(f"Type {either.name} to confirm").fill("wrong")
    expect(pause).to_be_disabled()
    page.get_by_label(f"Type {either.name} to confirm").fill(either.name)
    pause.click()
    expect(page.get_by_role("checkbox", name="purge is active")).not_to_be_checked()

    page.goto(f"{console.url}/jobs/{job}/edit")
    page.get_by_role("checkbox", name="Active", exact=True).check()
    expect(page.locator("#sql")).to_contain_text("true")
    expect(page.get_by_role("button", name="Save", exact=True)).to_be_disabled()
    page.locator("#job-confirm").fill(either.name)
    page.get_by_role("button", name="Save", exact=True).click()
    either.wait("SELECT active FROM cron.job")


def test_a_refusal_from_the_list_shows_above_it(cron, visit, page):
    alice = cron.new_role()
    alice.sql("SELECT cron.schedule('mine', '0 3 * * *', 'SELECT 1')")
    cron.sql("SELECT cron.schedule('theirs', '0 3 * * *', 'SELECT 1')")
    visit(alice)
    expect(names(page)).to_have_text(["mine"])
    page.get_by_role("checkbox", name="mine is active").click()
    expect(page.locator("#notice")).to_contain_text("ermission denied for function alter_job")
    expect(page.get_by_role("checkbox", name="mine is active")).to_be_checked()


def test_pg_crons_runs_and_what_it_cannot_do(cron, visit, page):
    job = cron.one("SELECT cron.schedule('purge', '0 3 1 1 *', 'SELECT 1')")
    cron.sql("SELECT cron.schedule('misread', '0 9 * * MON-SUN', 'SELECT 1')")
    cron.sql(
        """INSERT INTO cron.job_run_details (jobid, status, return_message, start_time, end_time)
           VALUES (%(job)s, 'succeeded', 'DELETE 12', '2020-11-01 04:00Z', '2020-11-01 04:06:12Z'),
                  (%(job)s, 'failed', %(error)s, now(), now())""",
        {"job": job, "error": MARKUP},
    )
    console = visit(cron)
    misread = page.locator("tr", has_text="misread")
    expect(misread).to_contain_text("runs backwards")
    expect(misread.locator(".next")).to_have_text("")
    expect(page.locator("tr", has_text="purge").locator(".next")).to_contain_text("03:00")
    expect(page.get_by_role("navigation", name="Main").get_by_role("link")).to_have_text(
        ["Jobs", "Runs", "Timeline", "Query"]
    )

    page.get_by_role("link", name="Failed 1").click()
    page.get_by_role("link", name="purge", exact=True).click()
    expect(page.locator("#recent tbody tr").last.locator("td")).to_have_text(
        ["Nov 1 2020, 04:00:00", "6 min 12 s", "Succeeded", "DELETE 12"]
    )
    expect(page.get_by_role("button", name="Run now")).to_have_count(0)
    assert console.api.post(f"/api/jobs/{job}/run").status_code == 404
    page.locator("#recent tbody a").first.click()
    expect(page.locator("pre.bad")).to_have_text(MARKUP)


def test_text_stays_text_and_every_page_fits_a_phone(either, visit, page):
    console = visit(either)
    job = console.add(MARKUP, command=f"</textarea>{MARKUP}" + "x" * 300)
    paths = ["/", f"/jobs/{job}", f"/jobs/{job}/edit", "/runs", "/timeline", f"/query?job={job}"]
    if console.get("/api/status")["scheduler"] == "pgtick":
        console.add("next", None, depends_on=[MARKUP], steps=[{"name": MARKUP, "command": MARKUP}])
        run = console.api.post(f"/api/jobs/{job}/run").json()["id"]
        paths += [f"/runs/{run}", f"/jobs/{job + 1}/edit", "/dependencies", "/changes", "/nodes"]
    page.set_viewport_size({"width": 360, "height": 700})
    for path in paths:
        assert page.goto(console.url + path).status == 200
        assert page.locator("main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        unlabelled = page.locator(
            "input:not([type=hidden]), select, textarea, button"
        ).evaluate_all(
            """all => all.filter(e => !(e.labels.length || e.ariaLabel || e.textContent.trim()))
                         .filter(e => !e.closest('#ask')).map(e => e.outerHTML)"""
        )
        assert unlabelled == [], path


def test_keyboard_and_theme(pg, visit, page):
    console = visit(pg)
    console.add("purge")
    box = page.get_by_role("checkbox", name="purge is active")
    box.focus()
    page.keyboard.press("Space")
    expect(box).not_to_be_checked()
    console.add("above")
    expect(names(page)).to_have_text(["above", "purge"])
    expect(box).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.get_by_role("button", name="Switch between light and dark").click()
    page.keyboard.press("n")
    expect(page.get_by_role("heading", name="New job")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
