"""Opening a video stream with PyAV, and extracting the luma plane of its frames."""

import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, VideoReformatter

from fastad.errors import InputError, get_error_message
from fastad.video.byte_streams import MediaFile, PatchedFile
from fastad.video.container import (
    MAX_FRAME_PIXELS,
    is_mp4_file,
    list_video_streams,
    open_byte_stream,
    open_container,
)
from fastad.video.frames import DecodedFrame, FrameRate
from fastad.video.mp4_boxes import build_box_header_patches
from fastad_ext import MAX_FRAME_SIDE
from fastad_ext._stream import MAX_REORDER_DEPTH as MAX_REORDER_DEPTH

FRAME_SIZE_LIMIT_MESSAGE = (
    f"the limit is {MAX_FRAME_PIXELS / 1e6:.0f} megapixels, and {MAX_FRAME_SIDE} pixels per side"
)
# How far before a packet to seek. In a program stream, a frame starts inside a PES packet, and the
# tail of the previous frame would get its PTS. In a transport stream, a PID needs its PMT.
PREROLL_BYTES = 2**16
# Encoders of variable-rate video declare their time base, such as 1000, in place of a frame rate.
_MIN_FPS, _MAX_FPS = 0.01, 240
_DEFAULT_BURST_DELTA_SECONDS, _MAX_BURST_DELTA_SECONDS = 0.006, 0.03
_MIN_PADDING_SECONDS = 1.5
_XIONGMAI_KEYFRAME_HEADER = b"\0\0\1\xfc"  # the sixth byte of this header is the frame rate
_UINT8 = np.dtype(np.uint8)

# Pixel formats whose plane 0 is 8-bit luma, and whether an untagged frame is limited-range.
_IS_LIMITED_RANGE_BY_FORMAT = {
    **{f"yuv{chroma}p": True for chroma in (410, 411, 420, 422, 440, 444)},
    **{f"yuvj{chroma}p": False for chroma in (411, 420, 422, 440, 444)},
    "nv12": True,
    "nv21": True,
    "gray": False,
}


