"""A temporary file of pyramids, from which a recording is read again without decoding it."""

import errno
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self, override

import numpy as np

from fastad.errors import InputError, get_error_message
from fastad.preprocessing.pyramid import Pyramid
from fastad.sources.base import COST_SECONDS_PER_FRAME, ReadOptions, Source
from fastad.utils.files import get_disk_temp_directory
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

MAX_SPOOL_BYTES = 2**32
_EXTENT_PYRAMID_COUNT = 32
_BLOCK_FRAME_COUNT = 64
_WARMUP_PYRAMID_COUNT = 10  # exceeds the overlap of two chunks
_SKIPPED, _UNREADABLE = -1, -2  # the offsets of frames that have no pyramid
_ROW_DTYPE = np.dtype([("time", "f8"), ("offset", "i8"), ("width", "i4"), ("height", "i4")])
_ERROR_NAME = "temporary file"
_allocation_lock = threading.Lock()


class SpoolError(InputError):
    """Frames cannot be written to a spool file."""


class SpoolFile(NamedTuple):
    """An unnamed file, shared with threads and with the processes that are forked later.

    Attributes:
        descriptor: The file descriptor, whose position is the end of the allocated bytes.
        capacity_bytes: The most bytes that may be allocated.
    """

    descriptor: int
    capacity_bytes: int

    @property
    def free_bytes(self) -> int:
        """The bytes that can still be allocated."""
        return self.capacity_bytes - os.lseek(self.descriptor, 0, os.SEEK_CUR)

    @property
    def is_empty(self) -> bool:
        """Whether nothing is allocated."""
        return self.free_bytes == self.capacity_bytes

    def allocate(self, byte_count: int) -> int:
        """Reserve `byte_count` bytes, and return their offset.

        Raises:
            SpoolError: The capacity is exhausted.
        """
        with _allocation_lock:  # between processes, Linux makes the seek atomic
            end_offset = os.lseek(self.descriptor, byte_count, os.SEEK_CUR)
        if end_offset > self.capacity_bytes:
            raise SpoolError(_ERROR_NAME, os.strerror(errno.ENOSPC))
        return end_offset - byte_count

    def write(self, data: memoryview, offset: int) -> None:
        """Write the bytes `data` at `offset`.

        Raises:
            SpoolError: The write failed.
        """
        try:
            while data:
                written_count = os.pwrite(self.descriptor, data, offset)
                data, offset = data[written_count:], offset + written_count
        except OSError as error:
            raise SpoolError(_ERROR_NAME, get_error_message(error)) from error

    def clear(self) -> None:
        """Free all allocations, which nothing may read afterward."""
        os.ftruncate(self.descriptor, 0)
        os.lseek(self.descriptor, 0, os.SEEK_SET)


