"""Online elastic weight consolidation (EWC; Kirkpatrick et al., PNAS 2017)."""

from typing import override

import torch

from cade.data.bags import BagSampler
from cade.models.base import compute_binary_cross_entropy
from cade.strategies.weight_regularization import WeightRegularization

_MAX_FISHER_BAGS = 32  # per label


class ElasticWeightConsolidation(WeightRegularization):
    """Weight regularization whose importance is the accumulated diagonal Fisher information."""

    @override
    def end_domain(self, bag_sampler: BagSampler) -> None:
        """Add the empirical Fisher information of the bag labels in `bag_sampler`.

        It uses cross-entropy, since a hinge loss has no gradient once its margin is met.
        """
        self.eval()
        labeled_bags = [
            (label, bag)
            for label in (0, 1)
            for bag in bag_sampler.iter_bags(label, _MAX_FISHER_BAGS)
        ]
        for label, bag in labeled_bags:
            self.zero_grad()
            with self.autocast():
                loss = compute_binary_cross_entropy(
                    self.network.compute_bag_scores(self.network(bag)), label
                )
            torch.autograd.backward(loss)
            for weight, importance in zip(self.weights, self.iter_importances(), strict=True):
                if weight.grad is not None:
                    importance.addcmul_(weight.grad, weight.grad, value=1 / len(labeled_bags))
