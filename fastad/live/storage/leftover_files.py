"""Deletion of fastad's files that no index lists: cached ones, and those that a crash left."""

import os
import re
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fastad.live.addresses import CameraAddress
from fastad.store.coverage import read_pruned_period
from fastad.utils.files import CACHED_MEDIA_PATTERN, MEDIA_CACHE_NAME, TEMP_FILE_PATTERN
from fastad.utils.text import escape_unprintable

_MIN_AGE_SECONDS = 600.0  # a newer file may be in use, also by another process
_MAX_CACHE_SECONDS = 86_400.0  # by which a cached file can outlast its footage
_EVENT_FILE_NAME = re.compile(
    r"(?P<event_id>(?P<stem>.+)_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d+(-\d+)?)\.(jpg|mp4|avi|mkv)"
)


def delete_cached_media(index_directory: Path, max_age_seconds: float) -> None:
    """Delete the server's cached pictures and videos after `max_age_seconds`, or at most a day."""
    paths = (index_directory / MEDIA_CACHE_NAME).glob("*")
    _delete_old_files(
        (path for path in paths if CACHED_MEDIA_PATTERN.fullmatch(path.name)),
        min(max_age_seconds, _MAX_CACHE_SECONDS),
    )


def delete_temporary_files(directory: Path, depth: int) -> None:
    """Delete fastad's abandoned temporary files in `directory` and `depth` levels below it."""
    for level in range(depth + 1):
        _delete_old_files(directory.glob("*/" * level + TEMP_FILE_PATTERN), _MIN_AGE_SECONDS)


def delete_orphaned_clips(
    connection: sqlite3.Connection, directory: Path, addresses: Iterable[CameraAddress]
) -> None:
    """Delete the clips and snapshots in `directory` that belong to no event of the index.

    Only a file that is named like one of an event of `addresses`, and was written in the period
    that retention has deleted of that camera, is known to be one.
    """
    periods_by_stem = {
        address.file_stem: [
            period
            for (camera_id,) in connection.execute(
                "SELECT id FROM cameras WHERE name = ?", (escape_unprintable(address.name),)
            ).fetchall()
            if (period := read_pruned_period(connection, camera_id))
        ]
        for address in addresses
    }
    query = "SELECT 1 FROM inbox WHERE event_id = ?"
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        for entry in entries:
            match = _EVENT_FILE_NAME.fullmatch(entry.name)
            if not (match and (periods := periods_by_stem.get(match["stem"]))):
                continue
            if connection.execute(query, (match["event_id"],)).fetchone():
                continue
            with suppress(OSError):
                modified_time = entry.stat(follow_symlinks=False).st_mtime
                if any(start <= modified_time <= end for start, end in periods):
                    _delete_old_files([Path(entry)], _MIN_AGE_SECONDS)


def _delete_old_files(paths: Iterable[Path], min_age_seconds: float) -> None:
    for path in paths:
        with suppress(OSError):
            if path.lstat().st_mtime < time.time() - min_age_seconds:
                path.unlink()
