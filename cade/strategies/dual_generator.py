"""CADE's dual generator: one variational autoencoder (VAE) per label.

The leading axis of a tensor is the label (normal, abnormal), so that one batched matrix product
evaluates both VAEs.
"""

from itertools import pairwise
from typing import ClassVar, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.models.base import compute_kl_divergence
from cade.rng import TorchRng
from cade.strategies.configs import CadeConfig
from cade.strategies.gaussian_mixture import GaussianMixture

_LATENT_DIM = 64
_CROSS_RECONSTRUCTION_WEIGHT = 0.1
_LATENT_MEAN_MOMENTUM = 0.1


class PairedLinear(nn.Module):
    """Two independent linear layers, from (2, n, `in_features`) to (2, n, `out_features`).

    `rng` initializes the weights.
    """

    stored_names: ClassVar[dict[str, str]] = {"weight": "weight", "bias": "bias"}

    def __init__(self, in_features: int, out_features: int, rng: TorchRng) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            rng.sample_normal((2, in_features, out_features)) / (3 * in_features) ** 0.5
        )
        self.bias = nn.Parameter(torch.zeros(2, 1, out_features))

    @override
    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, values, self.weight)


def _create_paired_mlp(rng: TorchRng, *layer_dims: int) -> nn.Sequential:
    layers = [(PairedLinear(*pair, rng), nn.ReLU()) for pair in pairwise(layer_dims)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


class DualGenerator(nn.Module):
    """Two VAEs whose latents have a label-specific private part and a shared part.

    Args:
        config: CADE's settings.
        feature_dim: Length of a feature vector.
        rng: Generator for weight initialization and sampling.

    Attributes:
        private_latent_mean: Moving average of the private latents, which the distance loss shifts
            away from the prior. Shape (2, 1, private_latent_dim).
        feature_mean: Mean feature vector of the first domain, of shape (feature_dim,).
        feature_scale: Root mean square of the first domain's features. Inputs are divided by it,
            since small features cause posterior collapse.
        feature_min: Lower bound of generated features: 0, or -inf once a real one was negative.
        seen_video_counts: Videos per label in earlier domains, int64 of shape (2,).
    """

    private_latent_mean: Tensor
    feature_mean: Tensor
    feature_scale: Tensor
    feature_min: Tensor
    seen_video_counts: Tensor
    stored_names: ClassVar[dict[str, str]] = {
        "encoder": "encoder",
        "decoder": "decoder",
        "priors": "priors",
        "private_latent_mean": "centre",
        "feature_mean": "offset",
        "feature_scale": "scale",
        "feature_min": "floor",
        "seen_video_counts": "seen",
    }

    def __init__(self, config: CadeConfig, feature_dim: int, rng: TorchRng) -> None:
        super().__init__()
        self.config, self.rng = config, rng
        self.private_latent_dim = _LATENT_DIM // 2 if config.shared_code else _LATENT_DIM
        self.encoder = _create_paired_mlp(rng, feature_dim, 512, 256, 2 * _LATENT_DIM)
        self.decoder = _create_paired_mlp(rng, _LATENT_DIM, 256, 512, feature_dim)
        component_count = config.components
        self.mixtures = [
            GaussianMixture(component_count, _LATENT_DIM, rng) for _ in range(2) if component_count
        ]
        self.priors = nn.ModuleList(self.mixtures)
        self.private_latent_mean = nn.Buffer(torch.zeros(2, 1, self.private_latent_dim))
        self.feature_mean = nn.Buffer(torch.zeros(feature_dim))
        self.feature_scale = nn.Buffer(torch.ones(()))
        self.feature_min = nn.Buffer(torch.zeros(()))
        self.seen_video_counts = nn.Buffer(torch.zeros(2, dtype=torch.int64))

    def update_feature_statistics(self, features: Tensor) -> None:
        """Update the normalization buffers from a new domain's `features` (..., feature_dim)."""
        if not self.seen_video_counts.any() and features.any():
            self.feature_mean.copy_(features.float().flatten(0, -2).mean(0))
            self.feature_scale.copy_(features.float().square().mean().sqrt())
        if features.min() < 0:
            self.feature_min.fill_(-torch.inf)

    @torch.no_grad()
    def fit_mixtures(self, pairs: Tensor) -> None:
        """Fit each label's mixture to the latents of `pairs`, of shape (2, pairs, feature_dim).

        `pairs` should be a representative sample of all domains so far.
        """
        latents, _, _ = self._encode(self._normalize_features(pairs))
        for mixture, label_latents in zip(self.mixtures, latents, strict=False):
            mixture.fit(label_latents)

    def sample(self, bag_count: int, instance_count: int) -> Tensor:
        """Generate features of shape (2, `bag_count`, `instance_count`, feature_dim)."""
        if self.mixtures:
            latents = torch.stack(
                [mixture.sample(bag_count, instance_count) for mixture in self.mixtures]
            )
        else:
            latents = self._sample_prior(bag_count * instance_count)
        decoded = self.decoder(latents.view(2, -1, _LATENT_DIM))
        return self._denormalize_features(decoded).unflatten(1, (bag_count, instance_count))

    @override
    def forward(self, pairs: Tensor, weights: Tensor, fake_count: int) -> tuple[Tensor, Tensor]:
        """Compute the generator loss, and fakes for the adversarial loss.

        Args:
            pairs: Features of shape (2, pairs, feature_dim). The first `config.pairs` are from
                the current domain, and the rest are replayed.
            weights: Sample weights of shape (2, pairs), 0 where that label has no instance.
            fake_count: Number of reconstructions to return per label, and of prior samples.

        Returns:
            Equation 4 without its GAN term, and fakes of shape (2, 2 * fake_count, feature_dim).
        """
        config, pair_count, pairs = self.config, pairs.shape[1], self._normalize_features(pairs)
        latents, mean, log_variance = self._encode(pairs)
        cross_count = config.pairs if config.shared_code else 0
        private, shared = latents[:, :cross_count].tensor_split([self.private_latent_dim], -1)
        cross_latents = torch.cat([private, shared.flip(0)], -1)
        decoded = self.decoder(
            torch.cat([latents, cross_latents, self._sample_prior(fake_count)], 1)
        )
        reconstructed, cross_reconstructed, sampled = decoded.split(
            [pair_count, cross_count, fake_count], 1
        )

        kl_divergence = compute_kl_divergence(mean, log_variance)
        negative_elbo = weights * (
            _compute_squared_error(reconstructed, pairs) + config.kl_weight * kl_divergence
        )
        cross_loss = weights[:, :cross_count].amin(0) * _compute_squared_error(
            cross_reconstructed, pairs[:, :cross_count]
        )
        normal_mean, abnormal_mean = mean[:, : config.pairs, : self.private_latent_dim].mean(1)
        distance_loss = (1 - normal_mean + abnormal_mean).norm() * (weights[:, 0] > 0).all()
        loss = (
            negative_elbo.sum()
            + _CROSS_RECONSTRUCTION_WEIGHT * cross_loss.sum()
            + config.distance_weight * distance_loss
        )

        weighted_means = (
            F.normalize(weights, 1)[..., None] * mean.detach()[..., : self.private_latent_dim]
        )
        self.private_latent_mean.lerp_(weighted_means.sum(1, keepdim=True), _LATENT_MEAN_MOMENTUM)
        fakes = torch.cat(
            [reconstructed[:, self.rng.sample_integers(pair_count, fake_count)], sampled], 1
        )
        return loss, self._denormalize_features(fakes)

    def _encode(self, normalized: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return a posterior sample, the mean and the log variance, each (2, pairs, latent_dim)."""
        mean, log_variance = self.encoder(normalized).float().chunk(2, -1)
        log_variance = log_variance.clamp(-20, 10)
        return (
            mean + (log_variance / 2).exp() * self.rng.sample_normal(mean.shape),
            mean,
            log_variance,
        )

    def _sample_prior(self, pair_count: int) -> Tensor:
        """Sample latents (2, `pair_count`, latent_dim) whose shared part is equal within a pair."""
        private = self.private_latent_mean + self.rng.sample_normal(
            (2, pair_count, self.private_latent_dim)
        )
        shared = self.rng.sample_normal((1, pair_count, _LATENT_DIM - self.private_latent_dim))
        return torch.cat([private, shared.expand(2, -1, -1)], -1)

    def _normalize_features(self, features: Tensor) -> Tensor:
        return (features - self.feature_mean.to(features.dtype)) / self.feature_scale

    def _denormalize_features(self, decoded: Tensor) -> Tensor:
        return (decoded * self.feature_scale + self.feature_mean.to(decoded.dtype)).clamp(
            self.feature_min
        )


def _compute_squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).square().sum(-1, dtype=torch.float32)
