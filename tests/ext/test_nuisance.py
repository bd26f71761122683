"""The kernels that classify changes, against NumPy references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from fastad_ext.nuisance import ChangeKind, classify_changes, detect_rain, dilate_mask
from tests.ext.test_bounds import make_pixels, make_strided_view

seeds = st.integers(0, 2**32)
SQUARE = np.ones((3, 3), bool)


def sum_blocks(image):
    return image.reshape(len(image) // 2, 2, -1, 2).sum(axis=(1, 3))


def compute_residual(first, second):
    means = [ndimage.uniform_filter(image, 3, mode="nearest").round(6) for image in (first, second)]
    details = np.array([first, second]) - means
    bright_detail, dark_detail = np.where(means[0] > means[1], details, details[::-1])
    high, low = np.max(means, axis=0), np.min(means, axis=0)
    bounds = np.sort(dark_detail * [(high + 8) / (low + 8), (256 - high) / (256 - low)], axis=0)
    return np.abs(bright_detail - bright_detail.clip(*bounds))


def measure_reference(current, earlier, motion_mask):
    halves = [
        ((sum_blocks(image.astype(int)) + 2) // 4).astype(float) for image in (current, earlier)
    ]
    residual = compute_residual(*halves)
    opened_residual = compute_residual(
        *(ndimage.grey_opening(image, 5, mode="nearest") for image in halves)
    )
    median = np.quantile(residual[::7, ::7], 0.5, method="inverted_cdf")
    noise = 1 + min(int(4 * median + 1e-4), 63) / 2
    change = sum_blocks(np.abs(halves[0] - halves[1]))
    sums = [sum_blocks((image - noise).clip(0)) for image in (residual, opened_residual)]
    return np.array([change, *sums]) * ((change > 24) | motion_mask)


def sum_3x3(image):
    """Add in the kernel's order and precision, on which a tied vote depends."""
    padded = np.pad(image.astype(np.float32), 1)
    columns = padded[:-2] + padded[1:-1] + padded[2:]
    return columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:]


def detect_rain_reference(kinds, motion_mask):
    rows, cols = (side // 5 for side in kinds.shape)
    is_streak = ((kinds == ChangeKind.THIN) & motion_mask)[: 5 * rows, : 5 * cols]
    return is_streak.reshape(rows, 5, cols, 5).any(axis=(1, 3)).sum() > rows * cols / 2


def reclassify_strands(kinds):
    labels, count = ndimage.label(kinds >= ChangeKind.THIN, SQUARE)
    for label in range(1, count + 1):
        cells = np.nonzero((labels == label) & (kinds == ChangeKind.THIN))
        if area := len(cells[0]):
            squared_length = sum((np.ptp(positions) + 1) ** 2 for positions in cells)
            is_sparse = 0.4 * np.sum(labels == label) < area < 0.2 * squared_length
            if is_sparse and 12**2 <= squared_length < area**2:
                kinds[cells] = ChangeKind.LIGHT


def classify_reference(current, earlier, motion_mask):
    measurements = measure_reference(current, earlier, motion_mask)
    is_changed = (measurements[0] > 0) | motion_mask
    change, residual, opened_residual = map(sum_3x3, measurements)
    limit = np.minimum(8 + 0.07 * change, 70)
    has_structure = residual > limit
    is_opaque = has_structure & (opened_residual > np.maximum(limit, 0.45 * residual))
    smooth_fraction = 1 - np.sum(has_structure & is_changed) / max(1, is_changed.sum())
    votes = has_structure - np.float32(min(smooth_fraction**2, 0.4)) * is_changed
    is_object = (sum_3x3(sum_3x3(sum_3x3(votes))) > 0) | (residual > 1.6 * limit)
    is_thin = (sum_3x3(has_structure) > 0) & (sum_3x3(is_opaque) == 0)
    kinds = is_changed * (1 + is_object * (2 - is_thin))
    if not detect_rain_reference(kinds, motion_mask):
        reclassify_strands(kinds)
    return kinds


def draw_scene(rng, shape):
    """Return a ramp of light, with some dark boxes and bright lines."""
    y, x = np.indices(shape)
    image = 80 + rng.choice([0, 0.2]) * (x + y) + rng.normal(0, rng.choice([0.3, 2]), shape)
    for top, left in rng.integers(0, shape, (rng.integers(3), 2)):
        image[top : top + 14, left : left + 14] = 20
    for top in rng.integers(0, shape[0], rng.choice([0, 1, 8])):
        image[abs(y - top - rng.uniform(-1, 1) * x) < 1.5] = 220
    return image.clip(0, 255).astype(np.uint8)


@settings(max_examples=60)
@given(seeds, st.sampled_from([1, 2, 7, 20]), st.sampled_from([1, 3, 25]), st.integers(1, 3))
def test_classify_changes_matches_reference(seed, rows, cols, lag):
    rng, shape = np.random.default_rng(seed), (4 * rows, 4 * cols)
    images = np.array([draw_scene(rng, shape) for _ in range(lag + 4)])
    if rng.random() < 0.2:
        images = make_pixels(rng, *images.shape)
    motion_mask = rng.random((4, rows, cols)) < rng.choice([0, 0.05, 0.9], (4, 1, 1))
    expected = list(map(classify_reference, images[lag:], images[:4], motion_mask, strict=True))
    actual = classify_changes(make_strided_view(rng, images), lag, motion_mask)
    np.testing.assert_array_equal(actual, expected)


@given(seeds, st.integers(1, 30), st.integers(1, 40))
def test_detect_rain_matches_reference(seed, rows, cols):
    rng = np.random.default_rng(seed)
    features = np.zeros(
        8, [("change_kind", "u1", (rows, cols)), ("motion_mask", "?", (rows, cols))]
    )
    features["change_kind"] = rng.integers(0, 4, (8, rows, cols))
    features["motion_mask"] = rng.random((8, rows, cols)) < rng.uniform(0, 0.2, (8, 1, 1))
    assert detect_rain(features).tolist() == [detect_rain_reference(*row) for row in features]


@given(seeds, st.integers(1, 30), st.integers(1, 70))
def test_dilate_mask_matches_reference(seed, rows, cols):
    mask = np.random.default_rng(seed).random((2, rows, cols)) < 0.1
    np.testing.assert_array_equal(dilate_mask(mask), ndimage.binary_dilation(mask, SQUARE[None]))


@pytest.mark.parametrize(
    ("images", "lag", "message"),
    [
        (np.zeros((2, 8, 8), np.uint8), 2, "images must have shape"),
        (np.zeros((2, 8, 12), np.uint8), 1, "images must have shape"),
        (np.zeros((2, 8, 16), np.uint8)[..., ::2], 1, "strides"),
        (np.zeros((1, 8, 8), np.uint8), 0, "lag must be in"),
    ],
)
def test_classify_changes_rejects_invalid_arguments(images, lag, message):
    with pytest.raises(ValueError, match=message):
        classify_changes(images, lag, np.zeros((1, 2, 2), bool))
