"""What an import takes pg_cron to have made of a schedule."""

import pytest

from pgtick.transfer.imports.pg_cron_reading import as_read


@pytest.mark.parametrize(
    ("text", "by_1_4", "by_1_6"),
    [
        ("# why\n 5 4 * JAN mon # when", "5 4 * jan mon", "5 4 * jan mon"),
        ("30 Seconds", None, "30 seconds"),
        ("4294967301 seconds", None, "5 seconds"),
        ("1 hour", None, None),
        ("@yearly", "@yearly", None),
        ("@weekly mon", "@weekly", "@weekly"),
        ("*/10 * * * * *", "*/10 * * * *", "*/10 * * * *"),
        ("*5 9:30 * * 1#2", "* 9 * * 1", "* 9 * * 1"),
        ("0 0 L * *", None, None),
        ("0 9 * * monday", None, None),
        ("0 9 * * MON-SUN", None, None),
        ("0 9 1 * fri-mon", "0 9 1 * *", "0 9 1 * *"),
        ("0 0 * * wed,sat-sun", "0 0 * * wed", "0 0 * * wed"),
        ("0 18-6 * * *", None, "0 18-23,0-6 * * *"),
        ("0 22-8 * * *", None, "0 22-23,8-8 * * *"),
        ("0 22-6/2 * * *", None, None),
    ],
)
def test_readings(text, by_1_4, by_1_6):
    assert (as_read(text, (1, 4)), as_read(text, (1, 6))) == (by_1_4, by_1_6)
