"""The state of one object's event while it is open."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastad.core.detections import Reason
from fastad.core.events import (
    MAX_EVENT_SECONDS,
    REQUESTED_CUES,
    STATIONARY_CUES,
    Event,
    Owner,
    TrajectoryPoint,
    describe_owner,
)

type Box = Sequence[float]  # x, y, width and height in pixels

_TRAJECTORY_INTERVAL_SECONDS, _MAX_TRAJECTORY_POINTS = 0.2, 60
# A track is listed if the event follows it for this fraction of the time of the longest one.
_MIN_TRACK_FRACTION, _MAX_OBJECT_IDS = 0.1, 8
_STATIONARY_SECONDS = 5.0  # an event is stationary for this long after a stationary detection


class FrameTime(NamedTuple):
    """A frame's index, and its start and end in seconds."""

    frame_index: int
    start: float
    end: float


class Detection(NamedTuple):
    """One row of `Detections`, as Python values."""

    score: float
    box: Box
    reason: Reason
    speed_ratio: float
    object_id: int
    owner_id: int
    age_seconds: float
    age_frames: int

    @property
    def is_stationary(self) -> bool:
        """Whether it is of something that was left or removed, or that loiters."""
        return self.reason.cue in STATIONARY_CUES

    @property
    def is_requested(self) -> bool:
        """Whether it fits a description, or is a taught incident."""
        return self.reason.cue in REQUESTED_CUES


def compute_box_gap(first: Box, second: Box) -> float:
    """Return the shortest distance between two boxes in pixels, or 0 if they touch."""
    return math.hypot(
        max(0, first[0] - second[0] - second[2], second[0] - first[0] - first[2]),
        max(0, first[1] - second[1] - second[3], second[1] - first[1] - first[3]),
    )


