"""Detection of consecutive video files, from their timestamps and boundary frames."""

import math
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from operator import ne
from typing import NamedTuple

import numpy as np

from fastad.catalog.probing import StreamBoundaries, VideoHeader, measure_difference
from fastad.catalog.start_times import StartTime
from fastad.catalog.view_clustering import MIN_VIEW_SIMILARITY
from fastad.core.cameras import CameraFile, CameraKey
from fastad.methods.cues.background import compute_frame_descriptors
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment
from fastad.utils.text import get_natural_sort_key
from fastad_ext.grid import compute_similarity

# File names and creation times have 1 s resolution, so consecutive files can be 1 s apart.
_MAX_ROUNDING_SECONDS = 1.05
_MAX_GAP_SECONDS = 2.0  # up to this gap, matching frames can still show that files are consecutive
# Of a file's duration. A smaller overlap may be drift, and a larger one the times of an export.
_MIN_OVERLAP_FRACTION, _MAX_OVERLAP_FRACTION = 0.01, 0.9
_MAX_TIMESTAMP_GAP_SECONDS = 0.5
_MAX_RESET_ORIGIN_SECONDS = 2.0  # muxers start each file's timestamps below this
_STATIC_DIFFERENCE = 100  # `measure_difference` at a file boundary with no motion
_MAX_FLAT_DIFFERENCE = 4  # mean gray levels between frames of a view that has no edges
_MAX_OPEN_RECORDINGS = 128  # the number of cameras whose files may be interleaved
_MAX_FRAME_CANDIDATES = 4


@dataclass(eq=False)
class ProbedStream:
    """One video stream of one input, with its header.

    Attributes:
        source: The source that reads the stream.
        header: The container's metadata.
        start: The time of the file's first frame.
        file: Its camera, by its path. `link_streams` adds its frame size and view.
    """

    source: Source
    header: VideoHeader
    start: StartTime
    file: CameraFile

    @cached_property
    def start_time(self) -> float | None:
        """The estimate of `start` as Unix time, as it is before files are joined."""
        return self.start.estimate.timestamp() if self.start.estimate else None

    @cached_property
    def path(self) -> str:
        """The input's absolute path."""
        return os.path.abspath(self.source.name)

    @cached_property
    def name_pattern(self) -> str:
        """The path with its numbers masked, which the files of a numbered series share."""
        return re.sub(r"\d+", "0", self.path)

    def get_sort_key(self) -> tuple[object, ...]:
        """Return a key that sorts a recording's files in time order."""
        path_key = get_natural_sort_key(self.path)
        if self.start_time is not None:
            return 0, self.start_time, path_key
        if self.header.creation_time is not None:
            return 1, self.header.creation_time, path_key
        first_timestamp = self.header.first_timestamp or 0
        return 2, first_timestamp * (first_timestamp > _MAX_RESET_ORIGIN_SECONDS), path_key


class _TimeRelation(Enum):
    CONSECUTIVE = auto()
    DISCONTINUOUS = auto()
    UNKNOWN = auto()


class _OpenRecording(NamedTuple):
    """A recording that a later file may continue, and its last file so far."""

    segments: list[FileSegment]
    stream: ProbedStream
    boundaries: StreamBoundaries
    edge_descriptor: np.ndarray  # of the last frame


def find_expected_durations(streams: list[ProbedStream]) -> dict[ProbedStream, float]:
    """Return the header duration, in seconds, of each of `streams` that has a successor.

    A successor is a stream whose `start_time` matches this stream's `start_time` plus its duration.
    """
    start_times = sorted(stream.start_time for stream in streams if stream.start_time is not None)
    durations = {}
    for stream in streams:
        if stream.start_time is not None and (duration := stream.header.duration):
            end = stream.start_time + duration
            index = bisect_right(start_times, max(stream.start_time, end - _MAX_ROUNDING_SECONDS))
            if index < len(start_times) and start_times[index] <= end + _MAX_ROUNDING_SECONDS:
                durations[stream] = duration
    return durations


