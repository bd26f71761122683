"""The embedded track samples of a whole video, for training on video-level labels."""

from collections.abc import Sequence

import numpy as np

from fastad.core.frame_scores import FrameScores
from fastad.recognition.embedding import create_sample_batch
from fastad.recognition.motion import MOTION_FEATURE_NAMES
from fastad.recognition.protocol import SampleBatch, TrackBag
from fastad.recognition.sampler import TrackSample


def create_track_bag(
    samples: Sequence[TrackSample], frames: FrameScores, dimension: int
) -> TrackBag:
    """Return the bag of the `samples` of `frames`, whose embeddings have the length `dimension`."""
    if samples:
        batch = create_sample_batch(samples)
    else:
        indexes = np.zeros(0, np.int64)
        motion = np.zeros((0, len(MOTION_FEATURE_NAMES)), np.float32)
        embeddings = np.zeros((0, dimension), np.float32)
        batch = SampleBatch(indexes, np.zeros(0), motion, indexes, embeddings)
    times, last_row = frames.rows["time"], frames.rows[-1]
    time_ranges = np.array([(sample.start, sample.end) for sample in samples]).reshape(-1, 2)
    duration = float(last_row["time"] + last_row["duration"] - times[0])
    return TrackBag(batch, times.searchsorted(time_ranges + 1e-6), len(frames), duration)
