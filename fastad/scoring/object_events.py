"""Association of detections with open events, so that each object has one event."""

import math
from collections import deque

from fastad.core.detections import Detections
from fastad.core.events import EVENT_GAP_SECONDS, MAX_EVENT_SECONDS, Event, Owner
from fastad.core.trajectories import subsample_trajectory
from fastad.scoring.open_event import (
    Box,
    Detection,
    FrameTime,
    OpenEvent,
    compute_box_gap,
    compute_center_distance,
    compute_iou,
)
from fastad.scoring.track_history import HISTORY_SECONDS, TrackHistory

# The limit applies separately to moving and to stationary objects. It bounds both the events that
# are open, and those that open within _BURST_SECONDS while another is.
MAX_OPEN_EVENTS, _BURST_SECONDS = 6, 20.0
_MAX_REQUESTED_EVENTS = 32  # replaces both bounds for an object that the user asked for
# Without a detection, an event stays open this long if its object is tracked, hidden or stationary.
_MAX_HOLD_SECONDS = 5.0
# An object that is never the strongest of a frame needs this much time above the threshold.
_MIN_SECONDARY_SECONDS = 0.25
# Two boxes are on one object if their gap is at most the sum of these fractions: of the smaller
# box's longer side, of the frame's diagonal, and of the diagonal per second between the boxes.
_BOX_GAP_FRACTION, _FRAME_GAP_FRACTION, _MAX_SPEED_FRACTION = 0.35, 0.03, 0.12
_MIN_COINCIDENT_IOU = 0.4
_OWNER_APPROACH_SECONDS, _MAX_OWNER_POINTS = 30.0, 30


def list_detections(detections: Detections) -> list[Detection]:
    """Convert each row of `detections` to Python values."""
    return list(
        map(
            Detection,
            detections.score.tolist(),
            detections.box.tolist(),
            map(detections.reasons.__getitem__, detections.reason_index.tolist()),
            detections.speed_ratio.tolist(),
            detections.object_id.tolist(),
            detections.owner_id.tolist(),
            detections.age_seconds.tolist(),
            detections.age_frames.tolist(),
            strict=True,
        )
    )


