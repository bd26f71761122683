"""Every kernel on arbitrary sizes and strides. `make sanitize` detects out-of-bounds accesses.

A strided view must give the same result as its contiguous copy.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad_ext as ext
from fastad.methods.cues.presence import list_feature_fields
from fastad_ext import grid

pytestmark = pytest.mark.usefixtures("each_isa")
seeds, sides = st.integers(0, 2**32), st.integers(1, 70) | st.integers(1, 700)
EXTREME_FLOATS = np.float32([0, 1, -1, 0.3, 1e-40, 3e38, -3e38])


def make_pixels(rng, *shape):
    """Return uniform noise, or extreme values that provoke integer overflow."""
    value_sets = [range(256), (0, 255), (255,), (0, 1)]
    return rng.choice(value_sets[rng.integers(4)], shape).astype(np.uint8)


def make_strided_view(rng, array):
    """Return a copy with a padded or negative first stride, and no slack at either end."""
    row_count, row_bytes = len(array), array[0].nbytes
    stride = row_bytes + int(rng.integers(0, 9)) * array.itemsize
    memory = rng.integers(0, 256, stride * (row_count - 1) + row_bytes, np.uint8)
    view = np.ndarray(array.shape, array.dtype, memory, 0, (stride, *array.strides[1:]))
    view = view[::-1] if rng.integers(2) else view
    view[...] = array
    return view


def assert_arrays_equal(actual_arrays, expected_arrays):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)


@given(
    seeds,
    st.tuples(sides, sides) | st.permutations([3, ext.MAX_FRAME_SIDE]),
    st.integers(0, 3),
    st.booleans(),
)
def test_build_pyramid_is_stride_invariant(seed, shape, quarter_turns, is_limited_range):
    luma = make_pixels(rng := np.random.default_rng(seed), *shape)
    builder, pyramids = ext.PyramidBuilder(*shape, quarter_turns), []
    for view in (luma, make_strided_view(rng, luma)):
        builder.build(view, is_limited_range, out := np.empty(ext.PYRAMID_BYTES, np.uint8))
        pyramids.append(out)
    np.testing.assert_array_equal(*pyramids)


@given(seeds, st.integers(5, 8), st.integers(0, 40), st.integers(1, 99), st.booleans())
def test_cube_kernels_accept_extreme_inputs(
    seed, frame_count, cube_count, sparsity, use_extreme_floats
):
    rng = np.random.default_rng(seed)

    def make_weights(*shape):
        return (
            rng.choice(EXTREME_FLOATS, shape)
            if use_extreme_floats
            else rng.normal(size=shape).astype("f4")
        )

    pyramids = make_pixels(rng, frame_count, ext.PYRAMID_BYTES)
    region_indices = np.sort(rng.choice([0, 3, 4, 15, 16, 100, 207], cube_count)).astype(np.int32)
    first_frames = rng.choice([0, frame_count - 5], cube_count).astype(np.int32)
    counts = np.bincount(rng.choice([0, 4, 207], 5), minlength=208).astype(np.int32)
    projection = ext.Projection(make_weights(100, 500), make_weights(100))
    combinations = ext.CombinationSet(make_weights(5, 100, sparsity), counts, 60)
    match_indices, _ = combinations.match_combinations(
        features := projection(pyramids, region_indices, first_frames), region_indices
    )
    assert ((match_indices >= -1) & (match_indices < counts[region_indices])).all()
    assert_arrays_equal(features[-1:], projection(pyramids, region_indices[-1:], first_frames[-1:]))
    assert ext.gather_cubes(pyramids, region_indices, first_frames).max(initial=0) <= pyramids.max()
    assert_arrays_equal(
        ext.compute_region_differences(pyramids)[::-1],
        ext.compute_region_differences(pyramids[::-1].copy()),
    )


@given(seeds, st.integers(5, 24), st.integers(3, 12), st.integers(1, 4), st.integers(0, 12))
def test_motion_kernels_are_stride_invariant(seed, rows, cols, lag, speed):
    rng, shape = np.random.default_rng(seed), (8 * rows, 16 * cols)
    background = np.kron(make_pixels(rng, *shape), np.ones((4, 4), np.uint8))[
        : shape[0], : shape[1]
    ]
    velocity = rng.integers(-speed, speed + 1, 2)
    images = np.array([np.roll(background, t * velocity, (0, 1)) for t in range(2 * lag + 2)])
    images[..., : rng.integers(shape[1])] = background[:, :1]
    view, lags = make_strided_view(rng, images), np.int32([(lag, 1), (lag, lag)])
    flow_buffer = np.full((2, shape[0] // 4, shape[1] // 4, 3), np.nan, np.float32)
    assert_arrays_equal(
        global_motions := ext.estimate_global_motion(images), ext.estimate_global_motion(view)
    )
    assert_arrays_equal(
        ext.estimate_flow(images, global_motions, lags),
        ext.estimate_flow(view, global_motions, lags, make_strided_view(rng, flow_buffer)),
    )


@given(seeds, st.integers(3, 12), st.integers(3, 40), st.integers(3, 160))
def test_grid_kernels_are_stride_invariant(seed, frame_count, rows, cols):
    rng, shape = np.random.default_rng(seed), (frame_count, rows, cols)
    levels, maps = make_pixels(rng, *shape), rng.choice(EXTREME_FLOATS, shape)
    flow = rng.choice([*EXTREME_FLOATS, np.nan, np.inf], (*shape, 3)).astype(np.float32)
    frame_range = slice(*sorted(rng.choice(frame_count + 1, 2, replace=False).tolist()))
    assert_arrays_equal(
        grid.compute_edge_descriptors(levels),
        grid.compute_edge_descriptors(make_strided_view(rng, levels)),
    )
    assert_arrays_equal(
        grid.sum_3x3_blocks(maps), grid.sum_3x3_blocks(maps, make_strided_view(rng, maps))
    )
    assert_arrays_equal(
        grid.sum_along_trajectories(flow, maps, frame_range, frame_count, frame_count, 0),
        grid.sum_along_trajectories(
            make_strided_view(rng, flow),
            make_strided_view(rng, maps),
            frame_range,
            frame_count,
            frame_count,
            0,
        ),
    )
    boxes = grid.find_peak_component_boxes(maps, 0.5)
    assert (boxes[:, :2] + boxes[:, 2:] <= (cols, rows)).all()
    assert grid.label_other_components(maps, boxes, 0.25, 0.5).max(initial=0) <= rows * cols
    layout = [
        ("illumination_offset", "i2"),
        ("background_difference", "i1", shape[1:]),
        ("motion_mask", "?", shape[1:]),
    ]
    features = np.zeros(frame_count, np.dtype(layout, align=True))
    step_levels = levels[np.arange(frame_count) // (frame_count // 2 + 1)]
    features["background_difference"], features["illumination_offset"] = grid.subtract_background(
        step_levels, levels[:1], np.zeros(frame_count, np.int64), np.arange(256, dtype=np.uint8)
    )
    is_valid = rng.random(frame_count) < 0.9
    assert (
        0
        <= grid.detect_stationary_objects(features, is_valid, frame_range, 1, frame_count, 1).max()
        <= 1
    )


@given(seeds, st.integers(1, 4), st.integers(1, 40), st.integers(1, 160))
def test_classify_motion_is_per_frame_and_bounded(seed, frame_count, rows, cols):
    rng, shape = np.random.default_rng(seed), (frame_count, rows, cols)
    features = np.zeros(frame_count, np.dtype(list_feature_fields(shape[1:]), align=True))
    features["background_difference"] = make_pixels(rng, *shape).view(np.int8)
    features["flow"], features["motion_mask"] = rng.random((*shape, 3)), rng.random(shape) < 0.7
    last = features[-1:].copy()
    grid.classify_motion(features)
    grid.classify_motion(last)
    assert all(np.array_equal(features[name][-1:], last[name]) for name in last.dtype.names)
    assert (
        features["object_weight"] <= grid.sum_3x3_blocks(features["flow"][..., 2].copy()) + 1e-4
    ).all()
    assert not (features["solid_mask"] & ~features["motion_mask"]).any()
    assert 0 <= features["clutter"].min() <= features["clutter"].max() <= 1
