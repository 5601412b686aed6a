import base64
import gzip
import itertools
import logging
import tracemalloc

import pytest

from pgtick.steps.context import OUTPUT_LIMIT, Secret
from support.http import HttpServer, Reply


@pytest.fixture
def web():
    with HttpServer() as server:
        yield server


@pytest.fixture
def other():
    with HttpServer() as server:
        yield server


def redirect(location, status=302):
    return Reply(status=status, headers={"Location": location})


def stalled(server):
    yield b"the start"
    server.closing.wait()


def test_get(steps, web):
    web.replies["/a"] = Reply("é".encode("latin1"), 200, {"Content-Type": "text/x; charset=latin1"})
    assert steps.run("HTTP", {"url": f"{web.url}/a?b=c"}).output == "é"
    assert [(sent.method, sent.path) for sent in web.requests] == [("GET", "/a?b=c")]


def test_bodies(steps, web):
    steps.run("HTTP", {"url": web.url, "json": {"id": 2**63 + 1, "Name": None}})
    steps.run("HTTP", {"url": web.url, "method": "put", "body": "é", "headers": {"X-N": 5}})
    post, put = web.requests
    assert (post.method, post.json()) == ("POST", {"id": 2**63 + 1, "Name": None})
    assert post.headers["Content-Type"] == "application/json"
    assert (put.method, put.body, put.headers["X-N"]) == ("PUT", "é".encode(), "5")


def test_an_error_status_fails_and_keeps_the_reply(steps, web):
    web.replies["/hook"] = Reply(b"try later", 503)
    error = steps.fails("HTTP", {"url": f"{web.url}/hook"}, "answered 503")
    assert error.output == "try later"
    assert "hook" not in str(error)


def test_timeout_covers_the_whole_reply(steps, web):
    web.replies["/"] = Reply(stalled(web))
    steps.fails("HTTP", {"url": web.url, "timeout": 0.2}, "within 0.2 s")


def test_a_compressed_flood_takes_flat_memory(steps, web):
    web.replies["/"] = Reply(gzip.compress(b"x" * 50_000_000), 200, {"Content-Encoding": "gzip"})
    steps.run("HTTP", {"url": f"{web.url}/warm-up"})
    tracemalloc.start()
    output = steps.run("HTTP", {"url": web.url}).output
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(output) <= OUTPUT_LIMIT
    assert peak < 15_000_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": None}, "url: Field required"),
        ({"url": "no-scheme"}, "malformed"),
        ({"url": "http://user:marker/x@"}, "malformed"),
        ({"method": "GET / HTTP/1.1"}, "method"),
        ({"headers": {"A": "b\r\nC: d"}}, "line break"),
        ({"headers": {"Authorization": "marker\n"}}, "line break"),
        ({"headers": {"A\r\nB": "c"}}, "headers"),
        ({"headers": {"host": "other"}}, "cannot be set"),
        ({"password": ["marker"]}, "password: must be a string"),
        ({"body": "a", "json": 1}, "not both"),
        ({"pasword": "marker"}, "pasword: unknown key"),
    ],
)
def test_bad_parameters_send_nothing(steps, web, change, message):
    assert "marker" not in str(steps.fails("HTTP", {"url": web.url} | change, message))
    assert web.requests == []


def test_credentials_arrive_and_show_nowhere(steps, web, caplog):
    caplog.set_level(logging.DEBUG)
    steps.host["secrets"] = {"key": Secret(("alice",), ("127.0.0.1",), value="marker-1")}
    web.replies["/"] = lambda sent: Reply(f"{sent.path} {sent.headers}".encode(), 401)
    url = f"http://me:marker%402@127.0.0.1:{web.port}/?access_token=marker-3"
    headers = {"X-Mine": {"secret": "key"}, "Cookie": "marker-4"}
    error = steps.fails("HTTP", {"url": url, "headers": headers}, "401")
    basic = base64.b64encode(b"me:marker@2").decode()
    [sent] = web.requests
    assert (sent.headers["Authorization"], sent.headers["X-Mine"]) == (f"Basic {basic}", "marker-1")
    on_record = f"{error} {error.output} {caplog.text}"
    assert "X-Mine" in on_record
    assert "marker" not in on_record
    assert basic not in on_record


def test_a_secret_goes_only_to_its_hosts(steps, web, other):
    steps.host["secrets"] = {
        "tied": Secret(("alice",), (f"127.0.0.1:{web.port}",), value="marker"),
        "nowhere": Secret(("alice",), value="marker"),
    }
    steps.run("HTTP", {"url": web.url, "username": "me", "password": {"secret": "tied"}})
    for name in steps.host["secrets"]:
        steps.fails("HTTP", {"url": other.url, "headers": {"A": {"secret": name}}}, "not be sent")
    assert (len(web.requests), other.requests) == (1, [])


