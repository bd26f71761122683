"""Fixtures shared by the delivery tests."""

import pytest

from fastad.live import retry_queue as retry_queue_module
from fastad.live import watch_runtime
from tests.support.cli import run_cli


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr(retry_queue_module, "MIN_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(retry_queue_module, "MAX_BACKOFF_SECONDS", 0.05)


@pytest.fixture
def invoke_watch(sample_directory, tmp_path, monkeypatch):
    """A function that runs `fastad watch` on incident.mp4 in this process."""
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    # The command calls os._exit when this timeout expires.
    monkeypatch.setattr("fastad.cli.live_output._READER_JOIN_TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(watch_runtime, "_EOF_DRAIN_TIMEOUT_SECONDS", 1)
    options = [
        "--model",
        sample_directory / "scene.model",
        "--speed",
        "inf",
        "--state",
        tmp_path / "state",
    ]
    return lambda *arguments: run_cli(
        "watch", sample_directory / "incident.mp4", *options, *arguments
    )
