"""Waiting with a deadline that another thread or a signal handler can change."""

import threading
import time
from collections.abc import Callable

_POLL_INTERVAL_SECONDS = 0.05


def wait_while(
    condition: threading.Condition,
    predicate: Callable[[], object],
    get_deadline: Callable[[], float],
) -> None:
    """Wait on the locked `condition` until `predicate` is false or the deadline has passed.

    `get_deadline` returns a `time.monotonic` value. It is polled, so it may change.
    """
    while predicate() and time.monotonic() < get_deadline():
        condition.wait(_POLL_INTERVAL_SECONDS)
