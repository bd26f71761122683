"""The default strategy on bags of tracks: a linear discriminant solved from running sums.

docs/cade/tracks.md explains the design.
"""

from collections import Counter
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn

from cade.data.bag_shape import BagShape
from cade.data.dataset import DatasetVideo, iter_windows
from cade.data.domains import normalize_scene_name
from cade.data.feature_files import read_features, release_mmap_pages
from cade.errors import RunError
from cade.rng import TorchRng
from cade.strategies.base import ContinualStrategy, TrainingStage
from cade.strategies.configs import StrategyConfig
from cade.strategies.ridge import MAX_RIDGE_FEATURE_DIM
from cade.strategies.track_discriminant import TrackDiscriminant
from fastad.extension.recognition import MOTION_FEATURE_NAMES

# The rows of an abnormal video are weighted by the softmax of this combination of their features.
_ATTENTION_COEFFICIENTS = {"track_score": 2.0, "frame_score": 1.0}
_MIN_FULL_WEIGHT_VIDEO_COUNT = 3  # a site's label with fewer videos has less weight than others
_MOTION_REGULARIZATION, _EMBEDDING_REGULARIZATION = 0.07, 0.07 / 16
# The projection is 0 at the normal mean and 1 at the abnormal mean. These are in its units.
_MIN_THRESHOLD, _THRESHOLD_DEVIATIONS = 0.8, 3.5
_MIN_MEAN_DISTANCE = 10.0  # the mean of a few training rows underestimates that of new ones
_BATCH_ROWS = 1024