class MediaStream:
    """An open file or connection, and one of its video streams.

    Args:
        name: The input's name in error messages.
        file: The byte stream that `container` reads, or None if FFmpeg does its own I/O.
        size_bytes: The file size, or 0 for a pipe or a connection.
        container: The open container. The caller closes it.
        stream_index: An index into `list_video_streams(container)`.

    Attributes:
        name: As passed.
        stream: The selected video stream.
        reopen: Opens the same file in a second container, or None if that is impossible. PyAV's
            seek resets the decoder, so reading elsewhere in the file needs another container.
        seek_offset: The byte offset at which demuxing starts, where that is known.
        frame_pixel_count: Width times height according to the header, and at least 1.
        time_base: Seconds per timestamp unit (tick).
        has_timestamps: False for an elementary stream, whose frames are timed by their index.
        is_timed_by_dts: True for AVI, which stores only the decoding order, so that FFmpeg's
            PTS is a guess.
        origin_pts: The PTS of time 0, or None to use that of the first frame.
        padding_ticks: The duration of an AVI's initial empty chunks, which times exclude.

    Raises:
        InputError: The stream does not exist or has no decoder, or its frames are too large.
    """

    def __init__(
        self,
        name: str,
        file: io.RawIOBase | None,
        size_bytes: int,
        container: InputContainer,
        stream_index: int = 0,
    ) -> None:
        self.name, self.file, self.container = name, file, container
        self.reopen: Callable[..., AbstractContextManager[MediaStream]] | None = None
        self.seek_offset = 0
        self.size_bytes = size_bytes
        self.stream = _select_video_stream(name, container, stream_index)
        width, height = self.stream.cctx.width, self.stream.cctx.height
        check_frame_size(name, width, height)
        self.frame_pixel_count = max(1, width * height)
        time_base = self.stream.time_base or Fraction(1)
        self.time_base = Fraction(time_base.numerator, time_base.denominator)
        self.has_timestamps = Flags.no_timestamps not in Flags(container.format.flags)
        self.is_timed_by_dts = container.format.name == "avi"
        self.origin_pts = None if self.is_timed_by_dts else self.stream.start_time
        self.padding_ticks = self._measure_padding_ticks()
        declared_fps = float(self.stream.cctx.framerate or 0)
        if not self.has_timestamps and size_bytes and self.peek(0) == _XIONGMAI_KEYFRAME_HEADER:
            declared_fps = sum(self.peek(5, 1)) or declared_fps
        self._declared_fps = declared_fps if _MIN_FPS <= declared_fps <= _MAX_FPS else None

    def _measure_padding_ticks(self) -> int:
        """Return the duration of the empty chunks after the first frame, in time-base units.

        AVI has no start timestamp, so FFmpeg writes a nonzero one (as in a segment) as padding.
        """
        is_avi_file = self.is_timed_by_dts and self.size_bytes
        if not (is_avi_file and self.container.metadata.get("software", "").startswith("Lavf")):
            return 0
        timestamps = [entry.timestamp for entry in islice(self.stream.index_entries, 3)]
        first_delta, second_delta, *_ = [
            later - earlier for earlier, later in pairwise(timestamps)
        ] + [1, 1]
        is_long = first_delta * self.time_base > _MIN_PADDING_SECONDS
        return first_delta - second_delta if is_long and first_delta > 10 * second_delta else 0

    def resolve_frame_rate(self, frame_rate: FrameRate) -> FrameRate:
        """Return `frame_rate`, or if it is only assumed, an elementary stream's declared rate."""
        if frame_rate.is_assumed and self._declared_fps and not self.has_timestamps:
            return FrameRate(self._declared_fps, is_assumed=False)
        return frame_rate

    @property
    def sample_aspect_ratio(self) -> float:
        """The width of a pixel divided by its height, or 1 if the header's is implausible."""
        aspect_ratio = float(self.stream.sample_aspect_ratio or 1)
        return aspect_ratio if 0.25 <= aspect_ratio <= 4 else 1

    @property
    def max_burst_pts_delta(self) -> int:
        """The largest PTS delta, in time-base units, that is too short to be a frame interval."""
        seconds = 0.3 / self._declared_fps if self._declared_fps else _DEFAULT_BURST_DELTA_SECONDS
        return int(min(seconds, _MAX_BURST_DELTA_SECONDS) / self.time_base)

    def get_frame_duration(self, default_fps: float) -> float:
        """Return the nominal frame duration in seconds, from the header or else `default_fps`."""
        return 1 / float((self.has_timestamps and self.stream.guessed_rate) or default_fps)

    def get_pts(self, packet_or_frame: av.Packet | av.VideoFrame) -> int | None:
        """Return the presentation timestamp of `packet_or_frame` (in AVI, its DTS), or None.

        It is always None in an elementary stream, whose timestamps FFmpeg synthesizes.
        """
        if not self.has_timestamps:
            return None
        return packet_or_frame.dts if self.is_timed_by_dts else packet_or_frame.pts

    def peek(self, offset: int, byte_count: int = 4) -> bytes:
        """Return up to `byte_count` bytes at `offset`, without moving FFmpeg's read position."""
        assert self.file
        position = self.file.tell()
        self.file.seek(offset)
        data = self.file.read(byte_count)
        self.file.seek(position)
        return data or b""

    @property
    def duration_seconds(self) -> float:
        """The duration according to the header, which may be inaccurate, or 0 if unknown."""
        seconds = (self.container.duration or 0) / av.time_base
        return max(0.0, seconds - float(self.padding_ticks * self.time_base))


@contextmanager
def open_media(
    path: str,
    name: str | None = None,
    stream_index: int = 0,
    fragments: Sequence[str] = (),
    start_offset: int = 0,
    headers_only: bool = False,
) -> Iterator[MediaStream]:
    """Open a video stream of a file or pipe, as a context manager.

    Args:
        path: The file or pipe.
        name: The input's name in error messages. Defaults to `path`.
        stream_index: An index into the result of `list_video_streams`.
        fragments: The files that follow `path`, if it is an MP4 initialization segment.
        start_offset: The number of bytes of a transport stream to skip, along with the programs
            that they declare.
        headers_only: No frame will be decoded or copied; see `open_container`.

    Raises:
        InputError: The input cannot be opened, or has no such stream that can be decoded.
    """
    name = name or path
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_byte_stream([path, *fragments]))
            file_stat = os.stat(path)
            size_bytes = file_stat.st_size + sum(map(os.path.getsize, fragments))
            if not stat.S_ISREG(file_stat.st_mode):
                size_bytes = 0
            elif size_bytes == 0:
                raise InputError(name, "the file is empty")
            if size_bytes and (patches := build_box_header_patches(file, size_bytes)):
                file = PatchedFile(file, patches)
            options = {"skip_initial_bytes": str(start_offset)} if start_offset else {}
            format_name = "mpegts" if start_offset else None
            container = stack.enter_context(
                open_container(file, format_name, headers_only=headers_only, **options)
            )
        except av.FFmpegError as error:
            raise InputError(name, _describe_open_failure(file)) from error
        except OSError as error:
            raise InputError(name, get_error_message(error)) from error
        if isinstance(file, MediaFile):
            file.is_program_stream = container.format.name == "mpeg"
        media = MediaStream(name, file, size_bytes, container, stream_index)
        media.seek_offset = start_offset
        if size_bytes:
            arguments = path, name, stream_index, fragments
            media.reopen = partial(open_media, *arguments, start_offset=start_offset)
        yield media


