"""Threshold estimation from cross-validated frame scores."""

import math

import numpy as np

_NORMAL_QUANTILE = 0.995
# Activity that recurs this often in a sample of a few minutes is normal.
_MIN_RECURRING_COUNT = 6
_MAX_GAP_FRAMES = 25  # between exceedances of one cluster


def estimate_threshold_from_normal(scores: np.ndarray, min_threshold: float) -> float:
    """Return a high quantile of the `scores` of normal frames, but at least `min_threshold`."""
    return max(min_threshold, float(np.quantile(scores, _NORMAL_QUANTILE)))


def estimate_threshold_from_mixed(
    scores: np.ndarray, min_threshold: float, max_incident_frames: float
) -> float:
    """Return a robust outlier threshold for frames that may include anomalies.

    Args:
        scores: Held-out frame scores in time order, shape (frame_count,).
        min_threshold: Lower bound of the result.
        max_incident_frames: A longer cluster of exceedances counts as several occurrences.
    """
    threshold = max(min_threshold, _compute_outer_fence(scores))
    # In a mostly empty scene the quartiles are zero, so every pedestrian would be an outlier.
    exceedances = np.flatnonzero(scores > threshold)
    clusters = np.split(exceedances, np.flatnonzero(np.diff(exceedances) > _MAX_GAP_FRAMES) + 1)
    if (
        sum(math.ceil(len(cluster) / max_incident_frames) for cluster in clusters)
        >= _MIN_RECURRING_COUNT
    ):
        return _compute_outer_fence(scores[exceedances])
    return threshold


def _compute_outer_fence(scores: np.ndarray) -> float:
    """Return `median + 3.5 * IQR`, which is Tukey's outer fence for symmetric `scores`.

    In a short clip one incident can fill the top quartile, so the lower quartile caps the IQR.
    """
    low, median, high = np.quantile(scores, [0.25, 0.5, 0.75])
    return float(median + 3.5 * min(high - low, 3 * (median - low)))
