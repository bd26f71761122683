"""Clip export: selecting the time ranges, labels and file names of clips."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, DiagnosticHandler
from fastad.core.events import Event
from fastad.core.recording import Recording
from fastad.core.result import Result
from fastad.core.timelines import build_timelines
from fastad.errors import InputError
from fastad.export.clips import MAX_KEYFRAME_LOOKBACK_SECONDS, ClipSpec, WrittenClip, write_clip
from fastad.export.overlay import Caption, Overlay
from fastad.labels.verdicts import VERDICT_RESOLUTION_SECONDS, Verdict, subtract_time_ranges
from fastad.review.clip_manifest import update_manifest
from fastad.review.clip_provenance import ClipRequest, describe_clips, list_file_segments
from fastad.review.clip_pruning import (
    ABNORMAL_LABEL,
    NORMAL_LABEL,
    UNREVIEWED_LABEL,
    remove_superseded_clips,
)
from fastad.review.event_overlays import get_camera_names, list_box_tracks
from fastad.review.loading import ResultsInput, load_results
from fastad.review.result_sources import find_video_segments, get_readable_range
from fastad.review.verdict_assignment import (
    assign_verdicts,
    find_adjacent_results,
    list_nearby_verdicts,
)
from fastad.sources.video_segment import VideoSegment
from fastad.utils.files import StrPath, sanitize_file_name
from fastad.utils.progress import NoteCallback, ProgressCallback, ignore_progress
from fastad.utils.timecodes import (
    CLIP_PADDING_SECONDS,
    TimeRange,
    format_timecode,
    format_wall_clock_time,
    parse_timecode,
)
from fastad.utils.worker_pool import WorkerPool
from fastad.video.clip_metadata import ClipOrigin
from fastad.video.media_stream import MAX_REORDER_DEPTH

_MIN_COPY_MARGIN_SECONDS = 1.0  # packet timestamps only approximate frame times


class _PlannedClip(NamedTuple):
    """A clip before its padding is added and its source is opened.

    Attributes:
        time_range: Range of the event or verdict.
        label: Subdirectory of the clip, or "" if there are no verdicts.
        events: The events that it is cut for.
        allowed_range: Range that must contain every frame of the clip, padding included.
    """

    time_range: TimeRange
    label: str
    events: list[Event]
    allowed_range: TimeRange = TimeRange(-math.inf, math.inf)


def cut_clips(
    results: ResultsInput | Iterable[ResultsInput],
    folder: StrPath,
    *,
    verdicts: StrPath | Iterable[StrPath] = (),
    lead: float = CLIP_PADDING_SECONDS,
    draw: bool = False,
    clock: bool = False,
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
    on_problem: Callable[[InputError], None] | None = None,
    on_note: NoteCallback | None = None,
) -> list[Path]:
    """Write a video clip of each event, and a manifest of their sources, times and checksums.

    With verdicts, clips are sorted into normal/, abnormal/ and unreviewed/, and earlier clips in
    those directories that the verdicts supersede are removed.

    Args:
        results: One or more `Result`s, `Alert`s, or files that `fastad detect --json` or
            `fastad watch --json` printed. An alert's clip is cut from the one that `watch` saved.
        folder: Output directory. Existing files are not overwritten.
        verdicts: One or more verdict files.
        lead: Seconds of padding before and after each event.
        draw: Draw the bounding box and score on the frames, which requires re-encoding.
        clock: Draw the camera's name and the time on the frames, which also requires it.
        recorded_at: As for `detect`. It replaces the stored start times.
        time_zone: As for `detect`.
        jobs: Number of worker processes. None selects it automatically.
        progress: Called with a stage name and the completed fraction.
        on_problem: Called with the error of each unreadable input. If None, it is raised.
        on_note: Called with the text of each warning. By default, they are logged.

    Returns:
        The paths of the clips.

    Raises:
        InputError: An input cannot be read, and `on_problem` is None.
        LabelError: A verdict file is invalid or does not match the results.
        ResultsError: A results file is unreadable or invalid.
    """
    context = ExecutionContext.from_callbacks(
        progress, on_problem, on_note, fail_fast=on_problem is None
    )
    loaded_results = load_results(results, recorded_at, jobs, context.report, time_zone)
    return write_clips(
        loaded_results,
        folder,
        context,
        verdicts=verdicts,
        lead=lead,
        draw=draw,
        clock=clock,
        jobs=jobs,
    )


def write_clips(
    results: list[Result],
    output_directory: StrPath,
    context: ExecutionContext,
    *,
    verdicts: StrPath | Iterable[StrPath],
    lead: float,
    draw: bool,
    clock: bool,
    jobs: int | None,
) -> list[Path]:
    """Implement `cut_clips` for the `results` of `load_results`, reporting to `context`."""
    lead = parse_timecode(lead)
    plans = _plan_clips(results, assign_verdicts(verdicts, results, context.report), context.report)
    padded_ranges = {
        result: [_get_padded_range(plan, lead, result) for plan in plans[result]]
        for result in results
    }
    directory, clip_names = Path(output_directory), _build_clip_names(results)
    camera_names = get_camera_names(build_timelines(results))
    requests, stem_counts = list[ClipRequest](), Counter[Path]()
    overlays = ["box"] * draw + ["clock"] * clock
    with context.start_workers(WorkerPool(jobs)) as context:
        video_segments = find_video_segments(
            padded_ranges, context.pool, lambda _, error: context.report_failure(error)
        )
        for result in video_segments:
            camera = camera_names.get(result, "")
            for plan, video_segment in zip(plans[result], video_segments[result], strict=True):
                start_text = _format_start_time(result, plan.time_range.start)
                output_stem = directory / plan.label / f"{clip_names[result]}_{start_text}"
                stem_counts[output_stem] += 1
                if stem_counts[output_stem] > 1 and any(e.trajectory for e in result.events):
                    # The clips of simultaneous events may be identical, yet each has its own file.
                    output_stem = Path(f"{output_stem}_{stem_counts[output_stem]}")
                output_stem.parent.mkdir(parents=True, exist_ok=True)
                spec = _create_clip_spec(plan, video_segment, output_stem, result.recording)
                if overlays:
                    drawn_events = plan.events if draw else []
                    tracks = [t for e in drawn_events for t in list_box_tracks(result, e, lead)]
                    files = [(s.offset, s.source.name) for s in list_file_segments(video_segment)]
                    caption = Caption(camera, spec.clock, files) if clock else None
                    spec = spec._replace(overlay=Overlay(tracks, caption))
                requests.append(ClipRequest(spec, camera, plan.events, overlays))
        return _export_clips(directory, requests, video_segments, context)


def _export_clips(
    directory: Path,
    requests: list[ClipRequest],
    results: Iterable[Result],
    context: ExecutionContext,
) -> list[Path]:
    """Write the clips of `results`, remove those that they supersede, and update the manifest."""
    outcomes = context.pool.try_map(
        write_clip,
        [request.spec for request in requests],
        get_name=lambda spec: spec.video_segment.source.name,
        isolate_crashes=True,
    )
    clips, errors = list[tuple[ClipRequest, WrittenClip]](), list[InputError]()
    for completed_count, (request, outcome) in enumerate(zip(requests, outcomes, strict=True), 1):
        context.progress("writing clips", completed_count / len(requests))
        if isinstance(outcome, InputError):
            errors.append(outcome)
        else:
            clips.append((request, outcome))
    origins = {clip.path: request.spec.origin for request, clip in clips}
    removed_paths = remove_superseded_clips(directory, origins, results, context)
    entries = describe_clips(directory, clips, context)
    update_manifest(directory, entries, removed_paths, context.report)
    for error in errors:  # last, since it may raise, and the manifest must list the other clips
        context.report_failure(error)
    return [clip.path for _, clip in clips]


def _plan_clips(
    results: list[Result], verdicts: dict[Result, list[Verdict]], report: DiagnosticHandler
) -> dict[Result, list[_PlannedClip]]:
    """Plan each result's clips. A verdict on several copies of a recording is exported once."""
    adjacent_results = find_adjacent_results(results)
    unreviewed_events = dict[Result, list[Event]]()
    protected_ranges = dict[Result, list[TimeRange]]()
    for result, nearby_verdicts in list_nearby_verdicts(results, verdicts).items():
        incidents = [verdict for verdict in nearby_verdicts if not verdict.is_normal]
        unreviewed_events[result] = [
            e for e in result.events if not any(v.applies_to_event(e) for v in nearby_verdicts)
        ]
        protected_events = unreviewed_events[result] + [
            e for e in result.events if any(v.applies_to_event(e) for v in incidents)
        ]
        protected_ranges[result] = [v.time_range for v in incidents] + [
            TimeRange(e.start, e.end) for e in protected_events
        ]

    plans, planned_verdicts = dict[Result, list[_PlannedClip]](), set[Verdict]()
    for result in results:
        result_verdicts = verdicts.get(result, [])
        candidate_events = result.events + result.near_misses
        excluded_ranges = [
            time_range.shift(offset)
            for other, offset in ({result: 0.0} | adjacent_results[result]).items()
            for time_range in protected_ranges[other]
        ]
        plans[result] = []
        for verdict in (verdict for verdict in result_verdicts if verdict not in planned_verdicts):
            events = list(filter(verdict.applies_to_event, candidate_events))
            if not verdict.is_normal:
                plans[result].append(_PlannedClip(verdict.time_range, ABNORMAL_LABEL, events))
            elif normal_plans := list(
                _plan_normal_clips(verdict.time_range, events, excluded_ranges)
            ):
                plans[result] += normal_plans
            else:
                message = (
                    f"{verdict} gets no normal clip: it lies in an incident or unreviewed event"
                )
                report(Diagnostic(DiagnosticCode.VERDICT_SKIPPED, message))
        planned_verdicts.update(result_verdicts)
        label = UNREVIEWED_LABEL if verdicts else ""
        plans[result] += [
            _PlannedClip(TimeRange(e.start, e.end), label, [e]) for e in unreviewed_events[result]
        ]
    return plans


