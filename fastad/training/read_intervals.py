"""Choice of the frame interval at which footage is read, before a model fixes its own."""

import math
from collections.abc import Sequence

import numpy as np

from fastad.model import MIN_FRAME_INTERVAL_SECONDS
from fastad.video.packet_index import PacketIndex

_MAX_INTERVAL_DEVIATION, _MAX_NOMINAL_ERROR = 0.1, 0.05


def compute_stride(packet_index: PacketIndex, min_frame_interval: float) -> int:
    """Return the smallest frame stride that gives `packet_index` the `min_frame_interval`."""
    return math.ceil(min_frame_interval / packet_index.mean_frame_duration) or 1


def snap_interval(frame_interval: float, planned_interval: float) -> float:
    """Return `planned_interval` if it is close to `frame_interval`, or else `frame_interval`."""
    is_close = abs(frame_interval - planned_interval) <= _MAX_INTERVAL_DEVIATION * planned_interval
    return planned_interval if is_close else frame_interval


def choose_read_interval(
    packet_index: PacketIndex, min_frame_interval: float, planned_interval: float
) -> float:
    """Return the seconds between the frames of `packet_index` that training needs.

    `planned_interval` is the result of `plan_frame_interval`, or 0 if there is none.
    """
    interval = _estimate_interval(packet_index, min_frame_interval)
    if planned_interval:
        return snap_interval(interval, planned_interval)
    # The model's interval will be measured on the sample, which a small error here does not bias.
    nominal = compute_stride(packet_index, min_frame_interval) * packet_index.frame_duration
    return nominal if math.isclose(nominal, interval, rel_tol=_MAX_NOMINAL_ERROR) else interval


def plan_frame_interval(packet_indexes: Sequence[PacketIndex], min_frame_interval: float) -> float:
    """Predict a model's frame interval: that of most of the footage in `packet_indexes`.

    Return 0 if none of the footage is decimated. Its frames then serve any interval, and the one
    that is measured on them suits a variable frame rate better.
    """
    if all(compute_stride(index, min_frame_interval) == 1 for index in packet_indexes):
        return 0.0
    intervals = [_estimate_interval(index, min_frame_interval) for index in packet_indexes]
    durations = [(index.frame_count or 1) * index.frame_duration for index in packet_indexes]
    median = np.quantile(intervals, 0.5, weights=durations, method="inverted_cdf")
    return max(MIN_FRAME_INTERVAL_SECONDS, float(median))


def _estimate_interval(packet_index: PacketIndex, min_frame_interval: float) -> float:
    stride = compute_stride(packet_index, min_frame_interval)
    return round(stride * packet_index.mean_frame_duration, 9)
