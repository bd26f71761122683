"""The paper's method, from training to the indicator V, against the reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.ndimage import gaussian_filter

import fastad
from fastad.core.config import FitConfig
from fastad.methods.sparse_combination.approximate_fit import (
    _limit_cubes_per_region,
    cross_fit_approximately,
)
from fastad.methods.sparse_combination.combinations import (
    compute_reconstruction_errors,
    fit_basis,
    train_combinations,
)
from fastad.methods.sparse_combination.method import SparseCombinationMethod
from fastad.methods.sparse_combination.model import CombinationModel
from fastad.methods.sparse_combination.pca import fit_approximate_projection, fit_projection
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.sources.array import wrap_luma_array
from tests.support import reference
from tests.support.subspaces import assert_bases_cover_features, generate_clustered_features


def build_pyramids(frames):
    builder = TiledPyramidBuilder()
    return np.array([builder(wrap_luma_array(frame)).pixels for frame in frames])


@pytest.mark.usefixtures("each_isa")
def test_v_matches_the_reference(paper_model, incident_frames):
    frames, combination_model = incident_frames[58:78], paper_model.method.combination_model
    components = combination_model.projection.matrix @ np.linalg.pinv(reference.GRADIENT_MATRIX)
    mean = -components.T @ combination_model.projection.offset
    bases_by_region = np.split(
        combination_model.combinations.bases, combination_model.combinations.counts.cumsum()[:-1]
    )
    cubes = reference.extract_cubes(build_pyramids(frames))
    expected = reference.compute_anomaly_indicator(
        cubes, components, mean, bases_by_region, combination_model.combinations.bound
    )
    assert expected.min() > 0
    np.testing.assert_allclose(components @ components.T, np.eye(100), atol=1e-4)
    np.testing.assert_array_equal(fastad.detect(frames, paper_model).v, np.pad(expected, 2, "edge"))


def test_scores_are_centered_one_second_average_of_v(paper_model, incident_frames):
    result = fastad.detect(incident_frames, paper_model)
    expected = np.convolve(result.v, np.ones(11) / 11, "same")
    np.testing.assert_allclose(result.scores[7:-7], expected[7:-7], atol=1e-5)
    assert [event.reason for event in result.events] == ["motion where there is usually none"]


def test_cue_method_computes_same_v(model, incident_frames):
    sparse_model = fastad.Model(
        SparseCombinationMethod(model.method.views[0].normality_model.tile_models[0]),
        1,
        0.1,
        model.frame_size,
        0,
    )
    expected = fastad.detect(incident_frames, sparse_model).v[3:-3]
    assert expected.any()
    np.testing.assert_array_equal(fastad.detect(incident_frames, model).v[3:-3], expected)


def test_fused_projection_equals_pca_of_gradients():
    noise = np.random.default_rng(0).normal(128, 300, (700, 5, 10, 10))
    cubes = gaussian_filter(noise, (0, 0.8, 1, 1.2)).clip(0, 255).round()
    matrix, offset = reference.fuse_gradient_and_pca(
        *reference.fit_pca(reference.compute_gradients(cubes))
    )
    projection = fit_projection(cubes.reshape(-1, 500).astype(np.int16))
    signs = np.sign(np.vecdot(projection.matrix, matrix))
    np.testing.assert_allclose(projection.matrix * signs[:, None], matrix, atol=1e-3)
    np.testing.assert_allclose(projection.offset * signs, offset, atol=0.05)


@pytest.mark.parametrize("cube_count", [30, 700])
def test_approximate_projection_explains_almost_as_much_variance(cube_count):
    noise = np.random.default_rng(0).normal(128, 300, (cube_count, 5, 10, 10))
    cubes = gaussian_filter(noise, (0, 0.8, 1, 1.2)).clip(0, 255).astype(np.int16).reshape(-1, 500)
    exact, approximate = (
        cubes @ projection.matrix.T + projection.offset
        for projection in (fit_projection(cubes), fit_approximate_projection(cubes))
    )
    assert 0.98 < np.square(approximate).sum() / np.square(exact).sum() < 1.0001


@pytest.mark.parametrize("is_all_normal", [False, True])
def test_approximate_fit_learns_motion_of_one_fold_only_from_normal_footage(is_all_normal):
    frames = np.full((3, 60, 120, 160), 80, np.uint8)
    flicker = np.arange(60)[:, None, None] % 2 * np.tile(np.uint8([0, 0, 200, 200]), 5)
    frames[:, :, 20:40, 20:40] = frames[1, :, 80:100, 100:120] = flicker
    clips = list(map(build_pyramids, frames))
    model, fold_models = cross_fit_approximately(clips, [0, 1, 2], is_all_normal, FitConfig())
    assert [fit.score_cubes(clips[1]).v.any() for fit in fold_models] == [False, True, False]
    assert model.score_cubes(clips[1]).v.any() != is_all_normal
    assert not model.score_cubes(clips[0]).v.any()


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 60))
def test_cubes_of_a_region_are_limited_to_evenly_spaced_ones(seed, clip_count, max_count):
    is_moving = np.random.default_rng(seed).random((clip_count, 3, 20)) < [[0.1], [0.9], [0.5]]
    limited = _limit_cubes_per_region([np.nonzero(mask) for mask in is_moving], max_count)
    is_kept = np.zeros_like(is_moving)
    for mask, cubes in zip(is_kept, limited, strict=True):
        mask[cubes] = True
    for region in range(3):
        flags = is_kept[:, region][is_moving[:, region]]
        assert flags.sum() == min(len(flags), max_count)
        assert (np.diff(np.flatnonzero(flags)) < len(flags) / max_count + 1).all()


@pytest.mark.parametrize("member_count", [60, 300], ids=["fewer than 100", "more than 100"])
def test_gradient_descent_converges_to_eigenvector_basis(member_count):
    rng = np.random.default_rng(0)
    members = generate_clustered_features(rng, 1, member_count, 5)
    initial_basis = rng.normal(size=(100, 5))
    descent_basis = reference.run_gradient_descent(members, initial_basis, 2000)
    basis = fit_basis(members, 5)
    assert subspace_angles(initial_basis, basis).max() > 1
    assert subspace_angles(descent_basis, basis).max() < 1e-3
    np.testing.assert_allclose(
        compute_reconstruction_errors(members, basis),
        reference.compute_reconstruction_errors(members, descent_basis),
        atol=0.01,
    )


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(2, 8), st.floats(10, 60))
def test_each_basis_is_orthonormal_and_covers_minimum_member_count(
    seed, cluster_count, sparsity, bound
):
    features = generate_clustered_features(np.random.default_rng(seed), cluster_count, 40, sparsity)
    bases = train_combinations(features, sparsity, bound)
    assert_bases_cover_features(bases, features, sparsity, bound)


def test_smaller_error_bound_gives_more_combinations():
    features = generate_clustered_features(np.random.default_rng(0), 6, 30, 3)
    loose_count, tight_count = (len(train_combinations(features, 6, bound)) for bound in (90, 10))
    assert 1 <= loose_count < tight_count


def test_outlier_features_remain_uncovered():
    rng = np.random.default_rng(0)
    outliers = generate_clustered_features(rng, 1, 6, 50)
    (basis,) = train_combinations(
        np.concatenate([generate_clustered_features(rng, 1, 200, 5), outliers]), 5, 30
    )
    assert compute_reconstruction_errors(outliers, basis).min() > 30


def test_untrained_region_flags_motion_and_ignores_flicker():
    static_frames = np.full((30, 120, 160), 80, np.uint8)
    combination_model = CombinationModel.fit([build_pyramids(static_frames)], FitConfig())
    flicker, motion = static_frames.copy(), static_frames.copy()
    flicker[15, 40:60, 40:60] = 255
    for t in range(30):
        motion[t, 40:60, 2 * t : 2 * t + 20] = 255
    assert not combination_model.combinations.counts.any()
    assert not combination_model.score_cubes(build_pyramids(flicker)).v.any()
    assert combination_model.score_cubes(build_pyramids(motion)).v.all()


def test_describe_reports_checking_ratio_and_combination_counts(normal_frames):
    combination_model = CombinationModel.fit(
        [pyramids := build_pyramids(normal_frames[:150])], FitConfig(bound=20, size=3)
    )
    bases_by_region = np.split(
        combination_model.combinations.bases, combination_model.combinations.counts.cumsum()[:-1]
    )
    first_frames, regions = np.nonzero(
        reference.compute_temporal_change(reference.extract_cubes(pyramids)).sum(axis=-1) > 400
    )
    features = combination_model.projection(
        pyramids, regions.astype(np.int32), first_frames.astype(np.int32)
    )
    tried_counts = [
        reference.find_first_fitting_combination(x, bases_by_region[r], 20) + 1
        or len(bases_by_region[r])
        for x, r in zip(features, regions, strict=True)
    ]
    description = SparseCombinationMethod(combination_model).describe(0)
    counts = [len(bases) for bases in bases_by_region if len(bases)]
    assert description["checking_ratio"] == pytest.approx(
        sum(tried_counts) / sum(len(bases_by_region[r]) for r in regions), abs=1e-3
    )
    assert 0 < description["checking_ratio"] < 1
    assert (description["k_mean"], description["k_variance"]) == pytest.approx(
        (np.mean(counts), np.var(counts))
    )


@pytest.mark.parametrize("options", [{"bound": 0}, {"bound": np.nan}, {"size": 100}, {"size": 2.5}])
def test_fit_rejects_invalid_options_before_reading(options):
    with pytest.raises(ValueError, match="must be"):
        fastad.fit("missing.mp4", **options)
