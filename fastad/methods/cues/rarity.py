"""Conversion of histogram counts to rarity scores."""

import numpy as np

from fastad.methods.cues.cell_maps import apply_gaussian_blur

RARE_FREQUENCY_THRESHOLD = 0.02  # relative frequency below which a bin is rare


def compute_relative_frequency(
    counts: np.ndarray, smoothed_counts: np.ndarray, min_reference_count: float
) -> np.ndarray:
    """Divide a smoothed histogram by its value at the median observation.

    Args:
        counts: The raw histogram, which weights the median.
        smoothed_counts: The smoothed histogram, with the same shape.
        min_reference_count: Lower bound of the divisor. Without it, noise would be the reference in
            an empty scene.
    """
    if (is_observed := counts > 0).any():
        median_count = np.quantile(
            smoothed_counts[is_observed], 0.5, weights=counts[is_observed], method="inverted_cdf"
        )
        min_reference_count = max(min_reference_count, float(median_count))
    return smoothed_counts / np.float32(min_reference_count)


def compute_rarity(relative_frequency: np.ndarray) -> np.ndarray:
    """Map `relative_frequency` to [0, 1] on a log scale.

    The rarity is 0 at or above `RARE_FREQUENCY_THRESHOLD`, and 1 at or below about 1/20 of it.
    """
    return (
        np.log(np.float32(RARE_FREQUENCY_THRESHOLD) / (relative_frequency + np.float32(1e-9))) / 3
    ).clip(0, 1)


def compute_location_rarity(motion_counts: np.ndarray) -> np.ndarray:
    """Return each cell's rarity in [0, 1], from its (rows, cols) `motion_counts` in frames."""
    return compute_rarity(
        compute_relative_frequency(
            motion_counts, apply_gaussian_blur(motion_counts, 2, 2), min_reference_count=8
        )
    )
