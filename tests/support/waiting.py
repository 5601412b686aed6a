import time


def wait_for(condition, timeout=20, explain=None):
    """Poll until `condition()` is truthy, and return that value.

    On timeout, fail with the text that `explain()` gives.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            detail = explain() if explain else f"{condition!r} last gave {value!r}"
            raise AssertionError(f"still waiting after {timeout} s: {detail}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