def _describe_open_failure(file: io.RawIOBase) -> str:
    if is_mp4_file(file):
        return "the MP4 index (moov box) is missing or damaged; the file may be truncated"
    return "not a video, or too damaged to open"


def check_frame_size(name: str, width: int, height: int) -> None:
    """Raise InputError for the input `name` if `width` x `height` exceeds the frame size limits."""
    if max(width, height) > MAX_FRAME_SIDE or width * height > MAX_FRAME_PIXELS:
        raise InputError(name, f"the frame size is {width}x{height}; {FRAME_SIZE_LIMIT_MESSAGE}")


def _select_video_stream(name: str, container: InputContainer, stream_index: int) -> av.VideoStream:
    if not (streams := list_video_streams(container)):
        raise InputError(name, "not a video: the file has no video stream")
    if stream_index not in range(len(streams)):
        raise InputError(
            name, f"the video stream index must be from 0 to {len(streams) - 1}, got {stream_index}"
        )
    if streams[stream_index].cctx is None:
        raise InputError(name, f"no decoder supports the codec of video stream {stream_index}")
    return streams[stream_index]


class _Layout(NamedTuple):
    """The fields of `DecodedFrame` that rarely change, and whether plane 0 is not 8-bit luma."""

    display_size: tuple[int, int]
    is_limited_range: bool
    quarter_turns: int
    is_flipped: bool
    needs_conversion: bool


class LumaExtractor:
    """Extracts the luma plane of decoded frames, without a copy if the pixel format allows.

    Args:
        name: The input's name in error messages.
        sample_aspect_ratio: The width of a pixel divided by its height.
    """

    def __init__(self, name: str, sample_aspect_ratio: float = 1.0) -> None:
        self._name, self._sample_aspect_ratio = name, sample_aspect_ratio
        self._reformatter = VideoReformatter()
        self._rotation: int | None = None
        self._is_flipped = False
        self._layout_key: tuple | None = None
        self._layout: _Layout

    def __call__(
        self, frame: av.VideoFrame, lowres_context: av.VideoCodecContext | None = None
    ) -> DecodedFrame:
        """Return a frame's luma, as uint8 of shape (height, width), with its display geometry.

        Args:
            frame: The decoded frame.
            lowres_context: Its decoder, if that uses `lowres`. It provides the full frame size.

        Raises:
            InputError: The frame exceeds the size limits.
        """
        try:
            rotation = frame.rotation
        except ValueError:  # a singular display matrix has no angle
            rotation = 0
        width, height = frame.width, frame.height
        size = (
            (lowres_context.coded_width, lowres_context.coded_height)
            if lowres_context
            else (width, height)
        )
        if (key := (size, rotation, frame.format.name, frame.color_range)) != self._layout_key:
            self._layout, self._layout_key = self._read_layout(frame, size, rotation), key
        display_size, is_limited_range, quarter_turns, is_flipped, needs_conversion = self._layout
        plane = VideoPlane(
            self._reformatter.reformat(frame, format="gray", dst_color_range=ColorRange.JPEG)
            if needs_conversion
            else frame,
            0,
        )
        # This view keeps the frame alive. It must not be written to, because the decoder may still
        # use it as a reference frame.
        luma = np.ndarray((height, width), _UINT8, plane, 0, (plane.line_size, 1))
        luma = luma[::-1] if is_flipped else luma
        return DecodedFrame(luma, display_size, is_limited_range, quarter_turns, frame, is_flipped)

    def _read_layout(self, frame: av.VideoFrame, size: tuple[int, int], rotation: int) -> _Layout:
        width, height = size
        check_frame_size(self._name, width, height)
        is_limited_range = _IS_LIMITED_RANGE_BY_FORMAT.get(frame.format.name)
        if is_limited_range is not None and frame.color_range != ColorRange.UNSPECIFIED:
            is_limited_range = frame.color_range == ColorRange.MPEG
        quarter_turns = round(rotation / 90) % 4
        unrotated_size = (max(1, round(width * self._sample_aspect_ratio)), height)
        if rotation != self._rotation:  # a stream may attach its matrix to some frames only
            self._rotation, self._is_flipped = rotation, _is_mirrored(frame)
        return _Layout(
            unrotated_size[::-1] if quarter_turns % 2 else unrotated_size,
            bool(is_limited_range),
            quarter_turns,
            self._is_flipped,
            needs_conversion=is_limited_range is None,
        )


def _is_mirrored(frame: av.VideoFrame) -> bool:
    """Return whether the display matrix is a vertical flip followed by `frame.rotation`."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False
    return bool(np.linalg.det(np.frombuffer(side_data, np.int32).reshape(3, 3)[:2, :2]) < 0)
