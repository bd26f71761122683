"""The ridge strategy and its linear discriminant."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge

import cade
from cade.data.bag_shape import BagShape
from cade.strategies import ridge
from cade.strategies.linear_discriminant import LinearDiscriminant
from cade.training import loop, scoring
from cade.training.scoring import score_arrays
from tests.cade.support.factories import CPU_DEVICE, create_random_features, requires_real_features
from tests.support.media import DATA_DIRECTORY

video_spec_lists = st.lists(
    st.tuples(st.integers(1, 40), st.integers(0, 1)), min_size=1, max_size=6
)


def fit_ridge(*batches, feature_dim=5):
    """Return a ridge strategy fitted to `batches` of (feature arrays, label)."""
    strategy = loop.create_strategy(
        cade.Settings(scale=1.0).resolve_defaults(), BagShape(1, 0, feature_dim), CPU_DEVICE
    )
    for arrays, label in batches:
        strategy.partial_fit(arrays, label)
    return strategy


def score_array(strategy, array):
    return score_arrays(strategy, [array])[0]


def test_discriminant_matches_ridge_regression_and_mahalanobis_distance():
    normal, abnormal, test_features = (
        create_random_features(30, 5) + 50,
        create_random_features(30, 5, seed=1) + 50.2,
        create_random_features(9, 5, seed=2) + 50,
    )
    model = LinearDiscriminant(5, 0.3)
    for label, features in enumerate([normal, abnormal]):
        model.partial_fit(torch.tensor(features), torch.ones(30), label)
    predictions, novelty = (
        model.predict(torch.tensor(test_features)),
        model.compute_novelty(torch.tensor(test_features)),
    )
    covariance = (np.cov(normal.T, bias=True) + np.cov(abnormal.T, bias=True)) / 2
    reference_model = Ridge(60 * 0.3 * covariance.trace() / 5)
    reference_model.fit(
        np.concatenate([normal, abnormal]).astype(float), np.repeat([-0.5, 0.5], 30)
    )
    assert predictions.numpy() == pytest.approx(reference_model.predict(test_features), abs=1e-4)
    inverse = np.linalg.inv(covariance + 3 * covariance.trace() / 5 * np.eye(5))
    distances = cdist(test_features, normal.mean(0)[None], "mahalanobis", VI=inverse)[:, 0]
    assert novelty.exp().numpy() == pytest.approx(
        distances**2 / (inverse @ covariance).trace(), 1e-2
    )


@given(video_spec_lists, st.randoms())
def test_any_training_order_matches_joint_training(video_specs, random):
    batches = [
        ([create_random_features(row_count, 1, 5, seed=seed)], label)
        for seed, (row_count, label) in enumerate(video_specs)
    ]
    batches += [([create_random_features(9, 1, 5, seed=99)], 0)]
    joint_batches = [
        ([features for (features,), label in batches if label == target_label], target_label)
        for target_label in (0, 1)
    ]
    random.shuffle(batches)
    test_features = create_random_features(20, 1, 5, seed=100)
    assert score_array(fit_ridge(*batches), test_features) == pytest.approx(
        score_array(fit_ridge(*joint_batches), test_features), abs=1e-4
    )


@given(
    video_spec_lists, st.sampled_from([0, 1e-6, 1]), st.sampled_from([0, 1, 1e6]), st.integers(1, 9)
)
def test_scores_are_in_unit_interval_for_degenerate_data(
    video_specs, scale, class_offset, test_row_count
):
    batches = [
        ([scale * create_random_features(row_count, 1, 5) + class_offset * label], label)
        for row_count, label in video_specs
    ]
    scores = score_array(fit_ridge(*batches), create_random_features(test_row_count, 1, 5))
    assert scores.shape == (test_row_count,)
    assert ((scores >= 0) & (scores <= 1)).all()


def test_scores_are_invariant_to_windowing_and_crop_averaging(monkeypatch):
    arrays = [create_random_features(150, 3, 5, seed=seed) for seed in range(3)]
    means = [array.mean(1, keepdims=True) for array in arrays]
    expected = score_array(fit_ridge(([means[0]], 0), ([means[1]], 1)), means[2])
    monkeypatch.setattr(ridge, "_BATCH_ROWS", 16)
    monkeypatch.setattr(scoring, "MAX_WINDOW_SNIPPETS", 48)
    actual = score_array(fit_ridge(([arrays[0]], 0), ([arrays[1]], 1)), arrays[2])
    assert actual == pytest.approx(expected, abs=1e-5)


def test_score_is_independent_of_position_and_distant_context():
    strategy = fit_ridge(
        ([create_random_features(40, 1, 5)], 0), ([create_random_features(40, 1, 5, seed=1)], 1)
    )
    middle, radius = create_random_features(70, 1, 5, seed=2), ridge.Ridge.context_radius
    padded = np.concatenate(
        [9 * create_random_features(200, 1, 5), middle, -create_random_features(30, 1, 5)]
    )
    expected = score_array(strategy, middle)[radius:-radius]
    assert score_array(strategy, padded)[200:270][radius:-radius] == pytest.approx(
        expected, abs=1e-6
    )


def test_state_has_fixed_size_and_contains_no_training_row():
    arrays = [create_random_features(20, 1, 5, seed=seed) for seed in range(40)]
    small_state, large_state = (
        fit_ridge((arrays[:video_count], 0), (arrays[-video_count:], 1)).state_dict()
        for video_count in (2, 20)
    )
    assert [tensor.shape for tensor in small_state.values()] == [
        tensor.shape for tensor in large_state.values()
    ]
    state_rows = np.concatenate(
        [tensor.reshape(-1, 5) for tensor in small_state.values() if tensor.numel() > 2]
    )
    assert cdist(state_rows, np.concatenate(arrays)[:, 0]).min() > 0.05


def test_ridge_rejects_excessive_feature_dim():
    with pytest.raises(cade.RunError, match="up to 4096 features, got 4097; use --method cade"):
        fit_ridge(feature_dim=4097)


@pytest.mark.parametrize(
    ("values", "title"),
    [({}, "ridge"), ({"base": "rtfm"}, "rtfm with cade"), ({"method": "ft"}, "mist with ft")],
)
def test_default_method_and_base_depend_on_each_other(values, title):
    assert cade.Settings(**values).title == title


@requires_real_features
@pytest.mark.usefixtures("_disable_plots")
@pytest.mark.parametrize(
    ("name", "min_auc", "min_abnormal_auc"),
    [("shanghaitech", 0.892, 0.58), ("ucf-crime", 0.812, 0.65)],
)
@pytest.mark.slow
def test_ridge_meets_auc_targets_on_real_features(tmp_path, name, min_auc, min_abnormal_auc):
    metrics = cade.run(DATA_DIRECTORY / name, tmp_path, cade.Settings(clusters=1))
    assert metrics["auc"] > min_auc
    assert metrics["auc_abnormal"] > min_abnormal_auc
