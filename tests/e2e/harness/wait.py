"""Waiting on a condition, in place of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None],
    what: str = "the condition",
    timeout_s: float = 20,
    interval_s: float = 0.02,
) -> T:
    """Returns the first true value of `condition()`, or fails after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s} s for {what}; last saw {value!r}")
        time.sleep(interval_s)
    return value
