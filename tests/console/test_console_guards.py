"""Signing in, and what the console refuses whatever a page does."""

import re

import pytest
from playwright.sync_api import expect

from pgtick.console.routes import pages
from support import run_pgtick, wait_for

CHANGES_NOTHING = ("/api/preview", "/api/sign-in", "/api/sign-out")


def routes(console):
    for path, methods in console.get("/api/openapi.json")["paths"].items():
        for method in methods:
            yield method.upper(), path.replace("{id}", "1")


def test_nothing_shows_without_signing_in(pg, new_console):
    console = new_console(pg)
    console.add("payroll")
    shown = [("GET", route.path.replace("{id}", "1")) for route in pages.router.routes]
    for method, path in [*routes(console), *shown, ("GET", "/api/openapi.json")]:
        if path not in ("/api/sign-in", "/api/sign-out"):
            answer = console.stranger.request(method, path)
            assert answer.status_code == 401, path
            assert not re.search(f"payroll|{pg.name}", answer.text)
    assert console.stranger.get("/docs").status_code == 404


def test_the_link_sets_a_cookie_that_only_our_pages_can_use(pg, new_console):
    console = new_console(pg)
    pause, browser = f"/api/jobs/{console.add('payroll')}/pause", console.stranger
    answer = browser.get(console.link)
    assert answer.headers["location"] == "/"
    assert "HttpOnly" in answer.headers["set-cookie"]
    assert console.token not in answer.headers["set-cookie"]
    assert "default-src 'none'" in browser.get("/").headers["content-security-policy"]

    assert browser.get("/", headers={"Host": "rebound.invalid"}).status_code == 400
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert browser.post(pause, headers=origin).status_code == 403
    assert pg.one("SELECT active FROM pgtick.job")
    assert browser.post(pause, headers={"Origin": console.url}).status_code == 200

    cookies = dict(browser.cookies)
    browser.post("/api/sign-out", headers={"Origin": console.url})
    browser.cookies.update(cookies)
    assert browser.get("/api/jobs").status_code == 401


def test_wrong_tokens_are_slowed(pg, new_console):
    console = new_console(pg)
    assert console.stranger.get("/?token=é").status_code == 401
    wait_for(lambda: console.stranger.get("/?token=wrong").status_code == 429)
    assert console.stranger.get(console.link).status_code == 303


@pytest.mark.parametrize(
    ("marks", "status"),
    [({"read_only": True}, 403), ({"environment": "staging"}, 428)],
)
def test_every_change_is_refused_on_a_marked_server(either, new_console, marks, status):
    console = new_console(either, **marks)
    typed = either.name if status == 403 else "wrong"
    for method, path in routes(console):
        if method != "GET" and path not in CHANGES_NOTHING:
            body = {"database": "postgres"}
            answer = console.api.request(method, path, params={"confirm": typed}, json=body)
            assert answer.status_code == status, path


@pytest.fixture
def team(new_server, new_db):
    """Alice must give her password. Bob is let in without one."""
    pg = new_db(new_server()).install()
    alice, bob = pg.new_role("alice"), pg.new_role("bob")
    for person in (alice, bob):
        person.sql(f"SELECT cron.schedule('of-{person.role}', '0 3 * * *', 'SELECT 1')")
    pg.admin.sql(f"ALTER ROLE {alice.role} PASSWORD 'right'")
    rules = f"host all {alice.role} all scram-sha-256\nhost all all all trust\n"
    pg.server.write("data/pg_hba.conf", rules)
    pg.server.restart("fast")
    return pg, alice.role, bob.role


def test_people_sign_in_as_their_roles(team, console_process, page):
    pg, alice, bob = team
    console = console_process("--sign-in", "role", main={"dsn": pg.admin.dsn})
    page.goto(console.link + "runs")
    for role, password, refusal in [(bob, "any", "without checking"), (alice, "no", "is wrong")]:
        page.get_by_label("Database role").fill(role)
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("form [role=alert]")).to_contain_text(refusal)
    page.get_by_label("Password").fill("right")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("#list tbody th")).to_have_text([f"of-{alice}"])
    assert page.goto(console.link + "jobs/2").status == 404
    page.locator(".menu summary").click()
    page.get_by_role("button", name=f"Sign out {alice}").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_the_consoles_own_login_is_never_lent_and_guesses_are_slowed(team, new_console):
    pg, alice, _ = team
    dsn = f"{pg.server.dsn(pg.name, alice)} password=right"
    client = new_console(dsn, {"sign_in": "role"}).stranger

    def sign_in(role, password):
        client.cookies.clear()
        return client.post("/api/sign-in", json={"role": role, "password": password})

    for role, password in [(alice, ""), (alice, "\0"), ("", "right")]:
        assert sign_in(role, password).status_code == 422
    bearer = {"Authorization": f"Bearer {sign_in(alice, 'right').json()['token']}"}
    answer = client.post("/api/query", json={"sql": "SELECT current_user"}, headers=bearer)
    assert answer.json()["rows"] == [[alice]]

    wait_for(lambda: sign_in(alice, "wrong").headers.get("retry-after") == "4")
    assert sign_in(alice, "right").status_code == 429


def test_several_servers(pg, cron, console_process, page):
    cron.sql("SELECT cron.schedule('old', '0 3 * * *', 'SELECT 1')")
    console = console_process(
        new={"dsn": pg.dsn}, legacy={"dsn": cron.dsn, "environment": "production"}
    )
    page.goto(console.link)
    page.locator(".menu summary").click()
    page.get_by_role("link", name="legacy").click()
    page.get_by_role("link", name="old", exact=True).click()
    expect(page.locator(".top .badge").first).to_have_text("Production")
    assert page.url.endswith("?server=legacy")
    assert console.api.get("/api/jobs?server=other").status_code == 404


@pytest.mark.parametrize(
    ("args", "words"),
    [(["--host", "0.0.0.0"], "--url"), (["--port", "70000"], "--port"), (["--url", "x"], "--url")],
)
def test_bad_flags(args, words):
    result = run_pgtick("console", *args, check=False)
    assert result.returncode == 1
    assert words in result.stderr
