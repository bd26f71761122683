"""Packed copies of consecutive rows of `tracks`, which a search reads much faster than the rows.

Triggers empty a block when one of its rows changes, and `write_transaction` packs it again.
"""

import sqlite3
import struct
from collections.abc import Iterator

from fastad.store.schema import TRACK_BLOCK_BITS
from fastad_ext.visits import RECORD_HEADER_FORMAT, find_track_cells

UNKNOWN_TIME = 1e11  # tracks without a clock get later times, which order them by recording
_RECORDING_SECONDS = 1e6
_RECORD_HEADER, _POINT_BYTES = struct.Struct(RECORD_HEADER_FORMAT), 8
TRACK_TIME_SQL = f"coalesce(time, {UNKNOWN_TIME} + {_RECORDING_SECONDS} * recording_id + start)"


def update_track_blocks(connection: sqlite3.Connection) -> None:
    """Pack the blocks whose tracks have changed. Call it within a transaction."""
    for block_id in _list_stale_blocks(connection):
        connection.execute(
            "UPDATE track_blocks SET start_time = ?, end_time = ?, records = ? WHERE id = ?",
            (*_pack_block(connection, block_id), block_id),
        )
        connection.execute("DELETE FROM track_blocks WHERE id = ? AND records = x''", (block_id,))


def read_track_blocks(connection: sqlite3.Connection, start: float, end: float) -> Iterator[bytes]:
    """Yield blocks for `TrackSelector` with all tracks from the Unix time `start` to `end`."""
    for (records,) in connection.execute(
        "SELECT records FROM track_blocks WHERE start_time <= ? AND end_time >= ?", (end, start)
    ):
        yield records
    for block_id in _list_stale_blocks(connection):  # another program has edited `tracks`
        yield _pack_block(connection, block_id)[2]


def _list_stale_blocks(connection: sqlite3.Connection) -> list[int]:
    rows = connection.execute("SELECT id FROM track_blocks WHERE start_time IS NULL")
    return [block_id for (block_id,) in rows]


def _pack_block(connection: sqlite3.Connection, block_id: int) -> tuple[float, float, bytes]:
    """Return the block's earliest time, its latest time and its records."""
    start_time, end_time, parts = float("inf"), float("-inf"), list[bytes]()
    for time, score, track_id, camera_id, duration, trajectory in connection.execute(
        f"SELECT {TRACK_TIME_SQL}, score, id, camera_id, end - start, trajectory "
        "FROM tracks WHERE id >= ? AND id < ?",
        (block_id << TRACK_BLOCK_BITS, (block_id + 1) << TRACK_BLOCK_BITS),
    ):
        start_time, end_time = min(start_time, time), max(end_time, time + duration + 1)
        cells, point_count = find_track_cells(trajectory), len(trajectory) // _POINT_BYTES
        header = _RECORD_HEADER.pack(time, cells, score, track_id, camera_id, point_count)
        parts += header, trajectory
    return start_time, end_time, b"".join(parts)
