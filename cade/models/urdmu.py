"""UR-DMU (Zhou, Yu and Yang, AAAI 2023): dual memory units with uncertainty regulation."""

import math
from functools import partial
from typing import ClassVar, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.models.base import (
    BagBatch,
    MILModel,
    MILOutput,
    average_selected_instances,
    compute_binary_cross_entropy,
    compute_kl_divergence,
    compute_top_k_mean,
)
from cade.models.layers import Dropout, LogitHead, TemporalConv
from cade.rng import TorchRng

_HIDDEN_DIM, _HEAD_COUNT, _MEMORY_SLOT_COUNT = 512, 4, 60


class TransformerBlock(nn.Module):
    """Global self-attention in parallel with fixed local attention. `rng` drives dropout."""

    stored_names: ClassVar[dict[str, str]] = {
        "input_projection": "split",
        "output_projection": "join",
        "feed_forward": "feed",
    }

    def __init__(self, rng: TorchRng) -> None:
        super().__init__()
        dropout = Dropout(0.5, rng)
        self.input_projection = nn.Sequential(
            nn.LayerNorm(_HIDDEN_DIM), nn.Linear(_HIDDEN_DIM, 4 * _HIDDEN_DIM, bias=False)
        )
        self.output_projection = nn.Sequential(nn.Linear(2 * _HIDDEN_DIM, _HIDDEN_DIM), dropout)
        first_linear = nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)
        second_linear = nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_HIDDEN_DIM), first_linear, nn.GELU(), dropout, second_linear, dropout
        )

    @override
    def forward(self, values: Tensor, local_attention: Tensor) -> Tensor:
        """Transform `values` of shape (batch, instances, 512), preserving the shape.

        `local_attention` has shape (batch, instances, instances), with rows that sum to 1.
        """
        *projections, local_values = self.input_projection(values).chunk(4, -1)
        query, key, value = (
            projection.unflatten(-1, (_HEAD_COUNT, -1)).transpose(1, 2)
            for projection in projections
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        values = values + self.output_projection(
            torch.cat([attended, torch.bmm(local_attention, local_values)], -1)
        )
        return values + self.feed_forward(values)


class UrDmu(MILModel):
    """A transformer that reads from one memory bank per label."""

    track_history_length = 8
    stored_names: ClassVar[dict[str, str]] = {
        "embedding": "embed",
        "blocks": "blocks",
        "memory_slots": "memories",
        "mean_projection": "mean",
        "log_variance_projection": "log_variance",
        "scoring_mlp": "scorer",
    }

    def __init__(self, feature_dim: int, rng: TorchRng) -> None:
        super().__init__(feature_dim, rng)
        self.embedding = nn.Sequential(TemporalConv(feature_dim, _HIDDEN_DIM), nn.ReLU())
        self.blocks = nn.ModuleList([TransformerBlock(rng), TransformerBlock(rng)])
        # The normal memory bank, followed by the abnormal one.
        self.memory_slots = nn.Parameter(torch.empty(2 * _MEMORY_SLOT_COUNT, _HIDDEN_DIM))
        self.mean_projection = nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)
        self.log_variance_projection = nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM)
        self.scoring_mlp = nn.Sequential(nn.Linear(2 * _HIDDEN_DIM, 128), nn.ReLU())
        self.head = LogitHead(128)
        init_fn = partial(nn.init.kaiming_uniform_, a=math.sqrt(5))  # bound: 1 / sqrt(fan_in)
        self.initialize_weights(init_fn)
        init_fn(self.memory_slots, generator=rng.generator)

    @override
    def forward(self, bags: Tensor, normal_count: int = 0) -> MILOutput:
        values = self.embedding(bags.flatten(0, 1))
        positions = torch.arange(bags.shape[2], device=bags.device)
        local_attention = (
            ((positions[:, None] - positions).abs() / -math.e).softmax(-1).to(values.dtype)
        )
        for block in self.blocks:
            values = block(values, local_attention.expand(len(values), -1, -1))
        values = values.unflatten(0, bags.shape[:2])
        weights = (F.linear(values, self.memory_slots).float() / math.sqrt(_HIDDEN_DIM)).sigmoid()
        normal_attention, abnormal_attention = weights.chunk(2, -1)
        normal_slots, abnormal_slots = self.memory_slots.chunk(2)
        normal_readout = _read_memory(normal_attention, normal_slots, self.mean_projection)
        abnormal_readout = _read_memory(abnormal_attention, abnormal_slots, self.mean_projection)
        mean = normal_readout[:normal_count].float()
        log_variance = _read_memory(
            normal_attention[:normal_count], normal_slots, self.log_variance_projection
        ).float()
        sampled = mean + (log_variance / 2).exp() * self.rng.sample_normal(mean.shape)
        readout = (
            torch.cat([sampled.to(normal_readout.dtype), normal_readout[normal_count:]])
            + abnormal_readout
        )
        hidden = self.scoring_mlp(torch.cat([values, readout], -1))
        intermediates = (
            values,
            normal_attention,
            abnormal_attention,
            abnormal_readout,
            mean,
            log_variance,
            sampled,
        )
        return MILOutput(hidden, self.head(hidden), intermediates)

    @override
    def get_top_k(self, instance_count: int) -> int:
        return instance_count // 16 + 1

    @override
    def compute_ranking_loss(self, output: MILOutput, batch: BagBatch) -> Tensor:
        (
            values,
            normal_attention,
            abnormal_attention,
            abnormal_readout,
            mean,
            log_variance,
            sampled,
        ) = output.intermediates
        n, k = batch.normal_count, self.get_top_k(values.shape[2])
        normal_scores = compute_top_k_mean(normal_attention, 4).mean(1)
        abnormal_scores = compute_top_k_mean(abnormal_attention, 4).mean(1)
        memory_loss = (
            compute_binary_cross_entropy(normal_scores[:n], 1)
            + compute_binary_cross_entropy(abnormal_scores[:n], 0)
            + compute_binary_cross_entropy(compute_top_k_mean(abnormal_scores[n:], k), 1)
            + compute_binary_cross_entropy(compute_top_k_mean(1 - normal_scores[n:], k), 1)
        )
        normal_indices = normal_scores.topk(k).indices
        abnormal_indices = abnormal_scores[n:].topk(k).indices
        anchor, positive = F.normalize(
            average_selected_instances(values, normal_indices), dim=-1
        ).split([n, len(abnormal_indices)])
        negative = F.normalize(average_selected_instances(values[n:], abnormal_indices), dim=-1)
        triplet_loss = F.triplet_margin_loss(anchor, positive, negative)
        kl_divergence = compute_kl_divergence(mean, log_variance).mean()
        abnormal_mean = average_selected_instances(abnormal_readout[n:], abnormal_indices)
        normal_mean = average_selected_instances(sampled, normal_indices[:n])
        magnitude_gap = abnormal_mean.norm(dim=-1) - normal_mean.norm(dim=-1)
        return (
            compute_binary_cross_entropy(self.compute_bag_scores(output), batch.labels)
            + 0.1 * (memory_loss + triplet_loss)
            + 1e-3 * kl_divergence
            + 1e-4 * F.relu(100 - magnitude_gap).mean()
        )

    @override
    def create_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, 1e-4, weight_decay=5e-5, fused=True)


def _read_memory(weights: Tensor, slots: Tensor, layer: nn.Linear) -> Tensor:
    """Compute `layer(weights @ slots)`, projecting the 60 slots instead of every instance."""
    return F.linear(weights, F.linear(slots, layer.weight).T, layer.bias)
