"""Pooling and smoothing of per-cell maps.

A cell is 4x4 pixels. A region is a 10x10 patch at the paper's finest scale.
"""

from functools import cache

import numpy as np

from fastad_ext import CELL_SIZE, PATCH_SIZE
from fastad_ext.grid import pool_regions

BOX_FRACTION = 0.35  # of the peak, above which a cell is in the box


def average_by_region(maps: np.ndarray) -> np.ndarray:
    """Sum (count, rows, cols) cell `maps` by region, and divide by the mean cells per region."""
    return pool_regions(maps) * (CELL_SIZE / PATCH_SIZE) ** 2


def compute_mean_and_std(moment_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation, which is floored at 0.1.

    The last axis of `moment_sums` holds the weighted sums of 1, x and x**2.
    """
    mean = moment_sums[..., 1] / moment_sums[..., 0]
    return mean, np.sqrt((moment_sums[..., 2] / moment_sums[..., 0] - mean**2).clip(0.1**2))


def apply_gaussian_blur(
    table: np.ndarray, *sigmas: float, circular_axis: int | None = None
) -> np.ndarray:
    """Smooth the leading axes of `table` with a separable Gaussian.

    Args:
        table: The array to smooth.
        *sigmas: Standard deviation for each leading axis, in elements. 0 skips the axis.
        circular_axis: An axis that wraps around, such as direction. The others are zero-padded.
    """
    for axis, sigma in enumerate(sigmas):
        if sigma:
            weights = _build_gaussian_matrix(table.shape[axis], sigma, axis == circular_axis)
            table = np.moveaxis(np.tensordot(weights, table, (1, axis)), 0, axis)
    return table


@cache
def _build_gaussian_matrix(length: int, sigma: float, is_circular: bool) -> np.ndarray:
    distances = np.abs(np.subtract.outer(range(length), range(length)))
    distances = np.minimum(distances, length - distances) if is_circular else distances
    weights = np.exp(-((distances / sigma) ** 2) / 2) * (distances < 4 * sigma)
    return (weights / weights.sum(axis=1).max()).astype(np.float32)
