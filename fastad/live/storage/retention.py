"""The retention policy: which live recordings are deleted to meet an age and a size limit."""

import math
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastad.core.watch_config import WatchConfig
from fastad.live.storage.pruning import LiveRecording, Pruner, StoredSize
from fastad.store.open_events import WRITE_TIMEOUT_SECONDS
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import TimeRange

# Bounds what a wrong clock or another program's files can cost, and what verdicts can displace.
_SAFETY_FRACTION = 0.1
_MIN_FREE_BYTES, _MIN_FREE_FRACTION = 500_000_000, 0.05  # of a disk; the smaller applies
_SETTLING_SECONDS = 1800.0  # after a recording's end, its tracks and clips stop growing
_SIZE_CACHE_SECONDS = 86_400.0
_MAX_ROW_OVERHEAD = 2.0  # the database's size over the estimated size of its rows
_MIN_PAUSE_SECONDS = 0.005


class Retention:
    """Applies the limits of `config` to its index.

    Args:
        config: The limits and the directories.
        stop_event: Ends a pass after its current transaction.

    Attributes:
        used_bytes: The size of the live cameras' rows, clips and snapshots.
        max_bytes: The size limit of the last pass.
        is_disk_low: A nearly full disk made that limit lower than `max_size` and `used_bytes`.
        deleted_event_count: The number of events deleted so far.
        is_postponed: The last pass kept footage that is too old according to the system clock.
    """

    def __init__(self, config: WatchConfig, stop_event: threading.Event) -> None:
        self._config, self._stop_event = config, stop_event
        self._sizes: dict[LiveRecording, StoredSize] = {}  # of the settled recordings
        self._sizes_expire_at = -math.inf
        self._row_bytes = self._file_bytes = self._peak_bytes = 0
        self._last_recordings, self._idle_since = list[LiveRecording](), time.monotonic()
        self._error: Exception | None = None
        self.used_bytes = self.deleted_event_count = 0
        self.max_bytes = config.max_size_bytes
        self.is_disk_low = self.is_postponed = False

    def apply_limits(self, pruner: Pruner) -> None:
        """Delete what is too old, and then the oldest recordings until the size limit is met.

        Raises:
            OSError: A file could not be deleted. The pass continued with the next recording.
            sqlite3.OperationalError: Likewise for the index.
        """
        recordings, self._error = pruner.list_recordings(), None
        # A fast replay's footage is dated in the future.
        now = max([time.time(), *(recording.end_time for recording in recordings[-1:])])
        sizes = self._measure_recordings(pruner, recordings, now)
        max_age = self._config.max_age_seconds
        if recordings[-1:] != self._last_recordings:
            self._last_recordings, self._idle_since = recordings[-1:], time.monotonic()
        idle_range = TimeRange(now - (time.monotonic() - self._idle_since), now)
        recorded_ranges = [TimeRange(r.start_time, r.end_time) for r in recordings]
        cutoff = find_expiry_time([*recorded_ranges, idle_range], now, max_age)
        late_time = now - (1 + _SAFETY_FRACTION) * max_age
        self.is_postponed = any(
            r.is_covered and cutoff < r.end_time < late_time for r in recordings
        )
        expired = {
            recording
            for recording in recordings
            if recording.end_time <= min(cutoff, now - WRITE_TIMEOUT_SECONDS)
        }
        for recording in sorted(expired):
            self._run_steps(pruner, recording, pruner.prune_recording(recording), sizes, 0)
        self._peak_bytes = max(self._peak_bytes, self.used_bytes)
        self.max_bytes = self._compute_max_bytes()
        self.is_disk_low = self.max_bytes < min(self._config.max_size_bytes, self.used_bytes)
        # The newest footage stays even if the events with verdicts take all the space.
        newer_bytes = sum(sum(sizes[r]) for r in recordings if r not in expired)
        for recording in (r for r in recordings if r not in expired):
            deletable_bytes = newer_bytes - _SAFETY_FRACTION * self.max_bytes
            if self.used_bytes <= self.max_bytes or deletable_bytes <= 0:
                break
            newer_bytes -= sum(sizes[recording])
            is_growing = recording.start_time <= now < recording.end_time + WRITE_TIMEOUT_SECONDS
            steps = (pruner.prune_files if is_growing else pruner.prune_recording)(recording)
            target_bytes = max(self.max_bytes, self.used_bytes - deletable_bytes)
            self._run_steps(pruner, recording, steps, sizes, target_bytes)
        if self._error:
            raise self._error

    def _measure_recordings(
        self, pruner: Pruner, recordings: list[LiveRecording], now: float
    ) -> dict[LiveRecording, StoredSize]:
        if time.monotonic() > self._sizes_expire_at:  # the user may have deleted clips
            self._sizes, self._sizes_expire_at = {}, time.monotonic() + _SIZE_CACHE_SECONDS
        sizes = dict.fromkeys(recordings, StoredSize(0, 0))
        for recording in recordings:
            if self._stop_event.is_set():
                return sizes
            sizes[recording] = self._sizes.get(recording) or pruner.measure_recording(recording)
        self._sizes = {r: size for r, size in sizes.items() if r.end_time < now - _SETTLING_SECONDS}
        self._row_bytes = sum(size.row_bytes for size in sizes.values())
        self._file_bytes = sum(size.file_bytes for size in sizes.values())
        self._update_used_bytes(pruner)
        return sizes

    def _update_used_bytes(self, pruner: Pruner) -> None:
        """Count the whole database, unless much of it is an archive's."""
        row_bytes = min(pruner.measure_database(), _MAX_ROW_OVERHEAD * self._row_bytes)
        self.used_bytes = self._file_bytes + int(row_bytes)

    def _compute_max_bytes(self) -> float:
        """Return `max_size`, or less if that is needed to keep some space free on a disk."""
        if (max_bytes := self._config.max_size_bytes) == math.inf:
            return max_bytes
        for directory in filter(None, (self._config.index, self._config.clips)):
            if Path(directory).is_dir() and (usage := shutil.disk_usage(directory)).total:
                reserved_bytes = min(_MIN_FREE_BYTES, _MIN_FREE_FRACTION * usage.total)
                fitting_bytes = self.used_bytes + usage.free - reserved_bytes
                floor_bytes = (1 - _SAFETY_FRACTION) * self._peak_bytes
                max_bytes = min(max_bytes, max(fitting_bytes, floor_bytes))
        return max_bytes

    def _run_steps(
        self,
        pruner: Pruner,
        recording: LiveRecording,
        steps: Iterator[int],
        sizes: dict[LiveRecording, StoredSize],
        target_bytes: float,
    ) -> None:
        """Run the transactions `steps` on `recording` while `used_bytes` >= `target_bytes`."""
        while self.used_bytes >= target_bytes and not self._stop_event.is_set():
            started_at, has_failed = time.monotonic(), False
            try:
                self.deleted_event_count += next(steps)
            except StopIteration:
                return
            except (OSError, sqlite3.OperationalError) as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    raise
                self._error, has_failed = error, True  # on a full disk, later files may free space
            old_size, size = sizes[recording], pruner.measure_recording(recording)
            sizes[recording] = size
            self._sizes.pop(recording, None)
            self._row_bytes += size.row_bytes - old_size.row_bytes
            self._file_bytes += size.file_bytes - old_size.file_bytes
            self._update_used_bytes(pruner)
            if has_failed:
                return
            # Other writers poll for the lock, so it must be free for half of the time.
            self._stop_event.wait(max(_MIN_PAUSE_SECONDS, time.monotonic() - started_at))


def find_expiry_time(elapsed_ranges: Iterable[TimeRange], now: float, max_age: float) -> float:
    """Return the Unix time that is `max_age` seconds before `now`, or -inf if it is not reached.

    Only `elapsed_ranges` are known to have passed. A gap between them counts for at most a tenth of
    `max_age`, because it cannot be told from a step of the system clock.
    """
    remaining_seconds, cursor = max_age, now
    for start, end in reversed(merge_ranges(elapsed_ranges, 0)):
        if start < (end := min(end, now)):
            remaining_seconds -= min(cursor - end, _SAFETY_FRACTION * max_age)
            if end - start >= remaining_seconds:
                return end - max(0.0, remaining_seconds)
            remaining_seconds, cursor = remaining_seconds - (end - start), start
    return -math.inf
