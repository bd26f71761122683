"""Synaptic intelligence (Zenke, Poole and Ganguli, ICML 2017)."""

from typing import override

import torch

from cade.data.bags import BagSampler
from cade.strategies.configs import SynapticIntelligenceConfig
from cade.strategies.weight_regularization import WeightRegularization


class SynapticIntelligence(WeightRegularization):
    """Weight regularization whose importance is each weight's contribution to the loss decrease.

    Attributes:
        path_integrals: Per-parameter sums of -gradient * update over the current domain.
    """

    config: SynapticIntelligenceConfig

    @override
    def begin_domain(self, bag_sampler: BagSampler) -> None:
        super().begin_domain(bag_sampler)
        self.path_integrals = [torch.zeros_like(weight) for weight in self.weights]

    @override
    @torch.no_grad()
    def update_weights(self) -> None:
        """Apply the optimizer, and add the step to the path integrals of the unpenalized loss."""
        snapshots = [
            (path_integral, weight, weight.clone(), weight.grad.clone())
            for path_integral, weight in zip(self.path_integrals, self.weights, strict=True)
            if weight.grad is not None
        ]
        super().update_weights()
        for path_integral, weight, previous_weight, gradient in snapshots:
            path_integral.addcmul_(gradient, previous_weight.sub_(weight))

    @override
    @torch.no_grad()
    def end_domain(self, bag_sampler: BagSampler) -> None:
        per_weight_tensors = (
            self.iter_importances(),
            self.path_integrals,
            self.weights,
            self.reference_weights,
        )
        for importance, path_integral, weight, reference_weight in zip(
            *per_weight_tensors, strict=True
        ):
            importance += path_integral.clamp(0) / (
                (weight - reference_weight).square() + self.config.damping
            )
