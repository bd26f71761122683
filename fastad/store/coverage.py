"""The wall-clock ranges that an index has scanned, merged for each camera and scan mode."""

import sqlite3
from typing import NamedTuple

from fastad.utils.timecodes import TimeRange

_MAX_MERGED_GAP_SECONDS = 1.0  # the times in file names are rounded to this


class ScanMode(NamedTuple):
    """What a scan was able to see.

    Attributes:
        guarantee: That of a quick scan in seconds, or 0 if every frame was decoded.
        has_tracks: Whether the model tracks objects.
        area: `np.packbits` of the analyzed cells among `AREA_SHAPE`, or empty for the whole frame.
    """

    guarantee: float = 0.0
    has_tracks: bool = True
    area: bytes = b""


def add_scan_mode(connection: sqlite3.Connection, scan_mode: ScanMode) -> int:
    """Return the row ID of `scan_mode`, which is inserted if it is new."""
    return connection.execute(
        "INSERT INTO scan_modes (guarantee, has_tracks, area) VALUES (?, ?, ?) "
        "ON CONFLICT DO UPDATE SET id = id RETURNING id",
        scan_mode,
    ).fetchone()[0]


def add_coverage(
    connection: sqlite3.Connection, camera_id: int, scan_mode_id: int, time_range: TimeRange
) -> None:
    """Record `time_range`, in Unix time, as scanned. Call it within a transaction."""
    start, end = time_range
    padded_range = TimeRange(start - _MAX_MERGED_GAP_SECONDS, end + _MAX_MERGED_GAP_SECONDS)
    for other in _pop_overlapping_ranges(connection, camera_id, scan_mode_id, padded_range):
        start, end = min(start, other.start), max(end, other.end)
    _insert_range(connection, camera_id, scan_mode_id, TimeRange(start, end))


def remove_coverage(
    connection: sqlite3.Connection, camera_id: int, scan_mode_id: int, time_range: TimeRange
) -> None:
    """Record `time_range`, in Unix time, as not scanned. Call it within a transaction."""
    for other in _pop_overlapping_ranges(connection, camera_id, scan_mode_id, time_range):
        for start, end in (other.start, time_range.start), (time_range.end, other.end):
            if start < end:
                _insert_range(connection, camera_id, scan_mode_id, TimeRange(start, end))


def add_pruned_period(
    connection: sqlite3.Connection, camera_id: int, time_range: TimeRange
) -> None:
    """Extend the camera's pruned period to include `time_range`, within a transaction."""
    connection.execute(
        "INSERT INTO pruned_periods VALUES (?1, ?2, ?3) "
        "ON CONFLICT DO UPDATE SET start_time = min(start_time, ?2), end_time = max(end_time, ?3)",
        (camera_id, *time_range),
    )


def read_pruned_period(connection: sqlite3.Connection, camera_id: int) -> TimeRange | None:
    """Return the Unix times between which retention has deleted the camera's footage, if any."""
    query = "SELECT start_time, end_time FROM pruned_periods WHERE camera_id = ?"
    row = connection.execute(query, (camera_id,)).fetchone()
    return TimeRange(*row) if row else None


def _pop_overlapping_ranges(
    connection: sqlite3.Connection, camera_id: int, scan_mode_id: int, time_range: TimeRange
) -> list[TimeRange]:
    rows = connection.execute(
        """
        DELETE FROM coverage
        WHERE camera_id = :camera AND scan_mode_id = :mode AND end_time >= :start
        AND start_time <= :end AND start_time >= (  -- bounds the search
            SELECT coalesce(max(start_time), :start) FROM coverage
            WHERE camera_id = :camera AND scan_mode_id = :mode AND start_time <= :start
        )
        RETURNING start_time, end_time
        """,
        {"camera": camera_id, "mode": scan_mode_id, **time_range._asdict()},
    )
    return [TimeRange(*row) for row in rows]


def _insert_range(
    connection: sqlite3.Connection, camera_id: int, scan_mode_id: int, time_range: TimeRange
) -> None:
    connection.execute(
        "INSERT INTO coverage VALUES (?, ?, ?, ?)", (camera_id, scan_mode_id, *time_range)
    )
