"""Lookup of the video files that a result was computed from."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from fastad.core.result import Result
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment
from fastad.sources.discovery import resolve_referenced_source
from fastad.sources.video_segment import VideoSegment, create_cross_file_segments
from fastad.utils.timecodes import TimeRange
from fastad.utils.worker_pool import WorkerPool
from fastad.video.frames import FrameRate


def get_frame_rate(result: Result) -> FrameRate:
    """Return the frame rate to assume if the input of `result` has no timestamps."""
    mean_fps = result.frame_count / result.duration if result.duration else None
    return FrameRate.from_fps(result.recording.fps or (None if result.alert else mean_fps))


def get_readable_range(result: Result) -> TimeRange:
    """Return the time range that the file of `result` and its adjacent files cover."""
    time_ranges = [file.time_range for file in result.recording.adjacent_files]
    return TimeRange(
        min([0.0, *(time_range.start for time_range in time_ranges)]),
        max([result.scanned_range.end, *(time_range.end for time_range in time_ranges)]),
    )


def find_scanned_source(result: Result) -> Source:
    """Return the source of `result`, or raise InputError if it is no file or has changed."""
    recording = result.recording
    if result.alert and result.alert.clip_error:
        raise InputError(result.path, result.alert.clip_error)
    if recording.size_bytes == 0:
        raise InputError(result.path, "the input was not a file, so it cannot be read again")
    return _find_source(result, result.path, recording.size_bytes, recording.content_id)


def find_file_segments(
    result: Result, time_range: TimeRange
) -> tuple[list[FileSegment], list[InputError]]:
    """Locate the file of `result`, and the adjacent files that overlap `time_range`.

    Returns:
        The segments in time order, up to the first unreadable file on each side, and an error for
        each unreadable file that truncates an event.
    """
    previous_files = [file for file in result.recording.adjacent_files if file.offset < 0][::-1]
    next_files = [file for file in result.recording.adjacent_files if file.offset > 0]
    duration = next_files[0].offset if next_files else math.inf
    segments, errors = [FileSegment(find_scanned_source(result), 0.0, duration)], []
    for adjacent_files in (previous_files, next_files):
        try:
            for file in takewhile(
                lambda file: time_range.get_overlap_seconds(file.time_range) > 0, adjacent_files
            ):
                source = _find_source(result, file.path, file.size_bytes, file.content_id)
                source.check_readable()
                segments.append(FileSegment(source, file.offset, file.duration))
        except InputError as error:
            if any(
                file.time_range.get_overlap_seconds(TimeRange(event.start, event.end)) > 0
                for event in result.events
            ):
                cause = f"{error.cause}, so an event of {result.path} is truncated"
                errors.append(InputError(error.name, cause))
    return sorted(segments, key=lambda segment: segment.offset), errors


def _find_source(
    result: Result, path: str, size_bytes: int | None, content_id: str | None
) -> Source:
    """Resolve `path` against the working directory, then the results file's directory."""
    results_path, stream = result.results_path, result.recording.stream
    for candidate_path in (path, os.path.join(os.path.dirname(results_path), path)):
        source = resolve_referenced_source(candidate_path, results_path or path)
        if stream:
            source = source.list_streams()[: stream + 1][-1]
        if not (results_path and source.size_bytes) and candidate_path is path:
            return source
        if size_bytes in (None, source.size_bytes) and content_id in (None, source.content_id):
            return source
    raise InputError(path, "the file has changed since it was scanned")


def find_video_segments(
    ranges_by_result: dict[Result, list[TimeRange]],
    pool: WorkerPool,
    on_error: Callable[[Result, InputError], None],
    can_start_late: bool = False,
) -> dict[Result, list[VideoSegment]]:
    """Return a video segment for each time range of each result that is still readable.

    Args:
        ranges_by_result: Time ranges to read, in seconds from the start of each result's file.
        pool: Workers that index the files.
        on_error: Called with the result and the error of each unreadable file.
        can_start_late: Let a segment start at a keyframe shortly after its range's start.
    """
    segments_by_result = {}
    tasks = [
        (result, time_ranges) for result, time_ranges in ranges_by_result.items() if time_ranges
    ]
    outcomes = pool.try_map_batched(
        partial(_create_result_segments, can_start_late), tasks, get_name=lambda task: task[0].path
    )
    for (result, _), outcome in zip(tasks, outcomes, strict=True):
        if isinstance(outcome, InputError):
            on_error(result, outcome)
            continue
        segments_by_result[result], errors = outcome
        for error in errors:
            on_error(result, error)
    return segments_by_result


def _create_result_segments(
    can_start_late: bool, task: tuple[Result, Sequence[TimeRange]]
) -> tuple[list[VideoSegment], list[InputError]]:
    result, time_ranges = task
    total_range = TimeRange(
        min(time_range.start for time_range in time_ranges),
        max(time_range.end for time_range in time_ranges),
    )
    segments, errors = find_file_segments(result, total_range)
    return create_cross_file_segments(
        segments, get_frame_rate(result), time_ranges, can_start_late
    ), errors
