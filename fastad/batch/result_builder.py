"""Conversion of a scan to a `Result`, with its events and diagnostics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastad.batch.scans import Scan
from fastad.core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
)
from fastad.core.events import Event
from fastad.core.normal_activity import measure_normal_activity
from fastad.core.quick_coverage import QuickCoverage, clip_sampled_ranges
from fastad.core.recording import Camera, Recording
from fastad.core.result import Result, ScanInfo, find_event_tracks
from fastad.model import Model
from fastad.scoring.event_builder import (
    TAMPER_REASONS,
    describe_tamper_effect,
    find_events_and_near_misses,
)
from fastad.scoring.frame_scorer import ScanStats
from fastad.sources.trimmed import create_empty_range_error
from fastad.utils.timecodes import TimeRange, format_time_ranges
from fastad.video.timestamps import get_max_gap_seconds


def trim_scan(input_name: str, scan: Scan, time_range: TimeRange) -> Scan:
    """Return `scan` without the frames outside `time_range`, which were read only as context.

    Raises:
        InputError: No frame is in `time_range`. The error names `input_name`.
    """
    timestamps, read_log = scan.frames.rows["time"], scan.read_log
    first, stop = np.searchsorted(
        timestamps, [time_range.start - 1e-6, time_range.end - 1e-6]
    ).tolist()
    if first == stop:
        raise create_empty_range_error(input_name, time_range, float(timestamps[-1]))
    gaps = [gap for gap in read_log.gaps if time_range.get_overlap_seconds(TimeRange(*gap)) > 0]
    corrupt_ranges = [
        bounds
        for bounds in read_log.corrupt_ranges
        if time_range.get_overlap_seconds(TimeRange(*bounds)) > 0
    ]
    is_corruption_outside = bool(read_log.gaps or read_log.corrupt_ranges) and not (
        gaps or corrupt_ranges
    )
    read_log = replace(
        read_log,
        first_frame_index=read_log.first_frame_index + first,
        gaps=gaps,
        corrupt_ranges=corrupt_ranges,
    )
    if is_corruption_outside and not read_log.is_interrupted:
        read_log.corrupt_count, read_log.truncation_reason = 0, None
    estimated_frame_count = (
        round((timestamps[stop - 1] - timestamps[first]) / scan.model.interval) + 1
    )
    stats = replace(
        scan.stats, analyzed_frame_count=min(estimated_frame_count, scan.stats.analyzed_frame_count)
    )
    return scan._replace(frames=scan.frames[first:stop].renumber(0), stats=stats, read_log=read_log)


def build_result(
    input_name: str,
    scan: Scan,
    top: int | None = None,
    model_diagnostics: Sequence[Diagnostic] = (),
    events_and_near_misses: tuple[list[Event], list[Event]] | None = None,
    continued_until: float = 0.0,
) -> Result:
    """Build the result of one file from its scan.

    Args:
        input_name: The result's `path`.
        scan: The file's scan.
        top: As for `get_near_miss_count`.
        model_diagnostics: The model's warnings to include.
        events_and_near_misses: Those of a file that is part of a longer recording. By default, they
            are computed from `scan`.
        continued_until: As in `Result`.
    """
    model, _, stats, read_log, elapsed_seconds, *_ = scan
    frames, score_rows = scan.frames.renumber(read_log.first_frame_index), scan.frames.rows
    pauses = _find_pauses(score_rows, model.interval, read_log.gaps)
    events, near_misses = events_and_near_misses or (
        flag_corrupt_events(event_list, read_log.corrupt_ranges)
        for event_list in find_events_and_near_misses(
            frames, model.threshold, top, model.roi.crop, model.method.tracks_objects
        )
    )
    diagnostics = [
        *read_log.list_diagnostics(),
        *_diagnose_pauses(pauses),
        *_diagnose_frames(stats, model, len(score_rows)),
        *_diagnose_tampering(score_rows, model.method.tracks_objects),
        *model_diagnostics,
    ]
    sampled_ranges = clip_sampled_ranges(
        read_log.sampled_ranges, TimeRange(float(score_rows["time"][0]), frames.duration)
    )
    first_new_index = score_rows["time"].searchsorted(continued_until - 1e-3)
    return Result(
        Recording(input_name),
        frames,
        events,
        near_misses,
        camera=Camera(frame_size=stats.frame_sizes[0]),
        scan=ScanInfo(
            method=model.method.name,
            threshold=model.threshold,
            tracks_objects=model.method.tracks_objects,
            analyzed_frame_count=stats.analyzed_frame_count,
            elapsed_seconds=elapsed_seconds,
        ),
        normal_activity=measure_normal_activity(
            score_rows[first_new_index:], events, model.threshold
        ),
        continued_until=continued_until,
        gaps=sorted(read_log.gaps + pauses),
        diagnostics=sorted(diagnostics, key=lambda diagnostic: diagnostic.is_error),
        model_diagnostics=list(model_diagnostics),
        objects=find_event_tracks(frames, events),
        quick=QuickCoverage(tuple(sampled_ranges)) if sampled_ranges else None,
        change_log=scan.change_log,
        track_id_prefix=scan.track_id_prefix,
    )


def flag_corrupt_events(
    events: list[Event], corrupt_ranges: Sequence[tuple[float, float]]
) -> list[Event]:
    """Return `events`, with `damaged` set in those that overlap one of `corrupt_ranges`.

    Each range is (start, end), in seconds.
    """
    return [
        replace(event, damaged=True, reason=f"{event.reason}, in damaged footage")
        if any(start < event.end and event.start < end for start, end in corrupt_ranges)
        else event
        for event in events
    ]


def _find_pauses(
    score_rows: np.ndarray, frame_interval: float, gaps: list[tuple[float, float]]
) -> list[tuple[float, float]]:
    """Return the (start, end) seconds of long intervals with no frames, outside corrupt `gaps`."""
    timestamps = score_rows["time"]
    pause_indexes = np.flatnonzero(np.diff(timestamps) > get_max_gap_seconds(frame_interval))
    starts = timestamps[pause_indexes] + score_rows["duration"][pause_indexes].clip(
        max=frame_interval
    )
    ends = timestamps[pause_indexes + 1]
    gap_bounds = np.ravel(gaps)
    is_in_gap = gap_bounds.searchsorted((starts + ends) / 2) % 2 == 1
    return list(zip(starts[~is_in_gap].tolist(), ends[~is_in_gap].tolist(), strict=True))


def _diagnose_pauses(pauses: list[tuple[float, float]]) -> Iterator[Diagnostic]:
    if pauses:
        yield Diagnostic(
            DiagnosticCode.RECORDING_GAP,
            f"no frames were recorded from {format_time_ranges(pauses)}",
            time_range=TimeRange(pauses[0][0], pauses[-1][1]),
        )


def _diagnose_frames(stats: ScanStats, model: Model, frame_count: int) -> Iterator[Diagnostic]:
    size_labels = ["{}x{}".format(*frame_size) for frame_size in stats.frame_sizes]
    if len(size_labels) > 1:
        yield Diagnostic(
            DiagnosticCode.FRAME_SIZE_CHANGE,
            f"the frame size changes ({', '.join(size_labels[:5])}); all were rescaled",
        )
    if set(model.frame_sizes).isdisjoint(stats.frame_sizes):
        training_size_label = "{}x{}".format(*model.frame_size)
        yield Diagnostic(
            DiagnosticCode.FRAME_SIZE_MISMATCH,
            f"the frames are {size_labels[0]}, but the model was trained on {training_size_label}",
        )
    if stats.slow_frame_count > frame_count / 2:
        yield Diagnostic(
            DiagnosticCode.LOW_FRAME_RATE,
            f"the frame rate is much lower than the model's {1 / model.interval:.4g} fps; "
            "a model fitted at this rate would be more accurate",
        )
    if stats.unscored_frame_count:
        yield Diagnostic(
            DiagnosticCode.UNSCORED_FRAMES,
            f"isolated frames that could not be scored: {stats.unscored_frame_count}",
        )


def _diagnose_tampering(score_rows: np.ndarray, tracks_objects: bool) -> Iterator[Diagnostic]:
    for view_state, reason in TAMPER_REASONS.items():
        has_state = score_rows["view_state"] == view_state
        if len(tampered_rows := score_rows[has_state]):
            yield Diagnostic(
                DiagnosticCode.CAMERA_TAMPERING,
                f"{reason}, for {tampered_rows['duration'].sum():.0f} s "
                f"from {tampered_rows['time'][0]:.1f} s; "
                f"{describe_tamper_effect(view_state, tracks_objects)} in that time",
                time_range=TimeRange(
                    float(tampered_rows["time"][0]),
                    float(tampered_rows["time"][-1] + tampered_rows["duration"][-1]),
                ),
            )