def link_streams(
    streams: Sequence[ProbedStream],
    stream_boundaries: Iterable[StreamBoundaries | None],
    read_exact_boundaries: Callable[[ProbedStream], StreamBoundaries | None],
) -> list[list[FileSegment]]:
    """Group consecutive streams into recordings, and return the segments of each.

    Args:
        streams: The streams, ordered by `ProbedStream.get_sort_key`.
        stream_boundaries: The boundaries of each, or None if it is unreadable. Only the most recent
            ones stay in memory.
        read_exact_boundaries: Decodes the last frames of a stream whose tail was only estimated.
    """
    recordings, open_recordings = list[list[FileSegment]](), list[_OpenRecording]()
    streams_by_key = defaultdict[CameraKey, list[ProbedStream]](list)
    for stream in streams:
        streams_by_key[stream.file.key].append(stream)

    def can_continue(first: ProbedStream, second: ProbedStream) -> bool:
        """Allow other names only where one series ends and the next begins, as after renaming."""
        first_key, second_key = first.file.key, second.file.key
        return first_key == second_key or (
            first is streams_by_key[first_key][-1]
            and second is streams_by_key[second_key][0]
            and (first.start_time is None or first.start_time != second.start_time)
            and first_key.channels == second_key.channels
        )

    def find_previous(
        stream: ProbedStream, boundaries: StreamBoundaries, edge_descriptor: np.ndarray
    ) -> _OpenRecording | None:
        candidates = _filter_by_view(open_recordings, stream, boundaries, edge_descriptor)
        stream.file.view = candidates[0].stream.file.view if candidates else stream.path
        candidates = [other for other in candidates if can_continue(other.stream, stream)]
        return _choose_previous(candidates, stream, boundaries)

    for stream, boundaries in zip(streams, stream_boundaries, strict=True):
        if boundaries is None:
            recordings.append([FileSegment(stream.source)])
            continue
        first_descriptor, last_descriptor = compute_frame_descriptors(boundaries.thumbnails)[0]
        stream.file.frame_size = tuple(boundaries.frame_sizes[0])
        previous = find_previous(stream, boundaries, first_descriptor)
        if previous is None:  # the view may have changed within the preceding file
            open_recordings = [
                _refine_tail(recording, stream, boundaries, read_exact_boundaries)
                for recording in open_recordings
            ]
            previous = find_previous(stream, boundaries, first_descriptor)
        if previous:
            open_recordings = [other for other in open_recordings if other is not previous]
            segments, duration = previous.segments, _get_duration(previous, stream)
            segments[-1] = segments[-1]._replace(duration=duration)
            offset = segments[-1].time_range.end
        else:
            recordings.append(segments := [])
            offset = 0.0
        segments.append(
            FileSegment(stream.source, offset, boundaries.duration, boundaries.frame_count)
        )
        open_recordings.insert(0, _OpenRecording(segments, stream, boundaries, last_descriptor))
        del open_recordings[_MAX_OPEN_RECORDINGS:]
    return recordings


def _refine_tail(
    recording: _OpenRecording,
    stream: ProbedStream,
    boundaries: StreamBoundaries,
    read_exact_boundaries: Callable[[ProbedStream], StreamBoundaries | None],
) -> _OpenRecording:
    """Return `recording` with its exact last frame, if by their times `stream` follows it."""
    if (
        recording.boundaries.is_tail_estimated
        and _compare_times(recording, stream, boundaries.duration) is _TimeRelation.CONSECUTIVE
        and (exact_boundaries := read_exact_boundaries(recording.stream))
    ):
        return recording._replace(
            boundaries=exact_boundaries,
            edge_descriptor=compute_frame_descriptors(exact_boundaries.thumbnails)[0][1],
        )
    return recording


def _filter_by_view(
    recordings: list[_OpenRecording],
    stream: ProbedStream,
    boundaries: StreamBoundaries,
    edge_descriptor: np.ndarray,
) -> list[_OpenRecording]:
    """Return the `recordings` whose last frame shows the same view as `stream`'s first."""
    recordings = [
        recording
        for recording in recordings
        if recording.boundaries.frame_sizes[1] == boundaries.frame_sizes[0]
        and recording.stream.source.stream_index == stream.source.stream_index
    ]
    if not recordings:
        return []
    last_descriptors = np.array([recording.edge_descriptor for recording in recordings])
    similarities = compute_similarity(edge_descriptor[None], last_descriptors)[0]
    last_thumbnails = [recording.boundaries.thumbnails[1] for recording in recordings]
    last_frames = np.array(last_thumbnails, np.int16)
    differences = np.abs(last_frames - boundaries.thumbnails[0]).mean(axis=(1, 2))
    is_same_view = (similarities >= MIN_VIEW_SIMILARITY) | (differences < _MAX_FLAT_DIFFERENCE)
    return [recordings[index] for index in np.flatnonzero(is_same_view)]


