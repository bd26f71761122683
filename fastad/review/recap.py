"""The recap: one video of all events, in time order."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, tzinfo
from itertools import chain
from pathlib import Path

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.events import Event
from fastad.core.result import Result
from fastad.errors import InputError
from fastad.export.recap_video import EncodedFrame, Shot, encode_shots, mux_recap
from fastad.export.rendering import FrameSize, fit_size_to_budget
from fastad.review.loading import ResultsInput, load_results
from fastad.review.recap_planning import PlannedShot, Scene, plan_scenes
from fastad.review.result_sources import find_video_segments
from fastad.review.verdict_assignment import assign_verdicts, list_nearby_verdicts
from fastad.utils.files import StrPath, atomic_write, to_path_list
from fastad.utils.progress import NoteCallback, ProgressCallback, ignore_progress
from fastad.utils.text import escape_unprintable
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, TimeRange, parse_timecode
from fastad.utils.worker_pool import WorkerPool
from fastad.video.clip_metadata import is_fastad_recap

_MAX_PIXELS = 1920 * 1088  # H.264 level 4, which every phone decodes
_MIN_WIDTH, _MIN_HEIGHT = 160, 90  # room for the caption
_DEFAULT_FRAME_SIZE = 640, 360


def recap(
    results: ResultsInput | Iterable[ResultsInput],
    path: StrPath,
    *,
    verdicts: StrPath | Iterable[StrPath] = (),
    lead: float = CLIP_PADDING_SECONDS,
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
    on_problem: Callable[[InputError], None] | None = None,
    on_note: NoteCallback | None = None,
) -> float:
    """Write one video of the events in time order, with camera, clock and boxes drawn on it.

    If there is no event, nothing is written, and an earlier recap at `path` is removed.

    Args:
        results: One or more `Result`s, `Alert`s, or files that `fastad detect --json` or
            `fastad watch --json` printed.
        path: The MP4 file to write. It can replace only an earlier recap.
        verdicts: One or more verdict files. Events that they mark as normal are omitted.
        lead: Seconds of footage before and after each event.
        recorded_at: As for `detect`. It replaces the stored start times.
        time_zone: As for `detect`.
        jobs: Number of worker processes. None selects it automatically.
        progress: Called with a stage name and the completed fraction.
        on_problem: Called with the error of each unreadable input, which the recap then omits. If
            None, it is raised.
        on_note: Called with the text of each warning. By default, they are logged.

    Returns:
        The duration of the recap in seconds, or 0 if none was written.

    Raises:
        InputError: An input cannot be read, and `on_problem` is None.
        LabelError: A verdict file is invalid or does not match the results.
        ResultsError: A results file is unreadable or invalid.
        ValueError: `path` does not end in .mp4, or is an input or another existing file.
    """
    context = ExecutionContext.from_callbacks(
        progress, on_problem, on_note, fail_fast=on_problem is None
    )
    loaded_results = load_results(results, recorded_at, jobs, context.report, time_zone)
    return write_recap(loaded_results, path, context, verdicts=verdicts, lead=lead, jobs=jobs)


def check_recap_path(path: StrPath, input_paths: Iterable[str | None] = ()) -> None:
    """Raise ValueError unless `path` is a new MP4 file, or a recap that is not in `input_paths`."""
    if Path(path).suffix.lower() != ".mp4":
        raise ValueError(f"the recap's name must end in .mp4, got {os.fspath(path)!r}")
    if not os.path.exists(path):
        return
    if any(name and os.path.exists(name) and os.path.samefile(name, path) for name in input_paths):
        raise ValueError(f"{os.fspath(path)} is an input; choose another path for the recap")
    if not (is_fastad_recap(path) or (os.path.isfile(path) and not os.path.getsize(path))):
        raise ValueError(f"{os.fspath(path)} exists and is not a recap; choose another path")


def write_recap(
    results: list[Result],
    path: StrPath,
    context: ExecutionContext,
    *,
    verdicts: StrPath | Iterable[StrPath],
    lead: float,
    jobs: int | None,
    max_pixels: int = _MAX_PIXELS,
) -> float:
    """Implement `recap` for the `results` of `load_results`, reporting to `context`."""
    lead = parse_timecode(lead)
    check_recap_path(path, [result.path for result in results])
    events_by_result = _select_events(results, to_path_list(verdicts), context)
    if not any(events_by_result.values()):
        cause = "there are no events to show"
        if incomplete_paths := {result.path for result in results if not result.complete}:
            cause += f" in what was read (inputs with errors: {len(incomplete_paths)})"
        is_stale = not results or any(result.camera for result in results)
        _report_no_recap(path, cause, context, is_stale)
        return 0.0
    scenes = plan_scenes(events_by_result, lead)
    with context.start_workers(WorkerPool(jobs)) as context:
        shots = _open_shots(scenes, context)
        frame_size = _select_frame_size((plan.result for _, plan, _ in shots), max_pixels)

        def list_encoded_shots() -> Iterator[tuple[str, list[EncodedFrame]]]:
            outcomes = encode_shots([shot for *_, shot in shots], frame_size, context)
            for (title, plan, _), outcome in zip(shots, outcomes, strict=True):
                if not isinstance(outcome, InputError):
                    yield title, outcome
                elif not plan.is_padding:
                    context.report_failure(outcome)

        encoded_shots = (item for item in list_encoded_shots() if item[1])
        if not (first_shot := next(encoded_shots, None)):
            _report_no_recap(path, "no event's footage is readable", context, is_stale=False)
            return 0.0
        with atomic_write(path) as file:
            duration = mux_recap(file, chain([first_shot], encoded_shots), frame_size)
            check_recap_path(path)  # a video may have been saved there during a long write
    return duration


def _select_events(
    results: list[Result], verdict_paths: list[str], context: ExecutionContext
) -> dict[Result, list[Event]]:
    """Return each result's events, except those that have only normal verdicts."""
    verdicts = assign_verdicts(verdict_paths, results, context.report)
    return {
        result: [
            event
            for event in result.events
            if {v.is_normal for v in nearby_verdicts if v.applies_to_event(event)} != {True}
        ]
        for result, nearby_verdicts in list_nearby_verdicts(results, verdicts).items()
    }


