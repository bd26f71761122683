"""Dropped frames, memory, CPU time and alert latency of `fastad serve` with 16 RTSP cameras."""

import math
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import numpy as np
import psutil
import pytest

import fastad
from benchmarks.conftest import MAX_SLOWDOWN_FACTOR
from benchmarks.support.camera_array import CameraArray
from benchmarks.support.camera_inputs import create_walkers_clips
from fastad.live.config_file import read_config
from fastad.live.state_directory import StateDirectory
from tests.support.inbox_servers import ServeProcess, write_config
from tests.support.media import concatenate_videos, requires_data
from tests.support.servers import serve_webhook

pytestmark = [requires_data, pytest.mark.long]

CAMERA_COUNT, MAX_MEGABYTES, TARGET_LATENCY_SECONDS = 16, 1000, 2.0
FULL_SAMPLE_SECONDS = 370
FULL_SAMPLE_RUN_SECONDS, FIRST_FIT_RUN_SECONDS = 100, 30
POLL_SECONDS, CAMERA_PAGE_SECONDS = 0.25, 5.0


@pytest.fixture(scope="module")
def clip_paths():
    return create_walkers_clips()


def read_peak_megabytes(pid):
    """Return the highest RSS of the process `pid`, or 0 if it has ended."""
    with suppress(OSError), open(f"/proc/{pid}/status") as file:
        return sum(int(line.split()[1]) for line in file if "VmHWM" in line) * 1024 / 1e6
    return 0.0


class InboxClient:
    """Uses the inbox of `server` as a busy person would, and samples the server's memory.

    Attributes:
        arrival_times: The Unix time at which each event was first listed, by ID.
        child_megabytes: The highest RSS of any child process, which fits a model.
    """

    def __init__(self, server):
        self._server, self._process = server, psutil.Process(server.process.pid)
        self.arrival_times, self._played_ids, self.child_megabytes = {}, set(), 0.0

    @property
    def peak_megabytes(self):
        """The sum of the peaks of the server and of its largest child, which is an upper bound."""
        return read_peak_megabytes(self._process.pid) + self.child_megabytes

    def get(self, path):
        return self._server.client.get(path).raise_for_status()

    def list_cameras(self):
        return self.get("/api/cameras").json()

    def add_ignore_region(self, camera):
        regions = {"watch": [], "ignore": [[[20, 20], [90, 20], [90, 50]]]}
        url = f"/api/cameras/{camera['id']}/regions"
        self._server.client.put(url, json=regions).raise_for_status()

    def poll_until(self, condition):
        """Poll until `condition` holds for the cameras. Return the server's load, in cores."""
        started_at, initial_seconds = time.monotonic(), sum(self._process.cpu_times()[:4])
        while not condition(cameras := self.list_cameras()):
            assert time.monotonic() < started_at + 150
            pending_urls = [f"{c['picture_url']}?width=320" for c in cameras if c["picture_url"]]
            deadline = time.monotonic() + CAMERA_PAGE_SECONDS
            while time.monotonic() < deadline:
                self._list_events(pending_urls)
                child_peaks = (read_peak_megabytes(child.pid) for child in self._process.children())
                self.child_megabytes = max([self.child_megabytes, *child_peaks])
                next_poll_time = time.monotonic() + POLL_SECONDS
                while pending_urls and time.monotonic() < next_poll_time:
                    self._server.client.get(pending_urls.pop())
                time.sleep(max(0, next_poll_time - time.monotonic()))
        cpu_seconds = sum(self._process.cpu_times()[:4]) - initial_seconds
        return cpu_seconds / (time.monotonic() - started_at)

    def _list_events(self, pending_urls):
        """Note the new events, and queue their thumbnails and one clip in ten."""
        for event in self.get("/api/events?order=time&limit=50").json()["events"]:
            if event["id"] not in self.arrival_times:
                self.arrival_times[event["id"]] = time.time()
                pending_urls.append(event["thumbnail_url"])
            if event["clip_state"] == "ready" and event["id"] not in self._played_ids:
                self._played_ids.add(event["id"])
                if len(self._played_ids) % 10 == 0:
                    pending_urls += [event["picture_url"], event["clip_url"]]


