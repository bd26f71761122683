"""Measurement and deletion of what live cameras have stored, except what verdicts refer to."""

import json
import os
import sqlite3
from collections.abc import Iterator
from compression import zstd
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from fastad.sources.video_file import VideoFile
from fastad.store.coverage import add_pruned_period, remove_coverage
from fastad.store.database import write_transaction
from fastad.store.recordings import read_stored_result
from fastad.utils.timecodes import TimeRange

_EVENT_BATCH_SIZE, _TRACK_BATCH_SIZE = 16, 128  # per transaction, which delays other writers
_MAX_TRACK_DISTANCE_SECONDS = 3600.0  # between the recordings of an event and of its tracks
_COVERAGE_MARGIN_SECONDS = 1.0  # coverage is merged across gaps of up to this duration
_ROW_BYTES = 300  # without blobs, and with the row's entries in indexes


class LiveRecording(NamedTuple):
    """A live row of `recordings`. Times are Unix times."""

    id: int
    camera_id: int
    scan_mode_id: int
    start_time: float
    end_time: float
    is_covered: bool  # false once pruning has begun


class StoredSize(NamedTuple):
    """The estimated size of a recording's rows, and the exact size of its clips and snapshots."""

    row_bytes: int
    file_bytes: int


class _Deletion(NamedTuple):
    """What may be deleted of the row `row_id` of `events`: its files, and perhaps that row."""

    row_id: int
    event_id: str
    paths: list[Path]
    includes_row: bool


def find_retention_start(connection: sqlite3.Connection) -> int:
    """Return the first row ID in `recordings` since this was first called on the index.

    It is 0 if no live recording precedes that row.
    """
    if not connection.execute("SELECT 1 FROM retention_start").fetchone():
        with write_transaction(connection):
            connection.execute(
                "INSERT INTO retention_start "
                "SELECT coalesce(max(id) + 1, 0) FROM recordings WHERE is_live"
            )
    row = connection.execute(
        "SELECT recording_id FROM retention_start "
        "WHERE EXISTS (SELECT 1 FROM recordings WHERE is_live AND id < recording_id)"
    ).fetchone()
    return int(row[0]) if row else 0


