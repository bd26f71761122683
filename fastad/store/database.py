"""Connections to an index, its transactions and its migration to the current schema version."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from fastad.errors import DatabaseError
from fastad.store import schema
from fastad.store.disk_reserve import prepare_wal
from fastad.store.file_locks import lock_file
from fastad.store.track_blocks import update_track_blocks
from fastad.utils.files import DATABASE_NAME, StrPath

_SCAN_LOCK_NAME = ".lock"
_UNFINISHED_MARKER_NAME = ".unfinished"
_LOCK_TIMEOUT_SECONDS = 60.0
_CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
FULL_DISK_ERROR_NAMES = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
_MAX_WAL_BYTES = 2**22  # to which the log is truncated after a checkpoint


@contextmanager
def open_index(
    directory: StrPath,
    mode: Literal["read", "write", "create"] = "read",
    timeout: float = _LOCK_TIMEOUT_SECONDS,
) -> Iterator[sqlite3.Connection]:
    """Open the index in `directory`, and migrate it if it has an earlier schema version.

    Args:
        directory: The index directory.
        mode: "read" gives one snapshot of an existing index, whatever is written meanwhile.
            "write" allows `write_transaction`, and its commits survive a power failure, as a
            verdict must. "create" also creates a missing index, and commits without that fsync.
        timeout: Seconds to wait for another writer.

    Raises:
        DatabaseError: There is no usable index, or SQLite fails within the block.
    """
    path = Path(directory, DATABASE_NAME)
    if mode == "create":
        path.parent.mkdir(parents=True, exist_ok=True)
    elif os.path.isdir(directory) and not os.access(directory, os.X_OK):
        raise DatabaseError(f"{os.fspath(directory)}: permission denied; run this as its owner")
    elif not path.is_file():
        raise DatabaseError(
            f"{os.fspath(directory)} has no index; create one with `fastad index INPUT -o DIR`"
        )
    # `Path.as_uri` takes 40 ms to import urllib.request.
    uri_path = quote(os.fsencode(path.absolute().as_posix()), "/:")
    uri = f"file:///{uri_path.removeprefix('/')}"
    if not prepare_wal(path) and mode == "read":
        uri += "?immutable=1"  # a reader of a WAL database otherwise creates two files
    try:
        with closing(
            sqlite3.connect(
                uri,
                timeout=timeout,
                check_same_thread=False,
                uri=True,
                autocommit=True,
            )
        ) as connection:
            try:
                _migrate_schema(connection, path)
            except sqlite3.OperationalError as error:
                if mode != "read" or not error.sqlite_errorname.startswith("SQLITE_READONLY"):
                    raise
                _create_temporary_tables(connection, path)
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute(f"PRAGMA synchronous = {'FULL' if mode == 'write' else 'NORMAL'}")
            connection.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
            if mode == "read":
                connection.execute("PRAGMA query_only = ON")
                connection.execute("BEGIN")
            yield connection
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.ProgrammingError | sqlite3.IntegrityError):
            raise
        if (error_name := getattr(error, "sqlite_errorname", "")) in FULL_DISK_ERROR_NAMES:
            raise DatabaseError(f"{path}: the disk is full") from error
        is_corrupt = error_name.startswith(_CORRUPTION_ERROR_NAMES)
        hint = "; move it away and index the footage again, which reuses the models" * is_corrupt
        raise DatabaseError(f"{path}: {error}{hint}") from error


@contextmanager
def write_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Apply the block's statements on `connection` all together, or not at all.

    A nested block is part of the outer transaction.
    """
    if connection.in_transaction:
        yield
        return
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        update_track_blocks(connection)
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


@contextmanager
def lock_index(directory: StrPath) -> Iterator[None]:
    """Keep other scans out of the existing index in `directory`, but not readers or live cameras.

    `has_unfinished_scan` is true from then on, until such a block completes.

    Raises:
        DatabaseError: Another scan has the lock.
    """
    busy_message = f"another scan is writing to {os.fspath(directory)}; run this again when it ends"
    with lock_file(Path(directory, _SCAN_LOCK_NAME), busy_message):
        (marker_path := Path(directory, _UNFINISHED_MARKER_NAME)).touch()
        yield
        marker_path.unlink(missing_ok=True)


def is_read_only(directory: StrPath) -> bool:
    """Return whether this process lacks the permission to write to the index in `directory`."""
    return not all(os.access(path, os.W_OK) for path in (directory, Path(directory, DATABASE_NAME)))


def has_unfinished_scan(directory: StrPath) -> bool:
    """Return whether the last scan into the index in `directory` is running or was interrupted."""
    return os.path.exists(os.path.join(directory, _UNFINISHED_MARKER_NAME))


def _migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    if _read_version(connection, path) == len(schema.MIGRATIONS):
        return
    connection.execute("PRAGMA auto_vacuum = FULL")  # a replaced scan's space is returned
    connection.execute("PRAGMA journal_mode = WAL")
    with write_transaction(connection):  # the version is read again, now that this is the writer
        for script in schema.MIGRATIONS[_read_version(connection, path) :]:
            connection.executescript(script)
        connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")


def _create_temporary_tables(connection: sqlite3.Connection, path: Path) -> None:
    """Give a read-only index the tables of later versions, in memory."""
    connection.execute("PRAGMA temp_store = MEMORY")
    for script in schema.MIGRATIONS[_read_version(connection, path) :]:
        connection.executescript(re.sub("CREATE (?=TABLE|TRIGGER)", "CREATE TEMP ", script))


def _read_version(connection: sqlite3.Connection, path: Path) -> int:
    application_id, version, table_count = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if table_count and application_id != schema.APPLICATION_ID:
        raise DatabaseError(f"{path} is not a fastad index")
    if version > len(schema.MIGRATIONS):
        raise DatabaseError(
            f"{path} has schema version {version}, and this release reads up to "
            f"{len(schema.MIGRATIONS)}; upgrade fastad"
        )
    return version
