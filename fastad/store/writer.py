"""Insertion and replacement of an index's cameras, recordings, tracks and events."""

import json
import sqlite3
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple, cast

import numpy as np

from fastad.core.events import Event
from fastad.core.recording import Camera, WallClock
from fastad.core.result import Result
from fastad.store.coverage import ScanMode, add_coverage, add_scan_mode, remove_coverage
from fastad.store.database import write_transaction
from fastad.store.recordings import (
    delete_unused_camera,
    encode_path,
    encode_result,
    find_recording,
    list_superseded_recordings,
)
from fastad.store.silenced_events import apply_verdicts_to_events
from fastad.store.trajectory_codec import encode_trajectory
from fastad.utils.text import escape_unprintable
from fastad.utils.timecodes import TimeRange


class ScoredTrack(NamedTuple):
    """A whole track, in the time of the recording in which it starts.

    Attributes:
        id: As in `Track`.
        trajectory: As in `Track`.
        score: The highest anomaly score of its object.
        peak_index: The row of `trajectory` that shows it best.
        fragment_ids: The IDs of the tracker's fragments that it joins. They are not stored.
    """

    id: str
    trajectory: np.ndarray
    score: float
    peak_index: int
    fragment_ids: tuple[str, ...] = ()


class IndexWriter:
    """Writes to the index of `connection`. Call the `add_*` methods within `write_transaction`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def write_result(
        self,
        result: Result,
        tracks: Sequence[ScoredTrack],
        scanned_ranges: Sequence[TimeRange],
        scan_mode: ScanMode,
    ) -> int:
        """Store one stream's `result`, and return its row ID.

        A recording that the index already has keeps its row and its change log.

        Args:
            result: The result, with its IDs and clock.
            tracks: The tracks that start in it.
            scanned_ranges: The ranges in which an object would have been seen, in its time.
            scan_mode: What the scan was able to see.
        """
        recording, clock, connection = result.recording, result.recording.clock, self.connection
        start_time = clock.start.timestamp() if clock else None
        with write_transaction(connection):
            for old_id in list_superseded_recordings(connection, result):
                self._clear_recording(old_id)
                connection.execute("DELETE FROM recordings WHERE id = ?", (old_id,))
            old_row = find_recording(connection, recording.id, result.path, recording.start_time)
            if old_row:
                self._clear_recording(old_row.id)
            camera_id = self.add_camera(result.camera) if result.camera else None
            scan_mode_id = add_scan_mode(connection, scan_mode)
            recording_id = self._upsert_row(
                "recordings",
                id=old_row.id if old_row else None,
                camera_id=camera_id,
                public_id=recording.id,
                path=encode_path(result.path),
                stream=recording.stream,
                **to_clock_columns(clock),
                duration=result.known_duration,
                scanned_ranges=json.dumps(scanned_ranges),
                scan_mode_id=scan_mode_id,
                path_camera=recording.camera_id,
                error=result.error and escape_unprintable(result.error),
            )
            self.insert_row("results", recording_id=recording_id, json=encode_result(result))
            if old_row:
                delete_unused_camera(connection, old_row.camera_id)
            if camera_id is None:
                return recording_id
            for track in tracks:
                self.add_track(recording_id, camera_id, start_time, track)
            events = {self.add_event(recording_id, event): event for event in result.events}
            apply_verdicts_to_events(connection, camera_id, result, events)
            if start_time is not None:
                for time_range in scanned_ranges:
                    add_coverage(connection, camera_id, scan_mode_id, time_range.shift(start_time))
        return recording_id

    def _clear_recording(self, recording_id: int) -> None:
        """Delete what `write_result` adds to the row `recording_id`, and its thumbnails."""
        for table_name in ("results", "tracks", "events", "thumbnails"):
            self.connection.execute(
                f"DELETE FROM {table_name} WHERE recording_id = ?", (recording_id,)
            )
        camera_id, scan_mode_id, start_time, scanned_ranges = self.connection.execute(
            "SELECT camera_id, scan_mode_id, start_time, scanned_ranges FROM recordings "
            "WHERE id = ?",
            (recording_id,),
        ).fetchone()
        for bounds in json.loads(scanned_ranges) if start_time is not None else ():
            time_range = TimeRange(*bounds).shift(start_time)
            remove_coverage(self.connection, camera_id, scan_mode_id, time_range)

    def add_camera(self, camera: Camera) -> int:
        """Insert or update `camera`, and return its row ID."""
        assert camera.frame_size
        name = escape_unprintable(camera.name or "camera")
        return self.connection.execute(
            "INSERT INTO cameras (public_id, name, width, height) VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT DO UPDATE SET name = ?2, width = ?3, height = ?4 RETURNING id",
            (camera.id or name, name, *camera.frame_size),
        ).fetchone()[0]

    def add_track(
        self, recording_id: int, camera_id: int, start_time: float | None, track: ScoredTrack
    ) -> int:
        """Insert `track`, of a recording that starts at `start_time`, and return its row ID."""
        start, end = track.trajectory[[0, -1], 0].tolist()
        peak, *box = track.trajectory[track.peak_index].tolist()
        frame_size = self.connection.execute(
            "SELECT width, height FROM cameras WHERE id = ?", (camera_id,)
        ).fetchone()
        return self.insert_row(
            "tracks",
            recording_id=recording_id,
            camera_id=camera_id,
            public_id=track.id,
            time=None if start_time is None else start_time + start,
            start=start,
            end=end,
            peak=peak,
            score=track.score,
            trajectory=encode_trajectory(track.trajectory, frame_size),
            **_to_box_columns(box),
        )

    def add_event(self, recording_id: int, event: Event) -> int:
        """Insert `event`, and return its row ID."""
        return self.insert_row(
            "events",
            recording_id=recording_id,
            public_id=event.id,
            time=event.time and event.time.timestamp(),
            start=event.start,
            end=event.end,
            peak=event.peak,
            score=event.score,
            cue=event.cue,
            reason=event.reason,
            track_ids=json.dumps(event.objects),
            **_to_box_columns(event.box),
        )

    def insert_row(self, table_name: str, **values: object) -> int:
        """Insert a row with the columns `values` into `table_name`, and return its row ID."""
        return self.connection.execute(
            f"INSERT INTO {table_name} ({', '.join(values)}) "
            f"VALUES ({', '.join('?' * len(values))}) RETURNING rowid",
            tuple(values.values()),
        ).fetchone()[0]

    def _upsert_row(self, table_name: str, **values: object) -> int:
        """Like `insert_row`, but update the row `values["id"]` if that is not None."""
        if (row_id := values["id"]) is None:
            return self.insert_row(table_name, **values)
        assignments = ", ".join(f"{name} = :{name}" for name in values)
        self.connection.execute(f"UPDATE {table_name} SET {assignments} WHERE id = :id", values)
        return cast("int", row_id)


def to_clock_columns(clock: WallClock | None) -> dict[str, object]:
    """Return the columns of `recordings` that store `clock`, which are NULL if it is unknown."""
    if clock is None:
        return dict.fromkeys(("start_time", "utc_offset", "offset_change"))
    return {
        "start_time": clock.start.timestamp(),
        "utc_offset": int((clock.start.utcoffset() or timedelta()).total_seconds()),
        "offset_change": clock.offset_change and clock.offset_change.isoformat(),
    }


def _to_box_columns(box: Sequence[float]) -> dict[str, int]:
    return dict(zip(("x", "y", "width", "height"), map(int, box), strict=True))