def test_credentials_need_tls_across_a_network(steps, web, trusted, far_away):
    login = {"headers": {"Authorization": "Bearer marker"}}
    steps.fails("HTTP", {"url": web.url} | login, "unencrypted")
    steps.fails("HTTP", {"url": web.url.replace("//", "//me:marker@")}, "unencrypted")
    assert web.requests == []
    with HttpServer(trusted) as secure:
        assert steps.run("HTTP", {"url": secure.url} | login).output == "ok"
        secure.replies["/down"] = redirect(web.url)
        steps.fails("HTTP", {"url": f"{secure.url}/down"}, "not encrypted")


def test_certificates_are_verified(steps, certificate):
    with HttpServer(certificate) as secure:
        steps.fails("HTTP", {"url": secure.url}, "certificate verify failed")


def test_redirects_keep_credentials_at_home(steps, web, other):
    web.replies = {"/a": redirect("/b"), "/b": redirect(f"{other.url}/c")}
    steps.run("HTTP", {"url": f"{web.url}/a", "username": "me", "headers": {"X-Mine": "marker"}})
    assert [sent.headers["X-Mine"] for sent in web.requests] == ["marker", "marker"]
    assert not {"x-mine", "authorization"} & {*map(str.lower, other.requests[0].headers)}


def test_redirects_of_a_post(steps, web, other):
    web.replies = {
        "/away": redirect(other.url, 307),
        "/moved": redirect("/new", 301),
        "/same": redirect("/new", 308),
        "/done": redirect(other.url, 303),
        "/loop": redirect("/loop", 307),
    }
    for path, message in [("away", "not repeated"), ("moved", "not repeated"), ("loop", "10")]:
        steps.fails("HTTP", {"url": f"{web.url}/{path}", "body": "data"}, message)
    for path in ("same", "done"):
        steps.run("HTTP", {"url": f"{web.url}/{path}", "body": "data"})
    assert [sent.body for sent in web.requests if sent.path == "/new"] == [b"data"]
    assert [(sent.method, sent.body) for sent in other.requests] == [("GET", b"")]


def test_the_nodes_proxy_and_netrc_are_not_used(steps, web, other, monkeypatch):
    (steps.folder / ".netrc").write_text("default login node password marker")
    monkeypatch.setenv("HOME", str(steps.folder))
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    steps.run("HTTP", {"url": web.url})
    assert (web.requests[0].headers["Authorization"], other.requests) == (None, [])


def test_download_to_a_folder_or_a_file(steps, web):
    packed = gzip.compress(b"data")
    web.replies["/b.gz"] = Reply(packed, 200, {"Content-Encoding": "gzip"})
    urls = [f"{web.url}/x/a%20a.csv?v=1", f"{web.url}/b.gz"]
    result = steps.run("Download", {"fileurls": urls, "destpath": "in", "workersnum": 1})
    steps.run("Download", {"fileurls": urls[:1], "destpath": "named"})
    assert result.output.splitlines()[0] == "Downloaded in/a a.csv (2 bytes)"
    assert steps.listing() == ["in", "in/a a.csv", "in/b.gz", "named"]
    assert (steps.folder / "in/b.gz").read_bytes() == packed


@pytest.mark.parametrize("suggested", ["../../name", "/x/name", "..\\\\..\\\\name"])
def test_the_server_never_picks_the_directory(steps, web, suggested):
    web.replies["/"] = Reply(headers={"Content-Disposition": f'attachment; filename="{suggested}"'})
    steps.run("Download", {"fileurls": [web.url]})
    assert steps.listing() == ["name"]


@pytest.mark.parametrize("path", ["/", "/%2e%2e", "/.profile", "/a%00b"])
def test_unusable_names(steps, web, path):
    steps.fails("Download", {"fileurls": [web.url + path]}, "no usable file name")


def test_download_stays_in_the_folders(steps, web, tmp_path):
    (steps.folder / "a").symlink_to(tmp_path / "outside")
    steps.fails("Download", {"fileurls": [f"{web.url}/a"]}, "outside")
    steps.fails("Download", {"fileurls": [f"{web.url}/a"], "destpath": ".."}, "outside")
    assert [path.name for path in tmp_path.iterdir()] == ["files"]


def test_failed_downloads_leave_nothing_and_spare_the_rest(steps, web):
    web.replies = {"/gone": Reply(status=404), "/short": Reply(headers={"Content-Length": 99})}
    urls = [web.url + path for path in ("/gone", "/short", "/good", "/again/good")]
    error = steps.fails("Download", {"fileurls": urls, "workersnum": 1}, r"404.*and 2 more")
    assert "also saved as" in error.output
    assert steps.listing() == ["good"]


def test_cancelled_download_leaves_nothing(steps, web):
    web.replies["/a"] = Reply(stalled(web))
    steps.cancel("Download", {"fileurls": [f"{web.url}/a"]}, when=steps.listing)
    assert steps.listing() == []


def test_download_takes_flat_memory(steps, web):
    web.replies["/big"] = Reply(itertools.repeat(b"x" * 100_000, 500))
    steps.run("Download", {"fileurls": [f"{web.url}/warm-up"]})
    tracemalloc.start()
    steps.run("Download", {"fileurls": [f"{web.url}/big"]})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (steps.folder / "big").stat().st_size == 50_000_000
    assert peak < 15_000_000
