"""Recognition of the recordings that an index already has, wherever their files are now."""

import os
import sqlite3
from collections.abc import Mapping
from compression import zstd
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import chain
from typing import NamedTuple

from fastad.core.cameras import SAME_RECORDING_SECONDS, is_same_recording
from fastad.core.recording import Camera
from fastad.core.result import Result

_SAME_START_SECONDS = 2.0  # a file that starts this near to another at its path is a new version
_MAX_MOVED_CANDIDATES = 32  # among files with identical bytes


class StoredRecording(NamedTuple):
    """Some columns of a row of `recordings`, and its camera's `public_id`."""

    id: int
    path: bytes
    start_time: float | None
    utc_offset: int | None
    error: str | None
    options_key: str | None
    result_key: str | None
    camera_id: str | None

    @property
    def start(self) -> datetime | None:
        """Its zone-aware start time, if known."""
        zone = timezone(timedelta(seconds=self.utc_offset or 0))
        return None if self.start_time is None else datetime.fromtimestamp(self.start_time, zone)


def encode_path(path: str) -> bytes:
    """Return `path` as the column `recordings.path` has it."""
    return os.fsencode(os.path.abspath(path))


def find_recording(
    connection: sqlite3.Connection, public_id: str | None, path: str, start: datetime | None
) -> StoredRecording | None:
    """Return the row of the content `public_id`, now at `path` and starting at `start`.

    That is the row at `path`, or of which `is_same_recording` holds, or whose file has gone.
    """

    def select_rows(condition: str, *values: object) -> list[StoredRecording]:
        rows = connection.execute(
            "SELECT id, path, start_time, utc_offset, error, options_key, result_key, "
            "(SELECT public_id FROM cameras WHERE id = camera_id) FROM recordings "
            f"WHERE {condition} LIMIT {_MAX_MOVED_CANDIDATES}",
            values,
        )
        return list(map(StoredRecording._make, rows))

    if rows := select_rows("path = ? AND +public_id = ?", encode_path(path), public_id):
        return rows[0]
    rows = select_rows(
        "public_id = ?1 AND start_time BETWEEN ?2 - ?3 AND ?2 + ?3",
        public_id,
        start and start.timestamp(),
        SAME_RECORDING_SECONDS,
    ) + select_rows("public_id = ?", public_id)
    candidates = chain(
        (row for row in rows if is_same_recording(path, start, os.fsdecode(row.path), row.start)),
        (row for row in rows if not os.path.exists(row.path)),
    )
    return next(candidates, None)


def list_superseded_recordings(connection: sqlite3.Connection, result: Result) -> list[int]:
    """Return the rows at the path of `result` that hold a failure or an earlier version of it.

    Footage of another time stays, although a recorder has overwritten it. So does any footage if
    `result` is a failure or is not from a file.
    """
    recording = result.recording
    rows = connection.execute(
        "SELECT id FROM recordings WHERE path = ? AND stream = ? AND NOT is_live AND "
        "(public_id IS NULL OR ? AND public_id != ? AND coalesce(abs(start_time - ?) < ?, TRUE))",
        (
            encode_path(result.path),
            recording.stream,
            bool(recording.content_id),
            recording.id,
            recording.start_time and recording.start_time.timestamp(),
            _SAME_START_SECONDS,
        ),
    )
    return [row_id for (row_id,) in rows]


def delete_obsolete_failures(connection: sqlite3.Connection) -> None:
    """Delete the rows of the unreadable files that are no longer at their paths."""
    rows = connection.execute(
        "SELECT id, path FROM recordings WHERE public_id IS NULL AND NOT is_live"
    )
    row_ids = [(row_id,) for row_id, path in rows.fetchall() if not os.path.exists(path)]
    connection.executemany("DELETE FROM recordings WHERE id = ?", row_ids)


def encode_result(result: Result, paths: Mapping[str | None, str] = {}) -> bytes:
    """Return the compressed JSON of `result`, with absolute paths.

    `paths` has the new paths of adjacent files, by content ID.
    """
    adjacent_files = tuple(
        file._replace(path=os.path.abspath(paths.get(file.content_id, file.path)))
        for file in result.recording.adjacent_files
    )
    recording = replace(
        result.recording, path=os.path.abspath(result.path), adjacent_files=adjacent_files
    )
    return zstd.compress(replace(result, recording=recording).to_json().encode())


def read_stored_result(connection: sqlite3.Connection, row_id: int) -> Result | None:
    """Return the result of the row `row_id` with that row's path, or None if there is none."""
    row = connection.execute(
        "SELECT path, json FROM recordings JOIN results ON recording_id = id WHERE id = ?",
        (row_id,),
    ).fetchone()
    if row is None:
        return None
    result = Result.from_json(zstd.decompress(row[1]).decode())
    return replace(result, recording=replace(result.recording, path=os.fsdecode(row[0])))


def move_recording(
    connection: sqlite3.Connection, row_id: int, path: str, paths: Mapping[str | None, str]
) -> None:
    """Give the row `row_id` its new `path`, within a transaction. See `encode_result`."""
    connection.execute("UPDATE recordings SET path = ? WHERE id = ?", (encode_path(path), row_id))
    result = read_stored_result(connection, row_id)
    assert result
    connection.execute(
        "UPDATE results SET json = ? WHERE recording_id = ?", (encode_result(result, paths), row_id)
    )


def add_camera_alias(
    connection: sqlite3.Connection, alias: str | None, camera_id: str | None
) -> None:
    """Make the `Camera.id` `alias` stand for the camera `camera_id`, unless it is in use."""
    connection.execute(
        "INSERT OR IGNORE INTO camera_aliases SELECT ?1, id FROM cameras WHERE public_id = ?2 "
        "AND NOT EXISTS (SELECT 1 FROM cameras WHERE public_id = ?1)",
        (alias, camera_id),
    )


def count_recordings(connection: sqlite3.Connection, camera_id: str | None) -> int:
    """Return the number of recordings of the camera whose `Camera.id` is `camera_id`."""
    return connection.execute(
        "SELECT count(*) FROM recordings "
        "WHERE camera_id = (SELECT id FROM cameras WHERE public_id = ?)",
        (camera_id,),
    ).fetchone()[0]


def resolve_camera(connection: sqlite3.Connection, camera: Camera) -> Camera:
    """Return `camera`, with the ID and the name that it had before its files were moved."""
    row = connection.execute(
        "SELECT public_id, name FROM camera_aliases JOIN cameras ON id = camera_id WHERE alias = ?",
        (camera.id,),
    ).fetchone()
    return replace(camera, id=row[0], name=row[1]) if row else camera


def delete_unused_camera(connection: sqlite3.Connection, public_id: str | None) -> None:
    """Delete the camera `public_id` if it has no recordings or verdicts, within a transaction."""
    for (camera_id,) in connection.execute(
        "SELECT id FROM cameras WHERE public_id = ? "
        "AND NOT EXISTS (SELECT 1 FROM recordings WHERE camera_id = cameras.id) "
        "AND NOT EXISTS (SELECT 1 FROM event_verdicts WHERE camera_id = cameras.id)",
        (public_id,),
    ).fetchall():
        connection.execute("DELETE FROM coverage WHERE camera_id = ?", (camera_id,))
        connection.execute("DELETE FROM cameras WHERE id = ?", (camera_id,))
