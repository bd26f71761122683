"""Recognition in scans of recorded files, with the color plugin."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.core.detections import Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import SCORE_ROW_DTYPE
from fastad.recognition.recognizer import create_detections
from fastad.recognition.sampler import TrackSample
from fastad.store.database import open_index
from tests.support.change_scenes import write_camera_file
from tests.support.cli import run_cli
from tests.support.color_scenes import BLUE, RED, fit_path_model, render_colors
from tests.support.media import write_video
from tests.support.recognition import install_plugin
from tests.support.synthetic_scene import FPS, render_scene


@pytest.fixture(scope="module")
def frames():
    return render_colors(20, [RED, BLUE])


@pytest.fixture(scope="module")
def video(frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("colors") / "path.mp4", frames, FPS)


@pytest.fixture(scope="module")
def path_model():
    return fit_path_model()


@pytest.fixture
def plugin(monkeypatch):
    return install_plugin(monkeypatch)


def assert_event_spans(event, crossing):
    assert event.start == pytest.approx(crossing.start, abs=1.2)
    assert event.end == pytest.approx(crossing.end, abs=1.2)


def test_description_reports_only_the_matching_normal_track(plugin, video, path_model):
    assert fastad.detect(video, path_model).events == []
    assert plugin.encoder.image_count == 0
    (event,) = fastad.detect(video, path_model, alert_on="blue").events
    assert_event_spans(event, BLUE)
    assert (event.cue, event.label, event.reason) == ("description", "car", "car: looks blue")
    assert plugin.encoder.image_count <= 6


def test_command_reports_each_description_and_ranker(plugin, video, path_model, tmp_path):
    path_model.save(tmp_path / "path.model")
    options = "--alert-on", "blue", "--ranker", tmp_path / "red", "--json"
    output = run_cli("detect", video, "--model", tmp_path / "path.model", *options).stdout
    events = json.loads(output)["events"]
    assert [(event["cue"], event["label"]) for event in events] == [
        ("learned", "person"),
        ("description", "car"),
    ]
    assert [event.label for event in fastad.Result.from_json(output).events] == ["person", "car"]


def test_match_explains_a_stronger_event_and_keeps_its_score(plugin, video):
    model = fastad.fit(render_scene(40)).adjusted(false_alarms=300)
    plain_events = fastad.detect(video, model).events
    events = fastad.detect(video, model, alert_on="red").events
    assert min(event.score for event in plain_events) > 2 * model.threshold
    assert [event.score for event in events] == [event.score for event in plain_events]
    assert [event.cue for event in events] == ["description", plain_events[1].cue]
    assert events[1].reason == f"car: {plain_events[1].reason}"


def test_match_that_crosses_files_is_one_event(plugin, frames, path_model, tmp_path):
    write_camera_file(tmp_path, frames[: 14 * FPS], 0, FPS)
    write_camera_file(tmp_path, frames[14 * FPS :], 14, FPS)
    first, second = fastad.detect_all(tmp_path, path_model, alert_on="blue")
    assert second.events == []
    (event,) = first.events
    assert_event_spans(event, BLUE)
    assert event.label == "car"


def test_resume_reuses_embeddings_but_not_matches(plugin, video, path_model, tmp_path):
    def scan(**options):
        result = fastad.detect(video, path_model, resume=tmp_path, **options)
        with open_index(tmp_path) as connection:
            stored = [row[0] for row in connection.execute("SELECT reason FROM events")]
        assert stored == [event.reason for event in result.events]
        return stored

    assert scan(alert_on="red") == ["person: looks red"]
    image_count = plugin.encoder.image_count
    assert scan(alert_on="blue") == ["car: looks blue"]
    assert plugin.encoder.image_count == image_count
    assert scan() == []


def test_unsuitable_scan_is_rejected_before_it_starts(plugin, video, paper_model, tmp_path):
    with pytest.raises(ValueError, match="needs their tracks"):
        fastad.detect(video, paper_model, alert_on="red")
    with pytest.raises(ValueError, match="needs their tracks"):
        fastad.detect(video, method="paper", alert_on="red")
    with pytest.raises(ValueError, match="alert_on must describe an object"):
        fastad.detect(video, alert_on=["red", " "])
    with pytest.raises(ValueError, match="device must be"):
        fastad.detect(video, alert_on="red", device="gpu")
    with pytest.raises(ValueError, match="device has no effect"):
        fastad.detect(video, device="cuda")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a pipe"):
        fastad.detect(tmp_path / "pipe", alert_on="red")


def test_missing_extra_is_named(video, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = run_cli("detect", video, "--alert-on", "a dog")
    assert result.exit_code == 1
    assert "pip install 'fastad[cade]'" in result.stderr


def test_plain_scan_imports_no_plugin(video):
    code = (
        "import sys, fastad; fastad.detect(sys.argv[1], jobs=1); "
        "print(sorted({'cade', 'torch', 'fastad.recognition.models'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, video], text=True) == "[]\n"


@given(
    st.lists(st.tuples(st.integers(-5, 30), st.integers(1, 8), st.integers(0, 5)), min_size=1),
    st.integers(0, 100),
)
def test_detections_cover_exactly_the_frames_of_each_sample(spans, first_frame):
    rows = np.zeros(30, SCORE_ROW_DTYPE)
    rows["time"] = np.arange(30) / 10
    frames = replace(FrameScores(rows), first_frame=first_frame)
    samples = [
        TrackSample(index, start / 10, (start + length) / 10, (1, 2, 3, 4), None, None)
        for index, (start, length, _) in enumerate(spans)
    ]
    scores = np.array([[score for *_, score in spans]])
    detections = create_detections(frames, samples, scores, (Reason("learned", "taught"),))
    expected = {
        (first_frame + row_index, index, score)
        for index, (start, length, score) in enumerate(spans)
        for row_index in range(max(0, start + 1), min(30, start + length + 1))
        if score
    }
    columns = detections.frame_index, detections.object_id, detections.score
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == expected
