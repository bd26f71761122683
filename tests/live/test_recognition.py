"""`Watch` with recognition, by the color plugin."""

import json
import math
import threading

import numpy as np
import pytest
from PIL import Image

import fastad
from fastad.core.diagnostics import DiagnosticCode
from fastad.live import camera_monitor
from fastad.live.recognition import worker
from fastad.live.sample_buffer import load_sequences
from fastad.store.database import open_index
from tests.support.cli import run_cli
from tests.support.color_scenes import BLUE, RED, fit_path_model, render_colors
from tests.support.inbox_servers import write_config
from tests.support.live_sources import (
    collect_alerts_and_notices,
    collect_messages,
    get_closed_events,
    get_message_kind,
)
from tests.support.media import write_video
from tests.support.quick_scenes import fit_quiet_model, write_camera_video
from tests.support.recognition import ColorEncoder, ColorPlugin, ColorScorer, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("colors") / "path.mp4"
    return write_camera_video(path, render_colors(20, [RED, BLUE]))


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    return install_plugin(monkeypatch)


def record_images(monkeypatch):
    """Return a list that receives each image that is embedded from now on."""
    images, embed_images = [], ColorEncoder.embed_images

    def record_batch(self, batch):
        images.extend(image for image in batch if image.any())
        return embed_images(self, batch)

    monkeypatch.setattr(ColorEncoder, "embed_images", record_batch)
    return images


def summarize_events(events):
    return [(event.first_frame, event.last_frame, event.peak_frame, event.box) for event in events]


def test_replay_has_the_events_of_detect(video):
    options = {"alert_on": "blue", "ranker": "runs/red"}
    alerts, notices = collect_alerts_and_notices(video, fit_path_model(), **options)
    events = get_closed_events(alerts)
    assert events == fastad.detect(video, fit_path_model(), **options).events
    assert [alert.event.reason for alert in alerts[::2]] == ["person: looks red", "car: looks blue"]
    assert [notice.kind for notice in notices] == ["ready"]


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mp4", "h264", "yuv420p"), ("a.avi", "mjpeg", "yuvj420p")],
)
def test_crops_equal_those_of_detect(tmp_path, monkeypatch, name, codec, pixel_format):
    frames = render_colors(4, [PedestrianCrossing(0.5)]).repeat(4, axis=1).repeat(4, axis=2)
    path, images = (
        write_video(tmp_path / name, frames, FPS, codec, pixel_format),
        record_images(monkeypatch),
    )
    fastad.detect(path, fit_path_model(), alert_on="red", jobs=1)
    expected_images, images[:] = images.copy(), []
    collect_alerts_and_notices(path, fit_path_model(), alert_on="red")
    assert images
    for image, expected_image in zip(images, expected_images, strict=True):
        np.testing.assert_array_equal(image, expected_image)


def test_each_match_is_reported_beside_the_unchanged_plain_alert(video):
    plain_alerts, _ = collect_alerts_and_notices(video, fit_quiet_model())
    alerts, _ = collect_alerts_and_notices(video, fit_quiet_model(), alert_on=["red", "a red hat"])
    events = get_closed_events(alerts)
    plain_events = [event for event in events if event.cue != "description"]
    assert summarize_events(plain_events) == summarize_events(get_closed_events(plain_alerts))
    assert [event.label for event in plain_events] == ["person", "car"]
    assert {(event.reason, event.objects) for event in events if event not in plain_events} == {
        (f"person: looks {text}", plain_events[0].objects) for text in ("red", "a red hat")
    }


def test_match_has_a_snapshot_a_clip_and_an_index_row(video, tmp_path):
    alerts, _ = collect_alerts_and_notices(
        video, fit_path_model(), alert_on="blue", clips=tmp_path, lead=2, index=tmp_path
    )
    (event,), alert = get_closed_events(alerts), alerts[0]
    x, y, width, height = alert.event.box
    pixels = np.asarray(Image.open(alert.snapshot), int)
    row, column = np.argwhere(pixels[..., 2] - pixels[..., 0] > 100).mean(axis=0)
    assert (column, row) == pytest.approx((x + width / 2, y + height / 2), abs=4)
    assert alert.clip_start <= event.start - 2
    assert fastad.detect(alert.clip, fit_path_model()).duration >= event.end - alert.clip_start
    with open_index(tmp_path) as connection:
        assert connection.execute("SELECT reason FROM events").fetchall() == [(event.reason,)]
    assert [match.label for match in fastad.search(tmp_path)] == [None, None]


def test_embedded_tracks_are_searchable(video, tmp_path, plugin):
    alerts, _ = collect_alerts_and_notices(video, fit_path_model(), index=tmp_path, embed=True)
    assert alerts == []
    assert [match.label for match in fastad.search(tmp_path)] == ["person", "car"]
    assert fastad.search(tmp_path, "blue")[0].label == "car"
    plugin.encoder.id = "colors-2"
    with pytest.raises(fastad.FastadError, match="another version of colors"):
        fastad.Watch(video, index=tmp_path, embed=True)