@contextmanager
def open_spool_file() -> Iterator[SpoolFile]:
    """Create a spool file that may use half of the free disk space, up to `MAX_SPOOL_BYTES`.

    It has no name, so that no footage remains on disk if the process is killed.

    Raises:
        OSError: No temporary file can be created, or the system has no positional I/O.
    """
    if not hasattr(os, "pwrite"):
        raise OSError(errno.ENOSYS, "this system has no pwrite")
    directory = get_disk_temp_directory()
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        free_bytes = shutil.disk_usage(directory).free
        yield SpoolFile(file.fileno(), min(MAX_SPOOL_BYTES, free_bytes // 2))


class SpoolWriter:
    """A `FrameConsumer` that writes pyramids of `pyramid_bytes` each to `spool_file`."""

    def __init__(self, spool_file: SpoolFile, pyramid_bytes: int) -> None:
        self._spool_file, self._pyramid_bytes = spool_file, pyramid_bytes
        self._free_offsets = list[int]()
        self._rows = list[tuple[float, int, int, int]]()
        self._row_blocks = list[np.ndarray]()  # the earlier rows, in `_ROW_DTYPE`
        self._last_pyramid: Pyramid | None = None
        self._last_offset = self._pyramid_count = 0

    def push(self, timestamp: float, pyramid: Pyramid | None, is_skipped: bool = False) -> None:
        """Add a frame, as `FrameScorer.push` does.

        Raises:
            SpoolError: The spool file or its disk is full.
        """
        if pyramid is None:
            self._rows.append((timestamp, _SKIPPED if is_skipped else _UNREADABLE, 0, 0))
            return
        if pyramid is not self._last_pyramid:  # a quick scan repeats its keyframes
            self._last_pyramid, self._last_offset = pyramid, self._allocate_pyramid()
            self._spool_file.write(pyramid.pixels.data, self._last_offset)
        self._rows.append((timestamp, self._last_offset, *pyramid.frame_size))
        self._pyramid_count += 1

    def is_warmed_up(self, start_time: float) -> bool:
        """Return whether the frames so far cover the overlap with the previous chunk."""
        return self._pyramid_count >= _WARMUP_PYRAMID_COUNT

    def discard_rows(self) -> None:
        """Forget the frames so far."""
        self._rows, self._row_blocks = [], []

    def prepend_rows(self, previous: Self) -> None:
        """Insert the frames of `previous` before this writer's."""
        previous.compact_buffers()
        self._row_blocks[:0] = previous._row_blocks

    def compact_buffers(self) -> None:
        """Convert the latest rows to an array."""
        self._row_blocks.append(np.array(self._rows, _ROW_DTYPE))
        self._rows = []

    def commit_rows(self) -> None:
        """Do nothing, since every frame is written as it arrives."""

    def flush(self) -> None:
        """Do nothing, since every frame is written as it arrives."""

    def finish(self, source: Source, read_log: ReadLog, elapsed_seconds: float) -> SpooledSource:
        """Return the frames of `source`, whose read produced `read_log`, as a source."""
        self.compact_buffers()
        rows = np.concatenate(self._row_blocks)
        return SpooledSource(source, self._spool_file, self._pyramid_bytes, rows, read_log)

    def _allocate_pyramid(self) -> int:
        if not self._free_offsets:
            self.compact_buffers()
            byte_count = _EXTENT_PYRAMID_COUNT * self._pyramid_bytes
            start = self._spool_file.allocate(byte_count)
            self._free_offsets = list(range(start, start + byte_count, self._pyramid_bytes))
        return self._free_offsets.pop(0)


class SpooledSource(Source):
    """The frames of one complete read of `source`. Reads ignore their options.

    It also accepts the seek points of `source`, whose name and size it has.

    Args:
        source: The original.
        spool_file: The file that holds the pyramids.
        pyramid_bytes: The size of each.
        rows: Each frame's time, offset in `spool_file` and size.
        read_log: The log of the original read. A read from the start reports all of it.
    """

    def __init__(
        self,
        source: Source,
        spool_file: SpoolFile,
        pyramid_bytes: int,
        rows: np.ndarray,
        read_log: ReadLog,
    ) -> None:
        super().__init__(source.name)
        # A pipe has no size, but workers can read its spool.
        self._size_bytes = source.size_bytes or len(rows) * pyramid_bytes
        self._spool_file = spool_file
        self._pyramid_bytes, self._rows, self._read_log = pyramid_bytes, rows, read_log

    @property
    @override
    def size_bytes(self) -> int:
        return self._size_bytes

    @property
    def has_skipped_frames(self) -> bool:
        """Whether the frames suffice only for the frame interval at which they were read."""
        return bool((self._rows["offset"] == _SKIPPED).any())

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        times = self._rows["time"]
        frame_indexes = np.arange(0, len(times), _BLOCK_FRAME_COUNT)
        seek_points = np.zeros((len(frame_indexes), len(STREAM_START)), int)
        seek_points[:, 0], seek_points[:, 1] = frame_indexes, self._get_byte_offset(frame_indexes)
        return PacketIndex(
            np.zeros(len(times), np.uint32),
            float(np.median(np.diff(times))) if len(times) > 1 else 1 / frame_rate.fps,
            seek_points,
            times[frame_indexes],
        )

    @override
    def find_chunk_boundaries(
        self, frame_rate: FrameRate, get_chunk_count: Callable[[float], int]
    ) -> list[tuple[float, SeekPoint]]:
        (frame_indexes,) = np.nonzero(self._rows["offset"] >= 0)
        chunk_count = get_chunk_count(len(frame_indexes) * COST_SECONDS_PER_FRAME)
        parts = np.array_split(frame_indexes, chunk_count)
        return [
            (float(self._rows["time"][index]), SeekPoint(index, self._get_byte_offset(index)))
            for index in (int(part[0]) for part in parts[1:] if len(part))
        ]

    @override
    def read_frames(
        self,
        read_options: ReadOptions[Any],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Any]]:
        read_log.extend(
            self._read_log
            if seek_point == STREAM_START
            else replace(self._read_log, gaps=[], corrupt_ranges=[], corrupt_count=0)
        )
        descriptor, byte_count = self._spool_file.descriptor, self._pyramid_bytes
        pyramid, last_offset = None, None
        for start in range(seek_point.frame_index, len(self._rows), _BLOCK_FRAME_COUNT):
            stop = min(start + _BLOCK_FRAME_COUNT, len(self._rows))
            read_log.fraction_read = stop / len(self._rows)
            read_log.byte_offset = self._get_byte_offset(stop)
            for time, offset, width, height in self._rows[start:stop].tolist():
                if offset < 0:
                    yield SourceFrame(time, None, offset == _SKIPPED)
                    continue
                if offset != last_offset:
                    pixels = np.frombuffer(os.pread(descriptor, byte_count, offset), np.uint8)
                    pyramid, last_offset = Pyramid(pixels, (width, height)), offset
                yield SourceFrame(time, pyramid)

    def _get_byte_offset[Index: (int, np.ndarray)](self, frame_index: Index) -> Index:
        """Interpolate an offset in the original file, as `ConcatenatedSource` requires."""
        return frame_index * self._size_bytes // max(1, len(self._rows))
