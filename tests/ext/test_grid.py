"""The kernels on the cell grid against their NumPy definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.methods.smoothing import compute_window_sums
from fastad_ext import grid
from tests.ext.test_bounds import assert_arrays_equal, make_pixels, make_strided_view

seeds, counts, sides = st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 45)


def make_sparse_maps(rng, *shape):
    """Return float32 maps in [0, 1) that are empty, sparse or dense."""
    density = rng.choice([0, 0.03, 1], (shape[0], *[1] * (len(shape) - 1)))
    return rng.random(shape, np.float32) * (rng.random(shape) < density)


@given(seeds, counts, sides, sides)
def test_flow_scans_match_numpy(seed, frame_count, rows, cols):
    rng, shape = np.random.default_rng(seed), (frame_count, rows, cols)
    flow, transient_counts = make_sparse_maps(rng, *shape, 3), make_pixels(rng, *shape) // 16
    view = make_strided_view(rng, flow)
    for mask in (None, rng.random(shape) < 0.5):
        is_listed = (flow[..., 2] > 0) & (True if mask is None else mask)
        expected = *is_listed.reshape(frame_count, -1).nonzero(), flow[is_listed]
        assert_arrays_equal(grid.gather_flow_vectors(view, mask), expected)
    np.testing.assert_array_equal(
        grid.compute_motion_weights(view, transient_counts, 0.125),
        np.maximum(flow[..., 2], np.minimum(transient_counts / 8, 1)),
    )


@given(seeds, counts, sides, sides)
def test_apply_mask_and_find_peaks_match_numpy(seed, frame_count, rows, cols):
    rng, shape = np.random.default_rng(seed), (frame_count, rows, cols)
    maps, mask = make_sparse_maps(rng, *shape), make_sparse_maps(rng, *shape) == 0
    maps *= rng.choice([-1, 1], shape)
    np.testing.assert_array_equal(grid.find_peaks(maps), maps.max(axis=(1, 2), initial=0))
    expected = maps * mask
    np.testing.assert_array_equal(grid.apply_mask(maps, mask), expected)
    grid.apply_mask(maps, mask, in_place=True)
    np.testing.assert_array_equal(maps, expected)


@given(seeds, st.integers(1, 6), st.integers(1, 32), st.integers(0, 7), st.integers(0, 7))
def test_average_over_regions_matches_numpy(seed, block_rows, block_cols, lookback, lookahead):
    rng, frames = np.random.default_rng(seed), slice(1, 5)
    regions = make_sparse_maps(rng, 6, 2 * block_rows, 2 * block_cols)
    sums = grid.sum_3x3_blocks(compute_window_sums(regions, frames, lookback, lookahead))
    means = sums / (9 * (lookback + 1 + lookahead))
    cells = means.repeat([3, 2] * block_rows, axis=1).repeat([3, 2] * block_cols, axis=2)
    mask, out = make_sparse_maps(rng, 6, *cells.shape[1:]) > 0.3, np.full_like(cells, np.nan)
    views = make_strided_view(rng, regions), make_strided_view(rng, mask)
    grid.average_over_regions(*views, frames.start, lookback, lookahead, out)
    np.testing.assert_array_equal(out, cells * mask[frames])


@given(seeds, sides, sides, st.lists(st.integers(0, 9), min_size=1, max_size=7))
def test_attenuate_dynamic_cells_matches_numpy(seed, rows, cols, lags):
    rng = np.random.default_rng(seed)
    maps, mask = 3 * make_sparse_maps(rng, 3, rows, cols), rng.random((9, rows, cols)) < 0.3
    earlier = np.arange(5, 8)[:, None] - lags
    has_moved = mask[earlier.clip(0)] | (earlier < 0)[..., None, None]
    is_dynamic = (has_moved.sum(axis=1) > 1) & (maps > 0.5) & (maps <= 2)
    expected = np.where(is_dynamic, maps / 2, maps)
    grid.attenuate_dynamic_cells(maps, make_strided_view(rng, mask), 5, np.int64(lags), 0.5, 2)
    np.testing.assert_array_equal(maps, expected)


@given(seeds, counts, st.integers(1, 20), st.integers(1, 20))
def test_compute_block_means_ignores_zeros(seed, image_count, height, width):
    rng = np.random.default_rng(seed)
    images = make_pixels(rng, image_count, 6 * height, 8 * width)
    blocks = images.reshape(image_count, 6, height, 8, width)
    expected = blocks.sum(axis=(2, 4)) / np.count_nonzero(blocks, axis=(2, 4)).clip(1)
    means = grid.compute_block_means(make_strided_view(rng, images), (6, 8))
    np.testing.assert_array_equal(means, expected)


@given(seeds, counts, sides, sides)
def test_subtract_background_removes_lower_median(seed, frame_count, rows, cols):
    rng = np.random.default_rng(seed)
    images, backgrounds = make_pixels(rng, frame_count, rows, cols), make_pixels(rng, 3, rows, cols)
    indices, log_levels = rng.integers(0, 3, frame_count), make_pixels(rng, 256)
    results = grid.subtract_background(
        make_strided_view(rng, images), backgrounds, indices, log_levels
    )
    for levels, background, difference, illumination in zip(
        log_levels[images].astype(int), backgrounds[indices], *results, strict=True
    ):
        samples = np.sort((levels - background)[(levels > 0) & (background > 0)])
        median = samples[(len(samples) - 1) // 2] if len(samples) else 0
        assert illumination == median
        np.testing.assert_array_equal(difference, (levels - background - median).clip(-127, 127))


@given(seeds, counts, st.integers(3, 45), st.integers(3, 45))
def test_edge_descriptors_and_similarity_match_numpy(seed, image_count, rows, cols):
    images = make_pixels(np.random.default_rng(seed), image_count, rows, cols)
    descriptors, mean_gradient = grid.compute_edge_descriptors(images)
    left, right, up, down = np.float32(
        [images[:, 1:-1, :-2], images[:, 1:-1, 2:], images[:, :-2, 1:-1], images[:, 2:, 1:-1]]
    )
    is_valid = np.min([left, right, up, down], axis=0) > 0
    gx, gy = (right - left) * is_valid, (down - up) * is_valid
    gradient_sums = (abs(gx) + abs(gy)).sum(axis=(1, 2))
    np.testing.assert_allclose(mean_gradient, gradient_sums / is_valid.sum((1, 2)).clip(1), 1e-6)
    scale = 16 / (gx**2 + gy**2 + np.maximum(mean_gradient**2 / 4, 4)[:, None, None])
    expected = np.stack([(gx**2 - gy**2) * scale, 2 * gx * gy * scale], axis=1)
    np.testing.assert_array_equal(descriptors, np.trunc(expected))

    centered = descriptors - descriptors.mean(axis=(2, 3), keepdims=True, dtype=float)
    covariance = np.tensordot(centered, centered, [(1, 2, 3), (1, 2, 3)])
    expected = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()) + 1)
    similarity = grid.compute_similarity(descriptors, descriptors[-2:])
    np.testing.assert_allclose(similarity, expected[:, -2:], atol=1e-9)


MAPS, FLOW = np.zeros((2, 10, 10), np.float32), np.zeros((2, 10, 10, 3), np.float32)
IMAGES, LEVELS = np.zeros((2, 10, 10), np.uint8), np.zeros(256, np.uint8)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (grid.gather_flow_vectors, [FLOW[:, :, ::2]], r"flow.strides\[2\] must be 12"),
        (grid.gather_flow_vectors, [FLOW[..., :2]], "flow must have shape"),
        (grid.gather_flow_vectors, [FLOW, MAPS[:1] > 0], "mask must have shape"),
        (grid.compute_motion_weights, [FLOW, IMAGES[:1], 1], "transient_counts must have shape"),
        (grid.sum_along_trajectories, [FLOW, FLOW[..., 2], slice(0, 1), 1, 1, 0], "scores.strides"),
        (grid.apply_mask, [MAPS, MAPS[:1] > 0], "mask must have shape"),
        (grid.average_over_regions, [MAPS, MAPS > 0, 0, 1, 1, MAPS], "mask must have shape"),
        (grid.attenuate_dynamic_cells, [MAPS, MAPS > 0, 1, np.int64([1]), 0, 2], "first_frame"),
        (grid.attenuate_dynamic_cells, [MAPS, MAPS > 0, 0, np.int64([-1]), 0, 2], "lags"),
        (grid.compute_block_means, [IMAGES, (3, 5)], "% block_rows"),
        (grid.compute_edge_descriptors, [IMAGES[:, ::2]], r"images.strides\[1\] must be 10"),
        (grid.compute_similarity, [FLOW[:, :2], FLOW[:, :2, :5]], "references must have shape"),
        (grid.subtract_background, [IMAGES, IMAGES, np.int64([0, 2]), LEVELS], r"\[0, 1\], got 2"),
        (grid.subtract_background, [IMAGES, IMAGES, np.int64([0, 1]), LEVELS[1:]], "log_levels"),
    ],
)
def test_kernels_reject_inconsistent_arrays(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
