"""`MediaCache`: pictures and videos that are encoded on demand, within limits of CPU and disk."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Depends, HTTPException, Request

from fastad.core.recording import compute_id
from fastad.utils.files import CACHED_MEDIA_PATTERN, MEDIA_CACHE_NAME, TEMP_FILE_PATTERN
from fastad.utils.worker_pool import set_shutdown_event

type MediaKind = Literal["picture", "clip", "recap"]

MAX_CACHE_BYTES = 2**28
MAX_PENDING_COUNT = 200  # of one kind
_MAX_WRITE_PAUSE_SECONDS = 3600.0
_NICENESS = 5  # a much lower priority would keep the cameras waiting for the GIL


class MediaCache:
    """Encodes one file of each `MediaKind` at a time, and keeps the most recently used files.

    They are in a subdirectory of `index_directory` or, if that is read-only, a temporary one.
    """

    def __init__(self, index_directory: Path) -> None:
        self._directory = index_directory / MEDIA_CACHE_NAME
        self._temporary_directory: tempfile.TemporaryDirectory[str] | None = None
        writable_path = self._directory if self._directory.exists() else index_directory
        if self._directory.is_symlink() or not os.access(writable_path, os.W_OK):
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="fastad-")
            self._directory = Path(self._temporary_directory.name)
        self._lock, self._shutdown_event = threading.RLock(), threading.Event()
        self._executors = dict[MediaKind, ThreadPoolExecutor]()
        self._pending = dict[str, Future[Path]]()

    @staticmethod
    def compute_name(kind: MediaKind, content_key: object) -> str:
        """Return the name of a file of `kind` whose content only depends on `content_key`."""
        suffix = ".jpg" if kind == "picture" else ".mp4"
        return f"{kind}-{compute_id(ascii(content_key).encode())}{suffix}"

    def find_file(self, name: str) -> Path | None:
        """Return the file `name` and mark it as used, or return None if it is not cached."""
        path = self._directory / name
        with suppress(OSError):
            if path.is_file(follow_symlinks=False):
                # The modification time is kept, since it is part of the ETag.
                os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
                return path
        return None

    def request_file(
        self, kind: MediaKind, name: str, write_fn: Callable[[Path], object]
    ) -> Future[Path]:
        """Return the future file `name`, which `write_fn` creates atomically unless it exists.

        Raises:
            HTTPException: Too many files are waiting, or the cache is closed.
        """
        with self._lock:
            if future := self._pending.get(name):
                return future
            if path := self.find_file(name):
                (future := Future[Path]()).set_result(path)
                return future
            pending_count = sum(other.startswith(kind) for other in self._pending)
            if pending_count >= MAX_PENDING_COUNT or self._shutdown_event.is_set():
                raise HTTPException(
                    HTTPStatus.SERVICE_UNAVAILABLE, f"too many {kind}s are being encoded; try again"
                )
            if kind not in self._executors:
                self._executors[kind] = ThreadPoolExecutor(1, kind, self._init_thread)
            future = self._executors[kind].submit(self._write_file, name, write_fn)
            self._pending[name] = future
            future.add_done_callback(lambda _: self._remove_pending(name))
            return future

    def close(self) -> None:
        """Cancel all encoding, and delete the temporary directory if there is one."""
        with self._lock:
            self._shutdown_event.set()
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
        if self._temporary_directory:
            self._temporary_directory.cleanup()

    def _init_thread(self) -> None:
        set_shutdown_event(self._shutdown_event)
        if sys.platform == "linux":  # elsewhere it would apply to the whole process
            with suppress(OSError):
                os.nice(_NICENESS)

    def _write_file(self, name: str, write_fn: Callable[[Path], object]) -> Path:
        self._directory.mkdir(exist_ok=True)
        (path := self._directory / name).unlink(missing_ok=True)  # it may be a symbolic link
        write_fn(path)
        self._evict_files(path)
        return path

    def _remove_pending(self, name: str) -> None:
        with self._lock:
            del self._pending[name]

    def _evict_files(self, new_path: Path) -> None:
        """Delete the least recently used files above `MAX_CACHE_BYTES`, but not `new_path`."""
        stats = dict[Path, os.stat_result]()
        for path in self._directory.iterdir():
            with suppress(OSError):
                if CACHED_MEDIA_PATTERN.fullmatch(path.name):  # any other may be the user's
                    stats[path] = path.lstat()
                elif (
                    path.match(TEMP_FILE_PATTERN)
                    and path.lstat().st_mtime < time.time() - _MAX_WRITE_PAUSE_SECONDS
                ):
                    path.unlink()  # its process was killed
        total_bytes = sum(stat.st_size for stat in stats.values())
        for path in sorted(stats.keys() - {new_path}, key=lambda path: stats[path].st_atime_ns):
            if total_bytes <= MAX_CACHE_BYTES:
                break
            total_bytes -= stats[path].st_size
            with suppress(OSError):
                path.unlink()


async def _get_media_cache(request: Request) -> MediaCache:
    return request.app.state.media_cache


Cache = Annotated[MediaCache, Depends(_get_media_cache)]
