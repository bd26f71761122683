"""Stage metrics and retention metrics."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import cade
from cade.data.domains import split_domains
from cade.training.metrics import compute_retention_metrics, compute_stage_metrics
from tests.cade.support.factories import (
    create_random_features,
    create_small_settings,
    create_video_specs,
    write_dataset,
)


def test_stage_metrics_match_scikit_learn(tmp_path):
    dataset = cade.load(write_dataset(tmp_path, [*create_video_specs("a", "b"), ("train", 0, "c")]))
    scores = {
        video: create_random_features(8, seed=seed).round(1)
        for seed, video in enumerate(dataset.test)
    }
    labels = np.stack([video.frame_labels for video in dataset.test])
    frame_scores = np.stack(list(scores.values())).repeat(16, 1)

    def compute_expected_auc(video_indices):
        return roc_auc_score(labels[video_indices].ravel(), frame_scores[video_indices].ravel())

    metrics = compute_stage_metrics(
        dataset, split_domains(dataset, create_small_settings()), scores
    )
    assert metrics.pop("auc_by_domain") == pytest.approx(
        [compute_expected_auc([0, 1]), compute_expected_auc([2, 3]), None]
    )
    assert metrics == pytest.approx(
        {
            "auc": compute_expected_auc([0, 1, 2, 3]),
            "ap": average_precision_score(labels.ravel(), frame_scores.ravel()),
            "auc_abnormal": compute_expected_auc([1, 3]),
            "false_alarm_rate": (frame_scores[::2] > 0.5).mean(),
            "auc_videos": roc_auc_score([0, 1, 0, 1], frame_scores.max(1)),
        }
    )


def test_forgetting_is_relative_to_best_auc_since_training():
    matrix = [
        [0.8, None, 0.99, 0.1],
        [0.9, None, 0.99, 0.1],
        [0.7, None, 0.60, 0.1],
        [0.5, None, 0.70, 0.9],
    ]
    assert compute_retention_metrics(matrix) == pytest.approx(
        {"final_average": 0.7, "backward_transfer": -0.1, "forgetting": 0.15}
    )
    assert compute_retention_metrics(matrix[:1])["forgetting"] is None
