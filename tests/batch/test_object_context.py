"""Tracks and stationary objects in scans of a time range."""

import numpy as np
import pytest

import fastad
from tests.catalog.segment_files import detect_all, write_segments
from tests.support.stationary_scenes import GROUND_ROW, draw_box, draw_path, draw_visit
from tests.support.synthetic_scene import render_scene

BAG = 74, GROUND_ROW - 8, 10, 8
DROP_SECONDS = 46


@pytest.fixture(scope="module")
def path_model():
    frames = render_scene(40)
    for time in range(4, 40, 6):
        draw_path(frames, [(time, -8), (time + 5.5, 160)])
    return fastad.fit(frames, fps=10, jobs=1)


@pytest.fixture(scope="module")
def frames():
    return draw_visit(draw_box(render_scene(90), BAG, DROP_SECONDS), BAG[0] + 2, DROP_SECONDS - 1)


@pytest.fixture(scope="module")
def full_result(frames, path_model):
    return fastad.detect(frames, path_model, fps=10, jobs=1)


def list_left_events(result):
    return [event for event in result.events if event.cue == "stillness"]


@pytest.mark.parametrize("start", [40, 48, 54])
def test_object_that_arrives_within_the_context_scores_as_in_a_full_scan(
    frames, path_model, full_result, start
):
    result = fastad.detect(frames, path_model, fps=10, jobs=1, start=start)
    np.testing.assert_array_equal(result.scores, full_result.scores[10 * start :])
    (event,), (expected,) = list_left_events(result), list_left_events(full_result)
    assert (event.start, event.end) == (max(start, expected.start), expected.end)
    assert event.box == expected.box
    assert event.owner


def test_object_that_is_static_throughout_the_context_raises_no_event(
    frames, path_model, full_result
):
    assert list_left_events(full_result)[0].end == 90
    assert fastad.detect(frames, path_model, fps=10, jobs=1, start=80).events == []


def test_context_extends_into_the_previous_file_and_is_cached(frames, path_model, tmp_path):
    paths = write_segments(tmp_path / "videos", frames[200:700], [0, 300, 500])
    expected = detect_all(paths, path_model)[1]
    for is_reused in False, True:
        result = detect_all(paths, path_model, start=2, end=10, resume=tmp_path / "resume")[1]
        assert result.is_reused == is_reused
        np.testing.assert_array_equal(result.scores, expected.scores[20:100])
        (event,) = list_left_events(result)
        assert (event.start, event.end) == (2, 10)
