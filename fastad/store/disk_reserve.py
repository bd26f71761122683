"""The space that opening an index needs, without which retention could not free a full disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_RESERVE_NAME, _RESERVE_BYTES = ".reserve", 2**19
_OPENING_BYTES = 2**16  # for SQLite's shared-memory file


def create_reserve(directory: Path) -> None:
    """Set space aside in the index `directory`, unless that is done or the disk is nearly full."""
    with suppress(OSError):
        path = directory / _RESERVE_NAME
        if not path.exists() and shutil.disk_usage(directory).free > 4 * _RESERVE_BYTES:
            path.write_bytes(os.urandom(_RESERVE_BYTES))  # a file system may compress zeros


def prepare_wal(database_path: Path) -> bool:
    """Return whether the write-ahead log of a database exists or can be created.

    If the disk is too full for that, the reserve is deleted.
    """
    directory, wal_path = database_path.parent, f"{database_path}-wal"
    if not os.access(directory, os.W_OK):
        return os.path.exists(wal_path)
    with suppress(OSError):
        if os.path.getsize(wal_path):  # a failed attempt leaves an empty one
            return True
    with suppress(OSError):
        usage = shutil.disk_usage(directory)
        if usage.total and usage.free < _OPENING_BYTES:
            (directory / _RESERVE_NAME).unlink()
        return True
    return False
