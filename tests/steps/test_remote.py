import psycopg
import pytest

from pgtick.cli.server import SUPERUSER, Server
from pgtick.steps.context import Service, StepError
from pgtick.steps.remote import connection_parameters


@pytest.fixture(scope="module")
def far():
    """A second server, which asks for passwords."""
    with Server() as server:
        yield server


def log_in(steps, text):
    with psycopg.connect(**connection_parameters(text, steps.context)) as connection:
        return connection.info.port, connection.info.user


def test_inline_string_and_url(steps, far):
    assert log_in(steps, far.dsn()) == log_in(steps, far.url) == (far.port, SUPERUSER)


def test_needs_network(steps, far):
    steps.settings["grants"] = frozenset()
    with pytest.raises(StepError, match="needs network"):
        log_in(steps, far.dsn())


def test_a_server_that_asks_no_password_is_no_way_in(steps, server):
    for host in ("127.0.0.1", server.folder):
        with pytest.raises(psycopg.OperationalError, match="did not complete authentication"):
            log_in(steps, server.dsn(host=str(host), password="anything"))


def test_the_nodes_own_credentials_are_not_used(steps, far, monkeypatch):
    passfile = steps.folder / "pgpass"
    passfile.write_text(f"*:*:*:*:{far.password}\n")
    passfile.chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(passfile))
    monkeypatch.setenv("PGPASSWORD", far.password)
    for password in (None, ""):
        with pytest.raises(StepError, match="has no password"):
            log_in(steps, far.dsn(password=password))
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        log_in(steps, far.dsn(password="wrong"))


def test_the_nodes_environment_does_not_steer_a_login(steps, far, monkeypatch):
    for name in ("PGHOSTADDR", "PGOPTIONS", "PGDATABASE"):
        monkeypatch.setenv(name, "not valid")
    assert log_in(steps, far.dsn(dbname=None)) == (far.port, SUPERUSER)


@pytest.mark.parametrize(
    "keyword",
    ["passfile", "sslcert", "sslkey", "sslrootcert", "require_auth", "gssencmode", "replication"],
)
def test_only_plain_keywords(steps, far, keyword):
    for text in (f"{far.dsn()} {keyword}=x", f"{far.url}?{keyword}=x"):
        with pytest.raises(StepError, match=f"cannot set {keyword}"):
            connection_parameters(text, steps.context)


@pytest.mark.parametrize(
    "text",
    [
        "host=h user=u password=two marker",
        "password='marker",
        "postgresql://u:%marker@h",
        "postgresql://u:a@marker@h/db",
        "postgresql://u:marker/a@h/db",
        "user=u password=marker",
    ],
)
def test_errors_show_no_password(steps, text):
    with pytest.raises(StepError) as caught:
        connection_parameters(text, steps.context)
    assert "marker" not in str(caught.value)


def test_services(steps, far, monkeypatch):
    lines = ["[filed]", *far.dsn().split()]
    (steps.folder / "services").write_text("\n".join(lines))
    monkeypatch.setenv("PGSERVICEFILE", str(steps.folder / "services"))
    with pytest.raises(StepError, match='no service "filed"'):
        log_in(steps, "service=filed")
    steps.host["services"] = {
        "filed": Service(("alice",)),
        "written": Service(("alice",), far.url),
        "bobs": Service(("bob",), far.url),
    }
    for text in (
        "service=filed",
        "service=written application_name=x",
        "postgres://?service=filed",
    ):
        assert log_in(steps, text) == (far.port, SUPERUSER)
    with pytest.raises(StepError, match='no service "bobs" for role "alice"'):
        log_in(steps, "service=bobs")
    for keyword in ("host", "hostaddr", "port", "user", "dbname", "sslmode", "options"):
        with pytest.raises(StepError, match=f"cannot be combined with {keyword}"):
            connection_parameters(f"service=filed {keyword}=x", steps.context)
