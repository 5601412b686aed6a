import pytest

from pgtick.schedule.grammar import parse
from pgtick.schedule.words import describe

WORDS = {
    "* * * * *": "every minute",
    "*/20 * * * *": "every 20 minutes",
    "*/9 * * * *": "every 9 minutes from :00 to :54 of each hour",
    "45 * * * *": "every hour at :45",
    "10,40 * * * *": "every hour at :10, :40",
    "@hourly": "every hour at :00",
    "5 */4 * * *": "every 4 hours at :05",
    "30 8-18 * * *": "every hour from 08:30 to 18:30",
    "0 21-5 * * *": "every hour from 21:00 to 05:00",
    "0 6-20/2 * * *": "every 2 hours from 06:00 to 20:00",
    "*/5 8-11,14-17 * * *": "every 5 minutes from 08:00 to 11:55 and from 14:00 to 17:55",
    "* 6 * * 1-5": "weekdays, every minute from 06:00 to 06:59",
    "1,2,9 3-5,20 * * *": "every day at :01, :02, :09 in hours 03 to 05, 20",
    "20 2 * * *": "every day at 02:20",
    "0 7,19 * * *": "every day at 07:00, 19:00",
    "0 5 * * 6": "Saturdays at 05:00",
    "0 7 * * mon-fri": "weekdays at 07:00",
    "45 6 * * tue,fri": "Tuesdays, Fridays at 06:45",
    "0 0 22 * *": "the 22nd of each month at 00:00",
    "0 0 11-13 * *": "the 11th to 13th of each month at 00:00",
    "0 22 $ * *": "the last day of each month at 22:00",
    "@yearly": "the 1st of January at 00:00",
    "0 4 * 6-8 *": "every day in June to August at 04:00",
    "0 4 * * tue#2": "the second Tuesday of each month at 04:00",
    "0 4 * dec 5L": "the last Friday of December at 04:00",
    "0 0 13 * 5": "the 13th of each month and Fridays at 00:00",
    "0 0 1-31 * 5": "every day at 00:00",
    "1 second": "every second",
    "8 seconds": "every 8 seconds",
    "90 seconds": "every 90 seconds",
    "60 minutes": "every hour",
    "250ms": "every 250 milliseconds",
    "3725 seconds": "every 1 hour 2 minutes 5 seconds",
    "@every 1m": "at once, then every minute",
    "@after 1m": "at once, then 1 minute after each run ends",
    "@after 0": "at once, then as soon as each run ends",
    "@reboot": "each time the database server starts",
    "@once": "once, as soon as possible",
    "@at 2031-05-06 07:08": "once, on 6 May 2031 at 07:08",
    "@at 2031-05-06T07:08:09+02": "once, on 6 May 2031 at 07:08:09 UTC+02:00",
}


@pytest.mark.parametrize(("text", "words"), WORDS.items())
def test_words(text, words):
    assert describe(parse(text)) == words


def test_both_day_fields_must_match():
    words = describe(parse("0 0 13 * 5", day_rule="both"))
    assert words == "the 13th of each month, only on Fridays, at 00:00"
