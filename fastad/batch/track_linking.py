"""Linking of the fragments that the tracker makes of an object that is hidden or stands still."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MAX_STOP_SECONDS, _MAX_OCCLUSION_SECONDS = 30.0, 3.0
_MAX_OVERLAP_SECONDS = 0.5  # for which both fragments may exist
_END_SECONDS = 1.6  # over which an end is measured
_MIN_WHOLE_FRACTION = 0.8  # of the largest size at an end
_MAX_STOPPED_SPEED = 0.25  # in the object's sizes per second
_MAX_SIZE_RATIO, _MAX_VELOCITY_CHANGE = 2.2, 0.6
# A position may differ from its prediction by the sum of these fractions of the object's size and
# of the distance that it covers unseen.
_SIZE_TOLERANCE, _DISTANCE_TOLERANCE = 0.6, 0.4


class _End(NamedTuple):
    """The start or the end of a fragment. Vectors are complex numbers, x + yi, in pixels.

    Attributes:
        time: When the fragment starts or ends.
        whole_time: The nearest time at which its blob is whole. It is partial while it appears.
        position: Its center at `whole_time`.
        velocity: Its velocity, per second.
        size: The square root of its box's area.
        is_stopped: Whether it is nearly at rest.
        deadline: The latest time at which a continuation can start, if this is the end.
    """

    time: float
    whole_time: float
    position: complex
    velocity: complex
    size: float
    is_stopped: bool
    deadline: float


def is_link_expired(trajectory: np.ndarray, time: float) -> bool:
    """Return whether no continuation of `trajectory` can start after `time`."""
    elapsed_seconds = time - trajectory[-1, 0]
    if _MAX_OCCLUSION_SECONDS <= elapsed_seconds < _MAX_STOP_SECONDS:
        return _measure_end(trajectory[::-1]).deadline <= time
    return bool(elapsed_seconds >= _MAX_STOP_SECONDS)


def link_fragments(trajectories: Sequence[np.ndarray]) -> dict[int, int]:
    """Return, by index into `trajectories`, the one that continues each that has a continuation.

    Each trajectory is as in `Track`, and they are in the order of their starts.
    """
    candidates, open_ends = [], dict[int, _End]()
    for index, trajectory in enumerate(trajectories):
        start = _measure_end(trajectory)
        open_ends = {i: e for i, e in open_ends.items() if e.deadline >= start.time}
        for other_index, end in open_ends.items():
            if end.time < trajectory[-1, 0] and (cost := _compute_link_cost(end, start)) < 1:
                candidates.append((cost, other_index, index))
        open_ends[index] = _measure_end(trajectory[::-1])
    links, continuation_indexes = dict[int, int](), set[int]()
    for _, first, second in sorted(candidates):
        if first not in links and second not in continuation_indexes:
            links[first] = second
            continuation_indexes.add(second)
    return links


def _measure_end(trajectory: np.ndarray) -> _End:
    """Return the end of `trajectory` that is its first row."""
    points = trajectory[np.abs(trajectory[:, 0] - trajectory[0, 0]) <= _END_SECONDS].tolist()
    times = [point[0] for point in points]
    positions = [complex(x + width / 2, y + height / 2) for _, x, y, width, height in points]
    sizes = [max(1.0, math.sqrt(width * height)) for *_, width, height in points]
    size = max(sizes)
    index = next(i for i, other in enumerate(sizes) if other >= _MIN_WHOLE_FRACTION * size)
    other = -1 if index + 1 < len(points) else 0
    velocity = (positions[other] - positions[index]) / (times[other] - times[index] or math.inf)
    is_stopped = abs(velocity) <= _MAX_STOPPED_SPEED * size
    deadline = times[0] + (_MAX_STOP_SECONDS if is_stopped else _MAX_OCCLUSION_SECONDS)
    return _End(times[0], times[index], positions[index], velocity, size, is_stopped, deadline)


def _compute_link_cost(end: _End, start: _End) -> float:
    """Return how far `start` is from where `end` leads, relative to the tolerance."""
    gap, size = start.time - end.time, max(end.size, start.size)
    if gap < -_MAX_OVERLAP_SECONDS or size > _MAX_SIZE_RATIO * min(end.size, start.size):
        return math.inf
    expected_shift = 0j
    if not end.is_stopped:
        max_change = _MAX_VELOCITY_CHANGE * max(abs(end.velocity), abs(start.velocity))
        if abs(start.velocity - end.velocity) > max_change:
            return math.inf
        expected_shift = (end.velocity + start.velocity) / 2 * (start.whole_time - end.whole_time)
    tolerance = _SIZE_TOLERANCE * size + _DISTANCE_TOLERANCE * abs(expected_shift)
    return abs(start.position - end.position - expected_shift) / tolerance
