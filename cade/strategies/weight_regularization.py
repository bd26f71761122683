"""The quadratic weight penalty shared by EWC and SI."""

from collections.abc import Iterator
from typing import ClassVar, override

import torch
from torch import Tensor, nn

from cade.data.bag_shape import BagShape
from cade.data.bags import BagSampler
from cade.rng import TorchRng
from cade.strategies.configs import WeightRegularizationConfig
from cade.strategies.fine_tuning import FineTuning


class WeightRegularization(FineTuning):
    """Fine-tuning with the penalty strength * sum(importance * (weight - reference) ** 2).

    Attributes:
        weights: The network's parameters.
        reference_weights: Their values at the start of the current domain.
        importance: Flat tensor with one value per parameter element, in the order of `weights`.
    """

    config: WeightRegularizationConfig
    importance: Tensor
    stored_names: ClassVar[dict[str, str]] = {"importance": "importance"}

    def __init__(
        self, config: WeightRegularizationConfig, bag_shape: BagShape, rng: TorchRng
    ) -> None:
        super().__init__(config, bag_shape, rng)
        self.weights = list(self.network.parameters())
        self.importance = nn.Buffer(torch.zeros(sum(map(Tensor.numel, self.weights))))

    @override
    def begin_domain(self, bag_sampler: BagSampler) -> None:
        super().begin_domain(bag_sampler)
        self.reference_weights = [weight.detach().clone() for weight in self.weights]

    def iter_importances(self) -> Iterator[Tensor]:
        """Return views of `importance`, each shaped like the corresponding parameter."""
        chunks = self.importance.split([weight.numel() for weight in self.weights])
        return map(Tensor.view_as, chunks, self.weights, strict=True)

    @override
    @torch.no_grad()
    def update_weights(self) -> None:
        """Add the penalty's analytic gradient, then apply the optimizer."""
        for weight, reference_weight, importance in zip(
            self.weights, self.reference_weights, self.iter_importances(), strict=True
        ):
            if weight.grad is not None:
                weight.grad.addcmul_(
                    importance, weight - reference_weight, value=2 * self.config.strength
                )
        super().update_weights()
