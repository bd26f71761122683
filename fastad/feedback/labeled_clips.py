"""Decoding of the time ranges that verdicts label, as clips of bounded duration."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, DiagnosticHandler
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import ViewState
from fastad.core.wall_clock_hours import compute_hours_of_day
from fastad.errors import InputError
from fastad.feedback.adjacent_files import find_adjacent_segments
from fastad.feedback.regions import (
    compute_region_scores,
    find_conflicting_ranges,
    interpolate_region,
)
from fastad.labels.verdicts import VERDICT_RESOLUTION_SECONDS, Verdict, subtract_time_ranges
from fastad.methods.base import FeedbackClip
from fastad.model import Model
from fastad.preprocessing.resampling import FrameResampler
from fastad.review.verdict_assignment import check_source_duration, get_min_duration
from fastad.scoring.detector import Detector
from fastad.scoring.freeze_detector import FreezeDetector
from fastad.scoring.sequence_scorer import get_context_seconds
from fastad.sources.base import ReadOptions, Source
from fastad.sources.concatenated import ConcatenatedSource, FileSegment
from fastad.sources.video_segment import VideoSegment, create_cross_file_segments
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate, SourceFrame

_MAX_CLIP_SECONDS = 30.0


class LabeledClip(NamedTuple):
    """The decoded frames of a verdict, or of a part of a long one.

    Attributes:
        verdict: The verdict.
        time_range: The labeled range within the verdict.
        frames: Frames of `time_range`, plus the temporal context that scoring needs.
        start_time: Wall-clock time of timestamp 0, or None if it is unknown.
    """

    verdict: Verdict
    time_range: TimeRange
    frames: list[SourceFrame]
    start_time: datetime | None = None

    def score_frames(self, model: Model) -> FrameScores:
        """Score all frames with `model`."""
        detector = Detector(model)
        detector.start_time = self.start_time
        for frame in self.frames:
            detector.add_frame(frame)
        return detector.pop_updates(is_discontinuity=True)[0]

    def find_peak(self, model: Model) -> tuple[float, float]:
        """Return (score, time in seconds) of the labeled frame that `model` scores highest.

        Frames with camera tampering score infinity, since they raise an event at any threshold.
        """
        return self._find_peak(self.score_frames(model))

    def _find_peak(self, frames: FrameScores) -> tuple[float, float]:
        rows = frames.rows
        times, (start, end) = rows["time"], self.time_range
        is_in_range = (times > start - VERDICT_RESOLUTION_SECONDS) & (times < end)
        is_tampered = (rows["view_state"] > ViewState.KNOWN) & (
            rows["view_state"][0] != ViewState.MOVED
        )
        scores = np.where(is_tampered, np.inf, compute_region_scores(self.verdict, frames))
        peak_index = int(np.where(is_in_range, scores, -1).argmax())
        peak_score = float(scores[peak_index]) if is_in_range[peak_index] else 0.0
        return peak_score, float(times[peak_index])

    def is_over_threshold(self, model: Model) -> bool:
        """Return whether any labeled frame exceeds the threshold of `model`."""
        return self.find_peak(model)[0] > model.threshold

    def has_event(self, model: Model) -> bool:
        """Return whether `model` finds the labeled frames over its threshold, or frozen."""
        frames, freeze_detector = self.score_frames(model), FreezeDetector()
        # Without `flush`, which would take a clip that is static throughout as frozen.
        freezes = filter(None, [*freeze_detector.push(frames), freeze_detector.current_freeze])
        return self._find_peak(frames)[0] > model.threshold or any(
            self.time_range.get_overlap_seconds(TimeRange(first.start, last.start)) > 0
            for first, last in freezes
        )

    def to_feedback_clip(self, model: Model) -> FeedbackClip:
        """Resample the frames to the frame rate of `model`, as its method requires."""
        frame_interval = model.interval
        resampler = FrameResampler(frame_interval)
        frames = self.frames[next(i for i, frame in enumerate(self.frames) if frame.image) :]
        samples = [
            sample
            for time, pyramid, _ in frames
            for sample in resampler.push(time, pyramid.pixels if pyramid else None)
        ]
        timestamps = [time for time, _ in samples]
        first, stop = np.searchsorted(
            timestamps, [self.time_range.start - frame_interval, self.time_range.end]
        )
        source_interval = float(np.median(np.diff([frame.time for frame in frames])))
        pyramids = np.array([pixels for _, pixels in samples])
        regions = None
        if self.verdict.region:
            frame_size = next(frame.image.frame_size for frame in frames if frame.image)
            origin, end = np.reshape(model.roi.crop.to_pixels(*frame_size), (2, 2))
            boxes = interpolate_region(self.verdict, np.array(timestamps))
            corners = boxes[:, :2] - origin, boxes[:, :2] + boxes[:, 2:] - origin
            regions = np.hstack([corner / (end - origin) for corner in corners])
        hours = (
            compute_hours_of_day(self.start_time, np.array(self.time_range)).tolist()
            if self.start_time
            else []
        )
        return FeedbackClip(
            pyramids,
            slice(int(first), int(stop) + 1),
            frame_interval,
            source_interval,
            regions,
            hours,
        )


class _ClipPlan(NamedTuple):
    verdict: Verdict
    time_range: TimeRange
    video_segment: VideoSegment
    start_time: datetime | None


class LabeledClipReader:
    """Plans the clips of a set of verdicts, and decodes them on demand.

    Args:
        verdicts_by_source: The verdicts on each video.
        inputs: Candidates for adjacent files. If empty, each video's directory is searched.
        model: Supplies the preprocessing, the temporal context and the expected view.
        frame_rate: Frame rate of videos without timestamps.
        context: Workers and callbacks.
        start_times: Wall-clock time of the first frame of the videos that have one.
    """

    def __init__(
        self,
        verdicts_by_source: dict[Source, list[Verdict]],
        inputs: Sequence[Source],
        model: Model,
        frame_rate: FrameRate,
        context: ExecutionContext,
        start_times: Mapping[Source, datetime | None],
    ) -> None:
        self._model, self._context = model, context
        self._read_options = ReadOptions(
            frame_rate, model.roi, model.decode_options, model.interval
        )
        self._clip_plans: list[_ClipPlan] = []
        self._read_count = 0
        lookback, lookahead = get_context_seconds(model)

        def add_context(start: float, end: float) -> TimeRange:
            return TimeRange(start - lookback, end + lookahead)

        required_ranges = {
            source: add_context(
                min(v.time_range.start for v in group), max(v.time_range.end for v in group)
            )
            for source, group in verdicts_by_source.items()
        }
        segments = find_adjacent_segments(required_ranges, inputs, frame_rate, context.pool)
        incidents_by_file = defaultdict[object, list[Verdict]](list)
        for source, verdicts in verdicts_by_source.items():
            incidents_by_file[_get_file_key(source)] += [v for v in verdicts if not v.is_normal]
        for source, verdicts in verdicts_by_source.items():
            incidents = [
                verdict.shift_time(segment.offset)
                for segment in segments[source]
                for verdict in incidents_by_file[_get_file_key(segment.source)]
            ]
            try:
                _check_duration(verdicts, segments[source], frame_rate)
                labeled_ranges = list(_split_verdicts(verdicts, incidents, context.report))
                padded_ranges = [
                    add_context(subrange.start, subrange.end) for _, subrange in labeled_ranges
                ]
                video_segments = create_cross_file_segments(
                    segments[source], frame_rate, padded_ranges
                )
            except InputError as error:
                context.report_failure(error)
            else:
                self._clip_plans += [
                    _ClipPlan(*labeled_range, video_segment, start_times.get(source))
                    for labeled_range, video_segment in zip(
                        labeled_ranges, video_segments, strict=True
                    )
                ]

    def read_clips(self, is_normal: bool) -> Iterator[LabeledClip]:
        """Yield the clips of the normal verdicts if `is_normal`, else those of the incidents."""
        plans = [plan for plan in self._clip_plans if plan.verdict.is_normal == is_normal]
        tasks = [(plan.video_segment, self._read_options) for plan in plans]
        results = self._context.pool.try_map(
            _read_frames, tasks, get_name=lambda task: task[0].source.name, isolate_crashes=True
        )
        for (verdict, time_range, _, start_time), frames in zip(plans, results, strict=True):
            self._read_count += 1
            self._context.progress(
                "reading labeled clips", self._read_count / len(self._clip_plans)
            )
            if isinstance(frames, InputError):
                self._context.report_failure(frames)
            elif len(frames) < 2 or frames[-1].time < time_range.start - VERDICT_RESOLUTION_SECONDS:
                self._context.report_failure(
                    InputError(str(verdict), "the video ends before this time range")
                )
            elif self._matches_model_view(
                clip := LabeledClip(verdict, time_range, frames, start_time)
            ):
                yield clip
            else:
                self._context.report(
                    Diagnostic(
                        DiagnosticCode.VERDICT_SKIPPED,
                        f"{verdict} shows another view, so it is skipped",
                    )
                )

    def _matches_model_view(self, clip: LabeledClip) -> bool:
        model = self._model
        width, height = next(frame.image.frame_size for frame in clip.frames if frame.image)
        aspect_ratios = (np.divide(*frame_size) for frame_size in model.frame_sizes)
        has_same_aspect_ratio = any(
            math.isclose(width / height, aspect_ratio, rel_tol=0.05)
            for aspect_ratio in aspect_ratios
        )
        return (
            has_same_aspect_ratio
            and (clip.score_frames(model).rows["view_state"] != ViewState.DIFFERENT).any()
        )


def _get_file_key(source: Source) -> object:
    return source.location if source.size_bytes else source


def _check_duration(
    verdicts: list[Verdict], segments: list[FileSegment], frame_rate: FrameRate
) -> None:
    """Raise LabelError unless each verdict starts in its file and ends in the joined files."""
    first_segment, *next_segments = (segment for segment in segments if segment.offset >= 0)
    last_to_start = max(verdicts, key=lambda verdict: verdict.time_range.start)
    check_source_duration(
        first_segment.source, frame_rate, last_to_start, last_to_start.time_range.start
    )
    last_to_end = max(verdicts, key=get_min_duration)
    source = (
        ConcatenatedSource([first_segment, *next_segments])
        if next_segments
        else first_segment.source
    )
    check_source_duration(source, frame_rate, last_to_end, get_min_duration(last_to_end))


def _split_verdicts(
    verdicts: list[Verdict], incidents: list[Verdict], report: DiagnosticHandler
) -> Iterator[tuple[Verdict, TimeRange]]:
    """Yield ranges of at most `_MAX_CLIP_SECONDS`; normal ones exclude `incidents`."""
    for verdict in verdicts:
        excluded_ranges = [
            time_range
            for incident in (incidents if verdict.is_normal else [])
            for time_range in find_conflicting_ranges(verdict, incident)
        ]
        if not (subranges := subtract_time_ranges(verdict.time_range, excluded_ranges)):
            message = f"{verdict} is marked normal within an incident, so it is skipped"
            report(Diagnostic(DiagnosticCode.VERDICT_SKIPPED, message))
        for subrange in subranges:
            clip_count = math.ceil((subrange.end - subrange.start) / _MAX_CLIP_SECONDS)
            edges = np.linspace(subrange.start, subrange.end, clip_count + 1).tolist()
            yield from ((verdict, TimeRange(*pair)) for pair in pairwise(edges))


def _read_frames(task: tuple[VideoSegment, ReadOptions]) -> list[SourceFrame]:
    video_segment, read_options = task
    return list(video_segment.read_frames(read_options))
