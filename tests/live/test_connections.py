"""Cameras with outlier timestamps, long GOPs, several tracks or denied logins."""

import itertools
import math
import threading
import time
from datetime import datetime

import av
import pytest

import fastad
from fastad.live import camera_monitor, decode_session
from tests.support.live_sources import (
    collect_messages,
    encode_segments,
    get_closed_alerts,
    get_message_kind,
    read_nal_units,
    run_rtsp_server,
    send_response,
    stall_tracker_once,
)
from tests.support.media import read_gray_frames, write_video
from tests.support.servers import run_http_server


def send_stream_header(request):
    request.send_response(200)
    request.end_headers()


@pytest.fixture(scope="module")
def segments(incident_frames, tmp_path_factory):
    """MPEG-TS segments of three seconds each."""
    return encode_segments(tmp_path_factory.mktemp("segments") / "a.ts", incident_frames, 30)


@pytest.mark.parametrize(("offset", "b_frame_count"), [(3600, 0), (-3600, 0), (3600, 2)])
def test_outlier_rtp_timestamp_is_ignored(incident_frames, model, tmp_path, offset, b_frame_count):
    options = {"preset": "ultrafast", "g": "10", "bf": str(b_frame_count)}
    options["x264-params"] = "slice-max-size=1000"  # so that each NAL unit fits in an RTP packet
    path = write_video(tmp_path / "a.ts", incident_frames, options=options)
    packets = read_nal_units(path)
    packets[35] = (packets[35][0] + offset, packets[35][1])
    with run_rtsp_server(packets, [0.002] * len(packets)) as url:
        watch = fastad.Watch(url, model, clips=tmp_path / "clips", lead=2)
        messages = collect_messages(watch, lambda message: get_message_kind(message) == "lost")
    (alert,), (expected,) = get_closed_alerts(messages), fastad.detect(path, model).events
    assert alert.event.start == pytest.approx(expected.start, abs=0.3)
    assert (datetime.now().astimezone() - alert.time).total_seconds() == pytest.approx(0, abs=60)
    assert read_gray_frames(alert.snapshot).size
    assert len(read_gray_frames(alert.clip)) > 10 * (expected.end - expected.start + 3)
    with av.open(alert.clip) as clip:
        assert clip.duration < 12 * av.time_base


def test_outlier_check_causes_no_outage_when_the_frame_rate_falls(incident_frames, model, tmp_path):
    options = {"preset": "ultrafast", "g": "10", "x264-params": "slice-max-size=1000"}
    timestamps = [index / 10 for index in range(30)] + [5 + 2 * index for index in range(6)]
    path = write_video(
        tmp_path / "a.ts", incident_frames[:36], timestamps=timestamps, options=options
    )
    with run_rtsp_server(read_nal_units(path), [0] * 30 + [0.4] * 6) as url:
        watch = fastad.Watch(url, model, timeout=1)
        messages = collect_messages(watch, lambda message: get_message_kind(message) == "lost")
    assert messages[0].kind == "ready"
    assert "the stream ended" in messages[-1].text


def test_long_wait_for_keyframe_is_reported_and_is_no_outage(
    incident_frames, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(decode_session, "_KEYFRAME_NOTICE_SECONDS", 0.2)
    monkeypatch.setattr(decode_session, "_DECODE_TIMEOUT_SECONDS", 0)
    path = write_video(
        tmp_path / "a.ts", incident_frames, options={"preset": "ultrafast", "g": "90"}
    )
    data = path.read_bytes()
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]

    def send_stream(request):
        send_stream_header(request)
        request.wfile.write(data[: offsets[0]] + data[offsets[1] : offsets[70]])
        for start, end in itertools.pairwise(offsets[70:]):
            time.sleep(0.1)
            request.wfile.write(data[start:end])

    with run_http_server(send_stream) as url:
        watch = fastad.Watch(url, model, timeout=1)
        messages = collect_messages(watch, lambda message: message.kind != "waiting")
    assert [message.kind for message in messages[:2]] == ["waiting", "ready"]
    assert "waiting for a keyframe" in messages[0].text


def test_stall_of_a_few_seconds_drops_no_frames(sample_directory, model, monkeypatch):
    stall_tracker_once(monkeypatch, 2.2)
    messages = list(fastad.Watch(sample_directory / "incident.mp4", model, speed=50))
    assert [*map(get_message_kind, messages)] == ["ready", "open", "closed"]


