"""Alerts from real nodes to real mail and web servers."""

import socket
import threading

import psutil

from support import wait_for
from support.http import Reply


def fail(pg, name, alerts=None):
    pg.sql("SELECT pgtick.schedule(%s, NULL, 'SELECT 1/0', alerts => %s::text[])", [name, alerts])
    pg.sql("SELECT pgtick.run_now(%s)", [name])


def received(web, path="/"):
    return [
        (alert["kind"], alert["job_name"])
        for request in list(web.requests)
        if request.path == path
        for alert in request.json()["alerts"]
    ]


def wait_until_sent(pg, count):
    pg.wait("SELECT count(*) = %s FROM pgtick.alert_delivery WHERE status = 'sent'", [count])


def test_an_incident_reaches_each_channel_once_whatever_the_nodes_have(pg, web, smtp, channels):
    hook, mail = {"webhook": web.url}, {"url": smtp.url + "&format=html"}
    pg.node()
    pg.node(env=channels(hook=hook))
    pg.node(env=channels(hook=hook, mail=mail))
    pg.wait("SELECT count(*) = 2 FROM pgtick.alert_channel")
    fail(pg, "<b>x</b>")
    pg.sql("SELECT pgtick.run_now('<b>x</b>')")
    pg.wait("SELECT failures_in_a_row = 2 FROM pgtick.job_status")
    wait_until_sent(pg, 2)
    pg.sql("UPDATE pgtick.job SET command = 'SELECT 1'; SELECT pgtick.run_now('<b>x</b>')")
    wait_until_sent(pg, 4)

    assert received(web) == [("failure", "<b>x</b>"), ("recovery", "<b>x</b>")]
    assert [mail.message["Subject"] for mail in smtp.mails] == [
        f'pgtick ({pg.name}): job "<b>x</b>" failed',
        f'pgtick ({pg.name}): job "<b>x</b>" has recovered',
    ]
    html = smtp.mails[0].message.get_body("html").get_content()
    assert "division" in html and "<b>" not in html


def test_who_may_name_a_channel_and_see_an_alert(pg, web, channels):
    alice, bob = pg.new_role("alice"), pg.new_role("bob")
    team = {"webhook": f"{web.url}/team", "roles": [alice.role]}
    pg.node(env=channels(ops={"webhook": f"{web.url}/ops"}, team=team))
    fail(alice, "allowed", ["team"])
    fail(alice, "silent", [])
    fail(pg, "admin", ["team"])
    fail(bob, "plain")
    fail(bob, "forbidden", ["team"])
    fail(bob, "typo", ["opps"])
    wait_until_sent(pg, 5)
    pg.wait("SELECT true FROM pgtick.alert_delivery WHERE status = 'failed'")

    assert sorted(name for _, name in received(web, "/team")) == ["admin", "allowed"]
    assert sorted(name for _, name in received(web, "/ops")) == ["forbidden", "plain", "typo"]
    unsent = "SELECT job_name, error FROM pgtick.alert_delivery WHERE status <> 'sent' ORDER BY 1"
    assert bob.sql(unsent) == [
        ("forbidden", "the job's owner is not among this channel's roles"),
        ("typo", "no node has a channel of this name"),
    ]
    assert alice.sql(unsent) == []
    assert alice.sql("SELECT job_name FROM pgtick.alert ORDER BY 1") == [("allowed",), ("silent",)]
    assert bob.sql("SELECT name FROM pgtick.alert_channel") == [("ops",)]


def test_a_dead_channel_delays_nothing_else_and_catches_up_in_order(pg, web, channels):
    web.replies["/hung"] = lambda _: web.closing.wait() and None
    web.replies["/s3cret"] = Reply(status=503)
    web.replies["/picky"] = Reply(status=422)
    hooks = {path: {"webhook": f"{web.url}/{path}"} for path in ("hung", "picky", "good")}
    env = channels(**hooks, down={"webhook": f"{web.url}/s3cret"})
    node = pg.node("--log-level", "debug", env=env)
    for name in ("a", "b"):
        fail(pg, name)
        wait_for(lambda name=name: ("failure", name) in received(web, "/good"))
    pg.wait("SELECT max(attempts) >= 2 FROM pgtick.alert_delivery WHERE channel = 'down'")
    del web.replies["/s3cret"]
    wait_until_sent(pg, 4)

    assert received(web, "/s3cret")[-2:] == [("failure", "a"), ("failure", "b")]
    assert received(web, "/picky") == [("failure", "a"), ("failure", "b")]
    assert 'channel "down" did not take' in node.log
    assert "s3cret" not in node.log


