"""Caching of scans in an index. See docs/formats.md.

A file's raw scan is stored as soon as it is read. Its observations are large, so the scored scan
replaces it when the file is indexed. A quick scan stays, since a full scan can complete it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fastad.batch.checkpoints import Checkpoint, read_checkpoint
from fastad.batch.model_providers import ModelProvider
from fastad.batch.object_scans import get_range_context_seconds
from fastad.batch.quick.completion import find_skippable_ranges
from fastad.batch.scan_chains import plan_scans
from fastad.batch.scans import Scan
from fastad.batch.stored_scans import (
    ScanEntry,
    decode_scan,
    encode_scan,
    get_legacy_scan_path,
    list_context,
    read_legacy_scan,
)
from fastad.catalog.cache_store import CacheStore
from fastad.catalog.legacy_cache import remove_probe_files
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.core.cameras import identify_camera
from fastad.core.config import ScanConfig
from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import InputError
from fastad.model import Model
from fastad.schemas.resume import ScanSchema
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment
from fastad.store.recordings import find_recording
from fastad.utils.timecodes import FULL_RANGE

_RAW, _SCORED = "raw", "scored"
# A file's start time can move this much if the files before it are added or deleted.
MAX_ALIGNMENT_SECONDS = 60.0


class ScanCache:
    """The scans in `store` of the recordings in `catalog`.

    Args:
        store: The cache entries.
        catalog: The recordings.
        model_provider: Names each recording's model.
        scan_config: Gives the part of each file to scan, and whether quick scans count.

    Attributes:
        store: As passed.
        stores_scored_scans: False for a time range, whose raw scans are scored in every run.
        recordings: Those of `catalog`, divided and with offsets as `plan_scans` decides.
        scan_ids: The ID of the scan of each file that need not be decoded.
        skippable_ranges: The `find_skippable_ranges` of each quick scan that is to be completed.
        checkpoints: For each file that continues a chain, the scorer's state before it.
    """

    def __init__(
        self,
        store: CacheStore,
        catalog: Catalog,
        model_provider: ModelProvider,
        scan_config: ScanConfig,
    ) -> None:
        self.store, self._catalog, self._model_provider = store, catalog, model_provider
        self._time_range, self._accepts_quick = scan_config.time_range, scan_config.quick
        self.stores_scored_scans = self._time_range == FULL_RANGE
        self.recordings: list[JoinedStream] = []
        self.scan_ids: dict[Source, str] = {}
        self.skippable_ranges: dict[Source, list[tuple[float, float]]] = {}
        self.checkpoints: dict[Source, Checkpoint] = {}
        self._scored_sources = set[Source]()
        self._name_suffixes = self._distinguish_identical_files()
        self._has_legacy_scans = (store.directory / "scans").is_dir()
        for recording in catalog.recordings:
            self._add_recording(recording)
        if self._has_legacy_scans:
            remove_probe_files(store.directory)
            with suppress(OSError):  # it still has the scans of other inputs
                (store.directory / "scans").rmdir()

    def load_scan(self, source: Source, model: Model) -> Scan:
        """Return the cached scan of `source`, which `model` produced.

        Raises:
            InputError: The entry is corrupt.
        """
        # A duplicate's raw scan has been replaced if its original was indexed meanwhile.
        for kind in (_SCORED,) if source in self._scored_sources else (_RAW, _SCORED):
            name = self._get_entry_name(source, kind)
            metadata, arrays = self.store.read_entry(source, name, ScanSchema)
            if metadata and (kind == _RAW or source in self.scan_ids):
                scan = decode_scan(metadata, arrays, model)
                scan.read_log.diagnostics = [
                    item
                    for item in scan.read_log.diagnostics
                    if self._accepts_quick or item.code is not DiagnosticCode.QUICK_UNAVAILABLE
                ]
                return scan
        raise InputError(source.name, "its cached scan is corrupt; run again to replace it")

    def create_entry(
        self, recording: JoinedStream, segment: FileSegment, scan: Scan
    ) -> ScanEntry | None:
        """Return the entry for `scan` of `segment` of `recording`, or None if it is not stored.

        That is so for a duplicate, and after an I/O error, so that the next run retries.
        """
        content_id = self.store.get_content_id(segment.source)
        if recording.is_duplicate or scan.read_log.is_interrupted or not content_id:
            return None
        context_seconds = get_range_context_seconds(scan.model, self._time_range)
        metadata, arrays = encode_scan(scan, self._get_model_name(recording), context_seconds)
        metadata.context = self._identify_context(metadata, segment, recording.segments)
        if metadata.is_quick and self._time_range == FULL_RANGE and not scan.has_scored_objects:
            metadata.skippable_ranges = find_skippable_ranges(scan)
        return metadata, arrays

    def save_entry(self, source: Source, entry: ScanEntry) -> None:
        """Store the raw or scored `entry` of `source`."""
        metadata, arrays = entry
        name = self._get_entry_name(source, _SCORED if metadata.objects else _RAW)
        self.store.write_entry(source, name, metadata, arrays)
        if metadata.objects and not metadata.is_quick:
            self.store.delete_entry(source, self._get_entry_name(source, _RAW))

    def _add_recording(self, recording: JoinedStream) -> None:
        connection, model_name = self.store.connection, self._get_model_name(recording)
        for segments, reused_scans in plan_scans(
            recording.segments,
            [self._find_scored_scan(segment.source, model_name) for segment in recording.segments],
            self._has_context,
            lambda scan: read_checkpoint(connection, scan.id) is not None,
        ):
            is_unchanged = segments == recording.segments
            self.recordings.append(
                recording if is_unchanged else replace(recording, segments=segments)
            )
            for segment, scan in zip(segments, reused_scans, strict=False):
                self.scan_ids[segment.source] = scan.id
                self._scored_sources.add(segment.source)
            remaining_segments = segments[len(reused_scans) :]
            if reused_scans and remaining_segments:
                checkpoint = read_checkpoint(connection, reused_scans[-1].id)
                assert checkpoint
                self.checkpoints[remaining_segments[0].source] = checkpoint
            for segment in remaining_segments:
                if raw_scan := self._find_raw_scan(segment, segments, model_name):
                    if self._accepts_quick or not raw_scan.is_quick:
                        self.scan_ids[segment.source] = raw_scan.id
                    elif not recording.is_duplicate:
                        self.skippable_ranges[segment.source] = raw_scan.skippable_ranges

    def _get_model_name(self, recording: JoinedStream) -> str:
        return self._model_provider.get_view_info(recording)[0]

    def _find_scored_scan(self, source: Source, model_name: str) -> ScanSchema | None:
        scan = self._read_metadata(source, _SCORED, model_name)
        if not (scan and scan.objects) or (scan.is_quick and not self._accepts_quick):
            return None
        start = self._catalog.get_start_datetime(source)
        shift_seconds = abs(start.timestamp() - (scan.objects.start_time or 0)) if start else 0
        if scan.objects.uses_clock and shift_seconds > MAX_ALIGNMENT_SECONDS:
            return None
        content_id = self.store.get_content_id(source)
        row = find_recording(self.store.connection, content_id, source.name, start)
        return scan if row else None  # a new row needs the change log of a raw scan

    def _find_raw_scan(
        self, segment: FileSegment, segments: Sequence[FileSegment], model_name: str
    ) -> ScanSchema | None:
        if self._has_legacy_scans:
            path = get_legacy_scan_path(self.store.directory, segment.source, self._time_range)
            if entry := read_legacy_scan(path, segment, segments):
                entry[0].context = self._identify_context(entry[0], segment, segments)
                self.save_entry(segment.source, entry)
            path.unlink(missing_ok=True)
        scan = self._read_metadata(segment.source, _RAW, model_name)
        return scan if scan and self._has_context(scan, segment, segments) else None

    def _read_metadata(self, source: Source, kind: str, model_name: str) -> ScanSchema | None:
        name = self._get_entry_name(source, kind)
        scan, _ = self.store.read_entry(source, name, ScanSchema, with_arrays=False)
        return scan if scan and scan.model_name == model_name else None

    def _has_context(
        self, scan: ScanSchema, segment: FileSegment, segments: Sequence[FileSegment]
    ) -> bool:
        """Return whether `scan` read its neighbors in `segments`. Others may since be deleted."""
        return all(
            any(
                content_id == other_id and abs(offset - other) < 1e-3
                for other_id, other in scan.context
            )
            for content_id, offset in self._identify_context(scan, segment, segments)
        )

    def _identify_context(
        self, scan: ScanSchema, segment: FileSegment, segments: Sequence[FileSegment]
    ) -> list[tuple[str | None, float]]:
        context = list_context(segment, segments, scan.context_seconds)
        return [(self.store.get_content_id(source), offset) for source, offset in context]

    def _get_entry_name(self, source: Source, kind: str) -> str:
        range_suffix = " {!r}-{!r}".format(*self._time_range) * (self._time_range != FULL_RANGE)
        return kind + range_suffix + self._name_suffixes.get(source, "")

    def _distinguish_identical_files(self) -> dict[Source, str]:
        """Return a suffix for the entry names of each file that repeats an earlier one's bytes.

        A static scene can encode to identical files, whose scans differ in their context.
        """
        suffixes, content_ids = dict[Source, str](), set[str | None]()
        for recording in sorted(self._catalog.recordings, key=lambda item: item.is_duplicate):
            for index, (source, *_) in enumerate(recording.segments):
                content_id = self.store.get_content_id(source)
                if recording.is_duplicate and recording.original:
                    suffixes[source] = suffixes.get(recording.original.segments[index].source, "")
                elif start := self._catalog.get_start_datetime(source):
                    suffix = f" {start.timestamp()} {identify_camera(source.name).name!a}"
                    if content_id in content_ids or self.store.has_entry(source, _SCORED + suffix):
                        suffixes[source] = suffix
                content_ids.add(content_id)
        return suffixes
