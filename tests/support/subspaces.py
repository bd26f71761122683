"""Feature vectors that lie near known subspaces."""

import numpy as np

from fastad.methods.sparse_combination.combinations import compute_reconstruction_errors


def generate_clustered_features(rng, cluster_count, min_cluster_size, sparsity):
    """Return normalized features near `cluster_count` subspaces, the largest cluster first."""
    groups = [
        rng.normal(size=(min_cluster_size * (cluster_count - i), sparsity))
        @ rng.normal(size=(sparsity, 100))
        for i in range(cluster_count)
    ]
    x = np.concatenate(groups)
    x += 0.1 * rng.normal(size=x.shape)
    return ((x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)).astype(np.float32)


def assert_bases_cover_features(bases, features, sparsity, bound):
    """Assert that each basis is orthonormal and has enough members, and few features are left."""
    for basis in bases:
        np.testing.assert_allclose(basis.T @ basis, np.eye(sparsity), atol=1e-4)
        is_member = compute_reconstruction_errors(features, basis) < bound
        assert is_member.sum() >= sparsity + 4
        features = features[~is_member]
    assert len(features) < 20
