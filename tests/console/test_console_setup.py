"""Servers that are not ready, each with its remedy."""

import re

from playwright.sync_api import expect

from support import require_extension


def test_not_connected_then_installing_pgtick(new_server, new_db, visit, page):
    server = new_server()
    db = new_db(server)
    server.stop("fast")
    visit(db)
    expect(page.get_by_role("heading", name="main is not connected")).to_be_visible()
    server.start()
    expect(page.get_by_text("pgtick is not installed")).to_be_visible()
    page.get_by_role("button", name="Install pgtick…").click()
    page.get_by_role("button", name="Install", exact=True).click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert db.one("SELECT count(*) FROM pgtick.job") == 0


def test_loading_and_creating_pg_cron(new_server, new_db, visit, page):
    server = new_server(shared_preload_libraries="pg_stat_statements")
    require_extension(server, "pg_cron")
    db = new_db(server)
    server.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements, auto_explain")
    visit(server.dsn(), scheduler="pg_cron")
    expect(page.get_by_text("pg_cron is not loaded")).to_be_visible()
    page.get_by_label("cron.database_name").select_option(db.name)
    page.get_by_role("button", name="Set both").click()
    expect(page.get_by_text("pg_cron loads at the next restart")).to_be_visible()
    server.restart("fast")
    assert server.sql("SHOW shared_preload_libraries") == [
        ("pg_stat_statements, auto_explain, pg_cron",)
    ]

    visit(db, scheduler="pg_cron")
    page.get_by_role("button", name="Install pg_cron…").click()
    page.get_by_role("button", name="Install", exact=True).click()
    expect(page.locator("dialog [role=alert]")).to_contain_text("ermission denied")

    console = visit(server.dsn(), scheduler="pg_cron", environment="staging")
    page.get_by_role("button", name="Install pg_cron…").click()
    page.get_by_label(f"Type {db.name} to confirm").fill(db.name)
    page.get_by_role("button", name="Install", exact=True).click()
    expect(page.locator(".heading")).to_contain_text(f"in {db.name} · times in GMT")

    job = {"name": "at-start", "schedule": "@reboot", "command": "VACUUM"}
    console.api.post("/api/jobs", params={"confirm": db.name}, json=job).raise_for_status()
    server.restart("fast")
    page.get_by_role("link", name="at-start", exact=True).click()
    expect(page.locator("#recent tbody tr").first).to_contain_text(
        re.compile(r"Succeeded\s+VACUUM")
    )


def test_a_server_without_pg_cron_is_not_told_to_load_it(db, visit, page):
    # The extension's files belong to the machine, so this database's catalog hides them instead.
    db.admin.sql(
        """SET allow_system_table_mods = on;
           CREATE OR REPLACE VIEW pg_catalog.pg_available_extensions AS
           SELECT name, default_version, NULL::text COLLATE "C" AS installed_version, comment
           FROM pg_available_extensions() WHERE name <> 'pg_cron'"""
    )
    console = visit(db.admin)
    expect(page.get_by_text(f"postgresql-{db.server.major}-cron")).to_be_visible()
    refused = console.api.post("/api/setup/pg_cron/settings", json={"database": db.name})
    assert "would not start" in refused.json()["error"]
