"""What a job's policies decide."""

from datetime import timedelta

RETRY_JITTER = 0.25
_MAX_DOUBLINGS = 80  # takes a microsecond past any cap, and keeps the product a finite float


def retry_delay(failures: int, base: timedelta, cap: timedelta, random: float) -> timedelta:
    """The wait after `failures` failed attempts: `base`, doubled for each after the first.

    `random`, from 0 to 1, adds up to a quarter, so that jobs that failed together part ways.
    """
    limit = max(cap, base)
    doublings = min(max(failures - 1, 0), _MAX_DOUBLINGS)
    factor = 2.0**doublings * (1 + RETRY_JITTER * random)
    if base.total_seconds() * factor >= limit.total_seconds():
        return limit
    return base * factor
