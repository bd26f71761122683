"""Conversion of decoded frames to display orientation, and their encoding as images or H.264."""

import io
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from fastad.video.frames import DecodedFrame

type FrameSize = tuple[int, int]

TIME_BASE = Fraction(1, 1000)


def fit_size_to_budget(frame_size: FrameSize, max_pixels: float = np.inf) -> FrameSize:
    """Scale `frame_size` down to about `max_pixels` at most, with the even sides H.264 needs."""
    scale = min(1, (max_pixels / (frame_size[0] * frame_size[1])) ** 0.5)
    width, height = (max(2, round(side * scale / 2) * 2) for side in frame_size)
    return width, height


class FrameRenderer:
    """Rotates, flips and scales frames to `frame_size` (width, height). Not thread-safe."""

    def __init__(self, frame_size: FrameSize) -> None:
        self.frame_size = frame_size
        self._reformatter = VideoReformatter()

    def render_frame(self, decoded_frame: DecodedFrame) -> av.VideoFrame:
        """Return `decoded_frame` in display orientation, as limited-range YUV 4:2:0."""
        frame = self.scale_frame(decoded_frame)
        if not (decoded_frame.quarter_turns or decoded_frame.is_flipped):
            return frame
        upright = av.VideoFrame(*self.frame_size, "yuv420p")
        upright.colorspace, upright.color_range = frame.colorspace, frame.color_range
        source_planes = orient_planes(frame, decoded_frame)
        for plane, source_plane in zip(get_planes(upright), source_planes, strict=True):
            plane[:] = source_plane
        return upright

    def scale_frame(self, decoded_frame: DecodedFrame) -> av.VideoFrame:
        """Like `render_frame`, but in stored orientation. The decoder may still use the result."""
        frame, (width, height) = decoded_frame.get_unrotated_frame(self.frame_size)
        if (frame.width, frame.height, frame.format.name) == (width, height, "yuv420p") and (
            decoded_frame.is_limited_range
        ):
            return frame  # the scaler would copy it if its range is merely untagged
        return self._reformatter.reformat(
            frame,
            width,
            height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709 if frame.format.is_rgb else None,
            dst_color_range=ColorRange.MPEG,
            interpolation="AREA",
            threads=1,
        )


def get_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return views of the 8-bit planes of `frame`, each of shape (height, width)."""
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, 0, (plane.line_size, 1))
        for plane in frame.planes
    ]


def orient_planes(frame: av.VideoFrame, decoded_frame: DecodedFrame) -> list[np.ndarray]:
    """Return views of the planes of `frame`, with the flip and rotation of `decoded_frame`."""
    planes = [plane[::-1] if decoded_frame.is_flipped else plane for plane in get_planes(frame)]
    turn_count = decoded_frame.quarter_turns
    return [np.rot90(plane, turn_count) for plane in planes] if turn_count else planes


def convert_to_pil_image(frame: av.VideoFrame) -> Image.Image:
    """Convert `frame` to an RGB image.

    A new reformatter is used because PyAV's frame methods share one scaler, which hangs a forked
    worker if it had started threads.
    """
    rgb = VideoReformatter().reformat(frame, format="rgb24", threads=1)
    return Image.fromarray(rgb.to_ndarray())


def encode_image(image: Image.Image, extension: str, **options: Any) -> bytes:
    """Return `image` in the format of the file name `extension`, with that encoder's `options`."""
    file = io.BytesIO()
    file.name = f"image.{extension}"  # given a format instead, Pillow imports several plugins
    image.save(file, **options)
    return file.getvalue()


class VideoEncoder:
    """Encodes an H.264 stream into a container.

    Args:
        output: Container to add the stream to.
        template: Frame that defines the stream's size and color space.
        frame_duration: Nominal seconds per frame.
        options: libx264 options.
        thread_count: Number of encoder threads.

    Attributes:
        stream: The stream in `output`.
    """

    def __init__(
        self,
        output: OutputContainer,
        template: av.VideoFrame,
        frame_duration: float,
        options: dict[str, str],
        thread_count: int = 1,
    ) -> None:
        frame_rate = 1 / Fraction(frame_duration).limit_denominator(1001)
        self._output, self._last_pts = output, -1
        self.stream = output.add_stream("h264", frame_rate, options, time_base=TIME_BASE)
        context = self.stream.cctx
        context.width, context.height = template.width, template.height
        context.colorspace, context.thread_count = template.colorspace, thread_count
        context.thread_type = "FRAME" if thread_count > 1 else context.thread_type

    def write(self, frame: av.VideoFrame, time: float) -> None:
        """Encode and mux `frame`, to be shown `time` seconds after the first frame."""
        self._output.mux(self.encode(frame, time))

    def encode(self, frame: av.VideoFrame, time: float) -> list[av.Packet]:
        """Like `write`, but return the packets that are complete instead of muxing them."""
        self._last_pts = max(self._last_pts + 1, round(time / TIME_BASE))
        frame.pts, frame.time_base, frame.pict_type = self._last_pts, TIME_BASE, PictureType.NONE
        return self.stream.encode(frame)

    def flush(self) -> None:
        """Drain the encoder and mux the remaining packets."""
        self._output.mux(self.stream.encode())
