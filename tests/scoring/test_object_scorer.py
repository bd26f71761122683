"""The invariants of the sequential stage, and the storage of its model."""

import gc
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import POSITIONS_TABLE, TRACKS_TABLE
from fastad.model import _compute_checksum
from fastad.scoring.object_scorer import ObjectScorer
from tests.methods.test_stationary_stream import score_rows
from tests.support.media import write_video
from tests.support.object_scenes import (
    ROOM_FIGURE_HEIGHT,
    ROOM_GROUND_ROW,
    assert_box_matches,
    draw_pedestrian,
    draw_vehicle,
    fit_scene_model,
    render_fall,
    render_room,
)
from tests.support.synthetic_scene import FPS, render_scene

FALLEN_BOX = 68, 76, 56, 22
LOSSLESS = {"qp": "0", "g": "20", "preset": "ultrafast"}


@pytest.fixture(scope="module")
def room_model():
    return fit_scene_model(render_room)


@pytest.fixture(scope="module")
def frames():
    """12 s with a runner from 1 s, and a fall at 7 s."""
    runner = draw_pedestrian(render_scene(4), 1, ROOM_GROUND_ROW, ROOM_FIGURE_HEIGHT, 160)
    return np.concatenate([runner, render_fall()])


@pytest.fixture(scope="module")
def rows(room_model, frames):
    """The input of the stage at 30 fps, of which every third frame is analyzed."""
    return score_rows(room_model, frames.repeat(3, axis=0), np.arange(3 * len(frames)) / 30)


def summarize_events(events):
    return [(event.cue, event.start, event.end, event.score, event.box) for event in events]


@settings(max_examples=10)
@given(st.lists(st.integers(0, 360), max_size=12), st.integers(0, 345))
def test_output_does_not_depend_on_the_blocks(room_model, rows, bounds, first_single_row):
    expected, scorer = ObjectScorer(room_model).push(rows), ObjectScorer(room_model)
    assert {"speed", "posture"} <= set(expected.detections.cue)
    bounds = sorted([0, *bounds, *range(first_single_row, first_single_row + 8), len(rows)])
    blocks = [scorer.push(rows[start:stop]) for start, stop in pairwise(bounds)]
    assert FrameScores.concatenate(blocks) == expected


def test_scores_only_rise_and_each_object_has_one_id(room_model, rows):
    input_scores = rows.rows["score"].copy()
    output = ObjectScorer(room_model).push(rows)
    np.testing.assert_array_equal(rows.rows["score"], input_scores)
    assert (output.rows["score"] >= input_scores).all()
    assert list(output.observations) == [TRACKS_TABLE, POSITIONS_TABLE]
    strong = output.detections[output.detections.score > room_model.threshold]
    (runner_id,), (faller_id,) = (
        set(strong.object_id[np.equal(strong.cue, cue) & is_selected])
        for cue, is_selected in [("speed", strong.frame_index < 120), ("posture", True)]
    )
    assert set(output.observations[TRACKS_TABLE]["object_id"]) == {runner_id, faller_id}
    assert runner_id != faller_id


def test_discontinuity_ends_tracks(room_model, rows):
    scorer = ObjectScorer(room_model)
    before = scorer.push(rows[:180]).observations[TRACKS_TABLE]["object_id"]
    scorer.mark_discontinuity()
    after = scorer.push(rows[180:]).observations[TRACKS_TABLE]["object_id"]
    assert after.min() > before.max()


def test_model_without_object_statistics_returns_its_input(room_model, rows):
    method = replace(
        room_model.method, views=(replace(room_model.method.views[0], object_model=None),)
    )
    assert ObjectScorer(replace(room_model, method=method)).push(rows) is rows


@pytest.mark.slow
def test_memory_does_not_grow_with_the_track_count(room_model, rows):
    scorer, sizes, block = ObjectScorer(room_model), [], rows[:120]
    tracemalloc.start()
    try:
        for index in range(451):
            shifted_rows = block.rows.copy()
            shifted_rows["time"] += 4 * index
            output = scorer.push(replace(block, rows=shifted_rows).renumber(120 * index))
            if index in {300, 450}:  # the bounded histories are full after 256 tracks
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert output.observations[TRACKS_TABLE]["object_id"].max() >= 450
    assert sizes[1] - sizes[0] < 20_000


def test_detector_returns_the_events_of_detect(room_model, frames):
    expected = fastad.detect(frames, room_model, fps=FPS, jobs=1).events
    assert [event.cue for event in expected] == ["speed", "posture"]
    detector = fastad.Detector(room_model)
    events = [event for i, frame in enumerate(frames) for event in detector.push(frame, i / FPS)]
    assert summarize_events(events + detector.flush()) == summarize_events(expected)


