"""On-demand access to each file's scan, from the cache or else from the workers."""

from fastad.batch.file_batches import FileBatch, plan_batches, scan_batches
from fastad.batch.model_providers import ModelProvider
from fastad.batch.quick.completion import attach_completion_sampler, complete_scan
from fastad.batch.quick.samplers import is_sampled
from fastad.batch.scan_cache import ScanCache
from fastad.batch.scans import Scan
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment
from fastad.utils.timecodes import FULL_RANGE, TimeRange


class ScanQueue:
    """Runs scans in approximately input order, so that few finished ones wait in memory.

    Args:
        catalog: The recordings to scan.
        model_provider: Supplies each recording's model.
        cache: Stores scans between runs.
        time_range: The part of each file to scan.

    Attributes:
        cache: As passed.
        cached_sources: The files whose scans were already in `cache`.
        scan_ids: The ID of each file's scan in `cache`, including those stored since.
    """

    def __init__(
        self,
        catalog: Catalog,
        model_provider: ModelProvider,
        cache: ScanCache | None,
        time_range: TimeRange,
    ) -> None:
        self._model_provider, self.cache = model_provider, cache
        self.scan_ids = dict(cache.scan_ids) if cache else {}
        self.cached_sources = set(self.scan_ids)
        # The files of which a cached quick scan has parts that need not be decoded again.
        self._partly_cached_sources = {
            source
            for source, time_ranges in (cache.skippable_ranges if cache else {}).items()
            if attach_completion_sampler(source, time_ranges, catalog.frame_rate)
        }
        batches = [
            batch
            for recording in catalog.recordings
            for batch in plan_batches(recording, time_range, self.cached_sources)
        ]
        batches.sort(
            key=lambda batch: min(
                catalog.index_by_source[segment.source] for segment in batch.segments
            )
        )
        # The cache, a time range, joined files and sampling need the observations after the scan.
        object_start_times = {
            batch.source: catalog.get_start_datetime(batch.source)
            for batch in batches
            if not cache
            and time_range == FULL_RANGE
            and len(batch.recording.segments) == 1
            and not is_sampled(batch.source)
        }
        self._scans = scan_batches(
            batches,
            model_provider.acquire_model,
            time_range,
            catalog.frame_rate,
            catalog.context,
            object_start_times,
        )
        self._ready_scans: dict[Source, Scan | InputError] = {}

    def pop_scan(self, recording: JoinedStream, segment: FileSegment) -> Scan | InputError:
        """Return the scan or the error of `segment` of `recording`. Call it once per segment."""
        scan = self._get_scan(recording, segment)
        self._model_provider.release_file(recording)
        return scan

    def _get_scan(self, recording: JoinedStream, segment: FileSegment) -> Scan | InputError:
        if self.cache and segment.source in self.cached_sources:
            try:
                model = self._model_provider.acquire_model(FileBatch(recording, [segment])).model
                return self.cache.load_scan(segment.source, model)
            except InputError as error:
                return error
        while segment.source not in self._ready_scans:
            self._receive_scan()
        return self._ready_scans.pop(segment.source)

    def _receive_scan(self) -> None:
        recording, segment, scan = next(self._scans)
        if self.cache and isinstance(scan, Scan) and segment.source in self._partly_cached_sources:
            try:
                quick_scan = self.cache.load_scan(segment.source, scan.model)
                scan = complete_scan(scan, quick_scan, is_joined=len(recording.segments) > 1)
            except InputError as error:
                scan = error
        if (
            self.cache
            and isinstance(scan, Scan)
            and (entry := self.cache.create_entry(recording, segment, scan))
        ):
            self.cache.save_entry(segment.source, entry)
            self.scan_ids[segment.source] = entry[0].id
        self._ready_scans[segment.source] = scan
