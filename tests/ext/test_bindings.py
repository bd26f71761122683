"""Argument validation, ISA selection, and the grid operations against reference results."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve
from skimage.measure import label, regionprops

import fastad_ext as ext
from fastad_ext import grid

PYRAMIDS = np.zeros((6, ext.PYRAMID_BYTES), np.uint8)
IMAGES = np.zeros((4, 40, 64), np.uint8)
PROJECTION = ext.Projection(np.ones((100, 500), np.float32), np.zeros(100, np.float32))
BASES, COUNTS = np.zeros((208, 100, 3), np.float32), np.ones(208, np.int32)


def make_indices(*values):
    return np.array(values, np.int32)


def build_pyramid(frame, size_bytes=ext.PYRAMID_BYTES):
    ext.PyramidBuilder(8, 8).build(frame, False, np.empty(size_bytes, np.uint8))


def match_zero_features(feature_dim, region_index):
    features = np.zeros((1, feature_dim), np.float32)
    ext.CombinationSet(BASES, COUNTS, 1).match_combinations(features, make_indices(region_index))


def assert_rejected(message, function, *arguments):
    with pytest.raises(ValueError, match=re.escape(message)):
        function(*arguments)


def test_build_pyramid_rejects_wrong_shape():
    frame = np.zeros((8, 8), np.uint8)
    assert_rejected("rows must be in [1, 16384], got 0", ext.PyramidBuilder, 0, 8)
    assert_rejected("cols must be in [1, 16384]", ext.PyramidBuilder, 8, ext.MAX_FRAME_SIDE + 1)
    assert_rejected("luma must have shape (8, 8), got (7, 8)", build_pyramid, frame[1:])
    assert_rejected("luma must have shape (8, 8), got (8, 7)", build_pyramid, frame[:, 1:])
    assert_rejected("luma.strides[1] must be 1", build_pyramid, np.tile(frame, 2)[:, ::2])
    assert_rejected("out must have shape (20800,), got (100,)", build_pyramid, frame, 100)


def test_compute_region_differences_rejects_wrong_shape():
    message = "pyramids must have shape (6, 20800), got (6, 20799)"
    assert_rejected(message, ext.compute_region_differences, PYRAMIDS[:, :-1].copy())


@pytest.mark.parametrize("kernel", [ext.gather_cubes, PROJECTION], ids=["gather", "project"])
@pytest.mark.parametrize(
    ("region_indices", "first_frame", "message"),
    [
        ([208], 0, "region_indices must be in [0, 207], got 208"),
        ([-1], 0, "region_indices must be in [0, 207], got -1"),
        ([0], 2, "first_frames must be in [0, 1], got 2"),
        ([0, 1], 0, "first_frames must have shape (2,), got (1,)"),
    ],
)
def test_cube_kernels_reject_invalid_indices(kernel, region_indices, first_frame, message):
    indices = make_indices(*region_indices), make_indices(first_frame)
    assert_rejected(message, kernel, PYRAMIDS, *indices)


def test_projection_rejects_wrong_shape():
    matrix, offset = np.ones((100, 499), np.float32), np.zeros(100, np.float32)
    assert_rejected("matrix must have shape (100, 500)", ext.Projection, matrix, offset)


def test_combination_set_rejects_inconsistent_arrays():
    assert_rejected("sum must be 207, got 208", ext.CombinationSet, BASES[1:], COUNTS, 1)
    assert_rejected("bases must have shape", ext.CombinationSet, BASES[:, 1:], COUNTS, 1)
    assert_rejected("features must have shape (1, 100), got (1, 99)", match_zero_features, 99, 0)
    assert_rejected("region_indices must be in [0, 207], got 208", match_zero_features, 100, 208)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[:, :32], "images.shape[1] must be in [40, 640], got 32"),
        (IMAGES[:, :, :48], "images.strides[1] must be 48 bytes, got 64"),
        (np.zeros((2, 40, 656), np.uint8), "images.shape[2] must be in [40, 640], got 656"),
        (np.zeros((2, 40, 56), np.uint8), "multiple of (8, 16) pixels, got (40, 56)"),
    ],
)
def test_estimate_global_motion_rejects_unsupported_layout(images, message):
    assert_rejected(message, ext.estimate_global_motion, images)


@pytest.mark.parametrize(
    ("motion_count", "lags", "message"),
    [
        (2, (1, 1), "global_motions must have shape (3, 5), got (2, 5)"),
        (3, (2, 1), "lags[:, 0] must be in [1, 1], got 2"),
        (3, (1, 2), "lags[:, 1] must be in [1, 1], got 2"),
    ],
)
def test_estimate_flow_rejects_inconsistent_arrays(motion_count, lags, message):
    global_motions = ext.estimate_global_motion(IMAGES)[:motion_count]
    assert_rejected(message, ext.estimate_flow, IMAGES, global_motions, np.int32([lags] * 2))


def test_grid_kernels_reject_wrong_shape():
    maps = np.zeros((1, 200, 200), np.float32)
    assert_rejected("[0, 19200], got 40000", grid.find_peak_component_boxes, maps, 0.5)
    assert_rejected("maps.shape[2] must be in [0, 160], got 200", grid.sum_3x3_blocks, maps)
    flow, scores = np.zeros((2, 3, 4, 3), np.float32), np.zeros((2, 3, 5), np.float32)
    message = "scores must have shape (2, 3, 4), got (2, 3, 5)"
    assert_rejected(message, grid.sum_along_trajectories, flow, scores, slice(0, 2), 1, 1, 0)


@pytest.mark.parametrize(
    ("forced", "expected"), [("", ext.list_supported_isas()[-1]), ("portable", "portable")]
)
def test_active_isa_is_fastest_unless_overridden(forced, expected):
    command = [sys.executable, "-c", "import fastad_ext; print(fastad_ext.get_active_isa())"]
    output = subprocess.check_output(command, env=os.environ | {"FASTAD_SIMD": forced}, text=True)
    assert output.strip() == expected


def test_set_active_isa_rejects_unsupported_isa():
    with pytest.raises(ValueError, match=r"one of portable.* got 'sse9'"):
        ext.set_active_isa("sse9")


@given(st.integers(0, 2**32), st.floats(0.01, 0.6))
def test_find_peak_component_boxes_matches_skimage(seed, density):
    rng = np.random.default_rng(seed)
    anomaly_map = (rng.random((12, 16)) * (rng.random((12, 16)) < density)).astype(np.float32)
    components = regionprops(label(anomaly_map > anomaly_map.max() / 2), anomaly_map)
    best = max(components, key=lambda component: component.image_intensity.sum(), default=None)
    top, left, bottom, right = best.bbox if best else (0, 0, 0, 0)
    assert grid.find_peak_component_boxes(anomaly_map[None], 0.5)[0].tolist() == [
        left,
        top,
        right - left,
        bottom - top,
    ]


@given(st.integers(0, 2**32), st.floats(0.01, 0.6))
def test_label_other_components_matches_skimage(seed, density):
    rng = np.random.default_rng(seed)
    anomaly_map = (rng.random((12, 16)) * (rng.random((12, 16)) < density)).astype(np.float32)
    box_mask, expected = np.zeros((12, 16), bool), np.zeros((12, 16), int)
    box_mask[3:8, 4:6] = True
    for component in regionprops(label(anomaly_map > 0.25), anomaly_map):
        if component.intensity_max > 0.75 and not box_mask[component.slice].any():
            expected[tuple(component.coords.T)] = expected.max() + 1
    labels = grid.label_other_components(anomaly_map[None], np.uint8([[4, 3, 2, 5]]), 0.25, 0.75)
    np.testing.assert_array_equal(labels[0], expected)


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 9))
def test_sum_3x3_blocks_matches_convolution(seed, rows, cols):
    maps = np.random.default_rng(seed).random((2, rows, cols), np.float32)
    expected = convolve(maps, np.ones((1, 3, 3)), mode="constant")
    np.testing.assert_allclose(grid.sum_3x3_blocks(maps), expected, rtol=1e-5)


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_pool_regions_matches_reduceat(ufunc):
    maps = np.random.default_rng(0).random((2, 10, 15), np.float32)
    expected = ufunc.reduceat(ufunc.reduceat(maps, [0, 3, 5, 8], 1), [0, 3, 5, 8, 10, 13], 2)
    pooled = grid.pool_regions(maps, use_maximum=ufunc is np.maximum)
    np.testing.assert_allclose(pooled, expected, rtol=1e-6)
    with pytest.raises(ValueError, match=r"maps\.shape\[1\] % 5"):
        grid.pool_regions(maps[:, :9])


@pytest.mark.parametrize("shape", [(0, 5), (1, 5), (3, 0), (3, 239), (4, 1000)])
def test_count_changed_pixels_matches_numpy(shape):
    images = np.random.default_rng(0).integers(0, 4, shape, np.uint8)
    expected = (images[1:] != images[:-1]).sum(axis=1)
    np.testing.assert_array_equal(grid.count_changed_pixels(images), expected)


def test_sum_along_trajectories_with_more_cells_than_a_batch():
    flow = np.tile(np.float32([1, 0, 1]), (3, 30, 40, 1))
    scores = np.random.default_rng(0).uniform(1, 2, (3, 30, 40)).astype(np.float32)
    expected = scores[1].copy()
    expected[:, 1:] += scores[0, :, :-1]
    expected[:, :-1] += scores[2, :, 1:]
    sums = grid.sum_along_trajectories(flow, scores, slice(1, 2), 1, 1, min_score=0)
    np.testing.assert_array_equal(sums[0], expected)


def test_sum_along_trajectories_excludes_other_cells():
    flow, scores = np.zeros((9, 3, 20, 3), np.float32), np.zeros((9, 3, 20), np.float32)
    for t in range(9):
        flow[t, 1, 2 * t], scores[t, 1, 2 * t], scores[t, 0, 8] = (2, 0, 1), 2**t, 1000
    sums = grid.sum_along_trajectories(
        flow, scores, slice(4, 5), lookback=3, lookahead=1, min_score=0
    )
    assert (np.count_nonzero(sums), sums[0, 1, 8]) == (1, 2 + 4 + 8 + 16 + 32)


def test_sum_along_trajectories_suppresses_oscillation():
    flow = np.ones((9, 3, 3, 3), np.float32)
    flow[..., :2] = 0.1 * (-1.0) ** np.arange(9)[:, None, None, None]
    assert not grid.sum_along_trajectories(
        flow, flow[..., 2].copy(), slice(4, 5), lookback=4, lookahead=4, min_score=0
    ).any()
