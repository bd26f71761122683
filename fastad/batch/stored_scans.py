"""Conversion between a scan and its cache entry, and import of earlier releases' scan files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastad.batch.scans import Scan
from fastad.batch.stored_frames import decode_frames, encode_frames
from fastad.catalog.cache_store import CACHE_VERSION, compute_json_digest
from fastad.catalog.legacy_cache import compute_legacy_key, read_entry_file
from fastad.core.diagnostics import decode_diagnostics, encode_diagnostics, get_notice_messages
from fastad.core.quick_coverage import SampledRange
from fastad.core.score_rows import is_approximate
from fastad.methods.storage import add_prefix, select_by_prefix
from fastad.model import Model
from fastad.schemas.resume import (
    CONTEXT_PREFIX,
    QUICK_SCAN_LAYOUT,
    RELEASE_0_3_ROW_FIELDS,
    SCAN_LAYOUT,
    ReadLogSchema,
    ScanSchema,
    ScanStatsSchema,
)
from fastad.scoring.frame_scorer import ScanStats
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment, select_segments
from fastad.utils.timecodes import FULL_RANGE, TimeRange
from fastad.video.read_log import ReadLog

type ScanEntry = tuple[ScanSchema, dict[str, np.ndarray]]


def encode_scan(scan: Scan, model_name: str, context_seconds: tuple[float, float]) -> ScanEntry:
    """Return the metadata of `scan`, with a new ID but without its `context`, and its arrays."""
    stats, read_log = scan.stats, scan.read_log
    metadata = ScanSchema(
        id=os.urandom(8).hex(),
        context_seconds=context_seconds,
        model_name=model_name,
        stats=ScanStatsSchema(
            frame_sizes=stats.frame_sizes,
            analyzed_count=stats.analyzed_frame_count,
            unscored_count=stats.unscored_frame_count,
            slow_count=stats.slow_frame_count,
        ),
        read_log=ReadLogSchema(
            fraction_read=read_log.fraction_read,
            byte_offset=read_log.byte_offset,
            first_frame=read_log.first_frame_index,
            notices=get_notice_messages(read_log.diagnostics),
            diagnostics=encode_diagnostics(read_log.diagnostics) or None,
            gaps=read_log.gaps,
            corrupt_ranges=read_log.corrupt_ranges,
            corrupt_count=read_log.corrupt_count,
            early_end_cause=read_log.truncation_reason,
            is_interrupted=read_log.is_interrupted,
            sampled_ranges=list(read_log.sampled_ranges),
        ),
        is_quick=any(
            is_approximate(frames.rows).any()
            for frames in filter(None, (scan.frames, scan.context_frames))
        ),
        cues=tuple(reason.cue for reason in scan.model.method.reasons),
    )
    arrays = encode_frames(scan.frames)
    if scan.context_frames:
        arrays |= add_prefix(encode_frames(scan.context_frames), CONTEXT_PREFIX)
    return metadata, arrays


def decode_scan(metadata: ScanSchema, arrays: dict[str, np.ndarray], model: Model) -> Scan:
    """Return the scan with `metadata` and `arrays`, which `model` produced."""
    stats = ScanStats(
        frame_sizes=metadata.stats.frame_sizes,
        analyzed_frame_count=metadata.stats.analyzed_count,
        unscored_frame_count=metadata.stats.unscored_count,
        slow_frame_count=metadata.stats.slow_count,
    )
    stored_log = metadata.read_log
    read_log = ReadLog(
        fraction_read=stored_log.fraction_read,
        byte_offset=stored_log.byte_offset,
        first_frame_index=stored_log.first_frame,
        diagnostics=decode_diagnostics(stored_log.diagnostics, stored_log.notices),
        gaps=stored_log.gaps,
        corrupt_ranges=stored_log.corrupt_ranges,
        corrupt_count=stored_log.corrupt_count,
        truncation_reason=stored_log.early_end_cause,
        is_interrupted=stored_log.is_interrupted,
        sampled_ranges=[SampledRange(*fields) for fields in stored_log.sampled_ranges],
    )
    context_arrays = select_by_prefix(arrays, CONTEXT_PREFIX)
    frames = decode_frames(arrays, model, stats.frame_sizes)
    context_frames = (
        decode_frames(context_arrays, model, stats.frame_sizes) if context_arrays else None
    )
    scan = Scan(model, frames, stats, read_log, 0.0, [], context_frames)
    if objects := metadata.objects:
        return scan._replace(
            has_scored_objects=True,
            pending_start=objects.pending_start,
            track_id_prefix=objects.track_id_prefix,
        )
    return scan


def list_context(
    segment: FileSegment, segments: Sequence[FileSegment], context_seconds: tuple[float, float]
) -> list[tuple[Source, float]]:
    """Return those of `segments` within `context_seconds` of `segment`, with relative offsets."""
    return [
        (other.source, round(other.offset - segment.offset, 4))
        for other in select_segments(segments, segment.time_range.pad(*context_seconds))
    ]


def get_legacy_scan_path(directory: Path, source: Source, time_range: TimeRange) -> Path:
    """Return where releases up to 0.6.0 stored `time_range` of `source`, in `directory`."""
    stored_range = f"Period(start={time_range.start!r}, end={time_range.end!r})"
    hashed_value = source.location if time_range == FULL_RANGE else [source.location, stored_range]
    return directory / "scans" / f"{compute_json_digest(hashed_value)}.safetensors"


def read_legacy_scan(
    path: Path, segment: FileSegment, segments: Sequence[FileSegment]
) -> ScanEntry | None:
    """Return the scan in the file `path`, if it is valid for `segment` among `segments`."""
    metadata, arrays = read_entry_file(path, ScanSchema)
    if not metadata:
        return None
    context = list_context(segment, segments, metadata.context_seconds)
    keys = [(compute_legacy_key(source), offset) for source, offset in context]
    for layout in (SCAN_LAYOUT, QUICK_SCAN_LAYOUT, str(RELEASE_0_3_ROW_FIELDS)):
        if metadata.id == compute_json_digest([CACHE_VERSION, layout, keys]):
            metadata.is_quick = layout == QUICK_SCAN_LAYOUT
            return metadata, arrays
    return None
