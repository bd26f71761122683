"""`Watch` on files that are replayed as cameras."""

import json
import os
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest
from PIL import Image

import fastad
from fastad.live import addresses, decode_session
from fastad.scoring import event_builder
from tests.support.live_sources import (
    collect_alerts_and_notices,
    get_closed_events,
    stall_tracker_once,
)
from tests.support.media import (
    DATA_DIRECTORY,
    has_color,
    read_gray_frames,
    requires_data,
    write_video,
)


@pytest.mark.parametrize("name", ["a.mp4", "open.ts", "hevc.mp4", "b.avi", "mjpeg.avi", "a.h264"])
def test_watch_matches_detect_and_saves_snapshot_and_clip(get_video_path, model, name, tmp_path):
    alerts, _ = collect_alerts_and_notices(
        get_video_path(name), model, fps=20, clips=tmp_path, lead=2
    )
    (event,) = get_closed_events(alerts)
    assert [event] == fastad.detect(get_video_path(name), model, fps=20).events
    assert sorted(map(str, tmp_path.iterdir())) == [alerts[1].snapshot, alerts[1].clip]
    (clip_event,) = fastad.detect(alerts[1].clip, model).events
    assert 1.7 <= clip_event.start <= 2.8  # stream copy starts at the keyframe before the padding
    assert clip_event.end - clip_event.start == pytest.approx(event.end - event.start, abs=0.3)
    pixels = np.asarray(Image.open(alerts[0].snapshot)).astype(int)
    x, y, width, _ = alerts[0].event.box
    assert (pixels[..., 0] - pixels[..., 2])[y, x : x + width].mean() > 60  # the box is yellow


@pytest.mark.slow
@requires_data
@pytest.mark.parametrize(
    "name", ["motorway_cyclist.avi", "campus_walkers.avi", "motorway_720p_vfr.mp4"]
)
def test_watch_matches_detect_on_real_footage(name):
    model = fastad.fit(DATA_DIRECTORY / "cctv" / name, false_alarms=350)
    model = replace(model, threshold=0.3)
    alerts, _ = collect_alerts_and_notices(DATA_DIRECTORY / "cctv" / name, model)
    expected = fastad.detect(DATA_DIRECTORY / "cctv" / name, model).events
    # Alerts are in the order of closing, which differs from that of starting if events overlap.
    get_sort_key = attrgetter("first_frame", "peak_frame", "box")
    events = sorted(get_closed_events(alerts), key=get_sort_key)
    assert events == sorted(expected, key=get_sort_key) != []


def test_failing_camera_does_not_stop_the_others(sample_directory, model):
    paths = [
        sample_directory / "incident.mp4",
        sample_directory / "missing.mp4",
        sample_directory / "normal.mp4",
    ]
    alerts, notices = collect_alerts_and_notices([*paths, paths[0]], model)
    sources = [alert.source for alert in alerts]
    assert sorted(sources) == [str(paths[0])] * 2 + [f"{paths[0]} (2)"] * 2
    assert [notice.source for notice in notices if notice.kind == "error"] == [str(paths[1])]


def test_truncated_file_gives_error_notice(get_video_path, model, tmp_path):
    (tmp_path / "cut.avi").write_bytes(get_video_path("b.avi").read_bytes()[:300_000])
    _, notices = collect_alerts_and_notices(tmp_path / "cut.avi", model)
    assert (notices[-1].kind, notices[-1].text[:16]) == ("error", "only partly read")


def test_view_notice_is_emitted_when_tampering_outlasts_its_event(
    normal_frames, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(event_builder, "MAX_EVENT_SECONDS", 5)
    frames = np.concatenate(
        [normal_frames[:50], np.full_like(normal_frames[:100], 20), normal_frames[50:130]]
    )
    alerts, notices = collect_alerts_and_notices(write_video(tmp_path / "a.mp4", frames), model)
    assert get_closed_events(alerts)[0].cue == "camera"
    assert [notice.text for notice in notices if notice.kind == "view"] == [
        "the camera is covered, or sees nothing; nothing is reported while that lasts",
        "the camera view is recognized again",
    ]


def test_stop_closes_the_open_event(sample_directory, model):
    watch, alerts = fastad.Watch(sample_directory / "incident.mp4", model, speed=3), []
    for message in watch:
        if isinstance(message, fastad.Alert):
            alerts.append(message)
            watch.stop()
    (event,) = get_closed_events(alerts)
    assert 5 < event.start < event.end < 8.8


def test_lagging_watch_drops_frames_and_continues(get_video_path, model, monkeypatch):
    stall_tracker_once(monkeypatch, 0.8)
    monkeypatch.setattr(decode_session, "_MAX_LAG_SECONDS", 0.7)
    alerts, notices = collect_alerts_and_notices(get_video_path("a.mp4"), model, speed=20)
    assert "fell behind and dropped" in notices[1].text
    assert 51 < get_closed_events(alerts)[-1].peak < 55


def test_capture_device_gives_the_events_of_detect(sample_directory, model, monkeypatch):
    monkeypatch.setattr(addresses, "_DEVICE_FORMATS", ("lavfi",))  # FFmpeg's virtual device
    monkeypatch.chdir(sample_directory)
    device = "lavfi:movie=incident.mp4,format=yuyv422,realtime=speed=8"
    watch, alerts = fastad.Watch(device, model), []
    for message in watch:
        alerts += [message] * isinstance(message, fastad.Alert)
        if len(alerts) == 2:
            watch.stop()
    assert get_closed_events(alerts)[0].peak == fastad.detect("incident.mp4", model).events[0].peak


@pytest.mark.parametrize("draw", [False, True])
def test_clips_of_raw_video_are_encoded(incident_frames, model, tmp_path, draw):
    path = write_video(tmp_path / "raw.nut", incident_frames, codec="rawvideo", pix_fmt="yuyv422")
    alerts, _ = collect_alerts_and_notices(path, model, clips=tmp_path / "clips", draw=draw)
    (event,) = get_closed_events(alerts)
    seconds = len(read_gray_frames(alerts[1].clip)) / 10
    assert seconds == pytest.approx(event.end - event.start + 6, abs=0.2)
    assert has_color(alerts[1].clip) == draw


def test_camera_name_is_sanitized_in_file_names(sample_directory, model, tmp_path):
    (open_alert, _), _ = collect_alerts_and_notices(
        sample_directory / "incident.mp4", model, names=["../<b>/yard"], clips=tmp_path
    )
    assert json.loads(open_alert.to_json())["source"] == "../<b>/yard"
    assert len(list(tmp_path.glob("b_yard_*"))) == 2


def test_regions_on_a_pipe_require_a_model(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="on a pipe require a model"):
        fastad.Watch(tmp_path / "pipe", ignore=[(0, 0, 9, 9)], state=tmp_path)
