"""The adversarial and diversity losses of CADE's discriminators D, D_n and D_a."""

from collections.abc import Sequence
from typing import ClassVar, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.models.base import BagBatch, MILModel
from cade.models.layers import BatchNorm, LogitHead


class AdversarialHeads(nn.Module):
    """A linear real/fake classifier on the hidden layer of each discriminator.

    Args:
        networks: The discriminators, in the order D, D_n, D_a.
        all_to_all: Whether each classifies both labels. Otherwise D_n classifies only normal
            instances, and D_a only abnormal ones.
    """

    stored_names: ClassVar[dict[str, str]] = {"heads": "heads"}

    def __init__(self, networks: Sequence[MILModel], all_to_all: bool) -> None:
        super().__init__()
        self.heads = nn.ModuleList(LogitHead(network.head.in_features) for network in networks)
        for weight in self.parameters():
            nn.init.zeros_(weight)
        self._networks = list(networks)
        self._labels_by_network = [{0, 1}] * 3 if all_to_all else [{0, 1}, {0}, {1}]
        layers = [layer for network in networks for layer in network.modules()]
        self._batch_norms = [layer for layer in layers if isinstance(layer, BatchNorm)]

    @override
    def forward(
        self, real_batch: BagBatch, hidden: list[Tensor], fakes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the scalar non-saturating GAN losses of the discriminators and the generators.

        Args:
            real_batch: The batch that is treated as real.
            hidden: Each discriminator's activations on `real_batch`, of shape (bags, crops,
                instances, hidden_dim).
            fakes: Generated features of shape (2, instances, feature_dim), one bag per label.
        """
        label_boundaries = 0, real_batch.normal_count, len(real_batch.bags)
        present_labels = {
            label for label in (0, 1) if label_boundaries[label] < label_boundaries[label + 1]
        }
        discriminator_losses, generator_losses = [], []
        for batch_norm in self._batch_norms:  # exclude fakes from the running statistics
            batch_norm.eval()
        for index, (network, head) in enumerate(zip(self._networks, self.heads, strict=True)):
            if labels := self._labels_by_network[index] & present_labels:
                start, stop = min(labels), max(labels) + 1
                real_logits = head(hidden[index][label_boundaries[start] : label_boundaries[stop]])
                fake_logits = head(network(fakes[start:stop, None]).hidden)
                discriminator_losses.append(
                    F.softplus(-real_logits).mean() + F.softplus(fake_logits).mean()
                )
                generator_losses.append(F.softplus(-fake_logits).mean((1, 2)))
        for batch_norm in self._batch_norms:
            batch_norm.train()
        return torch.stack(discriminator_losses).sum(), len(present_labels) * torch.cat(
            generator_losses
        ).mean()


def compute_cosine_diversity_loss(hidden: Tensor) -> Tensor:
    """Return a penalty on the squared cosine similarity of `hidden` (3, ..., hidden_dim).

    Its gradient equals that of each discriminator's mean squared cosine with the other two, when
    those are held fixed.
    """
    directions = F.normalize(hidden, dim=-1, eps=1e-6)
    return (directions * directions.roll(1, 0)).sum(-1).square().flatten(1).mean(1).sum() / 2


def compute_printed_diversity_loss(hidden: Tensor) -> Tensor:
    """Return equation 5 as printed, for `hidden` of shape (3, ..., hidden_dim).

    This form is minimal when the three discriminators agree.
    """
    return (1 - hidden - hidden.roll(1, 0)).norm(dim=-1).flatten(1).mean(1).sum()
