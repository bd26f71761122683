"""From an Incident verdict in `fastad serve` to alerts on like events, with the real encoder."""

import time

import av
import numpy as np
import psutil
import pytest

import fastad
from benchmarks.test_live_recognition import FPS, URFD_DIRECTORY, read_falls
from tests.support.inbox_servers import ServeProcess, write_config
from tests.support.media import requires_data, write_video
from tests.support.servers import wait_until

pytestmark = [requires_data, pytest.mark.long]
_PADDING_FRAME_COUNT = 3 * FPS // 2  # a clip's first and last frames are repeated
_TIMEOUT_SECONDS = 240


def write_stream(path, clip_paths):
    """Join `clip_paths`, and return the time in seconds at which each one ends."""
    frames, end_times = [], []
    for clip_path in clip_paths:
        with av.open(clip_path) as container:
            clip = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        frames += clip[:1] * _PADDING_FRAME_COUNT + clip + clip[-1:] * _PADDING_FRAME_COUNT
        end_times.append(len(frames) / FPS)
    write_video(path, frames, FPS, options={"preset": "veryfast", "bf": "0", "g": str(FPS)})
    return np.array(end_times)


def test_one_incident_alerts_on_later_falls(tmp_path, record_metric):
    normal_paths, falls = sorted(URFD_DIRECTORY.glob("train/*.mp4")), [f[0] for f in read_falls()]
    fastad.fit(normal_paths[::2]).save(tmp_path / "room.model")
    taught_paths = [*normal_paths[:8:2], falls[1]]
    later_paths = [path for i in range(1, 7) for path in (falls[2 * i], normal_paths[2 * i - 1])]
    end_times = write_stream(tmp_path / "room.mp4", taught_paths + later_paths)
    config = write_config(tmp_path, {"room": {"url": "room.mp4", "model": "room.model"}})
    with ServeProcess("--config", config) as server:
        client, process = server.client, psutil.Process(server.process.pid)

        def find_fall_alert():
            time_range = end_times[len(taught_paths) - 2 : len(taught_paths)]
            alerts = [a for a in server.alerts if a["state"] == "closed" and a["cue"] != "camera"]
            return next((a for a in alerts if time_range[0] < a["peak"] < time_range[1]), None)

        def read_camera():
            return client.get("/api/cameras").json()[0]

        wait_until(find_fall_alert, _TIMEOUT_SECONDS)
        initial_megabytes, marked_at = process.memory_info().rss / 2**20, time.time()
        initial_cpu_seconds = sum(process.cpu_times()[:4])
        client.put(f"/api/events/{find_fall_alert()['id']}/verdict", json={"label": "incident"})
        while (teaching := read_camera()["teaching"])["state"] != "ready":
            assert time.time() < marked_at + _TIMEOUT_SECONDS, teaching
            time.sleep(0.25)
        ready_at, cpu_seconds = time.time(), sum(process.cpu_times()[:4]) - initial_cpu_seconds
        while read_camera()["health"]["state"] != "stopped":
            time.sleep(1)
        health, megabytes = read_camera()["health"], process.memory_info().rss / 2**20
        assert not any("libtorch" in item.path for item in process.memory_maps())
    alerts = [a for a in server.alerts if (a["state"], a["cue"]) == ("open", "learned")]
    clip_indexes = {int(end_times.searchsorted(a["peak"])) - len(taught_paths) for a in alerts}
    record_metric("status", teaching["message"])
    record_metric("verdict to ready", f"{ready_at - marked_at:.1f} s, {cpu_seconds:.1f} CPU s")
    record_metric("verdict to the first taught alert", f"{alerts[0]['printed'] - marked_at:.1f} s")
    record_metric("later clips with a taught alert; falls are even", sorted(clip_indexes))
    record_metric("memory", f"{initial_megabytes:.0f} MB, then {megabytes:.0f} MB")
    record_metric("dropped frames", health["dropped_frame_count"])
    assert health["dropped_frame_count"] == 0
