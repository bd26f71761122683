"""Demotion of the detections of samples that resemble a normal verdict."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastad.core.detections import Detections, Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import SCORE_ROW_DTYPE
from fastad.recognition.recognizer import DEMOTED_REASON, demote_detections
from fastad.recognition.sampler import TrackSample

REASONS = Reason("speed", "fast"), Reason("stillness", "left"), DEMOTED_REASON
THRESHOLD, FRAME_COUNT = 3.0, 20


@given(
    st.lists(
        st.tuples(st.integers(0, FRAME_COUNT - 1), st.integers(-1, 1), st.integers(0, 1)),
        min_size=1,
        max_size=30,
    )
)
def test_only_a_moving_track_is_demoted_while_it_matches(items):
    """Track 0 matches in its first sample, which ends with frame 5. Track 1 never does."""
    frame_index, object_id, reason_index = np.array(sorted(items)).T
    count, rows = len(items), np.zeros(FRAME_COUNT, SCORE_ROW_DTYPE)
    scores, boxes = np.arange(count + 3.0, 3, -1), np.zeros((count, 4))
    detections = Detections(
        frame_index, boxes, scores, reason_index, np.ones(count), REASONS, object_id=object_id
    )
    rows["time"] = np.arange(FRAME_COUNT) / 10
    np.maximum.at(rows["score"], frame_index, scores)
    samples = [
        TrackSample(track, start, start + 0.5, (0, 0, 1, 1), None, None)
        for start in (0.0, 0.5)
        for track in (0, 1)
    ]
    sample_scores = np.array([[-1, 1, 0, 0], [9, 0, 0, 0]])
    frames = FrameScores(rows, detections)
    result = demote_detections(frames, samples, sample_scores, THRESHOLD, REASONS)

    is_kept = (object_id != 0) | (reason_index == 1) | (frame_index > 5)
    is_demoted = result.detections.reason_index == 2
    assert sorted(result.detections.score[~is_demoted]) == sorted(scores[is_kept])
    assert (result.detections.score[is_demoted] < THRESHOLD / 2).all()
    strongest = result.detections.select_strongest()
    assert np.array_equal(result.rows["score"][strongest.frame_index], strongest.score)
