"""A fixed-size Gaussian mixture over a generator's latent space."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.rng import TorchRng

_KMEANS_ITERATIONS = 10


class GaussianMixture(nn.Module):
    """A mixture of diagonal Gaussians, initialized to the standard normal prior.

    Args:
        component_count: Number of components.
        latent_dim: Length of a latent vector.
        rng: Generator for sampling.

    Attributes:
        component_weights: Unnormalized weights of shape (components,).
        means: Tensor of shape (components, latent_dim).
        standard_deviations: Tensor of shape (components, latent_dim).
    """

    component_weights: Tensor
    means: Tensor
    standard_deviations: Tensor
    stored_names: ClassVar[dict[str, str]] = {
        "component_weights": "shares",
        "means": "means",
        "standard_deviations": "deviations",
    }

    def __init__(self, component_count: int, latent_dim: int, rng: TorchRng) -> None:
        super().__init__()
        self.rng = rng
        self.component_weights = nn.Buffer(torch.ones(component_count))
        self.means = nn.Buffer(torch.zeros(component_count, latent_dim))
        self.standard_deviations = nn.Buffer(torch.ones(component_count, latent_dim))

    def fit(self, latents: Tensor) -> None:
        """Fit `latents` (samples, latent_dim) by k-means, initialized at evenly spaced samples."""
        component_count = len(self.component_weights)
        means = latents[
            torch.arange(component_count, device=latents.device) * len(latents) // component_count
        ]
        for _ in range(_KMEANS_ITERATIONS):
            assignments = F.one_hot(
                torch.cdist(latents, means).argmin(1), component_count
            ).T.float()
            weights = F.normalize(assignments, 1)
            means = weights @ latents
        self.component_weights, self.means = assignments.sum(1), means
        self.standard_deviations = (weights @ (latents - assignments.T @ means).square()).sqrt()

    def sample(self, bag_count: int, instance_count: int) -> Tensor:
        """Sample latents of shape (`bag_count`, `instance_count`, latent_dim).

        Each bag uses a single component, since a video shows a single scene.
        """
        component_indices = self.rng.sample_categorical(self.component_weights, bag_count)
        noise = self.rng.sample_normal((bag_count, instance_count, self.means.shape[1]))
        return (
            self.means[component_indices, None]
            + self.standard_deviations[component_indices, None] * noise
        )
