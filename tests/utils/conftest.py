"""Fixtures for the tests of `fastad.utils`."""

import threading
import warnings

import pytest


@pytest.fixture
def ignore_leaked_threads(monkeypatch):
    """Hide the threads that earlier tests left running, so that `WorkerPool` still forks."""
    if leaked_threads := {*threading.enumerate()} - {threading.current_thread()}:
        monkeypatch.setattr(
            threading, "active_count", lambda: len({*threading.enumerate()} - leaked_threads)
        )
        warnings.filterwarnings("ignore", ".* is multi-threaded, use of fork", DeprecationWarning)
