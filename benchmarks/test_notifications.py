"""The time from an event's first frame to its picture at a receiver."""

import pytest

import fastad
from benchmarks.conftest import MAX_SLOWDOWN_FACTOR
from tests.support.media import concatenate_videos, requires_data
from tests.support.notifications import serve_phone
from tests.support.servers import WatchProcess, create_rtsp_server, wait_until

pytestmark = [requires_data, pytest.mark.long]

TARGET_SECONDS = 2.0


def test_picture_reaches_the_phone_in_time(motorway_files, tmp_path, record_metric):
    """A 720p RTSP camera, and Apprise's JSON service on the loopback interface."""
    normal_path, reversed_path, model_path = motorway_files
    video_path = concatenate_videos(tmp_path / "camera.mp4", [normal_path, reversed_path])
    event = fastad.detect(video_path, fastad.load(model_path)).events[0]
    options = ["--model", model_path, "--state", tmp_path / "state"]
    with (
        create_rtsp_server(tmp_path, video_path) as server,
        serve_phone() as phone,
        WatchProcess(server.url, *options, "--notify", phone.url) as watch,
    ):
        alert, message = watch.wait_for_alert(0), wait_until(lambda: phone.delivered)[0]
        latency_seconds = message["received"] - server.read_start_times()[0] - event.start
    record_metric(
        "from an event's first frame to its notification",
        f"{latency_seconds:.2f} s, {message['received'] - alert['printed']:.2f} s after its alert"
        f"  (target {TARGET_SECONDS} s)",
    )
    assert len(message["attachments"]) == 1
    assert latency_seconds < TARGET_SECONDS * MAX_SLOWDOWN_FACTOR
