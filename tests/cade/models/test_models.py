"""The base models, compared with reference implementations of their layers and losses."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from cade import settings
from cade.models import MODEL_CLASSES
from cade.models.base import MILOutput
from cade.models.layers import Dropout, TemporalConv
from cade.rng import TorchRng
from tests.cade.support.factories import (
    CPU_DEVICE,
    create_batch,
    create_random_features,
    create_small_strategy,
)


def test_settings_list_every_model():
    assert tuple(MODEL_CLASSES) == settings.BASE_NAMES


@pytest.mark.parametrize(
    ("base", "feature_dim", "parameter_count"),
    [
        ("sultani", 4096, 4097 * 512 + 513 * 32 + 33),
        ("mist", 1024, 1025 * 512 + 513 * 32 + 33),
        ("rtfm", 2048, 24_718_849),
        ("urdmu", 1024, 6_492_929),
    ],
)
def test_parameter_count_matches_published_model(base, feature_dim, parameter_count):
    assert (
        sum(map(torch.numel, create_small_strategy(feature_dim, base=base).network.parameters()))
        == parameter_count
    )


@pytest.mark.parametrize("dilation", [1, 4])
def test_temporal_conv_matches_conv1d(dilation):
    layer, values = TemporalConv(5, 7, dilation), torch.from_numpy(create_random_features(2, 3, 5))
    kernel = layer.weight.view(7, 3, 5).mT
    expected = F.conv1d(values.mT, kernel, layer.bias, padding=dilation, dilation=dilation).mT
    torch.testing.assert_close(layer(values), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_expected_fraction_and_preserves_mean(dtype):
    dropped = Dropout(0.7, TorchRng(CPU_DEVICE))(torch.ones(20_000, 8, dtype=dtype)).float()
    np.testing.assert_allclose((dropped == 0).float().mean(0), 0.7, atol=0.015)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.02)


def compute_model_loss(base, scores, batch, *intermediates):
    network = create_small_strategy(base=base).network.eval()
    logits = torch.from_numpy(scores).logit()[:, None]
    return float(network.compute_loss(MILOutput(logits, logits, intermediates), batch))


def compute_expected_hinge_loss(bag_scores):
    return np.mean(
        [
            max(0, 1 - abnormal + normal)
            for normal, abnormal in itertools.product(bag_scores[:2], bag_scores[2:])
        ]
    )


def test_sultani_smoothness_loss_ignores_generated_instances():
    scores, batch = create_random_features(4, 8), create_batch()
    batch.real_mask[:, 5:] = 0
    regularization = np.mean([bag.sum() + np.square(np.diff(bag[:5])).sum() for bag in scores[2:]])
    expected = 30 * (compute_expected_hinge_loss(scores.max(1)) + 8e-5 * regularization)
    assert compute_model_loss("sultani", scores, batch) == pytest.approx(expected)


def test_mist_loss_uses_top_7_of_224_instances():
    scores = create_random_features(4, 224)
    expected = (
        compute_expected_hinge_loss(np.sort(scores)[:, -7:].mean(1)) + 0.01 * scores[2:].mean()
    )
    assert compute_model_loss("mist", scores, create_batch(instance_count=224)) == pytest.approx(
        expected
    )


def test_rtfm_loss_uses_top_3_feature_magnitudes():
    scores, temporal = create_random_features(4, 32), create_random_features(4, 32, 6, seed=1)
    top_indices = np.argsort(np.linalg.norm(temporal, axis=2))[:, -3:]
    probabilities = np.take_along_axis(scores, top_indices, 1).mean(1)
    magnitudes = [
        np.linalg.norm(bag[indices].mean(0))
        for bag, indices in zip(temporal, top_indices, strict=True)
    ]
    expected = (
        -np.log([*(1 - probabilities[:2]), *probabilities[2:]]).mean()
        + 1e-4
        * np.mean(
            [
                (100 - abnormal + normal) ** 2
                for normal, abnormal in itertools.product(magnitudes[:2], magnitudes[2:])
            ]
        )
        + 8e-4 * np.square(np.diff(scores[2:])).sum()
        + 8e-3 * np.linalg.norm(scores[2:])
    )
    actual = compute_model_loss(
        "rtfm", scores, create_batch(instance_count=32), torch.from_numpy(temporal)[:, None]
    )
    assert actual == pytest.approx(expected)


def test_single_label_loss_depends_on_max_score():
    scores = create_random_features(2, 8)
    assert compute_model_loss("mist", scores, create_batch(2, 0)) == pytest.approx(
        scores.max(1).mean()
    )
    assert compute_model_loss("mist", scores, create_batch(0, 2)) == pytest.approx(
        1 - scores.max(1).mean()
    )


@pytest.mark.parametrize("base", MODEL_CLASSES)
def test_model_localizes_anomaly_and_trains_every_weight(base):
    strategy, batch = (
        create_small_strategy(16, base=base, method="ft"),
        create_batch(4, 4, feature_dim=16),
    )
    for bag_index, anomaly_index in enumerate([1, 6, 3, 4], 4):
        batch.bags[bag_index, :, anomaly_index, :8] += 3
    batch.bags.div_(4)
    strategy.begin_domain(None)
    for _ in range(25):
        strategy.train_step(batch)
    assert all(weight.grad.any() for weight in strategy.parameters() if weight.ndim > 1)
    scores = strategy.eval().score(batch.bags)
    assert scores[4:].amax(1).min() > scores[:4].max()
    assert (scores[4:].argmax(1) - torch.tensor([1, 6, 3, 4])).abs().max() <= 1


@pytest.mark.parametrize("base", MODEL_CLASSES)
def test_score_is_independent_of_other_bags(base):
    strategy, bags = create_small_strategy(base=base).eval(), create_batch(crop_count=3).bags
    crop_scores = [strategy.score(bags[1:2, crop, None]) for crop in range(3)]
    expected = torch.stack(crop_scores).mean(0)
    torch.testing.assert_close(strategy.score(bags)[1:2], expected, atol=1e-5, rtol=0)
