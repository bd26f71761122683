"""Tests of the recovery from a worker process that is killed during a task."""

import multiprocessing
import os
import signal
import sys
import threading

import pytest

import fastad
from fastad.sources.video_file import VideoFile
from fastad.utils.files import atomic_write, exit_on_signal
from fastad.utils.worker_pool import WorkerPool
from tests.support.servers import wait_until

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers"),
    pytest.mark.usefixtures("ignore_leaked_threads"),
]


def read_or_kill_worker(path):
    """Return the name of `path`, which holds the number of attempts that end with SIGKILL."""
    assert multiprocessing.parent_process()
    if kill_count := int(path.read_text()):
        path.write_text(str(kill_count - 1))
        os.kill(os.getpid(), signal.SIGKILL)
    return path.name


def write_inputs(directory, kill_counts):
    paths = [directory / f"{index}.mp4" for index in range(len(kill_counts))]
    for path, kill_count in zip(paths, kill_counts, strict=True):
        path.write_text(str(kill_count))
    return paths


def test_task_of_killed_worker_is_reported_and_retried(tmp_path, caplog):
    paths = write_inputs(tmp_path, [0, 0, 1, *[0] * 12, 1, 0])
    with WorkerPool(2) as pool:
        outer_results = pool.map(abs, range(-20, 0))  # still pending when the pool breaks
        assert next(outer_results) == 20
        assert list(pool.map(read_or_kill_worker, paths, get_name=str)) == [
            path.name for path in paths
        ]
        assert list(outer_results) == list(range(19, 0, -1))
    assert [note.partition(": ")[0] for note in caplog.messages] == [str(paths[2]), str(paths[15])]
    assert multiprocessing.active_children() == []


def test_task_that_always_kills_worker_fails_alone(tmp_path):
    paths = write_inputs(tmp_path, [0, 9, 0])
    with WorkerPool(2) as pool:
        results = pool.map(
            read_or_kill_worker, paths, get_name=str, on_worker_lost=lambda path, error: error.name
        )
        assert list(results) == ["0.mp4", str(paths[1]), "2.mp4"]
        with pytest.raises(fastad.WorkerError, match=r"1\.mp4: its worker process died"):
            list(pool.map(read_or_kill_worker, paths, get_name=str))


def test_scan_gives_equal_results_after_a_kill(
    sample_directory, model, tmp_path, monkeypatch, caplog
):
    inputs = [sample_directory / "normal.mp4", sample_directory / "incident.mp4"]
    parent_pid = os.getpid()
    expected = [result.to_json() for result in fastad.detect_all(inputs, model, jobs=1)]
    video_class, marker = VideoFile, tmp_path / "alive"
    read_frames = video_class.read_frames
    marker.touch()

    def read_frames_or_kill_worker(video, *arguments, **options):
        if os.getpid() != parent_pid and video.name.endswith("incident.mp4") and marker.exists():
            marker.unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return read_frames(video, *arguments, **options)

    monkeypatch.setattr(video_class, "read_frames", read_frames_or_kill_worker)
    assert [result.to_json() for result in fastad.detect_all(inputs, model, jobs=2)] == expected
    assert "incident.mp4" in caplog.messages[0]


def signal_or_wait(path):
    """On the first attempt, a file with a signal number kills its worker once the other runs."""
    assert multiprocessing.parent_process()
    if not path.exists():
        return path.name
    signal_number = int(path.read_text())
    path.unlink()
    if signal_number:
        wait_until(lambda: not any(path.parent.glob("*.mp4")))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal_number)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    threading.Event().wait(20)
    raise AssertionError("the pool did not end the surviving worker")


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_only_killed_task_is_reported_regardless_of_exit_codes(tmp_path, caplog, signal_name):
    paths = write_inputs(tmp_path, [0, int(signal.Signals[signal_name])])
    with WorkerPool(2) as pool:
        assert list(pool.map(signal_or_wait, paths, get_name=str)) == ["0.mp4", "1.mp4"]
    assert [note.partition(": ")[0] for note in caplog.messages] == [str(paths[1])]


def write_or_kill_worker(path):
    """Like `signal_or_wait`, but the survivor keeps its handler and has a temporary file open."""
    assert multiprocessing.parent_process()
    if not path.exists():
        return path.name
    if signal_number := int(path.read_text()):
        path.unlink()
        wait_until(lambda: not any(path.parent.glob("*.mp4")))
        signal.raise_signal(signal_number)
    with atomic_write(path.with_suffix(".jpg")):
        path.unlink()
        threading.Event().wait(20)
    return path.name


@pytest.mark.parametrize("handler", [signal.SIG_IGN, lambda *_: None, exit_on_signal])
def test_recovery_is_independent_of_callers_sigterm_handler(tmp_path, caplog, handler):
    paths = write_inputs(tmp_path, [0, int(signal.SIGKILL)])
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        with atomic_write(tmp_path / "scores.csv"), WorkerPool(2) as pool:
            assert list(pool.map(write_or_kill_worker, paths, get_name=str)) == ["0.mp4", "1.mp4"]
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert [path.name for path in tmp_path.iterdir()] == ["scores.csv"]
    assert len(caplog.messages) == 1


def ignore_sigterm_and_write_or_kill_worker(path):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return write_or_kill_worker(path)


def test_surviving_worker_that_ignores_sigterm_is_killed(tmp_path):
    paths = write_inputs(tmp_path, [0, int(signal.SIGKILL)])
    with WorkerPool(2) as pool:
        assert list(pool.map(ignore_sigterm_and_write_or_kill_worker, paths, get_name=str)) == [
            "0.mp4",
            "1.mp4",
        ]
    assert not (tmp_path / "0.jpg").exists()
