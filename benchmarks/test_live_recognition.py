"""The delay of a taught alert in `fastad watch`, and the CPU time and memory of recognition."""

import csv
import time

import av
import numpy as np
import psutil
import pytest

import fastad
from benchmarks.test_live import get_cpu_seconds
from tests.support.media import DATA_DIRECTORY, requires_data, write_video
from tests.support.servers import WatchProcess, create_rtsp_server

pytestmark = [requires_data, pytest.mark.long]
URFD_DIRECTORY, FPS = DATA_DIRECTORY / "urfd", 30
TARGET_DELAY_SECONDS = 3.0
# Each clip's first and last frames are repeated, since it ends with its fall.
LEAD_FRAME_COUNT, TAIL_FRAME_COUNT = 2 * FPS, 3 * FPS


def read_falls():
    """Return the path, the first frame and the last frame of each fall."""
    with open(URFD_DIRECTORY / "labels.csv") as file:
        return [
            (URFD_DIRECTORY / "test" / name, int(first_frame), int(last_frame))
            for name, first_frame, last_frame in list(csv.reader(file))[1:]
        ]


@pytest.fixture(scope="module")
def taught_run(work_directory):
    """Return the paths of a model of URFD, and of a run taught with its odd-numbered falls."""
    model, index_directory = fastad.fit(URFD_DIRECTORY / "train"), work_directory / "urfd.index"
    model.save(model_path := work_directory / "urfd.model")
    falls, normal_paths = read_falls()[::2], sorted(URFD_DIRECTORY.glob("train/*.mp4"))[::2]
    fastad.index([path for path, *_ in falls] + normal_paths, index_directory, model)
    rows = [(path, first / FPS, last / FPS, "incident") for path, first, last in falls]
    rows += [(path, 0, 3, "normal") for path in normal_paths]
    with open(verdict_path := work_directory / "urfd.csv", "w") as file:
        csv.writer(file).writerows([("video", "start", "end", "verdict"), *rows])
    fastad.teach(index_directory, work_directory / "falls", verdicts=verdict_path)
    return model_path, work_directory / "falls"


def write_fall_stream(path):
    """Join the even-numbered falls, and return the seconds of each one's start, end and cut."""
    frames, frame_indexes = [], []
    for clip_path, first_frame, last_frame in read_falls()[1::2]:
        with av.open(clip_path) as container:
            clip = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        offset = len(frames) + LEAD_FRAME_COUNT
        frames += clip[:1] * LEAD_FRAME_COUNT + clip + clip[-1:] * TAIL_FRAME_COUNT
        frame_indexes.append((offset + first_frame, offset + last_frame, len(frames)))
    write_video(path, frames, FPS, options={"preset": "veryfast", "bf": "0", "g": str(FPS)})
    return np.array(frame_indexes) / FPS


def test_taught_alert_delay_meets_target(taught_run, tmp_path, record_metric):
    model_path, run_directory = taught_run
    fall_times = write_fall_stream(video_path := tmp_path / "falls.mp4")
    with (
        create_rtsp_server(tmp_path, video_path) as server,
        WatchProcess(server.url, "--model", model_path, "--ranker", run_directory) as watch,
    ):
        watch.wait_for_stderr("watching")
        origin = server.read_start_times()[0]
        time.sleep(origin + fall_times[-1, 2] + TARGET_DELAY_SECONDS - time.time())
    rows = []  # the fall's start and end, the end of the sample that fired, and the alert
    for start, end, cut in fall_times:
        for alert in watch.alerts:
            is_taught = (alert["state"], alert["cue"]) == ("open", "learned")
            if is_taught and start < alert["end"] < cut:
                rows.append((start, end, alert["end"], alert["printed"] - origin))
                break
    starts, ends, sample_ends, alert_times = np.transpose(rows)
    record_metric("held-out falls with a taught alert", f"{len(rows)} of {len(fall_times)}")
    for name, seconds in {
        "a fall's first frame to its alert": alert_times - starts,
        "  to the end of the sample that fires": sample_ends - starts,
        "  from there to the alert": alert_times - sample_ends,
        "a fall's last frame to its alert": alert_times - ends,
    }.items():
        record_metric(name, f"median {np.median(seconds):.2f} s, maximum {seconds.max():.2f} s")
    assert len(rows) >= 0.6 * len(fall_times)
    assert np.median(alert_times - starts) < TARGET_DELAY_SECONDS


@pytest.mark.parametrize("camera_count", [1, 2])
@pytest.mark.parametrize("has_ranker", [False, True])
def test_cost_of_busy_cameras(taught_run, motorway_files, record_metric, camera_count, has_ranker):
    video_path, _, model_path = motorway_files
    options = [f"--name={index}" for index in range(camera_count)]
    options += ["--ranker", taught_run[1]] * has_ranker
    with WatchProcess(*[video_path] * camera_count, "--model", model_path, *options) as watch:
        watch.wait_for_stderr("watching", camera_count)
        time.sleep(3)
        initial_cpu_seconds = get_cpu_seconds(watch.process)
        time.sleep(seconds := 15)
        core_count = (get_cpu_seconds(watch.process) - initial_cpu_seconds) / seconds
        megabytes = psutil.Process(watch.process.pid).memory_info().rss / 2**20
        assert watch.stop() == 0
    drop_text = ", dropped crops" * any("fell behind" in line for line in watch.stderr_lines)
    record_metric(
        f"{camera_count} x 720p motorway{', --ranker' * has_ranker}",
        f"{core_count:.2f} cores, {megabytes:.0f} MB{drop_text}",
    )