def _report_no_recap(path: StrPath, cause: str, context: ExecutionContext, is_stale: bool) -> None:
    """Report `cause`. If `is_stale`, remove an earlier recap, which would pass for the new one."""
    message = f"{cause}, so {os.fspath(path)} is not written"
    if is_fastad_recap(path):
        if is_stale:
            Path(path).resolve().unlink()
        message += f"; the earlier recap is {'removed' if is_stale else 'kept'}"
    context.report(Diagnostic(DiagnosticCode.RECAP_EMPTY, message))


def _open_shots(
    scenes: list[Scene], context: ExecutionContext
) -> list[tuple[str, PlannedShot, Shot]]:
    """Return the chapter title, the plan and the footage of each shot whose file is readable."""
    ranges_by_result, essential_results = defaultdict[Result, list[TimeRange]](list), set[Result]()
    for plan in chain.from_iterable(scenes):
        ranges_by_result[plan.result].append(plan.time_range)
        if not plan.is_padding:
            essential_results.add(plan.result)

    def report_error(result: Result, error: InputError) -> None:
        if result in essential_results:
            context.report_failure(error)

    video_segments = find_video_segments(ranges_by_result, context.pool, report_error)
    remaining_segments = {result: iter(segments) for result, segments in video_segments.items()}
    shots = []
    for scene in scenes:
        _, name, time_text = scene[0].caption.format_fields(scene[0].time_range.start)
        title = escape_unprintable(f"{name} {time_text}")
        scene_shots = [
            (title, plan, Shot(next(segments), plan.overlay, plan.is_continuation))
            for plan in scene
            if (segments := remaining_segments.get(plan.result))
        ]
        if not all(plan.is_padding for _, plan, _ in scene_shots):
            shots += scene_shots
    return shots


def _select_frame_size(results: Iterable[Result], max_pixels: int) -> FrameSize:
    """Return the size of the largest camera, preferably in landscape, within the recap's limits."""
    sizes = [result.camera.frame_size for result in results if result.camera]
    width, height = max(
        filter(None, sizes),
        key=lambda size: (size[0] >= size[1], size[0] * size[1]),
        default=_DEFAULT_FRAME_SIZE,
    )
    width, height = fit_size_to_budget((width, height), max_pixels)
    return max(width, _MIN_WIDTH), max(height, _MIN_HEIGHT)
