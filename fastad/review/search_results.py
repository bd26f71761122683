"""Conversion of a search's matches to results, for the report, the clips and the recap."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastad.core.events import Event, assign_label
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import AdjacentFile, Recording
from fastad.core.result import Result
from fastad.core.trajectories import interpolate_trajectory
from fastad.errors import DatabaseError
from fastad.query.matches import ChangeMatch, LiveClip, Match, SearchResult, to_display_path
from fastad.review.change_events import (
    MAX_EVENT_SECONDS,
    create_change_events,
    render_change_pictures,
)
from fastad.review.search_info import SearchInfo
from fastad.sources.video_file import VideoFile
from fastad.store.cameras import read_cameras
from fastad.store.database import open_index
from fastad.store.recordings import read_stored_result
from fastad.store.thumbnails import read_thumbnail, read_view_thumbnail
from fastad.store.trajectory_codec import decode_trajectory
from fastad.utils.files import DATABASE_NAME
from fastad.utils.timecodes import CLIP_PADDING_SECONDS

_MIN_EVENT_SECONDS = 0.2  # so that an event has a frame

type _FileKey = tuple[int, LiveClip | None]  # a row of `recordings`, and its clip if it is live


def convert_matches(matches: Iterable[Match]) -> list[Result]:
    """Return a result for each recording of `matches`, with its matches as its events.

    Raises:
        DatabaseError: The index cannot be read, or no longer has a match's recording.
    """
    groups, results = defaultdict[str, list[Match]](list), []
    for match in matches:
        groups[match.origin.directory].append(match)
    for directory, directory_matches in groups.items():
        with open_index(directory) as connection:
            read = partial(read_result, connection, directory)
            names = {camera.public_id: camera.name for camera in read_cameras(connection)}
            for (recording_id, clip), events in _create_events(directory_matches, read).items():
                result = read(recording_id, max(e.end for e in events) + CLIP_PADDING_SECONDS)
                result = convert_to_clip(result, clip) if clip else result
                if (camera := result.camera) and camera.id in names:
                    result = replace(result, camera=replace(camera, name=names[camera.id]))
                results.append(replace(result, events=sorted(events, key=lambda e: e.start)))
    return results


def to_search_result(inputs: object) -> SearchResult | None:
    """Return `inputs` as a search's result, or None unless they are one or only matches."""
    if isinstance(inputs, SearchResult):
        return inputs
    items: list[Any] = list(inputs) if isinstance(inputs, Collection) else [inputs]
    if not (items and all(isinstance(item, Match) for item in items)):
        return None
    note = "This is a selection; the notes of its search say what was never scanned."
    directory = items[0].origin.directory
    return SearchResult(items, len(items), "Selected matches", [note], {}, directory, [], [])


def convert_search_result(search_result: SearchResult) -> list[Result]:
    """Return `convert_matches`, and an empty result for each searched camera that has no match."""
    results, directory = convert_matches(search_result), search_result.directory
    matched_ids = {result.camera.id for result in results if result.camera}
    with open_index(directory) as connection:
        for camera_id in search_result.camera_ids:
            for recording_id, public_id in connection.execute(
                "SELECT recordings.id, cameras.public_id FROM recordings "
                "JOIN cameras ON cameras.id = camera_id WHERE camera_id = ? AND duration > 0 "
                "ORDER BY start_time DESC LIMIT 1",
                (camera_id,),
            ):
                if public_id not in matched_ids:
                    results.append(read_result(connection, directory, recording_id))
    return results


def describe_search(search_result: SearchResult) -> SearchInfo:
    """Return what the report of `search_result` shows besides its matches."""
    description = search_result.description
    if len(search_result) < search_result.match_count:
        description += f": the top {len(search_result):,} of {search_result.match_count:,}"
    changes = {m.change_id: m for m in search_result if isinstance(m, ChangeMatch)}
    read_thumbnails = partial(_read_thumbnails, search_result.directory, changes)
    notes, polygons = search_result.notes, search_result.polygons
    ranks = {match.id: match.rank for match in search_result if match.rank}
    verdict_paths = [search_result.directory]
    return SearchInfo(description, notes, polygons, read_thumbnails, verdict_paths, ranks)


def read_result(
    connection: sqlite3.Connection, directory: str, recording_id: int, end: float = 0.0
) -> Result:
    """Return the row `recording_id` with no events, and its adjacent files until `end` seconds."""
    result = _read_empty_result(connection, directory, recording_id)
    files, visited_ids = list(result.recording.adjacent_files), {recording_id}
    while files and 0 < files[-1].offset < files[-1].time_range.end < end:
        last_file = files[-1]
        row = _find_recording(connection, last_file)
        if not row or row[0] in visited_ids:
            break
        visited_ids.add(row[0])
        files += [
            file._replace(offset=round(last_file.offset + file.offset, 6))
            for file in _read_empty_result(connection, directory, row[0]).recording.adjacent_files
            if file.offset > 0
        ]
    return replace(result, recording=replace(result.recording, adjacent_files=tuple(files)))