def test_command_prints_alerts_that_report_reads(video, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    monkeypatch.setattr("fastad.cli.live_output._READER_JOIN_TIMEOUT_SECONDS", 20)
    fit_path_model().save(model_path := tmp_path / "path.model")
    options = "--speed", "inf", "--alert-on", "blue", "--clips", tmp_path / "clips"
    result = run_cli("watch", video, "--model", model_path, *options)
    assert [json.loads(line)["label"] for line in result.stdout.splitlines()] == ["car", "car"]
    (tmp_path / "alerts.jsonl").write_text(result.stdout)
    run_cli("report", tmp_path / "alerts.jsonl", "-o", tmp_path / "report.html")
    assert "car: looks blue" in (tmp_path / "report.html").read_text()


def test_invalid_setup_fails_before_any_camera_is_opened(plugin, monkeypatch):
    with pytest.raises(ValueError, match="needs their tracks"):
        fastad.Watch("missing.mp4", method="paper", alert_on="red")
    with pytest.raises(ValueError, match="embed requires an index"):
        fastad.Watch("missing.mp4", embed=True)
    with pytest.raises(ValueError, match="encoder has no effect"):
        fastad.Watch("missing.mp4", encoder="colors")
    monkeypatch.setattr(plugin, "check_installation", lambda: __import__("missing_library"))
    result = run_cli("watch", "missing.mp4", "--alert-on", "red")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "pip install 'fastad[cade]'" in result.stderr


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (ColorEncoder, "embed_images"),
        (ColorEncoder, "classify_track"),
        (ColorScorer, "score_samples"),
    ],
)
def test_plugin_failure_is_reported_and_the_track_is_retried(video, monkeypatch, owner, name):
    watch = fastad.Watch(video, fit_path_model(), alert_on="red", speed=math.inf)
    method, errors = getattr(owner, name), [RuntimeError("out of memory\nin detail")] * 2

    def fail_twice(*arguments):
        if errors:
            raise errors.pop()
        return method(*arguments)

    monkeypatch.setattr(owner, name, fail_twice)
    messages = list(watch)
    kinds = ["ready", "error", "open", "closed", "error"]  # the last was held by the rate limit
    assert list(map(get_message_kind, messages)) == kinds
    assert messages[1].code == DiagnosticCode.RECOGNITION_FAILED
    assert messages[1].text.endswith("1 crop of 1 track: RuntimeError: out of memory")


@pytest.mark.parametrize("speed", [50, math.inf])
def test_blocked_encoder_holds_up_neither_plain_alerts_nor_a_stop(video, monkeypatch, speed):
    monkeypatch.setattr(camera_monitor, "_FINAL_FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(worker, "_JOIN_TIMEOUT_SECONDS", 0.01)
    watch = fastad.Watch(video, fit_quiet_model(), alert_on="red", speed=speed)
    release_event = threading.Event()

    def block(*arguments):
        if speed == math.inf:  # the replay waits for the encoder until it is stopped
            watch.stop()
        release_event.wait()

    monkeypatch.setattr(ColorEncoder, "embed_images", block)
    try:
        messages = collect_messages(watch, lambda message: False)
    finally:
        release_event.set()
    events = get_closed_events([item for item in messages if isinstance(item, fastad.Alert)])
    assert len(events) == (2 if speed == 50 else 1)
    assert DiagnosticCode.TRACKS_DROPPED in [getattr(item, "code", None) for item in messages]


def test_paced_cameras_share_the_worker(video):
    alerts, _ = collect_alerts_and_notices(
        [video, video], fit_path_model(), names=["a", "b"], alert_on="blue", speed=20
    )
    assert {(alert.source, alert.event.reason) for alert in alerts} == {
        (name, "car: looks blue") for name in "ab"
    }


def test_match_during_the_warm_up_is_reported_and_not_learned(tmp_path):
    incident = PedestrianCrossing(27, 50, 3.0)
    frames = render_colors(50, [PedestrianCrossing(14, 50, 3.0), incident])
    alerts, notices = collect_alerts_and_notices(
        write_camera_video(tmp_path / "a.mp4", frames), warm_up=48, state=tmp_path, alert_on="blue"
    )
    (event,) = get_closed_events(alerts)
    assert event.start == pytest.approx(incident.start, abs=1.2)
    assert notices[0].text.endswith("recognition starts after 10.0 s")
    (model_path,) = tmp_path.glob("*/camera.model")
    sequences = load_sequences(model_path.parent, fastad.load(model_path).roi)
    times = np.concatenate([sequence.timestamps for sequence in sequences])
    assert len(times) >= 24 * FPS
    assert not np.any((event.start <= times) & (times <= event.end))


def test_each_camera_has_its_own_scorers_and_all_share_one_encoder(video, tmp_path, monkeypatch):
    fit_path_model().save(tmp_path / "path.model")
    (tmp_path / "red").mkdir()
    settings = {"plain": {}, "text": {"alert_on": "blue"}, "ranked": {"ranker": "red"}}
    cameras = {name: {"url": video, "model": "path.model"} | s for name, s in settings.items()}
    load_calls, load_encoder = [], ColorPlugin.load_encoder
    monkeypatch.setattr(
        ColorPlugin, "load_encoder", lambda *args: load_calls.append(args) or load_encoder(*args)
    )
    watch = fastad.Watch.from_config(write_config(tmp_path, cameras, speed=math.inf))
    alerts = [message for message in watch if isinstance(message, fastad.Alert)]
    assert {(alert.source, alert.event.reason) for alert in alerts} == {
        ("text", "car: looks blue"),
        ("ranked", "person: looks red"),
    }
    assert len(load_calls) == 1
    assert watch._runtime.recognition.cameras.keys() == {"text", "ranked"}
