"""Selection of the events that the recap of one day shows."""

import os
import sqlite3
from datetime import date
from pathlib import Path
from typing import NamedTuple

from fastad.core.events import MAX_EVENT_SECONDS, STATIONARY_CUES
from fastad.query.coverage import SearchCoverage
from fastad.query.regions import SearchRegion
from fastad.query.scope import SearchCamera, resolve_scope
from fastad.query.time_bounds import parse_time_bounds
from fastad.review.recap_planning import MAX_STATIONARY_SECONDS
from fastad.serve.api.camera_list import ListedCamera
from fastad.store.clips import find_event_file, read_event_clip
from fastad.store.inbox import InboxEvent, read_inbox_event
from fastad.utils.timecodes import CLIP_PADDING_SECONDS

MAX_RECAP_SECONDS = 900.0
_CONDITION = "camera_id = ? AND status IN ('new', 'incident')"


class RecapDay(NamedTuple):
    """The new events and the incidents of one day, on each camera's own clock.

    Attributes:
        events: The incidents and then the strongest events, up to about `MAX_RECAP_SECONDS`.
        event_count: Their number without that limit.
        notes: Sentences on what was not scanned, or is over the limit.
        previous_date: The latest earlier day with such an event, if any.
        next_date: The earliest later one.
        content_key: What the video depends on.
    """

    events: list[InboxEvent]
    event_count: int
    notes: list[str]
    previous_date: date | None
    next_date: date | None
    content_key: object


def read_recap_day(
    connection: sqlite3.Connection, directory: Path, day: date, cameras: list[ListedCamera]
) -> RecapDay:
    """Return `day` of `cameras`, or raise ConfigError if its year is out of range."""
    names, bounds = [row.name for c in cameras for row in c.rows], parse_time_bounds(day, day)
    notes = [
        f"{camera.name}: nothing has been scanned yet" for camera in cameras if not camera.rows
    ]
    if not names:
        return RecapDay([], 0, notes or ["the index has no footage"], None, None, None)
    scope = resolve_scope(os.fspath(directory), connection, names, SearchRegion(), bounds)
    notes += SearchCoverage(scope).notes
    query = (
        f"SELECT status = 'incident', score, id FROM inbox INDEXED BY inbox_by_camera_time "
        f"WHERE {_CONDITION} AND time >= ? AND time < ?"
    )
    keys = [key for c in scope.cameras for key in connection.execute(query, (c.id, *c.time_range))]
    events, total_seconds = list[InboxEvent](), 0.0
    for *_, row_id in sorted(keys, reverse=True):
        events.append(event := read_inbox_event(connection, row_id))
        max_seconds = MAX_STATIONARY_SECONDS if event.cue in STATIONARY_CUES else MAX_EVENT_SECONDS
        total_seconds += min(event.end - event.start, max_seconds) + 2 * CLIP_PADDING_SECONDS
        if total_seconds >= MAX_RECAP_SECONDS:
            break
    if len(events) < len(keys):
        notes.append(
            f"only {len(events):,} of {len(keys):,} events fit in the video: "
            "the incidents, then the strongest"
        )
    previous_dates, next_dates = (
        [other for c in scope.cameras if (other := _find_adjacent_date(connection, c, is_later))]
        for is_later in (False, True)
    )
    content_key = sorted(
        (e.event_id, e.time, e.end, _has_file(connection, directory, e)) for e in events
    )
    return RecapDay(
        events,
        len(keys),
        notes,
        max(previous_dates, default=None),
        min(next_dates, default=None),
        content_key,
    )


def _find_adjacent_date(
    connection: sqlite3.Connection, camera: SearchCamera, is_later: bool
) -> date | None:
    """Return the nearest day with an event before or after the time range of `camera`."""
    function, comparison = ("min", "time >= ?") if is_later else ("max", "time > 0 AND time < ?")
    query = f"SELECT {function}(time) FROM inbox WHERE {_CONDITION} AND {comparison}"
    (time,) = connection.execute(query, (camera.id, camera.time_range[is_later])).fetchone()
    return None if time is None else camera.clock.to_datetime(time).date()


def _has_file(connection: sqlite3.Connection, directory: Path, event: InboxEvent) -> bool:
    if not event.is_live:
        return os.path.exists(event.path)
    clip = read_event_clip(connection, event.event_id)
    return bool(clip and find_event_file(directory, event.event_id, clip.path))