def _read_empty_result(connection: sqlite3.Connection, directory: str, row_id: int) -> Result:
    """Return a stored result with no events, and with the paths at which its files are now."""
    if not (result := read_stored_result(connection, row_id)):
        raise DatabaseError(f"{directory} has changed since the search; search again")
    working_directory = os.getcwd()
    files = [
        file._replace(path=to_display_path(file_row[1], working_directory))
        if (file_row := _find_recording(connection, file))
        else file
        for file in result.recording.adjacent_files
    ]
    path = to_display_path(os.fsencode(result.path), working_directory)
    return replace(
        result,
        recording=replace(result.recording, path=path, adjacent_files=tuple(files)),
        events=[],
        near_misses=[],
        objects=[],
        continued_until=0.0,
        results_path=os.path.join(directory, DATABASE_NAME),
    )


def _find_recording(connection: sqlite3.Connection, file: AdjacentFile) -> tuple[int, bytes] | None:
    """Return the row ID and the path of `file`, preferring a copy that has its name."""
    rows = connection.execute(
        "SELECT id, path FROM recordings WHERE public_id = ?", (file.content_id,)
    )
    name = os.fsencode(os.path.basename(file.path))
    return max(rows, key=lambda row: os.path.basename(row[1]) == name, default=None)


def _create_events(
    matches: Iterable[Match], read: Callable[[int, float], Result]
) -> dict[_FileKey, list[Event]]:
    """Return the events of `matches` by file. `read` is a partial `read_result`."""
    events, read = defaultdict[_FileKey, list[Event]](list), lru_cache(read)
    for match in matches:
        if isinstance(match, ChangeMatch):
            result = read(match.before.recording_id, match.before.offset + MAX_EVENT_SECONDS)
            for recording_id, event in create_change_events(match, result):
                events[recording_id, None].append(event)
        else:
            recording_id = match.origin.recording_id
            event = _create_event(match, read(recording_id, 0.0))
            events[recording_id, match.origin.clip].append(event)
    return events


def convert_to_clip(result: Result, clip: LiveClip) -> Result:
    """Return the result of a live recording with `clip` as its file."""
    video, clock = VideoFile(clip.path), result.recording.clock
    recording = Recording(
        clip.path,
        video.content_id,
        clock and clock._replace(start=clock.get_time(clip.offset)),
        size_bytes=video.size_bytes,
        content_id=video.content_id,
    )
    frame_count = round(clip.duration * result.frame_count / result.duration)
    frames = ScoreSummary(frame_count, clip.duration, np.zeros((0, 2)), np.zeros((0, 6)))
    return replace(result, recording=recording, frames=frames)


def _create_event(match: Match, result: Result) -> Event:
    assert result.camera
    assert result.camera.frame_size
    origin, end = match.origin, max(match.end, match.start + _MIN_EVENT_SECONDS)
    points = decode_trajectory(origin.trajectory, origin.track_start, result.camera.frame_size)
    times = points[(match.start < points[:, 0]) & (points[:, 0] < end), 0]
    points = interpolate_trajectory(points, np.union1d(times, [match.start, match.peak, end]))
    frame_rate = result.frame_count / max(result.duration, _MIN_EVENT_SECONDS)
    reason = "moving object"
    if match.rank:
        reason = f"rank {match.rank}, similarity {match.similarity:.3f}"
    event = Event(
        start=match.start,
        end=end,
        peak=match.peak,
        first_frame=round(match.start * frame_rate),
        last_frame=round(end * frame_rate),
        peak_frame=round(match.peak * frame_rate),
        score=match.score,
        box=match.box,
        reason=reason,
        cue="track",
        stream=result.recording.stream,
        id=match.id,
        time=match.time,
        objects=(match.id,),
        trajectory=tuple((time, match.score, *map(round, box)) for time, *box in points.tolist()),
    )
    return assign_label(event, match.label)


def _read_thumbnails(
    directory: str, changes: dict[str, ChangeMatch], result: Result, event: Event | None
) -> Sequence[bytes]:
    with open_index(directory) as connection:
        if event and event.id and changes and result.camera and result.camera.frame_size:
            match = changes[event.id.removesuffix("-before").removesuffix("-after")]
            before, after = render_change_pictures(connection, match, result.camera.frame_size)
            return {"before_change": [before], "after_change": [after]}.get(
                event.cue, [before, after]
            )
        if event:
            image = read_thumbnail(connection, event.id or "")
        else:
            image = read_view_thumbnail(connection, (result.camera and result.camera.id) or "")
    return [image] if image else []
