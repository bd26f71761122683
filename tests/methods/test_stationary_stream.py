"""The delta coding of the stable image, and the invariants of the stages that use it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.frame_scores import FrameScores
from fastad.methods.cues.aggregation import FeatureWindow, get_cue_window
from fastad.methods.objects.stationary import patches
from fastad.methods.objects.stationary.background import LongTermBackground
from fastad.methods.objects.stationary.monitor import Kind
from fastad.methods.objects.stationary.statistics import StationaryStatistics
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.scoring.frame_scorer import FrameScorer
from fastad.scoring.object_scorer import ObjectScorer
from fastad.sources.array import wrap_luma_array
from fastad_ext.stationary import LOG_LEVELS, halve_images
from tests.support.stationary_scenes import draw_box, draw_visit, get_times, scale_brightness
from tests.support.synthetic_scene import render_scene

BAG = 74, 72, 10, 8


def build_window(frames, frame_interval=0.1):
    features = np.zeros(len(frames), [*patches.list_feature_fields((30, 40)), ("view_state", "u1")])
    features["time"] = np.arange(len(frames)) * frame_interval
    halve_images(frames, features["half_image"])
    return FeatureWindow.from_features(features, frame_interval)


def score_rows(model, frames, times):
    scorer, build_pyramid = FrameScorer(model, 32), TiledPyramidBuilder()
    for frame, time in zip(frames, times, strict=True):
        scorer.push(float(time), build_pyramid(wrap_luma_array(frame)))
    scorer.flush()
    return scorer.pop_frames()[0]


@pytest.fixture(scope="module")
def drop_frames():
    return draw_visit(draw_box(render_scene(30), BAG, 6), 76, 5)


@pytest.fixture(scope="module")
def yard_model():
    return fastad.fit(render_scene(10), fps=10)


@pytest.fixture(scope="module")
def drop_rows(yard_model, drop_frames):
    return score_rows(yard_model, drop_frames, np.arange(300) / 10)


@given(st.integers(0, 299), st.sampled_from([0.08, 0.1, 0.4, 1, 3]), st.integers(0, 299))
def test_patches_depend_only_on_the_lookback(drop_frames, start, frame_interval, invalid_index):
    features, is_valid, frames, _ = window = build_window(drop_frames, frame_interval)
    is_valid[invalid_index] = False
    expected = patches.encode_patches(window)
    expected = expected[expected["frame_index"] >= start]
    expected["frame_index"] -= start
    context = slice(max(0, start - get_cue_window(frame_interval).lookback), None)
    frames = slice(start - context.start, 300 - context.start)
    part = FeatureWindow(features[context], is_valid[context], frames, frame_interval)
    np.testing.assert_array_equal(patches.encode_patches(part), expected)


def test_patches_of_an_empty_scene_are_small_and_follow_the_dusk():
    frames = render_scene(63)
    window = build_window(scale_brightness(frames, 1 - get_times(frames) / 400))
    table, background = patches.encode_patches(window), LongTermBackground((60, 80))
    background.apply_patches(table)
    assert table.nbytes / 63 < 400
    expected = LOG_LEVELS[window.features["half_image"][-1]].astype(int)
    assert np.abs(background.levels - expected).max() <= 5


@settings(max_examples=10)
@given(st.lists(st.integers(1, 299), max_size=12, unique=True))
def test_detections_do_not_depend_on_blocks_or_precede_the_pending_start(
    yard_model, drop_rows, bounds
):
    expected, scorer, blocks = (
        ObjectScorer(yard_model).push(drop_rows),
        ObjectScorer(yard_model),
        [],
    )
    bag = expected.detections[np.equal(expected.detections.cue, "stillness")][0]
    start_time = (bag.frame_index - bag.age_frames).item() / 10
    for start, stop in zip([0, *sorted(bounds)], [*sorted(bounds), 300], strict=True):
        blocks.append(scorer.push(drop_rows[start:stop]))
        if start_time + 1.5 < stop / 10 <= bag.frame_index.item() / 10:
            assert scorer.earliest_pending_start <= start_time
    assert FrameScores.concatenate(blocks) == expected
    assert scorer.earliest_pending_start == np.inf


@pytest.mark.parametrize(("gap_frame", "expected_cues"), [(200, ["stillness"]), (40, [])])
def test_object_outlasts_a_gap_but_one_that_came_during_it_is_not_left(
    yard_model, drop_frames, gap_frame, expected_cues
):
    indexes = np.r_[:gap_frame, max(gap_frame, 120) : 300]
    rows = score_rows(yard_model, drop_frames[indexes], indexes / 10 + 60 * (indexes >= gap_frame))
    detections = ObjectScorer(yard_model).push(rows).detections
    assert detections[detections.frame_index == len(indexes) - 1].cue == expected_cues


def test_stored_statistics_are_validated():
    statistics = StationaryStatistics(np.zeros((0, 8), np.float32), 40)
    arrays = statistics.with_normal_example(Kind.LEFT, (5, 5, 4, 4), dilate=True).serialize()
    restored = StationaryStatistics.deserialize(arrays)
    assert [restored.is_normal(kind, (6, 5, 4, 4)) for kind in Kind] == [False, True, False]
    for name, value, message in [
        ("stationary_examples", np.ones((1, 7), np.float32), "8 columns"),
        ("stationary_examples", np.full((1, 8), np.nan, np.float32), "finite"),
        ("max_stay_seconds", np.zeros(1), "positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            StationaryStatistics.deserialize(arrays | {name: value})
