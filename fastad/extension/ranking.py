"""Results that have only the scores of a ranker, on a scale of the extension's choice."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastad.batch.pipeline import scan_recordings
from fastad.core.config import NO_RECOGNITION, FitConfig, RecognitionConfig, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.detections import Reason
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.events import Event, assign_event_time, assign_label
from fastad.core.frame_scores import FrameScores
from fastad.core.result import Result, assign_ids, find_event_tracks, map_events, merge_streams
from fastad.errors import InputError
from fastad.extension._reranking import replace_scores
from fastad.model import Model
from fastad.recognition.models import RecognitionModels
from fastad.review.result_sources import find_file_segments
from fastad.scoring.event_builder import find_events_and_near_misses
from fastad.sources.base import Source
from fastad.teaching.excerpts import Excerpt, sample_recording, select_event_samples
from fastad.utils.timecodes import FULL_RANGE, TimeRange, format_time_ranges

__all__ = ["RankedScans", "RecognitionConfig", "RecognitionModels"]


@dataclass(frozen=True)
class RankedScans:
    """Applies the ranker of `models` to the tracks that the detector finds.

    Attributes:
        models: The ranker and its encoder, which later instances can reuse.
        model: The detector, or None to fit one on the inputs.
        method: Name of the method in the results.
        threshold: The ranker's scores are scaled to this threshold.
        top: As for `ResultBuilder`.
        fps: As for `ResultBuilder`.
        progress: Called with the name of the current stage and its completed fraction.
    """

    models: RecognitionModels
    model: Model | None
    method: str
    threshold: float
    top: int | None
    fps: float | None
    progress: Callable[[str, float], None]

    def score_videos(self, sources: list[Source]) -> Generator[Result]:
        """Yield the result of each of `sources`."""
        for result in self._scan_sources(sources, self.models.config):
            streams = [self._select_ranker_scores(item) for item in result.streams or [result]]
            yield replace(merge_streams(streams), diagnostics=result.diagnostics)

    def rerank_events(self, saved_results: Sequence[Result]) -> Generator[Result]:
        """Yield each result of `load_saved_results` with new scores for its events.

        The detector scans the footage again, but only the events' tracks are embedded.
        """
        frames_by_id = self._scan_again(saved_results)

        def get_frames(source: Source, time_range: TimeRange) -> FrameScores:
            if isinstance(frames := frames_by_id[source.content_id], InputError):
                raise frames
            return frames

        for index, saved in enumerate(saved_results):
            self.progress("recognizing", index / len(saved_results))
            streams = []
            for stream in saved.streams or [saved]:
                try:
                    streams.append(self._rerank_stream(stream, get_frames))
                except InputError as error:
                    streams.append(Result.from_error(saved.path, error.cause))
            yield merge_streams(streams)

    def _scan_sources(self, sources: list[Source], config: RecognitionConfig) -> Generator[Result]:
        scan_config, context = ScanConfig(fps=self.fps), ExecutionContext(self.progress)
        return scan_recordings(
            sources,
            self.model,
            FitConfig(),
            scan_config,
            context,
            config,
            loaded_models=self.models,
        )

    def _select_ranker_scores(self, result: Result) -> Result:
        if not (isinstance(frames := result.frames, FrameScores) and result.threshold):
            return result
        detections, rows = frames.detections, frames.rows.copy()
        is_learned = np.array([reason.cue == "learned" for reason in detections.reasons], bool)
        detections = detections[is_learned[detections.reason_index]]
        detections = replace(detections, score=detections.score * self.threshold / result.threshold)
        rows["score"] = 0
        np.maximum.at(rows["score"], detections.frame_index - frames.first_frame, detections.score)
        frames = replace(frames, rows=rows, detections=detections, continuation=None)
        events, near_misses = find_events_and_near_misses(
            frames, self.threshold, self.top, tracks_objects=True
        )
        labels = {event.objects[0]: event.label for event in result.events if event.objects}
        clock = result.recording.clock

        def describe_event(event: Event) -> Event:
            event = assign_label(event, labels.get(event.objects[0]) if event.objects else None)
            return assign_event_time(event, clock.get_time(event.start)) if clock else event

        result = replace(
            result,
            frames=frames,
            events=events,
            near_misses=near_misses,
            objects=find_event_tracks(frames, events),
            scan=replace(result.scan, method=self.method, threshold=self.threshold),
            normal_activity=None,
            continued_until=0.0,
        )
        return map_events(assign_ids(result), describe_event)

    def _scan_again(self, results: Sequence[Result]) -> dict[str | None, FrameScores | InputError]:
        """Return the frames of the files of `results` that are near an event, by content ID."""
        sources, needed_ids = dict[str, Source](), set[str | None]()
        for stream in (stream for result in results for stream in result.streams or [result]):
            try:
                segments, _ = find_file_segments(stream, TimeRange(-np.inf, FULL_RANGE.end))
            except InputError:  # `_rerank_stream` reports it
                continue
            for source, *_ in segments if stream.events or not self.model else ():
                sources.setdefault(source.name, source.list_streams()[0])
                needed_ids.update([source.content_id] if stream.events else [])
        scans = self._scan_sources(list(sources.values()), NO_RECOGNITION) if needed_ids else ()
        frames_by_id = dict[str | None, FrameScores | InputError]()
        for source, result in zip(sources.values(), scans, strict=False):
            for item in source.list_streams():
                frames_by_id[item.content_id] = InputError(source.name, str(result.error))
            for stream in result.streams or [result]:
                content_id = stream.recording.content_id
                if isinstance(stream.frames, FrameScores) and content_id in needed_ids:
                    frames_by_id[content_id] = stream.frames
        return frames_by_id

    def _rerank_stream(
        self,
        saved: Result,
        get_frames: Callable[[Source, TimeRange], FrameScores],
    ) -> Result:
        if not (saved.frame_count and saved.camera):
            raise InputError(saved.path, saved.error or "no frames were scanned")
        scored_segments, event_scores, trackless_ranges = [], [], []
        for event in saved.events:
            time_range = TimeRange(event.start, event.end)
            excerpt, rows = sample_recording(saved, time_range, get_frames)
            times = rows["time"][slice(*rows["time"].searchsorted(np.array(time_range) - 1e-3))]
            scores, peak_score = np.zeros(len(times), np.float32), 0.0
            if samples := select_event_samples(excerpt.samples, event):
                excerpt = replace(excerpt, samples=samples)
                for sample, score in zip(samples, self._score_excerpt(excerpt), strict=True):
                    span = slice(*times.searchsorted([sample.start + 1e-6, sample.end + 1e-6]))
                    scores[span] = np.maximum(scores[span], score)
                    peak_score = max(peak_score, score)
            elif event.cue != "camera":
                trackless_ranges.append(time_range)
            event_scores.append(peak_score)
            if len(times):
                scored_segments.append((np.append(times, event.end), scores))
        reason = Reason("learned", "")
        result = replace_scores(
            saved, scored_segments, self.method, reason, self.threshold, event_scores
        )
        if trackless_ranges:
            message = f"events without a track score 0: {format_time_ranges(trackless_ranges)}"
            diagnostic = Diagnostic(DiagnosticCode.UNSCORED_FRAMES, message)
            result.diagnostics = [*result.diagnostics, diagnostic]
        return result

    def _score_excerpt(self, excerpt: Excerpt) -> list[float]:
        (scorer,) = self.models.create_scorers()
        normal_tracks = self.models.create_normal_tracks().tracks
        batch = excerpt.embed(self.models.encoder)
        return scorer.score_samples(batch, normal_tracks, self.threshold).tolist()