def seed_state(config_path, state_directory, normal_path, directory):
    """Give each camera in `config_path` a model and a full sample of `normal_path`."""
    video_path = concatenate_videos(directory / "seed.mp4", [normal_path], FULL_SAMPLE_SECONDS + 10)
    seed_directory = directory / "seed"
    list(
        fastad.Watch(video_path, warm_up=FULL_SAMPLE_SECONDS, state=seed_directory, speed=math.inf)
    )
    (model_path,) = seed_directory.glob("*/camera.model")
    assert fastad.load(model_path).training_frame_count > 3400
    for camera in read_config(config_path).cameras:
        state = StateDirectory(state_directory, camera.address, camera.model_or_trainer)
        shutil.copytree(model_path.parent, state.path, ignore=shutil.ignore_patterns("*.json"))


def measure_latencies(cameras, alerts, arrival_times, start_time, end_time):
    """Return the seconds from each event's first frame to the receiver and to the inbox."""
    latencies = []
    for alert in alerts:
        # Stream time starts at a keyframe, which ties it to the camera's own clock.
        origin = datetime.fromisoformat(alert["time"]).timestamp() - alert["start"]
        event_time = cameras.find_keyframe_time(alert["source"], origin) + alert["start"]
        if start_time <= event_time < end_time:
            latencies.append(
                np.subtract(
                    [alert["received"], arrival_times.get(alert["id"], math.inf)], event_time
                )
            )
    return np.array(latencies)


@pytest.mark.parametrize("case", ["watching", "refits", "first fits"])
def test_16_cameras_meet_targets(case, clip_paths, tmp_path, record_metric):
    """Cameras with full samples watch, or all get a region and a refit; or new ones warm up."""
    has_state = case != "first fits"
    cameras, alerts, state_directory = (
        CameraArray(clip_paths[1], CAMERA_COUNT),
        [],
        tmp_path / "state",
    )

    def receive_message(message):
        if message["state"] == "open":
            alerts.append(message | {"received": time.time()})
        return 204

    def are_watching(camera_list):
        return all(camera["health"]["state"] == "watching" for camera in camera_list)

    with serve_webhook(receive_message) as webhook:
        config_path = write_config(
            tmp_path,
            {name: {"url": url} for name, url in cameras.urls.items()},
            state=state_directory,
            webhook=webhook.url,
            warm_up=20,
        )
        if has_state:
            seed_state(config_path, state_directory, clip_paths[0], tmp_path)
        with cameras.run(tmp_path), ServeProcess("--config", config_path) as server:
            client = InboxClient(server)
            client.poll_until(are_watching)
            started_at, seconds = (
                time.time(),
                FULL_SAMPLE_RUN_SECONDS if has_state else FIRST_FIT_RUN_SECONDS,
            )
            with ThreadPoolExecutor(1) as executor:
                changed_cameras = client.list_cameras() if case == "refits" else []
                responses = executor.map(client.add_ignore_region, changed_cameras)
                core_count = client.poll_until(lambda _: time.time() > started_at + seconds)
                list(responses)
            ended_at, peak_megabytes = time.time() - CAMERA_PAGE_SECONDS, client.peak_megabytes
            healths = [camera["health"] for camera in client.list_cameras()]

    prefix = f"{CAMERA_COUNT} cameras, {case}"
    dropped_count = sum(health["dropped_frame_count"] for health in healths)
    record_metric(f"{prefix}: dropped frames", f"{dropped_count}  (target 0)")
    record_metric(f"{prefix}: peak RSS", f"{peak_megabytes:.0f} MB  (target {MAX_MEGABYTES} MB)")
    record_metric(f"{prefix}: CPU", f"{core_count:.2f} cores")
    if case == "refits":
        paths = state_directory.glob("*/camera.model")
        fitted_count = sum(path.stat().st_mtime > started_at for path in paths)
        record_metric(f"{prefix}: completed", f"{fitted_count} in {FULL_SAMPLE_RUN_SECONDS} s")
    latencies = measure_latencies(cameras, alerts, client.arrival_times, started_at, ended_at)
    for name, seconds in zip(["receiver", "inbox"], latencies.T, strict=True):
        median, high, maximum = np.quantile(seconds, [0.5, 0.95, 1], method="higher")
        record_metric(
            f"{prefix}: to the {name}",
            f"median {median:.2f} s, 95% {high:.2f} s, maximum {maximum:.2f} s of "
            f"{len(seconds)} events  (target {TARGET_LATENCY_SECONDS:g} s)",
        )
    assert dropped_count == sum(health["reconnection_count"] for health in healths) == 0
    assert peak_megabytes < MAX_MEGABYTES
    assert (
        np.quantile(latencies, 0.95, method="higher") < MAX_SLOWDOWN_FACTOR * TARGET_LATENCY_SECONDS
    )
