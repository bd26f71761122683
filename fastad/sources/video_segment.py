"""Random access to time ranges of a recording."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from fastad.errors import InputError
from fastad.sources.base import ReadOptions, Source
from fastad.sources.concatenated import ConcatenatedSource, FileSegment, select_segments
from fastad.utils.timecodes import FULL_RANGE, TimeRange, format_timecode
from fastad.video.decode_options import EXACT_DECODE, FastDecodeOptions
from fastad.video.frames import DecodedFrame, FrameRate, IdentityTransform, SourceFrame
from fastad.video.packet_index import SeekPoint
from fastad.video.read_log import ReadLog

MAX_LATE_START_SECONDS = 0.7
_ASSUMED_FRAME_RATE = FrameRate.from_fps(None)


class VideoSegment(NamedTuple):
    """A seekable time range of a source. It can be pickled and sent to a worker.

    Attributes:
        source: The recording.
        time_range: The range to read, in the source's time.
        frame_rate: The frame rate to use if the source has no timestamps.
        seek_point: The position at which decoding starts.
        frame_duration: The typical duration of a frame, in seconds.
    """

    source: Source
    time_range: TimeRange
    frame_rate: FrameRate
    seek_point: SeekPoint
    frame_duration: float

    def read_frames[Image](
        self, read_options: ReadOptions[Image], read_log: ReadLog | None = None
    ) -> Generator[SourceFrame[Image]]:
        """Yield the frames that are displayed during `time_range`, read with `read_options`.

        `read_log`, if given, receives the progress, gaps and notices.

        Raises:
            InputError: No frame in the range can be decoded.
        """
        min_time, has_readable_frame = self.time_range.start - self.frame_duration + 1e-3, False
        read_options = read_options._replace(skip_before_time=min_time)
        with closing(
            self.source.read_frames(read_options, read_log or ReadLog(), self.seek_point)
        ) as frames:
            for frame in frames:
                if frame.time >= self.time_range.end - 1e-6:
                    break
                if frame.time >= min_time:
                    has_readable_frame |= frame.image is not None
                    yield frame
        if not has_readable_frame:
            raise InputError(
                self.source.name, f"no decodable frame at {format_timecode(self.time_range.start)}"
            )

    def split_by_file(self) -> list[VideoSegment]:
        """Return a segment for each file that `time_range` overlaps, in that file's time."""
        if not isinstance(self.source, ConcatenatedSource):
            return [self]
        return [
            create_video_segments(
                source,
                self.frame_rate,
                [TimeRange(max(0.0, self.time_range.start - offset), self.time_range.end - offset)],
            )[0]
            for source, offset, *_ in select_segments(self.source.segments, self.time_range)
        ]


class StrideSampler:
    """Selects one frame in `stride`, of frames that are `frame_duration` seconds apart.

    They are the frames nearest to the multiples of that interval, which a decoder never skips.
    """

    def __init__(self, stride: int, frame_duration: float) -> None:
        self._stride, self._frame_duration = stride, frame_duration
        self._last_sample_index = -math.inf

    def accept_frame(self, time: float) -> bool:
        """Return whether the frame at `time` seconds is the first one of a later interval."""
        if self._stride == 1:  # also the frames that jitter puts into one interval
            return True
        sample_index = round(time / self._frame_duration) // self._stride
        if is_later := sample_index > self._last_sample_index:
            self._last_sample_index = sample_index
        return is_later


