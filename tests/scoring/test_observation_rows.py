"""Each analyzed frame's observations reach exactly one row, however the input is divided."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.batch.stored_frames import decode_frames, encode_frames
from fastad.core.observations import Observations
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.scoring.frame_scorer import FrameScorer
from fastad.sources.array import wrap_luma_array

RECORD_DTYPE = np.dtype([("frame_index", "i4"), ("time_offset", "f4"), ("scores", "f4", (2,))])


@pytest.fixture(scope="module", autouse=True)
def observe_every_frame(model):
    score_frames = type(model.method).score_frames

    def score_and_observe(*arguments):
        predictions = score_frames(*arguments)
        records = np.zeros(len(predictions.score), RECORD_DTYPE)
        records["frame_index"] = np.arange(len(records))
        records["scores"] = predictions.score[:, None]
        return predictions._replace(observations=Observations({"probe": records}))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model.method), "score_frames", score_and_observe)
        yield


def scan_frames(model, frames, timestamps, batch_size):
    scorer, build_pyramid = FrameScorer(model, batch_size), TiledPyramidBuilder()
    for frame, time in zip(frames, timestamps, strict=False):
        scorer.push(float(time), build_pyramid(wrap_luma_array(frame)))
    scorer.flush()
    return scorer.stats.analyzed_frame_count, scorer.pop_frames()[0]


@settings(max_examples=10)
@given(st.integers(1, 30), st.integers(0, 2**32), st.sampled_from([0.04, 0.1, 0.23]))
def test_observations_are_complete_for_any_batch_size(
    model, incident_frames, batch_size, seed, interval
):
    frames = np.concatenate([incident_frames[:40], 255 - incident_frames[40:80]])
    intervals = np.random.default_rng(seed).choice(
        [interval, interval / 3, 2 * interval, 4], 80, p=[0.7, 0.14, 0.14, 0.02]
    )
    analyzed_count, scores = scan_frames(model, frames, intervals.cumsum(), batch_size)
    assert scores == scan_frames(model, frames, intervals.cumsum(), 1000)[1]
    records = scores.observations.get("probe", np.zeros(0, RECORD_DTYPE))
    assert len(records) == analyzed_count
    assert (records["scores"][:, 0] == scores.rows["score"][records["frame_index"]])[
        records["time_offset"] >= 0
    ].all()
    assert (np.diff(scores.rows["time"][records["frame_index"]] + records["time_offset"]) > 0).all()


def test_observations_survive_storage(model, incident_frames):
    _, scores = scan_frames(model, incident_frames, np.arange(40) / 10, 128)
    decoded = decode_frames(encode_frames(scores), model, [model.frame_size])
    assert decoded == scores
    assert decoded.observations["probe"].dtype == RECORD_DTYPE