def _plan_normal_clips(
    time_range: TimeRange, events: list[Event], excluded_ranges: list[TimeRange]
) -> Iterator[_PlannedClip]:
    """Yield clips of `time_range` that avoid `excluded_ranges`, even with their padding.

    Normal clips serve as training data, so they must not contain any frame of an anomaly.
    """
    for subrange in subtract_time_ranges(time_range, excluded_ranges):
        start = max(
            (other.end for other in excluded_ranges if other.end <= subrange.start),
            default=-math.inf,
        )
        end = min(
            (other.start for other in excluded_ranges if other.start >= subrange.end),
            default=math.inf,
        )
        yield _PlannedClip(
            subrange,
            NORMAL_LABEL,
            events,
            TimeRange(start + VERDICT_RESOLUTION_SECONDS, end - VERDICT_RESOLUTION_SECONDS),
        )


def _get_padded_range(plan: _PlannedClip, padding_seconds: float, result: Result) -> TimeRange:
    start = max(
        plan.time_range.start - padding_seconds,
        plan.allowed_range.start,
        get_readable_range(result).start,
    )
    return TimeRange(start, min(plan.time_range.end + padding_seconds, plan.allowed_range.end))


def _create_clip_spec(
    plan: _PlannedClip, video_segment: VideoSegment, output_stem: Path, recording: Recording
) -> ClipSpec:
    # A segment's first frame is the one displayed at its start, so may be up to one frame earlier.
    time_range = TimeRange(
        max(
            video_segment.time_range.start, plan.allowed_range.start + video_segment.frame_duration
        ),
        video_segment.time_range.end,
    )
    margin_seconds = max(_MIN_COPY_MARGIN_SECONDS, MAX_REORDER_DEPTH * video_segment.frame_duration)
    clip_range = TimeRange(
        max(plan.allowed_range.start, time_range.start - MAX_KEYFRAME_LOOKBACK_SECONDS),
        min(plan.allowed_range.end, time_range.end + margin_seconds),
    )
    return ClipSpec(
        video_segment._replace(time_range=time_range),
        output_stem,
        min_copy_time=plan.allowed_range.start + margin_seconds,
        max_copy_time=plan.allowed_range.end - margin_seconds,
        origin=ClipOrigin(recording.content_id, plan.label, plan.time_range, clip_range)
        if recording.content_id
        else None,
        clock=recording.clock,
    )


def _build_clip_names(results: list[Result]) -> dict[Result, str]:
    """Return each result's file stem, prefixed with its directory's name if it is not unique.

    The result of an alert is named after its camera.
    """
    paths = {result: Path(os.path.abspath(result.path)) for result in results}
    stem_counts = Counter(path.stem for path in set(paths.values()))
    names = {}
    for result, path in paths.items():
        name = path.stem if stem_counts[path.stem] == 1 else f"{path.parent.name}_{path.stem}"
        name = result.alert.source.rpartition("://")[2] if result.alert else name
        names[result] = sanitize_file_name(
            f"{name}_stream{result.recording.stream}" if result.recording.stream else name
        )
    return names


def _format_start_time(result: Result, seconds: float) -> str:
    clock = result.recording.clock
    text = (
        format_wall_clock_time(clock.get_time(seconds)) if clock else format_timecode(seconds)[:-2]
    )
    return text.replace(":", "-").replace(" ", "_")