def read_segment(
    source: Source,
    time_range: TimeRange = FULL_RANGE,
    frame_rate: FrameRate = _ASSUMED_FRAME_RATE,
    seek_point: SeekPoint | None = None,
    frame_duration: float = 0.0,
    *,
    max_fps: float = math.inf,
    decode_options: FastDecodeOptions = EXACT_DECODE,
    thread_count: int = 1,
    read_log: ReadLog | None = None,
    fill_unreadable: bool = False,
) -> Generator[tuple[float, DecodedFrame]]:
    """Yield (time in seconds, full-size frame) for the frames displayed during `time_range`.

    The positional parameters are the fields of a VideoSegment. To read several ranges with one
    indexing pass, call `create_video_segments`, and then `read_segment(*video_segment)`.

    Args:
        source: The recording. A pipe can be read only in full, and without `max_fps`.
        time_range: The range to read, in the source's time.
        frame_rate: The frame rate to use if the source has no timestamps.
        seek_point: The position at which decoding starts, or None to look it up.
        frame_duration: The typical duration of a frame in seconds; required with `seek_point`.
        max_fps: Frames are dropped at a constant stride, to give about this rate at most.
        decode_options: The decoder's trade-offs of accuracy for speed.
        thread_count: The number of decoder threads.
        read_log: Updated with the progress, gaps, corruption and notices.
        fill_unreadable: Replace an unreadable frame with the previous readable one, or with the
            first readable one if there is none, instead of omitting it.

    Raises:
        InputError: No frame in the range can be decoded.
        ValueError: `max_fps` is not positive, or `seek_point` is given without `frame_duration`.
    """
    if not max_fps > 0:
        raise ValueError(f"max_fps must be positive, got {max_fps}")
    if seek_point and not frame_duration > 0:
        raise ValueError(f"frame_duration must be positive with seek_point, got {frame_duration}")
    read_options = ReadOptions(
        frame_rate,
        decode_options=decode_options,
        thread_count=thread_count,
        create_transform=lambda roi: IdentityTransform(),
    )
    sampler = StrideSampler(1, frame_duration)
    if seek_point is None and time_range == FULL_RANGE and max_fps == math.inf:
        frames = source.read_frames(read_options, read_log or ReadLog())
    else:
        segment = (
            VideoSegment(source, time_range, frame_rate, seek_point, frame_duration)
            if seek_point
            else create_video_segments(source, frame_rate, [time_range])[0]
        )
        if (stride := round(1 / (max_fps * segment.frame_duration))) > 1:
            sampler = StrideSampler(stride, segment.frame_duration)
            read_options = read_options._replace(frame_interval=segment.frame_duration * stride)
        frames = segment.read_frames(read_options, read_log)
    last_time = -math.inf
    with closing(frames):
        for time, image, _ in _fill_unreadable_frames(frames) if fill_unreadable else frames:
            if image and time > last_time and sampler.accept_frame(time):
                yield (last_time := time), image


def _fill_unreadable_frames(
    frames: Iterator[SourceFrame[DecodedFrame]],
) -> Iterator[SourceFrame[DecodedFrame]]:
    latest_image, pending_times = None, list[float]()
    for time, image, is_skipped in frames:
        if not is_skipped:
            pending_times.append(time)
        if latest_image := image or latest_image:
            yield from (SourceFrame(pending_time, latest_image) for pending_time in pending_times)
            pending_times.clear()


def create_video_segments(
    source: Source,
    frame_rate: FrameRate,
    time_ranges: Sequence[TimeRange],
    can_start_late: bool = False,
) -> list[VideoSegment]:
    """Return a VideoSegment for each of `time_ranges`, indexing `source` only once.

    Args:
        source: The recording.
        frame_rate: The frame rate to use if the source has no timestamps.
        time_ranges: At least one range, in the source's time.
        can_start_late: Start at a keyframe within `MAX_LATE_START_SECONDS` after a range's start,
            if there is one, to avoid decoding the preceding GOP.

    Raises:
        InputError: `source` cannot be opened.
    """
    end_time = max(time_range.end for time_range in time_ranges) + 1
    packet_index = source.index_packets(frame_rate, end_time)
    video_segments = []
    for time_range in time_ranges:
        seek_time = time_range.start
        next_index = packet_index.seek_times.searchsorted(seek_time)
        next_seek_time = packet_index.seek_times[next_index : next_index + 1]  # may be empty
        if (
            can_start_late
            and time_range.start
            and (next_seek_time < time_range.start + MAX_LATE_START_SECONDS).any()
        ):
            seek_time = float(next_seek_time[0])
        video_segments.append(
            VideoSegment(
                source,
                time_range,
                frame_rate,
                packet_index.find_seek_point_by_time(seek_time),
                packet_index.frame_duration,
            )
        )
    return video_segments


def create_cross_file_segments(
    segments: Sequence[FileSegment],
    frame_rate: FrameRate,
    time_ranges: Sequence[TimeRange],
    can_start_late: bool = False,
) -> list[VideoSegment]:
    """Return a VideoSegment for each time range of a file, extending into adjacent files.

    Args:
        segments: The file, at offset 0, and the consecutive files before and after it.
        frame_rate: The frame rate of files without timestamps.
        time_ranges: Ranges in the file's time. They are clipped to the start of the first segment.
        can_start_late: As for `create_video_segments`.
    """
    main_segment = next(segment for segment in segments if segment.offset == 0)
    time_ranges = [
        TimeRange(max(time_range.start, segments[0].offset), time_range.end)
        for time_range in time_ranges
    ]
    video_segments = {}
    for time_range in time_ranges:
        selected_segments = select_segments(segments, time_range)
        if any(segment is not main_segment for segment in selected_segments):
            (video_segments[time_range],) = create_video_segments(
                ConcatenatedSource(selected_segments), frame_rate, [time_range], can_start_late
            )
    if single_file_ranges := [
        time_range for time_range in time_ranges if time_range not in video_segments
    ]:
        video_segments.update(
            zip(
                single_file_ranges,
                create_video_segments(
                    main_segment.source, frame_rate, single_file_ranges, can_start_late
                ),
                strict=True,
            )
        )
    return [video_segments[time_range] for time_range in time_ranges]
