"""The motion features of a track sample, from its boxes and the detector's scores."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_CUE_GROUPS = ("speed", "posture", "agitation", "size", "route")
MOTION_FEATURE_NAMES = (
    "track_score",
    "recent_track_score",
    "frame_score",
    *(f"{cue}_score" for cue in _CUE_GROUPS),
    "log_size",
    "log_aspect",
    "horizontal_speed",
    "top_descent",
    "bottom_descent",
    "height_loss",
    "top_drop",
    "is_stopped",
)
HISTORY_SECONDS = 4.0


class TrackState(NamedTuple):
    """A track at the end of one sample.

    Attributes:
        time: In seconds.
        box: Its (x, y, width, height), in units of the frame's height.
        score: The highest score of its detections during the sample.
    """

    time: float
    box: Sequence[float]
    score: float


def compute_motion_features(
    history: Sequence[TrackState],
    cue_scores: Mapping[str, float],
    frame_score: float,
    is_stopped: bool,
) -> np.ndarray:
    """Return the `MOTION_FEATURE_NAMES` of a sample, as float32 of the order of 1.

    Args:
        history: The track's last `HISTORY_SECONDS`, with at least two states, ending at the sample.
        cue_scores: The highest score of each `Event.cue` during the sample.
        frame_score: The mean score of the sample's frames.
        is_stopped: Whether the track has no blob, because it has stopped.
    """
    previous, current = history[-2], history[-1]
    (x, y, width, height), (old_x, old_y, old_width, old_height) = current.box, previous.box
    upright_height = max(state.box[3] for state in history)
    distance_unit = upright_height * (current.time - previous.time)
    scores = (
        current.score,
        max(state.score for state in history),
        frame_score,
        *(cue_scores.get(cue, 0.0) for cue in _CUE_GROUPS),
    )
    features = (
        *map(math.log1p, scores),
        math.log(width * height) / 2,
        math.log(width / height),
        math.asinh(abs(x + width / 2 - old_x - old_width / 2) / distance_unit),
        math.asinh((y - old_y) / distance_unit),
        math.asinh((y + height - old_y - old_height) / distance_unit),
        1 - height / upright_height,
        math.asinh((y - min(state.box[1] for state in history)) / upright_height),
        is_stopped,
    )
    return np.array(features, np.float32)
