"""iCaRL (Rebuffi et al., CVPR 2017) adapted to bags. Its checkpoints contain real features."""

import math
from copy import deepcopy
from typing import ClassVar, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.data.bag_shape import BagShape
from cade.data.bags import BagSampler
from cade.errors import RunError
from cade.models.base import BagBatch
from cade.rng import TorchRng
from cade.strategies.configs import IcarlConfig
from cade.strategies.fine_tuning import FineTuning

_MAX_EXEMPLAR_ELEMENTS = 2**30


class Icarl(FineTuning):
    """Fine-tuning with exemplar replay and distillation from the previous domain's model.

    Attributes:
        exemplars: Stored bags of shape (capacity, crops, instances, feature_dim).
        exemplar_labels: Labels of shape (capacity,), -1 for an empty slot.
        exemplar_ranks: Herding order within each domain and label, of shape (capacity,).

    Raises:
        RunError: The exemplars would exceed the memory limit.
    """

    config: IcarlConfig
    exemplars: Tensor
    exemplar_labels: Tensor
    exemplar_ranks: Tensor
    stored_names: ClassVar[dict[str, str]] = {
        "exemplars": "exemplars",
        "exemplar_labels": "labels",
        "exemplar_ranks": "ranks",
    }

    def __init__(self, config: IcarlConfig, bag_shape: BagShape, rng: TorchRng) -> None:
        super().__init__(config, bag_shape, rng)
        capacity = config.exemplars
        if (element_count := capacity * math.prod(bag_shape.tensor_shape)) > _MAX_EXEMPLAR_ELEMENTS:
            raise RunError(
                f"the exemplars would have {element_count:,} elements, "
                f"and the limit is {_MAX_EXEMPLAR_ELEMENTS:,}; lower --exemplars"
            )
        self.exemplars = nn.Buffer(torch.zeros(capacity, *bag_shape.tensor_shape, dtype=self.dtype))
        self.exemplar_labels = nn.Buffer(torch.full((capacity,), -1))
        self.exemplar_ranks = nn.Buffer(torch.full((capacity,), capacity))

    @override
    def begin_domain(self, bag_sampler: BagSampler) -> None:
        super().begin_domain(bag_sampler)
        self._teacher = deepcopy(self.network).eval().requires_grad_(False).forward
        self._exemplars_by_label = [
            self.exemplars[self.exemplar_labels == label] for label in (0, 1)
        ]

    @override
    def compute_loss(self, batch: BagBatch) -> Tensor:
        batch = BagBatch.from_bags(
            *map(
                self._mix_with_exemplars, batch.bags_by_label, self._exemplars_by_label, strict=True
            )
        )
        output = self.network(batch.bags, batch.normal_count)
        loss = self.network.compute_loss(output, batch)
        if self.trained_domain_count:
            targets = self._teacher(batch.bags).logits.sigmoid()
            loss = loss + F.binary_cross_entropy_with_logits(output.logits, targets)
        return loss

    def _mix_with_exemplars(self, current_bags: Tensor, exemplars: Tensor) -> Tensor:
        """Replace half of `current_bags` with `exemplars`, or fill the batch if there are none."""
        if not len(exemplars):
            return current_bags
        current_bags = current_bags[: (len(current_bags) + 1) // 2]
        sampled_indices = self.rng.sample_integers(
            len(exemplars), self.config.batch - len(current_bags)
        )
        return torch.cat([current_bags, exemplars[sampled_indices]])

    @override
    @torch.no_grad()
    def end_domain(self, bag_sampler: BagSampler) -> None:
        """Select exemplars from `bag_sampler` by herding, and keep the lowest ranks overall.

        This divides the capacity equally among domains and labels.
        """
        self.eval()
        capacity = len(self.exemplar_ranks)
        for label in bag_sampler.present_labels:
            with self.autocast():
                embeddings = [
                    self.network(bag).hidden.float().mean((1, 2))
                    for bag in bag_sampler.iter_bags(label)
                ]
            selected_indices = select_by_herding(F.normalize(torch.cat(embeddings)), capacity)
            new_ranks = torch.arange(len(selected_indices), device=self.exemplar_ranks.device)
            ranks, sorted_indices = torch.cat([self.exemplar_ranks, new_ranks]).sort(stable=True)
            self.exemplar_ranks, retained_indices = ranks[:capacity], sorted_indices[:capacity]
            self.exemplar_labels = torch.cat(
                [self.exemplar_labels, torch.full_like(new_ranks, label)]
            )[retained_indices]
            self.exemplars = torch.cat(
                [self.exemplars, bag_sampler.get_bags(label, selected_indices)]
            )[retained_indices]


def select_by_herding(points: Tensor, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` of `points` (n, dim), in order of selection.

    Each step greedily adds the point that brings the selection's mean closest to the overall mean.
    """
    selected_indices: list[int] = []
    offsets = points - points.mean(0)
    while len(selected_indices) < min(max_count, len(points)):
        distances = (offsets + offsets[selected_indices].sum(0)).norm(dim=1)
        distances[selected_indices] = torch.inf
        selected_indices.append(int(distances.argmin()))
    return selected_indices
