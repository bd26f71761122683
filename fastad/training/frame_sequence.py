"""Consecutive training frames, sampled from a recording or collected from a camera."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from fastad.preprocessing.pyramid import Pyramid
from fastad.scoring.scene_cuts import compute_frame_differences
from fastad.video.frames import SourceFrame


@dataclass(eq=False)
class FrameSequence:
    """The pyramids of consecutive frames of one size.

    Attributes:
        frame_size: (width, height) of the input frames, in pixels.
        timestamps: Each frame's time in seconds.
        pyramid_blocks: The frames, in uint8 blocks of shape (frame_count, pyramid_pixel_count).
            Blocks let sequences be joined without a copy, and released one block at a time.
        weight: Input time per sampled time, relative to other sequences.
        start_time: Wall-clock time of timestamp 0, if it is known.
    """

    frame_size: tuple[int, int]
    timestamps: list[float]
    pyramid_blocks: list[np.ndarray]
    weight: float = 1.0
    start_time: datetime | None = None

    @classmethod
    def from_pyramids(
        cls, timed_pyramids: Sequence[tuple[float, Pyramid]], weight: float = 1.0
    ) -> Self:
        """Copy `timed_pyramids`, one or more (time in seconds, pyramid) pairs, into one block."""
        timestamps = [time for time, _ in timed_pyramids]
        block = np.array([pyramid.pixels for _, pyramid in timed_pyramids])
        return cls(timed_pyramids[0][1].frame_size, timestamps, [block], weight)

    def iter_frames(self) -> Iterator[SourceFrame[Pyramid]]:
        """Yield each frame, with pixels that are a view of its block."""
        for time, pixels in zip(self.timestamps, chain(*self.pyramid_blocks), strict=True):
            yield SourceFrame(time, Pyramid(pixels, self.frame_size))

    @cached_property
    def activity(self) -> float:
        """The mean inter-frame difference, plus an offset that keeps ratios finite."""
        differences = compute_frame_differences(np.concatenate(self.pyramid_blocks))
        return float(differences["change"].mean()) + 100
