"""Small color frames that are kept during a scan, because its tracks are known only later."""

import io
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, override

import av
import numpy as np
from av.video.reformatter import Colorspace
from PIL import Image

from fastad.export.rendering import FrameRenderer, encode_image, fit_size_to_budget, get_planes
from fastad.preprocessing.pyramid import Pyramid
from fastad.sources.base import ReadOptions
from fastad.video.frames import DecodedFrame, FrameTransform, SourceFrame
from fastad_ext.thumbnails import halve_plane

# Stills are this far apart. At a low frame rate they are sparser, since they cost relatively more.
MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS, _MIN_INTERVAL_FRAME_COUNT = 0.5, 0.8, 8
# A still of a frame with more than the minimum has half its width and height, up to the maximum.
_MIN_HALVED_PIXEL_COUNT, _MAX_PIXEL_COUNT = 200_000, 960 * 540
_JPEG_QUALITY = 80
# From limited-range Y, U and V to RGB, with an offset in each row.
_BT601 = (1.164, 0, 1.596, -222.9, 1.164, -0.392, -0.813, 135.6, 1.164, 2.017, 0, -276.8)
_BT709 = (1.164, 0, 1.793, -248.1, 1.164, -0.213, -0.533, 76.9, 1.164, 2.112, 0, -289.0)
# A frame is stored if this many analyzed pixels differ by this many levels from the last still.
_MIN_CHANGED_PIXEL_COUNT, _MIN_LEVEL_CHANGE = 3, 12
_MAX_PENDING_FRAME_COUNT = 128  # exceeds the decoder's lookahead


class Still(NamedTuple):
    """A downscaled frame in display orientation.

    Attributes:
        data: Its YUV 4:2:0 planes, in limited range.
        is_compressed: Whether they are one grayscale JPEG image, which needs no color conversion.
        is_bt709: Whether their color matrix is BT.709, rather than BT.601.
        frame_size: The display (width, height) of the original frame, in pixels.
        is_full_size: Whether it has that size, rather than being downscaled.
    """

    data: bytes
    is_compressed: bool
    is_bt709: bool
    frame_size: tuple[int, int]
    is_full_size: bool = False

    def compress(self) -> Still:
        """Return this uncompressed still as JPEG, which takes about a seventh of the bytes."""
        planes = _wrap_plane(np.frombuffer(self.data, np.uint8).reshape(-1, self.size[0]))
        data = encode_image(planes, "jpg", quality=_JPEG_QUALITY)
        return self._replace(data=data, is_compressed=True)

    @property
    def size(self) -> tuple[int, int]:
        """Its (width, height), in pixels."""
        return _compute_still_size(self.frame_size, self.is_full_size)

    def crop_image(self, bounds: tuple[int, int, int, int], size: tuple[int, int]) -> Image.Image:
        """Return the (left, top, right, bottom) `bounds` as an RGB image, scaled to `size`."""
        left, top, right, bottom = bounds
        data = Image.open(io.BytesIO(self.data)).tobytes() if self.is_compressed else self.data
        luma, *chroma = map(_wrap_plane, _split_planes(np.frombuffer(data, np.uint8), self.size))
        chroma_bounds = left / 2, top / 2, right / 2, bottom / 2
        bands = [luma.resize(size, Image.Resampling.HAMMING, bounds)]
        bands += [plane.resize(size, Image.Resampling.BILINEAR, chroma_bounds) for plane in chroma]
        return Image.merge("RGB", bands).convert("RGB", _BT709 if self.is_bt709 else _BT601)


