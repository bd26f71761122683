"""CADE (Hashimoto et al., WACV 2026): generative replay with an ensemble of discriminators.

docs/cade/paper.md gives the interpretation of each equation.
"""

from copy import deepcopy
from typing import ClassVar, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.data.bag_shape import BagShape
from cade.data.bags import BagSampler
from cade.models import MODEL_CLASSES
from cade.models.base import BagBatch, MILModel
from cade.rng import TorchRng
from cade.strategies.configs import CadeConfig
from cade.strategies.discriminators import (
    AdversarialHeads,
    compute_cosine_diversity_loss,
    compute_printed_diversity_loss,
)
from cade.strategies.dual_generator import DualGenerator
from cade.strategies.fine_tuning import FineTuning
from cade.strategies.replay import add_replay_samples

_FAKE_COUNT = 16  # reconstructions per label and step, plus as many prior samples
_MIXTURE_FIT_SAMPLE_COUNT = 2048  # instances per label for fitting the mixtures


class Cade(FineTuning):
    """Fine-tuning with replay from a dual generator, and up to three discriminators.

    Attributes:
        networks: All discriminators: D, then D_n and D_a if `config.multi_discriminator` is set.
        auxiliary_networks: D_n and D_a, registered as submodules.
        adversarial_heads: The real/fake classifier of each discriminator.
        generator: The dual generator.
    """

    config: CadeConfig
    stored_names: ClassVar[dict[str, str]] = {
        "auxiliary_networks": "others",
        "adversarial_heads": "critics",
        "generator": "generator",
    }

    def __init__(self, config: CadeConfig, bag_shape: BagShape, rng: TorchRng) -> None:
        super().__init__(config, bag_shape, rng)
        auxiliary_count = 2 if config.multi_discriminator else 0
        auxiliary_networks = [
            MODEL_CLASSES[config.base](bag_shape.feature_dim, rng) for _ in range(auxiliary_count)
        ]
        self.auxiliary_networks = nn.ModuleList(auxiliary_networks)
        self.networks = [self.network, *auxiliary_networks]
        self.adversarial_heads = AdversarialHeads(self.networks, config.all_to_all)
        self.generator = DualGenerator(config, bag_shape.feature_dim, rng)

    @classmethod
    @override
    def get_replay_ratio(cls, config: CadeConfig) -> float:
        return config.replay

    @override
    def get_scoring_networks(self) -> list[MILModel]:
        return self.networks if self.config.ensemble else self.networks[:1]

    @override
    def begin_domain(self, bag_sampler: BagSampler) -> None:
        self._discriminator_parameters = list(
            nn.ModuleList([*self.networks, self.adversarial_heads]).parameters()
        )
        self._generator_parameters = list(self.generator.parameters())
        self.optimizer = self.network.create_optimizer(self._discriminator_parameters)
        self._generator_optimizer = torch.optim.Adam(self._generator_parameters, 1e-3, fused=True)
        self._sample_replay = deepcopy(self.generator).requires_grad_(False).to(self.dtype).sample
        self._is_label_seen = (self.generator.seen_video_counts > 0).tolist()
        # Shape (label, source), where the sources are current and replayed. Each row sums to 2, or
        # to 0 for a label without videos.
        video_counts = torch.stack(
            [
                self.generator.seen_video_counts.new_tensor(bag_sampler.video_counts),
                self.generator.seen_video_counts,
            ],
            1,
        )
        self._source_weights = 2 * F.normalize(
            (video_counts if self.config.balance else video_counts > 0).float(), 1
        )
        self.generator.update_feature_statistics(
            torch.cat([bag for label in (0, 1) for bag in bag_sampler.iter_bags(label, 16)])
        )

    @override
    @torch.no_grad()
    def end_domain(self, bag_sampler: BagSampler) -> None:
        if self.config.components:
            bag_count = _MIXTURE_FIT_SAMPLE_COUNT // self.bag_shape.instance_count + 1
            with self.autocast():
                batch = BagBatch.from_bags(
                    bag_sampler.sample_bags(0, bag_count), bag_sampler.sample_bags(1, bag_count)
                )
                pairs, weights = self._sample_pairs(batch, _MIXTURE_FIT_SAMPLE_COUNT)
            resampled_indices = self.rng.sample_categorical(
                weights + 1e-12, _MIXTURE_FIT_SAMPLE_COUNT
            )
            self.generator.fit_mixtures(
                pairs.take_along_dim(resampled_indices[..., None], 1).float()
            )
        self.generator.seen_video_counts += self.generator.seen_video_counts.new_tensor(
            bag_sampler.video_counts
        )

    @override
    def train_step(self, batch: BagBatch) -> None:
        """Update the discriminators and the generators from one forward pass on `batch`."""
        self.optimizer.zero_grad()
        self._generator_optimizer.zero_grad()
        with self.autocast():
            discriminator_loss, generator_loss = self._compute_losses(batch)
        torch.autograd.backward(
            discriminator_loss, inputs=self._discriminator_parameters, retain_graph=True
        )
        if generator_loss is not None:
            torch.autograd.backward(generator_loss, inputs=self._generator_parameters)
            self._generator_optimizer.step()
        for network in self.networks:
            network.clip_gradient()
        self.optimizer.step()

    def _compute_losses(self, batch: BagBatch) -> tuple[Tensor, Tensor | None]:
        """Return the discriminator loss (equation 7) and generator loss (equation 4, or None)."""
        config, losses, hidden = self.config, [], []
        mixed_batch = add_replay_samples(batch, self._sample_replay, self._is_label_seen, config)
        for network in self.networks:
            output = network(mixed_batch.bags, mixed_batch.normal_count)
            losses.append(network.compute_loss(output, mixed_batch))
            hidden.append(output.hidden)
        discriminator_loss = torch.stack(losses).sum()
        if config.multi_discriminator and config.diversity_weight:
            diversity_loss_fn = (
                compute_printed_diversity_loss
                if config.printed_diversity
                else compute_cosine_diversity_loss
            )
            discriminator_loss = discriminator_loss + config.diversity_weight * diversity_loss_fn(
                torch.stack(hidden).float()
            )
        if not (config.replay or config.gan_weight):  # the generators are unused
            return discriminator_loss, None
        generator_loss, fakes = self.generator(
            *self._sample_pairs(batch, config.pairs), _FAKE_COUNT if config.gan_weight else 0
        )
        if config.gan_weight:
            discriminator_gan_loss, generator_gan_loss = self.adversarial_heads(
                mixed_batch, hidden, fakes
            )
            discriminator_loss = discriminator_loss + config.critic_weight * discriminator_gan_loss
            generator_loss = generator_loss + config.gan_weight * generator_gan_loss
        return discriminator_loss, generator_loss

    def _sample_pairs(self, batch: BagBatch, pair_count: int) -> tuple[Tensor, Tensor]:
        """Sample `pair_count` current pairs, followed by as many replayed ones if any exist.

        Returns:
            Instances of shape (2, pairs, feature_dim), and their weights of shape (2, pairs).
        """
        current_instances = []
        for label, bags in enumerate(batch.bags_by_label):
            if label and len(bags) and self.config.top_filter:
                bags = self._select_top_instances(bags)
            instances = (bags if len(bags) else batch.bags).flatten(0, 2)
            current_instances.append(
                instances[self.rng.sample_integers(len(instances), pair_count)]
            )
        pairs = torch.stack(current_instances)
        if any(self._is_label_seen):
            pairs = torch.cat([pairs, self._sample_replay(pair_count, 1)[:, :, 0]], 1)
        weights = self._source_weights.repeat_interleave(pair_count, 1) / pair_count
        return pairs, weights[:, : pairs.shape[1]]

    def _select_top_instances(self, bags: Tensor) -> Tensor:
        """Return the quarter of each bag that the first discriminator scores highest."""
        scores = self.network.eval()(bags).scores
        self.network.train()
        top_indices = scores.topk((scores.shape[1] + 3) // 4).indices
        return bags.take_along_dim(top_indices[:, None, :, None], 2)
