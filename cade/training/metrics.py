"""Evaluation metrics for each stage. A metric is None if the test videos do not define it."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from cade.data.dataset import Dataset, DatasetVideo, expand_to_frames
from cade.data.domains import Domain
from cade.data.track_bags import spread_over_frames
from fastad.extension.utils import compute_auc, compute_average_precision

type Metrics = dict[str, Any]

_SUMMARY_METRIC_NAMES = ("auc", "ap", "auc_abnormal", "false_alarm_rate", "auc_videos")


def compute_frame_scores(
    dataset: Dataset, scores: Mapping[DatasetVideo, np.ndarray]
) -> dict[DatasetVideo, np.ndarray]:
    """Upsample per-row `scores` to shape (frames,) for the `dataset` videos with frame labels."""
    return {
        video: expand_to_frames(
            row_scores, video.row_count, len(video.frame_labels), dataset.is_segmented
        )
        if video.track_index is None
        else spread_over_frames(row_scores, video.track_index, len(video.frame_labels))
        for video, row_scores in scores.items()
        if video.frame_labels is not None
    }


def compute_stage_metrics(
    dataset: Dataset, domains: list[Domain], scores: Mapping[DatasetVideo, np.ndarray]
) -> Metrics:
    """Compute the test metrics of `dataset`, overall and for each of `domains`.

    `scores` maps each test video to an array with one score per row or segment. Per-domain AUC is
    frame-level if there are frame labels, and otherwise video-level.
    """
    frame_scores = compute_frame_scores(dataset, scores)

    def compute_frame_metric(metric_fn: Callable, videos: Sequence[DatasetVideo]) -> float | None:
        labels = [video.frame_labels for video in videos if video.frame_labels is not None]
        return _compute_if_defined(
            metric_fn, labels, [frame_scores[video] for video in videos if video in frame_scores]
        )

    def compute_video_auc(videos: Sequence[DatasetVideo]) -> float | None:
        max_scores = [scores[video].max(keepdims=True) for video in videos]
        return _compute_if_defined(
            compute_auc, [np.array([video.label], bool) for video in videos], max_scores
        )

    normal_scores = [
        video_scores for video, video_scores in frame_scores.items() if not video.label
    ]
    return {
        "auc": compute_frame_metric(compute_auc, dataset.test),
        "ap": compute_frame_metric(compute_average_precision, dataset.test),
        "auc_abnormal": compute_frame_metric(
            compute_auc, [video for video in dataset.test if video.label]
        ),
        "false_alarm_rate": float(np.mean(np.concatenate(normal_scores) > 0.5))
        if normal_scores
        else None,
        "auc_videos": compute_video_auc(dataset.test),
        "auc_by_domain": [
            compute_frame_metric(compute_auc, domain.test)
            if frame_scores
            else compute_video_auc(domain.test)
            for domain in domains
        ],
    }


def _compute_if_defined(
    metric_fn: Callable, labels: list[np.ndarray], scores: list[np.ndarray]
) -> float | None:
    """Apply `metric_fn` to the concatenated arrays, or return None unless both labels occur."""
    if not any(map(np.any, labels)) or all(map(np.all, labels)):
        return None
    return metric_fn(np.concatenate(labels), np.concatenate(scores))


def summarize_stages(stages: list[Metrics]) -> Metrics:
    """Return the final metrics of `stages`, the retention metrics, and `stages` itself."""
    final_metrics = {name: stages[-1][name] for name in _SUMMARY_METRIC_NAMES}
    return (
        final_metrics
        | compute_retention_metrics([stage["auc_by_domain"] for stage in stages])
        | {"stages": stages}
    )


def compute_retention_metrics(auc_matrix: Sequence[Sequence[float | None]]) -> Metrics:
    """Compute the final average AUC, backward transfer and forgetting.

    `auc_matrix[i][j]` is the AUC on domain j after stage i. Untrained domains and None values are
    ignored.
    """
    last_index = len(auc_matrix) - 1
    auc_histories = {
        j: [value for row in auc_matrix[j:] if (value := row[j]) is not None]
        for j in range(last_index + 1)
    }
    earlier_histories = [
        history for j, history in auc_histories.items() if history and j < last_index
    ]
    return {
        "final_average": _compute_mean(
            [history[-1] for history in auc_histories.values() if history]
        ),
        "backward_transfer": _compute_mean(
            [history[-1] - history[0] for history in earlier_histories]
        ),
        "forgetting": _compute_mean(
            [max(history[:-1]) - history[-1] for history in earlier_histories]
        ),
    }


def _compute_mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
