"""The pictures in an index: one of each track and event, and one of each camera's whole view."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple


class Thumbnail(NamedTuple):
    """The picture of a track or an event.

    Attributes:
        id: The ID of the track or event.
        position_hash: Identifies what it shows within its recording, even if `id` changes.
        image: A WebP image.
    """

    id: str
    position_hash: int
    image: bytes


def read_thumbnail(connection: sqlite3.Connection, public_id: str) -> bytes | None:
    """Return the WebP image of the track or event `public_id`, or None if it has none."""
    row = connection.execute(
        "SELECT image FROM thumbnails WHERE public_id = ? ORDER BY rowid DESC", (public_id,)
    ).fetchone()
    return row[0] if row else None


def read_view_thumbnail(connection: sqlite3.Connection, camera_id: str) -> bytes | None:
    """Return a recent JPEG image of the view of the camera whose `Camera.id` is `camera_id`."""
    row = connection.execute(
        "SELECT image FROM view_thumbnails JOIN cameras ON id = camera_id WHERE public_id = ?",
        (camera_id,),
    ).fetchone()
    return row[0] if row else None


def read_recording_thumbnails(connection: sqlite3.Connection, public_id: str) -> dict[int, bytes]:
    """Return the images of a few recordings with `public_id`, by `Thumbnail.position_hash`."""
    rows = connection.execute(
        "SELECT position_hash, image FROM thumbnails "
        "WHERE recording_id IN (SELECT id FROM recordings WHERE public_id = ? LIMIT 8)",
        (public_id,),
    )
    return dict(rows.fetchall())


def add_thumbnails(
    connection: sqlite3.Connection, recording_id: int, thumbnails: Iterable[Thumbnail]
) -> None:
    """Insert or replace the `thumbnails` of the row `recording_id`, within a transaction."""
    connection.executemany(
        "REPLACE INTO thumbnails (recording_id, public_id, position_hash, image) "
        "VALUES (?, ?, ?, ?)",
        ((recording_id, *thumbnail) for thumbnail in thumbnails),
    )


def set_view_thumbnail(connection: sqlite3.Connection, recording_id: int, image: bytes) -> None:
    """Store `image` for the camera of the row `recording_id`, unless it has a later one."""
    connection.execute(
        """
        INSERT INTO view_thumbnails SELECT camera_id, start_time + duration, ?
        FROM recordings WHERE id = ?
        ON CONFLICT DO UPDATE SET time = excluded.time, image = excluded.image
        WHERE coalesce(excluded.time >= time, time IS NULL)
        """,
        (image, recording_id),
    )
