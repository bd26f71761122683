"""The cues on tracks. Each maps track points to uncalibrated, non-negative values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastad.core.detections import Reason
from fastad.methods.cues.cue import CuePrior
from fastad.methods.cues.velocity import FASTER_REASON
from fastad.methods.objects.perspective import GroundComparison
from fastad.methods.objects.tracks import TrackPoints

_MAX_JUMP_SECONDS = 0.35  # for which a track's jump between two blobs looks like motion
_HEIGHT_PADDING = 10  # pixels; keeps a small box's jitter from looking like a change of posture
_LARGE_AREA = 500  # pixels; the per-cell cues judge the position of smaller objects well


class CueOutput(NamedTuple):
    """The output of a cue, with one element per track point.

    Attributes:
        value: The uncalibrated anomaly measure.
        is_confirmed: Whether normal explanations are ruled out. Otherwise the value ranks
            frames, but is limited so that it cannot raise an event at the default threshold.
    """

    value: np.ndarray
    is_confirmed: np.ndarray


class ObjectCue(NamedTuple):
    """One kind of evidence about a tracked object, which is calibrated on its own tail.

    Attributes:
        name: The identifier that model files store.
        prior: The calibration parameters that are not fitted.
        reason: The explanation of an object for which this cue has the highest score.
        measure: Computes the evidence. In a view that is not aligned with the model's, the
            comparison is all zeros.
    """

    name: str
    prior: CuePrior
    reason: Reason
    measure: Callable[[TrackPoints, GroundComparison], CueOutput]


def _detect_sustained(
    points: TrackPoints, name: str, condition: np.ndarray, seconds: float = _MAX_JUMP_SECONDS
) -> np.ndarray:
    """Return whether `condition` has held for over `seconds`."""
    return points.integrate(name, points.duration * condition, condition) > seconds


def _shape_speed_ratio(ratio: np.ndarray) -> np.ndarray:
    """Square `ratio`, which separates running from walking, but saturate far above that."""
    squared_ratio = np.square(ratio)
    return squared_ratio / np.sqrt(1 + np.square(squared_ratio / 10))


def _measure_speed(points: TrackPoints, comparison: GroundComparison) -> CueOutput:
    weight = points.flow_weight / (points.flow_weight + 3) * ~points.is_small
    ratio = points.average("speed", comparison.speed_ratio, 0.5, weight, 0.1)
    # A track that has passed from a fast object to a slow one is no longer fast.
    is_fast = points.is_steady & (comparison.speed_ratio > 0.6 * ratio) & (ratio > 1)
    return CueOutput(_shape_speed_ratio(ratio), _detect_sustained(points, "speed.seconds", is_fast))


def _measure_small_speed(points: TrackPoints, comparison: GroundComparison) -> CueOutput:
    ratio = points.smooth("small_speed", comparison.speed_ratio * points.is_small, 0.5)
    is_measured = points.is_small & (comparison.is_whole > 0)
    is_measured &= points.displacement > 8 + points.height
    is_fast = is_measured & points.is_steady & (comparison.speed_ratio > 1)
    is_confirmed = _detect_sustained(points, "small_speed.seconds", is_fast) & (points.age > 1)
    return CueOutput(_shape_speed_ratio(ratio) * is_measured, is_confirmed)


def _measure_size(points: TrackPoints, comparison: GroundComparison) -> CueOutput:
    return CueOutput(points.smooth("size", comparison.size_ratio, 2), points.has_moved)


def _measure_route(points: TrackPoints, comparison: GroundComparison) -> CueOutput:
    """Accumulate the time that a large object spends on rarely used ground."""
    rarity = comparison.route_rarity * (points.area / _LARGE_AREA).clip(max=1)
    # The blob of someone who stands still often lacks the feet, so bridge short gaps.
    recent_rarity = points.smooth("route.recent", rarity, 0.3)
    rarity = points.hold("route.held", recent_rarity, 2)
    value = points.smooth("route", rarity, 30)
    is_large = points.hold("route.area", points.area, 5) > 0.7 * _LARGE_AREA
    return CueOutput(value, is_large & points.is_lingering & (recent_rarity > value))


def _measure_small_route(points: TrackPoints, comparison: GroundComparison) -> CueOutput:
    is_measured = points.is_small & points.has_moved & (points.area > 0) & (comparison.is_whole > 0)
    return CueOutput(
        points.smooth("small_route", comparison.remoteness * is_measured, 4),
        is_measured & points.is_steady,
    )


def _measure_posture(points: TrackPoints, _: GroundComparison) -> CueOutput:
    """Measure the downward speed of an object that gets shorter, in its own heights per second.

    An object that leaves by the bottom of the image also gets shorter. A fall is confirmed because
    the object gets wider at the same time, or comes to rest in view.
    """
    upright_height = points.hold("upright", points.smooth("height", points.height, 0.3), 4)
    scale = upright_height + _HEIGHT_PADDING
    recent_top = points.average("top.recent", points.top, 0.15)
    top_drop = recent_top - points.average("top", points.top, 1)
    recent_bottom = points.average("bottom.recent", points.bottom, 0.15)
    bottom_drop = recent_bottom - points.average("bottom", points.bottom, 1)
    collapse = (4 * (top_drop - bottom_drop.clip(0)) / scale).clip(0, 1)
    confidence = points.flow_weight / (points.flow_weight + 5)
    descent = points.smooth("descent", points.descent * confidence, 0.15) / scale
    # Someone who sits down or crouches stays taller than wide.
    flatness = np.sqrt(points.average("aspect", points.width / points.height, 0.15).clip(max=1.5))
    rate = collapse * flatness * points.hold("descent.held", descent, 0.5)

    is_widening = (collapse > 0.5) & (
        points.width > 1.15 * points.average("width", points.width, 1)
    )
    is_resting = (points.top - recent_top < 0.045 * scale) & (points.area > 0)
    is_resting &= (points.height > 0.2 * upright_height) & (points.height < 0.7 * upright_height)
    has_rested = _detect_sustained(points, "rest", is_resting, 0.15)
    value = points.hold("posture", rate, 1.5)
    confirmed_value = points.hold("posture.confirmed", value * (is_widening | has_rested), 1.5)
    return CueOutput(value, confirmed_value > 0.7 * value)


def _measure_agitation(points: TrackPoints, _: GroundComparison) -> CueOutput:
    """Measure the speed of motion that starts abruptly.

    Optical flow is also erratic on a fast vehicle, so this is confirmed only for an object that
    has stayed in about one place.
    """
    value = points.average("agitation", points.onset, 2, prior_weight=0.1)
    return CueOutput(value, points.is_lingering)


OBJECT_CUES = (
    ObjectCue("speed", CuePrior(1.5, 4), FASTER_REASON, _measure_speed),
    ObjectCue("size", CuePrior(2.0, 3), Reason("size", "larger than usual here"), _measure_size),
    ObjectCue(
        "route",
        CuePrior(0.033, 2, 60),
        Reason("route", "lingers off the usual routes"),
        _measure_route,
    ),
    ObjectCue("small_speed", CuePrior(1.2, 8), FASTER_REASON, _measure_small_speed),
    ObjectCue(
        "small_route",
        CuePrior(0.28, 8),
        Reason("route", "moves off the usual routes"),
        _measure_small_route,
    ),
    ObjectCue(
        "posture",
        CuePrior(0.17, 0.5),
        Reason("posture", "a sudden change of posture, as in a fall"),
        _measure_posture,
    ),
    ObjectCue(
        "agitation",
        CuePrior(18, 1.5),
        Reason("agitation", "abrupt, agitated movements"),
        _measure_agitation,
    ),
)
_MIN_TAIL_THRESHOLDS = np.array([[cue.prior.min_tail_threshold] for cue in OBJECT_CUES], np.float32)


def measure_cues(points: TrackPoints, comparison: np.ndarray) -> np.ndarray:
    """Return the values of `OBJECT_CUES`, shape (cue_count, point_count).

    `comparison` is from `Perspective.compare`. This advances the filters of `points`.
    """
    columns = GroundComparison(*comparison)
    outputs = [cue.measure(points, columns) for cue in OBJECT_CUES]
    values, is_confirmed = (np.array(arrays) for arrays in zip(*outputs, strict=True))
    squared_ratios = np.square(values / _MIN_TAIL_THRESHOLDS)
    limited_values = values / np.sqrt(np.sqrt(1 + np.square(squared_ratios)))
    return np.where(is_confirmed, values, limited_values) * points.objectness


def compute_group_peaks(
    values: np.ndarray, group_indexes: np.ndarray, group_count: int
) -> np.ndarray:
    """Return each cue's maximum in each group of points, or 0; shape (cue_count, group_count).

    `values` is from `measure_cues`, and `group_indexes` has the group of each point.
    """
    peaks = np.zeros((len(values), group_count), np.float32)
    for cue_peaks, cue_values in zip(peaks, values, strict=True):
        np.maximum.at(cue_peaks, group_indexes, cue_values)
    return peaks