def test_another_node_sends_what_a_killed_one_was_sending(pg, web, channels):
    arrived = threading.Event()
    web.replies["/"] = lambda _: arrived.set() or (web.closing.wait() and None)
    env = channels(ops={"webhook": web.url})
    first = pg.node(env=env)
    fail(pg, "a")
    assert arrived.wait(20)
    lease = pg.one("SELECT free_at FROM pgtick._channel")
    pg.node(env=env)
    pg.wait("SELECT free_at > %s FROM pgtick._channel", [lease])
    assert len(web.requests) == 1
    del web.replies["/"]
    first.kill()
    pg.wait("SELECT status = 'sent' FROM pgtick.alert_delivery", timeout=40)
    assert received(web) == [("failure", "a")] * 2


def test_a_node_stops_without_waiting_for_a_silent_mail_server(pg, channels):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        url = f"mailto://127.0.0.1:{silent.getsockname()[1]}?from=a@a.test&to=b@a.test"
        node = pg.node(env=channels(mail={"url": url}))
        fail(pg, "a")
        with silent.accept()[0]:
            [sender] = psutil.Process(node.pid).children()
            assert "a.test" not in " ".join(sender.cmdline())
            assert node.stop() == 0
            assert not sender.is_running()
    assert pg.sql("SELECT status, attempts FROM pgtick.alert_delivery") == [("pending", 0)]


def test_a_flood_is_one_mail_and_a_few_requests(pg, web, smtp, channels):
    plain = pg.node()
    pg.sql("SELECT pgtick.schedule('j' || n, NULL, 'SELECT 1/0') FROM generate_series(1, 250) AS n")
    pg.sql("SELECT pgtick.run_now(name) FROM pgtick.job")
    pg.wait("SELECT count(*) = 250 FROM pgtick.alert", timeout=60)
    plain.stop()
    pg.node(env=channels(hook={"webhook": web.url}, mail={"url": smtp.url}))
    wait_until_sent(pg, 500)
    assert [len(request.json()["alerts"]) for request in web.requests] == [100, 100, 50]
    assert len(set(received(web))) == 250
    assert [mail.message["Subject"].partition(": ")[2] for mail in smtp.mails] == [
        "250 alerts (failure: 250)"
    ]


def test_a_channel_for_people_rests_after_ten_messages(pg):
    pg.sql(
        """SELECT pgtick._offer_channels('[{"name":"m", "is_default":true, "roles":[]}]', true)"""
    )
    sent = 0
    for _ in range(15):
        pg.sql("SELECT pgtick._raise_alert(NULL, 'failure', NULL, NULL)")
        if pg.one("SELECT pgtick._route_alerts('{m}')"):
            ids = pg.one("SELECT array_agg(id) FROM pgtick._take_alerts('m', 1, '1 minute', 99)")
            pg.sql("SELECT pgtick._settle_alerts('m', 1, %s, 'sent', NULL, '1 hour')", [ids])
            sent += 1
    assert sent == 10

    pg.sql("UPDATE pgtick._alert SET raised_at = raised_at - interval '25 hours' WHERE id <= 12")
    pg.sql("SELECT pgtick._expire_alerts()")
    statuses = pg.sql("SELECT status, count(*) FROM pgtick.alert_delivery GROUP BY 1")
    assert dict(statuses) == {"sent": 10, "failed": 2, "pending": 3}


def test_a_copy_sends_only_that_it_is_one_until_confirmed(pg, web, channels, new_db):
    pg.sql("SELECT pgtick._raise_alert(NULL, 'failure', NULL, 'of the original')")
    copy = new_db(pg.server, owner=pg.owner)
    pg.admin.sql(f"DROP DATABASE {copy.name}")
    pg.server.sql(f"CREATE DATABASE {copy.name} TEMPLATE {pg.name} OWNER {pg.owner}")
    env = channels(ops={"webhook": web.url}) | {"PGTICK_PING_URL": f"{web.url}/ping"}
    copy.node(env=env)
    fail(copy, "a")
    copy.wait("SELECT true FROM pgtick.alert WHERE job_name = 'a'")
    wait_until_sent(copy, 1)
    assert copy.one("SELECT pgtick._route_alerts('{ops}')") == []
    assert [request.path for request in web.requests] == ["/"]
    assert received(web) == [("copy", None)]

    copy.sql("SELECT pgtick.confirm_copy()")
    wait_until_sent(copy, 2)
    assert received(web) == [("copy", None), ("failure", "a")]
    wait_for(lambda: "/ping" in [request.path for request in web.requests])
