"""The frame count and seek points of a recording."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

# Dahua recorders round timestamps to 10 ms, so the median frame duration at 30 fps is 30 ms.
_MAX_ROUNDING_FRACTION = 0.25
_MAX_GOP_DEVIATION = 0.002  # of a GOP's mean frame duration, unless it has lost a frame


class SeekPoint(NamedTuple):
    """The position of a frame that can be decoded without the preceding frames.

    Attributes:
        frame_index: The frame's index, or 0 if it is unknown.
        byte_offset: The frame's position in the file.
        seek_target: The timestamp or byte offset to pass to the demuxer's seek.
        pts_offset_microseconds: The accumulated correction for earlier backward jumps of the PTS.
    """

    frame_index: int = 0
    byte_offset: int = 0
    seek_target: int = 0
    pts_offset_microseconds: int = 0


STREAM_START = SeekPoint()


@dataclass(frozen=True)
class PacketIndex:
    """Metadata of a recording that is available without decoding.

    Attributes:
        activity: A proxy for each frame's motion, uint32 of shape (frame_count,): its packet size
            in bytes, or 0 for keyframes and images.
        frame_duration: The typical duration of a frame, in seconds.
        seek_points: The fields of each SeekPoint in stream order, integers of shape
            (seek_point_count, 4).
        seek_times: Their times in seconds, accurate to a few frames; float64 of shape
            (seek_point_count,).
    """

    activity: np.ndarray
    frame_duration: float
    seek_points: np.ndarray
    seek_times: np.ndarray

    @property
    def frame_count(self) -> int:
        """The number of indexed frames."""
        return len(self.activity)

    @cached_property
    def mean_frame_duration(self) -> float:
        """The frame duration averaged over whole GOPs, which cancels timestamp rounding."""
        frame_counts = np.diff(self.seek_points[:, 0])
        gop_seconds = np.diff(self.seek_times)[frame_counts > 0]
        frame_counts = frame_counts[frame_counts > 0]
        if not len(frame_counts):
            return self.frame_duration
        durations = gop_seconds / frame_counts
        median = np.sort(durations)[len(durations) // 2]
        is_typical = np.abs(durations - median) <= _MAX_GOP_DEVIATION * abs(median)
        mean = float(gop_seconds[is_typical].sum() / frame_counts[is_typical].sum())
        is_rounding = abs(mean - self.frame_duration) <= _MAX_ROUNDING_FRACTION * mean
        return mean if is_rounding else self.frame_duration

    def find_seek_point_by_frame(self, frame_index: int) -> SeekPoint:
        """Return the last seek point at or before `frame_index`."""
        return self._get_last_seek_point(
            int(np.searchsorted(self.seek_points[:, 0], frame_index, "right"))
        )

    def find_seek_point_by_time(self, time: float) -> SeekPoint:
        """Return the last seek point at or before `time` seconds."""
        return self._get_last_seek_point(int(np.searchsorted(self.seek_times, time, "right")))

    def _get_last_seek_point(self, candidate_count: int) -> SeekPoint:
        return (
            SeekPoint(*self.seek_points[candidate_count - 1].tolist())
            if candidate_count > 1
            else STREAM_START
        )
