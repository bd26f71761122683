"""Scoring of whole recordings with a model, before thresholding."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple, Self, override

import numpy as np

from fastad.batch.chunks import Chunk
from fastad.batch.object_blocks import BLOCK_ROW_COUNT, BlockObjectScorer
from fastad.batch.quick.sampled_rows import correct_sampled_rows
from fastad.batch.scheduler import process_sources
from fastad.core.change_log import ChangeLog
from fastad.core.context import ExecutionContext
from fastad.core.frame_scores import FrameScores
from fastad.errors import InputError
from fastad.model import Model
from fastad.scoring.frame_scorer import FrameScorer, ScanStats
from fastad.sources.base import ReadOptions, Source
from fastad.video.frames import FrameRate
from fastad.video.read_log import ReadLog

_BATCH_SIZE = 256


class Scan(NamedTuple):
    """The scores of a whole recording, before thresholding.

    Attributes:
        model: The model that scored it.
        frames: The rows and detections, numbered from 0.
        stats: Frame statistics.
        read_log: Notices and corruption found while reading.
        elapsed_seconds: Wall-clock time of the slowest chunk.
        anomaly_maps: If requested, each row's map, in float32 blocks of shape (row_count,
            *map_shape).
        context_frames: If the scan was trimmed, the preceding frames, for the object scorer.
        has_scored_objects: Whether `frames` have already passed through the object scorer.
        change_log: What these frames add to the change log of an index.
        pending_start: The object scorer's `earliest_pending_start` after these frames.
        track_id_prefix: As in `Result`, or "" for that of the file itself.
    """

    model: Model
    frames: FrameScores
    stats: ScanStats
    read_log: ReadLog
    elapsed_seconds: float
    anomaly_maps: list[np.ndarray]
    context_frames: FrameScores | None = None
    has_scored_objects: bool = False
    change_log: ChangeLog | None = None
    pending_start: float = math.inf
    track_id_prefix: str = ""


def scan_sources(
    sources: list[Source],
    prepare_source: Callable[[Source], tuple[Source, Model]],
    frame_rate: FrameRate,
    context: ExecutionContext,
    anomaly_map_sources: Container[Source] = (),
    object_start_times: Mapping[Source, datetime | None] = {},
) -> Iterator[Scan | InputError]:
    """Yield the scan or the error of each of `sources`, in order.

    Args:
        sources: The recordings.
        prepare_source: Called once per source, in order. Returns the source to read instead and its
            model, or raises `InputError`.
        frame_rate: Frame rate of sources that have no timestamps.
        context: Workers and callbacks.
        anomaly_map_sources: The sources whose scans include anomaly maps.
        object_start_times: The sources whose objects are scored during the scan, each with the
            wall-clock time of its timestamp 0 or None.
    """

    def create_chunk(source: Source) -> Chunk[Scan]:
        return create_scan_chunk(
            *prepare_source(source),
            frame_rate,
            with_anomaly_maps=source in anomaly_map_sources,
            scores_objects=source in object_start_times,
            start_time=object_start_times.get(source),
        )

    return process_sources(sources, create_chunk, context, "scanning")


def create_scan_chunk(
    source: Source,
    model: Model,
    frame_rate: FrameRate,
    *,
    with_anomaly_maps: bool = False,
    scores_objects: bool = False,
    start_time: datetime | None = None,
) -> Chunk[Scan]:
    """Return the chunk that scores all of `source`.

    Args:
        source: The recording.
        model: The model that scores it.
        frame_rate: Frame rate of a source that has no timestamps.
        with_anomaly_maps: Also return each row's anomaly map.
        scores_objects: Run the object scorer during the scan, so that observations do not
            accumulate. `source` must be a whole recording.
        start_time: Wall-clock time of timestamp 0 for the object scorer, or None.
    """
    return Chunk(
        source,
        ReadOptions(frame_rate, model.roi, model.decode_options, model.interval),
        partial(_ChunkScorer, model, with_anomaly_maps, scores_objects, start_time),
    )


class _ChunkScorer(FrameScorer):
    """The `FrameConsumer` of a scan. The arguments are those of `create_scan_chunk`."""

    def __init__(
        self,
        model: Model,
        with_anomaly_maps: bool,
        scores_objects: bool,
        start_time: datetime | None,
    ) -> None:
        super().__init__(model, _BATCH_SIZE, with_anomaly_maps)
        self._scores_objects = scores_objects and model.method.tracks_objects
        self._start_time = start_time
        self._object_scorer: BlockObjectScorer | None = None
        self._scored_blocks, self._scored_stats = list[FrameScores](), ScanStats()

    def discard_rows(self) -> None:
        self.pop_frames()

    @override
    def prepend_rows(self, previous: Self) -> None:  # type: ignore[override]
        super().prepend_rows(previous)
        self._object_scorer = previous._object_scorer
        self._scored_blocks, self._scored_stats = previous._scored_blocks, previous._scored_stats

    def commit_rows(self) -> None:
        if self._scores_objects and self._row_count >= BLOCK_ROW_COUNT // 4:
            self._score_objects()

    def finish(self, source: Source, read_log: ReadLog, elapsed_seconds: float) -> Scan:
        if self._scores_objects:
            self._score_objects()
            stats, anomaly_maps = self._scored_stats, list[np.ndarray]()
            frames = FrameScores.concatenate(self._scored_blocks)
        else:
            stats = self.stats
            frames, anomaly_maps = self.pop_frames()
        if read_log.sampled_ranges:
            frames = correct_sampled_rows(frames, read_log.sampled_ranges, self._model)
        scan = Scan(self._model, frames, stats, read_log, elapsed_seconds, anomaly_maps)
        if not stats.analyzed_frame_count:
            raise InputError(source.name, _describe_unscorable_scan(scan))
        return scan._replace(has_scored_objects=self._scores_objects)

    def _score_objects(self) -> None:
        self._object_scorer = self._object_scorer or BlockObjectScorer(
            self._model, self._start_time
        )
        self._scored_stats += self.stats
        self._scored_blocks.append(self._object_scorer.score_frames(self.pop_frames()[0]))


def _describe_unscorable_scan(scan: Scan) -> str:
    model = scan.model
    read_error = f"; {scan.read_log.error_message}" if scan.read_log.error_message else ""
    window_length = 2 * model.method.get_window(model.interval).radius + 1
    return (
        f"scoring requires {window_length} consecutive frames at the model's "
        f"{1 / model.interval:.4g} fps, but the input's {len(scan.frames)} frames are "
        f"too few or too far apart{read_error}"
    )
