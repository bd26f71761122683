"""JSON round trips, IDs and wall-clock times of results."""

import json
import shutil
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.core.recording import Camera, Recording
from fastad.core.result import ScanInfo, assign_ids, assign_start_time, merge_streams
from fastad.core.result_json import decode_time
from fastad.core.timelines import build_timelines
from fastad.review.loading import load_results
from fastad.utils.timecodes import TimeRange
from tests.compatibility import RELEASES, STORED_DIRECTORY
from tests.support.media import read_gray_frames, write_video
from tests.support.numbered_video import create_result

VIDEO_PATH = STORED_DIRECTORY / "0.3.0" / "incident.mp4"
DIAGNOSTICS = st.builds(
    Diagnostic, st.sampled_from(DiagnosticCode), st.text(min_size=1), st.sampled_from(Severity)
)


@pytest.fixture(scope="module")
def stored_model():
    return fastad.load(VIDEO_PATH.with_name("cues.model"))


@st.composite
def generate_results(draw):
    """Draw a result with one to three streams."""
    path, start_time = draw(st.text()), draw(st.none() | st.just(datetime(2026, 3, 29, 1, 59, 50)))
    is_from_features, streams = draw(st.booleans()), []
    for stream in range(draw(st.integers(1, 3))):
        starts = sorted(draw(st.sets(st.integers(0, 9), max_size=3)))
        frame_count = draw(st.integers(200, 4500))
        result = create_result(VIDEO_PATH, frame_count, *((2.0 * s, 2.0 * s + 1) for s in starts))
        result.score_rows["score"] = np.random.default_rng(frame_count).random(frame_count)
        result = replace(
            result,
            recording=Recording(path, stream=stream, size_bytes=0 if is_from_features else 10),
            camera=Camera(frame_size=None if is_from_features else (96, 32)),
            scan=ScanInfo(
                threshold=draw(st.floats(0.1, 9)),
                time_range=draw(st.sampled_from([TimeRange(), TimeRange(0.5, 500.0)])),
                is_from_features=is_from_features,
                is_unsupervised=draw(st.booleans()),
            ),
            gaps=draw(st.lists(st.tuples(st.floats(0, 9), st.floats(9, 20)), max_size=2)),
            diagnostics=draw(st.lists(DIAGNOSTICS, max_size=2)),
        )
        if start_time:
            result = assign_start_time(result, start_time.replace(tzinfo=ZoneInfo("Europe/Berlin")))
        streams.append(assign_ids(result))
    return merge_streams(streams)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(generate_results())
def test_from_json_inverts_to_json(result):
    loaded = fastad.Result.from_json(line := result.to_json())
    assert loaded.to_json() == line
    assert (loaded.events, loaded.recording) == (result.events, result.recording)
    assert (loaded.camera, loaded.scan) == (result.camera, result.scan)
    assert len({event.id for event in loaded.events}) == len(result.events)


