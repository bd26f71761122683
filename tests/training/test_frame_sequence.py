"""Conversion between pyramids and a `FrameSequence`."""

import numpy as np

from fastad.preprocessing.pyramid import Pyramid
from fastad.training.frame_sequence import FrameSequence


def test_iter_frames_restores_pyramids_across_blocks():
    timed_pyramids = [
        (index / 10, Pyramid(np.full(8, index, np.uint8), (64, 48))) for index in range(5)
    ]
    sequence, continuation = map(
        FrameSequence.from_pyramids, (timed_pyramids[:2], timed_pyramids[2:])
    )
    sequence.timestamps += continuation.timestamps
    sequence.pyramid_blocks += continuation.pyramid_blocks
    assert [block.shape for block in sequence.pyramid_blocks] == [(2, 8), (3, 8)]
    for frame, (time, pyramid) in zip(sequence.iter_frames(), timed_pyramids, strict=True):
        assert (frame.time, frame.image.frame_size, frame.is_skipped) == (time, (64, 48), False)
        np.testing.assert_array_equal(frame.image.pixels, pyramid.pixels)
