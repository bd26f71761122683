"""Replacement of the scores of a saved result's events."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastad.core.detections import Detections, Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.result import Result, ScanInfo
from fastad.core.score_rows import SCORE_ROW_DTYPE
from fastad.errors import InputError
from fastad.review.result_sources import find_file_segments, get_frame_rate
from fastad.scoring.event_builder import sort_events
from fastad.sources.video_segment import VideoSegment, create_cross_file_segments
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, TimeRange

_MAX_FRAME_COUNT = 10**8  # a saved result can declare any count, and each frame gets a row


def find_event_segments(saved: Result) -> list[VideoSegment]:
    """Return disjoint segments that cover the events of `saved`, padded like exported clips.

    Raises:
        InputError: `saved` has no frames, or a file that an event covers is missing or has changed.
    """
    if not (saved.frame_count and saved.camera):
        raise InputError(saved.path, saved.error or "no frames were scanned")
    time_ranges = merge_ranges(
        (event.start - CLIP_PADDING_SECONDS, event.end + CLIP_PADDING_SECONDS)
        for event in saved.events
    )
    if not time_ranges:
        return []
    total_range = TimeRange(time_ranges[0].start, time_ranges[-1].end)
    file_segments, errors = find_file_segments(saved, total_range)
    if errors:
        raise InputError(saved.path, str(errors[0]))
    return create_cross_file_segments(file_segments, get_frame_rate(saved), time_ranges)


def replace_scores(
    saved: Result,
    scored_segments: Sequence[tuple[np.ndarray, np.ndarray]],
    method: str,
    reason: Reason,
    threshold: float,
    event_scores: Sequence[float] | None = None,
) -> Result:
    """Return a result with the events of `saved` and new scores.

    Args:
        saved: The saved result of one video stream.
        scored_segments: Timestamps of shape (frames + 1,) and scores of shape (frames,) for each
            rescored time range. Frames outside these ranges score 0.
        method: Name of the method that computed the new scores.
        reason: Reason of the result's detections.
        threshold: Threshold of the new scores, and the minimum score of camera tampering.
        event_scores: The new score of each event. By default, that of its highest frame.

    Raises:
        InputError: The frame numbers in `saved` are inconsistent.
    """
    first_frame, timestamps = _reconstruct_timestamps(saved)
    rows, events = create_score_rows(timestamps), []
    for segment_times, scores in scored_segments:
        frame_slice = slice(*timestamps[:-1].searchsorted(segment_times[[0, -1]] - 1e-3))
        frame_scores: np.ndarray = np.interp(timestamps[frame_slice], segment_times[:-1], scores)
        row_scores: np.ndarray = rows["score"][frame_slice]
        np.maximum(row_scores, frame_scores, out=row_scores)
    boxes = np.zeros((len(rows), 4), np.uint16)
    for index, event in enumerate(saved.events):
        frame_slice = slice(event.first_frame - first_frame, event.last_frame - first_frame + 1)
        event_rows = rows[frame_slice]
        trajectory = saved.get_trajectory(event)
        point_indexes = trajectory[:, 0].searchsorted(event_rows["time"] + 1e-3).clip(1) - 1
        boxes[frame_slice] = trajectory[point_indexes, 2:]
        min_score = threshold if event.cue == "camera" else 0.0
        score = event_scores[index] if event_scores else float(event_rows["score"].max())
        score = max(score, min_score)
        point_scores = np.interp(trajectory[:, 0], event_rows["time"], event_rows["score"]).round(2)
        points = tuple(
            (point[0], point_score, *point[2:])
            for point, point_score in zip(event.trajectory, point_scores.tolist(), strict=False)
        )
        events.append(replace(event, score=round(score, 4), trajectory=points))
    frames = attach_boxes(rows, boxes, reason).renumber(first_frame)
    return Result(
        replace(saved.recording, fps=get_frame_rate(saved).fps),
        replace(frames[: saved.frame_count], continuation=frames[saved.frame_count :]),
        sort_events(events),
        camera=saved.camera,
        scan=ScanInfo(
            method=method,
            threshold=threshold,
            time_range=saved.scan.time_range,
            tracks_objects=saved.scan.tracks_objects,
            analyzed_frame_count=sum(len(scores) for _, scores in scored_segments),
        ),
        gaps=saved.gaps,
        diagnostics=saved.diagnostics,
        alert=saved.alert,
        objects=saved.objects,
    )


def create_score_rows(timestamps: np.ndarray) -> np.ndarray:
    """Return zeroed score rows for `timestamps`, of shape (frames + 1,) in seconds."""
    rows = np.zeros(len(timestamps) - 1, SCORE_ROW_DTYPE)
    rows["time"], rows["duration"] = timestamps[:-1], np.diff(timestamps)
    return rows


def attach_boxes(rows: np.ndarray, boxes: np.ndarray, reason: Reason) -> FrameScores:
    """Return `rows` with a detection for each nonzero row of `boxes`, of shape (frames, 4)."""
    indexes = np.flatnonzero(boxes.any(axis=1))
    zeros = np.zeros(len(indexes))
    detections = Detections(
        indexes, boxes[indexes], rows["score"][indexes], zeros, zeros, (reason,)
    )
    return FrameScores(rows, detections)


def _reconstruct_timestamps(saved: Result) -> tuple[int, np.ndarray]:
    """Return the first frame's index and all timestamps, interpolated from the result's events.

    The timestamps have shape (frames + 1,), in seconds. They extend beyond the result's frames if
    an event continues into the next file.
    """
    start, end = saved.scanned_range.start, saved.scanned_range.end
    time_by_frame = {event.first_frame: event.start for event in saved.events}
    time_by_frame |= {event.peak_frame: event.peak for event in saved.events}
    time_by_frame = {event.last_frame + 1: event.end for event in saved.events} | time_by_frame
    first_frame = round(start * saved.frame_count / (end - start)) if end > start else 0
    frames_in_file = [
        frame
        for frame, timestamp in time_by_frame.items()
        if timestamp <= end or not saved.recording.adjacent_files
    ]
    first_frame = min(
        [
            max([first_frame, *(frame - saved.frame_count for frame in frames_in_file)]),
            *time_by_frame,
        ]
    )
    frame_count = max([saved.frame_count, *(frame - first_frame for frame in time_by_frame)])
    are_events_ordered = all(
        event.first_frame <= event.peak_frame <= event.last_frame for event in saved.events
    )
    if not (
        are_events_ordered
        and max(frames_in_file, default=0) - first_frame
        <= saved.frame_count
        <= frame_count
        <= _MAX_FRAME_COUNT
    ):
        raise InputError(saved.path, "the frame numbers in the saved result are inconsistent")
    time_by_frame = {first_frame: start, first_frame + saved.frame_count: end} | time_by_frame
    frames, timestamps = zip(*sorted(time_by_frame.items()), strict=True)
    return first_frame, np.interp(
        np.arange(first_frame, first_frame + frame_count + 1), frames, timestamps
    )
