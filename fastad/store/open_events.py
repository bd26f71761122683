"""Closing of the events whose end was never written, as after a `kill -9`."""

import json
import sqlite3
import time

from fastad.store.database import write_transaction
from fastad.utils.text import escape_unprintable

WRITE_TIMEOUT_SECONDS = 60.0  # a camera writes every few seconds; after this, it has stopped


def close_other_events(
    connection: sqlite3.Connection, camera_name: str, open_event_ids: list[str]
) -> None:
    """Close all events of the live camera `camera_name` but `open_event_ids`."""
    connection.execute(
        "UPDATE inbox INDEXED BY inbox_open_events SET is_open = 0 WHERE is_open "
        "AND camera_id IN (SELECT id FROM cameras WHERE name = ?) "
        "AND event_id NOT IN (SELECT value FROM json_each(?))",
        (escape_unprintable(camera_name), json.dumps(open_event_ids)),
    )


def close_abandoned_events(connection: sqlite3.Connection) -> None:
    """Close the events of the cameras that no process writes any more."""
    row_ids = connection.execute(
        "SELECT id FROM inbox INDEXED BY inbox_open_events WHERE is_open AND ("
        "SELECT start_time + duration FROM recordings WHERE camera_id = inbox.camera_id "
        "ORDER BY start_time DESC) < ?",
        (time.time() - WRITE_TIMEOUT_SECONDS,),
    ).fetchall()
    if row_ids:
        with write_transaction(connection):
            connection.executemany("UPDATE inbox SET is_open = 0 WHERE id = ?", row_ids)
