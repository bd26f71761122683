"""The video that shows an event or a track: an archive's recording, or a live camera's clip."""

import os
import sqlite3
from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fastapi import HTTPException

from fastad.core.events import Event, shift_event
from fastad.core.result import AlertInfo, Result
from fastad.core.trajectories import interpolate_trajectory
from fastad.errors import InputError
from fastad.query.matches import LiveClip, Match, MatchOrigin
from fastad.review.search_results import convert_matches, convert_to_clip, read_result
from fastad.store.clips import ClipRow, find_event_file, iterate_clips_at, read_event_clip
from fastad.store.inbox import InboxEvent, find_inbox_event
from fastad.store.recordings import read_stored_result
from fastad.utils.timecodes import CLIP_PADDING_SECONDS
from fastad.video.clip_metadata import is_fastad_clip

_END_MARGIN_SECONDS = 0.5  # a clip's file can be a little shorter than its row says


class Footage(NamedTuple):
    """Where an event can be seen.

    Attributes:
        result: Its recording, with no other event.
        is_live: Whether that recording has no file.
        clip: If so, the clip that shows the event, if there is one.
    """

    result: Result
    is_live: bool
    clip: LiveClip | None

    @property
    def event(self) -> Event:
        """The event, in the time of `result`."""
        return self.result.events[0]

    @property
    def content_key(self) -> object:
        """What a picture or a video of it depends on."""
        event, recording = self.event, self.result.recording
        clip_key = self.clip and (self.clip.offset, self.clip.duration)
        return recording.id, recording.start_time, clip_key, event.id, event

    def resolve_result(self) -> Result:
        """Return a result whose files, when they are opened, are checked to be the indexed ones.

        Raises:
            InputError: There is no such file.
        """
        result, clip, recording = self.result, self.clip, self.result.recording
        if not self.is_live:
            content_ids = [recording.content_id, *(f.content_id for f in recording.adjacent_files)]
            if result.alert or not all(content_ids):
                raise InputError(result.path, "the input was not a file, so it cannot be shown")
            return result
        if not (clip and is_fastad_clip(clip.path)):
            raise InputError(str(self.event.id), "its clip was not saved, or has been deleted")
        assert result.camera
        assert recording.start_time
        # With it, a recap shows once what the clips of simultaneous events share.
        alert = AlertInfo(
            result.camera.name or "",
            True,
            None,
            recording.start_time.timestamp() + clip.offset,
            None,
        )
        events = [shift_event(self.event, -clip.offset)]
        return replace(convert_to_clip(result, clip), events=events, alert=alert)


def get_event(connection: sqlite3.Connection, event_id: str) -> InboxEvent:
    """Return the event `event_id`, or raise HTTPException."""
    if event := find_inbox_event(connection, event_id):
        return event
    raise HTTPException(HTTPStatus.NOT_FOUND, f"there is no event {event_id!r}")


def load_event_footage(connection: sqlite3.Connection, directory: Path, row: InboxEvent) -> Footage:
    """Return the footage of the event `row` of the index in `directory`, or raise InputError."""
    stored_result = read_stored_result(connection, row.recording_id)
    events = [e for e in stored_result.events if e.id == row.event_id] if stored_result else []
    if not events:
        raise InputError(row.event_id, "the index does not say where its video is")
    result = read_result(
        connection, os.fspath(directory), row.recording_id, row.end + CLIP_PADDING_SECONDS
    )
    clips = filter(None, [read_event_clip(connection, row.event_id)])
    return _find_footage(directory, replace(result, events=events[:1]), bool(row.is_live), clips)


def load_track_footage(
    connection: sqlite3.Connection, directory: Path, track_id: str, peak_offset: float | None
) -> Footage:
    """Return the footage of `track_id` in the index in `directory`, or raise HTTPException.

    `peak_offset` replaces its peak, in seconds from its start.
    """
    query = (
        "SELECT tracks.camera_id, is_live, time, recording_id, trajectory, start, end, peak, "
        "score FROM tracks JOIN recordings ON recordings.id = recording_id "
        "WHERE tracks.public_id = ?1"
    )
    # Tracks are not indexed by ID, but their thumbnails are.
    condition = " AND recording_id IN (SELECT recording_id FROM thumbnails WHERE public_id = ?1)"
    row = (
        connection.execute(query + condition, (track_id,)).fetchone()
        or connection.execute(query, (track_id,)).fetchone()
    )
    if not row:
        raise HTTPException(HTTPStatus.NOT_FOUND, f"there is no track {track_id!r}")
    camera_id, is_live, time, recording_id, trajectory, start, end, peak, score = row
    peak = peak if peak_offset is None else min(start + peak_offset, end)
    origin = MatchOrigin(os.fspath(directory), recording_id, start, trajectory)
    match = Match(track_id, "", "", start, end, peak, None, (0, 0, 0, 0), score, None, origin)
    (result,) = convert_matches([match])
    result = replace(result, events=[_move_peak(result.events[0], peak)])
    clip_rows = chain.from_iterable(
        iterate_clips_at(connection, camera_id, time + moment - start, end - moment)
        for moment in ((peak, start) if is_live else ())
    )
    return _find_footage(directory, result, bool(is_live), clip_rows)


def _find_footage(
    directory: Path, result: Result, is_live: bool, clips: Iterable[ClipRow]
) -> Footage:
    """Return the event of `result`, cut to the first of `clips` whose file exists, if any."""
    (event,), start_time = result.events, result.recording.start_time
    for row in clips:
        if start_time and (path := find_event_file(directory, row.event_id, row.path)):
            offset = round(row.start_time - start_time.timestamp(), 3)
            clip = LiveClip(path, offset, row.end_time - row.start_time)
            last_time = offset + max(0.0, clip.duration - _END_MARGIN_SECONDS)
            start, peak = (min(max(time, offset), last_time) for time in (event.start, event.peak))
            event = replace(
                event, start=start, end=max(peak, min(event.end, offset + clip.duration))
            )
            event = event if peak == event.peak else _move_peak(event, peak)
            return Footage(replace(result, events=[event]), is_live, clip)
    return Footage(result, is_live, None)


def _move_peak(event: Event, peak: float) -> Event:
    """Return `event` with `peak`, and with its object's box at that time."""
    if not event.trajectory:
        return replace(event, peak=peak)
    rows = interpolate_trajectory(np.array(event.trajectory), np.array([peak]))
    x, y, width, height = map(round, rows[0, 2:].tolist())
    return replace(event, peak=peak, box=(x, y, width, height))
