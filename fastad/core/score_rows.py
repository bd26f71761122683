"""The record that a scan keeps for each input frame."""

from collections.abc import Iterable
from enum import IntEnum, IntFlag

import numpy as np

from fastad.core.quick_coverage import SampledRange

PREDICTION_FIELDS = [
    ("score", "f4"),  # anomaly score
    ("v", "u2"),  # anomaly indicator of the sparse combination paper
    ("view_state", "u1"),  # ViewState
    ("activity", "u1"),  # ActivityFlag bits
    ("frame_size", "2u2"),  # width and height in pixels; zeros if the frame was not scored
]

SCORE_ROW_DTYPE = np.dtype([("time", "f8"), ("duration", "f4"), *PREDICTION_FIELDS])
"""One input frame: its timestamp and duration in seconds, and its prediction."""

# The fractions of a pyramid's pixels that differ from the previous frame, for STATIC and JUMP. The
# first allows for a digit of a timestamp overlay.
MAX_STATIC_FRACTION, MIN_JUMP_FRACTION = 0.004, 0.06


class ViewState(IntEnum):
    """Result of tamper detection: whether a frame shows a view that the model knows."""

    KNOWN = 0
    MOVED = 1
    DIFFERENT = 2
    COVERED = 3
    BLACK = 4


class ActivityFlag(IntFlag):
    """Properties of a frame's content that are independent of its score."""

    OBJECT = 1  # a moving object
    WEATHER = 2  # precipitation or moving shadows, in which only objects are scored
    STATIC = 4  # practically no pixel differs from the previous frame
    JUMP = 8  # many do, if only by one gray level
    # Only models of format 6 or later set the following.
    QUIET_VIEW = 16  # the view as a whole is usually empty
    QUIET_LIGHT = 32  # the view is busy, but usually empty in the current light
    UNSEEN_LIGHT = 64  # the light is unlike any in training
    APPROXIMATE = 128  # in a quick scan, the row depends on a frame that was not decoded


def is_approximate(rows: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` has the APPROXIMATE flag."""
    return rows["activity"] & ActivityFlag.APPROXIMATE.value > 0


def get_sampling_intervals(ranges: Iterable[SampledRange], times: np.ndarray) -> np.ndarray:
    """Return, for each of the sorted `times`, the `interval` of the range it is in, or else 0."""
    intervals = np.zeros(len(times))
    for start, end, interval in ranges:
        bounds = start - 1e-6, end - 1e-6
        intervals[slice(*times.searchsorted(bounds))] = interval
    return intervals
