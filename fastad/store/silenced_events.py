"""The signatures of an index's events, and which events its verdicts silence.

All functions that write must be called within a transaction.
"""

import sqlite3
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fastad.core.camera_verdicts import CameraVerdicts, SignedVerdict, decode_signatures
from fastad.core.event_signatures import MarkedEvents, compute_signature
from fastad.core.events import Event
from fastad.core.result import Result
from fastad.store.recordings import read_stored_result

# A verdict on an open event also covers how that event continues for this long.
_CONTINUATION_SECONDS = 30.0
_BATCH_ROW_COUNT = 4096


def read_camera_verdicts(connection: sqlite3.Connection, camera_id: int) -> CameraVerdicts:
    """Return the verdicts of the camera with the row ID `camera_id`."""
    rows = connection.execute(
        "SELECT id, event_id, is_normal, signature FROM event_verdicts "
        "WHERE camera_id = ? AND signature NOT NULL ORDER BY id",
        (camera_id,),
    )
    return CameraVerdicts(list(map(SignedVerdict._make, rows)))


def apply_verdicts_to_events(
    connection: sqlite3.Connection,
    camera_id: int,
    result: Result,
    events: Mapping[int, Event],
    open_event_ids: Collection[str] = (),
    alerted_event_ids: Collection[str] = (),
) -> None:
    """Store the signatures of events that were just inserted, and silence the repeats among them.

    Args:
        connection: The index.
        camera_id: The row ID of their camera.
        result: Their recording.
        events: The events, by row ID.
        open_event_ids: The events that have not ended.
        alerted_event_ids: The events that have raised an alert, and so must stay new.
    """
    if not events:
        return
    signatures = _add_signatures(connection, result, events, open_event_ids)
    changed_signatures = []
    for event_id, signature in signatures.items():
        row = connection.execute(
            "SELECT signature FROM event_verdicts "
            "WHERE event_id = ? AND time > ? AND signature != ?",
            (event_id, time.time() - _CONTINUATION_SECONDS, signature),
        ).fetchone()
        if row:
            connection.execute(
                "UPDATE event_verdicts SET signature = ?, revision = revision + 1 "
                "WHERE event_id = ?",
                (signature, event_id),
            )
            changed_signatures += [row[0], signature]
    rows = [item for item in signatures.items() if item[0] not in alerted_event_ids]
    _update_silenced_events(connection, read_camera_verdicts(connection, camera_id), rows)
    apply_verdict_change(connection, camera_id, changed_signatures)


def apply_verdict_change(
    connection: sqlite3.Connection, camera_id: int, changed_signatures: Sequence[bytes]
) -> None:
    """Update a camera's events, after verdicts with `changed_signatures` were added or removed."""
    if not changed_signatures:
        return
    verdicts = read_camera_verdicts(connection, camera_id)
    changed = MarkedEvents(decode_signatures(changed_signatures))
    # A Normal verdict also changes the effect of the incidents that it covers.
    changed = MarkedEvents(np.append(changed.signatures, verdicts.list_covered_incidents(changed)))
    cursor = connection.execute(
        "SELECT event_id, signature FROM inbox JOIN event_signatures USING (id) "
        "WHERE +camera_id = ?",  # not by an index on status, which changes meanwhile
        (camera_id,),
    )
    while rows := cursor.fetchmany(_BATCH_ROW_COUNT):
        indexes = changed.find_repeats(decode_signatures([signature for _, signature in rows]))
        affected_rows = [rows[index] for index in np.flatnonzero(indexes >= 0)]
        _update_silenced_events(connection, verdicts, affected_rows)


def add_missing_signatures(connection: sqlite3.Connection, camera_id: int) -> None:
    """Store the signatures of the events of `camera_id` that an earlier release wrote."""
    for (recording_id,) in connection.execute(
        "SELECT DISTINCT recording_id FROM events WHERE id IN (SELECT id FROM inbox "
        "WHERE camera_id = ? AND id NOT IN (SELECT id FROM event_signatures))",
        (camera_id,),
    ).fetchall():
        if result := read_stored_result(connection, recording_id):
            statement = "SELECT public_id, id FROM events WHERE recording_id = ?"
            row_ids = dict(connection.execute(statement, (recording_id,)))
            events = {row_ids[event.id]: event for event in result.events if event.id in row_ids}
            _add_signatures(connection, result, events)


def _add_signatures(
    connection: sqlite3.Connection,
    result: Result,
    events: Mapping[int, Event],
    open_event_ids: Collection[str] = (),
) -> dict[str, bytes]:
    """Store the signatures of `events`, which are by row ID, and return them by event ID."""
    assert result.camera
    assert result.camera.frame_size
    frame_width = result.camera.frame_size[0]
    if not all(event.trajectory for event in events.values()):
        result = replace(result, frames=result.summarize())  # once, not in each `get_trajectory`
    signatures = {}
    for row_id, event in events.items():
        assert event.id
        signatures[event.id] = compute_signature(
            event,
            frame_width,
            is_open=event.id in open_event_ids,
            trajectory=result.get_trajectory(event),
        ).tobytes()
        connection.execute(
            "REPLACE INTO event_signatures VALUES (?, ?)", (row_id, signatures[event.id])
        )
    return signatures


def _update_silenced_events(
    connection: sqlite3.Connection, verdicts: CameraVerdicts, rows: Sequence[tuple[str, bytes]]
) -> None:
    """Make `silenced_events` follow `verdicts`, for `rows` of (event ID, signature)."""
    signatures = decode_signatures([signature for _, signature in rows])
    verdict_ids = verdicts.find_silencing_verdicts(signatures).tolist()
    pairs = [
        (event_id, 0 if event_id in verdicts.event_ids else verdict_id)
        for (event_id, _), verdict_id in zip(rows, verdict_ids, strict=True)
    ]
    connection.executemany(
        "DELETE FROM silenced_events WHERE event_id = ? AND verdict_id != ?", pairs
    )
    connection.executemany(
        "INSERT INTO silenced_events VALUES (?, ?) ON CONFLICT DO NOTHING",
        [pair for pair in pairs if pair[1]],
    )
