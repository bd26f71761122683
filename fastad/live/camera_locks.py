"""Limits on how many cameras work at once, since each makes many short calls that release the GIL.

Such threads spend their time on passing the GIL around, and leave the index and the server only a
small share of it. Each wait has a timeout, so that a slow or hung camera cannot stop the others.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

_SCORING_TIMEOUT_SECONDS, _BURST_TIMEOUT_SECONDS = 0.5, 1.0
_scoring_semaphore = threading.Semaphore()
_burst_semaphore = threading.Semaphore(max(1, (os.process_cpu_count() or 1) - 1))


def hold_scoring_lock() -> AbstractContextManager[None]:
    """Return a context in which no other camera scores."""
    return _hold_semaphore(_scoring_semaphore, _SCORING_TIMEOUT_SECONDS)


def hold_burst_slot() -> AbstractContextManager[None]:
    """Return a context for a burst of packets. The cameras that are in one leave a core free."""
    return _hold_semaphore(_burst_semaphore, _BURST_TIMEOUT_SECONDS)


@contextmanager
def _hold_semaphore(semaphore: threading.Semaphore, timeout: float) -> Iterator[None]:
    is_acquired = semaphore.acquire(timeout=timeout)
    try:
        yield
    finally:
        if is_acquired:
            semaphore.release()
