"""The images of stored tracks, decoded from their footage."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched, compress
from typing import NamedTuple

import numpy as np

from fastad.core.trajectories import interpolate_trajectory
from fastad.embedding.crop_selection import select_crop_points
from fastad.errors import DatabaseError, InputError
from fastad.recognition.crops import Crop, read_crop_images
from fastad.review.result_sources import find_file_segments, get_frame_rate, get_readable_range
from fastad.review.search_results import read_result
from fastad.sources.base import Source
from fastad.sources.concatenated import ConcatenatedSource
from fastad.store.trajectory_codec import decode_trajectory
from fastad.utils.timecodes import TimeRange
from fastad.utils.worker_pool import raise_if_cancelled
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex

_TRACKS_PER_TASK = 16
_MIN_UNUSUAL_SCORE = 2.0


class StoredTrack(NamedTuple):
    """A row of `tracks`. `peak_point` is its (time, x, y, width, height) at its peak."""

    row_id: int
    recording_id: int
    id: str
    start: float
    end: float
    score: float
    trajectory: bytes
    peak_point: Sequence[float]


class TrackImages(NamedTuple):
    """The RGB `images` of `track`, if any are readable."""

    track: StoredTrack
    images: list[np.ndarray]


class TrackedRecording(NamedTuple):
    """A recording that is readable until `end` seconds, and all the tracks that start in it."""

    source: Source
    frame_rate: FrameRate
    frame_size: tuple[int, int]
    packet_index: PacketIndex
    end: float
    trajectories: dict[int, np.ndarray]  # by row ID
    time_ranges: np.ndarray  # of the trajectories, with shape (tracks, 2)


type ReadTask = tuple[TrackedRecording | None, Sequence[StoredTrack]]


def plan_read_tasks(
    connection: sqlite3.Connection, directory: str, recording_id: int, row_ids: set[int]
) -> Iterator[ReadTask]:
    """Yield the tracks `row_ids` of the row `recording_id`, in groups that are close in time.

    The groups, and the tracks in each, are by descending score.
    """
    all_tracks = [
        StoredTrack._make((*row[:7], row[7:]))
        for row in connection.execute(
            "SELECT id, recording_id, public_id, start, end, score, trajectory, "
            "peak, x, y, width, height FROM tracks WHERE recording_id = ? ORDER BY start",
            (recording_id,),
        )
    ]
    if not (tracks := [track for track in all_tracks if track.row_id in row_ids]):
        return
    footage = None
    with suppress(InputError, DatabaseError):
        end = max(track.end for track in tracks)
        footage = _open_footage(connection, directory, all_tracks, end)
    groups = [
        sorted(group, key=lambda track: -track.score)
        for group in batched(tracks, _TRACKS_PER_TASK, strict=False)
    ]
    for group in sorted(groups, key=lambda group: -group[0].score):
        yield footage, group


def _open_footage(
    connection: sqlite3.Connection, directory: str, tracks: list[StoredTrack], end: float
) -> TrackedRecording | None:
    query, recording_id = (
        "SELECT 1 FROM recordings WHERE id = ? AND is_live",
        tracks[0].recording_id,
    )
    if connection.execute(query, (recording_id,)).fetchone():
        return None
    result = read_result(connection, directory, recording_id, end)
    assert result.camera
    assert result.camera.frame_size
    segments, _ = find_file_segments(result, TimeRange(0, end))
    source = ConcatenatedSource(segments) if len(segments) > 1 else segments[0].source
    frame_rate, frame_size = get_frame_rate(result), result.camera.frame_size
    return TrackedRecording(
        source,
        frame_rate,
        frame_size,
        source.index_packets(frame_rate, end + 1),
        min(segments[-1].time_range.end, get_readable_range(result).end),
        {t.row_id: decode_trajectory(t.trajectory, t.start, frame_size) for t in tracks},
        np.array([(track.start, track.end) for track in tracks]),
    )


def read_track_images(task: ReadTask) -> list[TrackImages]:
    """Decode the crops of the tracks of `task`. Unreadable ones are omitted."""
    footage, tracks = task
    if footage is None:
        return [TrackImages(track, []) for track in tracks]
    crops = [_select_crops(footage, track) for track in tracks]
    images = dict[Crop, np.ndarray]()
    all_crops = [crop for track_crops in crops for crop in track_crops]
    with suppress(InputError):
        for crop, image in read_crop_images(
            footage.source, footage.frame_rate, all_crops, footage.packet_index
        ):
            raise_if_cancelled()
            images[crop] = image
    return [
        TrackImages(track, [images[crop] for crop in track_crops if crop in images])
        for track, track_crops in zip(tracks, crops, strict=True)
    ]


def _select_crops(footage: TrackedRecording, track: StoredTrack) -> list[Crop]:
    trajectory = footage.trajectories[track.row_id]
    if track.end > footage.end:
        times = np.unique(trajectory[:, 0].clip(max=max(track.start, footage.end)))
        trajectory = interpolate_trajectory(trajectory, times)
    starts, ends = footage.time_ranges.T
    is_concurrent = (starts < track.end) & (ends > track.start)
    others = [
        footage.trajectories[row_id]
        for row_id in compress(footage.trajectories, is_concurrent.tolist())
        if row_id != track.row_id
    ]
    has_peak = track.score > _MIN_UNUSUAL_SCORE and track.peak_point[0] < footage.end
    peak_point = track.peak_point if has_peak else None
    points = select_crop_points(trajectory, others, footage.frame_size, peak_point)
    return [Crop(track.row_id, time, box) for time, *box in points.tolist()]
