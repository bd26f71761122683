"""Unoptimized reference implementation of the paper's method, for the kernels and training."""

import numpy as np
from skimage.transform import resize_local_mean
from skimage.util import view_as_blocks

PYRAMID_SHAPES = ((20, 20), (30, 40), (120, 160))
REGION_WEIGHTS = np.repeat([4, 2, 1], [4, 12, 192])


def build_pyramid(frame, is_limited_range=False):
    """Return the three scales, unrounded, flattened and concatenated."""
    fine = resize_local_mean(frame.astype(float), PYRAMID_SHAPES[-1])
    if is_limited_range:
        fine = ((fine - 16) * 255 / 219).clip(0, 255)
    return np.concatenate([resize_local_mean(fine, shape).ravel() for shape in PYRAMID_SHAPES])


def extract_cubes(pyramids):
    """Return every region over every five frames, shape (frame_count - 4, 208, 5, 10, 10)."""
    patches = []
    for flat in pyramids.astype(float):
        images = np.split(flat, np.cumsum([rows * cols for rows, cols in PYRAMID_SHAPES])[:-1])
        blocks = [
            view_as_blocks(image.reshape(shape), (10, 10))
            for image, shape in zip(images, PYRAMID_SHAPES, strict=True)
        ]
        patches.append(np.concatenate([block.reshape(-1, 10, 10) for block in blocks]))
    return np.array([np.stack(patches[t : t + 5], axis=1) for t in range(len(patches) - 4)])


def compute_temporal_change(cubes):
    """Return each cube's four absolute frame differences, less a noise floor of 4 per pixel."""
    return (np.abs(np.diff(cubes, axis=-3)) - 4).clip(0).sum(axis=(-2, -1))


def compute_gradients(cubes):
    """Return the 3D gradients as 1,500 values per cube."""
    axis_gradients = np.gradient(cubes, axis=(-3, -2, -1))
    return np.concatenate(
        [gradient.reshape(*cubes.shape[:-3], 500) for gradient in axis_gradients], axis=-1
    )


def fit_pca(gradients):
    mean = gradients.mean(axis=0)
    return np.linalg.svd(gradients - mean, full_matrices=False)[2][:100], mean


def compute_features(gradients, components, mean):
    x = (gradients - mean) @ components.T
    return (x - x.mean(axis=-1, keepdims=True)) / x.std(axis=-1, keepdims=True)


def compute_reconstruction_errors(feature_vectors, combination):
    """Return ||Rx||², with R = S(S'S)⁻¹S' - I. The columns of S need not be orthogonal."""
    s = combination.astype(float)
    residual = s @ np.linalg.inv(s.T @ s) @ s.T - np.eye(len(s))
    return ((feature_vectors @ residual.T) ** 2).sum(axis=-1)


def find_first_fitting_combination(feature_vector, combinations, error_bound):
    return next(
        (
            k
            for k, s in enumerate(combinations)
            if compute_reconstruction_errors(feature_vector, s) < error_bound
        ),
        -1,
    )


def run_gradient_descent(members, initial_basis, step_count, learning_rate=1e-4):
    """Apply the paper's gradient update of S for fixed `members`."""
    s = initial_basis / np.linalg.norm(initial_basis, axis=0)
    for _ in range(step_count):
        b = np.linalg.solve(s.T @ s, s.T @ members.T)
        s = s - learning_rate * 2 * (s @ b - members.T) @ b.T
        s /= np.linalg.norm(s, axis=0)
    return s


def compute_anomaly_indicator(cubes, components, mean, combinations, error_bound):
    """Return V for each frame. `combinations` has one list of bases per region."""
    steps = compute_temporal_change(cubes)
    x = compute_features(compute_gradients(cubes), components, mean)
    v = np.zeros(len(cubes), int)
    for t, region in np.argwhere(steps.sum(axis=-1) > 400):
        is_flicker = (steps[t, region] > steps[t, region].sum() / 16).sum() <= 2
        if len(combinations[region]) or not is_flicker:
            v[t] += REGION_WEIGHTS[region] * (
                find_first_fitting_combination(x[t, region], combinations[region], error_bound) < 0
            )
    return v


# The gradient operator, which converts between the paper's PCA and the kernels' pixel projection.
GRADIENT_MATRIX = compute_gradients(np.eye(500).reshape(500, 5, 10, 10)).T


def fuse_gradient_and_pca(components, mean):
    return (components @ GRADIENT_MATRIX).astype(np.float32), (-components @ mean).astype(
        np.float32
    )


PIXEL_GENERATORS = {
    "random": lambda rng, shape: rng.integers(0, 256, shape),
    "black": lambda rng, shape: rng.integers(0, 2, shape),
    "white": lambda rng, shape: rng.integers(254, 256, shape),
    "extremes": lambda rng, shape: 255 * rng.integers(0, 2, shape),
}
