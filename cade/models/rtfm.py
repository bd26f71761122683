"""RTFM (Tian et al., ICCV 2021): robust temporal feature magnitude learning."""

from typing import ClassVar, override

import torch
from torch import Tensor, nn

from cade.models.base import (
    BagBatch,
    MILModel,
    MILOutput,
    average_selected_instances,
    compute_binary_cross_entropy,
    compute_smoothness_loss,
)
from cade.models.layers import BatchNorm, Dropout, LogitHead, TemporalConv
from cade.rng import TorchRng


class NonLocalBlock(nn.Module):
    """Residual dot-product self-attention without softmax, initialized to the identity.

    Input and output have shape (..., instances, `channel_count`).
    """

    stored_names: ClassVar[dict[str, str]] = {
        "input_projection": "projections",
        "output_projection": "back",
        "norm": "norm",
    }

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        inner_dim = (channel_count + 1) // 2
        self.input_projection = nn.Linear(channel_count, 3 * inner_dim)
        self.output_projection = nn.Linear(inner_dim, channel_count)
        self.norm = BatchNorm(channel_count)
        nn.init.zeros_(self.norm.weight)

    @override
    def forward(self, values: Tensor) -> Tensor:
        theta, phi, g = self.input_projection(values).chunk(3, -1)
        return values + self.norm(self.output_projection((theta @ phi.mT / values.shape[-2]) @ g))


class Rtfm(MILModel):
    """A multi-scale temporal network that learns larger feature norms for abnormal snippets."""

    trains_on_all_crops = True
    track_history_length = 8
    stored_names: ClassVar[dict[str, str]] = {
        "branches": "branches",
        "fusion": "merge",
        "scoring_mlp": "scorer",
    }

    def __init__(self, feature_dim: int, rng: TorchRng) -> None:
        super().__init__(feature_dim, rng)
        branch_dim = (feature_dim + 3) // 4  # 512 for the authors' 2,048 features
        local_branches = [
            nn.Sequential(
                TemporalConv(feature_dim, branch_dim, dilation), nn.ReLU(), BatchNorm(branch_dim)
            )
            for dilation in (1, 2, 4)
        ]
        global_branch = nn.Sequential(
            nn.Linear(feature_dim, branch_dim, bias=False), nn.ReLU(), NonLocalBlock(branch_dim)
        )
        self.branches = nn.ModuleList([*local_branches, global_branch])
        self.fusion = nn.Sequential(
            TemporalConv(4 * branch_dim, feature_dim, bias=False), nn.ReLU(), BatchNorm(feature_dim)
        )
        self.dropout = Dropout(0.7, rng)
        self.scoring_mlp = nn.Sequential(
            nn.Linear(feature_dim, 512), nn.ReLU(), self.dropout, nn.Linear(512, 128), nn.ReLU()
        )
        self.head = LogitHead(128)
        self.initialize_weights(nn.init.xavier_uniform_)

    @override
    def forward(self, bags: Tensor, normal_count: int = 0) -> MILOutput:
        branch_outputs = torch.cat([branch(bags) for branch in self.branches], -1)
        temporal_features = self.dropout(self.fusion(branch_outputs) + bags)
        hidden = self.scoring_mlp(temporal_features)
        return MILOutput(hidden, self.head(self.dropout(hidden)), (temporal_features,))

    @override
    def get_top_k(self, instance_count: int) -> int:
        return max(1, instance_count // 10)

    @override
    def compute_ranking_loss(self, output: MILOutput, batch: BagBatch) -> Tensor:
        (temporal_features,) = output.intermediates
        scores = output.scores
        normal_count = batch.normal_count
        instance_norms = self.dropout(temporal_features.detach().float().norm(dim=-1).mean(1))
        top_indices = instance_norms.topk(self.get_top_k(scores.shape[1])).indices
        magnitudes = average_selected_instances(temporal_features, top_indices).norm(dim=-1)
        separation = (100 - magnitudes[normal_count:, None]).abs() + magnitudes[:normal_count]
        return (
            compute_binary_cross_entropy(scores.gather(1, top_indices).mean(1), batch.labels)
            + 1e-4 * separation.square().mean()
            + 8e-4
            * compute_smoothness_loss(scores[normal_count:], batch.real_mask[normal_count:]).sum()
            + 8e-3 * scores[normal_count:].norm()
        )

    @override
    def create_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, 1e-3, weight_decay=5e-3, fused=True)
