"""The kernel that trains sparse combinations, against the exact eigendecomposition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.core.config import FitConfig
from fastad.methods.sparse_combination.combinations import (
    compute_reconstruction_errors,
    train_approximate_combinations,
    train_combinations,
)
from fastad_ext import REGION_COUNT, _combinations
from tests.support.subspaces import assert_bases_cover_features, generate_clustered_features

seeds = st.integers(0, 2**32 - 1)


def train_one_region(features, sparsity, bound):
    regions, is_selected = np.zeros(len(features), np.int32), np.ones(len(features), bool)
    config = FitConfig(bound=bound, size=sparsity)
    return train_approximate_combinations(features, regions, is_selected, config).bases


@settings(max_examples=25)
@given(seeds, st.integers(1, 40), st.integers(0, 7))
def test_basis_of_one_subspace_is_as_accurate_as_the_exact_basis(seed, sparsity, extra_count):
    rng = np.random.default_rng(seed)
    features = generate_clustered_features(rng, 1, 200 + extra_count, sparsity)
    basis, expected = (
        train(features, sparsity, 95)[0] for train in (train_one_region, train_combinations)
    )
    assert compute_reconstruction_errors(features, basis).mean() == pytest.approx(
        compute_reconstruction_errors(features, expected).mean(), abs=0.1
    )


@settings(max_examples=25)
@given(seeds, st.integers(1, 5), st.integers(2, 8), st.floats(10, 60))
def test_each_basis_is_orthonormal_and_covers_the_minimum_member_count(
    seed, cluster_count, sparsity, bound
):
    features = generate_clustered_features(np.random.default_rng(seed), cluster_count, 40, sparsity)
    bases = train_one_region(features, sparsity, bound)
    assert_bases_cover_features(bases, features, sparsity, bound)


@pytest.mark.parametrize("sparsity", [1, 16, 17, 99])
@pytest.mark.parametrize("distinct_count", [0, 1, 3])
def test_rank_deficient_features_give_orthonormal_bases(sparsity, distinct_count):
    features = np.zeros((150, 100), np.float32)
    if distinct_count:
        distinct = generate_clustered_features(np.random.default_rng(0), 1, distinct_count, 50)
        features[:] = np.tile(distinct, (150 // distinct_count, 1))
    bases = train_one_region(features, sparsity, 10)
    np.testing.assert_allclose(bases.mT @ bases - np.eye(sparsity), 0, atol=1e-4)
    errors = [compute_reconstruction_errors(features, basis) for basis in bases]
    assert np.min(errors, axis=0).max() < 10


@settings(max_examples=10)
@given(seeds)
def test_each_region_is_trained_on_its_selected_features_alone(seed):
    rng = np.random.default_rng(seed)
    features = generate_clustered_features(rng, 3, 60, 4)
    regions = rng.choice(np.int32([0, 7, REGION_COUNT - 1]), len(features))
    is_selected = rng.random(len(features)) < 0.7
    combinations = train_approximate_combinations(
        features, regions, is_selected, FitConfig(bound=30, size=4)
    )
    expected = [
        train_one_region(features[is_selected & (regions == region)], 4, 30)
        for region in (0, 7, REGION_COUNT - 1)
    ]
    assert combinations.counts[[0, 7, -1]].tolist() == list(map(len, expected))
    np.testing.assert_array_equal(combinations.bases, np.concatenate(expected))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("features", np.zeros((8, 99), np.float32), "features must have shape"),
        ("rows", np.arange(1, 9, dtype=np.int32), "rows must be in"),
        ("row_counts", np.int32([8, 1]), "rows must have shape"),
        ("row_counts", np.int32([-1, 9]), "row_counts must be in"),
        ("min_member_count", 0, "min_member_count must be in"),
        ("max_iteration_count", 0, "max_iteration_count must be in"),
        ("bases", np.zeros((1, 100, 100), np.float32), "sparsity must be in"),
        ("basis_counts", np.int32([1, 1]), "bases must have shape"),
    ],
)
def test_invalid_argument_is_rejected(name, value, message):
    arguments = {
        "features": np.zeros((8, 100), np.float32),
        "rows": np.arange(8, dtype=np.int32),
        "row_counts": np.int32([8, 0]),
        "error_bound": 60,
        "min_member_count": 5,
        "max_iteration_count": 10,
        "convergence_fraction": 0.02,
        "bases": np.zeros((1, 100, 1), np.float32),
        "basis_counts": np.int32([1, 0]),
    }
    with pytest.raises(ValueError, match=message):
        _combinations.train_combinations(**arguments | {name: value})
