"""False-positive suppression from user feedback, limited to motion like the labeled motion."""

import numpy as np

from fastad.methods.cues.motion import MotionVectors
from fastad.methods.cues.velocity import DIRECTION_BIN_COUNT, SPEED_BIN_COUNT, quantize_velocity
from fastad_ext.grid import sum_3x3_blocks

_DILATION_CELLS = 2  # tolerance for the position of a recurrence
# A velocity bin with less than this fraction of the highest bin's weight is a flow mismatch.
_MIN_BIN_FRACTION = 0.02
_OFFSET_FACTOR = 1.15


def extend_suppression_mask(
    suppression_mask: np.ndarray | None,
    motion_vectors: MotionVectors,
    map_shape: tuple[int, int],
    *,
    dilate: bool,
) -> np.ndarray:
    """Return a suppression mask that also covers `motion_vectors`.

    Args:
        suppression_mask: The current mask, if any.
        motion_vectors: The motion that was labeled normal.
        map_shape: Rows and columns of cells.
        dilate: Whether to also cover neighboring cells, directions and speeds.

    Returns:
        uint32, shape (rows, cols, DIRECTION_BIN_COUNT), with one bit per speed bin.
    """
    direction_bin, speed_bin = quantize_velocity(motion_vectors.direction, motion_vectors.log_speed)
    histogram = np.bincount(
        direction_bin * SPEED_BIN_COUNT + speed_bin,
        motion_vectors.weight,
        DIRECTION_BIN_COUNT * SPEED_BIN_COUNT,
    )
    is_inlier = (
        histogram[direction_bin * SPEED_BIN_COUNT + speed_bin]
        >= _MIN_BIN_FRACTION * histogram.max()
    )
    table = np.zeros((*map_shape, DIRECTION_BIN_COUNT), np.uint32)
    indices = (motion_vectors.cell_index * DIRECTION_BIN_COUNT + direction_bin)[is_inlier]
    np.bitwise_or.at(
        table.reshape(-1), indices, np.uint32(1) << speed_bin[is_inlier].astype(np.uint32)
    )
    if dilate:
        table |= table << 1 | table >> 1
        table |= np.roll(table, 1, axis=2) | np.roll(table, -1, axis=2)
        table = _dilate(np.bitwise_or, table, (0, 1), _DILATION_CELLS)
    return table if suppression_mask is None else suppression_mask | table


def detect_suppressed_vectors(
    suppression_mask: np.ndarray, motion_vectors: MotionVectors
) -> np.ndarray:
    """Return a bool for each of `motion_vectors`: whether `suppression_mask` covers it."""
    direction_bin, speed_bin = quantize_velocity(motion_vectors.direction, motion_vectors.log_speed)
    indices = motion_vectors.cell_index * DIRECTION_BIN_COUNT + direction_bin
    speed_bits = suppression_mask.reshape(-1)[indices]
    return (speed_bits >> speed_bin) & 1 > 0


def compute_suppressed_cells(
    motion_vectors: MotionVectors, is_suppressed: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Find the cells in whose 5x5 neighborhood most of the flow weight is suppressed.

    Args:
        motion_vectors: The motion of the frames.
        is_suppressed: bool, one per vector.
        shape: The shape (frame_count, rows, cols) of the resulting bool array.
    """
    votes = np.zeros(shape, np.float32)
    votes.reshape(len(votes), -1)[motion_vectors.frame_index, motion_vectors.cell_index] = (
        np.where(is_suppressed, 1, -1) * motion_vectors.weight
    )
    return sum_3x3_blocks(sum_3x3_blocks(votes)) > 0


def extend_score_offset(
    score_offset: np.ndarray | None, peaks: np.ndarray, max_peaks: np.ndarray, *, dilate: bool
) -> np.ndarray:
    """Return the offsets to subtract from the cue maps so that `peaks` stay within `max_peaks`.

    Args:
        score_offset: The current offsets, if any, which `peaks` already reflect.
        peaks: Temporal maximum of each cue map, shape (cue_count, rows, cols).
        max_peaks: The limit of each cue, shape (cue_count,).
        dilate: Whether to add a margin and extend the offsets to neighboring cells.

    Returns:
        float32, with the shape of `peaks`.
    """
    excess = (peaks - max_peaks[:, None, None]).clip(0).astype(np.float32)
    if dilate:
        excess = _dilate(np.maximum, _OFFSET_FACTOR * excess, (1, 2), _DILATION_CELLS)
    return excess if score_offset is None else score_offset + excess


def extend_presence_mask(
    mask: np.ndarray | None, trajectory_mask: np.ndarray, *, dilate: bool
) -> np.ndarray:
    """Return the union of `mask`, if any, and `trajectory_mask`, both bool (rows, cols).

    With `dilate`, the trajectory is first extended to neighboring cells.
    """
    trajectory_mask = _dilate(
        np.logical_or, trajectory_mask, (0, 1), _DILATION_CELLS if dilate else 0
    )
    return trajectory_mask if mask is None else mask | trajectory_mask


def _dilate(ufunc: np.ufunc, table: np.ndarray, axes: tuple[int, int], radius: int) -> np.ndarray:
    widths = [(radius, radius) if axis in axes else (0, 0) for axis in range(table.ndim)]
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(table, widths), (2 * radius + 1,) * 2, axes
    )
    return ufunc.reduce(windows, axis=(-2, -1))
