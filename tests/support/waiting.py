"""Waits for a condition that another thread or process brings about."""

import asyncio
import time

POLL_SECONDS = 0.01


def wait_until(condition, timeout=30):
    """Return the first true value of `condition()`. Fail the test if there is none within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} seconds"
        time.sleep(POLL_SECONDS)
    return value


async def await_until(condition, timeout=30):
    """`wait_until` for async tests. `condition` is called in another thread."""
    return await asyncio.to_thread(wait_until, condition, timeout)
