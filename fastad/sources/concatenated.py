"""A source that joins consecutive files into one recording with one timeline."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple, override

import numpy as np

from fastad.core.quick_coverage import shift_sampled_ranges
from fastad.errors import InputError
from fastad.preprocessing.pyramid import Pyramid
from fastad.sources.base import COST_SECONDS_PER_FRAME, ReadOptions, Source
from fastad.sources.trimmed import trim_source
from fastad.utils.timecodes import FULL_RANGE, TimeRange
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

_COST_SECONDS_PER_VIDEO_BYTE = 2e-7  # an estimate, which affects only the chunk count
_MAX_OVERRUN_SECONDS = 2.0  # tolerance for irregular timestamps past a file's measured duration


class FileSegment(NamedTuple):
    """One file's position in a recording.

    Attributes:
        source: The file.
        offset: The recording's time at the file's time 0, in seconds.
        duration: The file's duration in seconds, or infinity if it was not measured.
        frame_count: The file's number of frames, or 0 if it was not measured.
    """

    source: Source
    offset: float = 0.0
    duration: float = math.inf
    frame_count: int = 0

    @property
    def time_range(self) -> TimeRange:
        """The range that the file covers, in the recording's time."""
        return TimeRange(self.offset, self.offset + self.duration)


@dataclass
class SegmentReadLog:
    """The record of reading one segment.

    Attributes:
        read_log: The file's log, in the file's time.
        frame_sizes: The distinct (width, height) of its pyramids' frames, in order of appearance.
        error: The cause of the InputError that ended the read, if any.
    """

    read_log: ReadLog = field(default_factory=ReadLog)
    frame_sizes: list[tuple[int, int]] = field(default_factory=list)
    error: str | None = None


@dataclass
class ConcatenatedReadLog(ReadLog):
    """A ReadLog in which `ConcatenatedSource.read_frames` also records each segment.

    Attributes:
        segment_logs: The log of each segment, by its `offset`.
    """

    segment_logs: defaultdict[float, SegmentReadLog] = field(
        default_factory=lambda: defaultdict(SegmentReadLog)
    )

    @override
    def extend(self, next_log: ReadLog) -> None:
        super().extend(next_log)
        if isinstance(next_log, ConcatenatedReadLog):
            for offset, next_segment_log in next_log.segment_logs.items():
                segment_log = self.segment_logs[offset]
                segment_log.read_log.extend(next_segment_log.read_log)
                segment_log.frame_sizes = list(
                    dict.fromkeys(segment_log.frame_sizes + next_segment_log.frame_sizes)
                )
                segment_log.error = segment_log.error or next_segment_log.error