class ObjectEventGrouper:
    """Keeps an open event for each object that has detections above the threshold.

    A detection continues the event that follows its track, or else the nearest event, since tracks
    switch and some detections have none. Stationary and moving objects share an event only if
    their boxes coincide.

    Attributes:
        open_events: In the order of opening.
        history: Recent tracks. The caller pushes each block to it before adding its frames.
        earliest_frame: The frame before which no event may be dated, which the caller sets.
    """

    def __init__(self) -> None:
        self.open_events: list[OpenEvent] = []
        self.history = TrackHistory()
        self.earliest_frame = FrameTime(0, -math.inf, -math.inf)
        self._event_count = 0
        self._concurrent_open_times = deque[float](maxlen=MAX_OPEN_EVENTS)
        self._closed_events = deque[OpenEvent](maxlen=32)  # recent ones, which limit backdating

    def add_frame(self, frame: FrameTime, detections: list[Detection], diagonal: float) -> None:
        """Add the `detections` of `frame`, strongest first. `diagonal` is its size in pixels."""
        matches: dict[OpenEvent, list[Detection]] = {}
        unmatched = self._match_by_track(detections, matches)
        if unmatched:
            self._match_by_position(frame, unmatched, matches, diagonal)
        for event, event_detections in matches.items():
            event.add_detections(frame, event_detections)
            event.deadline = frame.end + (
                _MAX_HOLD_SECONDS if event.is_stationary else EVENT_GAP_SECONDS
            )
            for detection in event_detections:
                if detection.age_frames > 0:
                    self._backdate(event, frame, detection)
                if detection.owner_id >= 0 and not event.owner:
                    event.owner = self._find_owner(frame, detection, diagonal)
            event.is_confirmed = (
                event.is_confirmed
                or detections[0] in event_detections
                or event.last.end - event.first.start > _MAX_HOLD_SECONDS
                or event.matched_seconds >= _MIN_SECONDARY_SECONDS
            )
        if len(matches) < len(self.open_events):
            self._hold_occluded_events(frame, matches)

    def close_expired_events(self, timestamp: float) -> list[Event]:
        """Close and return the events that end before the frame at `timestamp`."""
        expired = [event for event in self.open_events if self._has_expired(event, timestamp)]
        return self.close_events(expired) if expired else []

    def close_events(self, events: list[OpenEvent]) -> list[Event]:
        """Close `events`, and return those that are confirmed."""
        self.open_events = [event for event in self.open_events if event not in events]
        confirmed_events = [event for event in events if event.is_confirmed]
        self._closed_events += confirmed_events
        return [event.to_event() for event in confirmed_events]

    def _has_expired(self, event: OpenEvent, timestamp: float) -> bool:
        while timestamp > event.deadline - 1e-4:
            deadline = event.deadline
            if event.object_id < 0 or deadline > event.last.end + _MAX_HOLD_SECONDS - 1e-3:
                return True
            positions = self.history.get_trajectory(
                event.object_id, deadline - 0.7 * EVENT_GAP_SECONDS, deadline - 1e-3
            )
            if not len(positions):
                return True
            event.deadline += EVENT_GAP_SECONDS
            event.box = positions[-1, 1:].astype(int).tolist()
        return timestamp - event.opened_at >= MAX_EVENT_SECONDS and not event.is_stationary

    def _match_by_track(
        self, detections: list[Detection], matches: dict[OpenEvent, list[Detection]]
    ) -> list[Detection]:
        """Add the detections whose track has an event to `matches`, and return the others."""
        unmatched = []
        for detection in detections:
            for event in self.open_events:
                if event.object_id == detection.object_id >= 0:
                    matches.setdefault(event, []).append(detection)
                    break
            else:
                unmatched.append(detection)
        return unmatched

    def _match_by_position(
        self,
        frame: FrameTime,
        detections: list[Detection],
        matches: dict[OpenEvent, list[Detection]],
        diagonal: float,
    ) -> None:
        """Add each of `detections` to `matches`, and open events where none is near."""

        def list_candidates(index: int) -> list[tuple[float, int, int]]:
            detection, candidates = detections[index], []
            for event_index, event in enumerate(self.open_events):
                if event in matches:
                    boxes, elapsed_seconds = [match.box for match in matches[event]], 0.0
                else:
                    boxes, elapsed_seconds = [event.box], frame.start - event.last.start
                    if elapsed_seconds > EVENT_GAP_SECONDS and self._is_tracked(event, frame):
                        continue  # its own object is still there, so this is a passer-by
                candidates += [
                    (compute_center_distance(box, detection.box), index, event_index)
                    for box in boxes
                    if _can_continue(event, box, detection, elapsed_seconds, diagonal)
                ]
            return candidates

        # One detection per event first, so that objects that separate keep their two events.
        remaining = set(range(len(detections)))
        pairs = sorted(pair for index in remaining for pair in list_candidates(index))
        for _, index, event_index in pairs:
            event = self.open_events[event_index]
            if index in remaining and event not in matches:
                matches[event] = [detections[index]]
                remaining.remove(index)
        while remaining:
            # An event grows by all adjacent boxes before another one opens.
            pairs = [pair for index in remaining for pair in list_candidates(index)]
            if pairs:
                _, index, event_index = min(pairs)
                event = self.open_events[event_index]
            else:
                event = self._open_event(frame, detections[index := min(remaining)])
            matches.setdefault(event, []).append(detections[index])
            remaining.remove(index)

    def _is_tracked(self, event: OpenEvent, frame: FrameTime) -> bool:
        """Return whether the track of `event` had a position shortly before `frame`."""
        start = frame.start - 0.7 * EVENT_GAP_SECONDS
        return len(self.history.get_trajectory(event.object_id, start, frame.start - 1e-3)) > 0

    def _open_event(self, frame: FrameTime, detection: Detection) -> OpenEvent:
        """Return a new event for `detection`, or an open one that must take it although far."""
        peers = [e for e in self.open_events if e.is_stationary == detection.is_stationary]
        if detection.object_id < 0:  # per-cell cues stay high where an object has just been
            for event in peers:
                if event.has_visited(detection.box, frame.start - _MAX_HOLD_SECONDS):
                    return event
        if peers and not (detection.is_requested and len(peers) < _MAX_REQUESTED_EVENTS):
            open_times = self._concurrent_open_times
            if len(peers) >= MAX_OPEN_EVENTS or (
                not detection.is_stationary
                and len(open_times) == MAX_OPEN_EVENTS
                and frame.start - open_times[0] < _BURST_SECONDS
            ):
                if detection.object_id < 0:  # prolong the limit for as long as a storm lasts
                    open_times.append(frame.start)
                return min(peers, key=lambda e: compute_center_distance(e.box, detection.box))
            open_times.append(frame.start)
        self._event_count += 1
        self.open_events.append(OpenEvent(self._event_count, frame, detection))
        return self.open_events[-1]

    def _hold_occluded_events(
        self, frame: FrameTime, matches: dict[OpenEvent, list[Detection]]
    ) -> None:
        """Keep each event open whose object may have merged with another event's."""
        for event in self.open_events:
            if event in matches or event.is_stationary or not event.is_confirmed:
                continue
            for other in matches:
                if not other.is_stationary and compute_iou(event.box, other.box) > 0:
                    event.box = other.box
                    hold_until = min(
                        frame.end + EVENT_GAP_SECONDS, event.last.end + _MAX_HOLD_SECONDS
                    )
                    event.deadline = max(event.deadline, hold_until)
                    break

    def _backdate(self, event: OpenEvent, frame: FrameTime, detection: Detection) -> None:
        """Move the start of `event` back by the age of `detection`, but not into its last event."""
        frame_index = frame.frame_index - detection.age_frames
        if frame_index >= event.first.frame_index or event.is_reported:
            return
        start = frame.start - detection.age_seconds
        limits = [FrameTime(frame_index, start, start), self.earliest_frame] + [
            FrameTime(closed.last.frame_index + 1, closed.last.end, closed.last.end)
            for closed in self._closed_events
            if closed.is_stationary and compute_iou(closed.box, detection.box) > _MIN_COINCIDENT_IOU
        ]
        if event.first.frame_index >= self.earliest_frame.frame_index:
            event.first = min(event.first, max(limits))

    def _find_owner(self, frame: FrameTime, detection: Detection, diagonal: float) -> Owner:
        """Return the owner of `detection`, with the time at which it reached the box."""
        start = frame.start - detection.age_seconds
        positions = self.history.get_trajectory(
            detection.owner_id,
            max(start - _OWNER_APPROACH_SECONDS, frame.start - HISTORY_SECONDS),
            frame.start,
        ).round(3)
        passed_at = start
        if len(positions):
            gaps = [compute_box_gap(box, detection.box) for box in positions[:, 1:].tolist()]
            near_gap = min(gaps) + _FRAME_GAP_FRACTION * diagonal
            passed_at = float(positions[[gap <= near_gap for gap in gaps].index(True), 0])
        points = subsample_trajectory(positions, _MAX_OWNER_POINTS).tolist()
        trajectory = tuple((time, *map(int, box)) for time, *box in points)
        return Owner(str(detection.owner_id), round(passed_at, 3), trajectory)


def _can_continue(
    event: OpenEvent, box: Box, detection: Detection, elapsed_seconds: float, diagonal: float
) -> bool:
    """Return whether `detection` is on the object of `event`, at `box` `elapsed_seconds` ago."""
    if event.is_stationary or detection.is_stationary:
        if event.object_id == detection.owner_id >= 0:
            return False
        if event.is_stationary and detection.is_stationary:
            return compute_box_gap(box, detection.box) <= _FRAME_GAP_FRACTION * diagonal
        if detection.is_stationary and min(event.object_id, detection.object_id) >= 0:
            return False  # the event is of a passer-by
        return compute_iou(box, detection.box) > _MIN_COINCIDENT_IOU
    max_gap = _BOX_GAP_FRACTION * min(max(box[2:]), max(detection.box[2:])) + diagonal * (
        _FRAME_GAP_FRACTION + _MAX_SPEED_FRACTION * min(elapsed_seconds, EVENT_GAP_SECONDS)
    )
    return compute_box_gap(box, detection.box) <= max_gap
