"""The clips and snapshots that `watch` saved, and where their files are now."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from fastad.utils.files import StrPath

_MAX_CLIP_SECONDS = 3600  # bounds the search
_COLUMNS = "event_id, path, snapshot_path, start_time, end_time"


class ClipRow(NamedTuple):
    """Some columns of a row of `clips`."""

    event_id: str
    path: bytes
    snapshot_path: bytes | None
    start_time: float
    end_time: float


def read_event_clip(connection: sqlite3.Connection, event_id: str) -> ClipRow | None:
    """Return the clip of `event_id`, or None if it has none."""
    query = f"SELECT {_COLUMNS} FROM clips WHERE event_id = ?"
    return next(map(ClipRow._make, connection.execute(query, (event_id,))), None)


def iterate_clips_at(
    connection: sqlite3.Connection, camera_id: int, time: float, duration: float
) -> Iterator[ClipRow]:
    """Yield a camera's clips that show the Unix `time`, those with most of `duration` first."""
    rows = connection.execute(
        f"SELECT {_COLUMNS} FROM clips "
        "WHERE camera_id = ?1 AND start_time BETWEEN ?2 - ?3 AND ?2 AND end_time > ?2 "
        "ORDER BY min(end_time, ?4) DESC, start_time DESC",
        (camera_id, time, _MAX_CLIP_SECONDS, time + duration),
    )
    return map(ClipRow._make, rows)


def find_clip_file(connection: sqlite3.Connection, event_id: str) -> str | None:
    """Return the real path of the clip of `event_id`, or None if it has no such file."""
    if not (clip := read_event_clip(connection, event_id)):
        return None
    query = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
    (database_path,) = connection.execute(query).fetchone()
    return find_event_file(os.path.dirname(os.fsdecode(database_path)), event_id, clip.path)


def find_event_file(directory: StrPath, event_id: str, stored_path: bytes) -> str | None:
    """Return the real path of a clip or snapshot of `event_id`, or None if there is none.

    The last parts of `stored_path` are first tried within the index `directory`, which may have
    been moved or copied. Only a file that is named after the event counts, so that an edited row
    or a symbolic link cannot stand for another file.
    """
    parts = PurePath(os.fsdecode(stored_path)).parts
    for index in reversed(range(len(parts))):
        if os.path.isfile(path := os.path.join(directory, *parts[index:])):
            real_path = os.path.realpath(path)
            return real_path if PurePath(real_path).stem == event_id else None
    return None