class Pruner:
    """Deletes live recordings from the index of `connection`, with their events' files.

    Args:
        connection: The index, opened for writing.
        clip_directory: Where a file is looked for first, since an index may be a copy.
        first_id: Rows of `recordings` before this one are ignored.
    """

    def __init__(
        self, connection: sqlite3.Connection, clip_directory: Path | None, first_id: int = 0
    ) -> None:
        self._connection, self._clip_directory = connection, clip_directory
        self._first_id = first_id

    def list_recordings(self) -> list[LiveRecording]:
        """Return the live recordings in the order of their insertion, whatever the clock was."""
        rows = self._connection.execute(
            "SELECT id, camera_id, scan_mode_id, start_time, start_time + duration, "
            "scanned_ranges != '[]' FROM recordings WHERE is_live AND id >= ? ORDER BY id",
            (self._first_id,),
        )
        return list(map(LiveRecording._make, rows))

    def measure_database(self) -> int:
        """Return the size of the whole database in bytes."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._connection.execute(query).fetchone()[0])

    def measure_recording(self, recording: LiveRecording) -> StoredSize:
        """Return the size of all that belongs to `recording`."""
        subqueries = (
            f"(SELECT total({byte_count} + {_ROW_BYTES}) FROM {table} WHERE recording_id = ?1)"
            for table, byte_count in {
                "results": "length(json)",
                "events": f"length(reason) + {_ROW_BYTES}",
                "tracks": "2 * length(trajectory)",  # `track_blocks` has a copy
                "tracks JOIN embeddings ON track_id = id": "length(vectors)",
                "thumbnails": "length(image)",
                "changes": "length(planes)",
                "snapshots": "length(levels) + length(ages)",
            }.items()
        )
        query = f"SELECT {' + '.join(subqueries)}"
        (row_bytes,), file_bytes = self._connection.execute(query, (recording.id,)).fetchone(), 0
        for row in self._connection.execute(
            "SELECT event_id, path, snapshot_path FROM events JOIN clips ON event_id = public_id "
            "WHERE recording_id = ?",
            (recording.id,),
        ).fetchall():
            for path in self._locate_files(*row):
                with suppress(FileNotFoundError):
                    file_bytes += path.lstat().st_size
        return StoredSize(int(row_bytes), file_bytes)

    def prune_files(self, recording: LiveRecording) -> Iterator[int]:
        """Delete the finished clips and the snapshots of `recording`, as `prune_recording` does."""
        return self._prune_events(recording, keeps_rows=True)

    def prune_recording(self, recording: LiveRecording) -> Iterator[int]:
        """Delete `recording`, except its open events and what verdicts refer to.

        Each transaction checks the verdicts again, and so a concurrent one either protects its
        event or finds none. If nothing can be deleted, nothing is written.

        Yields:
            After each transaction, the number of events that it deleted. The caller may stop there.
        """
        connection = self._connection
        yield from self._prune_events(recording, keeps_rows=False)
        if recording.is_covered or self._has_rows(recording, "changes", "snapshots"):
            with write_transaction(connection):
                self._delete_coverage(recording)
            yield 0
        while self._list_unused_tracks(recording):
            with write_transaction(connection):
                self._delete_coverage(recording)
                for track_id, public_id in self._list_unused_tracks(recording):
                    connection.execute("DELETE FROM tracks WHERE id = ?", (track_id,))
                    self._delete_thumbnail(recording, public_id)
            yield 0
        if self._is_removable(recording):
            with write_transaction(connection):
                if self._is_removable(recording):
                    connection.execute("DELETE FROM recordings WHERE id = ?", (recording.id,))
            yield 0

    def _prune_events(self, recording: LiveRecording, keeps_rows: bool) -> Iterator[int]:
        connection = self._connection
        row_ids = [deletion.row_id for deletion in self._list_deletions(recording, keeps_rows)]
        for batch in batched(row_ids, _EVENT_BATCH_SIZE, strict=False):
            with write_transaction(connection):
                deletions = list(self._list_deletions(recording, keeps_rows, batch))
                for deletion in deletions:  # first, because a full disk fails a commit
                    for path in deletion.paths:
                        path.unlink(missing_ok=True)
                    connection.execute("DELETE FROM clips WHERE event_id = ?", (deletion.event_id,))
                if deletions := [deletion for deletion in deletions if deletion.includes_row]:
                    self._delete_coverage(recording)
                    self._delete_events(recording, deletions)
            yield len(deletions)

    def _list_deletions(
        self, recording: LiveRecording, keeps_rows: bool, row_ids: tuple[int, ...] = ()
    ) -> Iterator[_Deletion]:
        """Yield what may be deleted of the events `row_ids` of `recording`, or of all of them."""
        for row_id, event_id, is_normal, clip_path, snapshot_path in self._connection.execute(
            "SELECT events.id, public_id, is_normal, path, snapshot_path "
            "FROM events JOIN inbox USING (id) LEFT JOIN clips ON clips.event_id = public_id "
            "WHERE recording_id = ?1 AND NOT is_open AND status != 'incident' "
            "AND (?2 = '[]' OR events.id IN (SELECT value FROM json_each(?2))) ORDER BY start",
            (recording.id, json.dumps(row_ids)),
        ).fetchall():
            clips = self._locate_files(event_id, clip_path)
            includes_row = not (keeps_rows or is_normal)
            paths = clips + self._locate_files(event_id, snapshot_path)
            is_deletable = bool(clips) if keeps_rows else includes_row or bool(clip_path)
            if is_deletable and not any(map(self._has_imported_verdict, clips)):
                yield _Deletion(row_id, event_id, paths, includes_row)

    def _locate_files(self, event_id: str, *encoded_paths: bytes | None) -> list[Path]:
        """Return the files for path columns of `clips`, if they are named after `event_id`.

        Unlike `find_event_file`, this never leads to a user's copy or to the target of a link.
        """
        paths = []
        for path in (Path(os.fsdecode(encoded)) for encoded in encoded_paths if encoded):
            candidates = (self._clip_directory or path.parent) / path.name, path
            if path.stem == event_id:
                paths += [candidate for candidate in candidates if os.path.isfile(candidate)][:1]
        return paths

    def _has_imported_verdict(self, path: Path) -> bool:
        clip = VideoFile(str(path))
        rows = self._connection.execute(
            "SELECT content_id FROM verdicts WHERE coalesce(size_bytes = ?, TRUE)",
            (clip.size_bytes,),
        ).fetchall()
        return any(clip.content_id in (content_id, None) for (content_id,) in rows)

    def _delete_events(self, recording: LiveRecording, deletions: list[_Deletion]) -> None:
        connection = self._connection
        for deletion in deletions:
            connection.execute("DELETE FROM events WHERE id = ?", (deletion.row_id,))
            connection.execute(
                "DELETE FROM silenced_events WHERE event_id = ?", (deletion.event_id,)
            )
            self._delete_thumbnail(recording, deletion.event_id)
        if result := read_stored_result(connection, recording.id):
            rows = connection.execute(
                "SELECT public_id FROM events WHERE recording_id = ?", (recording.id,)
            )
            kept_ids = {event_id for (event_id,) in rows}
            result = replace(result, events=[e for e in result.events if e.id in kept_ids])
            connection.execute(
                "UPDATE results SET json = ? WHERE recording_id = ?",
                (zstd.compress(result.to_json().encode()), recording.id),
            )

    def _delete_thumbnail(self, recording: LiveRecording, public_id: str) -> None:
        self._connection.execute(
            "DELETE FROM thumbnails WHERE public_id = ? AND recording_id = ?",
            (public_id, recording.id),
        )

    def _delete_coverage(self, recording: LiveRecording) -> None:
        """Delete the change log, and the coverage up to the end of the recording's last track."""
        connection = self._connection
        (end,) = connection.execute(
            "SELECT max(end) FROM tracks WHERE recording_id = ?", (recording.id,)
        ).fetchone()
        time_range = TimeRange(
            recording.start_time - _COVERAGE_MARGIN_SECONDS,
            max(recording.end_time, recording.start_time + (end or 0.0)),
        )
        remove_coverage(connection, recording.camera_id, recording.scan_mode_id, time_range)
        add_pruned_period(connection, recording.camera_id, time_range)
        connection.execute(
            "UPDATE recordings SET scanned_ranges = '[]' WHERE id = ?", (recording.id,)
        )
        for table_name in ("changes", "snapshots"):
            connection.execute(f"DELETE FROM {table_name} WHERE recording_id = ?", (recording.id,))
        connection.execute(
            "DELETE FROM view_thumbnails WHERE camera_id = ? AND time BETWEEN ? AND ?",
            (recording.camera_id, *time_range),
        )

    def _list_unused_tracks(self, recording: LiveRecording) -> list[tuple[int, str]]:
        """Return the `id` and `public_id` of some tracks of `recording` that no event names."""
        return self._connection.execute(
            """
            SELECT id, public_id FROM tracks WHERE recording_id = ?1 AND public_id NOT IN (
                SELECT value FROM recordings
                CROSS JOIN events ON recording_id = recordings.id CROSS JOIN json_each(track_ids)
                WHERE camera_id = ?2 AND start_time BETWEEN ?3 - ?4 AND ?3 + ?4
            ) LIMIT ?5
            """,
            (
                recording.id,
                recording.camera_id,
                recording.start_time,
                _MAX_TRACK_DISTANCE_SECONDS,
                _TRACK_BATCH_SIZE,
            ),
        ).fetchall()

    def _is_removable(self, recording: LiveRecording) -> bool:
        """Return whether `recording` is empty. A camera keeps its last, so that it stays listed."""
        query = "SELECT 1 FROM recordings WHERE camera_id = ? AND id > ? LIMIT 1"
        return not self._has_rows(recording, "events", "tracks") and bool(
            self._connection.execute(query, (recording.camera_id, recording.id)).fetchone()
        )

    def _has_rows(self, recording: LiveRecording, *table_names: str) -> bool:
        return any(
            self._connection.execute(
                f"SELECT 1 FROM {table_name} WHERE recording_id = ? LIMIT 1", (recording.id,)
            ).fetchone()
            for table_name in table_names
        )