def _split_planes(data: np.ndarray, size: tuple[int, int]) -> list[np.ndarray]:
    """Return views of the Y, U and V planes in the flat `data` of (width, height) `size`."""
    (width, height), luma_count = size, math.prod(size)
    chroma = data[luma_count:].reshape(2, height // 2, width // 2)
    return [data[:luma_count].reshape(height, width), chroma[0], chroma[1]]


def _wrap_plane(plane: np.ndarray) -> Image.Image:
    return Image.frombuffer("L", plane.shape[::-1], plane, "raw", "L", 0, 1)


def _compute_still_size(frame_size: tuple[int, int], is_full_size: bool) -> tuple[int, int]:
    pixel_count: float = math.prod(frame_size)
    if pixel_count > _MIN_HALVED_PIXEL_COUNT and not is_full_size:
        pixel_count = min(pixel_count / 4, _MAX_PIXEL_COUNT)
    return fit_size_to_budget(frame_size, pixel_count)


class StillRenderer:
    """Converts decoded frames to uncompressed stills. Not thread-safe."""

    def __init__(self, *, is_full_size: bool = False) -> None:
        self._renderer, self._is_full_size = FrameRenderer((0, 0)), is_full_size

    def render_still(self, decoded_frame: DecodedFrame) -> Still:
        """Return the still of `decoded_frame`."""
        frame_size = decoded_frame.display_size
        self._renderer.frame_size = size = _compute_still_size(frame_size, self._is_full_size)
        frame = decoded_frame.av_frame
        if frame and _can_halve(decoded_frame, frame, size):
            data: np.ndarray = np.empty(math.prod(size) * 3 // 2, np.uint8)
            for plane, out in zip(get_planes(frame), _split_planes(data, size), strict=True):
                halve_plane(plane, out)
        else:
            frame = self._renderer.render_frame(decoded_frame)
            data = frame.to_ndarray()
        is_bt709 = frame.colorspace == Colorspace.ITU709
        return Still(data.tobytes(), False, is_bt709, frame_size, self._is_full_size)


def _can_halve(decoded_frame: DecodedFrame, frame: av.VideoFrame, size: tuple[int, int]) -> bool:
    """Return whether `halve_plane`, which is much faster than the scaler, gives `frame`'s still."""
    return (
        (frame.width, frame.height, frame.format.name) == (2 * size[0], 2 * size[1], "yuv420p")
        and decoded_frame.is_limited_range
        and not (decoded_frame.quarter_turns or decoded_frame.is_flipped)
    )


class DecodedFrameQueue(FrameTransform[Any]):
    """Holds each decoded frame of a read, which must use `read_options`, until its time is known.

    Args:
        read_options: The options of the read. Unless they build pyramids, no frame is held.
    """

    def __init__(self, read_options: ReadOptions[Any]) -> None:
        self._transform = read_options.create_transform(read_options.roi)
        self.get_thumbnail = self._transform.get_thumbnail
        self._read_options = read_options
        self._pending_frames = deque[tuple[Pyramid, DecodedFrame]](maxlen=_MAX_PENDING_FRAME_COUNT)

    @property
    def read_options(self) -> ReadOptions[Any]:
        """The given options, with a transform that also passes the frames to this queue."""
        return self._read_options._replace(create_transform=lambda roi: self)

    @override
    def __call__(self, decoded_frame: DecodedFrame) -> Any:
        if isinstance(image := self._transform(decoded_frame), Pyramid):
            self._pending_frames.append((image, decoded_frame))
        return image

    def pop_frame(self, pyramid: Pyramid) -> DecodedFrame | None:
        """Return the frame that `pyramid` was built from, if it is held, and drop earlier ones."""
        pending_frames = self._pending_frames
        # A keyframe that a quick scan repeats does not pass through this transform.
        if not any(pyramid is pending for pending, _ in pending_frames):
            return None
        while pending_frames[0][0] is not pyramid:
            pending_frames.popleft()
        return pending_frames.popleft()[1]


class StillSampler(DecodedFrameQueue):
    """Takes a still about twice a second of a read, which must use `read_options`.

    Args:
        read_options: The options of the read. Unless they build pyramids, no still is taken.
        substitute_frame: Returns the frame to take a still of, given a time and its frame.
    """

    def __init__(
        self,
        read_options: ReadOptions[Any],
        substitute_frame: Callable[[float, DecodedFrame], DecodedFrame] = lambda _, frame: frame,
    ) -> None:
        super().__init__(read_options)
        self._substitute_frame, self._renderer = substitute_frame, StillRenderer()
        self._frame_time = self._still_time = -math.inf
        self._frame_count = 0  # since the last still
        self._last_still: Still | None = None
        self._last_pixels = np.zeros(0, np.int16)

    def take_still(self, frame: SourceFrame[Pyramid]) -> Still | None:
        """Return the still of the read's next `frame`, or None if none is due.

        If the view has not changed, it is the previous still, as the same object.
        """
        pyramid = frame.image
        self._frame_count += 1
        if not (pyramid and (decoded_frame := self.pop_frame(pyramid))):
            return None
        if not self._advance_time(frame.time):
            return None
        pixels = pyramid.pixels.astype(np.int16)
        if (
            not self._last_still
            or self._last_still.frame_size != pyramid.frame_size
            or np.count_nonzero(np.abs(pixels - self._last_pixels) > _MIN_LEVEL_CHANGE)
            >= _MIN_CHANGED_PIXEL_COUNT
        ):
            decoded_frame = self._substitute_frame(frame.time, decoded_frame)
            self._last_still, self._last_pixels = self._renderer.render_still(decoded_frame), pixels
        return self._last_still

    def _advance_time(self, time: float) -> bool:
        """Note a frame at `time`, and return whether its still is due."""
        step, self._frame_time = time - self._frame_time, time
        elapsed = time - self._still_time + 1e-3
        is_due = elapsed + step > MAX_INTERVAL_SECONDS + 0.01 or (
            elapsed > MIN_INTERVAL_SECONDS and self._frame_count >= _MIN_INTERVAL_FRAME_COUNT
        )
        if is_due:
            self._still_time, self._frame_count = time, 0
        return is_due
