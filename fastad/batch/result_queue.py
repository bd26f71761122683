"""Each stream's finished result, in any order, which is also written to the index."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fastad.batch.index_update import IndexUpdate
from fastad.batch.indexing import RecordingIndexer
from fastad.batch.model_providers import ModelProvider
from fastad.batch.quick.samplers import diagnose_unsampled_source
from fastad.batch.recording_results import iterate_results
from fastad.batch.recording_scorer import RecordingScorer
from fastad.batch.scan_queue import ScanQueue
from fastad.batch.scans import Scan
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.core.config import ScanConfig
from fastad.core.diagnostics import Diagnostic
from fastad.core.quick_coverage import QuickCoverage
from fastad.core.result import Result, assign_ids, assign_start_time
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment

if TYPE_CHECKING:
    from fastad.batch.recognition import ScanRecognition


class ResultQueue:
    """Gives random access to the streams' results, which each recording yields in time order."""

    def __init__(
        self,
        catalog: Catalog,
        model_provider: ModelProvider,
        scan_queue: ScanQueue,
        scan_config: ScanConfig,
        known_diagnostics: Sequence[Diagnostic],
        update: IndexUpdate | None,
        recognition: ScanRecognition | None,
    ) -> None:
        self._update, self._recognition = update, recognition
        self._catalog, self._model_provider, self._scan_queue = catalog, model_provider, scan_queue
        self._scan_config, self._known_diagnostics = scan_config, known_diagnostics
        self._recordings_by_source = {
            segment.source: recording
            for recording in catalog.recordings
            for segment in recording.segments
        }
        self._aliases_by_original = defaultdict[Source, list[Source]](list)
        for alias, original in catalog.aliases.items():
            self._aliases_by_original[original].append(alias)
        self._identities = update or catalog
        last_sources = {catalog.get_camera(source).id: source for source in catalog.index_by_source}
        last_sources = {  # an index can map several of the catalog's cameras to one
            self._identities.get_camera(source).id: source
            for source in sorted(last_sources.values(), key=catalog.index_by_source.__getitem__)
        }
        self._last_sources = set(last_sources.values())
        self._iterators: dict[JoinedStream, Iterator[Source]] = {}
        self._ready_results: dict[Source, Result] = {}

    def pop_result(self, source: Source) -> Result:
        """Return the result of `source`. Call it once per source."""
        original = self._catalog.aliases.get(source, source)
        if self._update and original not in self._recordings_by_source:
            return self._update.describe_unchanged(source)
        recording = self._recordings_by_source[original]
        while source not in self._ready_results:
            iterator = self._iterators.pop(recording, None) or self._finish_files(recording)
            if next(iterator) is not recording.segments[-1].source:
                # An exhausted iterator would keep its rows in memory.
                self._iterators[recording] = iterator
        result = self._ready_results.pop(source)
        scan = replace(result.scan, is_last_of_camera=source in self._last_sources)
        return replace(result, scan=scan)

    def _identify_result(self, result: Result, source: Source) -> Result:
        """Return `result` with the path, the camera, the IDs and the clock of `source`."""
        original = self._catalog.aliases.get(source, source)
        recording = self._recordings_by_source[original]
        camera = self._identities.get_camera(source)
        start_time = self._identities.get_start_datetime(source)
        if start_time:
            result = assign_start_time(result, start_time)
        if diagnostic := self._catalog.clock_diagnostics.get(source):
            result = replace(result, diagnostics=[diagnostic, *result.diagnostics])
        if not (scanned_camera := result.camera):
            failed = replace(result.recording, path=source.name, camera_id=camera.id)
            return replace(result, recording=failed)
        if self._scan_config.quick:
            result = replace(
                result,
                quick=result.quick or QuickCoverage(),
                diagnostics=diagnose_unsampled_source(source) + result.diagnostics,
            )
        _, view_number, view_file_count = self._model_provider.get_view_info(recording)
        return assign_ids(
            replace(
                result,
                recording=replace(
                    result.recording,
                    path=source.name,
                    stream=source.stream_index,
                    size_bytes=0 if source.is_in_memory else source.size_bytes,
                    content_id=(content_id := self._catalog.get_content_id(original)),
                    id=content_id or source.recording_id,
                    fps=self._catalog.get_fps(source),
                ),
                camera=replace(camera, frame_size=scanned_camera.frame_size, view=view_number),
                scan=replace(
                    result.scan,
                    time_range=self._scan_config.time_range,
                    is_unsupervised=view_file_count > 0,
                    view_file_count=view_file_count,
                    is_reused=original in self._scan_queue.cached_sources,
                ),
            )
        )

    def _finish_files(self, recording: JoinedStream) -> Iterator[Source]:
        """Yield each file of `recording` once its result and those of its aliases are ready."""
        scorer = RecordingScorer(recording, self._catalog, self._scan_queue)
        indexer = None
        if self._update and any(s.source in self._update.stale_sources for s in recording.segments):
            indexer = RecordingIndexer(self._update, scorer.save_scan)
        camera = self._identities.get_camera(recording.segments[0].source)
        recognizer = self._recognition and self._recognition.create_recognizer(camera.id)

        def pop_scan(segment: FileSegment) -> Scan | InputError:
            scan = scorer.pop_scan(segment)
            if recognizer and isinstance(scan, Scan):
                return recognizer.recognize_scan(segment.source, scan, segment.offset)
            return scan

        results = iterate_results(
            recording.segments,
            pop_scan,
            self._catalog.get_content_id,
            self._scan_config.top,
            self._known_diagnostics,
        )
        for segment, (source, result) in zip(recording.segments, results, strict=True):
            if recognizer:
                result = recognizer.label_result(result, segment.offset)
            for item in (source, *self._aliases_by_original.pop(source, ())):
                self._ready_results[item] = self._identify_result(result, item)
            if indexer:
                roi = scorer.roi if result.camera else None
                indexer.push(source, self._ready_results[source], segment.offset, roi)
                if segment is recording.segments[-1]:
                    indexer.flush()
            yield source
