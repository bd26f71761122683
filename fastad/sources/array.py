"""A source for frames in a NumPy array."""

import math
from collections.abc import Callable
from typing import override

import numpy as np

from fastad.core.recording import compute_id
from fastad.errors import InputError
from fastad.sources.base import ReadOptions
from fastad.sources.random_access import RandomAccessSource
from fastad.video.frames import DecodedFrame
from fastad.video.media_stream import check_frame_size

_HASHED_BYTES = 2**17  # approximate, in evenly spaced rows; a scan takes only milliseconds


class ArraySource(RandomAccessSource):
    """An in-memory recording.

    Args:
        frames: Full-range luma, uint8 of shape (frame_count, height, width). It is not copied.

    Raises:
        InputError: `frames` has another dtype or shape, or an unsupported frame size.
    """

    is_in_memory = True

    def __init__(self, frames: np.ndarray) -> None:
        super().__init__("<array>")
        _check_luma_array(frames, ("frames", "height", "width"))
        self._frames, self.frame_count = frames, len(frames)

    @property
    @override
    def size_bytes(self) -> int:
        return self._frames.nbytes

    @property
    @override
    def recording_id(self) -> str:
        frame_count, height, width = self._frames.shape
        stride = max(1, self._frames.nbytes // _HASHED_BYTES)
        while math.gcd(stride, height) > 1:  # or only some heights would be sampled
            stride += 1
        rows = self._frames[np.divmod(np.arange(0, frame_count * height, stride), height)]
        return compute_id(str((frame_count, height, width)).encode() + rows.tobytes())

    @override
    def create_frame_reader[Image](
        self, read_options: ReadOptions[Image]
    ) -> Callable[[int], DecodedFrame]:
        return lambda frame_index: _wrap_checked_frame(self._frames[frame_index])


def wrap_luma_array(frame: np.ndarray) -> DecodedFrame:
    """Wrap `frame`, uint8 of shape (height, width), copying it only if its rows are strided.

    Raises:
        InputError: `frame` has another dtype or shape, or an unsupported size.
    """
    _check_luma_array(frame, ("height", "width"))
    return _wrap_checked_frame(frame)


def _wrap_checked_frame(frame: np.ndarray) -> DecodedFrame:
    luma = frame if frame.strides[1] == 1 else np.ascontiguousarray(frame)
    return DecodedFrame(luma, (frame.shape[1], frame.shape[0]))


def _check_luma_array(array: np.ndarray, axis_names: tuple[str, ...]) -> None:
    if array.dtype != np.uint8 or array.ndim != len(axis_names):
        raise InputError(
            "<array>",
            f"expected gray uint8 of shape ({', '.join(axis_names)}), "
            f"got {array.dtype} {array.shape}",
        )
    height, width = array.shape[-2:]
    if not (height and width):
        raise InputError("<array>", f"frame size must be at least 1x1, got {width}x{height}")
    check_frame_size("<array>", width, height)
