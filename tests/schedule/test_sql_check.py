import psycopg
import pytest
from schedule_texts import texts

from pgtick.schedule import sql_check
from pgtick.schedule.grammar import ScheduleError, parse


@pytest.fixture
def session(db):
    db.sql("CREATE SCHEMA pgtick")
    db.sql(sql_check.render())
    return db.connect(autocommit=True)


def assert_agrees_with_python(session, text):
    in_sql = in_python = None
    try:
        session.execute("SELECT pgtick._check_schedule(%s)", [text])
    except psycopg.errors.InvalidParameterValue as error:
        in_sql = error.diag.message_primary, error.diag.message_hint
    try:
        parse(text)
    except ScheduleError as error:
        in_python = error.message, error.hint
    assert in_sql == in_python, repr(text)


def test_verdicts_messages_and_hints_are_those_of_the_parser(session):
    for text in texts(seed=2, count=800):
        assert_agrees_with_python(session, text)


def test_limits_are_those_of_the_parser(session):
    longest = "0" * 992 + " * * * *"
    dates = [f"@at {year}-{day}" for year in (2028, 2100) for day in ("02-29", "04-31", "12-31")]
    for text in [longest, "0" + longest, "@every 10 years 1 us", "9999 us", "10000 us", *dates]:
        assert_agrees_with_python(session, text)


def test_null_is_a_manual_job(session):
    assert session.execute("SELECT pgtick._check_schedule(NULL)").rowcount == 1


def test_the_callers_settings_change_nothing(session):
    session.execute(
        """
        CREATE FUNCTION public.always(text, text) RETURNS boolean LANGUAGE sql AS 'SELECT true';
        CREATE OPERATOR public.~ (FUNCTION = public.always, LEFTARG = text, RIGHTARG = text);
        CREATE FUNCTION public.lower(text) RETURNS text LANGUAGE sql AS $$SELECT '@daily'$$;
        CREATE DOMAIN pg_temp.text AS integer;
        SET search_path = public, pg_catalog;
        SET standard_conforming_strings = off;
        SET DateStyle = 'SQL, DMY';
        """
    )
    for text in ["99 * * * *", "*3 * * * *", "@at 2031-02-30", "@at 2031-01-31", "@every 1:30"]:
        assert_agrees_with_python(session, text)
