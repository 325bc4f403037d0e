"""Tests wait for conditions, never for time to pass."""

import asyncio
import time


def wait_until(condition, what=None, timeout=30, interval=0.01):
    """Returns the condition's first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, what or _source(condition), timeout)
        time.sleep(interval)
    return value


async def eventually(condition, what=None, timeout=30, interval=0.01):
    """`wait_until` for async tests. The condition is an ordinary function."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, what or _source(condition), timeout)
        await asyncio.sleep(interval)
    return value


def _source(condition):
    code = getattr(condition, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)


def _check(deadline, what, timeout):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s in vain for {what}")
