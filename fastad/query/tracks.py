"""The search for tracks that are in a region during a time range."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import batched, pairwise
from typing import Any

from fastad.errors import DatabaseError
from fastad.query.clips import locate_in_clip
from fastad.query.matches import Match, MatchOrigin, to_display_path
from fastad.query.recordings import read_unclocked_durations
from fastad.query.scope import SearchScope
from fastad.store.clocks import convert_unix_time
from fastad.store.track_blocks import TRACK_TIME_SQL, read_track_blocks
from fastad_ext.visits import Region, TrackSelector, VisitFinder, round_seconds

_MAX_CLOCK_ERROR_SECONDS = 3.0  # between the end of a file and the start of the next
_BATCH_SIZE = 512  # tracks in one query
_RECORDING_COLUMNS = (
    "recordings.id, recordings.path, start_time, utc_offset, offset_change, duration, is_live"
)


class TrackSearch:
    """The tracks within `scope`.

    Args:
        scope: The cameras, times and pixels to search.
        limit: The most matches to iterate over, or None for all.
        by_score: Order them by descending score, instead of by time.
        max_count: Counting may stop above this, which makes a search with a `limit` faster.

    Attributes:
        match_count: Number of matches, whatever `limit` is. Above `max_count`, a lower bound.
    """

    def __init__(
        self, scope: SearchScope, limit: int | None, by_score: bool, max_count: float
    ) -> None:
        create_region = cache(Region)
        self._scope, self._working_directory = scope, os.getcwd()
        self._names = {camera.id: camera.name for camera in scope.cameras}
        self._next_ids: dict[int, dict[int, int]] = {}  # by camera, of recordings with no clock
        self._finders = {
            camera.id: VisitFinder(
                create_region(camera.mask), *camera.time_range, camera.frame_size
            )
            for camera in scope.cameras
        }
        self._selector = TrackSelector(self._finders, by_score, limit or math.inf, max_count)
        for block in read_track_blocks(
            scope.connection,
            min((camera.time_range.start for camera in scope.cameras), default=math.inf),
            max((camera.time_range.end for camera in scope.cameras), default=-math.inf),
        ):
            try:
                self._selector.scan_block(block)
            except ValueError as error:
                raise DatabaseError(f"{scope.directory}: the index is corrupt: {error}") from None
        self.match_count = self._selector.match_count

    def __iter__(self) -> Iterator[Match]:
        return self.read_matches(self.iterate_row_ids())

    def iterate_row_ids(self) -> Iterator[int]:
        """Yield the row in `tracks` of each match within the limit, in order."""
        return self._selector.iterate_track_ids()

    def read_matches(self, row_ids: Iterable[int]) -> Iterator[Match]:
        """Yield the match of each of `row_ids`, which are from `iterate_row_ids`."""
        box_columns = "" if self._scope.region else ", x, y, width, height"
        query = (  # CROSS JOIN keeps the order of the IDs
            f"SELECT tracks.public_id, tracks.camera_id, {TRACK_TIME_SQL}, start, peak, score, "
            f"trajectory, label, {_RECORDING_COLUMNS}{box_columns} FROM json_each(?) "
            "CROSS JOIN tracks ON tracks.id = value "
            "CROSS JOIN recordings ON recordings.id = recording_id "
            "LEFT JOIN embeddings INDEXED BY embedding_labels ON track_id = value"
        )
        for track_ids in batched(row_ids, _BATCH_SIZE, strict=False):
            rows = self._scope.connection.execute(query, (json.dumps(track_ids),)).fetchall()
            yield from map(self._create_match, rows)

    def _create_match(self, row: tuple[Any, ...]) -> Match:
        public_id, camera_id, time, track_start, track_peak, score, trajectory, label = row[:8]
        recording_id, path, start_time, utc_offset, offset_change, duration, is_live = row[8:15]
        finder = self._finders[camera_id]
        visit = finder.find_visit(trajectory, time, track_peak - track_start, row[15:])
        assert visit
        start, end, peak, box = visit
        while track_start + start >= duration and (
            next_row := self._find_next_recording(camera_id, recording_id, start_time, duration)
        ):
            track_start -= duration
            recording_id, path, start_time, utc_offset, offset_change, duration, is_live = next_row
        start, clock_time = round_seconds(track_start + start), None
        if start_time is not None:
            clock_time = convert_unix_time(start_time + start, utc_offset, offset_change)
        match = Match(
            public_id,
            self._names[camera_id],
            to_display_path(path, self._working_directory),
            start,
            round_seconds(track_start + end),
            round_seconds(track_start + peak),
            clock_time,
            box,
            score,
            label,
            MatchOrigin(self._scope.directory, recording_id, track_start, trajectory),
        )
        return locate_in_clip(self._scope.connection, camera_id, match) if is_live else match

    def _find_next_recording(
        self, camera_id: int, recording_id: int, start_time: float | None, duration: float
    ) -> tuple[Any, ...] | None:
        """Return the `_RECORDING_COLUMNS` of the file that continues a recording, if any."""
        query = f"SELECT {_RECORDING_COLUMNS} FROM recordings WHERE "
        connection = self._scope.connection
        if start_time is None:
            if camera_id not in self._next_ids:
                row_ids = read_unclocked_durations(connection, camera_id)
                self._next_ids[camera_id] = dict(pairwise(row_ids))
            next_id = self._next_ids[camera_id].get(recording_id)
            return connection.execute(f"{query} id = ?", (next_id,)).fetchone()
        end_time = start_time + duration
        return connection.execute(
            f"{query} camera_id = ? AND start_time > ? AND start_time < ? ORDER BY start_time",
            (
                camera_id,
                max(start_time, end_time - _MAX_CLOCK_ERROR_SECONDS),
                end_time + _MAX_CLOCK_ERROR_SECONDS,
            ),
        ).fetchone()
