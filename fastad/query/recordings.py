"""The order of a camera's recordings that have no clock."""

import os
import sqlite3

from fastad.utils.text import get_natural_sort_key


def read_unclocked_durations(connection: sqlite3.Connection, camera_id: int) -> dict[int, float]:
    """Return the duration of each row of `recordings` with no clock, by ID in order of name."""
    rows = connection.execute(
        "SELECT id, duration, path FROM recordings WHERE camera_id = ? AND start_time IS NULL",
        (camera_id,),
    ).fetchall()
    rows.sort(key=lambda row: get_natural_sort_key(os.fsdecode(row[2])))
    return {row[0]: row[1] for row in rows}
