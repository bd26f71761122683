"""The records of live cameras, which are written again and again as they grow."""

import json
import os
import sqlite3
from compression import zstd
from dataclasses import dataclass, field
from typing import NamedTuple

from fastad.core.events import Event
from fastad.core.result import Result
from fastad.store.coverage import ScanMode, add_coverage, add_scan_mode, remove_coverage
from fastad.store.embeddings import add_embedding, read_embeddings
from fastad.store.silenced_events import apply_verdicts_to_events
from fastad.store.writer import IndexWriter, ScoredTrack, to_clock_columns
from fastad.utils.time_ranges import merge_ranges, subtract_ranges
from fastad.utils.timecodes import TimeRange


class EventClip(NamedTuple):
    """The absolute paths of an event's clip and snapshot, and the time range of that clip."""

    event_id: str
    path: str
    snapshot_path: str | None
    time_range: TimeRange


@dataclass
class LiveUpdate:
    """What is new in one live recording. Times are in seconds from its start.

    It does not depend on earlier updates, so losing one only leaves a gap in the coverage.

    Attributes:
        result: The recording so far, with an ID, a clock and a camera.
        scan_mode: What its scan is able to see.
        tracks: New or extended tracks, each complete so far.
        removed_track_ids: Earlier tracks that are now part of another, or are no object.
        events: Those of the result's events that are new or have changed.
        open_event_ids: The events that have not ended.
        clips: The clips of those events.
        scanned_ranges: The ranges whose tracks are all in this or earlier updates.
        frozen_ranges: Ranges that were found to be frozen, and so count as not scanned.
    """

    result: Result
    scan_mode: ScanMode
    tracks: list[ScoredTrack] = field(default_factory=list)
    removed_track_ids: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    open_event_ids: set[str] = field(default_factory=set)
    clips: list[EventClip] = field(default_factory=list)
    scanned_ranges: list[TimeRange] = field(default_factory=list)
    frozen_ranges: list[TimeRange] = field(default_factory=list)


def write_live_update(connection: sqlite3.Connection, update: LiveUpdate) -> int:
    """Apply `update` within a transaction, and return its row ID in `recordings`."""
    writer, result, clock = IndexWriter(connection), update.result, update.result.recording.clock
    assert result.camera
    assert clock
    camera_id, start_time = writer.add_camera(result.camera), clock.start.timestamp()
    scan_mode_id = add_scan_mode(connection, update.scan_mode)
    recording_id, stored_ranges = connection.execute(
        "SELECT id, scanned_ranges FROM recordings WHERE public_id = ?", (result.recording.id,)
    ).fetchone() or (_insert_recording(writer, result, camera_id, scan_mode_id), "[]")
    scanned_ranges = merge_ranges(
        [*map(tuple, json.loads(stored_ranges)), *update.scanned_ranges], 0.01
    )
    connection.execute(
        "UPDATE recordings SET duration = ?, scanned_ranges = ? WHERE id = ?",
        (
            result.duration,
            json.dumps(subtract_ranges(scanned_ranges, update.frozen_ranges)),
            recording_id,
        ),
    )
    connection.execute(
        "REPLACE INTO results VALUES (?, ?)",
        (recording_id, zstd.compress(result.to_json().encode())),
    )
    connection.executemany(
        "DELETE FROM thumbnails WHERE recording_id = ? AND public_id = ?",
        [(recording_id, track_id) for track_id in update.removed_track_ids],
    )
    track_ids = [track.id for track in update.tracks]
    embeddings = read_embeddings(connection, recording_id, track_ids)
    for track_id in update.removed_track_ids + track_ids:
        connection.execute(
            "DELETE FROM tracks WHERE recording_id = ? AND public_id = ?", (recording_id, track_id)
        )
    for track in update.tracks:
        row_id = writer.add_track(recording_id, camera_id, start_time, track)
        if embedding := embeddings.get(track.id):
            add_embedding(connection, row_id, embedding)
    _replace_events(writer, update, recording_id, camera_id)
    for event_id, path, snapshot_path, time_range in update.clips:
        paths = os.fsencode(path), snapshot_path and os.fsencode(snapshot_path)
        connection.execute(
            "REPLACE INTO clips VALUES (?, ?, ?, ?, ?, ?)",
            (event_id, camera_id, *paths, *time_range.shift(start_time)),
        )
    for time_range in update.scanned_ranges:
        add_coverage(connection, camera_id, scan_mode_id, time_range.shift(start_time))
    for time_range in update.frozen_ranges:
        remove_coverage(connection, camera_id, scan_mode_id, time_range.shift(start_time))
    return recording_id


def _replace_events(
    writer: IndexWriter, update: LiveUpdate, recording_id: int, camera_id: int
) -> None:
    connection, events, alerted_ids = writer.connection, {}, set[str]()
    for event in {event.id: event for event in update.events}.values():
        statement = "SELECT event_id FROM inbox WHERE event_id = ? AND +status = 'new'"
        alerted_ids.update(connection.execute(statement, (event.id,)).fetchone() or ())
        connection.execute(
            "DELETE FROM events WHERE recording_id = ? AND public_id = ?", (recording_id, event.id)
        )
        events[row_id := writer.add_event(recording_id, event)] = event
        if event.id in update.open_event_ids:
            connection.execute("UPDATE inbox SET is_open = 1 WHERE id = ?", (row_id,))
    apply_verdicts_to_events(
        connection, camera_id, update.result, events, update.open_event_ids, alerted_ids
    )


def _insert_recording(
    writer: IndexWriter, result: Result, camera_id: int, scan_mode_id: int
) -> int:
    return writer.insert_row(
        "recordings",
        camera_id=camera_id,
        public_id=result.recording.id,
        path=os.fsencode(result.path),
        stream=0,
        is_live=True,
        **to_clock_columns(result.recording.clock),
        duration=0,
        scanned_ranges="[]",
        scan_mode_id=scan_mode_id,
    )
