"""The base class of image sequences and arrays."""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator
from typing import override

import numpy as np

from fastad.errors import InputError
from fastad.preprocessing.resampling import can_skip_frame
from fastad.sources.base import COST_SECONDS_PER_FRAME, ReadOptions, Source
from fastad.video.frames import DecodedFrame, FrameRate, SourceFrame
from fastad.video.media_stream import FRAME_SIZE_LIMIT_MESSAGE
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

_COST_SECONDS_PER_IMAGE_BYTE, _COST_SECONDS_PER_ARRAY_BYTE = 1e-8, 1e-10


class RandomAccessSource(Source):
    """A source without timestamps, whose frames can be read in any order.

    Attributes:
        frame_count: The number of frames, including unreadable ones.
    """

    frame_count: int

    @abstractmethod
    def create_frame_reader[Image](
        self, read_options: ReadOptions[Image]
    ) -> Callable[[int], DecodedFrame | None]:
        """Return a function that decodes a frame by index, according to `read_options`.

        The function returns None for an unreadable frame. It is not thread-safe.
        """

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        frame_indexes = np.arange(math.ceil(min(self.frame_count, end_time * frame_rate.fps)))
        seek_points = np.outer(frame_indexes, (1, 0, 0, 0))
        return PacketIndex(
            np.zeros(len(frame_indexes), np.uint32),
            1 / frame_rate.fps,
            seek_points,
            frame_indexes / frame_rate.fps,
        )

    @override
    def find_chunk_boundaries(
        self, frame_rate: FrameRate, get_chunk_count: Callable[[float], int]
    ) -> list[tuple[float, SeekPoint]]:
        cost_per_byte = (
            _COST_SECONDS_PER_ARRAY_BYTE if self.is_in_memory else _COST_SECONDS_PER_IMAGE_BYTE
        )
        chunk_count = get_chunk_count(
            self.frame_count * COST_SECONDS_PER_FRAME + self.size_bytes * cost_per_byte
        )
        frame_indexes = {
            self.frame_count * chunk_index // chunk_count for chunk_index in range(chunk_count)
        } - {0}
        return [
            (frame_index / frame_rate.fps, SeekPoint(frame_index))
            for frame_index in sorted(frame_indexes)
        ]

    @override
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Image]]:
        read_log.diagnostics += read_options.frame_rate.diagnostics
        frame_count, fps = self.frame_count, read_options.frame_rate.fps
        transform = read_options.create_transform(read_options.roi)
        read_frame, has_readable_frame = self.create_frame_reader(read_options), False
        for frame_index in range(seek_point.frame_index, frame_count):
            time, next_time = frame_index / fps, (frame_index + 1) / fps
            read_log.fraction_read = (frame_index + 1) / frame_count
            is_interior = has_readable_frame and frame_index + 1 < frame_count
            if is_interior and can_skip_frame(
                (frame_index - 1) / fps, time, next_time, read_options.frame_interval
            ):
                yield SourceFrame(time, None, is_skipped=True)
                continue
            if decoded_frame := read_frame(frame_index):
                has_readable_frame = True
            else:
                read_log.corrupt_count += 1
                read_log.add_gap(time, next_time)
            yield SourceFrame(time, transform(decoded_frame) if decoded_frame else None)
        if frame_count and not has_readable_frame:
            raise InputError(
                self.name,
                f"none of the {frame_count} images can be decoded ({FRAME_SIZE_LIMIT_MESSAGE})",
            )
