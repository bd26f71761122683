"""The gradient-based strategies, and each component of CADE."""

from functools import cache

import pytest
import torch

import cade
from cade.data.bags import BagSampler
from cade.data.domains import split_domains
from cade.models import MODEL_CLASSES
from cade.models.base import compute_binary_cross_entropy
from cade.strategies.discriminators import (
    compute_cosine_diversity_loss,
    compute_printed_diversity_loss,
)
from cade.strategies.icarl import select_by_herding
from cade.strategies.registry import STRATEGIES
from cade.strategies.replay import add_replay_samples
from cade.training import loop
from fastad.utils.progress import ignore_progress
from tests.cade.support.factories import (
    CPU_DEVICE,
    create_bag_sampler,
    create_batch,
    create_random_features,
    create_small_settings,
    create_small_strategy,
    create_video_specs,
    write_dataset,
)


def train_strategy(dataset, **overrides):
    domains = split_domains(dataset, create_small_settings(**overrides))
    settings = loop.resolve_settings(
        create_small_settings(**overrides), dataset, domains[0], CPU_DEVICE
    )
    strategy = loop.create_strategy(settings, loop.compute_bag_shape(settings, dataset), CPU_DEVICE)
    list(loop.train_domains(strategy, domains, ignore_progress))
    return strategy


def flatten_weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.usefixtures("short_epochs")
@pytest.mark.parametrize("method", ["ft", "ewc", "si", "icarl", "cade", "mtl"])
def test_strategy_samples_only_current_domain_for_equal_step_count(
    demo_dataset, monkeypatch, method
):
    sampled_videos, steps, create_bag, train_step = (
        [],
        [],
        BagSampler._create_bag,
        STRATEGIES[method].load_class().train_step,
    )
    monkeypatch.setattr(
        BagSampler,
        "_create_bag",
        lambda self, video: sampled_videos.append(video) or create_bag(self, video),
    )
    monkeypatch.setattr(
        STRATEGIES[method].load_class(),
        "train_step",
        lambda *arguments: steps.append(train_step(*arguments)),
    )
    strategy, domains = (
        create_small_strategy(64, method=method, batch=8),
        split_domains(demo_dataset, create_small_settings()),
    )
    for domain, _ in zip(
        domains, loop.train_domains(strategy, domains, ignore_progress), strict=True
    ):
        allowed_domains = domains if method == "mtl" else [domain]
        assert {video.scene for video in sampled_videos} == {
            allowed_domain.name for allowed_domain in allowed_domains
        }
        assert set(sampled_videos) <= set(demo_dataset.train)
        sampled_videos.clear()
    assert len(steps) == 9


@pytest.mark.slow
@pytest.mark.usefixtures("short_epochs")
@pytest.mark.parametrize("method", ["ewc", "icarl", "cade"])
@pytest.mark.parametrize("base", MODEL_CLASSES)
def test_training_handles_crops_and_single_label_domains(tmp_path, base, method):
    video_specs = [
        ("train", 0, "a"),
        ("train", 1, "b"),
        *create_video_specs("c"),
        ("train", 0, "d"),
    ]
    strategy = train_strategy(
        cade.load(write_dataset(tmp_path, video_specs, (8, 2, 6))), base=base, method=method
    )
    assert strategy.bag_shape.crop_count == (2 if base == "rtfm" else 1)
    assert strategy.eval().score(create_batch().bags.to(strategy.dtype)).isfinite().all()


@pytest.mark.parametrize("method", ["ewc", "si"])
def test_strong_penalty_reduces_drift_of_important_weights(demo_dataset, method):
    drifts = []
    for strength in (1e-9, 1e4):
        strategy = create_small_strategy(64, method=method, strength=strength)
        stages = loop.train_domains(
            strategy, split_domains(demo_dataset, create_small_settings()), ignore_progress
        )
        next(stages)
        initial_weights, importance = flatten_weights(strategy), strategy.importance.clone()
        next(stages)
        drifts.append(importance @ (flatten_weights(strategy) - initial_weights).square())
    assert drifts[1] < drifts[0] / 10


def test_ewc_accumulates_mean_squared_gradient_per_bag(tmp_path):
    bag_sampler = create_bag_sampler(
        cade.load(write_dataset(tmp_path, create_video_specs("a"))).train
    )
    strategy, expected = create_small_strategy(method="ewc").eval(), 0
    for label in (0, 1):
        loss = compute_binary_cross_entropy(
            strategy.network(bag_sampler.get_bags(label, [0])).scores.max(), label
        )
        gradients = torch.autograd.grad(loss, strategy.weights)
        expected += torch.cat([gradient.ravel() for gradient in gradients]).square()
    strategy.end_domain(bag_sampler)
    strategy.end_domain(bag_sampler)
    torch.testing.assert_close(strategy.importance, expected)


def test_si_importance_matches_path_integral():
    strategy = create_small_strategy(method="si")
    initial_weights = flatten_weights(strategy)
    strategy.begin_domain(None)
    strategy.train_step(create_batch())
    strategy.end_domain(None)
    weight_change = flatten_weights(strategy) - initial_weights
    gradient = torch.cat([weight.grad.ravel() for weight in strategy.weights])
    expected = (-gradient * weight_change).clamp(0) / (
        weight_change.square() + strategy.config.damping
    )
    torch.testing.assert_close(strategy.importance, expected)


