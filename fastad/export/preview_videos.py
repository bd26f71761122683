"""Previews with a short video. Those that overlap in time share one decoding pass."""

import io
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import av

from fastad.errors import InputError
from fastad.export.previews import PIXELS_PER_BYTE, Preview, encode_thumbnail
from fastad.export.rendering import (
    FrameRenderer,
    VideoEncoder,
    convert_to_pil_image,
    fit_size_to_budget,
)
from fastad.sources.video_segment import StrideSampler, VideoSegment, read_segment
from fastad.utils.time_ranges import sum_durations
from fastad.utils.timecodes import TimeRange, format_timecode
from fastad.video.decode_options import FastDecodeOptions
from fastad.video.frames import DecodedFrame

_PREVIEW_FPS, _MIN_PLAYBACK_SECONDS, _MAX_PLAYBACK_SECONDS = 9, 4.0, 8.0
_MIN_BYTES_PER_SECOND = 8000  # below this, a preview is sped up toward _MIN_PLAYBACK_SECONDS
_MAX_PIXELS = 640 * 360
# The video's fraction of the byte budget, and the size of an MP4 with no frames.
_VIDEO_BUDGET_FRACTION, _HEADER_BYTES = 0.75, 2000
_MAX_GROUP_SIZE = 12  # bounds a worker's open encoders, and leaves tasks for the other workers
_DECODE_OPTIONS = FastDecodeOptions(skip_loop_filter=True)


class PreviewSpec(NamedTuple):
    """The content of one preview.

    Attributes:
        segments: The footage to join, in time order; at least one.
        peak_time: The source time of the thumbnail, in seconds.
    """

    segments: Sequence[VideoSegment]
    peak_time: float


def group_overlapping_specs(specs: Sequence[PreviewSpec]) -> list[list[int]]:
    """Partition the indexes of `specs` into groups that overlap in the footage of one source."""
    groups, open_groups = list[list[int]](), dict[object, list[int]]()
    for index in sorted(range(len(specs)), key=lambda i: specs[i].segments[0].time_range.start):
        segments = specs[index].segments
        group = open_groups.get(key := frozenset(segment.source for segment in segments), [])
        end = max((specs[i].segments[-1].time_range.end for i in group), default=-math.inf)
        if segments[0].time_range.start > end or len(group) == _MAX_GROUP_SIZE:
            groups.append(group := [])
        group.append(index)
        open_groups[key] = group
    return sorted(groups, key=min)


def create_previews(task: tuple[Sequence[PreviewSpec], int]) -> list[Preview | InputError]:
    """Encode the previews for `task`: (one group of specs, byte budget of each). Runs in a worker.

    A preview with no readable frame is returned as its error.
    """
    specs, max_bytes = task
    read_error, renderer = None, None
    with ExitStack() as stack:
        encoders = [_PreviewEncoder(spec, max_bytes, stack) for spec in specs]
        stride = math.gcd(*(encoder.stride for encoder in encoders))
        for segment in _merge_segments([s for encoder in encoders for s in encoder.segments]):
            max_fps = 1 / (stride * segment.frame_duration)
            frames = read_segment(*segment, max_fps=max_fps, decode_options=_DECODE_OPTIONS)
            try:
                for time, decoded_frame in frames:
                    if due_encoders := [e for e in encoders if e.accept_frame(time)]:
                        renderer = renderer or _create_renderer(decoded_frame, max_bytes)
                        frame = renderer.render_frame(decoded_frame)
                        for encoder in due_encoders:
                            encoder.write(time, decoded_frame, frame)
            except InputError as error:
                read_error = error
        return [encoder.finish(read_error) for encoder in encoders]


def _merge_segments(segments: list[VideoSegment]) -> list[VideoSegment]:
    """Return `segments` in time order, with the overlapping ones of each source joined."""
    merged_segments = list[VideoSegment]()
    for segment in sorted(segments, key=lambda segment: segment.time_range):
        last = merged_segments[-1] if merged_segments else None
        start, end = segment.time_range
        if last and last.source is segment.source and start <= last.time_range.end:
            time_range = TimeRange(last.time_range.start, max(end, last.time_range.end))
            merged_segments[-1] = last._replace(time_range=time_range)
        else:
            merged_segments.append(segment)
    return merged_segments