class TrackRidge(ContinualStrategy):
    """Closed-form scoring of each track sample from its embedding and its motion features.

    Attributes:
        class_weights: Total row weight per label, of shape (2,). The sums are float64.
        class_sums: Weighted sum of the rows per label, of shape (2, feature_dim).
        scatter_matrices: Likewise of their outer products, (2, feature_dim, feature_dim).
        coefficients: The discriminant, of shape (feature_dim,). It and the rest are solved from
            the sums.
        threshold: The decision point of the product of a row and `coefficients`.
        embedding_mean: The mean of the training embeddings, of shape (embedding_dim,).
        whitening_matrix: Maps an embedding's offset from that to a vector whose squared length is
            about 1 on the trained sites. Shape (embedding_dim, embedding_dim).

    Raises:
        RunError: The feature dimension exceeds `MAX_RIDGE_FEATURE_DIM`.
    """

    class_weights: Tensor
    class_sums: Tensor
    scatter_matrices: Tensor
    coefficients: Tensor
    threshold: Tensor
    embedding_mean: Tensor
    whitening_matrix: Tensor
    stored_names: ClassVar[dict[str, str]] = {
        "class_weights": "class_weights",
        "class_sums": "class_sums",
        "scatter_matrices": "scatter_matrices",
        "coefficients": "coefficients",
        "threshold": "threshold",
        "embedding_mean": "embedding_mean",
        "whitening_matrix": "whitening_matrix",
    }

    def __init__(self, config: StrategyConfig, bag_shape: BagShape, rng: TorchRng) -> None:
        super().__init__(config, bag_shape, rng)
        if (feature_dim := bag_shape.feature_dim) > MAX_RIDGE_FEATURE_DIM:
            raise RunError(
                f"ridge supports up to {MAX_RIDGE_FEATURE_DIM} features, got {feature_dim}"
            )
        self._embedding_dim = embedding_dim = feature_dim - bag_shape.motion_dim
        self.class_weights = nn.Buffer(torch.zeros(2).double())
        self.class_sums = nn.Buffer(torch.zeros(2, feature_dim).double())
        self.scatter_matrices = nn.Buffer(torch.zeros(2, feature_dim, feature_dim).double())
        self.coefficients = nn.Buffer(torch.zeros(feature_dim))
        self.threshold = nn.Buffer(torch.tensor(_MIN_THRESHOLD))
        self.embedding_mean = nn.Buffer(torch.zeros(embedding_dim))
        self.whitening_matrix = nn.Buffer(torch.zeros(embedding_dim, embedding_dim))

    @override
    def train_domain(self, stage: TrainingStage) -> int:
        videos = [video for video in stage.videos if not video.is_empty]
        video_counts = Counter(map(_get_group_key, videos))
        arrays = read_features(video.feature_location for video in videos)
        for video, array in zip(stage.iter_with_progress(videos, len(videos)), arrays, strict=True):
            video_count = max(video_counts[_get_group_key(video)], _MIN_FULL_WEIGHT_VIDEO_COUNT)
            self._add_video(array[:, 0], video.label, 1 / video_count)
        if self.class_weights.all():
            self._solve()
        return 0

    @override
    def score(self, bags: Tensor) -> Tensor:
        arrays = (self.get_buffer(name).numpy(force=True) for name in TrackDiscriminant._fields)
        rows = bags[:, 0].numpy(force=True) / self.config.scale
        return torch.from_numpy(TrackDiscriminant(*arrays).score_rows(rows))

    def _add_video(self, rows: np.ndarray, label: int, video_weight: float) -> None:
        logits = np.zeros(len(rows))
        for name, coefficient in _ATTENTION_COEFFICIENTS.items() if label else ():
            logits += coefficient * rows[:, self._embedding_dim + MOTION_FEATURE_NAMES.index(name)]
        weights = video_weight * self.class_sums.new_tensor(logits).softmax(0)
        self.class_weights[label] += video_weight
        for window, _ in iter_windows(len(rows), _BATCH_ROWS):
            features = self.class_sums.new_tensor(rows[window])
            self.class_sums[label] += weights[window] @ features
            self.scatter_matrices[label].addmm_(features.T * weights[window], features)
            release_mmap_pages(rows)

    def _solve(self) -> None:
        embedding_dim, total_weight = self._embedding_dim, self.class_weights.sum()
        class_means = self.class_sums / self.class_weights[:, None]
        scatter_matrix = self.scatter_matrices.sum(0)
        covariance = (scatter_matrix - self.class_sums.T @ class_means) / total_weight
        penalties = torch.full_like(class_means[0], _MOTION_REGULARIZATION)
        penalties[:embedding_dim] = _EMBEDDING_REGULARIZATION
        mean_difference = class_means[1] - class_means[0]
        direction = torch.linalg.solve(covariance + penalties.diag(), mean_difference)
        coefficients = direction / (direction @ mean_difference).clamp(1e-6)
        self.coefficients.copy_(coefficients)
        self.threshold.copy_(self._compute_threshold(coefficients))

        mean = self.class_sums.sum(0)[:embedding_dim] / total_weight
        second_moment = scatter_matrix[:embedding_dim, :embedding_dim] / total_weight
        variances, axes = torch.linalg.eigh(second_moment - mean.outer(mean))
        precisions = 1 / (variances + _EMBEDDING_REGULARIZATION)
        # One or two incidents show even less of how the next one will vary.
        min_mean_distance = _MIN_MEAN_DISTANCE / self.class_weights[1].clamp(max=1)
        mean_distance = torch.maximum(variances @ precisions, min_mean_distance)
        self.embedding_mean.copy_(mean)
        self.whitening_matrix.copy_(axes * (precisions / mean_distance).sqrt())

    def _compute_threshold(self, coefficients: Tensor) -> Tensor:
        means = self.class_sums @ coefficients / self.class_weights
        mean_squares = self.scatter_matrices @ coefficients @ coefficients / self.class_weights
        normal_variance, abnormal_variance = (mean_squares - means**2).clamp(0)
        # If incidents are a fraction f of the abnormal weight, this is their projection, 1 / f.
        incident_level = 1 + abnormal_variance - normal_variance
        offset = torch.maximum(_THRESHOLD_DEVIATIONS * normal_variance.sqrt(), incident_level / 2)
        return means[0] + offset.clamp(_MIN_THRESHOLD)


def _get_group_key(video: DatasetVideo) -> tuple[str, int]:
    return normalize_scene_name(video.scene), video.label
