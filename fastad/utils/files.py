"""Atomic file writes, overwrite protection and path helpers."""

import errno
import filecmp
import itertools
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fastad.errors import FastadError
from fastad.utils.csv_reader import has_header

type StrPath = str | os.PathLike[str]
TEMP_FILE_PATTERN = ".fastad-*.part"  # the names of files that are being written
DATABASE_NAME = "index.sqlite"  # in an index directory
MEDIA_CACHE_NAME = "cache"  # likewise; the directory of what the server encodes on demand
CACHED_MEDIA_PATTERN = re.compile(r"(picture|clip|recap)-[0-9a-f]{16}\.(jpg|mp4)(\.txt)?")
VERDICT_COLUMNS = ("video", "start", "end", "verdict")
_DATABASE_FILE_NAMES = [DATABASE_NAME + suffix for suffix in ("", "-wal", "-shm", "-journal")]
_INDEX_MODEL_PATTERN = re.compile(r"[0-9a-f]{24}/(view-.*\.model|views\.safetensors)")
_DISK_TEMP_DIRECTORY = "/var/tmp"  # many systems keep /tmp in memory
_HEADER_SEARCH_BYTES = 2**14
_MAX_FILE_NAME_BYTES = 180
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_temp_path_owners: dict[Path, int] = {}  # path -> writer's PID, since a fork inherits this dict


class ProtectedFileError(FastadError, ValueError):
    """An output would overwrite a user's file that cannot be regenerated."""


def get_default_state_directory() -> Path:
    """Return fastad's configuration directory, which need not exist."""
    import click

    return Path(click.get_app_dir("fastad"))


def get_disk_temp_directory() -> str:
    """Return the directory for large temporary files: TMPDIR if set, or else one on a disk."""
    is_default = not os.environ.get("TMPDIR") and os.access(_DISK_TEMP_DIRECTORY, os.W_OK)
    return _DISK_TEMP_DIRECTORY if is_default else tempfile.gettempdir()


def check_not_protected_file(path: StrPath) -> None:
    """Raise ProtectedFileError if `path` is part of an index, or has a verdict file's header."""
    target = Path(path).resolve()
    if target.name in _DATABASE_FILE_NAMES or (
        _INDEX_MODEL_PATTERN.fullmatch(f"{target.parent.name}/{target.name}") and target.exists()
    ):
        raise ProtectedFileError(
            f"{os.fspath(path)} is part of an index; choose another output path"
        )
    head = b""
    if os.path.isfile(path):
        with suppress(PermissionError), open(path, "rb") as file:
            head = file.read(_HEADER_SEARCH_BYTES)
    # The header is ASCII, so this also finds it in encodings that the reader rejects (UTF-16).
    if has_header(head.replace(b"\0", b"").decode("ascii", "ignore"), VERDICT_COLUMNS):
        raise ProtectedFileError(f"{os.fspath(path)} is a verdict file; choose another output path")


@contextmanager
def atomic_write(
    path: StrPath, mode: str = "wb", *, allow_protected: bool = False, **options: Any
) -> Iterator[IO]:
    """Open a temporary file that replaces `path` when the block exits without an exception.

    `mode` and `options` are passed to `open`. A pipe or device is written directly.

    Raises:
        ProtectedFileError: `path` is a verdict file or part of an index, unless `allow_protected`.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # never replace a pipe or device
        with open(path, mode, **options) as file:
            yield file
        return
    if not allow_protected:
        check_not_protected_file(path)
    target_path = Path(path).resolve()
    with reserve_temp_path(target_path, path) as temp_path:
        with _open_with_fsync(temp_path, mode, **options) as file:
            if target_path.exists():
                temp_path.chmod(target_path.stat().st_mode)
            yield file
        if not allow_protected:
            check_not_protected_file(path)  # one may have been saved there during a long write
        temp_path.replace(target_path)


def write_without_overwrite(path: Path, write_fn: Callable[[IO[bytes]], object]) -> Path:
    """Write a file atomically, without replacing an existing one.

    Args:
        path: The preferred path. If it exists with different contents, -2, -3 and so on is appended
            to its stem.
        write_fn: Writes the contents to the binary file that it receives.

    Returns:
        The path of the new file, or of an existing file with identical contents.
    """
    with reserve_temp_path(path, path) as temp_path:
        with _open_with_fsync(temp_path, "wb") as file:
            write_fn(file)
        for suffix_number in itertools.count(1):
            candidate_path = (
                path.with_stem(f"{path.stem}-{suffix_number}") if suffix_number > 1 else path
            )
            if _create_exclusive(candidate_path, temp_path) or (
                candidate_path.is_file() and filecmp.cmp(temp_path, candidate_path, shallow=False)
            ):
                break
    return candidate_path


def _create_exclusive(path: Path, temp_path: Path) -> bool:
    """Link or move `temp_path` to `path`, and return False if `path` already exists."""
    with suppress(FileExistsError):
        try:
            path.hardlink_to(temp_path)
        except OSError:  # the name exists, or the file system has no hard links (FAT, SMB)
            path.touch(exist_ok=False)  # a kill before the next line leaves an empty file
            temp_path.replace(path)
        return True
    return False


@contextmanager
def reserve_temp_path(target_path: Path, display_path: StrPath) -> Iterator[Path]:
    """Yield a unique path in the directory of `target_path`, and delete its file on exit.

    An OSError about the temporary file, or about a full disk, is given `display_path` as its name.
    """
    temp_path = target_path.with_name(TEMP_FILE_PATTERN.replace("*", os.urandom(6).hex()))
    _temp_path_owners[temp_path] = os.getpid()
    try:
        yield temp_path
    except OSError as error:
        if error.filename == str(temp_path) or (
            error.errno in _NO_SPACE_ERRNOS and not error.filename
        ):
            error.filename = os.fspath(display_path)
        raise
    finally:
        if temp_path.exists():
            temp_path.unlink()
        del _temp_path_owners[temp_path]


def exit_on_signal(signal_number: int, frame: object) -> None:
    """Remove this process's temporary files, then take the default action of `signal_number`.

    This is a signal handler; `frame` is unused.
    """
    for temp_path, pid in _temp_path_owners.copy().items():
        if pid == os.getpid():
            with suppress(OSError):
                temp_path.unlink()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


@contextmanager
def _open_with_fsync(path: Path, mode: str, **options: Any) -> Iterator[IO]:
    with open(path, mode, **options) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def to_path_list(paths: StrPath | Iterable[StrPath]) -> list[str]:
    """Return `paths`, which is one path or an iterable of them, as a list of strings."""
    path_iterable = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in path_iterable]


def sanitize_file_name(text: str) -> str:
    """Convert `text` to a portable file name that is neither hidden nor parsed as an option."""
    sanitized = (
        re.sub(r"[^\w.,()@ -]+", "_", text).encode()[-_MAX_FILE_NAME_BYTES:].decode(errors="ignore")
    )
    return sanitized.lstrip(".-@ _") or "clip"


def get_file_signature(path: StrPath) -> str:
    """Return the size and modification time of `path` as a string, for change detection."""
    file_stat = os.stat(path)
    return f"{file_stat.st_size} {file_stat.st_mtime_ns}"
