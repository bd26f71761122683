"""The default strategy: two ridge regressions solved from running sums.

The sums are independent of domain order, so there is no forgetting. docs/cade/ridge.md explains the
design.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import ClassVar, NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cade.data.bag_shape import BagShape
from cade.data.dataset import iter_windows
from cade.data.feature_files import read_features, release_mmap_pages
from cade.errors import RunError
from cade.rng import TorchRng
from cade.strategies.base import ContinualStrategy, TrainingStage
from cade.strategies.configs import StrategyConfig
from cade.strategies.linear_discriminant import LinearDiscriminant

MAX_RIDGE_FEATURE_DIM = 4096  # the state grows quadratically with feature_dim
_BATCH_ROWS = 1024  # rows per update of the running sums


def _create_gaussian_kernel(sigma: float) -> list[float]:
    radius = math.ceil(3 * sigma)
    return [math.exp(-((offset / sigma) ** 2) / 2) for offset in range(-radius, radius + 1)]


_NEIGHBOR_KERNEL = [1.0] * 8 + [0.0] + [1.0] * 8
_SMOOTHING_KERNEL = _create_gaussian_kernel(0.6)
_CONTEXT_KERNEL = _create_gaussian_kernel(6)
# Calibrated so that a threshold of 0.5 gives about equal error rates on held-out videos.
_LOGIT_OFFSET, _LOGIT_SCALE = 0.18, 5.0


class _TrainingSamples(NamedTuple):
    """Inputs of the two heads, each (n, feature_dim), with sample weights of shape (n,)."""

    appearances: Tensor
    contrasts: Tensor
    weights: Tensor


class Ridge(ContinualStrategy):
    """Closed-form scoring from appearance, temporal contrast and novelty.

    Attributes:
        appearance_head: Discriminant on the crop-averaged features.
        temporal_contrast_head: Discriminant on each feature's excess over its temporal neighbors.

    Raises:
        RunError: The feature dimension exceeds `MAX_RIDGE_FEATURE_DIM`.
    """

    context_radius = len(_NEIGHBOR_KERNEL) // 2 + len(_CONTEXT_KERNEL) // 2
    stored_names: ClassVar[dict[str, str]] = {
        "appearance_head": "look",
        "temporal_contrast_head": "rise",
    }

    def __init__(self, config: StrategyConfig, bag_shape: BagShape, rng: TorchRng) -> None:
        super().__init__(config, bag_shape, rng)
        if bag_shape.feature_dim > MAX_RIDGE_FEATURE_DIM:
            raise RunError(
                f"ridge supports up to {MAX_RIDGE_FEATURE_DIM} features, "
                f"got {bag_shape.feature_dim}; "
                "use --method cade"
            )
        self.appearance_head = LinearDiscriminant(bag_shape.feature_dim, regularization=0.3)
        self.temporal_contrast_head = LinearDiscriminant(bag_shape.feature_dim, regularization=3)

    @override
    def train_domain(self, stage: TrainingStage) -> int:
        for label in (0, 1):
            locations = [video.feature_location for video in stage.videos if video.label == label]
            self.partial_fit(
                stage.iter_with_progress(read_features(locations), len(locations)), label
            )
        # Scoring solves both regressions, whose cost should count as training time.
        self.score(self.appearance_head.feature_offset[None, None, None])
        return 0

    def partial_fit(self, video_features: Iterable[np.ndarray], label: int) -> None:
        """Accumulate `video_features` of one `label`, weighting every video equally.

        Each array has shape (rows, crops, feature_dim).
        """
        pending, pending_count = list[_TrainingSamples](), 0
        for samples in chain.from_iterable(
            map(
                self._iter_abnormal_samples if label else self._iter_snippet_samples, video_features
            )
        ):
            pending.append(samples)
            if (pending_count := pending_count + len(samples.weights)) >= _BATCH_ROWS:
                self._update_heads(pending, label)
                pending, pending_count = [], 0
        if pending:
            self._update_heads(pending, label)

    @override
    def score(self, bags: Tensor) -> Tensor:
        appearances = bags.mean(1)
        appearance_score = self.appearance_head.predict(appearances)
        contrast_score = self.temporal_contrast_head.predict(
            _compute_temporal_contrast(appearances)
        )
        local_score = _smooth(
            0.25 * appearance_score
            + 0.75 * contrast_score
            + 0.15 * self.appearance_head.compute_novelty(appearances),
            _SMOOTHING_KERNEL,
        )
        # A normal temporal context lowers the score, but an abnormal one does not raise it.
        context_penalty = 0.1 * F.softplus(
            -15 * _smooth(0.7 * appearance_score + 0.3 * contrast_score, _CONTEXT_KERNEL)
        )
        return (_LOGIT_SCALE * (local_score - context_penalty - _LOGIT_OFFSET).double()).sigmoid()

    def _iter_snippet_samples(self, features: np.ndarray) -> Iterator[_TrainingSamples]:
        """Yield one sample per row of `features`, with weights that sum to 1 over the video."""
        for window, inner in iter_windows(len(features), _BATCH_ROWS, self.context_radius):
            rows = features[window].mean(1, np.float32) * np.float32(self.config.scale)
            appearances = torch.from_numpy(rows).to(self.rng.device)
            weights = appearances.new_full([inner.stop - inner.start], 1 / len(features))
            yield _TrainingSamples(
                appearances[inner], _compute_temporal_contrast(appearances[None])[0, inner], weights
            )
            release_mmap_pages(features)

    def _iter_abnormal_samples(self, features: np.ndarray) -> Iterator[_TrainingSamples]:
        """Yield one mean sample for an abnormal video, whose abnormal rows are unknown.

        Contrasts are weighted by their squared norm.
        """
        partial_sums = []
        for appearances, contrasts, weights in self._iter_snippet_samples(features):
            squared_norms = contrasts.square().sum(1)
            partial_sums.append(
                (weights @ appearances, squared_norms @ contrasts, squared_norms.sum())
            )
        mean_appearance, contrast_sum, total_weight = (
            torch.stack(terms).sum(0, keepdim=True) for terms in zip(*partial_sums, strict=True)
        )
        yield _TrainingSamples(
            mean_appearance, contrast_sum / total_weight.clamp(1e-20), torch.ones_like(total_weight)
        )

    def _update_heads(self, pending: list[_TrainingSamples], label: int) -> None:
        appearances, contrasts, weights = map(torch.cat, zip(*pending, strict=True))
        self.appearance_head.partial_fit(appearances, weights, label)
        self.temporal_contrast_head.partial_fit(contrasts, weights, label)


def _compute_temporal_contrast(bags: Tensor) -> Tensor:
    """Return relu(x - mean of x's neighbors) for `bags` (bags, instances, feature_dim)."""
    return (bags - (_smooth(bags, _NEIGHBOR_KERNEL) if bags.shape[1] > 1 else bags)).relu_()


def _smooth(values: Tensor, kernel: Sequence[float]) -> Tensor:
    """Convolve `values` with `kernel` along axis 1, renormalizing at the boundaries."""
    instance_count = values.shape[1]
    sums, weight_sums = torch.zeros_like(values), np.zeros(instance_count)
    for offset, weight in enumerate(kernel, -(len(kernel) // 2)):
        if (start := max(0, -offset)) < (end := min(instance_count, instance_count - offset)):
            sums[:, start:end].add_(values[:, start + offset : end + offset], alpha=weight)
            weight_sums[start:end] += weight
    return sums.div_(values.new_tensor(weight_sums).view(-1, *[1] * (values.ndim - 2)))