def _create_renderer(first_frame: DecodedFrame, max_bytes: int) -> FrameRenderer:
    max_pixels = min(_MAX_PIXELS, PIXELS_PER_BYTE * max_bytes)
    return FrameRenderer(fit_size_to_budget(first_frame.display_size, max_pixels))


class _PreviewEncoder:
    """Encodes the preview of `spec` within `max_bytes`, sped up if it is long.

    Attributes:
        segments: The footage to read.
        stride: The number of source frames per frame of the preview.
    """

    def __init__(self, spec: PreviewSpec, max_bytes: int, stack: ExitStack) -> None:
        # A range in an earlier file that is gone has been clipped to nothing.
        segments = [s for s in spec.segments if s.time_range.end > s.time_range.start]
        self.segments = segments or spec.segments[-1:]
        self._peak_time, self._max_bytes = spec.peak_time, max_bytes
        self._source_seconds = sum_durations(segment.time_range for segment in self.segments)
        max_seconds = min(
            max(max_bytes / _MIN_BYTES_PER_SECOND, _MIN_PLAYBACK_SECONDS), _MAX_PLAYBACK_SECONDS
        )
        self._speed = max(1.0, self._source_seconds / max_seconds)
        source_frame_duration = self.segments[0].frame_duration
        self.stride = max(1, round(self._speed / _PREVIEW_FPS / source_frame_duration))
        self._sampler = StrideSampler(self.stride, source_frame_duration)
        # MP4 times are in milliseconds.
        self._frame_duration = max(
            round(self.stride * source_frame_duration / self._speed, 3), 0.001
        )
        self._frame_times = list[float]()
        self._video = io.BytesIO()
        self._container = stack.enter_context(av.open(self._video, "w", "mp4"))
        self._encoder: VideoEncoder
        self._nearest_to_peak: tuple[float, av.VideoFrame, tuple[int, int]]

    def accept_frame(self, time: float) -> bool:
        """Return whether the preview shows the frame at `time` seconds."""
        if self._frame_times and time <= self._frame_times[-1]:
            return False
        return any(
            s.time_range.start - s.frame_duration < time < s.time_range.end for s in self.segments
        ) and self._sampler.accept_frame(time)

    def write(self, time: float, decoded_frame: DecodedFrame, frame: av.VideoFrame) -> None:
        """Append `frame`, the rendering of `decoded_frame`, whose source time is `time`."""
        if not self._frame_times:
            self._encoder = self._create_encoder(frame)
        self._encoder.write(frame, len(self._frame_times) * self._frame_duration)
        peak_distance = abs(time - self._peak_time)
        if not self._frame_times or peak_distance < self._nearest_to_peak[0]:
            self._nearest_to_peak = peak_distance, frame, decoded_frame.display_size
        self._frame_times.append(time)

    def finish(self, read_error: InputError | None) -> Preview | InputError:
        """Return the preview or, if it has no frame, its error, which may be `read_error`."""
        if not self._frame_times:
            source, (start, _), *_ = self.segments[-1]
            cause = f"no decodable frame at {format_timecode(start)}"
            return read_error or InputError(source.name, cause)
        self._encoder.flush()
        self._container.close()
        _, peak_frame, frame_size = self._nearest_to_peak
        frame_times = [round(time, 2) for time in self._frame_times]
        preview = Preview(
            b"", frame_size, self._video.getvalue(), frame_times, self._frame_duration, self._speed
        )
        image, max_bytes = convert_to_pil_image(peak_frame), self._max_bytes - preview.size_bytes
        return preview._replace(thumbnail=encode_thumbnail(image, max_bytes))

    def _create_encoder(self, template: av.VideoFrame) -> VideoEncoder:
        # x264's VBV limits the output to bufsize + maxrate * duration, which equals `video_bits`.
        video_bits = 8 * (self._max_bytes - _HEADER_BYTES) * _VIDEO_BUDGET_FRACTION
        is_budget_large = PIXELS_PER_BYTE * self._max_bytes > _MAX_PIXELS
        options = {
            "preset": "ultrafast" if is_budget_large else "veryfast",
            "crf": "28",
            "bufsize": f"{0.45 * video_bits:.0f}",
            "maxrate": f"{0.55 * video_bits * self._speed / max(self._source_seconds, 1):.0f}",
        }
        return VideoEncoder(self._container, template, self._frame_duration, options)
