"""One time axis for the recordings of a camera, and their records on it."""

import json
import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from fastad.core.change_log import Bounds, ChangeFlag, ChangeKind, SceneChange
from fastad.query.recordings import read_unclocked_durations
from fastad.query.scope import SearchCamera
from fastad.store.change_log import GRID_COLUMNS, to_cell_grid
from fastad_ext.visits import TrackPoint, decode_points

_MAX_TRACK_SECONDS = 3600.0  # a longer track is split at the end of a file
_MAX_NESTED_COUNT = 100  # of the recordings that begin and end within a longer one


class TimelineRecording(NamedTuple):
    """The row `id` of `recordings`, which begins at `start` on the axis."""

    start: float
    duration: float
    id: int
    public_id: str | None
    path: bytes
    utc_offset: int
    offset_change: str | None


class SnapshotEntry(NamedTuple):
    """The row `id` of `snapshots`, with the times of `Snapshot` on the axis."""

    end: float
    start: float
    opens_span: bool
    id: int


class TimelineTrack(NamedTuple):
    """A row of `tracks`, whose `points` have times on the axis."""

    public_id: str
    score: float
    points: list[TrackPoint]


class CameraTimeline:
    """The recordings of `camera` in the index of `connection` that have a clock, or have none.

    With `has_clock`, the axis is Unix time. Otherwise the files follow each other by name.

    Attributes:
        snapshots: In time order.
    """

    def __init__(
        self, connection: sqlite3.Connection, camera: SearchCamera, has_clock: bool
    ) -> None:
        self.connection, self.camera, self.has_clock = connection, camera, has_clock
        self._condition = (
            f"recordings.camera_id = {camera.id} AND start_time IS {'NOT ' * has_clock}NULL"
        )
        self._start = "start_time"  # SQL for the start of a recording on the axis
        if not has_clock:
            durations = read_unclocked_durations(connection, camera.id)
            starts = dict(zip(durations, accumulate(durations.values(), initial=0.0), strict=False))
            self._ids, self._starts = list(starts), list(starts.values())
            name = f"get_start_{camera.id}"
            connection.create_function(name, 1, starts.get, deterministic=True)
            self._start = f"{name}(recordings.id)"
        columns = f"{self._start} + end, {self._start} + start, opens_span, snapshots.id"
        rows = self._select(columns, "snapshots", self._condition).fetchall()
        self.snapshots = list(map(SnapshotEntry._make, sorted(rows)))

    def find_recording(self, time: float) -> TimelineRecording:
        """Return the recording that shows `time`, or else the nearest before it or after it."""
        query = (
            f"SELECT {self._start}, duration, id, public_id, path, utc_offset, offset_change "
            "FROM recordings WHERE "
        )
        if not self.has_clock:
            row_id = self._ids[self._find_index(time)]
            rows = self.connection.execute(f"{query} id = ?", (row_id,))
            return TimelineRecording._make(rows.fetchone())
        query += f"{self._condition} AND duration > 0 AND start_time"
        previous = None
        for row in self.connection.execute(
            f"{query} <= ? ORDER BY start_time DESC LIMIT {_MAX_NESTED_COUNT}", (time,)
        ):
            if time < row[0] + row[1]:
                return TimelineRecording._make(row)
            previous = previous or row
        return TimelineRecording._make(
            previous
            or self.connection.execute(f"{query} > ? ORDER BY start_time", (time,)).fetchone()
        )

    def read_scanned_ranges(self) -> list[tuple[float, float]]:
        """Return the scanned ranges within the camera's time range."""
        if self.has_clock:
            return self.connection.execute(
                "SELECT max(start_time, ?1), min(end_time, ?2) FROM coverage "
                "WHERE camera_id = ?3 AND start_time < ?2 AND end_time > ?1",
                (*self.camera.time_range, self.camera.id),
            ).fetchall()
        rows = self.connection.execute(
            f"SELECT {self._start}, scanned_ranges FROM recordings WHERE {self._condition}"
        )
        return [(start + a, start + b) for start, ranges in rows for a, b in json.loads(ranges)]

    def find_snapshot_id(self, time: float) -> int:
        """Return the row ID of the first snapshot after `time`, or else of the last."""
        return self.snapshots[min(bisect_left(self.snapshots, (time,)), len(self.snapshots) - 1)].id

    def read_changes(self, bounds: Bounds, start: float, end: float) -> Iterator[SceneChange]:
        """Yield the logged changes that touch `bounds` and overlap the time `start` to `end`."""
        times = ", ".join(f"{self._start} + {name}" for name in ("before", "onset", "after"))
        for row in self._select(
            f"{times}, kind, flags, {GRID_COLUMNS}, planes",
            "changes",
            f"{self._condition} AND right > ? AND bottom > ? AND left < ? AND top < ? "
            f"AND {self._start} + after >= ? AND {self._start} + before <= ?",
            (*bounds, start, end),
        ):
            before, onset, after, kind, flags = row[:5]
            yield SceneChange(
                before,
                onset,
                after,
                ChangeKind(kind),
                ChangeFlag(flags),
                to_cell_grid(row[5:-1]),
                row[-1],
            )

    def read_tracks(self, start: float, end: float) -> Iterator[TimelineTrack]:
        """Yield the tracks that exist at some time from `start` to `end`."""
        earliest = start - _MAX_TRACK_SECONDS
        if self.has_clock:
            earlier = f"FROM recordings WHERE {self._condition} AND start_time <= ?3"
            condition = (
                f"{self._condition} AND start_time "
                f"BETWEEN coalesce((SELECT max(start_time) {earlier}), ?3) AND ?2"
            )
            selection: float | str = earliest
        else:
            condition = "recordings.id IN (SELECT value FROM json_each(?3))"
            selection = str(self._ids[self._find_index(earliest) : self._find_index(end) + 1])
        for public_id, score, trajectory, time in self._select(
            f"tracks.public_id, score, trajectory, {self._start} + start",
            "tracks",
            f"{condition} AND end >= ?1 - {self._start} AND start <= ?2 - {self._start}",
            (start, end, selection),
        ):
            points = decode_points(trajectory, time, self.camera.frame_size)
            yield TimelineTrack(public_id, score, points)

    def _find_index(self, time: float) -> int:
        return max(0, bisect_right(self._starts, time) - 1)

    def _select(
        self, columns: str, table_name: str, condition: str, parameters: tuple[object, ...] = ()
    ) -> sqlite3.Cursor:
        return self.connection.execute(
            f"SELECT {columns} FROM recordings "
            f"CROSS JOIN {table_name} ON recording_id = recordings.id WHERE {condition}",
            parameters,
        )
