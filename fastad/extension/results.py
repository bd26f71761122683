"""Results from an extension's per-frame scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from fastad.batch.top_events import select_top_events
from fastad.core.detections import Reason
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.core.recording import Camera, Recording
from fastad.core.result import Result, ScanInfo, assign_ids, merge_streams
from fastad.errors import InputError
from fastad.extension._reranking import (
    attach_boxes,
    create_score_rows,
    find_event_segments,
    replace_scores,
)
from fastad.extension.frames import FrameStream
from fastad.review.loading import load_results
from fastad.scoring.event_builder import find_events_and_near_misses
from fastad.sources.base import Source
from fastad.utils.files import StrPath
from fastad.video.frames import FrameRate

__all__ = ["ResultBuilder", "load_saved_results", "select_top_events"]

type ScoreFunction = Callable[[FrameStream], np.ndarray]
"""Reads every frame of a stream, and returns non-negative scores of shape (frames,)."""


def load_saved_results(result_or_path: Result | StrPath) -> list[Result]:
    """Return a result for `ResultBuilder.rerank_events` per video file in `result_or_path`.

    Raises:
        ResultsError: The results file is unreadable or invalid.
    """
    files = list[list[Result]]()
    for stream in load_results(result_or_path):
        previous = files[-1][-1].recording if files else None
        if previous and previous.path == stream.path and previous.stream < stream.recording.stream:
            files[-1].append(stream)
        else:
            files.append([stream])
    return [replace(streams[0], streams=streams if len(streams) > 1 else []) for streams in files]


class ResultBuilder:
    """Builds the results of a method whose scores apply to whole frames.

    An input that cannot be read gives a result whose `error` is set, rather than an exception.

    Args:
        method: Name of the method in the results.
        threshold: Score above which a frame is anomalous.
        reason: Description of every new event, such as "like the abnormal videos".
        top: The `top` that `select_top_events` will be called with, so that each result has enough
            near misses.
        fps: Frame rate of inputs without timestamps. Defaults to 25.

    Attributes:
        fps: The frame rate, with its default resolved.

    Raises:
        ValueError: `top` or `fps` is invalid.
    """

    def __init__(
        self,
        method: str,
        threshold: float,
        reason: str,
        top: int | None = None,
        fps: float | None = None,
    ) -> None:
        if top is not None and top < 1:
            raise ValueError(f"top must be at least 1, got {top}")
        self._method, self._threshold, self._top = method, threshold, top
        self._reason = Reason("learned", reason)
        self._requested_fps, self.fps = fps, FrameRate.from_fps(fps).fps

    def score_video(
        self,
        source: Source,
        score_fn: ScoreFunction,
        on_progress: Callable[[float], None] = lambda fraction: None,
        warnings: Sequence[Diagnostic] = (),
    ) -> Result:
        """Score each video stream of `source`, and find the events.

        Args:
            source: The video.
            score_fn: Called once per stream. Its scores for unreadable frames are replaced with 0.
            on_progress: Called with the fraction of a stream that has been read.
            warnings: Diagnostics about the method. `score_fn` may still add to them.
        """

        def score_stream(stream: Source) -> Result:
            with FrameStream(stream, self._requested_fps, on_progress=on_progress) as frames:
                scores, timestamps = score_fn(frames), frames.timestamps
            for gap in frames.gaps:
                scores[slice(*timestamps.searchsorted(gap))] = 0
            frame_rate = FrameRate.from_fps(self._requested_fps)
            recording = Recording(
                stream.name,
                stream=stream.stream_index,
                size_bytes=0 if stream.is_in_memory else stream.size_bytes,
                content_id=stream.content_id,
                fps=stream.resolve_frame_rate(frame_rate).fps if stream.size_bytes else self.fps,
            )
            return replace(
                self._find_events(recording, timestamps, scores, frames.frame_size),
                gaps=frames.gaps,
                diagnostics=[*warnings, *frames.diagnostics],
                model_diagnostics=list(warnings),
            )

        return self._map_streams(score_stream, source.list_streams(), source.name)

    def rerank_events(
        self,
        saved: Result,
        score_fn: ScoreFunction,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> Result:
        """Give the events of a result new scores, reading only the frames around them.

        Args:
            saved: A result from `load_saved_results`.
            score_fn: Called once per group of nearby events.
            on_progress: Called with the fraction of a stream's groups that have been scored.
        """

        def rerank_stream(stream: Result) -> Result:
            segments, scored_segments = find_event_segments(stream), []
            for index, segment in enumerate(segments):
                on_progress(index / len(segments))
                with FrameStream(segment) as frames:
                    scores = score_fn(frames)
                scored_segments.append((frames.timestamps, scores))
            return replace_scores(
                stream, scored_segments, self._method, self._reason, self._threshold
            )

        return self._map_streams(rerank_stream, saved.streams or [saved], saved.path)

    def build_from_scores(
        self,
        name: str,
        scores: np.ndarray,
        duration: float,
        error: str | None = None,
        warnings: Sequence[Diagnostic] = (),
    ) -> Result:
        """Find the events of an input that has no pixels, such as precomputed features.

        Args:
            name: Path or name of the input.
            scores: Scores of evenly spaced frames, of shape (frames,).
            duration: Total duration of the frames, in seconds.
            error: Why the scores cover only part of the input, if so.
            warnings: Diagnostics about the method.
        """
        timestamps = np.linspace(0, duration, len(scores) + 1)
        # Without a frame size, boxes are in units of the frame.
        result = self._find_events(Recording(name), timestamps, scores, (1, 1))
        errors = [Diagnostic(DiagnosticCode.PARTIAL_READ, error, Severity.ERROR)] if error else []
        return replace(
            result,
            camera=Camera(),
            scan=replace(result.scan, is_from_features=True),
            diagnostics=[*warnings, *errors],
            model_diagnostics=list(warnings),
        )

    def _map_streams[Stream](
        self, score_stream: Callable[[Stream], Result], streams: Iterable[Stream], name: str
    ) -> Result:
        results = []
        for stream in streams:
            try:
                results.append(score_stream(stream))
            except InputError as error:
                results.append(Result.from_error(name, error.cause))
        return merge_streams(results)

    def _find_events(
        self,
        recording: Recording,
        timestamps: np.ndarray,
        scores: np.ndarray,
        frame_size: tuple[int, int],
    ) -> Result:
        rows = create_score_rows(timestamps)
        rows["score"] = scores
        boxes = np.tile(np.array([0, 0, *frame_size], np.uint16), (len(rows), 1))
        frames = attach_boxes(rows, boxes, self._reason)
        events, near_misses = find_events_and_near_misses(frames, self._threshold, self._top)
        scan = ScanInfo(
            method=self._method, threshold=self._threshold, analyzed_frame_count=len(rows)
        )
        camera = Camera(frame_size=frame_size)
        return assign_ids(Result(recording, frames, events, near_misses, camera=camera, scan=scan))
