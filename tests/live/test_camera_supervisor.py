"""The status of each camera, and the isolation of its failures."""

import io
import math
import threading
import time

import numpy as np
import pytest
from PIL import Image

import fastad
from fastad.live import camera_locks, packet_reader, sample_fitting
from fastad.live.addresses import CameraAddress
from fastad.live.camera_status import StatusRecorder
from fastad.live.playlists import PlaylistState
from fastad.scoring.detector import Detector
from fastad.store.database import open_index
from tests.support.live_sources import (
    collect_messages,
    encode_segments,
    get_closed_alerts,
    get_notice_texts,
    send_response,
)
from tests.support.media import write_video
from tests.support.servers import PASSWORD, run_http_server, wait_until


@pytest.fixture(scope="module")
def stream_data(incident_frames, tmp_path_factory):
    return b"".join(encode_segments(tmp_path_factory.mktemp("ts") / "a.ts", incident_frames, 30))


@pytest.fixture
def camera_url(stream_data):
    """A live camera with a password. It sends the incident at once, and then nothing."""
    closed_event = threading.Event()

    def send_stream(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(stream_data)
        closed_event.wait()

    with run_http_server(send_stream) as url:
        yield url.replace("//", f"//guard:{PASSWORD}@")
        closed_event.set()


def test_status_and_picture_are_available_during_the_warm_up(camera_url, incident_frames):
    watch = fastad.Watch(camera_url, warm_up=24, timeout=100)
    (status,) = watch.get_camera_statuses()
    assert (status.state, watch.get_picture(status.name)) == ("connecting", None)
    next(messages := iter(watch))
    wait_until(lambda: watch.get_camera_statuses()[0].frame_count > 110)
    (status,) = watch.get_camera_statuses()
    messages.close()
    assert (status.state, status.frame_size) == ("warming_up", (320, 240))
    assert (status.fps, status.warm_up_fraction) == pytest.approx((10, 0.5), rel=0.1)
    assert PASSWORD not in repr(status)
    picture = Image.open(io.BytesIO(watch.get_picture(status.name))).convert("L")
    assert np.abs(np.asarray(picture, float) - incident_frames[-5]).mean() < 8
    assert watch.get_camera_statuses()[0].state == "stopped"


@pytest.mark.usefixtures("short_backoff")
def test_exception_restarts_only_its_camera_and_closes_its_alert(
    camera_url, sample_directory, model, monkeypatch, tmp_path
):
    pop_updates = Detector.pop_updates

    def fail_during_first_event(self, *arguments, **options):
        status = watch.get_camera_statuses()[0]
        is_first_camera = threading.current_thread().name == status.name
        if is_first_camera and status.event_count and not status.failure_count:
            raise ZeroDivisionError(camera_url)
        return pop_updates(self, *arguments, **options)

    monkeypatch.setattr(Detector, "pop_updates", fail_during_first_event)
    urls, index = [camera_url, sample_directory / "incident.mp4"], tmp_path / "index"
    watch = fastad.Watch(
        urls, model, names=["gate", "yard"], speed=math.inf, timeout=100, index=index
    )
    sources = []

    def is_last(message):
        sources.extend(alert.source for alert in get_closed_alerts([message]))
        return len(sources) == 3

    (text,) = get_notice_texts(collect_messages(watch, is_last), "error")
    assert text.startswith("unexpected ZeroDivisionError at test_camera_supervisor.py:")
    assert PASSWORD not in text
    assert sorted(sources) == ["gate", "gate", "yard"]
    statuses = watch.get_camera_statuses()
    assert [(status.failure_count, status.event_count) for status in statuses] == [(1, 2), (0, 1)]
    with open_index(index) as connection:
        camera_ids = {row[0] for row in connection.execute("SELECT public_id FROM cameras")}
    assert camera_ids == {status.camera_id for status in statuses}


def test_exception_in_a_fit_abandons_a_file(sample_directory, monkeypatch):
    monkeypatch.setattr(sample_fitting, "fit_unsupervised", lambda *arguments: 1 / 0)
    watch = fastad.Watch(sample_directory / "normal.mp4", warm_up=2, speed=math.inf)
    (text,) = get_notice_texts(watch, "error")
    (status,) = watch.get_camera_statuses()
    assert (status.state, status.cause) == ("failed", text)
    assert "ZeroDivisionError" in text


@pytest.mark.parametrize(
    ("http_status", "expected_state", "expected_cause"),
    [(401, "failed", "the user name or password was refused"), (503, "offline", "Server")],
)
def test_unavailable_camera_shows_its_cause_until_the_stop(
    model, monkeypatch, http_status, expected_state, expected_cause
):
    monkeypatch.setattr("fastad.live.reconnection._LOGIN_CONFIRMATION_SECONDS", 0)
    with run_http_server(lambda request: send_response(request, status=http_status)) as url:
        watch = fastad.Watch(url, model)
        next(messages := watch.iter_messages(until_stopped=True))
        (status,) = watch.get_camera_statuses()
        assert not watch.join(0.05)
        messages.close()
    assert status.state == expected_state
    assert expected_cause in status.cause


def test_flooding_stream_is_throttled(camera_url, monkeypatch):
    monkeypatch.setattr(packet_reader, "_MAX_BURST_PACKETS", 10)
    address, started_at = CameraAddress.parse("gate", camera_url), time.monotonic()
    with packet_reader.PacketReader(address, 1, 100, None, PlaylistState(), 0) as reader:
        items = filter(None, iter(lambda: reader.get_next_item(block=True), 0))
        for _ in range(71):  # the stream, the burst, and 60 packets at 240 per second
            next(items)
    assert time.monotonic() - started_at >= 0.24


def test_camera_that_hangs_while_scoring_does_not_stop_another(
    sample_directory, model, monkeypatch
):
    monkeypatch.setattr(camera_locks, "_SCORING_TIMEOUT_SECONDS", 0.01)
    with camera_locks.hold_scoring_lock():
        messages = list(fastad.Watch(sample_directory / "incident.mp4", model, speed=math.inf))
    assert len(get_closed_alerts(messages)) == 1


def test_status_names_the_tampering_of_an_open_event(normal_frames, model, tmp_path, monkeypatch):
    frames = np.concatenate([normal_frames[:30], np.zeros_like(normal_frames[:100])])
    causes, set_state = [], StatusRecorder.set_state

    def record_cause(self, *arguments):
        set_state(self, *arguments)
        causes.append(self.status.cause)

    monkeypatch.setattr(StatusRecorder, "set_state", record_cause)
    list(fastad.Watch(write_video(tmp_path / "a.mp4", frames), model, speed=math.inf))
    assert any("covered" in cause for cause in filter(None, causes))
