"""Alert latency, CPU time and memory of `fastad watch`."""

import os
import subprocess
import time
from contextlib import suppress
from itertools import count

import numpy as np
import psutil
import pytest

import fastad
from benchmarks.conftest import MAX_SLOWDOWN_FACTOR
from benchmarks.support import commands
from tests.support.media import concatenate_videos, requires_data
from tests.support.servers import WatchProcess, create_rtsp_server

pytestmark = requires_data
SOAK_HOURS = float(os.environ.get("FASTAD_SOAK_HOURS", 0.5))


def get_cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def test_rtsp_alert_latency_and_cpu_time_meet_targets(
    motorway_files, work_directory, tmp_path, record_metric
):
    """`watch` and a decode-only process read the same stream concurrently."""
    normal_path, reversed_path, model_path = motorway_files
    video_path = concatenate_videos(work_directory / "camera.mp4", [normal_path, reversed_path])
    events = fastad.detect(video_path, fastad.load(model_path)).events  # one per vehicle
    with (
        create_rtsp_server(tmp_path, video_path) as server,
        WatchProcess(server.url, "--model", model_path) as watch,
        subprocess.Popen(commands.build_decode_command(server.url, thread_type="SLICE")) as decoder,
    ):
        try:
            watch.wait_for_stderr("watching")
            time.sleep(3)
            initial_cpu_seconds = np.array(
                [get_cpu_seconds(watch.process), get_cpu_seconds(decoder)]
            )
            latency_seconds = (
                watch.wait_for_alert(0)["printed"] - server.read_start_times()[0] - events[0].start
            )
            alerts = map(watch.wait_for_alert, count(1))
            closed_alert = next(alert for alert in alerts if alert["state"] == "closed")
            watch_cpu_seconds, decoder_cpu_seconds = [
                get_cpu_seconds(watch.process),
                get_cpu_seconds(decoder),
            ] - initial_cpu_seconds
        finally:
            decoder.kill()
    record_metric(
        "from an event's first frame to its alert", f"{latency_seconds:.2f} s  (target 1.5 s)"
    )
    record_metric(
        "CPU of watch / decoding, 720p",
        f"{watch_cpu_seconds / decoder_cpu_seconds:.2f}x  (target 1.3x at most)",
    )
    assert tuple(closed_alert["box"]) in [event.box for event in events]
    assert (
        max(latency_seconds / 1.5, watch_cpu_seconds / decoder_cpu_seconds / 1.3)
        < MAX_SLOWDOWN_FACTOR
    )


@pytest.mark.parametrize("mode", ["a model", "no model"])
def test_watch_memory_does_not_grow(mode, create_looped_video, tmp_path, record_metric):
    if mode == "no model" and SOAK_HOURS < 4:
        pytest.skip("its sample is still filling; `make soak` runs it")
    video_path, model_path = create_looped_video("360x240", 3600 * SOAK_HOURS)
    options = ["--model", model_path] if mode == "a model" else ["--state", tmp_path / "state"]
    command = commands.build_fastad_command("watch", video_path, "--speed", "inf", *options)
    rss_megabytes = []
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                rss_megabytes.append(process.memory_info().rss / 2**20)
            time.sleep(0.05)
    peak_megabytes = [max(quarter) for quarter in np.array_split(rss_megabytes, 4)]
    record_metric(
        f"watch for {SOAK_HOURS:g} h, {mode}",
        "MB by quarter: " + ", ".join(f"{peak:.0f}" for peak in peak_megabytes),
    )
    assert process.returncode == 0
    assert peak_megabytes[3] < 1.1 * max(peak_megabytes[:2])
