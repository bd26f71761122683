"""One run's update of an index: which files are written again, and which have only moved."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from fastad.batch.recording_results import MAX_EVENT_OVERRUN_SECONDS
from fastad.batch.scan_cache import MAX_ALIGNMENT_SECONDS, ScanCache
from fastad.batch.scan_index import ScanIndex
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.core.recording import Camera, Recording
from fastad.core.result import Result, ScanInfo
from fastad.sources.base import Source
from fastad.sources.concatenated import select_segments
from fastad.store.database import write_transaction
from fastad.store.recordings import (
    StoredRecording,
    add_camera_alias,
    count_recordings,
    delete_obsolete_failures,
    encode_path,
    find_recording,
    move_recording,
    resolve_camera,
)
from fastad.utils.timecodes import TimeRange

# A file's events and tracks can change if another file this near changes.
_NEIGHBOR_SECONDS = MAX_EVENT_OVERRUN_SECONDS + 60


class IndexUpdate:
    """Compares the recordings of `catalog` with the index, and updates the paths that changed.

    Args:
        index: The index.
        catalog: The recordings.
        cache: Their scans.

    Attributes:
        index: As passed.
        stale_sources: The files to write: the new or changed ones, and their neighbors.
    """

    def __init__(self, index: ScanIndex, catalog: Catalog, cache: ScanCache) -> None:
        self.index, self._catalog, self._cache = index, catalog, cache
        self._connection, self._options_key = index.store.connection, index.options_key
        recordings = [recording for recording in catalog.recordings if not recording.is_duplicate]
        self._rows = self._locate_rows([item.source for r in recordings for item in r.segments])
        self._continue_stored_cameras()
        delete_obsolete_failures(self._connection)
        self.stale_sources = {
            source for recording in recordings for source in self._list_stale_sources(recording)
        }

    def select_stale_recordings(self) -> list[JoinedStream]:
        """Return the parts of the recordings that are needed to compute `stale_sources`."""
        recordings = []
        for recording in self._catalog.recordings:
            if stale := [item for item in recording.segments if item.source in self.stale_sources]:
                time_range = TimeRange(stale[0].offset, stale[-1].time_range.end)
                segments = select_segments(
                    recording.segments, time_range.pad(_NEIGHBOR_SECONDS, _NEIGHBOR_SECONDS)
                )
                recordings.append(JoinedStream(list(segments), is_clip=recording.is_clip))
        return recordings

    def describe_unchanged(self, source: Source) -> Result:
        """Return a result with only the path of `source` and the error that the index has."""
        result = Result(Recording(source.name), scan=ScanInfo(is_reused=True))
        if (row := self._rows.get(source)) and row.error:
            result.diagnostics = [
                Diagnostic(DiagnosticCode.INPUT_FAILED, row.error, Severity.ERROR)
            ]
        return result

    def get_camera(self, source: Source) -> Camera:
        """Return the camera of `source`, which does not change when the footage is moved."""
        return resolve_camera(self._connection, self._catalog.get_camera(source))

    def get_start_datetime(self, source: Source) -> datetime | None:
        """Return the start time of `source`, from the index if its name no longer has it."""
        row = self._rows.get(source)
        return self._catalog.get_start_datetime(source) or (row.start if row else None)

    def get_row_id(self, source: Source) -> int | None:
        """Return the row that `source` had in `recordings` before this run, if any."""
        return row.id if (row := self._rows.get(source)) else None

    def mark_written(self, row_id: int, scan_id: str | None) -> None:
        """Record that the row `row_id` is now from the scan `scan_id`, within its transaction."""
        self._connection.execute(
            "UPDATE recordings SET options_key = ?, result_key = ? WHERE id = ?",
            (self._options_key, scan_id and self._get_result_key(scan_id), row_id),
        )
        if scan_id:
            self._connection.execute("DELETE FROM runs")

    def _get_result_key(self, scan_id: str) -> str:
        return f"{scan_id} {self.index.threshold_key}{self.index.recognition_key}"

    def _locate_rows(self, sources: list[Source]) -> dict[Source, StoredRecording]:
        """Return the row of each of `sources` that has one, and store the paths that changed."""
        connection, get_content_id = self._connection, self._cache.store.get_content_id
        rows, paths = {}, {get_content_id(source): source.name for source in sources}
        for source in sources:
            start = self._catalog.get_start_datetime(source)
            if not (row := find_recording(connection, get_content_id(source), source.name, start)):
                continue
            rows[source] = row
            if self._options_key and row.options_key not in (None, self._options_key):
                connection.execute(
                    "UPDATE recordings SET options_key = ? WHERE id = ?",
                    (self._options_key, row.id),
                )
            if row.path != encode_path(source.name):
                with write_transaction(connection):
                    move_recording(connection, row.id, source.name, paths)
                    add_camera_alias(connection, self._catalog.get_camera(source).id, row.camera_id)
                    connection.execute("DELETE FROM runs")
        return rows

    def _continue_stored_cameras(self) -> None:
        """Keep the ID of each stored camera that has other files than the inputs.

        A camera whose files differ in name has the ID of the first name, which may be deleted.
        """
        camera_ids = {source: self._catalog.get_camera(source).id for source in self._rows}
        row_counts = Counter(row.camera_id for row in self._rows.values())
        current_ids = set(camera_ids.values())
        for alias, stored_id in dict.fromkeys(
            (camera_ids[source], row.camera_id) for source, row in self._rows.items()
        ):
            if stored_id not in current_ids and (
                count_recordings(self._connection, stored_id) > row_counts[stored_id]
            ):
                add_camera_alias(self._connection, alias, stored_id)

    def _is_current(self, source: Source, tolerance_seconds: float) -> bool:
        row, scan_id = self._rows.get(source), self._cache.scan_ids.get(source)
        if row and row.options_key and not self._options_key:
            return True  # a time range does not replace the whole file
        if not (row and scan_id and row.result_key == self._get_result_key(scan_id)):
            return False
        return self.get_camera(source).id == row.camera_id and _is_same_time(
            self.get_start_datetime(source), row.start, tolerance_seconds
        )

    def _list_stale_sources(self, recording: JoinedStream) -> Iterator[Source]:
        segments = recording.segments
        lacks_start = segments[0].offset > 0  # the earlier files are deleted, or are not inputs
        tolerance_seconds = MAX_ALIGNMENT_SECONDS if lacks_start else 1e-3
        changed = [
            item for item in segments if not self._is_current(item.source, tolerance_seconds)
        ]
        for segment in segments:
            # The first file would then seem to start the tracks and events that it continues.
            is_isolated = not self._options_key or (lacks_start and segment is segments[0])
            margin = -1e-6 if is_isolated else _NEIGHBOR_SECONDS
            start, end = segment.offset - margin, segment.time_range.end + margin
            index = bisect_left(changed, start, key=lambda item: item.time_range.end)
            if index < len(changed) and changed[index].offset < end:
                yield segment.source


def _is_same_time(time: datetime | None, stored_time: datetime | None, tolerance: float) -> bool:
    """Compare the UTC offsets, and the instants within `tolerance` seconds. Naive is local time."""
    if time is None or stored_time is None:
        return time is stored_time
    time = time if time.tzinfo else time.astimezone()
    is_same_instant = abs(time.timestamp() - stored_time.timestamp()) <= tolerance
    return is_same_instant and time.utcoffset() == stored_time.utcoffset()
