"""A source restricted to a time range. Its frames keep their original timestamps."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from typing import override

import numpy as np

from fastad.errors import InputError
from fastad.sources.base import COST_SECONDS_PER_FRAME, ReadOptions, Source
from fastad.utils.timecodes import FULL_RANGE, TimeRange, format_timecode
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

_TYPICAL_FRAME_COST_SECONDS = 4 * COST_SECONDS_PER_FRAME  # at a typical resolution


def trim_source(
    source: Source,
    time_range: TimeRange,
    frame_rate: FrameRate,
    context_seconds: tuple[float, float] = (0.0, 0.0),
) -> Source:
    """Return `source` restricted to `time_range`, with `context_seconds` before and after it.

    It is read at `frame_rate` if it has no timestamps.

    Raises:
        InputError: `source` cannot be indexed.
    """
    padded_range = time_range.pad(*context_seconds)
    if padded_range == FULL_RANGE:
        return source
    return _TrimmedSource(source, padded_range, time_range, frame_rate)


def create_empty_range_error(
    name: str, time_range: TimeRange, last_frame_time: float
) -> InputError:
    """Return the error for the input `name`, which has no frame in `time_range`.

    `last_frame_time` is the time of the last frame that was read, in seconds.
    """
    if last_frame_time < time_range.start:
        return InputError(
            name,
            f"the recording ends at {format_timecode(last_frame_time)}, "
            f"before the requested start {format_timecode(time_range.start)}",
        )
    return InputError(
        name,
        f"no frames from {format_timecode(time_range.start)} to {format_timecode(time_range.end)}",
    )


class _TrimmedSource(Source):
    """Reads from the keyframe before `time_range`, and marks frames before its start as skipped.

    Errors name `requested_range`, which is `time_range` without its context.
    """

    def __init__(
        self,
        source: Source,
        time_range: TimeRange,
        requested_range: TimeRange,
        frame_rate: FrameRate,
    ) -> None:
        super().__init__(source.name)
        self._requested_range = requested_range
        self._source, self._time_range, self.is_in_memory = source, time_range, source.is_in_memory
        self._first_seek_point, self._first_frame_index, self._packet_index = STREAM_START, 0, None
        if source.size_bytes:  # a pipe is not seekable
            packet_index = source.index_packets(frame_rate, time_range.end)
            self._first_seek_point = packet_index.find_seek_point_by_time(time_range.start)
            self._first_frame_index = source.count_frames_before(self._first_seek_point)
            is_inside = (packet_index.seek_times > time_range.start) & (
                packet_index.seek_times < time_range.end
            )
            is_selected = is_inside | (
                packet_index.seek_points[:, 0] == self._first_seek_point.frame_index
            )
            self._packet_index = PacketIndex(
                packet_index.activity[self._first_seek_point.frame_index :],
                packet_index.frame_duration,
                packet_index.seek_points[is_selected]
                - (self._first_seek_point.frame_index, 0, 0, 0),
                packet_index.seek_times[is_selected],
            )

    @property
    @override
    def size_bytes(self) -> int:
        return self._source.size_bytes

    @property
    @override
    def content_id(self) -> str | None:
        return self._source.content_id

    @override
    def resolve_frame_rate(self, frame_rate: FrameRate) -> FrameRate:
        return self._source.resolve_frame_rate(frame_rate)

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        return self._packet_index or self._source.index_packets(frame_rate)

    @override
    def find_chunk_boundaries(
        self, frame_rate: FrameRate, get_chunk_count: Callable[[float], int]
    ) -> list[tuple[float, SeekPoint]]:
        packet_index = self.index_packets(frame_rate)
        chunk_count = get_chunk_count(packet_index.frame_count * _TYPICAL_FRAME_COST_SECONDS)
        target_frames = np.arange(1, chunk_count) * packet_index.frame_count // chunk_count
        seek_indexes = np.unique(
            np.searchsorted(packet_index.seek_points[:, 0], target_frames, "right") - 1
        )
        return [
            (
                float(packet_index.seek_times[index]),
                SeekPoint(*packet_index.seek_points[index].tolist()),
            )
            for index in seek_indexes[seek_indexes > 0]
        ]

    @override
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Image]]:
        read_log.first_frame_index = self._first_frame_index
        time_range, is_in_range, last_time = self._time_range, False, 0.0
        source_seek_point = seek_point._replace(
            frame_index=seek_point.frame_index + self._first_seek_point.frame_index
        )
        source_seek_point = (
            self._first_seek_point if seek_point == STREAM_START else source_seek_point
        )
        with closing(
            self._source.read_frames(read_options, read_log, source_seek_point, skip_count)
        ) as frames:
            for frame in frames:
                if (last_time := frame.time) >= time_range.end:
                    break
                is_in_range = frame.time >= time_range.start
                yield frame if is_in_range else SourceFrame(frame.time, None, is_skipped=True)
        if seek_point == STREAM_START and not is_in_range:
            raise create_empty_range_error(self.name, self._requested_range, last_time)
