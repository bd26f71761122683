"""PCA of the cubes' 3D gradients, as one matrix that acts on their pixels.

With G the (1500, 500) gradient operator and x a cube's pixels, the paper's feature is
P'G(x - mean), where P holds the top eigenvectors of G C G' and C is the pixels' covariance.
Write G = W R with R = sqrt(G'G) and W orthonormal. Then P = W U, with U the top eigenvectors of
R C R, and P'G = U'R. So the fit has 500 dimensions, and no gradient is ever stored.
"""

from functools import cache

import numpy as np

from fastad_ext import CUBE_DEPTH, CUBE_VOXELS, FEATURE_DIM, PATCH_SIZE, Projection

_SUBSPACE_STEP_COUNT = 3  # enough for 99% of the variance that the exact components explain


def fit_projection(cubes: np.ndarray) -> Projection:
    """Fit the PCA to `cubes`, int16 gray levels of shape (cube_count, 500).

    With fewer cubes than components, the remaining components are arbitrary.
    """
    mean, scatter = _compute_mean_and_scatter(cubes)
    root = _compute_gradient_root()
    components = np.linalg.eigh(root @ scatter @ root)[1][:, : -FEATURE_DIM - 1 : -1]
    return _build_projection(components, root, mean)


def fit_approximate_projection(cubes: np.ndarray) -> Projection:
    """Approximate `fit_projection(cubes)` by subspace iteration, which is several times faster."""
    mean, scatter = _compute_mean_and_scatter(cubes)
    # Any R with R'R = G'G serves. In these coordinates, which resemble a cosine transform, the
    # covariance of video is almost diagonal.
    singular_values, singular_vectors = _decompose_gradient()
    factor = (singular_vectors * singular_values).T.astype(np.float32)
    scatter = factor @ scatter @ factor.T
    product = scatter[:, np.argsort(-scatter.diagonal(), kind="stable")[:FEATURE_DIM]]
    for _ in range(_SUBSPACE_STEP_COUNT - 1):
        product = scatter @ np.linalg.qr(product)[0]
    return _build_projection(np.linalg.qr(product)[0], factor, mean)


def _compute_mean_and_scatter(cubes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pixels = cubes.astype(np.float32)
    mean = pixels.sum(axis=0, dtype=np.float64) / max(1, len(pixels))
    pixels -= mean.astype(np.float32)
    return mean, pixels.T @ pixels


def _build_projection(components: np.ndarray, factor: np.ndarray, mean: np.ndarray) -> Projection:
    """Return the map from x to `components.T @ factor @ (x - mean)`."""
    # Standardizing a feature depends on the components' signs, which LAPACK leaves undefined.
    components = components * np.sign(
        components[np.abs(components).argmax(axis=0), range(FEATURE_DIM)]
    )
    matrix = components.T @ factor
    return Projection(matrix.astype(np.float32), (-matrix @ mean).astype(np.float32))


@cache
def _compute_gradient_root() -> np.ndarray:
    """Return R = sqrt(G'G), shape (500, 500)."""
    singular_values, singular_vectors = _decompose_gradient()
    return (singular_vectors * singular_values) @ singular_vectors.T


def _decompose_gradient() -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values of G, and its right singular vectors as columns.

    G'G is a Kronecker sum over the three axes, so its eigenvectors are Kronecker products.
    """
    eigenvalues, eigenvectors = np.zeros(1), np.ones((1, 1))
    for length in (CUBE_DEPTH, PATCH_SIZE, PATCH_SIZE):
        gradient = np.asarray(np.gradient(np.eye(length), axis=0))
        axis_values, axis_vectors = np.linalg.eigh(gradient.T @ gradient)
        eigenvalues = np.add.outer(eigenvalues, axis_values).ravel()
        eigenvectors = np.kron(eigenvectors, axis_vectors)
    assert len(eigenvalues) == CUBE_VOXELS
    return np.sqrt(eigenvalues.clip(0)), eigenvectors
