"""Per-file results of a recording, with events that continue across file boundaries."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastad.batch.result_builder import build_result, flag_corrupt_events
from fastad.batch.scans import Scan
from fastad.core.diagnostics import Diagnostic
from fastad.core.events import Event, shift_event
from fastad.core.frame_scores import FrameScores
from fastad.core.recording import AdjacentFile, Recording
from fastad.core.result import Result, find_event_tracks
from fastad.core.trajectories import Track
from fastad.errors import InputError
from fastad.scoring.event_builder import (
    EventBuilder,
    find_near_misses,
    get_event_times,
    get_near_miss_count,
    sort_events,
)
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment, select_segments
from fastad.utils.timecodes import TimeRange

# Context from adjacent files. It covers any near miss that crosses a boundary, and a clip's lead.
_CONTEXT_SECONDS = 12.0
# Further beyond its file, a freeze is split and an object's event is truncated. That bounds memory.
MAX_EVENT_OVERRUN_SECONDS = 3600.0
_MAX_CONTEXT_NEAR_MISSES = 24  # near misses are over a second apart


def iterate_results(
    segments: Sequence[FileSegment],
    pop_scan: Callable[[FileSegment], Scan | InputError],
    get_content_id: Callable[[Source], str | None],
    top: int | None,
    known_diagnostics: Sequence[Diagnostic],
) -> Iterator[tuple[Source, Result]]:
    """Yield each file's source and result as soon as the events that start in it have closed.

    Args:
        segments: The files of one recording.
        pop_scan: Returns a file's scan with its objects scored. It is called once per segment, in
            order.
        get_content_id: Returns the content ID of a file.
        top: As for `get_near_miss_count`.
        known_diagnostics: The model's warnings to omit from the results.
    """
    window = _ScanWindow(segments, pop_scan) if len(segments) > 1 else None
    for segment in segments:
        input_name = segment.source.name
        scan = window.advance(segment) if window else pop_scan(segment)
        if isinstance(scan, InputError):
            yield segment.source, Result.from_error(input_name, scan.cause)
            continue
        model_diagnostics = [
            diagnostic
            for diagnostic in scan.model.diagnostics
            if diagnostic not in known_diagnostics
        ]
        if window is None:
            yield segment.source, build_result(input_name, scan, top, model_diagnostics)
            continue
        events, near_misses, continuation, tracks = window.find_events_and_near_misses(top)
        end = max([segment.duration, *(event.end for event in events + near_misses)])
        context_range = TimeRange(
            segment.offset - _CONTEXT_SECONDS, segment.offset + end + _CONTEXT_SECONDS
        )
        adjacent_files = [
            AdjacentFile(
                other.source.name,
                round(other.offset - segment.offset, 6),
                round(other.duration, 6),
                other.source.size_bytes,
                get_content_id(other.source),
            )
            for other in select_segments(segments, context_range)
            if other is not segment
        ]
        result = build_result(
            input_name,
            scan,
            top,
            model_diagnostics,
            (events, near_misses),
            window.get_continued_until(),
        )
        result.recording = Recording(input_name, adjacent_files=tuple(adjacent_files))
        result.objects = tracks
        result.frames = replace(scan.frames.renumber(result.first_frame), continuation=continuation)
        yield segment.source, result


class _ScannedFile(NamedTuple):
    segment: FileSegment
    scan: Scan | InputError
    first_index: int  # of its first row among all rows of the recording


class _ScanWindow:
    """Sliding window over a recording's scans, whose rows pass through one `EventBuilder`."""

    def __init__(
        self,
        segments: Sequence[FileSegment],
        pop_scan: Callable[[FileSegment], Scan | InputError],
    ) -> None:
        self._pending_start = math.inf  # that of the latest scan
        self._segments, self._pop_scan = segments, pop_scan
        self._files = deque[_ScannedFile]()
        self._event_builder: EventBuilder | None = None
        self._closed_events: list[Event] = []  # in the recording's time and row indexes
        self._reported_intervals: list[Event] = []  # earlier files' events and near misses
        self._file_count = self._row_count = 0  # appended so far
        self._current_file: _ScannedFile

    def advance(self, segment: FileSegment) -> Scan | InputError:
        """Make `segment` the current file, and return its scan."""
        start, end = segment.offset - _CONTEXT_SECONDS, segment.time_range.end
        while self._files and self._files[0].segment.time_range.end <= start:
            self._files.popleft()
        self._closed_events = [event for event in self._closed_events if event.end > start]
        if self._event_builder:  # the results of earlier files are final
            first_index = next(
                (file.first_index for file in self._files if file.segment is segment),
                self._row_count,
            )
            self._event_builder.limit_backdating(first_index, segment.offset)
        while self._file_count < len(self._segments):
            next_segment = self._segments[self._file_count]
            is_pending = self._get_earliest_pending_start() < end
            if next_segment.offset >= end + _CONTEXT_SECONDS and not is_pending:
                break
            if self._event_builder and next_segment.offset > end + MAX_EVENT_OVERRUN_SECONDS:
                self._closed_events += self._event_builder.truncate_events(end)
                break
            self._append_file(next_segment)
        self._current_file = next(file for file in self._files if file.segment is segment)
        return self._current_file.scan

    def get_continued_until(self) -> float:
        """Return the time in the current file at which events of earlier files end, or 0."""
        segment, _, first_index = self._current_file
        ends = [
            event.end
            for event in self._closed_events + self._get_open_events()
            if event.first_frame < first_index <= event.last_frame
        ]
        return round(min(max(ends) - segment.offset, segment.duration), 3) if ends else 0.0

    def find_events_and_near_misses(
        self, top: int | None
    ) -> tuple[list[Event], list[Event], FrameScores, list[Track]]:
        """Return the current file's events and near misses, their frames beyond it, and tracks.

        Times and frame indexes are relative to that file. `top` is as for `get_near_miss_count`.
        """
        segment, scan, first_index = self._current_file
        assert isinstance(scan, Scan)
        row_indexes = range(first_index, first_index + len(scan.frames))
        events = [event for event in self._closed_events if event.first_frame in row_indexes]
        end = max([segment.time_range.end + _CONTEXT_SECONDS, *(event.end for event in events)])
        frames = self._get_frames(TimeRange(segment.offset - _CONTEXT_SECONDS, end))
        base_index, last_index = frames.first_frame, frames.first_frame + len(frames) - 1
        # An earlier file's search saw less of this file, so exclude its near misses explicitly.
        self._reported_intervals = [
            event for event in self._reported_intervals if event.last_frame >= base_index
        ]
        nearby_events = [
            replace(
                event,
                first_frame=max(event.first_frame, base_index),
                last_frame=min(event.last_frame, last_index),
            )
            for event in self._closed_events + self._get_open_events() + self._reported_intervals
            if event.first_frame <= last_index and event.last_frame >= base_index
        ]
        max_count = get_near_miss_count(top)
        near_misses = find_near_misses(frames, nearby_events, max_count + _MAX_CONTEXT_NEAR_MISSES)
        near_misses = [
            near_miss for near_miss in near_misses if near_miss.first_frame in row_indexes
        ]
        corrupt_ranges = [
            TimeRange(*bounds).shift(other.offset - segment.offset)
            for other, other_scan, _ in self._files
            if isinstance(other_scan, Scan)
            for bounds in other_scan.read_log.corrupt_ranges
        ]

        file_frames = frames.renumber(base_index - first_index + scan.read_log.first_frame_index)

        def to_file_time(events: list[Event]) -> list[Event]:
            shifted_events = []
            for event in events:
                indexes = event.first_frame, event.peak_frame, event.last_frame
                first, peak, last = (file_frames.get_frame(index - base_index) for index in indexes)
                shifted = shift_event(event, -segment.offset)
                shifted_events.append(replace(shifted, **get_event_times(first, peak, last)))
            return flag_corrupt_events(shifted_events, corrupt_ranges)

        events, near_misses = sort_events(events), sort_events(near_misses[:max_count])
        self._reported_intervals += events + near_misses
        stop = max([row_indexes.stop, *(event.last_frame + 1 for event in events + near_misses)])
        continuation = file_frames.take(np.arange(row_indexes.stop, stop) - base_index)
        events = to_file_time(events)
        return events, to_file_time(near_misses), continuation, find_event_tracks(frames, events)

    def _get_earliest_pending_start(self) -> float:
        if not self._event_builder:
            return math.inf
        return min(self._event_builder.earliest_pending_start, self._pending_start)

    def _get_open_events(self) -> list[Event]:
        return self._event_builder.get_open_events() if self._event_builder else []

    def _append_file(self, segment: FileSegment) -> None:
        scan = self._pop_scan(segment)
        self._files.append(_ScannedFile(segment, scan, self._row_count))
        self._file_count += 1
        if isinstance(scan, Scan):
            model, self._pending_start = scan.model, scan.pending_start
            self._event_builder = self._event_builder or EventBuilder(
                model.threshold, model.roi.crop, model.method.tracks_objects
            )
            self._closed_events += self._event_builder.push(
                scan.frames.renumber(self._row_count).shift_time(segment.offset)
            )
            self._row_count += len(scan.frames)
        if self._event_builder and (isinstance(scan, InputError) or segment is self._segments[-1]):
            self._closed_events += self._event_builder.flush()

    def _get_frames(self, time_range: TimeRange) -> FrameScores:
        """Return the frames in `time_range`, in the current file's time and recording's indexes."""
        blocks, current_segment = [], self._current_file.segment
        first_frame, offsets = None, []
        for segment, scan, first_index in self._files:
            if segment.offset > time_range.end:
                break
            if isinstance(scan, Scan):
                bounds = [time_range.start - segment.offset, time_range.end - segment.offset]
                start, stop = scan.frames.rows["time"].searchsorted(bounds).tolist()
                if segment is current_segment:
                    start, stop = 0, len(scan.frames)
                if first_frame is None:
                    first_frame = first_index + start
                blocks.append(scan.frames[start:stop])
                offsets.append(segment.offset - current_segment.offset)
        assert first_frame is not None
        frames = FrameScores.concatenate(blocks).renumber(first_frame)
        return frames.shift_time(np.repeat(offsets, list(map(len, blocks))))