class ConcatenatedSource(Source):
    """A recording that consists of consecutive files.

    Its seek points count frames and bytes from the start of the first segment. An unreadable
    segment is a gap, and reading continues with the next one.

    Args:
        segments: The files, in time order.
        time_range: The range that the segments' sources cover, if they are trimmed.
    """

    def __init__(
        self, segments: Sequence[FileSegment], time_range: TimeRange | None = None
    ) -> None:
        first, last = segments[0], segments[-1]
        suffix = f" to {last.source.name}" if len(segments) > 1 else ""
        super().__init__(first.source.name + suffix)
        self.segments = segments
        self._time_range = time_range or TimeRange(first.offset, last.time_range.end)
        self._frame_offsets = [0, *accumulate(segment.frame_count for segment in segments)]
        self._byte_offsets = [0, *accumulate(segment.source.size_bytes for segment in segments)]

    @property
    @override
    def size_bytes(self) -> int:
        return self._byte_offsets[-1]

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        def index_segment(segment: FileSegment) -> PacketIndex | None:
            with suppress(InputError):
                return segment.source.index_packets(frame_rate)
            return None

        return self.merge_packet_indexes(
            index_segment(segment) for segment in self.segments if segment.offset < end_time
        )

    def merge_packet_indexes(self, packet_indexes: Iterable[PacketIndex | None]) -> PacketIndex:
        """Return one index from the `packet_indexes` of the leading segments; None if unreadable.

        Raises:
            InputError: Every item is None.
        """
        activity, seek_points, seek_times, frame_durations = [], [], [], []
        for index, (segment, packet_index) in enumerate(
            zip(self.segments, packet_indexes, strict=False)
        ):
            segment_start = self._to_global_seek_point(index, STREAM_START)
            activity.append(np.zeros(segment.frame_count, np.uint32))
            seek_points.append(np.array([segment_start]))
            seek_times.append(np.array([segment.offset]))
            if packet_index:
                activity[-1][: packet_index.frame_count] = packet_index.activity[
                    : segment.frame_count
                ]
                seek_points.append(packet_index.seek_points[1:] + segment_start)
                seek_times.append(packet_index.seek_times[1:] + segment.offset)
                frame_durations.append(packet_index.frame_duration)
        if not frame_durations:
            raise InputError(self.name, "none of the files can be read")
        frame_duration = sorted(frame_durations)[len(frame_durations) // 2]
        return PacketIndex(
            np.concatenate(activity),
            frame_duration,
            np.concatenate(seek_points),
            np.concatenate(seek_times),
        )

    @override
    def find_chunk_boundaries(
        self, frame_rate: FrameRate, get_chunk_count: Callable[[float], int]
    ) -> list[tuple[float, SeekPoint]]:
        durations = [
            self._time_range.get_overlap_seconds(segment.time_range) for segment in self.segments
        ]
        cost_seconds = sum(
            (
                segment.frame_count * COST_SECONDS_PER_FRAME
                + segment.source.size_bytes * _COST_SECONDS_PER_VIDEO_BYTE
            )
            * (segment.source.relative_cost * duration / segment.duration)
            for segment, duration in zip(self.segments, durations, strict=True)
        )
        chunk_seconds = sum(durations) / get_chunk_count(cost_seconds)
        boundaries = list[tuple[float, SeekPoint]]()
        for index, (segment, duration) in enumerate(zip(self.segments, durations, strict=True)):
            elapsed = segment.offset - (boundaries[-1][0] if boundaries else self._time_range.start)
            remaining = self._time_range.end - segment.offset
            if (
                elapsed + duration / 2 > chunk_seconds
                and min(elapsed, remaining) > chunk_seconds / 2
            ):
                boundaries.append((segment.offset, self._to_global_seek_point(index, STREAM_START)))
            if (chunk_count := round(duration / chunk_seconds)) > 1:
                boundaries += self._split_segment(index, frame_rate, chunk_count)
        return boundaries

    @override
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Image]]:
        first_index = bisect_right(self._byte_offsets, seek_point.byte_offset) - 1
        seek_point = seek_point._replace(
            frame_index=seek_point.frame_index - self._frame_offsets[first_index],
            byte_offset=seek_point.byte_offset - self._byte_offsets[first_index],
        )
        for index in range(first_index, len(self.segments)):
            yield from self._read_segment(index, read_options, read_log, seek_point, skip_count)
            seek_point, skip_count = STREAM_START, 0

    def _read_segment[Image](
        self,
        index: int,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint,
        skip_count: int,
    ) -> Generator[SourceFrame[Image]]:
        (source, offset, duration, _), byte_offset = self.segments[index], self._byte_offsets[index]
        segment_log = (
            read_log.segment_logs[offset]
            if isinstance(read_log, ConcatenatedReadLog)
            else SegmentReadLog()
        )
        file_log, frame_sizes = segment_log.read_log, segment_log.frame_sizes
        prior_corrupt_count = read_log.corrupt_count
        read_options = read_options._replace(
            skip_before_time=read_options.skip_before_time - offset, time_offset=offset
        )
        max_time = duration if index + 1 < len(self.segments) else math.inf
        previous_time = 0.0
        try:
            with closing(
                source.read_frames(read_options, file_log, seek_point, skip_count)
            ) as frames:
                for time, image, is_skipped in frames:
                    if time >= max_time + _MAX_OVERRUN_SECONDS:
                        raise InputError(
                            source.name, "the file grew during the scan; scan it again"
                        )
                    if time >= max_time:  # times must stay below those of the next file
                        time = previous_time + (max_time - previous_time) / 64
                    previous_time = time
                    if isinstance(image, Pyramid) and image.frame_size not in frame_sizes:
                        frame_sizes.append(image.frame_size)
                    read_log.corrupt_count = prior_corrupt_count + file_log.corrupt_count
                    read_log.byte_offset = byte_offset + file_log.byte_offset
                    read_log.fraction_read = (index + file_log.fraction_read) / len(self.segments)
                    yield SourceFrame(offset + time, image, is_skipped)
        except InputError as error:
            segment_log.error = error.cause
            read_log.truncation_reason = str(error)
        finally:
            read_log.corrupt_count = prior_corrupt_count
            ReadLog.extend(
                read_log,
                replace(
                    file_log,
                    gaps=[TimeRange(*bounds).shift(offset) for bounds in file_log.gaps],
                    corrupt_ranges=[
                        TimeRange(*bounds).shift(offset) for bounds in file_log.corrupt_ranges
                    ],
                    sampled_ranges=shift_sampled_ranges(file_log.sampled_ranges, offset),
                    truncation_reason=read_log.truncation_reason or file_log.truncation_reason,
                ),
            )

    def _split_segment(
        self, index: int, frame_rate: FrameRate, chunk_count: int
    ) -> list[tuple[float, SeekPoint]]:
        segment = self.segments[index]
        with suppress(InputError):  # reading the segment reports it
            return [
                (segment.offset + time, self._to_global_seek_point(index, seek_point))
                for time, seek_point in segment.source.find_chunk_boundaries(
                    frame_rate, lambda _: chunk_count
                )
                if time < segment.duration
            ]
        return []

    def _to_global_seek_point(self, index: int, seek_point: SeekPoint) -> SeekPoint:
        return seek_point._replace(
            frame_index=seek_point.frame_index + self._frame_offsets[index],
            byte_offset=seek_point.byte_offset + self._byte_offsets[index],
        )


def select_segments(
    segments: Sequence[FileSegment], time_range: TimeRange
) -> Sequence[FileSegment]:
    """Return those of `segments`, which must be in time order, that overlap `time_range`."""
    start = bisect_right(segments, time_range.start, key=lambda segment: segment.time_range.end)
    stop = bisect_right(segments, time_range.end - 1e-6, key=lambda segment: segment.offset)
    return segments[start:stop]


def concatenate_time_range(
    segments: Sequence[FileSegment], time_range: TimeRange, frame_rate: FrameRate
) -> ConcatenatedSource:
    """Return a source that reads `time_range` of `segments`, from the preceding keyframe.

    `frame_rate` applies to files without timestamps.
    """
    selected_segments = []
    for segment in select_segments(segments, time_range):
        start, end = time_range.start - segment.offset, time_range.end - segment.offset
        file_range = TimeRange(max(0.0, start), end if end < segment.duration else FULL_RANGE.end)
        with suppress(InputError):  # reading the segment reports it
            segment = segment._replace(source=trim_source(segment.source, file_range, frame_rate))
        selected_segments.append(segment)
    start = max(time_range.start, selected_segments[0].offset)
    end = min(time_range.end, selected_segments[-1].time_range.end)
    return ConcatenatedSource(selected_segments, TimeRange(start, end))
