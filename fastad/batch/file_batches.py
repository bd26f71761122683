"""Scanning of recordings in batches of consecutive files, and splitting of the rows by file.

A row depends only on the frames within `get_context_seconds(model)`. Each batch reads that much of
the adjacent files, so it is independent of other batches, and its rows equal those of a single
pass.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fastad.batch.object_scans import OBJECT_CONTEXT_SECONDS, get_range_context_seconds
from fastad.batch.result_builder import trim_scan
from fastad.batch.scans import Scan, scan_sources
from fastad.catalog.recordings import JoinedStream
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.model import Model
from fastad.scoring.frame_scorer import SLOW_FRAME_INTERVALS, ScanStats
from fastad.sources.base import Source
from fastad.sources.concatenated import (
    ConcatenatedReadLog,
    ConcatenatedSource,
    FileSegment,
    concatenate_time_range,
    select_segments,
)
from fastad.sources.trimmed import create_empty_range_error, trim_source
from fastad.utils.timecodes import FULL_RANGE, TimeRange
from fastad.video.frame_reader import NO_FRAME_MESSAGE
from fastad.video.frames import FrameRate

_BATCH_SECONDS = 600.0  # of video; decoding the context twice adds about 3%


class FittedView(NamedTuple):
    """What the scans of one camera view need.

    Attributes:
        model: The view's model.
        replay_sources: For each file that need not be decoded again, the source to scan instead.
    """

    model: Model
    replay_sources: Mapping[Source, Source] = {}


@dataclass(eq=False)
class FileBatch:
    """Consecutive files of a recording that are scanned together.

    Attributes:
        recording: The whole recording.
        segments: The files in this batch, in time order.
    """

    recording: JoinedStream
    segments: Sequence[FileSegment]

    @cached_property
    def source(self) -> Source:
        """The source that reads the batch's files, without context from adjacent ones."""
        is_joined = len(self.recording.segments) > 1
        return ConcatenatedSource(self.segments) if is_joined else self.segments[0].source


def plan_batches(
    recording: JoinedStream, time_range: TimeRange, skipped_sources: Container[Source]
) -> list[FileBatch]:
    """Divide the files of `recording` into batches, omitting `skipped_sources`.

    Unless `time_range` is `FULL_RANGE`, each file is a separate batch.
    """

    def get_batch_key(segment: FileSegment) -> float | None:
        if segment.source in skipped_sources:
            return None
        return segment.offset // _BATCH_SECONDS if time_range == FULL_RANGE else segment.offset

    groups = groupby(recording.segments, get_batch_key)
    return [FileBatch(recording, list(segments)) for key, segments in groups if key is not None]


def scan_batches(
    batches: list[FileBatch],
    acquire_model: Callable[[FileBatch], FittedView],
    time_range: TimeRange,
    frame_rate: FrameRate,
    context: ExecutionContext,
    object_start_times: Mapping[Source, datetime | None],
) -> Iterator[tuple[JoinedStream, FileSegment, Scan | InputError]]:
    """Scan `batches`, and yield the result of each file.

    Args:
        batches: The batches, in scanning order.
        acquire_model: Returns a batch's model and replay sources, or raises `InputError`.
        time_range: The part of each file to scan.
        frame_rate: Frame rate of files that have no timestamps.
        context: Workers and callbacks.
        object_start_times: As for `scan_sources`.

    Yields:
        (recording, segment, scan or error). A scan's timestamps are relative to its file.
    """
    batches_by_source = {batch.source: batch for batch in batches}

    def prepare_source(source: Source) -> tuple[Source, Model]:
        batch = batches_by_source[source]
        model, replay_sources = acquire_model(batch)
        context_seconds = get_range_context_seconds(model, time_range)
        if not isinstance(source, ConcatenatedSource):
            source = replay_sources.get(source, source)
            return trim_source(source, time_range, frame_rate, context_seconds), model
        first_segment, last_segment = batch.segments[0], batch.segments[-1]
        if time_range.start >= first_segment.duration:
            raise create_empty_range_error(
                first_segment.source.name, time_range, first_segment.duration - 1e-6
            )
        target_range = TimeRange(
            first_segment.offset + time_range.start,
            last_segment.offset + min(time_range.end, last_segment.duration),
        )
        context_range = target_range.pad(*context_seconds)
        recording = JoinedStream(list(select_segments(batch.recording.segments, context_range)))
        segments = recording.with_sources(replay_sources).segments
        return concatenate_time_range(segments, context_range, frame_rate), model

    scans = scan_sources(
        list(batches_by_source), prepare_source, frame_rate, context, (), object_start_times
    )
    for batch, scan in zip(batches, scans, strict=True):
        for segment in batch.segments:
            if isinstance(scan, InputError):
                yield batch.recording, segment, scan
            else:
                yield batch.recording, segment, _extract_scan(scan, batch, segment, time_range)


def _extract_scan(
    scan: Scan, batch: FileBatch, segment: FileSegment, time_range: TimeRange
) -> Scan | InputError:
    is_joined, batch_frames = isinstance(batch.source, ConcatenatedSource), scan.frames
    try:
        if is_joined:
            scan = _slice_scan(scan, segment, segment is batch.recording.segments[-1])
        if time_range == FULL_RANGE:
            return scan
        scan = trim_scan(segment.source.name, scan, time_range)
    except InputError as error:
        return error
    if not scan.model.method.tracks_objects:
        return scan
    offset_seconds = segment.offset if is_joined else 0.0
    end_time = offset_seconds + time_range.start - 1e-6
    bounds = [end_time - OBJECT_CONTEXT_SECONDS, end_time]
    start, stop = batch_frames.rows["time"].searchsorted(bounds).tolist()
    context_frames = batch_frames[start:stop].renumber(0).shift_time(-offset_seconds)
    return scan._replace(context_frames=context_frames)


def _slice_scan(scan: Scan, segment: FileSegment, is_last: bool) -> Scan:
    """Return the part of a batch's `scan` that belongs to `segment`, in that file's time."""
    assert isinstance(scan.read_log, ConcatenatedReadLog)
    segment_log, frame_interval = scan.read_log.segment_logs[segment.offset], scan.model.interval
    # The last file may still be growing.
    end_time = FULL_RANGE.end if is_last else segment.time_range.end
    start, stop = scan.frames.rows["time"].searchsorted([segment.offset, end_time]).tolist()
    if segment_log.error or start == stop:
        raise InputError(segment.source.name, segment_log.error or NO_FRAME_MESSAGE)
    frames = scan.frames[start:stop].renumber(0).shift_time(-segment.offset)
    score_rows = frames.rows
    is_in_gap = (
        np.ravel(segment_log.read_log.gaps).searchsorted(score_rows["time"], "right") % 2 == 1
    )
    is_scored = (
        score_rows["frame_size"].any(axis=1) if scan.stats.unscored_frame_count else ~is_in_gap
    )
    frame_durations = score_rows["duration"].astype(float)
    stats = ScanStats(
        frame_sizes=segment_log.frame_sizes or [scan.model.frame_size],
        analyzed_frame_count=round(
            frame_durations[is_scored].clip(max=5 * frame_interval).sum() / frame_interval
        ),
        unscored_frame_count=int(np.count_nonzero(~is_scored & ~is_in_gap)),
        slow_frame_count=int(
            np.count_nonzero(frame_durations > SLOW_FRAME_INTERVALS * frame_interval)
        ),
    )
    elapsed_seconds = scan.elapsed_seconds * len(score_rows) / len(scan.frames)
    return Scan(scan.model, frames, stats, segment_log.read_log, elapsed_seconds, [])
