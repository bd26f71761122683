"""Model update from verdicts: suppress false positives while keeping incidents detected."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import batched

from fastad.catalog.input_filter import find_input_sources
from fastad.catalog.start_times import read_start_times
from fastad.core.config import FitConfig, RegionLike, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, get_notice_messages
from fastad.errors import InputError, LabelError
from fastad.feedback.labeled_clips import LabeledClip, LabeledClipReader
from fastad.feedback.stationary_verdicts import LabeledObject, StationaryReplay, suppress_objects
from fastad.labels.verdicts import Verdict, read_verdicts
from fastad.model import Model, apply_fit_config
from fastad.review.verdict_matching import VerdictMatcher
from fastad.scoring.sequence_scorer import get_context_seconds
from fastad.sources.base import Source
from fastad.sources.discovery import SourceLike, create_worker_pool
from fastad.training.pipeline import fit_views
from fastad.training.trainer import Trainer
from fastad.utils.files import StrPath
from fastad.utils.progress import ProgressCallback, ignore_progress
from fastad.utils.time_options import TimeOptions
from fastad.utils.timecodes import FULL_RANGE, TimeRange
from fastad.video.frames import FrameRate

_CLIP_BATCH_SIZE = 16
# Normal clips are suppressed to below the threshold by a margin, so that similar activity is too.
_TARGET_THRESHOLD_FRACTION = 0.85
_MAX_SUPPRESSION_ROUNDS = 3


@dataclass
class Correction:
    """An updated model, and its results on the labeled clips.

    Attributes:
        model: The updated model.
        normal: Number of normal verdicts that were used.
        silent: Number of those that no longer raise an event.
        incidents: Number of incident verdicts that were used.
        firing: Number of those that raise an event.
        diagnostics: Warnings, such as on each verdict that was skipped or could not be satisfied.
    """

    model: Model
    normal: int = 0
    silent: int = 0
    incidents: int = 0
    firing: int = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """The text of each of `diagnostics`."""
        return get_notice_messages(self.diagnostics)


def correct(
    model: Model | None,
    verdicts: StrPath | Iterable[StrPath],
    inputs: SourceLike | Iterable[SourceLike] = (),
    *,
    fps: float | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
    on_problem: Callable[[InputError], None] | None = None,
    method: str | None = None,
    grid: int | None = None,
    false_alarms: float | None = None,
    watch: Sequence[RegionLike] = (),
    ignore: Sequence[RegionLike] = (),
    exact: bool | None = None,
    bound: float | None = None,
    size: int | None = None,
) -> Correction:
    """Update a model so that clips labeled normal raise no event, and incidents still do.

    Args:
        model: Model to update; it is not modified. If None, one is first fitted on `inputs`.
        verdicts: One or more verdict files.
        inputs: The labeled videos, or training videos if `model` is None. If they do not include
            the labeled videos, those are located by path and content ID.
        fps: Frame rate of inputs without timestamps.
        jobs: Number of worker processes. None selects it automatically.
        progress: Called with a stage name and the completed fraction.
        on_problem: Called with the error of each unreadable input. If None, the error is raised.
        method: As for `fit`. With `model`, it must be the model's method.
        grid: As for `fit`, and only without `model`.
        false_alarms: As for `fit`, or with `model` as for `Model.adjusted`.
        watch: As for `fit`, or with `model` as for `Model.adjusted`.
        ignore: As for `fit`, or with `model` as for `Model.adjusted`.
        exact: As for `fit`, and only without `model`.
        bound: As for `fit`, and only without `model`.
        size: As for `fit`, and only without `model`.

    Returns:
        The updated model, with counts of the verdicts that it satisfies.

    Raises:
        InputError: A video cannot be read and `on_problem` is None, or none can be read.
        LabelError: A verdict file is invalid, or no verdict matches the inputs or model's view.
        ValueError: Neither `model` nor `inputs` is given, or an option is invalid.
    """
    fit_config = FitConfig(
        method=method,
        grid=grid,
        false_alarms=false_alarms,
        watch=watch,
        ignore=ignore,
        exact=exact,
        bound=bound,
        size=size,
    )
    context = ExecutionContext.from_callbacks(progress, on_problem, fail_fast=on_problem is None)
    scan_config = ScanConfig(fps=fps, jobs=jobs)
    return correct_model(model, verdicts, inputs, fit_config, scan_config, context)


def correct_model(
    model: Model | None,
    verdicts: StrPath | Iterable[StrPath],
    inputs: SourceLike | Iterable[SourceLike],
    fit_config: FitConfig,
    scan_config: ScanConfig,
    context: ExecutionContext,
) -> Correction:
    """Update `model`, or one fitted on `inputs`, from `verdicts`. This implements `correct`."""
    # Use the scan's frame rate, so that the verdicts' times refer to the same frames.
    if model is None:
        trainer = Trainer(fit_config, scan_config.fps)
        frame_rate = trainer.frame_rate
    else:
        model = apply_fit_config(model, fit_config)
        frame_rate = FrameRate.from_fps(scan_config.fps, 1 / model.interval)
    loaded_verdicts, diagnostics = read_verdicts(verdicts), list[Diagnostic]()
    if not loaded_verdicts:
        raise LabelError("there are no verdicts; store some with `fastad index --verdicts`")
    sources = find_input_sources(inputs, diagnostics.append)
    if not (model or sources):
        raise ValueError("verdicts require a model to update or inputs to fit one on, got neither")
    pool = create_worker_pool(sources, scan_config.jobs, None)
    streams = [stream for source in sources for stream in source.list_streams()]
    matcher = VerdictMatcher(streams, diagnostics.append)
    # An input that shares only its name with a labeled video must be rejected, not trained on.
    has_labeled_input = any(
        matcher.find_input_indexes(verdict) or matcher.find_indexes_by_name(verdict.video_path)
        for verdict in loaded_verdicts
    )
    if has_labeled_input or (model and sources):
        verdicts_by_source = {
            streams[index]: group for index, group in matcher.match_inputs(loaded_verdicts).items()
        }
    else:
        verdicts_by_source = matcher.locate_videos(loaded_verdicts)
    with context.start_workers(pool) as context:
        if model is None:  # labeled inputs contain incidents, so fit robustly, as `detect` does
            model = fit_views(
                sources,
                FULL_RANGE,
                trainer,
                not has_labeled_input,
                context,
                scan_config.time_options,
            )
        correction, problems = Correction(model, diagnostics=diagnostics), list[InputError]()
        clip_reader = LabeledClipReader(
            verdicts_by_source,
            sources if has_labeled_input else [],
            model,
            frame_rate,
            replace(context, report=diagnostics.append).defer_failures(problems),
            _read_start_times(list(verdicts_by_source), scan_config.time_options),
        )
        _apply_verdicts(correction, clip_reader)
    correction.diagnostics = list(dict.fromkeys(correction.diagnostics))
    if not correction.normal + correction.incidents:
        raise (
            problems[0] if problems else LabelError("no verdict matches the model's camera view")
        )
    for problem in problems:
        context.report_failure(problem)
    return correction


def _read_start_times(sources: list[Source], options: TimeOptions) -> dict[Source, datetime | None]:
    try:
        starts = read_start_times([source.name for source in sources], options)
    except ValueError as error:
        raise LabelError(f"recorded_at does not suit the labeled videos: {error}") from None
    return {source: start.time for source, start in zip(sources, starts, strict=True)}


def _apply_verdicts(correction: Correction, clip_reader: LabeledClipReader) -> None:
    """Update `correction` in place from the clips of `clip_reader`."""
    model, peaks_by_verdict = correction.model, dict[Verdict, tuple[float, LabeledClip]]()
    replay, incident_objects = StationaryReplay(model), list[LabeledObject]()
    stationary_verdicts = set[Verdict]()
    for clip in clip_reader.read_clips(is_normal=False):
        if objects := [item for item in replay.push(clip) if item.score > model.threshold]:
            incident_objects += objects
            stationary_verdicts.add(clip.verdict)
        score, peak_time = clip.find_peak(model)
        if score > peaks_by_verdict.get(clip.verdict, (-1,))[0]:
            lookback, lookahead = get_context_seconds(model)
            context_frames = [
                frame
                for frame in clip.frames
                if -lookback - 1 < frame.time - peak_time < lookahead + 1
            ]
            peak_range = TimeRange(
                max(clip.time_range.start, peak_time - 1), min(clip.time_range.end, peak_time + 1)
            )
            peaks_by_verdict[clip.verdict] = (
                score,
                clip._replace(time_range=peak_range, frames=context_frames),
            )
    # The context of a peak can be too short for a stationary object.
    incident_clips = [
        clip
        for score, clip in peaks_by_verdict.values()
        if score > model.threshold
        and (clip.verdict not in stationary_verdicts or clip.is_over_threshold(model))
    ]
    missed_scores = {
        verdict: score
        for verdict, (score, _) in peaks_by_verdict.items()
        if score <= model.threshold and verdict not in stationary_verdicts
    }
    correction.incidents = len(peaks_by_verdict)
    correction.firing = len(peaks_by_verdict) - len(missed_scores)
    correction.diagnostics += [
        Diagnostic(
            DiagnosticCode.VERDICT_UNSATISFIED,
            f"the incident in {verdict} scores {score:.1f}, under the threshold, as before",
        )
        for verdict, score in missed_scores.items()
    ]
    is_detected = dict[Verdict, bool]()
    for normal_clips in batched(
        clip_reader.read_clips(is_normal=True), _CLIP_BATCH_SIZE, strict=False
    ):
        for clip in normal_clips:
            min_score = _TARGET_THRESHOLD_FRACTION * model.threshold
            objects = [item for item in replay.push(clip) if item.score > min_score]
            model, is_suppressed = suppress_objects(model, objects, incident_objects)
            is_detected[clip.verdict] = is_detected.get(clip.verdict) or not is_suppressed
        model = _suppress_false_positives(model, normal_clips, incident_clips)
        for clip in normal_clips:
            is_detected[clip.verdict] = is_detected.get(clip.verdict) or clip.has_event(model)
    correction.model = model
    correction.normal = len(is_detected)
    correction.silent = [*is_detected.values()].count(False)
    correction.diagnostics += [
        Diagnostic(
            DiagnosticCode.VERDICT_UNSATISFIED,
            f"{verdict} still raises an event: it is too similar to a labeled incident, "
            "or the view is lost or frozen",
        )
        for verdict in filter(is_detected.get, is_detected)
    ]


def _suppress_false_positives(
    model: Model,
    normal_clips: Sequence[LabeledClip],
    incident_clips: list[LabeledClip],
    dilate: bool = True,
) -> Model:
    """Suppress as many `normal_clips` as possible while all `incident_clips` stay detected.

    A batch that would suppress an incident is bisected. A single conflicting clip is retried with
    `dilate` False, and skipped if it still conflicts.
    """
    updated_model = model
    for clip in normal_clips:
        for _ in range(_MAX_SUPPRESSION_ROUNDS):
            if clip.find_peak(updated_model)[0] <= (
                target_score := _TARGET_THRESHOLD_FRACTION * model.threshold
            ):
                break
            method = updated_model.method.suppress_false_positive(
                clip.to_feedback_clip(model), 0.95 * target_score, dilate=dilate
            )
            updated_model = replace(updated_model, method=method)
    if updated_model is model or all(
        incident.is_over_threshold(updated_model) for incident in incident_clips
    ):
        return updated_model
    if len(normal_clips) == 1:
        return (
            _suppress_false_positives(model, normal_clips, incident_clips, dilate=False)
            if dilate
            else model
        )
    middle_index = len(normal_clips) // 2
    return _suppress_false_positives(
        _suppress_false_positives(model, normal_clips[:middle_index], incident_clips),
        normal_clips[middle_index:],
        incident_clips,
    )
