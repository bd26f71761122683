"""An exclusive lock between processes."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fastad.errors import DatabaseError


@contextmanager
def lock_file(path: Path, busy_message: str) -> Iterator[None]:
    """Hold the lock `path`, or raise DatabaseError with `busy_message` if another holder has it.

    The lock is that of an empty database, so it works on any system and ends with the process.
    """
    with closing(
        sqlite3.connect(path, timeout=1, check_same_thread=False, autocommit=True)
    ) as connection:
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise DatabaseError(busy_message) from None
        yield
