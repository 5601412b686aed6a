from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import make_conninfo

from pgtick.store.redact import (
    PLACEHOLDER,
    passwords,
    redact_connection,
    redact_parameter,
    restore_connection,
    restore_parameter,
    scrub,
)

X = PLACEHOLDER


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("service=far", "service=far"),
        ("host=h password=marker  user=u", f"host=h password={X}  user=u"),
        (r"password = 'a \' marker' user=u", f"password = {X} user=u"),
        (r"password=a\ marker sslpassword=marker", f"password={X} sslpassword={X}"),
        ("password=a\u00a0marker", f"password={X}"),
        ("postgresql://u@h:5/db", "postgresql://u@h:5/db"),
        ("postgresql://u:marker@h:5/db", f"postgresql://u:{X}@h:5/db"),
        ("postgresql://u:a@marker@h/db", f"postgresql://u:{X}@h/db"),
        ("postgresql://u:a/marker@h/db", f"postgresql://u:{X}@h/db"),
        ("postgresql://u:12#marker@h/db", f"postgresql://u:{X}@h/db"),
        ("postgres://h?password=marker&user=u", f"postgres://h?password={X}&user=u"),
        ("postgres://h?pass%77ord=marker", X),
        ("host=h password=two marker", X),
    ],
)
def test_connections(text, shown):
    assert redact_connection(text) == shown
    assert restore_connection(shown, text) == text
    assert "marker" not in scrub(text, passwords(connection=text))


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_password_in_a_connection(password):
    for text, shown, edit in [
        (make_conninfo(password=password, host="h"), f"password={X} host=h", " dbname=d"),
        (f"postgresql://u:{quote(password, safe='')}@h", f"postgresql://u:{X}@h", "/d"),
    ]:
        assert redact_connection(text) == shown
        assert password in passwords(connection=text)
        assert restore_connection(shown + edit, text) == text + edit


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"Password": "marker", "username": "me"}, {"Password": X, "username": "me"}),
        ({"password": ["marker"]}, {"password": X}),
        ({"headers": {"X-Api-Key": "marker"}}, {"headers": {"X-Api-Key": X}}),
        ({"headers": {"Authorization": "Bearer marker"}}, {"headers": {"Authorization": X}}),
        ({"env": {"PGPASSWORD": "marker"}}, {"env": {"PGPASSWORD": X}}),
        (["https://me:marker@h/a?token=marker&b=c"], [f"https://me:{X}@h/a?token={X}&b=c"]),
        ("https://marker@h/", f"https://{X}@h/"),
        ("https://me@a.test:marker@h/", f"https://me@a.test:{X}@h/"),
        (["--password", "marker", "x"], ["--password", X, "x"]),
        (["-c", "PGPASSWORD='a marker' psql"], ["-c", f"PGPASSWORD={X} psql"]),
        (["-H", "Authorization: Bearer marker"], ["-H", f"Authorization: {X}"]),
        ({"body": '{"password": "marker"}'}, {"body": f'{{"password": "{X}"}}'}),
    ],
)
def test_parameters(value, shown):
    assert redact_parameter(value) == shown
    assert restore_parameter(shown, value) == value
    assert "marker" not in scrub(str(value), passwords(value))


@pytest.mark.parametrize(
    "value",
    [
        None,
        [1, 2**70, True, {}, []],
        {"password": {"secret": "mail"}, "token": "", "max_tokens": 5, "env": {"PWD": "/"}},
        ["--no-password", "db", "http://h:8080/a@b", "ann@a.test"],
        "see http://h:8080 or write to ann@a.test",
        "see http://h/a: or write to ann@a.test",
        f"{X} a banner {X}",
    ],
)
def test_everything_else_is_left_alone(value):
    assert redact_parameter(value) == restore_parameter(value, None) == value
    assert passwords(value) == set()


def test_edits_survive_restoring():
    stored = {"password": "old", "token": "old", "url": "http://me:old@h/a", "body": "a"}
    edits = {"token": "new", "body": "see http://elsewhere"}
    assert restore_parameter(redact_parameter(stored) | edits, stored) == stored | edits


@pytest.mark.parametrize(
    ("restore", "new", "stored"),
    [
        (restore_connection, f"host=b password={X}", "host=a password=p"),
        (restore_connection, f"host=a hostaddr=127.0.0.2 password={X}", "host=a password=p"),
        (restore_connection, f"postgres://u:{X}@a:1/d", "postgres://u:p@a/d"),
        (restore_connection, f"postgres://u:{X}@a/d?host=b", "postgres://u:p@a/d"),
        (restore_parameter, f"http://u:{X}@b", "http://u:p@a"),
        (restore_parameter, {"url": "http://a/2", "token": X}, {"url": "http://a/1", "token": "p"}),
        (restore_parameter, {"ServerHost": "b", "token": X}, {"serverhost": "a", "token": "p"}),
        (restore_parameter, ["-h", "b", "--password", X], ["-h", "a", "--password", "p"]),
        (restore_parameter, {"env": {"TOKEN": X}, "args": ["b"]}, {"env": {"TOKEN": "p"}}),
    ],
)
def test_a_password_does_not_follow_an_edit_to_another_place(restore, new, stored):
    with pytest.raises(ValueError, match="stored for another host"):
        restore(new, stored)


@pytest.mark.parametrize(
    ("restore", "new", "stored"),
    [
        (restore_connection, f"password={X}", None),
        (restore_connection, X, "host=h password=a"),
        (restore_connection, f"postgres://u:{X}@h", "password=a"),
        (restore_parameter, {"password": X}, {"token": "a"}),
        (restore_parameter, ["--password", X], ["--user", "a"]),
        (restore_parameter, [f"http://me:{X}@h"], None),
    ],
)
def test_a_placeholder_never_becomes_the_password(restore, new, stored):
    with pytest.raises(ValueError, match="none is stored"):
        restore(new, stored)


@pytest.mark.parametrize("piece", ["a", "?a", "://a:", "://a:@", "token='", 'token":"', "&", " "])
def test_long_repetitive_text_does_not_hang(piece):
    assert isinstance(redact_parameter(piece * 200_000), str)


def test_deep_nesting_is_hidden_whole():
    deep = {"password": "marker"}
    for _ in range(5000):
        deep = [deep]
    assert redact_parameter(deep) == X
    assert restore_parameter(X, deep) is deep
    with pytest.raises(ValueError, match="nested"):
        restore_parameter(deep, None)