@pytest.mark.parametrize(
    "path",
    sorted(STORED_DIRECTORY.glob("*/*.jsonl")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_from_json_reads_every_stored_result(path):
    lines = path.read_text().splitlines()
    if path.name in ("alerts.jsonl", "search.jsonl"):
        with pytest.raises(fastad.ResultsError, match="invalid results"):
            fastad.Result.from_json(lines[0])
        return
    for line in lines:
        result, expected = fastad.Result.from_json(line), json.loads(line)
        actual = json.loads(result.to_json())
        assert all(actual[key] == expected[key] for key in ("track", "frames", "gaps", "notices"))
        assert all(event.id for event in result.events)
        assert result.scan.is_from_features == (expected["camera"]["width"] == 1)
        assert fastad.Result.from_json(result.to_json()).to_json() == result.to_json()


@pytest.mark.parametrize("name", ["scores", "times", "v", "first_frame"])
def test_loaded_result_has_no_per_frame_arrays(name):
    loaded = fastad.Result.from_json(create_result(VIDEO_PATH, 50).to_json())
    assert loaded.summarize().timeline.shape == (50, 2)
    with pytest.raises(fastad.ResultsError, match="no per-frame arrays"):
        getattr(loaded, name)


def test_event_id_is_stable(stored_model, tmp_path):
    def detect_id(path=VIDEO_PATH, model=stored_model, **options):
        (event,) = fastad.detect(path, model, jobs=1, **options).events
        return event.id

    expected = detect_id()
    assert detect_id(shutil.copy(VIDEO_PATH, tmp_path / "renamed.mp4"), top=1) == expected
    assert detect_id(start=4, end=11, false_alarms=0.01) == expected
    for release in RELEASES:
        directory = STORED_DIRECTORY / release
        (result,) = load_results(directory / "cues.jsonl")
        model = fastad.load(directory / "cues.model")
        assert result.events[0].id == detect_id(directory / "incident.mp4", model)


def test_event_id_of_array_is_stable(stored_model, incident_frames):
    def detect_id(frames, **options):
        return fastad.detect(frames, stored_model, fps=10, jobs=1, **options).events[0].id

    assert detect_id(incident_frames) == detect_id(incident_frames.copy(), start=4)
    assert detect_id(incident_frames) != detect_id(incident_frames[:-1])


def test_event_id_refers_to_the_file_that_has_the_peak(stored_model, tmp_path):
    frames = np.asarray(read_gray_frames(VIDEO_PATH))
    paths = [write_video(tmp_path / f"part-{i}.mp4", frames[60 * i :][:60]) for i in (0, 1)]
    first, second = fastad.detect_all(paths, stored_model, jobs=1)
    (event,), (expected,) = first.events, fastad.detect(paths[1], stored_model, jobs=1).events
    assert event.id == expected.id
    assert first.camera.id == second.camera.id


@pytest.mark.usefixtures("berlin_time")
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-07-01 12:00:00", "2026-07-01T12:00:08+02:00"),
        ("2026-03-29 01:59:55", "2026-03-29T03:00:03+02:00"),
        ("2026-10-25 02:59:55", "2026-10-25T02:00:03+01:00"),
        ("2026-03-29 01:59:55+01:00", "2026-03-29T02:00:03+01:00"),
    ],
)
def test_event_time_follows_daylight_saving_time(start, expected):
    (result,) = load_results(create_result(VIDEO_PATH, 200, (8, 10)), recorded_at=start)
    loaded = fastad.Result.from_json(result.to_json())
    assert loaded.events[0].time.isoformat() == expected
    assert loaded.recording.clock.get_time(8).isoformat() == expected
    assert loaded.events[0].time - loaded.recording.start_time == timedelta(seconds=8)
    (timeline,) = build_timelines([loaded])
    assert timeline.utc_offsets[-1][1] == decode_time(expected).utcoffset().total_seconds()


@pytest.mark.usefixtures("berlin_time")
def test_file_after_the_clock_is_set_back_has_the_later_offset(stored_model, tmp_path):
    frames = np.asarray(read_gray_frames(VIDEO_PATH))
    paths = [
        write_video(tmp_path / f"20261025_{name}.mp4", frames[10 * index :][:10])
        for index, name in enumerate(["025959", "020000"])
    ]
    first, second = fastad.detect_all(paths, stored_model, recorded_at="%Y%m%d_%H%M%S", jobs=1)
    assert second.recording.start_time - first.recording.start_time == timedelta(seconds=1)


@pytest.mark.usefixtures("berlin_time")
@pytest.mark.parametrize("key", ["recording_id", "camera.id", "event.id", "event.time"])
def test_from_json_restores_a_removed_id_or_time(stored_model, key):
    result = fastad.detect(VIDEO_PATH, stored_model, recorded_at="2026-03-29 01:59:59", jobs=1)
    fields, (owner, _, name) = json.loads(result.to_json()), key.rpartition(".")
    del {"": fields, "camera": fields["camera"], "event": fields["events"][0]}[owner][name]
    assert fastad.Result.from_json(json.dumps(fields)).to_json() == result.to_json()


def test_concatenated_files_with_byte_order_marks_are_loaded(tmp_path):
    line = create_result(VIDEO_PATH, 50).to_json() + "\r\n"
    (tmp_path / "r.jsonl").write_bytes(line.encode("utf-16") * 2)
    assert len(load_results(tmp_path / "r.jsonl")) == 2


@pytest.mark.parametrize(
    ("indent", "expected"), [(None, "missing required field `track`"), (2, "object per line")]
)
def test_invalid_results_give_only_their_cause(tmp_path, indent, expected):
    fields, diagnostics = json.loads(create_result(VIDEO_PATH, 50).to_json()), []
    del fields["track"]
    (tmp_path / "r.jsonl").write_text(json.dumps(fields, indent=indent))
    with pytest.raises(fastad.ResultsError, match=expected):
        load_results(tmp_path / "r.jsonl", report=diagnostics.append)
    assert not diagnostics


def test_error_names_the_requested_start(stored_model):
    with pytest.raises(fastad.InputError, match=r"before the requested start 00:01:40\.0"):
        fastad.detect(VIDEO_PATH, stored_model, start=100, jobs=1)
