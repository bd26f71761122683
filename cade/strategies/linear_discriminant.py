"""Regularized linear discriminant analysis from order-independent sufficient statistics."""

from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn

_NOVELTY_REGULARIZATION = 3.0
_RELATIVE_VARIANCE_FLOOR = 1e-5  # so that float32 rounding error is not taken for variance


class LinearDiscriminant(nn.Module):
    """An incrementally fitted two-class linear discriminant.

    Args:
        feature_dim: Length of a feature vector.
        regularization: Ridge penalty relative to the mean feature variance, which makes the model
            invariant to feature scale.

    Attributes:
        feature_offset: Mean of the first batch, of shape (feature_dim,). It is subtracted from all
            features to limit float32 cancellation.
        class_weights: Total sample weight per label, of shape (2,).
        class_sums: Weighted feature sum per label, of shape (2, feature_dim).
        scatter_matrix: Weighted sum of outer products, of shape (feature_dim, feature_dim).
    """

    feature_offset: Tensor
    class_weights: Tensor
    class_sums: Tensor
    scatter_matrix: Tensor
    stored_names: ClassVar[dict[str, str]] = {
        "feature_offset": "origin",
        "class_weights": "weights",
        "class_sums": "sums",
        "scatter_matrix": "products",
    }

    def __init__(self, feature_dim: int, regularization: float) -> None:
        super().__init__()
        self._regularization = regularization
        self.feature_offset = nn.Buffer(torch.zeros(feature_dim))
        self.class_weights = nn.Buffer(torch.zeros(2))
        self.class_sums = nn.Buffer(torch.zeros(2, feature_dim))
        self.scatter_matrix = nn.Buffer(torch.zeros(feature_dim, feature_dim))

    def partial_fit(self, features: Tensor, sample_weights: Tensor, label: int) -> None:
        """Accumulate `features` (n, feature_dim) of one `label`, with `sample_weights` (n,)."""
        if not self.class_weights.any():
            self.feature_offset = features.mean(0)
        features = features - self.feature_offset
        self.class_weights[label] += sample_weights.sum()
        self.class_sums[label] += sample_weights @ features
        self.scatter_matrix.addmm_(features.T * sample_weights, features)
        for name, member in vars(LinearDiscriminant).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    def predict(self, features: Tensor) -> Tensor:
        """Return the ridge regression output (...) for `features` (..., feature_dim).

        The regression targets are -0.5 for normal and 0.5 for abnormal.
        """
        return (features - (self.feature_offset + self._class_means.mean(0))) @ self._coefficients

    def compute_novelty(self, features: Tensor) -> Tensor:
        """Return log(d**2 / E[d**2]) of shape (...) for `features` (..., feature_dim).

        d is the regularized Mahalanobis distance from the normal class mean.
        """
        whitened = (
            features - (self.feature_offset + self._class_means[0])
        ) @ self._whitening_matrix
        return (whitened.square().sum(-1) + 1e-3).log()

    @property
    def _class_means(self) -> Tensor:
        return self.class_sums / self.class_weights.clamp(1e-9)[:, None]

    @cached_property
    def _coefficients(self) -> Tensor:
        """The class-balanced least-squares solution, of shape (feature_dim,).

        It is Fisher's discriminant direction, shrunk when the classes are poorly separated.
        """
        cholesky_factor, mean_variance = self._factorize_covariance(self._regularization)
        mean_difference = self._class_means.diff(dim=0)[0] * self.class_weights.all()
        direction = torch.cholesky_solve(mean_difference[:, None], cholesky_factor)[:, 0]
        return direction / (4 * mean_variance + direction @ mean_difference)

    @cached_property
    def _whitening_matrix(self) -> Tensor:
        cholesky_factor, mean_variance = self._factorize_covariance(_NOVELTY_REGULARIZATION)
        identity = torch.eye(len(cholesky_factor), device=cholesky_factor.device)
        inverse = torch.linalg.solve_triangular(cholesky_factor, identity, upper=False)
        expected_distance = (
            len(cholesky_factor) - _NOVELTY_REGULARIZATION * inverse.square().sum()
        ).clamp(1)
        return inverse.T / (mean_variance * expected_distance).sqrt()

    def _factorize_covariance(self, regularization: float) -> tuple[Tensor, Tensor]:
        """Return cholesky(C / v + `regularization` * I) and v.

        C is the within-class covariance, and v is the mean of its diagonal.
        """
        total_weight = self.class_weights.sum().clamp(1)
        covariance = (self.scatter_matrix - self.class_sums.T @ self._class_means) / total_weight
        variance_floor = _RELATIVE_VARIANCE_FLOOR * (
            self.scatter_matrix.trace() / total_weight + self.feature_offset.square().mean()
        )
        mean_variance = torch.maximum(covariance.diagonal().mean(), variance_floor).clamp(1e-20)
        covariance.div_(mean_variance).diagonal().add_(regularization)
        return torch.linalg.cholesky(covariance), mean_variance
