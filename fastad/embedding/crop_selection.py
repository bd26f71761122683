"""Selection of the few moments that best show a stored track."""

from collections.abc import Sequence

import numpy as np

from fastad.core.trajectories import compute_intersection_areas, interpolate_trajectory

_CANDIDATE_INTERVAL_SECONDS, _MAX_CANDIDATE_COUNT = 0.25, 96
_MAX_CROP_COUNT, _SECONDS_PER_CROP = 3, 1.0
_PIXELS_PER_CROP = 32  # of an object's longer side; further crops of a tiny one add little
_EDGE_FRACTION, _EDGE_QUALITY = 0.005, 0.4  # of a box that the frame's edge may cut off
_MIN_RELATIVE_QUALITY = 0.4
_MIN_PEAK_DISTANCE_SECONDS = 0.5


def select_crop_points(
    trajectory: np.ndarray,
    other_trajectories: Sequence[np.ndarray],
    frame_size: tuple[int, int],
    peak_point: Sequence[float] | None = None,
) -> np.ndarray:
    """Return rows of (time, x, y, width, height) at which an object is large, whole and alone.

    Args:
        trajectory: Its rows of that form, in time order.
        other_trajectories: Those of the objects that are in view with it.
        frame_size: The display (width, height) of the frames.
        peak_point: A row to return last, instead of any other at about its time.
    """
    start, end = trajectory[[0, -1], 0].tolist()
    candidate_count = min(
        1 + int((end - start) / _CANDIDATE_INTERVAL_SECONDS), _MAX_CANDIDATE_COUNT
    )
    steps: np.ndarray = np.arange(candidate_count) + 0.5
    times: np.ndarray = start + (end - start) * steps / candidate_count
    points = interpolate_trajectory(trajectory, times)
    qualities = _measure_qualities(points, other_trajectories, frame_size)
    side = float(points[int(qualities.argmax()), 3:].max())
    extra_count = int(min(side / _PIXELS_PER_CROP, (end - start) / _SECONDS_PER_CROP))
    count = min(1 + extra_count, _MAX_CROP_COUNT)
    parts = np.array_split(np.arange(candidate_count), count)
    indexes: list[int] = [max(part.tolist(), key=qualities.item) for part in parts]
    min_quality = _MIN_RELATIVE_QUALITY * float(qualities.max())
    indexes = [index for index in indexes if qualities.item(index) >= min_quality]
    points = points[indexes]
    if peak_point is None:
        return points
    is_distinct = np.abs(points[:, 0] - peak_point[0]) > _MIN_PEAK_DISTANCE_SECONDS
    return np.vstack([points[is_distinct], peak_point])


def _measure_qualities(
    points: np.ndarray, other_trajectories: Sequence[np.ndarray], frame_size: tuple[int, int]
) -> np.ndarray:
    times, boxes = points[:, 0], points[:, 1:]
    origins, sizes = boxes[:, :2], boxes[:, 2:]
    areas: np.ndarray = sizes.prod(axis=1).clip(1.0)
    # A box that is much larger than usual contains several objects.
    typical_area: float = sorted(areas.tolist())[len(areas) * 2 // 3]
    mirrored_areas: np.ndarray = typical_area**2 / areas
    qualities: np.ndarray = np.sqrt(np.minimum(areas, mirrored_areas))
    far_margins: np.ndarray = frame_size - origins - sizes
    margins: np.ndarray = np.minimum(origins, far_margins) / frame_size
    is_at_edge: np.ndarray = margins.min(axis=1) < _EDGE_FRACTION
    qualities[is_at_edge] *= _EDGE_QUALITY
    # A crop is a square, so it also shows the neighbors of a narrow object.
    sides: np.ndarray = sizes.max(axis=1, keepdims=True)
    square_origins: np.ndarray = origins + (sizes - sides) / 2
    squares = np.hstack([square_origins, sides, sides])
    shared_areas = np.zeros(len(points))
    for other in other_trajectories:
        is_present = (other[0, 0] <= times) & (times <= other[-1, 0])
        other_boxes = interpolate_trajectory(other, times)[:, 1:]
        shared_areas += is_present * compute_intersection_areas(squares, other_boxes)
    return qualities / (1 + 2 * shared_areas / areas)
