"""Scores of the objects that stay, are left or are removed."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastad.core.detections import Reason
from fastad.methods.objects.stationary.frames import Frame
from fastad.methods.objects.stationary.monitor import Kind, StaticObject, StationaryMonitor
from fastad.methods.objects.stationary.patches import PIXELS_PER_CELL, get_stable_frame_count
from fastad.methods.objects.stationary.statistics import StationaryStatistics
from fastad_ext.stationary import Box, Stay

REASONS = {
    Kind.STAYED: Reason("dwell", "something stays here for longer than usual"),
    Kind.LEFT: Reason("stillness", "something was left here"),
    Kind.REMOVED: Reason("removed", "something was removed from here"),
}
# These are too rare to calibrate. An object that a track brought is the stronger evidence.
_OWNED_CHANGE_SCORE, _UNOWNED_CHANGE_SCORE = 6.0, 4.5
# The longest normal stay recurs every 1000 s, and one of twice its length 100 times as rarely.
_LIMIT_SCORE, _SCORE_PER_DOUBLING, _SCORE_STEP, _MAX_STAY_SCORE = 3.0, 2.0, 0.5, 6.0
_MIN_STAY_RATIO = 0.5  # of the longest normal stay; a shorter stay has no score


class Finding(NamedTuple):
    """A stationary object with a positive score.

    Attributes:
        kind: What it did.
        box: Its box, in pixels of the analyzed image.
        score: Its calibrated score.
        start_time: When it arrived or was removed, in seconds.
        object_id: The track that stays, or a new ID for an object that was left or removed.
        owner_id: The track that brought or took it, or -1.
    """

    kind: Kind
    box: Box
    score: float
    start_time: float
    object_id: int
    owner_id: int


class StationaryScorer:
    """Scores the stationary objects of one recording or camera.

    Args:
        statistics: What is normal. The attribute of the same name may be replaced.
        image_shape: The shape of the stable image.
        frame_interval: Seconds between analyzed frames.
        allocate_id: Returns an object ID that no track has or will have.
    """

    def __init__(
        self,
        statistics: StationaryStatistics,
        image_shape: tuple[int, int],
        frame_interval: float,
        allocate_id: Callable[[], int],
    ) -> None:
        self.statistics = statistics
        self._monitor, self._allocate_id = (
            StationaryMonitor(image_shape, frame_interval),
            allocate_id,
        )
        self._latency_seconds = get_stable_frame_count(frame_interval) * frame_interval
        self._changes: dict[StaticObject, Finding | None] = {}
        self._findings: list[Finding] = []
        self._time = -math.inf

    @property
    def earliest_start(self) -> float:
        """The earliest `start_time` that a future finding can have so far, or inf."""
        start_times = [
            stay.start_time
            for stay in self._monitor.stay_tracker.stays
            if not (stay.is_doubtful or self.statistics.is_normal(Kind.STAYED, stay.mean_box))
        ]
        return min([self._monitor.earliest_start - self._latency_seconds, *start_times])

    def mark_gap(self, time: float) -> None:
        """Note that footage is missing before `time`. Stays end, and left objects remain."""
        self._monitor.mark_gap(time)
        self._monitor.end_stays()

    def push(self, time: float, frame: Frame) -> list[Finding]:
        """Add the `frame` at `time` seconds, and return the current findings.

        The same list is returned until they change, and must not be modified.
        """
        self._time, monitor = time, self._monitor
        if monitor.push(time, frame):
            self._changes = {
                layer: self._changes[layer] if layer in self._changes else self._score_change(layer)
                for layer in monitor.objects
                if layer.kind is not Kind.STAYED
            }
            scored = [*self._changes.values(), *map(self._score_stay, monitor.stay_tracker.stays)]
            if (findings := [finding for finding in scored if finding]) != self._findings:
                self._findings = findings
        return self._findings

    def _score_change(self, layer: StaticObject) -> Finding | None:
        evidence = layer.evidence
        if self.statistics.is_normal(layer.kind, evidence.core.box):
            return None
        return Finding(
            layer.kind,
            _convert_to_pixels(evidence.core.box),
            _OWNED_CHANGE_SCORE if evidence.owner_id >= 0 else _UNOWNED_CHANGE_SCORE,
            evidence.start_time - self._latency_seconds,
            self._allocate_id(),
            evidence.owner_id,
        )

    def _score_stay(self, stay: Stay) -> Finding | None:
        if not (
            stay.is_object
            and stay.seconds >= _MIN_STAY_RATIO * self.statistics.max_stay_seconds
            and stay.is_visible(self._time)
        ):
            return None
        ratio = stay.seconds / self.statistics.get_max_stay_seconds(stay.mean_box)
        if ratio < _MIN_STAY_RATIO:
            return None
        if ratio < 1:
            score = _LIMIT_SCORE * ratio**4
        else:
            # In steps, so that an event's peak is not the frame in which the object leaves.
            excess = math.ceil(_SCORE_PER_DOUBLING * math.log2(ratio) / _SCORE_STEP) * _SCORE_STEP
            score = min(_MAX_STAY_SCORE, _LIMIT_SCORE + excess)
        if stay.object_id < 0:
            stay.object_id = self._allocate_id()
        box = _convert_to_pixels(stay.object_box)
        return Finding(Kind.STAYED, box, score, stay.start_time, stay.object_id, -1)


def _convert_to_pixels(box: Box) -> Box:
    x, y, width, height = (PIXELS_PER_CELL * value for value in box)
    return x, y, width, height
