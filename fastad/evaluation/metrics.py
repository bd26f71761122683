"""Ranking metrics: ROC AUC, equal error rate and average precision.

`labels` is bool of shape (frame_count,), true for abnormal frames, and `scores` is float of the
same shape. Tied scores form one point of the curve, so a tie counts half in the AUC. The metrics
raise LabelError unless `labels` contains both classes.
"""

import numpy as np

from fastad.errors import LabelError


def compute_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve of `scores` against `labels`."""
    true_positives, false_positives = _count_positives(labels, scores)
    return float(
        np.trapezoid(true_positives / true_positives[-1], false_positives / false_positives[-1])
    )


def compute_eer(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the equal error rate of `scores` against `labels`, where FPR = FNR."""
    true_positives, false_positives = _count_positives(labels, scores)
    false_positive_rate = false_positives / false_positives[-1]
    false_negative_rate = 1 - true_positives / true_positives[-1]
    return float(np.interp(0, false_positive_rate - false_negative_rate, false_positive_rate))


def compute_average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the average precision of `scores` against `labels`: sum((R[k] - R[k-1]) * P[k])."""
    true_positives, false_positives = _count_positives(labels, scores)
    return float(
        np.sum(
            np.diff(true_positives)
            / true_positives[-1]
            * true_positives[1:]
            / (true_positives + false_positives)[1:]
        )
    )


def compute_pixel_level_scores(
    anomaly_maps: np.ndarray, mask_pixel_counts: np.ndarray
) -> np.ndarray:
    """Return frame scores under UCSD's pixel-level criterion.

    An abnormal frame is a true positive at thresholds that flag at least 40% of its abnormal
    pixels. A normal frame is a false positive at thresholds that flag any pixel.

    Args:
        anomaly_maps: Cell scores, float of shape (frame_count, cell_count).
        mask_pixel_counts: Abnormal pixels per cell, integers of the same shape.

    Returns:
        The highest threshold at which each frame is positive, float of shape (frame_count,).
    """
    ranking = np.argsort(-anomaly_maps, axis=1)
    covered_pixel_counts = np.take_along_axis(mask_pixel_counts, ranking, axis=1).cumsum(axis=1)
    # An empty mask gives rank 0, which selects the frame's maximum.
    detection_ranks = (5 * covered_pixel_counts >= 2 * covered_pixel_counts[:, -1:]).argmax(axis=1)
    frame_indexes = np.arange(len(anomaly_maps))
    return anomaly_maps[frame_indexes, ranking[frame_indexes, detection_ranks]]


def _count_positives(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative true and false positives at each threshold, in descending order."""
    labels = np.asarray(labels, bool)
    if labels.all() or not labels.any():
        raise LabelError(
            "the metrics need both normal and abnormal frames, "
            f"got {labels.sum()} abnormal of {labels.size}"
        )
    ranking = np.argsort(scores)[::-1]
    flagged_counts = np.append(np.flatnonzero(np.diff(scores[ranking])) + 1, len(ranking))
    true_positives = labels[ranking].cumsum()[flagged_counts - 1]
    return np.insert(true_positives, 0, 0), np.insert(flagged_counts - true_positives, 0, 0)
