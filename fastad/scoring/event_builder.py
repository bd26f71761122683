"""Thresholding of score rows into events, tamper events and near misses."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.core.events import EVENT_GAP_SECONDS, MAX_EVENT_SECONDS, MAX_NEAR_MISSES, Event
from fastad.core.frame_scores import FrameScores, ScoredFrame
from fastad.core.score_rows import ViewState
from fastad.preprocessing.roi import UNIT_RECT, NormalizedRect
from fastad.scoring.freeze_detector import FreezeDetector, FrozenInterval
from fastad.scoring.object_events import ObjectEventGrouper, list_detections
from fastad.scoring.open_event import Detection, FrameTime

_BLOCK_ROW_COUNT = 4096  # bounds the detections that are held as Python objects
_MAX_NEAR_MISS_RADIUS_SECONDS = 5.0  # maximum extent on each side of the peak
_TAMPER_ONSET_SECONDS = 3.0  # delay from tampering to its confirmation
_TAMPER_COOLDOWN_SECONDS = 20.0  # tampering that recurs sooner is not reported again

TAMPER_REASONS = {
    ViewState.MOVED: "the camera has moved",
    ViewState.DIFFERENT: "a different camera or view",
    ViewState.COVERED: "the camera is covered, or sees nothing",
    ViewState.BLACK: "the picture is black: the camera is covered, or sees nothing",
}
FROZEN_REASON = "the picture is frozen"


def describe_tamper_effect(view_state: ViewState, tracks_objects: bool) -> str:
    """Return a phrase that says how `view_state` limits a model that `tracks_objects` or not."""
    if tracks_objects and view_state == ViewState.MOVED:
        return "only speed and the behavior of objects are judged"
    if tracks_objects and view_state == ViewState.DIFFERENT:
        return "only the behavior of objects is judged"
    return "only speed is judged" if view_state == ViewState.MOVED else "nothing is reported"


def get_event_times(first: ScoredFrame, peak: ScoredFrame, last: ScoredFrame) -> dict[str, Any]:
    """Return the time and frame index fields of an `Event` with these frames."""
    return {
        "start": round(first.start, 3),
        "end": round(last.end, 3),
        "peak": round(peak.start, 3),
        "first_frame": first.frame_index,
        "last_frame": last.frame_index,
        "peak_frame": peak.frame_index,
    }


def _create_event(first: ScoredFrame, peak: ScoredFrame, last: ScoredFrame) -> Event:
    """Return an event with the score, box and reason of the strongest detection in `peak`."""
    detections = peak.block_detections
    index = detections.frame_index.searchsorted(peak.frame_index)
    reason = detections.reasons[detections.reason_index[index]]
    return Event(
        **get_event_times(first, peak, last),
        score=round(float(peak.row["score"]), 4),
        box=tuple(detections.box[index].tolist()),
        reason=reason.format_text(float(detections.speed_ratio[index])),
        cue=reason.cue,
    )


class EventBuilder:
    """Merges frames that score above a threshold into events.

    The events do not depend on how the rows are divided into blocks. Camera tampering is one event,
    which suppresses other events while it lasts. If the camera has only moved, detection continues.
    With `tracks_objects`, it also continues for tracked objects in a different view.

    Args:
        threshold: Score above which a frame is anomalous. The attribute of the same name may be
            changed between blocks.
        crop: The analyzed part of the frame, which is the box of a camera event.
        tracks_objects: Build one event per object, instead of one per run of anomalous frames. The
            attribute of the same name may be changed between blocks.
    """

    def __init__(
        self, threshold: float, crop: NormalizedRect = UNIT_RECT, tracks_objects: bool = False
    ) -> None:
        self.threshold, self._crop, self.tracks_objects = threshold, crop, tracks_objects
        self._grouper = ObjectEventGrouper()
        self._has_continuity = False  # whether the next row continues an earlier one
        self._merged_sequence_number: int | None = None  # of an event that became the tamper event
        self._last_timestamp = 0.0
        self._open_frames: list[ScoredFrame] = []  # the open event's first, peak and last
        self._tamper_state = ViewState.KNOWN  # KNOWN unless a tamper event is open
        # When the view was last unusable (index 0), and last moved (index 1).
        self._last_tamper_times = [-np.inf, -np.inf]
        self._freeze_detector = FreezeDetector()

    @property
    def min_seconds_until_close(self) -> float:
        """The minimum duration of further rows before a gap can close an event."""
        deadlines = [frame.end + EVENT_GAP_SECONDS for frame in self._open_frames[2:]]
        deadlines += [event.deadline for event in self._grouper.open_events]
        return min([EVENT_GAP_SECONDS, *(time - self._last_timestamp for time in deadlines)])

    @property
    def earliest_pending_start(self) -> float:
        """The earliest start of an event that has not been returned, or infinity."""
        starts = [round(frame.start, 3) for frame in self._open_frames[:1]]
        starts += [round(e.first.start, 3) for e in self._grouper.open_events if not e.is_reported]
        return min([*starts, self._freeze_detector.earliest_pending_start])

    def push(self, frames: FrameScores) -> list[Event]:
        """Add the stream's next `frames`, and return the events that close."""
        closed_events, freezes = [], self._freeze_detector.push(frames)
        if frames and not self._has_continuity:
            self._has_continuity = True
            self.limit_backdating(frames.first_frame, float(frames.rows["time"][0]))
        for start in range(0, len(frames), _BLOCK_ROW_COUNT):
            closed_events += self._push_block(frames[start : start + _BLOCK_ROW_COUNT])
        return self._merge_freezes(closed_events, freezes)

    def limit_backdating(self, frame_index: int, timestamp: float) -> None:
        """Date no further event before the frame with `frame_index` and `timestamp`."""
        limit = FrameTime(frame_index, timestamp, timestamp)
        self._grouper.earliest_frame = max(self._grouper.earliest_frame, limit)

    def get_open_events(self) -> list[Event]:
        """Return the open events as if they ended now."""
        freeze = self._freeze_detector.current_freeze
        events = [event.to_event() for event in self._grouper.open_events if event.is_confirmed]
        return self._merge_freezes(events + self._get_open_event(), [freeze] if freeze else [])

    def flush(self) -> list[Event]:
        """Close the open events, and return them."""
        self._has_continuity = False
        events = self._grouper.close_events(self._grouper.open_events) + self._close_event()
        return self._merge_freezes(events, self._freeze_detector.flush())

    def truncate_events(self, timestamp: float) -> list[Event]:
        """Return the events that started before `timestamp`, as if they ended now.

        Camera events close. An object's event stays open, so that it is not reported as a new one,
        but no longer counts as pending; it is returned again when it closes.
        """
        open_events = [
            event
            for event in self._grouper.open_events
            if event.first.start < timestamp and not event.is_reported
        ]
        for event in open_events:
            event.is_reported = event.is_confirmed = True
        events = [event.to_event() for event in open_events]
        if self._open_frames and round(self._open_frames[0].start, 3) < timestamp:
            events += self._close_event()
        has_freeze_started = self._freeze_detector.earliest_pending_start < timestamp
        freezes = self._freeze_detector.flush() if has_freeze_started else []
        return self._merge_freezes(events, freezes)

    def _push_block(self, frames: FrameScores) -> list[Event]:
        rows, closed_events = frames.rows, []
        self._grouper.history.push(frames)
        indexes = np.flatnonzero((rows["score"] > self.threshold) | (rows["view_state"] > 0))
        detections_by_frame: dict[int, list[Detection]] = {}
        if self.tracks_objects and len(indexes):
            detections = frames.detections[frames.detections.score > self.threshold]
            for frame_index, detection in zip(
                detections.frame_index.tolist(), list_detections(detections), strict=True
            ):
                detections_by_frame.setdefault(frame_index, []).append(detection)
        selected = rows[indexes]
        columns = (
            (indexes + frames.first_frame).tolist(),
            selected["time"].tolist(),
            (selected["time"] + selected["duration"]).tolist(),
        )
        for frame_time, view_state, frame_size in zip(
            map(FrameTime, *columns, strict=True),
            selected["view_state"].tolist(),
            selected["frame_size"].tolist(),
            strict=True,
        ):
            closed_events += self._close_expired_events(frame_time.start)
            row_index = frame_time.frame_index - frames.first_frame
            if view_state:
                closed_events += self._add_tampered_frame(frames.get_frame(row_index))
            elif not self.tracks_objects:
                self._add_anomalous_frame(frames.get_frame(row_index))
            if frame_detections := detections_by_frame.get(frame_time.frame_index):
                diagonal = math.hypot(*frame_size)
                self._add_detections(frame_time, frame_detections, view_state, diagonal)
        self._last_timestamp = float(rows["time"][-1])
        return closed_events + self._close_expired_events(self._last_timestamp)

    def _add_detections(
        self, frame: FrameTime, detections: list[Detection], view_state: int, diagonal: float
    ) -> None:
        """Pass on those of `detections` that the camera's state does not invalidate."""
        if view_state > ViewState.DIFFERENT:
            return
        if self._tamper_state or view_state == ViewState.DIFFERENT:
            detections = [detection for detection in detections if detection.object_id >= 0]
        if detections:
            self._grouper.add_frame(frame, detections, diagonal)

    def _merge_freezes(self, events: list[Event], freezes: list[FrozenInterval]) -> list[Event]:
        events += [
            Event(
                **get_event_times(first, first, last),
                score=self.threshold,
                box=self._get_camera_box(last),
                reason=FROZEN_REASON,
                cue="camera",
            )
            for first, last in freezes
        ]
        return sorted(events, key=lambda e: (e.last_frame, e.sequence_number or 0))

    def _get_camera_box(self, frame: ScoredFrame) -> tuple[int, int, int, int]:
        """Return the box of the strongest detection in `frame`, or else its analyzed part."""
        if not self.tracks_objects and (detections := frame.detections):
            return tuple(detections.box[0].tolist())
        left, top, right, bottom = self._crop.to_pixels(*frame.row["frame_size"].tolist())
        return left, top, right - left, bottom - top

    def _get_open_event(self) -> list[Event]:
        if not self._open_frames:
            return []
        first, peak, last = self._open_frames
        if not self._tamper_state:
            return [_create_event(first, peak, last)]
        return [
            Event(
                **get_event_times(first, peak, last),
                score=max(round(float(peak.row["score"]), 4), self.threshold),
                box=self._get_camera_box(peak),
                reason=TAMPER_REASONS[self._tamper_state],
                cue="camera",
                sequence_number=self._merged_sequence_number,
            )
        ]

    def _close_event(self) -> list[Event]:
        closed_events = self._get_open_event()
        self._tamper_state, self._open_frames = ViewState.KNOWN, []
        self._merged_sequence_number = None
        return closed_events

    def _add_anomalous_frame(self, frame: ScoredFrame) -> None:
        first, peak, _ = self._open_frames or [frame] * 3
        if not self._tamper_state:
            self._open_frames = [
                first,
                frame if frame.row["score"] > peak.row["score"] else peak,
                frame,
            ]

    def _add_tampered_frame(self, frame: ScoredFrame) -> list[Event]:
        timestamp, view_state = frame.start, ViewState(frame.row["view_state"])
        has_moved = view_state == ViewState.MOVED
        is_new_tampering = timestamp - self._last_tamper_times[has_moved] > _TAMPER_COOLDOWN_SECONDS
        self._last_tamper_times[has_moved] = timestamp
        if self._tamper_state:
            first, peak, _ = self._open_frames
            if has_moved and timestamp - peak.start < _TAMPER_ONSET_SECONDS:
                # The camera was still panning when the event opened.
                self._tamper_state = view_state
            if has_moved and timestamp - peak.start >= EVENT_GAP_SECONDS:
                return self._close_event()
            self._open_frames = [first, peak, frame]
            return []
        if is_new_tampering:  # merge an event that opened just before the tampering was confirmed
            predates_tampering = (
                self._open_frames and timestamp - self._open_frames[0].start > _TAMPER_ONSET_SECONDS
            )
            closed_events = self._close_event() if predates_tampering else []
            self._open_frames = [(self._open_frames or [frame])[0], frame, frame]
            self._tamper_state = view_state
            self._merge_onset_events(frame)
            return closed_events
        if has_moved and frame.row["score"] > self.threshold and not self.tracks_objects:
            self._add_anomalous_frame(frame)
        return []

    def _merge_onset_events(self, frame: ScoredFrame) -> None:
        """Merge the object events that the tampering caused before `frame` confirmed it."""
        grouper = self._grouper
        onset_events = [
            event
            for event in grouper.open_events
            if frame.start - event.first.start <= _TAMPER_ONSET_SECONDS
        ]
        if not onset_events:
            return
        grouper.close_events(onset_events)
        first_event = min(onset_events, key=lambda event: event.first)
        first_rows = np.array([frame.row])
        first_rows["time"] = first_event.first.start
        self._open_frames[0] = frame._replace(
            frame_index=first_event.first.frame_index, row=first_rows[0]
        )
        self._merged_sequence_number = first_event.sequence_number

    def _close_expired_events(self, timestamp: float) -> list[Event]:
        closed_events = self._grouper.close_expired_events(timestamp)
        if not self._open_frames:
            return closed_events
        first, _, last = self._open_frames
        has_ended = timestamp - last.end > EVENT_GAP_SECONDS - 1e-4
        if has_ended or timestamp - first.start >= MAX_EVENT_SECONDS:
            closed_events += self._close_event()
        return closed_events


