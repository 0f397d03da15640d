"""Wait for a condition, never for a time: the machine may be busy."""

import time

PATIENCE_SECONDS = 300


def wait_until(condition, what, pause=0.1):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value
