"""Waiting for something to happen, never for time to pass."""

import time

# Only a test that is already failing waits this long.
PATIENCE = 30


def until(condition, what):
    """Returns the first value of `condition()` that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value