def compute_center_distance(first: Box, second: Box) -> float:
    """Return the distance between the centers of two boxes, in pixels."""
    return math.hypot(
        first[0] - second[0] + (first[2] - second[2]) / 2,
        first[1] - second[1] + (first[3] - second[3]) / 2,
    )


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes."""
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / (first[2] * first[3] + second[2] * second[3] - width * height)


class OpenEvent:
    """Accumulates the detections of one object, in bounded memory.

    Args:
        sequence_number: As in `Event`.
        frame: The frame that opens the event. `add_detections` must follow for it.
        detection: Its first detection.

    Attributes:
        sequence_number: As passed.
        opened_at: Start of the opening frame, in seconds.
        first: The first frame, which may precede the opening one.
        last: The last frame that has a detection.
        box: The box that later detections are matched against.
        object_id: The track that the event follows, or -1.
        owner: The track that brought or took the object, if known.
        deadline: Time in seconds at which the event expires, unless it is extended.
        matched_seconds: Total duration of the frames that have a detection.
        is_confirmed: Whether the event is to be reported.
        is_reported: Whether the caller has taken the event as final, although it is open.
    """

    def __init__(self, sequence_number: int, frame: FrameTime, detection: Detection) -> None:
        self.sequence_number, self.opened_at = sequence_number, frame.start
        self.first = self.last = self._peak = frame
        self.box, self.object_id = detection.box, detection.object_id
        self.owner: Owner | None = None
        self.deadline, self.matched_seconds = math.inf, 0.0
        self.is_confirmed = self.is_reported = False
        self._peak_detection = self._last_detection = detection
        self._backdated_detection: Detection | None = None  # the strongest one
        self._requested_detection: Detection | None = None  # likewise
        self._motion_detection: Detection | None = None  # likewise, of any cue but appearance
        self._posture_detection: Detection | None = None
        self._stationary_until = math.inf if detection.is_stationary else -math.inf
        self._frame_counts = Counter[int]()  # by object ID
        self._points: list[TrajectoryPoint] = []
        self._point_interval = _TRAJECTORY_INTERVAL_SECONDS

    @property
    def is_stationary(self) -> bool:
        """Whether the object was recently detected as stationary."""
        return self.last.start < self._stationary_until

    def has_visited(self, box: Box, start: float) -> bool:
        """Return whether the object has touched `box` since the time `start`."""
        return any(
            compute_box_gap(point[2:], box) == 0 for point in self._points if point[0] >= start
        )

    def add_detections(self, frame: FrameTime, detections: list[Detection]) -> None:
        """Add the object's `detections` in `frame`, of which the first is the best match."""
        main = strongest = detections[0]
        was_stationary = self.is_stationary
        if was_stationary:  # a passer-by must not become the peak
            detections = [
                d for d in detections if d.is_stationary or d.object_id == self.object_id >= 0
            ] or detections
            main = strongest = detections[0]
        for detection in detections:
            if detection.score > strongest.score:
                strongest = detection
            if detection.reason.cue == "posture":
                self._posture_detection = detection
            if detection.is_requested and (
                not self._requested_detection or detection.score > self._requested_detection.score
            ):
                self._requested_detection = detection
            if detection.reason.cue != "appearance" and (
                not self._motion_detection or detection.score > self._motion_detection.score
            ):
                self._motion_detection = detection
            if is_stationary := detection.is_stationary:
                self._stationary_until = frame.start + _STATIONARY_SECONDS
            if detection is not main and (
                (is_stationary, detection.object_id >= 0)
                > (main.is_stationary, main.object_id >= 0)
            ):
                main = detection
            if detection.age_frames > 0 and (
                not self._backdated_detection or detection.score > self._backdated_detection.score
            ):
                self._backdated_detection = detection
        if frame.start < self._stationary_until and not main.is_stationary:
            if not main.object_id == self.object_id >= 0:  # a passer-by must not move the event
                main = main._replace(box=self.box, object_id=self.object_id)
        elif main.object_id >= 0 or (main.is_stationary and not was_stationary):
            self.object_id = main.object_id
        if main.object_id >= 0:
            if len(self._frame_counts) > 4 * _MAX_OBJECT_IDS:
                self._frame_counts = Counter(dict(self._frame_counts.most_common(_MAX_OBJECT_IDS)))
            self._frame_counts[main.object_id] += 1
        # A recognized sample's frames all have the box and the crop of its last one.
        is_same_sample = strongest == self._peak_detection and (
            strongest.is_requested or strongest.reason.cue == "appearance"
        )
        # A clip and a verdict cover the start of a longer event, and must contain its peak.
        if (
            strongest.score > self._peak_detection.score or is_same_sample
        ) and frame.end - self.first.start <= MAX_EVENT_SECONDS:
            self._peak, self._peak_detection = frame, strongest
        self.last, self.box = frame, main.box
        self._last_detection = main if main is strongest else main._replace(score=strongest.score)
        self.matched_seconds += frame.end - frame.start
        if not self._points or frame.start - self._points[-1][0] > self._point_interval - 1e-3:
            self._points.append(_create_point(frame.start, self._last_detection))
            if len(self._points) > _MAX_TRAJECTORY_POINTS:
                self._points, self._point_interval = self._points[::2], 2 * self._point_interval

    def to_event(self) -> Event:
        """Return the event as if it ended now."""
        peak, first_point = self._peak_detection, self._points[0]
        # The start is that of the backdated detection, so the reason must be too. A fall is also
        # fast, but that explains less.
        explanation = self._backdated_detection or self._posture_detection or peak
        if explanation.reason.cue == "appearance":  # it only raises an event that has another cause
            explanation = self._motion_detection or explanation
        if self._requested_detection and not self.owner:
            explanation = self._requested_detection
        points = [
            (round(self.first.start, 3), *first_point[1:]),
            *self._points,
            _create_point(self.last.start, self._last_detection),
            _create_point(self._peak.start, peak),
        ]
        counts = self._frame_counts.most_common(_MAX_OBJECT_IDS)
        object_ids = [
            str(object_id)
            for object_id, count in counts
            if count >= _MIN_TRACK_FRACTION * counts[0][1]
        ]
        if self.owner:
            object_ids = [*(other for other in object_ids if other != self.owner.id), self.owner.id]
        reason = explanation.reason.format_text(explanation.speed_ratio)
        x, y, width, height = map(int, peak.box)
        return Event(
            start=round(self.first.start, 3),
            end=round(self.last.end, 3),
            peak=round(self._peak.start, 3),
            first_frame=self.first.frame_index,
            last_frame=self.last.frame_index,
            peak_frame=self._peak.frame_index,
            score=round(peak.score, 4),
            box=(x, y, width, height),
            reason=reason + (describe_owner(self.owner.passed_at) if self.owner else ""),
            cue=explanation.reason.cue,
            objects=tuple(object_ids),
            owner=self.owner,
            trajectory=tuple(sorted({point[0]: point for point in points}.values())),
            sequence_number=self.sequence_number,
        )


def _create_point(time: float, detection: Detection) -> TrajectoryPoint:
    return round(time, 3), round(detection.score, 2), *detection.box