def _choose_previous(
    candidates: list[_OpenRecording], stream: ProbedStream, boundaries: StreamBoundaries
) -> _OpenRecording | None:
    """Return the candidate that `stream` continues, if any.

    `candidates` show the same view as `stream`, and are ordered most recent first.
    """

    def has_matching_frames(candidate: _OpenRecording) -> bool:
        difference = measure_difference(
            candidate.boundaries.thumbnails[1], boundaries.thumbnails[0]
        )
        return difference <= get_tolerance(candidate) + _STATIC_DIFFERENCE

    def get_tolerance(candidate: _OpenRecording) -> float:
        """Combine both tolerances, assuming similar motion on both sides of the boundary."""
        lower, higher = sorted([candidate.boundaries.tolerances[1], boundaries.tolerances[0]])
        return max(math.sqrt(lower * higher), higher / 2)

    def get_name_distance(candidate: _OpenRecording) -> int:
        first, second = candidate.stream.path, stream.path
        return sum(map(ne, first, second, strict=False)) + abs(len(first) - len(second))

    relations = [
        (candidate, _compare_times(candidate, stream, boundaries.duration))
        for candidate in candidates
    ]
    if consecutive := [
        candidate for candidate, relation in relations if relation is _TimeRelation.CONSECUTIVE
    ]:
        return min(
            consecutive,
            key=lambda candidate: (
                candidate.stream.file.key != stream.file.key,
                not has_matching_frames(candidate),
                get_name_distance(candidate),
            ),
        )
    for index, (candidate, relation) in enumerate(relations[:_MAX_FRAME_CANDIDATES]):
        # Any two frames of a static scene match, so the file names must then form a series.
        is_next_in_series = index == 0 and (
            candidate.stream.name_pattern == stream.name_pattern
            or get_name_distance(candidate) == 1
        )
        is_match_reliable = is_next_in_series or get_tolerance(candidate) > _STATIC_DIFFERENCE
        if (
            relation is _TimeRelation.UNKNOWN
            and is_match_reliable
            and has_matching_frames(candidate)
        ):
            return candidate
    return None


def _compare_times(
    previous: _OpenRecording, stream: ProbedStream, duration: float
) -> _TimeRelation:
    """Use the first clock that advances between the files: names, timestamps, creation times."""
    previous_stream, previous_duration = previous.stream, previous.boundaries.duration
    if previous.boundaries.is_rate_assumed:
        return _TimeRelation.UNKNOWN
    gaps = []  # (gap, tolerance of its clock), in seconds
    if elapsed := _get_elapsed_seconds(stream.start_time, previous_stream.start_time):
        gap = elapsed - previous_duration
        min_overlap = max(
            _MAX_GAP_SECONDS, stream.start.resolution, _MIN_OVERLAP_FRACTION * previous_duration
        )
        if min_overlap < -gap < _MAX_OVERLAP_FRACTION * previous_duration:
            return _TimeRelation.DISCONTINUOUS
        # If names have no seconds, a gap of less than a minute is left to the other evidence.
        if not _MAX_ROUNDING_SECONDS < abs(gap) < stream.start.resolution:
            gaps.append((gap, _MAX_ROUNDING_SECONDS))
    elapsed = _get_elapsed_seconds(
        stream.header.first_timestamp, previous_stream.header.first_timestamp
    )
    if elapsed and elapsed > previous.boundaries.last_frame_time:
        gaps.append((elapsed - previous_duration, _MAX_TIMESTAMP_GAP_SECONDS))
    if elapsed := _get_elapsed_seconds(
        stream.header.creation_time, previous_stream.header.creation_time
    ):
        # Some recorders set the creation time when they close the file.
        gap = min(elapsed - previous_duration, elapsed - duration, key=abs)
        gaps.append((gap, _MAX_ROUNDING_SECONDS))
    for gap, tolerance in gaps[:1]:
        if abs(gap) <= tolerance:
            return _TimeRelation.CONSECUTIVE
        if gap > _MAX_GAP_SECONDS:
            return _TimeRelation.DISCONTINUOUS
    return _TimeRelation.UNKNOWN


def _get_duration(previous: _OpenRecording, stream: ProbedStream) -> float:
    """Return `previous`'s duration: exact, even at a variable rate, if timestamps continue."""
    boundaries = previous.boundaries
    elapsed = round(
        _get_elapsed_seconds(stream.header.first_timestamp, previous.stream.header.first_timestamp),
        9,
    )
    is_exact = boundaries.last_frame_time + 1e-4 < elapsed <= boundaries.duration + _MAX_GAP_SECONDS
    return elapsed if is_exact else boundaries.duration


def _get_elapsed_seconds(later: float | None, earlier: float | None) -> float:
    return 0.0 if later is None or earlier is None else later - earlier
