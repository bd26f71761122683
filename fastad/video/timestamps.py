"""Mapping a stream's PTS to strictly increasing seconds from zero, and detecting PTS outliers."""

from fastad_ext._stream import StreamClock as StreamClock
from fastad_ext._stream import flag_timestamp_outliers as flag_timestamp_outliers


def get_max_gap_seconds(frame_interval: float) -> float:
    """Return the longest step between frames that is not a gap, for `frame_interval` seconds."""
    return max(2.5, 5 * frame_interval)