@pytest.mark.parametrize("split_index", [16, 73])
def test_split_and_resumed_files_equal_the_joined_file(room_model, frames, tmp_path, split_index):
    paths = [tmp_path / f"{name}.mp4" for name in ("whole", "part-1", "part-2")]
    for path, part in zip(paths, [frames, *np.split(frames, [split_index])], strict=True):
        write_video(path, part, options=LOSSLESS)
    expected = fastad.detect(paths[0], room_model, jobs=1)
    for is_reused in False, True:
        first, second = fastad.detect_all(paths[1:], room_model, jobs=1, resume=tmp_path / "resume")
        assert (first.is_reused, second.is_reused) == (is_reused, is_reused)
        np.testing.assert_allclose([*first.scores, *second.scores], expected.scores, atol=1e-4)
        assert [(event.cue, event.box) for event in first.events + second.events] == [
            (event.cue, event.box) for event in expected.events
        ]


@pytest.mark.slow
def test_result_does_not_depend_on_the_job_count(room_model, frames, tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        np.tile(np.concatenate([frames, render_scene(12)]), (10, 1, 1)),
        options=LOSSLESS,
    )
    expected, actual = (fastad.detect(path, room_model, jobs=jobs) for jobs in (1, 3))
    assert [event.cue for event in expected.events] == ["speed", "posture"] * 10
    np.testing.assert_array_equal(actual.scores, expected.scores)
    assert (actual.detections, actual.events) == (expected.detections, expected.events)


def embed_in_larger_frames(frames):
    """Return 400x300 frames that show `frames` at twice their size, from (60, 40)."""
    enlarged = frames.repeat(2, axis=1).repeat(2, axis=2)
    return np.pad(enlarged, [(0, 0), (40, 20), (60, 20)], "edge")


@pytest.mark.parametrize(
    "options",
    [
        {"watch": ["60,40,320,240"]},
        {"ignore": ["0,0,400,80"]},
        pytest.param({"grid": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_box_is_in_frame_pixels(options):
    model = fastad.fit(embed_in_larger_frames(render_room(15)), fps=FPS, jobs=1, **options)
    events = fastad.detect(embed_in_larger_frames(render_fall()), model, fps=FPS, jobs=1).events
    (event,) = [event for event in events if event.cue == "posture"]
    assert_box_matches(event.box, 2 * np.array(FALLEN_BOX) + np.array([60, 40, 0, 0]))


@pytest.mark.parametrize(
    ("region", "expected_cues"), [("0,0,160,30", ["posture"]), ("40,0,120,120", [])]
)
def test_region_that_is_ignored_after_training_has_no_objects(room_model, region, expected_cues):
    result = fastad.detect(render_fall(), room_model.adjusted(ignore=[region]), fps=FPS, jobs=1)
    assert [event.cue for event in result.events] == expected_cues


def test_object_at_one_frame_per_second_is_one_track_and_one_event():
    model = fastad.fit(render_room(40)[::FPS], fps=1, jobs=1)
    frames = draw_vehicle(render_scene(16), 1, ROOM_GROUND_ROW, (90, 50), 20)[::FPS]
    (event,) = fastad.detect(frames, model, fps=1, jobs=1).events
    assert_box_matches(event.box, (20 * event.peak - 110, 42, 90, 50))
    output = ObjectScorer(model).push(score_rows(model, frames, range(len(frames))))
    tracks = output.observations[TRACKS_TABLE]
    assert len(tracks) >= 5
    assert len(set(tracks["object_id"])) == 1


@pytest.fixture(scope="module")
def stored_model(room_model, tmp_path_factory):
    """The path, metadata and arrays of the saved `room_model`."""
    room_model.save(path := tmp_path_factory.mktemp("models") / "room.model")
    with safetensors.safe_open(path, "numpy") as file:
        return path, file.metadata(), safetensors.numpy.load_file(path)


def test_loaded_model_gives_equal_results(room_model, stored_model, frames):
    expected, actual = (
        fastad.detect(frames, model, fps=FPS, jobs=1)
        for model in (room_model, fastad.load(stored_model[0]))
    )
    np.testing.assert_array_equal(actual.scores, expected.scores)
    assert (actual.detections, actual.events) == (expected.detections, expected.events)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda _: None, id="missing"),
        pytest.param(lambda array: array[..., :-1].copy(), id="truncated"),
        pytest.param(lambda array: array[None], id="rank"),
        pytest.param(lambda array: array.astype(np.int64), id="dtype"),
        pytest.param(lambda array: np.full((2, *array.shape[1:]), np.nan, np.float32), id="nan"),
    ],
)
def test_damaged_object_array_is_rejected_by_name(stored_model, tmp_path, damage):
    _, metadata, arrays = stored_model
    names = [name for name in arrays if name.startswith("objects.")]
    assert len(names) >= 5
    for name in names:
        damaged_arrays = arrays | {name: damage(arrays[name])}
        if damaged_arrays[name] is None:
            del damaged_arrays[name]
        checksum = _compute_checksum(metadata["settings"], damaged_arrays)
        path = tmp_path / "damaged.model"
        safetensors.numpy.save_file(damaged_arrays, path, metadata | {"checksum": checksum})
        short_name = name.removeprefix("objects.").removeprefix("stationary_")
        with pytest.raises(fastad.ModelError, match=f"the model is damaged .*{short_name}"):
            fastad.load(path)
