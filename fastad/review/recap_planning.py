"""Selection of the footage that a recap shows, in the order in which it shows it."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from fastad.core.events import MAX_EVENT_SECONDS, STATIONARY_CUES, Event
from fastad.core.recording import AdjacentFile
from fastad.core.result import Result
from fastad.core.timelines import build_timelines
from fastad.errors import InputError
from fastad.export.overlay import BoxTrack, Caption, Overlay
from fastad.review.event_overlays import get_camera_names, list_box_tracks
from fastad.review.result_sources import find_scanned_source, get_frame_rate
from fastad.review.verdict_assignment import find_adjacent_results
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import TimeRange, format_duration

MAX_STATIONARY_SECONDS = 30.0  # a longer event of something that does not move is abridged
_EXCERPT_SECONDS = 6.0  # of each part of an abridged event, without its padding
_MAX_GAP_SECONDS = 1.0  # footage that is closer than this plays without a cut
_MIN_SHOT_SECONDS = 0.002  # a shorter overlap with a file is a rounding error
_MAX_SHOT_SECONDS = 60.0  # bounds a worker's memory, and divides a long scene among the workers


class _File(NamedTuple):
    """A file on the time axis that it shares with the files that adjoin or overlap it.

    Attributes:
        result: Its result, or a substitute if only another result refers to it.
        axis: Identifies the axis among those of the camera.
        position: The file's time 0 on the axis, in seconds.
    """

    result: Result
    axis: int
    position: float


class _Excerpt(NamedTuple):
    """The part of one event's footage that lies in one file, with times on the file's axis."""

    time_range: TimeRange
    file: _File
    note: tuple[float, str]
    is_padding: bool


@dataclass
class PlannedShot:
    """A continuous part of a recap, from one file. Times are seconds from the file's start.

    Attributes:
        result: The result that identifies the file.
        time_range: The range to show.
        camera: Name of the camera.
        is_continuation: Whether it follows the previous shot without a cut.
        is_padding: Whether it has only footage before or after an event.
        notes: (start time, text) of the description of each event in it.
        tracks: The boxes in it.
    """

    result: Result
    time_range: TimeRange
    camera: str
    is_continuation: bool
    is_padding: bool = True
    notes: list[tuple[float, str]] = field(default_factory=list)
    tracks: list[BoxTrack] = field(default_factory=list)

    @property
    def caption(self) -> Caption:
        """The text to draw."""
        files = [(0.0, self.result.path)]
        return Caption(self.camera, self.result.recording.clock, files, sorted(self.notes))

    @property
    def overlay(self) -> Overlay:
        """The boxes and text to draw."""
        return Overlay(self.tracks, self.caption)


type Scene = list[PlannedShot]
"""Shots that play without a cut."""


def plan_scenes(events_by_result: dict[Result, list[Event]], lead_seconds: float) -> list[Scene]:
    """Return scenes that show each event, and no frame twice.

    Args:
        events_by_result: The events to show, for each result of `load_results`.
        lead_seconds: Footage to show before and after each event.

    Returns:
        The scenes in wall-clock order, followed by those without a clock, camera by camera.
    """
    timelines, scenes = build_timelines(events_by_result), list[Scene]()
    camera_names = get_camera_names(timelines)
    for timeline in timelines:
        results = list(timeline.offsets)
        excerpts_by_axis = defaultdict[int, list[_Excerpt]](list)
        tracks_by_axis = defaultdict[int, list[BoxTrack]](list)
        for result, files in _locate_files(results).items():
            _, axis, position = files[0][1]
            for event in events_by_result[result]:
                excerpts_by_axis[axis] += _list_excerpts(event, files, lead_seconds)
                tracks_by_axis[axis] += [
                    track.shift_time(position)
                    for track in list_box_tracks(result, event, lead_seconds)
                ]
        for axis, excerpts in excerpts_by_axis.items():
            for shot in _plan_shots(excerpts, tracks_by_axis[axis], camera_names[results[0]]):
                if not shot.is_continuation:
                    scenes.append([])
                scenes[-1].append(shot)
    return sorted(scenes, key=_get_start_timestamp)


def _get_start_timestamp(scene: Scene) -> float:
    clock = scene[0].result.recording.clock
    return clock.start.timestamp() + scene[0].time_range.start if clock else math.inf


def _locate_files(results: list[Result]) -> dict[Result, list[tuple[TimeRange, _File]]]:
    """Return the file of each of one camera's `results`, then its adjacent files.

    Each comes with its range in the result's time. The offsets between adjacent files are exact,
    unlike wall-clock times from file names.
    """
    adjacent_results = find_adjacent_results(results)
    files, keys, first_keys = dict[object, _File](), dict[Result, object](), dict[object, object]()
    for axis, result in enumerate(results):
        recording = result.recording
        key = keys[result] = first_keys.setdefault(  # copies of a file have one key
            (recording.content_id or result, recording.start_time),
            (result.path, recording.content_id),
        )
        offsets: dict[object, float] = {key: 0.0}
        offsets |= {(file.path, file.content_id): file.offset for file in recording.adjacent_files}
        offsets |= {keys.get(other): offset for other, offset in adjacent_results[result].items()}
        anchors = (
            _File(result, files[other_key].axis, files[other_key].position - offset)
            for other_key, offset in offsets.items()
            if other_key in files
        )
        own_file = files[key] = next(anchors, _File(result, axis, 0.0))
        for file in recording.adjacent_files:
            if (file.path, file.content_id) not in files:
                files[file.path, file.content_id] = _create_substitute(own_file, file)
    return {
        result: [(TimeRange(0.0, _get_file_end(result)), files[keys[result]])]
        + [(f.time_range, files[f.path, f.content_id]) for f in result.recording.adjacent_files]
        for result in results
    }


def _create_substitute(neighbor: _File, file: AdjacentFile) -> _File:
    """Return `file`, which is adjacent to `neighbor`, with a result that can locate it."""
    result, clock = neighbor.result, neighbor.result.recording.clock
    recording = replace(
        result.recording,
        path=file.path,
        size_bytes=file.size_bytes,
        content_id=file.content_id,
        clock=clock._replace(start=clock.get_time(file.offset)) if clock else None,
        adjacent_files=(),
    )
    position = neighbor.position + file.offset
    return _File(replace(result, recording=recording, events=[]), neighbor.axis, position)


def _get_file_end(result: Result) -> float:
    """Return the duration of the file of `result` in seconds, or infinity if it is unknown."""
    if next_file := result.recording.next_file:
        return next_file.offset
    if result.alert:  # an alert does not say how long its clip is
        with suppress(InputError):
            index = find_scanned_source(result).index_packets(get_frame_rate(result))
            last_gop_size = index.frame_count - index.seek_points[:, 0].max(initial=0)
            return float(index.seek_times.max(initial=0) + last_gop_size * index.frame_duration)
    elif result.scan.time_range.end == math.inf:
        return max([result.known_duration, *(event.end for event in result.events)])
    return math.inf


def _select_ranges(event: Event, max_end: float) -> list[TimeRange]:
    """Return the parts of `event` to show: all of it, or its beginning, cause or peak, and end."""
    end = min(event.end, max_end)
    is_stationary = event.cue in STATIONARY_CUES or event.cue == "changed"
    ranges = [TimeRange(event.owner.passed_at, event.owner.passed_at + 1)] if event.owner else []
    if end - event.start <= (MAX_STATIONARY_SECONDS if is_stationary else MAX_EVENT_SECONDS + 1):
        return [*ranges, TimeRange(event.start, max(end, event.start + 0.1))]
    excerpt_starts = [event.start, event.peak - _EXCERPT_SECONDS / 2, end - _EXCERPT_SECONDS]
    if event.cue == "changed" and event.trajectory:
        first_time, last_time = event.trajectory[0][0], event.trajectory[-1][0]
        excerpt_starts += [first_time, last_time - _EXCERPT_SECONDS]
        if last_time - first_time <= MAX_STATIONARY_SECONDS:
            ranges.append(TimeRange(first_time, last_time))
    return ranges + [
        TimeRange(max(event.start, start), min(end, start + _EXCERPT_SECONDS))
        for start in excerpt_starts
    ]


def _list_excerpts(
    event: Event, files: list[tuple[TimeRange, _File]], lead_seconds: float
) -> Iterator[_Excerpt]:
    """Yield the footage of `event`. `files` gives each file's range in the event's time."""
    event_ranges = _select_ranges(event, max(file_range.end for file_range, _ in files))
    padded_ranges = merge_ranges(
        TimeRange(start - lead_seconds, end + lead_seconds) for start, end in event_ranges
    )
    for padded_range in padded_ranges:
        note, elapsed_seconds = event.reason, padded_range.start - event.start
        if elapsed_seconds > 0 and padded_range != padded_ranges[0]:
            note = f"{format_duration(elapsed_seconds)} later: {note}"
        for file_range, file in files:
            time_range = TimeRange(
                max(padded_range.start, file_range.start), min(padded_range.end, file_range.end)
            )
            if time_range.end - time_range.start > _MIN_SHOT_SECONDS:
                shift = file.position - file_range.start
                yield _Excerpt(
                    time_range.shift(shift),
                    file,
                    (padded_range.start + lead_seconds + shift, note),
                    all(time_range.get_overlap_seconds(other) <= 0 for other in event_ranges),
                )


def _plan_shots(excerpts: list[_Excerpt], tracks: list[BoxTrack], camera: str) -> list[PlannedShot]:
    """Merge the `excerpts` of one axis into shots, and give each the `tracks` that overlap it."""
    parts, end = list[tuple[TimeRange, _File]](), -math.inf
    for time_range, file, *_ in sorted(excerpts, key=lambda excerpt: excerpt.time_range):
        if time_range.end <= end + _MIN_SHOT_SECONDS:
            continue
        if parts and parts[-1][1] == file and time_range.start < end + _MAX_GAP_SECONDS:
            parts[-1] = TimeRange(parts[-1][0].start, time_range.end), file
        else:
            parts.append((TimeRange(max(end, time_range.start), time_range.end), file))
        end = time_range.end

    shots, positions = list[PlannedShot](), list[float]()
    starts, ends = list[float](), list[float]()
    for (start, end), file in parts:
        shot_count = math.ceil((end - start) / _MAX_SHOT_SECONDS)
        bounds = [start + index * (end - start) / shot_count for index in range(shot_count + 1)]
        for shot_start, shot_end in pairwise(bounds):
            time_range = TimeRange(max(0.0, shot_start - file.position), shot_end - file.position)
            is_continuation = bool(ends) and shot_start < ends[-1] + _MAX_GAP_SECONDS
            shots.append(PlannedShot(file.result, time_range, camera, is_continuation))
            positions.append(file.position)
            starts.append(shot_start)
            ends.append(shot_end)

    def find_shots(start: float, end: float) -> range:
        return range(bisect_right(ends, start + 1e-6), bisect_left(starts, end - 1e-6))

    for time_range, _, (note_time, note), is_padding in excerpts:
        for index in find_shots(*time_range):
            shots[index].notes.append((note_time - positions[index], note))
            shots[index].is_padding &= is_padding
    for track in tracks:
        for index in find_shots(*track.visible_range):
            shots[index].tracks.append(track.shift_time(-positions[index]))
    return shots
