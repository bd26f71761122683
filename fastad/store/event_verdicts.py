"""The verdicts that are given on an index's events by their IDs, as in the inbox."""

import sqlite3
import time
from typing import Literal

from fastad.store.database import write_transaction
from fastad.store.silenced_events import add_missing_signatures, apply_verdict_change

type VerdictLabel = Literal["normal", "incident"]


def set_event_verdict(
    connection: sqlite3.Connection, event_id: str, label: VerdictLabel | None
) -> bool:
    """Replace the verdict on `event_id`, or remove it if `label` is None.

    The same transaction silences or restores the camera's similar events.

    Returns:
        False if the index has neither that event nor a verdict on it.
    """
    with write_transaction(connection):
        old_rows = connection.execute(
            "DELETE FROM event_verdicts WHERE event_id = ? RETURNING camera_id, signature",
            (event_id,),
        ).fetchall()
        rows = _read_event(connection, event_id) + old_rows
        if not rows:
            return False
        if label:
            connection.execute("DELETE FROM silenced_events WHERE event_id = ?", (event_id,))
            connection.execute(
                "INSERT INTO event_verdicts (event_id, is_normal, time, camera_id, signature) "
                "VALUES (?, ?, ?, ?, ?)",
                (event_id, label == "normal", time.time(), *rows[0]),
            )
        signatures = list({signature for _, signature in rows if signature})
        for camera_id in {camera_id for camera_id, _ in rows}:  # two, if its files have moved
            apply_verdict_change(connection, camera_id, signatures)
    return True


def read_verdict_version(connection: sqlite3.Connection, camera_id: str) -> tuple[int, ...] | None:
    """Return the row ID of the `Camera.id` `camera_id`, then numbers that change with its verdicts.

    The result is None if it has no verdicts.
    """
    rows = connection.execute(
        "SELECT camera_id, count(*), max(id), sum(revision) FROM event_verdicts "
        "WHERE camera_id = (SELECT id FROM cameras WHERE public_id = ?) GROUP BY camera_id",
        (camera_id,),
    ).fetchall()
    return rows[0] if rows else None


def _read_event(connection: sqlite3.Connection, event_id: str) -> list[tuple[int, bytes | None]]:
    """Return the camera's row ID and the signature of `event_id`, in a list that may be empty."""
    statement = "SELECT id, camera_id FROM inbox WHERE event_id = ?"
    if not (row := connection.execute(statement, (event_id,)).fetchone()):
        return []
    add_missing_signatures(connection, row[1])
    return connection.execute(
        "SELECT camera_id, signature FROM inbox LEFT JOIN event_signatures USING (id) WHERE id = ?",
        row[:1],
    ).fetchall()