def find_events_and_near_misses(
    frames: FrameScores,
    threshold: float,
    top: int | None = None,
    crop: NormalizedRect = UNIT_RECT,
    tracks_objects: bool = False,
) -> tuple[list[Event], list[Event]]:
    """Return the events and the near misses of a whole recording's `frames`, each in time order.

    `top` is as for `get_near_miss_count`. `threshold`, `crop` and `tracks_objects` are as for
    `EventBuilder`.
    """
    builder = EventBuilder(threshold, crop, tracks_objects)
    events = builder.push(frames) + builder.flush()
    near_misses = find_near_misses(frames, events, get_near_miss_count(top))
    return sort_events(events), sort_events(near_misses)


def get_near_miss_count(top: int | None) -> int:
    """Return how many near misses a result needs, if `top` of them may later become events."""
    return MAX_NEAR_MISSES + (top or 0)


def sort_events(events: Sequence[Event]) -> list[Event]:
    """Return `events` in time order."""
    return sorted(events, key=lambda event: (event.first_frame, event.sequence_number or 0))


def find_near_misses(frames: FrameScores, events: Sequence[Event], max_count: int) -> list[Event]:
    """Return score peaks that are separate from `events` and each other, by descending score.

    This is greedy non-maximum suppression in time. A near miss extends for as long as the score is
    at least half of its peak.

    Args:
        frames: The frames to search.
        events: Events within `frames`, whose frames are excluded.
        max_count: Maximum number of near misses.
    """
    score_rows, first_frame = frames.rows, frames.first_frame
    # For one value at a time, bisecting a memoryview is faster than `searchsorted`.
    timestamp_view = memoryview(score_rows["time"].tobytes()).cast("d")
    scores = np.ascontiguousarray(score_rows["score"])
    is_available = score_rows["view_state"] <= ViewState.MOVED

    def get_padded_slice(first: int, last: int, padding_seconds: float) -> slice:
        return slice(
            bisect_left(timestamp_view, timestamp_view[first] - padding_seconds),
            bisect_left(timestamp_view, timestamp_view[last] + padding_seconds),
        )

    for event in events:
        first, last = event.first_frame - first_frame, event.last_frame - first_frame
        is_available[get_padded_slice(first, last, EVENT_GAP_SECONDS)] = False
    padded_scores = np.concatenate([[0], scores, [0]])
    is_peak = (scores > padded_scores[:-2]) & (scores >= padded_scores[2:])
    peak_indexes = np.flatnonzero(is_peak & is_available)
    near_misses: list[Event] = []
    for peak in peak_indexes[np.argsort(-scores[peak_indexes], kind="stable")].tolist():
        if len(near_misses) == max_count:
            break
        if (
            not is_available[peak]
            or scores[get_padded_slice(peak, peak, EVENT_GAP_SECONDS)].max() > scores[peak]
        ):
            continue
        window = get_padded_slice(peak, peak, _MAX_NEAR_MISS_RADIUS_SECONDS)
        is_included = is_available[window] & (scores[window] >= scores[peak] / 2)
        flags, offset = is_included.tobytes(), peak - window.start
        first = window.start + flags.rfind(0, 0, offset) + 1
        last = window.start + (flags + b"\0").find(0, offset + 1) - 1
        near_misses.append(_create_event(*map(frames.get_frame, (first, peak, last))))
        is_available[get_padded_slice(first, last, EVENT_GAP_SECONDS)] = False
    return near_misses
