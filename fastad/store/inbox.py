"""The events of an index by status, in pages whose cost does not depend on their number."""

import heapq
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice, product
from typing import Literal, NamedTuple

type EventStatus = Literal["new", "silenced", "normal", "incident"]
type SortColumn = Literal["score", "time"]

EVENT_STATUSES: tuple[EventStatus, ...] = "new", "silenced", "normal", "incident"


class SortKey(NamedTuple):
    """An event's position in a list: its `SortColumn`, its ID and its row of `events`."""

    value: float
    event_id: str
    row_id: int


class InboxEvent(NamedTuple):
    """Columns of an event's rows in `events`, `inbox` and `recordings`.

    `silenced_by` is the ID of the event whose verdict silenced it, if any.
    """

    event_id: str
    camera_id: int
    status: EventStatus
    is_open: int
    silenced_by: str | None
    time: float | None
    start: float
    end: float
    peak: float
    score: float
    x: int
    y: int
    width: int
    height: int
    cue: str
    reason: str
    recording_id: int
    path: bytes
    is_live: int
    utc_offset: int | None
    offset_change: str | None


def list_sort_keys(
    connection: sqlite3.Connection,
    statuses: Sequence[EventStatus],
    camera_ids: Sequence[int] | None,
    column: SortColumn,
    after: SortKey | None,
    limit: int,
) -> list[SortKey]:
    """Return the `limit` highest keys below `after`, of all cameras if `camera_ids` is None."""
    query = (
        f"SELECT {column}, event_id, id FROM inbox WHERE status = ?1 "
        + ("" if camera_ids is None else "AND camera_id = ?2 ")
        + ("" if after is None else f"AND ({column}, event_id, id) < (?4, ?5, ?6) ")
        + f"ORDER BY {column} DESC, event_id DESC, id DESC LIMIT ?3"
    )
    cursors = [
        connection.execute(query, (status, camera_id, limit, *(after or ())))
        for status, camera_id in product(statuses, [0] if camera_ids is None else camera_ids)
    ]
    return list(map(SortKey._make, islice(heapq.merge(*cursors, reverse=True), limit)))


def read_inbox_event(connection: sqlite3.Connection, row_id: int) -> InboxEvent:
    """Return the event in the existing row `row_id` of `events`."""
    row = connection.execute(
        """
        SELECT event_id, inbox.camera_id, status, is_open,
            (SELECT verdict.event_id FROM silenced_events AS silenced
                JOIN event_verdicts AS verdict ON verdict.id = verdict_id
                WHERE silenced.event_id = inbox.event_id),
            events.time, start, end, peak, events.score, x, y, width, height, cue, reason,
            recording_id, path, is_live, utc_offset, offset_change
        FROM inbox JOIN events USING (id) JOIN recordings ON recordings.id = recording_id
        WHERE inbox.id = ?
        """,
        (row_id,),
    ).fetchone()
    return InboxEvent._make(row)


def find_inbox_event(connection: sqlite3.Connection, event_id: str) -> InboxEvent | None:
    """Return the event whose `Event.id` is `event_id`, or None."""
    row = connection.execute("SELECT id FROM inbox WHERE event_id = ?", (event_id,)).fetchone()
    return read_inbox_event(connection, row[0]) if row else None


def count_silenced_events(connection: sqlite3.Connection, event_id: str) -> int:
    """Return the number of events that the verdict on `event_id` silences."""
    return connection.execute(
        "SELECT count(*) FROM silenced_events "
        "WHERE verdict_id = (SELECT id FROM event_verdicts WHERE event_id = ?)",
        (event_id,),
    ).fetchone()[0]


def count_events(connection: sqlite3.Connection) -> defaultdict[int, Counter[str]]:
    """Return the number of events by row of `cameras` and by `EventStatus`."""
    counts = defaultdict[int, Counter[str]](Counter)
    query = "SELECT camera_id, status, event_count FROM inbox_counts"
    for camera_id, status, event_count in connection.execute(query):
        counts[camera_id][status] = event_count
    return counts


def read_revision(connection: sqlite3.Connection) -> int:
    """Return a number that increases whenever an event is added, changed or deleted."""
    return connection.execute("SELECT sum(change_count) FROM inbox_counts").fetchone()[0] or 0
