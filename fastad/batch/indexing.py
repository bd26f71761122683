"""Conversion of a recording's results to the records of an index."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fastad.batch.index_update import IndexUpdate
from fastad.batch.reused_embeddings import preserve_embeddings
from fastad.batch.track_assembler import TrackAssembler, shift_track
from fastad.core.event_ranking import limit_near_misses
from fastad.core.frame_scores import FrameScores
from fastad.core.result import Result
from fastad.core.score_rows import ViewState
from fastad.labels.index_verdicts import mark_covered_events
from fastad.preprocessing.roi import RegionOfInterest
from fastad.scoring.event_builder import FROZEN_REASON
from fastad.sources.base import Source
from fastad.store.change_log import ChangeLogWriter
from fastad.store.coverage import ScanMode
from fastad.store.database import write_transaction
from fastad.store.schema import AREA_SHAPE
from fastad.store.thumbnails import add_thumbnails, set_view_thumbnail
from fastad.store.writer import IndexWriter, ScoredTrack
from fastad.utils.runs import split_runs
from fastad.utils.time_ranges import subtract_ranges
from fastad.utils.timecodes import TimeRange

_MAX_TRACK_SECONDS = 3600.0  # a longer track is split at the end of a file
_TIME_TOLERANCE_SECONDS = 1e-3


@dataclass
class _PendingFile:
    source: Source
    result: Result
    offset: float
    scanned_ranges: list[TimeRange]
    scan_mode: ScanMode
    tracks: list[ScoredTrack] = field(default_factory=list)  # those that start in it


class RecordingIndexer:
    """Writes the stale files of one recording, each once the tracks that start in it end.

    Args:
        update: Says which files are stale.
        save_scan: Stores a file's scan in the same transaction, and returns its ID.
    """

    def __init__(self, update: IndexUpdate, save_scan: Callable[[Source], str | None]) -> None:
        self._update, self._save_scan = update, save_scan
        self._writer = IndexWriter(update.index.store.connection)
        self._change_log_writer = ChangeLogWriter(self._writer.connection)
        self._files = deque[_PendingFile]()
        self._track_assembler = TrackAssembler()
        self._frozen_ranges: list[TimeRange] = []  # in the recording's time

    def push(
        self, source: Source, result: Result, offset_seconds: float, roi: RegionOfInterest | None
    ) -> None:
        """Add the `result` of the next file `source`, at `offset_seconds` in the recording.

        `roi` is that of its model, or None if the file could not be scanned.
        """
        if roi is None:
            self._files.append(_PendingFile(source, result, offset_seconds, [], ScanMode()))
            return
        guarantee = round(result.quick.guarantee, 1) if result.quick else 0.0
        result = limit_near_misses(result)  # so that the index does not depend on `top`
        file = _PendingFile(
            source,
            replace(result, frames=result.summarize()),
            offset_seconds,
            self._find_scanned_ranges(result, offset_seconds),
            ScanMode(guarantee, result.scan.tracks_objects, encode_area(roi)),
        )
        self._files.append(file)
        assert isinstance(result.frames, FrameScores)
        if frame_size := result.camera and result.camera.frame_size:
            prefix = result.track_id_prefix
            self._track_assembler.add_frames(result.frames, prefix, frame_size, offset_seconds)
            self._track_assembler.add_events(result.events, offset_seconds)
        self._write_complete_files(offset_seconds + result.duration)

    def flush(self) -> None:
        """Write the remaining files, because the recording has ended."""
        self._write_complete_files(math.inf)

    def _write_complete_files(self, scanned_until: float) -> None:
        """Write the files that have no track that can continue after `scanned_until`."""
        for track in self._track_assembler.pop_tracks(
            scanned_until, scanned_until - _MAX_TRACK_SECONDS
        ):
            start = track.trajectory[0, 0] + _TIME_TOLERANCE_SECONDS
            earlier_files = (file for file in reversed(self._files) if file.offset <= start)
            file = next(earlier_files, self._files[0])
            file.tracks.append(shift_track(track, -file.offset))
        earliest_start = self._track_assembler.earliest_start + _TIME_TOLERANCE_SECONDS
        while (
            self._files and self._files[0].offset + self._files[0].result.duration < earliest_start
        ):
            self._write_file()

    def _write_file(self) -> None:
        file = self._files.popleft()
        if not file.result.change_log:  # the next file's log continues the stored one
            self._change_log_writer.previous_id = self._update.get_row_id(file.source)
        if file.source not in self._update.stale_sources:
            return
        tracks = sorted(file.tracks, key=lambda track: track.trajectory[0, 0])
        thumbnails, view = self._update.index.thumbnail_maker.create_thumbnails(
            file.source, file.result, {track.id: track.trajectory for track in tracks}
        )
        connection = self._writer.connection
        with write_transaction(connection), preserve_embeddings(connection, file.result):
            recording_id = self._writer.write_result(
                file.result, tracks, file.scanned_ranges, file.scan_mode
            )
            self._update.mark_written(recording_id, self._save_scan(file.source))
            add_thumbnails(connection, recording_id, thumbnails)
            if content_id := file.result.recording.content_id:
                mark_covered_events(connection, content_id)
            if file.result.change_log:
                self._change_log_writer.write(recording_id, file.result.change_log)
            if view:
                set_view_thumbnail(connection, recording_id, view)

    def _find_scanned_ranges(self, result: Result, offset_seconds: float) -> list[TimeRange]:
        """Return the ranges of `result` that are neither unreadable, covered nor frozen."""
        self._frozen_ranges = [
            time_range for time_range in self._frozen_ranges if time_range.end > offset_seconds
        ] + [
            TimeRange(event.start, event.end).shift(offset_seconds)
            for event in result.events
            if event.reason.startswith(FROZEN_REASON)
        ]
        rows = result.score_rows
        unscanned_ranges = [
            *result.gaps,
            *(time_range.shift(-offset_seconds) for time_range in self._frozen_ranges),
        ]
        is_covered = rows["view_state"] >= ViewState.COVERED.value
        for run in split_runs(is_covered):
            if is_covered[run.start]:
                last_row = rows[run.stop - 1]
                unscanned_ranges.append(
                    (rows["time"][run.start], last_row["time"] + last_row["duration"])
                )
        return [
            TimeRange(round(float(start), 3), round(float(end), 3))
            for start, end in subtract_ranges(
                [result.scanned_range], unscanned_ranges, _TIME_TOLERANCE_SECONDS
            )
        ]


def encode_area(roi: RegionOfInterest) -> bytes:
    """Return the `ScanMode.area` of the cells whose centers `roi` includes."""
    if roi.area_fraction == 1:
        return b""
    left, top, right, bottom = roi.crop
    mask = np.pad(np.ones(roi.shape, bool) if roi.mask is None else roi.mask, 1)
    indexes = []
    for cell_count, start, end, pixel_count in zip(
        AREA_SHAPE, (top, left), (bottom, right), roi.shape, strict=True
    ):
        centers = (np.arange(cell_count) + 0.5) / cell_count
        pixels = np.floor((centers - start) / (end - start) * pixel_count)
        indexes.append(pixels.clip(-1, pixel_count).astype(int) + 1)
    return np.packbits(mask[np.ix_(*indexes)]).tobytes()
