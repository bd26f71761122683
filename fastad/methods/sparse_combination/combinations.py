"""Greedy training of one region's combinations, each an orthonormal basis of a subspace.

Features are float32 of shape (feature_count, 100), and a basis has shape (100, sparsity). A basis
covers a feature, its member, if the squared reconstruction error is below `error_bound`.
"""

import numpy as np

from fastad.core.config import FitConfig
from fastad_ext import CombinationSet
from fastad_ext.combinations import train_combination_set

_MAX_ITERATIONS = 10
_CONVERGENCE_FRACTION = 0.02  # of the members, which may still change in the last iteration
_MAX_COMBINATION_COUNT = 200


def train_combinations(features: np.ndarray, sparsity: int, error_bound: float) -> list[np.ndarray]:
    """Return bases that each cover as many of the remaining `features` as possible.

    Any `sparsity` features fit some basis exactly, so a basis is accepted only if clearly more than
    that are within `error_bound`. The last few features stay uncovered, since fitting them could
    make real anomalies normal.
    """
    min_member_count = _get_min_member_count(sparsity)
    bases: list[np.ndarray] = []
    while len(features) >= min_member_count and len(bases) < _MAX_COMBINATION_COUNT:
        basis = _optimize_basis(features, sparsity, error_bound)
        is_member = compute_reconstruction_errors(features, basis) < error_bound
        if is_member.sum() < min_member_count:
            break
        bases.append(basis)
        features = features[~is_member]
    return bases


def train_approximate_combinations(
    features: np.ndarray, regions: np.ndarray, is_selected: np.ndarray, config: FitConfig
) -> CombinationSet:
    """Approximate `train_combinations` in every region; see `train_combination_set`."""
    return train_combination_set(
        features,
        regions,
        is_selected,
        sparsity=config.sparsity,
        error_bound=config.error_bound,
        min_member_count=_get_min_member_count(config.sparsity),
        max_combination_count=_MAX_COMBINATION_COUNT,
        max_iteration_count=_MAX_ITERATIONS,
        convergence_fraction=_CONVERGENCE_FRACTION,
    )


def fit_covering_bases(features: np.ndarray, sparsity: int, error_bound: float) -> list[np.ndarray]:
    """Return bases of `sparsity` columns that together cover all `features` within `error_bound`.

    Unlike in `train_combinations`, a basis needs no minimum number of members.
    """
    bases, padding = [], 1e-3 * np.eye(sparsity, features.shape[1], dtype=features.dtype)
    while len(features):
        bases.append(fit_basis(np.vstack([features[:sparsity], padding]), sparsity))
        features = features[sparsity:]
        features = features[compute_reconstruction_errors(features, bases[-1]) >= error_bound]
    return bases


def compute_reconstruction_errors(features: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the squared least-squares residual of each of `features` under orthonormal `basis`."""
    coefficients = features @ basis
    return np.vecdot(features, features) - np.vecdot(coefficients, coefficients)


def fit_basis(features: np.ndarray, sparsity: int) -> np.ndarray:
    """Return the top `sparsity` right singular vectors of `features`, as columns.

    The paper's gradient descent converges to the same subspace.
    """
    if len(features) >= features.shape[1]:
        return np.linalg.eigh(features.T @ features)[1][:, -sparsity:]
    return np.linalg.qr(features.T @ np.linalg.eigh(features @ features.T)[1][:, -sparsity:])[0]


def _get_min_member_count(sparsity: int) -> int:
    return sparsity + max(4, sparsity // 4)


def _optimize_basis(features: np.ndarray, sparsity: int, error_bound: float) -> np.ndarray:
    """Alternate between fitting the basis to its members and reassigning the members."""
    is_member = np.ones(len(features), bool)
    for _ in range(_MAX_ITERATIONS):
        basis = fit_basis(features[is_member], sparsity)
        error = compute_reconstruction_errors(features, basis)
        is_selected = error < error_bound
        # A basis of very heterogeneous features may cover none. The nearest ones then seed the next
        # iteration.
        is_selected[np.argsort(error, kind="stable")[: 2 * sparsity]] = True
        if np.count_nonzero(is_selected != is_member) <= _CONVERGENCE_FRACTION * is_selected.sum():
            break
        is_member = is_selected
    return basis
