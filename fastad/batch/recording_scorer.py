"""Scoring of the objects in a recording's files, continued from an earlier run where possible."""

from datetime import datetime

from fastad.batch.checkpoints import (
    Checkpoint,
    decode_checkpoint,
    encode_checkpoint,
    save_checkpoint,
)
from fastad.batch.object_scans import ScanObjectScorer
from fastad.batch.scan_cache import ScanCache
from fastad.batch.scan_queue import ScanQueue
from fastad.batch.scans import Scan
from fastad.batch.stored_scans import ScanEntry
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.core.result import format_track_id_prefix
from fastad.errors import InputError
from fastad.methods.cues.method import CueMethod
from fastad.preprocessing.roi import RegionOfInterest
from fastad.schemas.resume import ObjectScoringSchema
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment, select_segments
from fastad.utils.timecodes import TimeRange

_CHECKPOINT_INTERVAL_SECONDS = 300.0  # of footage; at most this is scanned again after a crash


class RecordingScorer:
    """Supplies the scans of `recording` from `scan_queue`, with their objects scored.

    Args:
        recording: The recording.
        catalog: Its catalog.
        scan_queue: Its raw or cached scans. The scored scans go to its cache.

    Attributes:
        roi: The region of interest of the model, once a scan has been popped.
    """

    def __init__(self, recording: JoinedStream, catalog: Catalog, scan_queue: ScanQueue) -> None:
        self._recording, self._catalog, self._scan_queue = recording, catalog, scan_queue
        self._cache = scan_queue.cache
        self.roi: RegionOfInterest | None = None
        self._scorer: ScanObjectScorer | None = None
        self._track_id_prefix, self._previous_id, self._is_quick = "", "", False
        self._checkpoint: Checkpoint | None = None  # to continue from
        self._unsaved: dict[Source, tuple[ScanEntry, Checkpoint | None]] = {}

    def pop_scan(self, segment: FileSegment) -> Scan | InputError:
        """Return the scan or the error of `segment`. Call it once per segment, in order."""
        scan = self._scan_queue.pop_scan(self._recording, segment)
        if self._cache and segment.source in self._cache.checkpoints:
            self._checkpoint = self._cache.checkpoints.pop(segment.source)
        if isinstance(scan, InputError):
            if self._scorer:
                self._scorer.scorer.mark_discontinuity()
            return scan
        self.roi = scan.model.roi
        if scan.has_scored_objects or not scan.model.method.tracks_objects:
            return scan
        scorer = self._scorer = self._scorer or self._create_scorer(segment, scan)
        scan = scorer.score_scan(scan, segment.offset)
        scan = scan._replace(track_id_prefix=self._track_id_prefix)
        if self._cache and self._cache.stores_scored_scans:
            self._prepare_entry(self._cache, scorer, segment, scan)
        return scan

    def save_scan(self, source: Source) -> str | None:
        """Store the scored scan of `source`, within the transaction that indexes the file.

        Returns:
            The ID of its scan in the cache, if it has one.
        """
        assert self._cache
        if source not in self._unsaved:
            return self._scan_queue.scan_ids.get(source)
        entry, checkpoint = self._unsaved.pop(source)
        self._cache.save_entry(source, entry)
        if checkpoint:
            tail_start = self._find_tail_start(entry[0].context_seconds[1])
            save_checkpoint(self._cache.store, checkpoint, tail_start)
        return entry[0].id

    def _create_scorer(self, segment: FileSegment, scan: Scan) -> ScanObjectScorer:
        first_source, offset, *_ = self._recording.segments[0]
        if (start_time := self._catalog.get_start_datetime(first_source)) and offset:
            start_time = datetime.fromtimestamp(start_time.timestamp() - offset, start_time.tzinfo)
        if checkpoint := self._checkpoint:
            self._previous_id, self._track_id_prefix, self._is_quick, _, state = checkpoint
            return decode_checkpoint(state, scan.model, start_time)
        # Track numbers continue across files, so all use the ID of the first readable one.
        if content_id := self._catalog.get_content_id(segment.source):
            self._track_id_prefix = format_track_id_prefix(content_id)
        return ScanObjectScorer(scan.model, start_time, logs_changes=bool(self._cache))

    def _prepare_entry(
        self, cache: ScanCache, scorer: ScanObjectScorer, segment: FileSegment, scan: Scan
    ) -> None:
        if not (entry := cache.create_entry(self._recording, segment, scan)):
            return
        metadata, method = entry[0], scan.model.method
        start_time = self._catalog.get_start_datetime(segment.source)
        metadata.is_quick = self._is_quick = metadata.is_quick or self._is_quick
        metadata.objects = ObjectScoringSchema(
            previous_id=self._previous_id,
            offset=segment.offset,
            track_id_prefix=self._track_id_prefix,
            pending_start=scan.pending_start,
            uses_clock=isinstance(method, CueMethod) and bool(method.is_hour_quiet.any()),
            start_time=start_time.timestamp() if start_time else None,
        )
        self._previous_id, checkpoint = metadata.id, None
        start, end = segment.time_range
        if segment is not self._recording.segments[-1] and (
            end >= self._find_tail_start(metadata.context_seconds[1])
            or end // _CHECKPOINT_INTERVAL_SECONDS > start // _CHECKPOINT_INTERVAL_SECONDS
        ):
            state = encode_checkpoint(scorer, scan.model)
            checkpoint = Checkpoint(metadata.id, self._track_id_prefix, self._is_quick, end, state)
        self._unsaved[segment.source] = entry, checkpoint

    def _find_tail_start(self, lookahead_seconds: float) -> float:
        """Return the offset of the first file whose scan changes if the last file grows."""
        segments = self._recording.segments
        start = segments[-1].offset - lookahead_seconds
        return select_segments(segments, TimeRange(start, segments[-1].time_range.end))[0].offset
