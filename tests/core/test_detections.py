"""The contract of `Detections` and `FrameScores`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad import Detections
from fastad.core.detections import Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import SCORE_ROW_DTYPE

REASONS = (Reason("place", "new here"), Reason("speed", "{speed_ratio:g}x faster"))
frame_index_lists = st.lists(st.integers(0, 9), max_size=20).map(sorted)


def create_detections(frame_indexes):
    """Return detections whose scores are 0, 1, 2 and so on."""
    indexes = np.arange(len(frame_indexes))
    boxes = indexes[:, None] + np.arange(4)
    return Detections(frame_indexes, boxes, indexes, indexes % 2, indexes + 1.24, REASONS)


def list_pairs(detections):
    return list(zip(detections.frame_index.tolist(), detections.score.tolist(), strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"box": np.zeros((2, 3))}, r"box must have shape \(2, 4\), got \(2, 3\)"),
        ({"score": [1]}, r"score must have shape \(2,\), got \(1,\)"),
        ({"frame_index": [5, 4]}, "frame_index must not decrease, got 4 after 5"),
        ({"reason_index": [0, 2]}, "reason_index must be less than 2, got 2"),
    ],
)
def test_invalid_column_is_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(create_detections([0, 1]), **changes)


def test_cue_and_reason_describe_each_detection():
    detections = create_detections([3, 3])
    assert (detections.cue, detections.reason) == (["place", "speed"], ["new here", "2.2x faster"])
    assert list(detections) == [detections[:1], detections[detections.score > 0]]
    assert detections[0] != detections[1]


def test_concatenate_orders_by_frame_and_rejects_different_reasons():
    first, second = create_detections([0, 2]), create_detections([1, 1, 2])
    joined = Detections.concatenate([first, Detections.empty(), second])
    assert list_pairs(joined) == [(0, 0), (1, 0), (1, 1), (2, 1), (2, 2)]
    with pytest.raises(ValueError, match="equal reasons"):
        Detections.concatenate([first, replace(second, reasons=REASONS[::-1])])


@given(frame_index_lists, st.lists(st.integers(0, 10), max_size=10))
def test_frame_selection_matches_list_comprehension(frame_indexes, selected_frames):
    detections = create_detections(frame_indexes)
    assert list_pairs(detections.take_frames(np.array(selected_frames, int))) == [
        (new_index, score)
        for new_index, selected_frame in enumerate(selected_frames)
        for frame_index, score in list_pairs(detections)
        if frame_index == selected_frame
    ]
    assert list_pairs(detections.select_strongest()) == [
        (frame_index, frame_indexes.index(frame_index)) for frame_index in sorted({*frame_indexes})
    ]


@given(frame_index_lists, st.integers(0, 10), st.integers(0, 99))
def test_frame_scores_are_restored_from_renumbered_slices(frame_indexes, split_index, first_frame):
    rows = np.zeros(10, SCORE_ROW_DTYPE)
    rows["time"] = np.arange(10)
    frames = FrameScores(rows, create_detections(frame_indexes)).renumber(first_frame)
    head, tail = frames[:split_index], frames[split_index:].renumber(0)
    assert tail.detections.frame_index.tolist() == [
        index - split_index for index in frame_indexes if index >= split_index
    ]
    assert FrameScores.concatenate([head, tail]) == frames
