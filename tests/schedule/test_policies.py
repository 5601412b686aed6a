from datetime import timedelta

import pytest

from pgtick.schedule.policies import retry_delay


@pytest.mark.parametrize(
    ("failures", "base", "cap", "random", "delay"),
    [
        (1, 10, 600, 0, 10),
        (1, 10, 600, 1, 12.5),
        (4, 10, 600, 0.5, 90),
        (6, 10, 350, 1, 350),
        (10**9, 10, 600, 1, 600),
        (3, 900, 600, 1, 900),
        (10**9, 0, 600, 1, 0),
    ],
)
def test_retry_delay(failures, base, cap, random, delay):
    base, cap, delay = (timedelta(seconds=seconds) for seconds in (base, cap, delay))
    assert retry_delay(failures, base, cap, random) == delay
