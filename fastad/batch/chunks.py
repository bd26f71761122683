"""Reading of a recording in parallel chunks, whose merged output equals that of a single pass.

A chunk's first frames lack the context to be processed. It returns them as warm-up frames, which
the previous chunk's consumer then receives, so no GOP is decoded twice. Each chunk also reads a few
overlap frames of the next. If the two chunks disagree on those, the boundary is discarded and the
range is read again.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

import numpy as np

from fastad.errors import InputError
from fastad.preprocessing.pyramid import Pyramid
from fastad.sources.base import ReadOptions, Source
from fastad.sources.concatenated import ConcatenatedReadLog
from fastad.utils.allocator import trim_heap
from fastad.utils.worker_pool import raise_if_cancelled, try_task
from fastad.video.frames import SourceFrame
from fastad.video.packet_index import STREAM_START, SeekPoint
from fastad.video.read_log import ReadLog

_PROGRESS_FRAME_COUNT = 128
_OVERLAP_FRAME_COUNT = 8  # exceeds the usual distance between reference frames


class FrameConsumer[Output](Protocol):
    """Receives the frames of one chunk, and keeps a row for each. It must be picklable."""

    def push(self, timestamp: float, pyramid: Pyramid | None, is_skipped: bool = False) -> None:
        """Add a frame, given as the fields of a `SourceFrame`."""

    def is_warmed_up(self, start_time: float) -> bool:
        """Return whether future rows equal those of a read that began before `start_time`."""

    def discard_rows(self) -> None:
        """Drop the rows of the warm-up."""

    def prepend_rows(self, previous: Self) -> None:
        """Insert the rows of `previous`, which has received this chunk's warm-up frames."""

    def commit_rows(self) -> None:
        """Note that the rows start at the recording's start, and that no pickling follows."""

    def compact_buffers(self) -> None:
        """Prepare for pickling."""

    def flush(self) -> None:
        """End the recording."""

    def finish(self, source: Source, read_log: ReadLog, elapsed_seconds: float) -> Output:
        """Return the output for all of `source`, given its log and the slowest chunk's time."""


class Chunk[Output](NamedTuple):
    """A time range of a recording for one worker to read.

    Attributes:
        source: The recording.
        read_options: How its frames are decoded and preprocessed.
        create_consumer: A picklable factory of the frames' consumer.
        seek_point: Where decoding starts.
        stop_time: Start of the next chunk, in seconds.
    """

    source: Source
    read_options: ReadOptions
    create_consumer: Callable[[], FrameConsumer[Output]]
    seek_point: SeekPoint = STREAM_START
    stop_time: float = math.inf

    @property
    def is_whole(self) -> bool:
        """Whether the chunk is the whole recording."""
        return self.seek_point == STREAM_START and self.stop_time == math.inf

    def with_thread_count(self, thread_count: int) -> Self:
        """Return a copy that is decoded with `thread_count` threads."""
        return self._replace(read_options=self.read_options._replace(thread_count=thread_count))


class WorkerLostError(InputError):
    """Scanning a chunk crashed two workers, so the main process must not retry it."""


@dataclass
class ChunkScan[Output]:
    """The result of reading one chunk.

    Attributes:
        consumer: The consumer's final state, with the rows that follow the warm-up, or None if the
            chunk ended during the warm-up or has an `output`.
        read_log: Notices and corruption found while reading.
        warmup_frames: The first frames, for the previous chunk's consumer.
        overlap_frames: The next chunk's first frames. Empty if decoding them found corruption.
        is_last: Whether reading reached the end of the recording.
        elapsed_seconds: Wall-clock time of the read.
        output: The consumer's output, if the chunk is the whole recording.
    """

    consumer: FrameConsumer[Output] | None
    read_log: ReadLog = field(default_factory=ConcatenatedReadLog)
    warmup_frames: list[SourceFrame] = field(default_factory=list)
    overlap_frames: list[SourceFrame] = field(default_factory=list)
    is_last: bool = False
    elapsed_seconds: float = 0.0
    output: Output | None = None


def scan_chunk[Output](
    chunk: Chunk[Output], report_fraction: Callable[[float], object] = float
) -> ChunkScan[Output]:
    """Pass the frames of `chunk` to a new consumer, and the fraction read to `report_fraction`."""
    chunk_scan = _consume_frames(chunk, report_fraction)
    is_threaded = chunk.read_options.thread_count > 1
    if chunk_scan.read_log.corrupt_count and is_threaded and chunk.source.size_bytes:
        # Error concealment depends on the thread count, so read again for reproducible rows.
        chunk_scan = _consume_frames(chunk.with_thread_count(1), report_fraction)
    if chunk.is_whole:
        merger = _ChunkMerger[Output]()
        merger.add(chunk_scan)
        chunk_scan.output = merger.finish(chunk.source)
    elif chunk_scan.consumer:
        chunk_scan.consumer.compact_buffers()
    return chunk_scan


def scan_chunks[Output](chunks: list[Chunk[Output]]) -> list[ChunkScan[Output] | InputError]:
    """Scan each of `chunks`. This runs in a worker."""
    return [try_task(scan_chunk, chunk) for chunk in chunks]


