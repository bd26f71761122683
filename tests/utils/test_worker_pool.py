"""Tests of WorkerPool on threads, processes and a Dask cluster."""

import gc
import itertools
import multiprocessing.connection
import os
import socket
import subprocess
import sys
import threading
import time
import weakref

import av
import pytest

import fastad
from fastad.utils.worker_pool import WorkerPool, raise_if_cancelled
from tests.support.dask_cluster import run_dask_cluster
from tests.support.media import concatenate_videos, write_video

pytestmark = pytest.mark.usefixtures("ignore_leaked_threads")
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")


def square_with_delay(number):
    time.sleep(0.01 * (-number % 3))
    return number**2


def get_worker_pid(item):
    return os.getpid()


def wait_for_cancellation(should_block):
    while should_block:
        raise_if_cancelled()
        time.sleep(0.01)


@pytest.mark.parametrize(("jobs", "use_threads"), [(1, False), (3, False), (3, True)])
def test_map_preserves_order_and_bounds_prefetch(jobs, use_threads):
    items = itertools.count()
    with WorkerPool(jobs, use_threads=use_threads) as pool:
        squares = list(itertools.islice(pool.map(square_with_delay, items), 30))
        assert list(pool.map_batched(abs, range(-200, 0))) == list(range(200, 0, -1))
    assert squares == [number**2 for number in range(30)]
    assert next(items) <= 30 + 4 * jobs


@requires_linux
def test_multithreaded_process_is_not_forked():
    def collect_worker_pids():
        with WorkerPool(2) as pool:
            return set(pool.map(get_worker_pid, range(4)))

    assert os.getpid() not in collect_worker_pids()
    pid_sets = []
    (thread := threading.Thread(target=lambda: pid_sets.append(collect_worker_pids()))).start()
    thread.join()
    assert pid_sets == [{os.getpid()}]


tracked_garbage = weakref.WeakSet()


def count_uncollected_objects(item):
    gc.collect()
    return len(tracked_garbage)


@requires_linux
def test_worker_does_not_collect_parent_garbage():
    """Freeing an inherited decoder would deadlock, since its threads do not exist after a fork."""
    gc.disable()
    try:
        tracked_garbage.add(cycle := threading.Event())
        cycle.itself = cycle
        del cycle
        with WorkerPool(2) as pool:
            assert list(pool.map(count_uncollected_objects, [0, 1])) == [1, 1]
    finally:
        gc.enable()
    assert count_uncollected_objects(0) == 0


def test_workers_render_previews_after_threaded_scaling_in_parent(
    sample_directory, model, tmp_path
):
    result = fastad.detect(sample_directory / "incident.mp4", model)
    av.VideoFrame(640, 480).reformat(320, 240, "rgb24", threads=2)
    fastad.report([result] * 2, tmp_path / "page.html", jobs=2, on_problem=pytest.fail)
    assert (tmp_path / "page.html").read_text().count("data:image/webp") >= 2


@pytest.mark.parametrize("use_threads", [False, True])
def test_pool_exit_cancels_running_tasks(use_threads):
    with WorkerPool(2, use_threads=use_threads) as pool:
        next(pool.map(wait_for_cancellation, [False, True, True]))
    assert (threading.active_count(), multiprocessing.active_children()) == (1, [])


@pytest.mark.slow
def test_pool_exit_completes_with_large_results_in_transit():
    for _ in range(20):
        with WorkerPool(2) as pool:
            assert len(next(pool.map(bytes, [1, *[2**22] * 8]))) == 1
    assert multiprocessing.active_children() == []


def exit_worker(status):
    assert multiprocessing.parent_process()
    os._exit(status)


@requires_linux
def test_worker_exit_raises_worker_error():
    with WorkerPool(2) as pool, pytest.raises(fastad.WorkerError, match="died on each attempt"):
        list(pool.map(exit_worker, [1, 1]))


def exit_while_sending_result(item):
    assert multiprocessing.parent_process()

    def send_half(connection, data, *args):
        os.write(connection.fileno(), data[: len(data) // 2])
        os._exit(1)

    multiprocessing.connection.Connection._send = send_half
    return item


@requires_linux
def test_worker_exit_while_sending_result_raises_worker_error():
    with pytest.raises(fastad.WorkerError), WorkerPool(2) as pool:
        list(pool.map(exit_while_sending_result, ["a" * 100] * 2))


@pytest.mark.parametrize("jobs", [0, -1, 1.5, 5000])
def test_detect_all_rejects_invalid_jobs_eagerly(model, incident_frames, jobs):
    with pytest.raises(ValueError, match="jobs must be"):
        fastad.detect_all(incident_frames, model, jobs=jobs)


def reject_odd_number(number):
    if number % 2:
        raise fastad.InputError(str(number), "odd")
    return number


@pytest.mark.parametrize("jobs", [1, 2])
def test_try_map_yields_the_input_error_of_each_failed_task(jobs):
    with WorkerPool(jobs) as pool:
        for map_fn in (pool.try_map, pool.try_map_batched):
            results = map_fn(reject_odd_number, range(4), get_name=str)
            assert list(map(str, results)) == ["0", "1: odd", "2", "3: odd"]


def test_failed_cluster_connection_leaves_no_thread(monkeypatch):
    monkeypatch.setattr("fastad.utils.worker_pool._CONNECT_TIMEOUT_SECONDS", 0.2)
    threads_before = set(threading.enumerate())
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*bound_socket.getsockname())
        with pytest.raises(fastad.WorkerError, match="cannot connect"), WorkerPool(1, address):
            pass
    assert set(threading.enumerate()) <= threads_before


def test_unreachable_scheduler_prints_one_line_error(sample_directory):
    script = (
        "from fastad.utils import worker_pool; worker_pool._CONNECT_TIMEOUT_SECONDS = 0.2;"
        "from fastad.cli import main; main()"
    )
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*bound_socket.getsockname())
        command = [sys.executable, "-c", script, "detect", sample_directory, "--scheduler", address]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr == f"error: {address}: cannot connect to a Dask scheduler\n"


@pytest.mark.slow
def test_cluster_matches_local_results_after_worker_is_killed(
    tmp_path, monkeypatch, sample_directory, model, incident_frames
):
    (input_directory := tmp_path / "archive").mkdir()
    for index in range(6):
        write_video(input_directory / f"{index}.mp4", incident_frames[5 * index :, ::2, ::2])
    concatenate_videos(
        input_directory / "6.mp4",
        [sample_directory / "normal.mp4", sample_directory / "incident.mp4"],
        400,
    )
    (input_directory / "3x.mp4").write_text("not a video")
    (labels := tmp_path / "labels.csv").write_text("video,first_frame,last_frame\n0.mp4,50,89\n")
    monkeypatch.chdir(input_directory)  # input paths are relative; the workers' cwd differs

    def detect_as_json(model, **options):
        return (result.to_json() for result in fastad.detect_all(".", model, **options))

    with run_dask_cluster(tmp_path) as (address, (worker_process, _)):
        assert list(detect_as_json(None, scheduler=address)) == list(detect_as_json(None))
        assert (
            fastad.fit("[01].mp4", scheduler=address).compute_digest()
            == fastad.fit("[01].mp4").compute_digest()
        )
        evaluation = fastad.evaluate("[0-2].mp4", model, labels, scheduler=address)
        assert evaluation == fastad.evaluate("[0-2].mp4", model, labels)

        pending_results = detect_as_json(model, scheduler=address)
        first_result = next(pending_results)
        worker_process.kill()
        assert [first_result, *pending_results] == list(detect_as_json(model, jobs=1))
