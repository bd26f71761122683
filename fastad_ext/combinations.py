"""NumPy wrapper of the kernel that trains sparse combinations."""

import numpy as np

from fastad_ext import FEATURE_DIM, REGION_COUNT, CombinationSet, _combinations


def train_combination_set(
    features: np.ndarray,
    regions: np.ndarray,
    is_selected: np.ndarray,
    *,
    sparsity: int,
    error_bound: float,
    min_member_count: int,
    max_combination_count: int,
    max_iteration_count: int,
    convergence_fraction: float,
) -> CombinationSet:
    """Train each region's combinations greedily, refining each basis by subspace iteration.

    Args:
        features: float32, shape (feature_count, FEATURE_DIM), with the components of the highest
            variance first.
        regions: int32, shape (feature_count,). The region of each feature.
        is_selected: bool, shape (feature_count,). The features to train on.
        sparsity: The number of columns of a basis, below `FEATURE_DIM`.
        error_bound: The squared reconstruction error below which a feature is a basis's member.
        min_member_count: A region's training ends at the first basis with fewer members.
        max_combination_count: The limit for each region.
        max_iteration_count: The limit of alternations between a basis and its members.
        convergence_fraction: The fraction of the members that may change in the last of those.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or a value is out of range.
    """
    rows = np.flatnonzero(is_selected).astype(np.int32)
    row_counts = np.bincount(regions[rows], minlength=REGION_COUNT).astype(np.int32)
    basis_counts = np.minimum(row_counts // max(1, min_member_count), max_combination_count)
    bases = np.empty((basis_counts.sum(), FEATURE_DIM, sparsity), np.float32)
    _combinations.train_combinations(
        features,
        rows[np.argsort(regions[rows], kind="stable")],
        row_counts,
        error_bound,
        min_member_count,
        max_iteration_count,
        convergence_fraction,
        bases,
        basis_counts,
    )
    return CombinationSet(bases[: basis_counts.sum()].copy(), basis_counts, error_bound)
