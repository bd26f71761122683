"""Decoded frames, their transforms and their timing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, override

import av
import numpy as np

from fastad.core.diagnostics import Diagnostic, DiagnosticCode

DEFAULT_FPS = 25.0


class DecodedFrame(NamedTuple):
    """A frame's luma plane and display metadata.

    Attributes:
        luma: uint8 of shape (height, width), before rotation.
        display_size: The (width, height) at which a player shows the frame, in pixels.
        is_limited_range: Whether black is 16 and white is 235, rather than 0 and 255.
        quarter_turns: The counterclockwise 90-degree rotations that make the frame upright.
        av_frame: The PyAV frame that `luma` comes from, if any.
        is_flipped: Whether `luma` has the rows of `av_frame` in reverse order, to mirror the image.
    """

    luma: np.ndarray
    display_size: tuple[int, int]
    is_limited_range: bool = False
    quarter_turns: int = 0
    av_frame: av.VideoFrame | None = None
    is_flipped: bool = False

    def get_unrotated_frame(self, size: tuple[int, int]) -> tuple[av.VideoFrame, tuple[int, int]]:
        """Return the PyAV frame, and the upright `size` (width, height) before rotation."""
        frame = self.av_frame or av.VideoFrame.from_ndarray(self.luma, "gray")
        return frame, size[::-1] if self.quarter_turns % 2 else size


class FrameTransform[Image](ABC):
    """Converts each frame directly after it is decoded, while it is still in the CPU cache.

    An instance serves one read, so it may hold state.

    Attributes:
        get_thumbnail: Returns a result's luma at low resolution, as uint8 of shape (height,
            width), for `SilentCorruptionDetector`. If it is None, that detector is not used.
    """

    get_thumbnail: Callable[[Image], np.ndarray] | None = None

    @abstractmethod
    def __call__(self, decoded_frame: DecodedFrame) -> Image:
        """Return the converted `decoded_frame`."""


class IdentityTransform(FrameTransform[DecodedFrame]):
    """Returns full-size frames unchanged."""

    @override
    def __call__(self, decoded_frame: DecodedFrame) -> DecodedFrame:
        return decoded_frame


class SourceFrame[Image](NamedTuple):
    """One frame read from a source.

    Attributes:
        time: Seconds from the start of the recording; strictly increasing.
        image: The result of the `FrameTransform`, or None if the frame is unreadable or skipped.
        is_skipped: Whether the frame was skipped because the caller does not need its pixels.
    """

    time: float
    image: Image | None
    is_skipped: bool = False


class FrameRate(NamedTuple):
    """The frame rate of inputs without timestamps.

    Attributes:
        fps: Frames per second.
        is_assumed: Whether `fps` is a default, rather than the user's value.
    """

    fps: float
    is_assumed: bool

    @classmethod
    def from_fps(cls, fps: float | None, default_fps: float = DEFAULT_FPS) -> FrameRate:
        """Return the rate `fps`, or `default_fps` marked as assumed if `fps` is None.

        Raises:
            ValueError: `fps` is not positive and finite.
        """
        if fps is not None and not 0 < fps < math.inf:
            raise ValueError(f"fps must be a positive number, got {fps}")
        return cls(fps or default_fps, is_assumed=fps is None)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warning for an input without timestamps, if the rate is assumed."""
        message = f"no timestamps, so {self.fps:.4g} fps is assumed (set --fps)"
        return [Diagnostic(DiagnosticCode.FPS_ASSUMED, message)] if self.is_assumed else []
