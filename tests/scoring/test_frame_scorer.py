"""Scores as a function of the model and a window of frames, at any frame rate."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad import demo
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.scoring import sequence_scorer
from fastad.scoring.frame_scorer import FrameScorer
from fastad.sources.array import wrap_luma_array
from tests.support.injection import compute_box_coverage


def score_frames(frames, timestamps, model, batch_size=128):
    scorer, build_pyramid = FrameScorer(model, batch_size), TiledPyramidBuilder()
    for frame, time in zip(frames, timestamps, strict=True):
        scorer.push(float(time), build_pyramid(wrap_luma_array(frame)))
    scorer.flush()
    return scorer.pop_frames()[0]


def compute_score_rows(frames, timestamps, model):
    return score_frames(frames, timestamps, model).rows


@pytest.fixture(scope="module")
def spliced_frames(incident_frames):
    """Frames with a scene cut in the middle of the anomaly."""
    return np.concatenate([incident_frames[:70], 255 - incident_frames[70:]])


def test_anomaly_is_one_event_with_correct_time_and_box(model, incident_frames):
    (event,) = fastad.detect(incident_frames, model).events
    assert (event.start, event.end) == pytest.approx((5, 9), abs=0.7)
    assert (event.start, event.peak, event.end) == pytest.approx(
        (event.first_frame / 10, event.peak_frame / 10, (event.last_frame + 1) / 10)
    )
    cart_box = demo.get_cart_box(56 + event.peak)
    assert compute_box_coverage(event.box, cart_box) > 0.8
    assert compute_box_coverage(cart_box, event.box) > 0.2
    assert event.cue == "speed"


def test_unseen_normal_footage_has_no_events(model, full_scene_frames):
    assert fastad.detect(full_scene_frames[:600], model).events == []


@given(st.integers(1, 60), st.integers(0, 2**32), st.sampled_from([0.04, 0.1, 0.23]), st.booleans())
def test_rows_do_not_depend_on_batch_size(
    model, spliced_frames, batch_size, seed, interval, is_variable_rate
):
    intervals = np.random.default_rng(seed).choice(
        [interval, interval / 3, 2 * interval, 4], 120, p=[0.7, 0.14, 0.14, 0.02]
    )
    timestamps = intervals.cumsum() if is_variable_rate else np.arange(120) * interval
    expected = score_frames(spliced_frames, timestamps, model, batch_size=1000)
    assert expected.rows["time"].tolist() == timestamps.tolist()
    assert score_frames(spliced_frames, timestamps, model, batch_size) == expected


@given(st.integers(0, 15), st.integers(170, 240), st.sampled_from([10, 7.5, 12.5]))
def test_rows_depend_only_on_a_window(model, spliced_frames, start, stop, fps):
    frames = np.concatenate([spliced_frames[::-1], spliced_frames])
    timestamps = np.arange(240) / fps
    full = compute_score_rows(frames, timestamps, model)
    partial = compute_score_rows(frames[start:stop], timestamps[start:stop], model)
    has_full_context = (partial["time"] > timestamps[start] + 11) & (
        partial["time"] <= timestamps[stop - 1] - 1
    )
    assert has_full_context.any()
    np.testing.assert_array_equal(partial[has_full_context], full[start:stop][has_full_context])


@pytest.mark.parametrize("fps", [2, 3, 5, 7.5, 15, 25, 30])
def test_lookahead_is_at_most_one_second(fps):
    model = fastad.fit(np.array(list(demo.generate_frames(10, fps, seed=1))), fps=fps)
    frames = np.array(list(demo.generate_frames(66, fps, start=60)))
    full = fastad.detect(frames, model, fps=fps)
    for stop in range(round(3 * fps), round(3 * fps) + 4):
        changed = np.concatenate([frames[:stop], 255 - frames[stop:]])
        is_beyond_lookahead = full.times < full.times[stop] - 1 - 1e-6
        scores = fastad.detect(changed, model, fps=fps).scores
        np.testing.assert_array_equal(scores[is_beyond_lookahead], full.scores[is_beyond_lookahead])
        assert full.scores[is_beyond_lookahead].max() > model.threshold


@pytest.mark.parametrize("fps", [5, 7.5, 15, 25, 30])
def test_event_does_not_depend_on_frame_rate(model, incident_frames, fps):
    frames = np.array(list(demo.generate_frames(68, fps, start=56)))
    (expected,) = fastad.detect(incident_frames, model).events
    result = fastad.detect(frames, model, fps=fps)
    (event,) = result.events
    assert (result.frame_count, result.duration) == (len(frames), pytest.approx(12))
    assert result.scan.analyzed_frame_count == pytest.approx(114, abs=2)
    assert (event.start, event.end) == pytest.approx((expected.start, expected.end), abs=0.3)
    assert event.score == pytest.approx(expected.score, rel=0.5 if fps == 7.5 else 0.3)
    assert any("much lower" in notice for notice in result.notices) == (fps == 5)


def test_skipped_frames_take_the_nearest_score(model, incident_frames):
    scores = fastad.detect(incident_frames.repeat(3, axis=0), model, fps=30).scores
    expected = fastad.detect(incident_frames, model).scores
    np.testing.assert_array_equal(scores[:-1], expected.repeat(3)[1:])


def test_scene_cut_is_not_an_event(model, normal_frames):
    frames = np.concatenate(
        [normal_frames[:40], normal_frames[300:340] // 2, normal_frames[400:440]]
    )
    result = fastad.detect(frames, replace(model, threshold=3))
    assert result.events == []
    assert result.scan.analyzed_frame_count == 120 - 3 * 6


def test_repeated_frames_are_not_cuts(model):
    noise = np.random.default_rng(0).integers(0, 256, (20, 24, 32), np.uint8)
    result = fastad.detect(noise.repeat(5, axis=0), model)
    assert result.scan.analyzed_frame_count >= 100 - 2 * 6
    assert result.events


def test_frames_are_not_interpolated_across_a_gap(model, normal_frames):
    frames = normal_frames[[*range(30), *range(300, 330)]]
    timestamps = [*range(30), *range(36_000, 36_030)]
    rows = compute_score_rows(frames, np.array(timestamps) / 10, model)
    assert rows["duration"] == pytest.approx(0.1)
    assert rows["score"].max() <= model.threshold


@pytest.mark.parametrize(("frame_count", "fps"), [(0, 10), (4, 10), (50, 0.1)])
def test_detect_rejects_too_few_or_too_sparse_frames(model, incident_frames, frame_count, fps):
    with pytest.raises(fastad.InputError, match="too few or too far apart"):
        fastad.detect(incident_frames[:frame_count], model, fps=fps)


@pytest.mark.parametrize("shape", [(9, 8, 8, 3), (8, 8), (9, 0, 8)])
def test_detect_rejects_invalid_array_shape(model, shape):
    with pytest.raises(fastad.InputError, match=r"expected gray uint8|at least 1x1"):
        fastad.detect(np.zeros(shape, np.uint8), model)


def test_scores_do_not_depend_on_memory_layout(model, incident_frames):
    expected = fastad.detect(incident_frames, model).scores
    np.testing.assert_array_equal(
        fastad.detect(np.asfortranarray(incident_frames), model).scores, expected
    )


@pytest.mark.parametrize("seed", range(3))
def test_repeated_frames_score_as_if_each_were_computed(model, incident_frames, seed, monkeypatch):
    repeats = np.random.default_rng(seed).choice([1, 6, 7, 8, 25], 50, p=[0.8, *[0.05] * 4])
    frames = incident_frames[40:90].repeat(repeats, axis=0)
    timestamps = np.arange(len(frames)) / 10
    monkeypatch.setattr(sequence_scorer, "_MAX_COMPUTED_FRACTION", 0)
    expected = score_frames(frames, timestamps, model)
    monkeypatch.setattr(sequence_scorer, "_MAX_COMPUTED_FRACTION", 1)
    assert score_frames(frames, timestamps, model, batch_size=20) == expected
    assert expected.rows["score"].any()
