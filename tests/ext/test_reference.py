"""The sparse-combination kernels on every ISA, against the NumPy reference."""

from functools import partial

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fastad_ext
from tests.ext.runners import KernelInputs, run_driver, run_native
from tests.support import reference
from tests.support.reference import PIXEL_GENERATORS

COMPONENTS = np.linalg.qr(np.random.default_rng(0).normal(size=(1500, 100)))[0].T
MEAN = np.random.default_rng(1).normal(size=1500)
PROJECTION = fastad_ext.Projection(*reference.fuse_gradient_and_pca(COMPONENTS, MEAN))


@pytest.fixture(scope="module")
def run_kernels(isa, driver):
    return partial(run_driver, driver, isa) if driver else partial(run_native, isa)


@given(
    seed=st.integers(0, 2**32),
    rows=st.integers(1, 500),
    cols=st.integers(1, 1400),
    padding=st.integers(0, 70),
    is_limited_range=st.booleans(),
    fill=st.sampled_from(sorted(PIXEL_GENERATORS)),
    cube_count=st.integers(1, 40),
    sparsity=st.integers(1, 40),
)
@example(
    seed=0,
    rows=1080,
    cols=1920,
    padding=64,
    is_limited_range=True,
    fill="random",
    cube_count=208,
    sparsity=16,
)
@example(
    seed=0,
    rows=2160,
    cols=3840,
    padding=0,
    is_limited_range=False,
    fill="white",
    cube_count=12,
    sparsity=17,
)
def test_kernels_match_reference(
    run_kernels, seed, rows, cols, padding, is_limited_range, fill, cube_count, sparsity
):
    rng = np.random.default_rng(seed)
    padded_frame = rng.integers(0, 256, (rows, cols + padding), np.uint8)
    padded_frame[:, :cols] = PIXEL_GENERATORS[fill](rng, (rows, cols))
    pyramids = PIXEL_GENERATORS[fill](rng, (7, fastad_ext.PYRAMID_BYTES)).astype(np.uint8)
    region_indices = rng.permutation(208)[:cube_count].astype(np.int32)
    first_frames = rng.integers(0, 3, cube_count, np.int32)
    counts = np.zeros(208, np.int32)
    counts[region_indices] = rng.integers(0, 4, cube_count)
    # Non-orthogonal bases for the reference. A random basis meets `bound` about half the time.
    skewed = rng.normal(size=(counts.sum(), 100, sparsity))
    bases, bound = np.linalg.qr(skewed)[0].astype(np.float32), 100.0 - sparsity
    combinations = fastad_ext.CombinationSet(bases, counts, bound)
    inputs = KernelInputs(
        padded_frame,
        cols,
        is_limited_range,
        pyramids,
        region_indices,
        first_frames,
        PROJECTION,
        combinations,
    )

    out = run_kernels(inputs)

    difference = (
        out.fine - reference.build_pyramid(padded_frame[:, :cols], is_limited_range)[-120 * 160 :]
    )
    assert np.abs(difference).max() < 3  # row weights have 8 bits
    assert np.abs(difference).mean() < 0.55
    all_cubes = reference.extract_cubes(pyramids)
    np.testing.assert_array_equal(
        out.differences, reference.compute_temporal_change(all_cubes)[0, :, 0]
    )
    selected_cubes = all_cubes[first_frames, region_indices]
    np.testing.assert_array_equal(out.pixels, selected_cubes.reshape(cube_count, 500))
    expected = reference.compute_features(
        reference.compute_gradients(selected_cubes), COMPONENTS, MEAN
    )
    # Quantization error peaks on bright, uniform cubes, which the method skips as static.
    np.testing.assert_allclose(out.features, expected, atol=0.03 if fill == "white" else 1e-3)
    region_bases = np.split(skewed, counts.cumsum()[:-1])
    expected_matches = [
        reference.find_first_fitting_combination(x, region_bases[r], bound)
        for x, r in zip(out.features, region_indices, strict=True)
    ]
    np.testing.assert_array_equal(out.match_indices, expected_matches)
    raw = (reference.compute_gradients(selected_cubes) - MEAN) @ COMPONENTS.T
    np.testing.assert_allclose(out.feature_std, raw.std(axis=1), rtol=0.01)
    for x, r, match_index, min_error in zip(
        out.features, region_indices, expected_matches, out.min_errors, strict=True
    ):
        tested_errors = [
            reference.compute_reconstruction_errors(x[None], basis)[0]
            for basis in region_bases[r][: match_index + 1 or None]
        ]
        assert min_error == pytest.approx(min([x @ x, *tested_errors]), abs=0.01)
    for actual, portable in zip(out, run_native("portable", inputs), strict=True):
        np.testing.assert_array_equal(actual, portable)


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("flip", [1, -1], ids=["top down", "bottom up"])
def test_build_pyramid_rotates_to_upright(quarter_turns, flip):
    frame = np.random.default_rng(0).integers(0, 256, (23, 31), np.uint8).repeat(9, 0).repeat(7, 1)
    frame, pyramid = frame[::flip], np.empty(fastad_ext.PYRAMID_BYTES, np.uint8)
    fastad_ext.PyramidBuilder(*frame.shape, quarter_turns).build(frame, False, pyramid)
    np.testing.assert_allclose(
        pyramid, reference.build_pyramid(np.rot90(frame, quarter_turns)), atol=1.1
    )


@pytest.mark.usefixtures("each_isa")
def test_projection_does_not_overflow_int32():
    signs = np.random.default_rng(0).choice([-1, 1, 1, 1], (100, 500))
    signs[0], signs[1] = 1, -1
    projection = fastad_ext.Projection(signs.astype(np.float32), np.zeros(100, np.float32))
    white, zero = np.full((5, fastad_ext.PYRAMID_BYTES), 255, np.uint8), np.zeros(1, np.int32)
    sums = signs.sum(axis=1)
    expected = (sums - sums.mean()) / sums.std()
    np.testing.assert_allclose(projection(white, zero, zero)[0], expected, atol=1e-3)