@pytest.mark.parametrize("is_live", [False, True])
def test_every_video_track_is_watched(normal_frames, incident_frames, model, tmp_path, is_live):
    paths = [
        write_video(tmp_path / f"{index}.ts", frames)
        for index, frames in enumerate([normal_frames[: len(incident_frames)], incident_frames])
    ]
    with (
        av.open(paths[0]) as first_input,
        av.open(paths[1]) as second_input,
        av.open(path := tmp_path / "tracks.ts", "w") as output,
    ):
        streams = [
            output.add_stream_from_template(container.streams.video[0])
            for container in (first_input, second_input)
        ]
        for packets in zip(first_input.demux(), second_input.demux(), strict=True):
            for packet, stream in zip(packets, streams, strict=True):
                packet.stream = stream
                output.mux([packet] if packet.size else [])

    def send_stream(request):
        send_stream_header(request)
        request.wfile.write(path.read_bytes())

    with run_http_server(send_stream) as url:
        watch = fastad.Watch(url if is_live else path, model, names=["gate"], speed=math.inf)
        messages = collect_messages(watch, lambda message: get_message_kind(message) == "closed")
    alert = get_closed_alerts(messages)[0]
    assert (alert.source, alert.event.stream) == ("gate (track 2)", 1)
    assert alert.event.start == pytest.approx(5.2, abs=0.3)


def test_event_in_corrupt_frames_is_marked_as_in_detect(full_scene_frames, model, tmp_path):
    options = {"preset": "ultrafast", "g": "600"}
    path = write_video(tmp_path / "a.ts", full_scene_frames[500:], options=options)
    with av.open(path) as container:
        offset = [packet.pos for packet in container.demux()][10] + 188
    data = path.read_bytes()
    path.write_bytes(data[:offset] + data[offset + 188 :])
    events = [alert.event for alert in get_closed_alerts(fastad.Watch(path, model, speed=math.inf))]
    assert events == fastad.detect(path, model).events
    assert events[-1].damaged


def record_retry_delays(statuses, segment, model, monkeypatch):
    """Answer with each of `statuses`. Return the delays between attempts, and the notices."""
    delays, remaining_statuses = [], list(statuses)

    class RecordingStopEvent(threading.Event):
        def wait(self, timeout=None):
            delays.append(timeout)
            return not remaining_statuses

    def handle_request(request):
        if (status := remaining_statuses.pop(0)) != 200:
            return send_response(request, status=status)
        send_stream_header(request)
        request.wfile.write(segment)

    def create_session(name, reader, timeout, stop_event, emit_notice):
        return decode_session.DecodeSession(name, reader, timeout, threading.Event(), emit_notice)

    initialize = camera_monitor.CameraMonitor.__init__

    def initialize_without_delays(self, *arguments, **options):
        initialize(self, *arguments, **options)
        self._stop_event = RecordingStopEvent()

    monkeypatch.setattr(camera_monitor, "DecodeSession", create_session)
    monkeypatch.setattr(camera_monitor.CameraMonitor, "__init__", initialize_without_delays)
    with run_http_server(handle_request) as url:
        notices = list(fastad.Watch(url, model))
    return delays[1:], [notice.kind for notice in notices]


@pytest.mark.parametrize(
    ("statuses", "expected_delays", "expected_kinds"),
    [
        ([403, 200], [15, 0.5], ["lost", "ready", "lost"]),
        ([401, 200], [5, 0.5], ["ready", "lost"]),
        ([401, 401, 200], [5], ["error"]),
        ([503, 401, 401], [0.5, 15, 60], ["lost", "lost"]),
        ([200, *[401] * 5], [0.5, 15, 60, 240, 900, 900], ["ready", "lost", "lost"]),
        ([403, 503, 403], [15, 0.5, 60], ["lost"] * 3),
        ([403, 200, 403], [15, 0.5, 15], ["lost", "ready", "lost", "lost"]),
    ],
    ids=["forbidden", "one 401", "wrong password", "booting", "changed", "alternating", "reset"],
)
def test_denied_access_is_retried_with_long_delays(
    segments, model, monkeypatch, statuses, expected_delays, expected_kinds
):
    delays, kinds = record_retry_delays(statuses, segments[0], model, monkeypatch)
    assert (delays, kinds) == (expected_delays, expected_kinds)
