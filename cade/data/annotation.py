"""Per-video annotations, as parsed from an index or a split list."""

from dataclasses import dataclass, field

import numpy as np

from cade.errors import DataError
from fastad.extension.utils import parse_frame_number

MAX_FRAME_COUNT = 10**8
_MAX_OVERRUN_FRAMES = 16  # five of UCF-Crime's intervals end just after their video


@dataclass
class VideoAnnotation:
    """The labels and metadata of one video, independent of its features.

    Attributes:
        name: Video name, which identifies its features.
        is_test: Whether the video is in the test split.
        label: 1 if the video contains an anomaly, otherwise 0.
        scene: Scene or site name, or "" if unknown.
        frame_count: Number of frames, if known.
        intervals: Abnormal (first, last) frame numbers, 1-based and inclusive.
        frame_labels: bool array of shape (frames,), which takes precedence over `intervals`.
    """

    name: str
    is_test: bool
    label: int
    scene: str = ""
    frame_count: int | None = None
    intervals: list[tuple[int, int]] = field(default_factory=list)
    frame_labels: np.ndarray | None = None

    def add_interval(self, first: str, last: str, location: str) -> None:
        """Parse and append the interval from `first` to `last`. `location` prefixes errors."""
        interval = parse_frame_number(first, location), parse_frame_number(last, location)
        if not 1 <= interval[0] <= interval[1]:
            raise DataError(
                f"{location}: expected an ascending frame interval counted from 1, "
                f"got {first}-{last}"
            )
        self.intervals.append(interval)

    def set_frame_count(self, cell: str, location: str) -> None:
        """Parse `cell` as the frame count. `location` prefixes errors."""
        self.frame_count = parse_frame_number(cell, location)
        if not 1 <= self.frame_count <= MAX_FRAME_COUNT:
            raise DataError(
                f"{location}: a video must have from 1 to {MAX_FRAME_COUNT:,} frames, "
                f"got {self.frame_count:,}"
            )

    def build_frame_labels(self, frame_count: int) -> np.ndarray:
        """Return `frame_labels` if set, or else `intervals` as a bool array of `frame_count`.

        Raises:
            DataError: An interval ends too far beyond the last frame.
        """
        if self.frame_labels is not None:
            return self.frame_labels
        labels = np.zeros(frame_count, bool)
        for first, last in self.intervals:
            if last > frame_count + (
                _MAX_OVERRUN_FRAMES if self.frame_count else 2 * _MAX_OVERRUN_FRAMES
            ):
                raise DataError(
                    f"{self.name}: has {frame_count} frames, but an interval ends at {last}"
                )
            labels[first - 1 : last] = True
        return labels
