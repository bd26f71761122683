"""Presence from tracks, which covers objects that are too slow or too small for optical flow."""

from collections.abc import Sequence

import numpy as np

from fastad.methods.objects.tracks import TrackPoints
from fastad_ext import CELL_SIZE

_MIN_OBJECTNESS = 0.5
_MIN_OBSERVED_SECONDS = 0.55
_MIN_DISPLACEMENT_RATIO = 16  # to the jitter


def detect_travelers(points: TrackPoints) -> np.ndarray:
    """Return whether each point shows a solid object whose track has traveled steadily.

    This advances filters of `points`, so call it once for every instance.
    """
    is_seen, is_solid = points.area > 0, points.objectness > _MIN_OBJECTNESS
    seconds = points.integrate("presence.seconds", points.duration * (is_seen & is_solid))
    is_steady = points.displacement > _MIN_DISPLACEMENT_RATIO * points.jitter
    is_traveling = points.has_moved & is_steady & is_solid & (seconds > _MIN_OBSERVED_SECONDS)
    return (points.integrate("presence.confirmed", is_traveling & is_seen) > 0) & is_seen & is_solid


def compute_traveled_mask(
    points: TrackPoints, frames: slice, map_shape: tuple[int, int]
) -> np.ndarray:
    """Return a bool map of the cells covered in `frames` by the tracks of `points` that travel."""
    is_selected = np.isin(points.object_id, points.object_id[detect_travelers(points)])
    is_selected &= (points.frame_index >= frames.start) & (points.frame_index < frames.stop)
    mask = np.zeros(map_shape, bool)
    for x, y, width, height in points.box[is_selected].tolist():
        rows = slice(y // CELL_SIZE, (y + height - 1) // CELL_SIZE + 1)
        mask[rows, x // CELL_SIZE : (x + width - 1) // CELL_SIZE + 1] = True
    return mask


def detect_suppressed_points(
    points: TrackPoints, view_indexes: np.ndarray, presence_masks: Sequence[np.ndarray | None]
) -> np.ndarray:
    """Return whether each point's center is in a cell where presence was labeled normal.

    Args:
        points: The points.
        view_indexes: The view of each point.
        presence_masks: `ViewModel.presence_mask` of each view.
    """
    is_suppressed = np.zeros(len(points), bool)
    for view_index, mask in enumerate(presence_masks):
        if mask is not None:
            rows, columns = (
                (center // CELL_SIZE).astype(int).clip(0, size - 1)
                for center, size in zip((points.center_y, points.center_x), mask.shape, strict=True)
            )
            is_suppressed |= mask[rows, columns] & (view_indexes == view_index)
    return is_suppressed