def test_herding_selects_points_that_approximate_the_mean():
    assert select_by_herding(torch.tensor([[9.0], [0.0], [4.0], [6.0], [2.0]]), 4) == [2, 3, 4, 0]


@pytest.mark.usefixtures("short_epochs")
def test_icarl_divides_exemplars_equally_among_domains_and_labels(demo_dataset):
    strategy = train_strategy(
        demo_dataset, method="icarl", exemplars=12, precision="fp32", scale=1.0
    )
    bags = {(video.scene, video.label): [] for video in demo_dataset.train}
    for video in demo_dataset.train:
        bags[video.scene, video.label].append(
            create_bag_sampler([video]).get_bags(video.label, [0])[0]
        )
    for (_, label), group_bags in bags.items():
        exemplars = strategy.exemplars[strategy.exemplar_labels == label]
        assert sum(torch.equal(exemplar, bag) for exemplar in exemplars for bag in group_bags) == 2


def create_cade_config(**overrides):
    return create_small_settings(**overrides).resolve_defaults().create_strategy_config()


def sample_constant_replay(bag_count, instance_count):
    """Return replay samples that are -1 for the normal label and -2 for the abnormal one."""
    return torch.tensor([-1.0, -2.0])[:, None, None, None].expand(2, bag_count, instance_count, 6)


@pytest.mark.parametrize(
    ("overrides", "shape"),
    [
        ({}, (4, 8)),
        ({"replay_bags": False}, (2, 16)),
        ({"replay_bags": False, "replay": 1 / 3}, (2, 11)),
    ],
)
@pytest.mark.parametrize("abnormal_count", [0, 2])
def test_replay_samples_are_added_to_bags_of_their_label(overrides, shape, abnormal_count):
    batch = create_batch(2, abnormal_count, crop_count=3)
    mixed_batch = add_replay_samples(
        batch, sample_constant_replay, [True, True], create_cade_config(**overrides)
    )
    assert (mixed_batch.normal_count, mixed_batch.bags.shape) == (
        shape[0],
        (2 * shape[0], 3, shape[1], 6),
    )
    instances, is_real = mixed_batch.bags.transpose(1, 2), mixed_batch.real_mask.bool()
    assert torch.equal(instances[is_real], batch.bags.transpose(1, 2).flatten(0, 1))
    expected = (-1 - mixed_batch.labels)[:, None].expand_as(is_real)[~is_real]
    assert (instances[~is_real] == expected[:, None, None]).all()


def test_unseen_label_is_never_replayed():
    mixed_batch = add_replay_samples(
        create_batch(), sample_constant_replay, [True, False], create_cade_config()
    )
    assert (mixed_batch.bags[mixed_batch.normal_count :] >= 0).all()
    assert (
        add_replay_samples(
            create_batch(2, 0), sample_constant_replay, [True, False], create_cade_config()
        ).labels.sum()
        == 0
    )


def test_cosine_diversity_penalizes_agreement_and_printed_diversity_rewards_it():
    same, different = torch.full((3, 1, 3), 0.5), torch.eye(3)[:, None]
    assert compute_cosine_diversity_loss(different) == 0 < compute_cosine_diversity_loss(same)
    assert compute_printed_diversity_loss(same) == 0 < compute_printed_diversity_loss(different)


def test_ensemble_score_is_mean_of_three_distinct_networks():
    strategy, bags = create_small_strategy(method="cade").eval(), create_batch().bags
    scores = torch.stack(
        [network(bags).scores for network in strategy.get_scoring_networks()]
    ).detach()
    assert len(scores.unique(dim=0)) == 3
    torch.testing.assert_close(strategy.score(bags).float(), scores.mean(0))


@pytest.fixture(scope="module")
def compute_scores(demo_dataset):
    @cache
    def train_and_score(**overrides):
        strategy = train_strategy(demo_dataset, precision="fp32", **overrides)
        return strategy.eval().score(torch.from_numpy(create_random_features(2, 1, 8, 64)))

    return train_and_score


@pytest.mark.usefixtures("short_epochs")
@pytest.mark.parametrize(
    "name",
    [
        *("replay", "components", "kl_weight", "gan_weight", "distance_weight", "critic_weight"),
        *("diversity_weight", "shared_code", "multi_discriminator", "ensemble"),
        *("printed_diversity", "all_to_all", "replay_bags", "top_filter", "balance"),
    ],
)
def test_every_cade_setting_changes_scores(compute_scores, name):
    default = getattr(cade.Settings(), name)
    changed = not default if isinstance(default, bool) else type(default)(0)
    assert not torch.equal(compute_scores(**{name: changed}), compute_scores())


@pytest.mark.slow
def test_distance_loss_separates_private_latents(demo_dataset):
    distances = []
    for weight in (0.0, 100.0):
        normal, abnormal = train_strategy(
            demo_dataset, order="yard", epochs=3, distance_weight=weight
        ).generator.private_latent_mean
        distances.append(float((normal - abnormal).mean()))
    assert distances == pytest.approx([0, 1], abs=0.3)


@pytest.mark.usefixtures("short_epochs")
def test_cade_state_size_is_independent_of_domain_count(demo_dataset):
    one_domain_state, three_domain_state = (
        train_strategy(demo_dataset, order=order).state_dict() for order in ("yard", "name")
    )
    assert {key: tensor.shape for key, tensor in one_domain_state.items()} == {
        key: tensor.shape for key, tensor in three_domain_state.items()
    }
