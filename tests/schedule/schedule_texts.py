"""Schedule texts, good and bad, for tests that compare two readers."""

import random

from pgtick.schedule import syntax

_SAMPLES = [
    *syntax.WORDS,
    *("11 2 * * *", "*/20 8-18 * * mon-fri", "3,33 21-5/2 L jan-March SAT", "5/10 * 1,$ */4 2#3"),
    *("0 6 * * friL", "# why\n7 7 7 7 7 # and how", "12 seconds", "750 milliseconds", "9ms", "8h"),
    *("10 milliseconds", "1 minute 15 seconds", "999 days", "3652 days", "0.0099999 s", "2 months"),
    *("@every 1 day 02:00:00", "@every 1.5 min", "@every PT5M", "@every 10 years", "@after 0"),
    *(
        "@after 00:01",
        "@at 2031-02-28",
        "@at 2028-02-29T23:59:59.5Z",
        "@at 2030-04-30 09:00 +05:30",
    ),
    *("every 4 hours", "'1 1 1 1 1'", "rate(2 hours)", "TZ=UTC 1 1 * * *", "4 4 * * * Asia/Tokyo"),
    *("1 2 3 4 5 6", "1 7:15 * * *", "07:15", "weekly", "2 2 ? * thurs", "*3 * * * *", "every day"),
]
_PIECES = [
    *"0123456789*/-,#$?@:.;+ \t\n\r\\'\"%{&lLstz",
    *("\N{EN DASH}", "\N{NO-BREAK SPACE}", "\N{KELVIN SIGN}", "\N{ARABIC-INDIC DIGIT THREE}"),
    *("60", "24", "31", "13", "00", "sun", "dec", " * ", " seconds", "@every ", "9" * 30, r"\1"),
]


def texts(seed, count):
    """Each sample, then `count` samples with a few slips of the finger."""
    rng = random.Random(seed)
    yield from _SAMPLES
    for _ in range(count):
        text = rng.choice(_SAMPLES)
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice([*_PIECES, "", "", ""]) + text[at + rng.randint(0, 2) :]
        yield text
