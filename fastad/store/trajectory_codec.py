"""The compact form in which an index stores a trajectory. `VisitFinder` documents its layout."""

import numpy as np

from fastad.core.trajectories import interpolate_trajectory
from fastad_ext.visits import EDGE_BIT_COUNT, TICKS_PER_SECOND, decode_points, select_points

_MAX_EDGE = 2**EDGE_BIT_COUNT - 1
_SHIFTS = EDGE_BIT_COUNT * np.arange(5, dtype=np.uint64)
_MAX_STEP_SECONDS = 600.0  # its ticks fit in the remaining 16 bits
# A point is dropped if interpolation gives its edges within the sum of these fractions of its box
# and of the frame.
_BOX_TOLERANCE, _FRAME_TOLERANCE = 0.15, 1 / 160


def encode_trajectory(trajectory: np.ndarray, frame_size: tuple[int, int]) -> bytes:
    """Return a `Track.trajectory` in a frame of (width, height) `frame_size`, simplified."""
    points = np.divide(trajectory, (1.0, *frame_size, *frame_size), order="C")
    points[:, 3:] += points[:, 1:3]
    points = points.take(select_points(points, _BOX_TOLERANCE, _FRAME_TOLERANCE), axis=0)
    times = points[:, 0]
    if times[-1] - times[0] > _MAX_STEP_SECONDS:
        times = np.union1d(times, np.arange(times[0], times[-1], _MAX_STEP_SECONDS))
        points = interpolate_trajectory(points, times)
    ticks = np.rint((times - times[0]) * TICKS_PER_SECOND)
    fields = np.zeros(points.shape, np.uint64)
    fields[:, :4] = np.rint(points[:, 1:].clip(0, 1) * _MAX_EDGE)
    fields[1:, 4] = np.maximum(ticks[1:] - ticks[:-1], 0)
    return (fields << _SHIFTS).sum(axis=1).astype("<u8").tobytes()


def decode_trajectory(data: bytes, start: float, frame_size: tuple[int, int]) -> np.ndarray:
    """Return the `Track.trajectory` in `data`, from `start` seconds, in pixels of `frame_size`."""
    return np.array(decode_points(data, start, frame_size), float)
