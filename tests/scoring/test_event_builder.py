import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.core.detections import Detections, Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.recording import Recording
from fastad.core.result import Result
from fastad.core.score_rows import SCORE_ROW_DTYPE, ViewState
from fastad.scoring.event_builder import EventBuilder, find_near_misses

REASONS = (Reason("cue", "why"),)

# Piecewise-constant scores, which produce both gaps between events and ties.
score_row_strategy = st.lists(
    st.tuples(st.integers(0, 9), st.integers(1, 15)), min_size=1, max_size=30
).map(lambda runs: create_score_rows(np.repeat(*zip(*runs, strict=True))))


def create_score_rows(scores):
    rows = np.zeros(len(scores), SCORE_ROW_DTYPE)
    rows["score"], rows["time"], rows["duration"] = scores, np.arange(len(scores)) / 10, 0.1
    return rows


def attach_detections(rows):
    """Return `rows` with a detection in each frame that has a positive score."""
    indexes = np.flatnonzero(rows["score"])
    zeros, boxes = np.zeros(len(indexes)), np.ones((len(indexes), 4))
    return FrameScores(
        rows, Detections(indexes, boxes, rows["score"][indexes], zeros, zeros, REASONS)
    )


def build_events(rows, threshold, block_size=10**9):
    builder, frames = EventBuilder(threshold), attach_detections(rows)
    blocks = [
        builder.push(frames[start : start + block_size])
        for start in range(0, len(rows), block_size)
    ]
    return [event for events in [*blocks, builder.flush()] for event in events]


@given(score_row_strategy, st.integers(1, 20))
def test_runs_above_threshold_are_merged_across_short_gaps(rows, block_size):
    anomalous_indexes = np.flatnonzero(rows["score"] > 5)
    runs = (
        np.split(anomalous_indexes, np.flatnonzero(np.diff(anomalous_indexes) > 10) + 1)
        if len(anomalous_indexes)
        else []
    )
    events = build_events(rows, 5, block_size)
    assert [(event.first_frame, event.last_frame) for event in events] == [
        (run[0], run[-1]) for run in runs
    ]
    assert [event.peak_frame for event in events] == [
        run[rows["score"][run].argmax()] for run in runs
    ]


def test_event_is_split_at_max_duration():
    events = build_events(create_score_rows(np.ones(7000)), 0.5)
    assert [(event.start, event.end) for event in events] == [(0, 300), (300, 600), (600, 700)]


@pytest.mark.parametrize("view_state", [ViewState.COVERED, ViewState.DIFFERENT])
@pytest.mark.parametrize("block_size", [7, 10**9])
def test_long_intermittent_tampering_is_one_event(view_state, block_size):
    rows = create_score_rows(np.tile([9] * 10 + [0] * 20, 300))
    rows["score"][:90], rows["score"][8000:] = 0, 0
    rows["view_state"][100:8000] = view_state
    rows["view_state"][5000:5100] = rows["score"][5000:5100] = 0
    (event,) = build_events(rows, 5, block_size)
    assert (event.cue, event.start, event.end) == ("camera", 9, 309)


def test_moved_camera_is_reported_once_and_detection_continues():
    rows = create_score_rows(np.zeros(1000))
    rows["view_state"][100:], rows["score"][500:520] = ViewState.MOVED, 9
    actual = [(event.reason, event.start, event.end) for event in build_events(rows, 5)]
    assert actual == [("the camera has moved", 10, 11), ("why", 50, 52)]


def test_moved_then_covered_camera_gives_two_events():
    rows = create_score_rows(np.zeros(1000))
    rows["view_state"][100:] = ViewState.DIFFERENT
    rows["view_state"][115:], rows["view_state"][600:] = ViewState.MOVED, ViewState.COVERED
    moved, covered = build_events(rows, 5)
    assert ("moved" in moved.reason, moved.start) == (True, 10)
    assert ("covered" in covered.reason, covered.start, covered.end) == (True, 60, 100)


@given(score_row_strategy, st.integers(1, 5))
def test_near_misses_are_separate_peaks_under_the_threshold(rows, max_count):
    events = build_events(rows, 7)
    near_misses = find_near_misses(attach_detections(rows), events, max_count)
    assert len(near_misses) <= max_count
    assert near_misses or events or not rows["score"].any()
    assert [near_miss.score for near_miss in near_misses] == sorted(
        (near_miss.score for near_miss in near_misses), reverse=True
    )
    for near_miss in near_misses:
        assert (
            0
            < near_miss.score
            == rows["score"][near_miss.first_frame : near_miss.last_frame + 1].max()
            <= 7
        )
    for earlier, later in pairwise(sorted(events + near_misses, key=lambda event: event.start)):
        assert later.start - earlier.end > 0.85


@pytest.mark.parametrize("top", [1, 2, 4])
def test_top_returns_highest_scores_in_time_order(paper_model, normal_frames, incident_frames, top):
    frames = np.concatenate([normal_frames[:100], incident_frames, normal_frames[200:300]])
    for start in (20, 50, 260):  # a bird, three times
        for t in range(start // 40 + 4):
            frames[start + t, 20:30, 4 * t : 4 * t + 10] = 255
    high_threshold_model = replace(paper_model, threshold=8)
    result = fastad.detect(frames, high_threshold_model, top=top)
    default_result = fastad.detect(frames, high_threshold_model)
    assert len(default_result.events) == 1
    ranked = sorted(
        default_result.events + default_result.near_misses, key=lambda event: -event.score
    )
    assert len(result.events) == top
    assert result.events == sorted(ranked[:top], key=lambda event: event.start)


def test_saved_score_timeline_is_bounded_and_preserves_peak():
    scores = np.zeros(100_001)
    scores[54_321] = 7
    score_timeline = json.loads(
        Result(Recording("day.mp4"), FrameScores(create_score_rows(scores))).to_json()
    )["track"]
    assert 1000 < len(score_timeline["times"]) == len(score_timeline["scores"]) <= 2000
    assert (
        max(score_timeline["scores"]),
        score_timeline["times"][np.argmax(score_timeline["scores"])],
    ) == (7, 5432.1)
