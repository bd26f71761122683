"""The verdicts of an index, which are on time ranges of files or, from the inbox, on events.

Each kind counts as the other: a marked event as a verdict on its recording or clip, and a time
range as a verdict on the events that it covers.
"""

import math
import os
import sqlite3
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fastad.core.events import MAX_EVENT_SECONDS, Event, shift_event
from fastad.labels.verdicts import VERDICT_RESOLUTION_SECONDS, Verdict, drop_superseded_verdicts
from fastad.sources.video_file import VideoFile
from fastad.store.clips import find_clip_file
from fastad.store.database import write_transaction
from fastad.store.event_verdicts import VerdictLabel, set_event_verdict
from fastad.store.inbox import find_inbox_event
from fastad.store.recordings import read_stored_result
from fastad.store.verdicts import (
    StoredVerdict,
    delete_verdict,
    read_stored_verdicts,
    write_verdicts,
)
from fastad.utils.files import DATABASE_NAME
from fastad.utils.timecodes import TimeRange


class FileEvent(NamedTuple):
    """An `event` in the time of its file: a clip of `max_end` seconds, or else a recording."""

    event: Event
    path: str
    content_id: str
    size_bytes: int | None
    max_end: float = math.inf

    def create_verdict(self, is_normal: bool) -> StoredVerdict:
        """Return a verdict on its object. Of a very long event, it has the start and the peak."""
        event, start = self.event, max(0.0, self.event.start)
        end = min(event.end, max(start + MAX_EVENT_SECONDS, event.peak))
        end = max(min(end, self.max_end), start + VERDICT_RESOLUTION_SECONDS)
        region = tuple((time, *box) for time, _, *box in event.trajectory)
        return StoredVerdict(self.content_id, self.size_bytes, start, end, is_normal, region)


class EventLocator:
    """Finds the files that show the events of the index `connection`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._read_result = lru_cache(4)(lambda row_id: read_stored_result(connection, row_id))

    def locate_event(self, event_id: str) -> FileEvent | None:
        """Return the event `event_id`, or None if it is missing, or is live and has no clip."""
        row = self._connection.execute(
            """
            SELECT recording_id, is_live, clips.start_time - recordings.start_time,
                clips.end_time - clips.start_time
            FROM inbox JOIN events USING (id) JOIN recordings ON recordings.id = recording_id
            LEFT JOIN clips USING (event_id) WHERE event_id = ?
            """,
            (event_id,),
        ).fetchone()
        if not row:
            return None
        recording_id, is_live, clip_offset, clip_duration = row
        clip_path = find_clip_file(self._connection, event_id) if is_live else None
        if is_live and not clip_path:
            return None
        result = self._read_result(recording_id)
        events = [event for event in result.events if event.id == event_id] if result else []
        if events and clip_path and (clip := VideoFile(clip_path)).content_id:
            event = shift_event(events[0], -clip_offset)
            return FileEvent(event, clip.name, clip.content_id, clip.size_bytes, clip_duration)
        if events and result and (content_id := result.recording.content_id):
            return FileEvent(events[0], result.path, content_id, result.recording.size_bytes)
        return None


def to_verdict(row: StoredVerdict, video_path: str = "", directory: Path = Path()) -> Verdict:
    """Return the verdict `row` on `video_path`, of the index in `directory`."""
    return Verdict(
        video_path,
        TimeRange(row.start, row.end),
        row.is_normal,
        directory / DATABASE_NAME,
        str(directory),
        row.content_id,
        row.size_bytes,
        row.region,
    )


def read_index_verdicts(connection: sqlite3.Connection, directory: Path) -> list[Verdict]:
    """Return the verdicts on time ranges, and then those of the marked events that they lack."""
    verdicts = [to_verdict(row, path, directory) for path, row in read_stored_verdicts(connection)]
    groups, locator = defaultdict[object, list[Verdict]](list), EventLocator(connection)
    for verdict in verdicts:
        groups[verdict.content_id, verdict.is_normal].append(verdict)
    query = "SELECT event_id, is_normal FROM event_verdicts ORDER BY id"
    for event_id, is_normal in connection.execute(query):
        if (item := locator.locate_event(event_id)) and not any(
            verdict.applies_to_event(item.event) for verdict in groups[item.content_id, is_normal]
        ):
            verdicts.append(to_verdict(item.create_verdict(bool(is_normal)), item.path, directory))
    return verdicts


def mark_event(connection: sqlite3.Connection, event_id: str, label: VerdictLabel | None) -> bool:
    """Call `set_event_verdict`, and replace the verdicts on time ranges that cover the event.

    The event of a recording gets such a verdict, which outlives a rescan that changes its ID.
    """
    with write_transaction(connection):
        if item := EventLocator(connection).locate_event(event_id):
            for _, row in read_stored_verdicts(connection, item.content_id):
                if to_verdict(row).applies_to_event(item.event):
                    delete_verdict(connection, row)
            if label and item.max_end == math.inf:
                write_verdicts(connection, [item.create_verdict(label == "normal")])
        return set_event_verdict(connection, event_id, label)


def mark_covered_events(
    connection: sqlite3.Connection, content_id: str | None = None, *, overwrites: bool = False
) -> None:
    """Give each event the verdict of the time ranges that cover it. An incident takes precedence.

    Args:
        connection: The index.
        content_id: The file whose events to mark, or None for all recordings and clips.
        overwrites: Also change the events that have a verdict.
    """
    groups, locator = defaultdict[str, list[Verdict]](list), EventLocator(connection)
    for _, row in read_stored_verdicts(connection, content_id):
        groups[row.content_id].append(to_verdict(row))
    groups.update({key: drop_superseded_verdicts(group) for key, group in groups.items()})
    # A rescan can change an event's ID, and the verdict on the former one could not be undone.
    query = "SELECT event_id FROM event_verdicts WHERE event_id BETWEEN ?1 || '-' AND ?1 || '.'"
    labels: dict[str, VerdictLabel | None] = {
        event_id: None
        for (event_id,) in connection.execute(query, (content_id,))
        if not find_inbox_event(connection, event_id)
    }
    for event_id in _list_event_ids(connection, groups):
        query = "SELECT is_normal FROM event_verdicts WHERE event_id = ?"
        marked = connection.execute(query, (event_id,)).fetchone()
        if (overwrites or not marked) and (item := locator.locate_event(event_id)):
            flags = [v.is_normal for v in groups[item.content_id] if v.applies_to_event(item.event)]
            if flags and marked != (all(flags),):
                labels[event_id] = "normal" if all(flags) else "incident"
    if labels:
        with write_transaction(connection):
            for event_id, label in labels.items():
                set_event_verdict(connection, event_id, label)


def _list_event_ids(connection: sqlite3.Connection, groups: dict[str, list[Verdict]]) -> list[str]:
    """Return the events that may be in the files whose content IDs are the keys of `groups`."""
    event_ids, clip_sizes = [], set()
    for content_id, verdicts in groups.items():
        rows = connection.execute(
            "SELECT events.public_id FROM recordings "
            "LEFT JOIN events ON recording_id = recordings.id WHERE recordings.public_id = ?",
            (content_id,),
        ).fetchall()
        event_ids += [event_id for (event_id,) in rows if event_id]
        if not rows:
            clip_sizes.add(verdicts[0].size_bytes)
    clips = connection.execute("SELECT event_id FROM clips").fetchall() if clip_sizes else []
    for (event_id,) in clips:
        if (path := find_clip_file(connection, event_id)) and os.path.getsize(path) in clip_sizes:
            event_ids.append(event_id)
    return event_ids