def _consume_frames[Output](
    chunk: Chunk[Output], report_fraction: Callable[[float], object]
) -> ChunkScan[Output]:
    start_time, consumer = time.perf_counter(), chunk.create_consumer()
    chunk_scan = ChunkScan(consumer if chunk.seek_point == STREAM_START else None)
    read_log, corrupt_count_before_overlap = chunk_scan.read_log, 0
    stop_time = chunk.stop_time - 1e-6
    with closing(
        chunk.source.read_frames(chunk.read_options, read_log, chunk.seek_point)
    ) as frames:
        for frame_index, frame in enumerate(frames):
            consumer.push(*frame)
            if chunk_scan.consumer is None:
                chunk_scan.warmup_frames.append(frame)
                if frame_index > 2 * _OVERLAP_FRAME_COUNT and consumer.is_warmed_up(
                    chunk_scan.warmup_frames[0].time
                ):
                    consumer.discard_rows()
                    chunk_scan.consumer = consumer
            if frame_index % _PROGRESS_FRAME_COUNT == 0:
                raise_if_cancelled()
                report_fraction(read_log.fraction_read)
                if chunk.is_whole:
                    consumer.commit_rows()
            if frame.time < stop_time:
                corrupt_count_before_overlap = read_log.corrupt_count
                continue
            chunk_scan.overlap_frames.append(frame)
            if len(chunk_scan.overlap_frames) >= _OVERLAP_FRAME_COUNT and not frame.is_skipped:
                break
        else:
            chunk_scan.is_last = True
            consumer.flush()
    if read_log.corrupt_count > corrupt_count_before_overlap:
        chunk_scan.overlap_frames = []
    chunk_scan.elapsed_seconds = time.perf_counter() - start_time
    return chunk_scan


def merge_chunk_scans[Output](
    chunks: list[Chunk[Output]], chunk_scans: Iterable[ChunkScan[Output] | InputError]
) -> Output:
    """Merge the scans of a recording's chunks, reading again across boundaries that do not match.

    Args:
        chunks: All chunks of the recording, in time order.
        chunk_scans: The scan or error of each chunk. It is consumed only as far as necessary.

    Raises:
        InputError: A single pass or the consumer raises it, or a chunk crashes its workers.
    """
    pairs, merger = zip(chunks, chunk_scans, strict=True), _ChunkMerger[Output]()
    chunk, chunk_scan = next(pairs)
    previous_merge_failed = False
    for next_chunk, next_scan in pairs:
        if isinstance(chunk_scan, InputError) or chunk_scan.is_last:
            break
        if isinstance(next_scan, WorkerLostError):
            raise next_scan
        if isinstance(next_scan, ChunkScan) and _boundaries_match(
            chunk_scan, next_scan, next_chunk
        ):
            merger.add(chunk_scan)
            chunk, chunk_scan, previous_merge_failed = next_chunk, next_scan, False
            trim_heap()  # the merged chunk's buffers have just been freed
        else:  # rescan across this boundary, or to the end if the previous one failed too
            chunk = chunk._replace(
                stop_time=math.inf if previous_merge_failed else next_chunk.stop_time
            )
            chunk_scan, previous_merge_failed = try_task(scan_chunk, chunk), True
    if isinstance(chunk_scan, InputError):
        raise chunk_scan
    if chunk_scan.output is not None:
        return chunk_scan.output
    merger.add(chunk_scan)
    return merger.finish(chunk.source)


def _boundaries_match(earlier: ChunkScan, later: ChunkScan, later_chunk: Chunk) -> bool:
    """Return whether both scans agree on the overlap's byte offset, timestamps and pixels."""
    if not (
        earlier.overlap_frames
        and later.warmup_frames
        and earlier.read_log.byte_offset >= later_chunk.seek_point.byte_offset
    ):
        return False
    overlap_start = max(earlier.overlap_frames[0].time, later.warmup_frames[0].time)
    overlap_end = earlier.overlap_frames[-1].time
    if later.warmup_frames[-1].time < overlap_end or any(
        start <= overlap_end for start, _ in later.read_log.gaps
    ):
        return False
    earlier_frames, later_frames = (
        [frame for frame in frames if overlap_start <= frame.time <= overlap_end]
        for frames in (earlier.overlap_frames, later.warmup_frames)
    )
    if [frame.time for frame in earlier_frames] != [frame.time for frame in later_frames]:
        return False
    pixel_matches = [
        np.array_equal(earlier_frame.image.pixels, later_frame.image.pixels)
        for earlier_frame, later_frame in zip(earlier_frames, later_frames, strict=True)
        if earlier_frame.image and later_frame.image
    ]
    return bool(pixel_matches) and all(pixel_matches)


class _ChunkMerger[Output]:
    """Accumulates the scans of consecutive chunks whose boundaries match."""

    def __init__(self) -> None:
        self._consumer: FrameConsumer[Output] | None = None
        self._read_log = ConcatenatedReadLog()
        self._last_timestamp = -math.inf
        self._elapsed_seconds = 0.0

    def add(self, chunk_scan: ChunkScan[Output]) -> None:
        if self._consumer:
            for frame in chunk_scan.warmup_frames:
                if frame.time > self._last_timestamp:
                    self._consumer.push(*frame)
            if chunk_scan.consumer:
                chunk_scan.consumer.prepend_rows(self._consumer)
            chunk_scan.warmup_frames.clear()
        self._consumer = chunk_scan.consumer or self._consumer
        chunk_scan.consumer = None  # so that its buffers are freed when the next one replaces it
        if self._consumer:
            self._consumer.commit_rows()
        self._read_log.extend(chunk_scan.read_log)
        self._last_timestamp = (
            chunk_scan.overlap_frames[-1].time if chunk_scan.overlap_frames else math.inf
        )
        self._elapsed_seconds = max(self._elapsed_seconds, chunk_scan.elapsed_seconds)

    def finish(self, source: Source) -> Output:
        assert self._consumer
        self._consumer.flush()
        return self._consumer.finish(source, self._read_log, self._elapsed_seconds)
