"""The thread that applies retention to an index, and cleans up after a crash."""

import math
import sqlite3
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fastad.core.alerts import MessageCallback, Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.core.watch_config import WatchConfig
from fastad.errors import get_error_message
from fastad.live.addresses import CameraAddress
from fastad.live.file_writer import BackgroundFileWriter
from fastad.live.storage.leftover_files import (
    delete_cached_media,
    delete_orphaned_clips,
    delete_temporary_files,
)
from fastad.live.storage.pruning import Pruner
from fastad.live.storage.retention import Retention
from fastad.store.database import open_index
from fastad.store.disk_reserve import create_reserve
from fastad.store.open_events import close_abandoned_events
from fastad.utils.quantities import format_size

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 5.0, 300.0
_MAX_CPU_FRACTION = 0.005  # of one core, which lengthens the interval for a large index
_SWEEP_INTERVAL_SECONDS = 600.0
_LOCK_TIMEOUT_SECONDS = 2  # it also delays a stop
_NOTICE_INTERVAL_SECONDS = 86_400.0


@dataclass(frozen=True)
class StorageStatus:
    """The state of what a `Watch` stores.

    Attributes:
        is_failing: The index or the clips cannot be written or pruned, as on a full disk.
        used_bytes: The size of what live cameras have stored, if `max_age` or `max_size` is given.
        max_bytes: `max_size` in bytes, or None if it is unlimited.
        is_over_limit: What retention must not delete exceeds `max_size`.
        deleted_event_count: The number of events that retention has deleted since the start.
        pruned_at: The Unix time of the last completed pass of retention, if any.
    """

    is_failing: bool = False
    used_bytes: int = 0
    max_bytes: int | None = None
    is_over_limit: bool = False
    deleted_event_count: int = 0
    pruned_at: float | None = None


class StorageMaintenance:
    """Maintains the index and the clips of `config` every few seconds, until `close`.

    Args:
        config: The directories and the limits. It must have an index.
        state_directory: `config.state`, or its default.
        addresses: The cameras of this process.
        writers: Those of the snapshots and clips.
        first_recording_id: Retention ignores the rows of `recordings` before this one.
        stop_event: Interrupts a pass.
        emit: Receives the notices.

    Attributes:
        status: That after the last pass.
    """

    def __init__(
        self,
        config: WatchConfig,
        state_directory: Path,
        addresses: Sequence[CameraAddress],
        writers: Sequence[BackgroundFileWriter],
        first_recording_id: int,
        stop_event: threading.Event,
        emit: MessageCallback,
    ) -> None:
        assert config.index is not None
        self._config, self._addresses, self._emit = config, addresses, emit
        self._index_directory, self._state_directory = Path(config.index), state_directory
        self._clip_directory = None if config.clips is None else Path(config.clips)
        has_retention = config.max_age is not None or config.max_size is not None
        self._retention = Retention(config, stop_event) if has_retention else None
        self._stop_event, self._close_event = stop_event, threading.Event()
        self._first_recording_id = first_recording_id
        self._writers, self._next_sweep_at = writers, -math.inf
        self._next_notice_times: dict[DiagnosticCode, float] = {}
        self.status = StorageStatus()
        self._thread = threading.Thread(target=self._run, name="storage", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """End the thread. Unless `stop_event` is set, apply retention to the last footage too."""
        self._close_event.set()
        self._thread.join()
        if self._retention and not self._stop_event.is_set():
            self._run_pass()

    def _run(self) -> None:
        while True:
            cpu_seconds = time.thread_time()
            self._run_pass()
            interval = (time.thread_time() - cpu_seconds) / _MAX_CPU_FRACTION
            interval = min(max(interval, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)
            if self._close_event.wait(interval):
                return
            for writer in self._writers:
                writer.probe_directory(self._clip_directory or self._index_directory)

    def _run_pass(self) -> None:
        cause = None
        try:
            with open_index(self._index_directory, "write", _LOCK_TIMEOUT_SECONDS) as connection:
                connection.execute("PRAGMA synchronous = NORMAL")  # an fsync would hold the lock
                if time.monotonic() >= self._next_sweep_at:
                    self._next_sweep_at = time.monotonic() + _SWEEP_INTERVAL_SECONDS
                    self._delete_leftover_files(connection)
                if self._retention:
                    pruner = Pruner(connection, self._clip_directory, self._first_recording_id)
                    self._retention.apply_limits(pruner)
                    create_reserve(self._index_directory)
                close_abandoned_events(connection)
        except Exception as error:  # the next pass may succeed
            if getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                return  # a scan may hold the lock for long
            cause = get_error_message(error)
        if self._retention and not self._stop_event.is_set():
            self._report_pass(self._retention, cause)

    def _delete_leftover_files(self, connection: sqlite3.Connection) -> None:
        delete_temporary_files(self._state_directory, depth=2)
        if self._index_directory != self._state_directory:
            delete_temporary_files(self._index_directory, depth=2)
        if self._retention:
            delete_cached_media(self._index_directory, self._config.max_age_seconds)
        if self._clip_directory:
            delete_temporary_files(self._clip_directory, depth=0)
            if self._retention:
                delete_orphaned_clips(connection, self._clip_directory, self._addresses)

    def _report_pass(self, retention: Retention, failure_cause: str | None) -> None:
        """Update `status`, and emit the notices about a pass of `retention`."""
        config, previous = self._config, self.status
        max_bytes = config.max_size_bytes
        self.status = StorageStatus(
            is_failing=bool(failure_cause),
            used_bytes=retention.used_bytes,
            max_bytes=None if max_bytes == math.inf else int(max_bytes),
            is_over_limit=retention.used_bytes > max_bytes and not failure_cause,
            deleted_event_count=retention.deleted_event_count,
            pruned_at=previous.pruned_at if failure_cause else time.time(),
        )
        if failure_cause and not previous.is_failing:
            self._emit_notice(DiagnosticCode.WRITE_FAILED, f"retention failed: {failure_cause}")
        elif previous.is_failing and not failure_cause:
            self._emit_notice(DiagnosticCode.WRITE_RECOVERED, "retention works again")
        if self.status.is_over_limit:
            self._emit_daily_notice(
                DiagnosticCode.SIZE_EXCEEDED,
                f"{format_size(retention.used_bytes)} is stored although max_size is "
                f"{config.max_size}, because incidents and the newest events are never deleted; "
                "raise max_size, or undo verdicts",
            )
        if retention.is_disk_low:
            self._emit_daily_notice(
                DiagnosticCode.DISK_LOW,
                f"the disk is nearly full, so old events are deleted above "
                f"{format_size(retention.max_bytes)} although max_size is {config.max_size}",
            )
        if retention.is_postponed:
            self._emit_daily_notice(
                DiagnosticCode.RETENTION_POSTPONED,
                f"footage older than max_age ({config.max_age}) is kept for now, because it "
                "precedes a long pause or a step of the system clock; check the clock",
            )

    def _emit_daily_notice(self, code: DiagnosticCode, text: str) -> None:
        if time.monotonic() >= self._next_notice_times.get(code, -math.inf):
            self._next_notice_times[code] = time.monotonic() + _NOTICE_INTERVAL_SECONDS
            self._emit_notice(code, text)

    def _emit_notice(self, code: DiagnosticCode, text: str) -> None:
        self._emit(Notice.from_code(str(self._index_directory), code, text))
