"""The MIL ranking model of Sultani, Chen and Shah (CVPR 2018)."""

from typing import Any, ClassVar, override

import torch
from torch import Tensor, nn

from cade.models.base import (
    BagBatch,
    MILModel,
    MILOutput,
    compute_hinge_loss,
    compute_smoothness_loss,
)
from cade.models.layers import Dropout, LogitHead
from cade.rng import TorchRng


class MlpModel(MILModel):
    """The three-layer MLP shared by Sultani and MIST. Its second layer has no activation."""

    stored_names: ClassVar[dict[str, str]] = {"layers": "layers"}

    def __init__(self, feature_dim: int, rng: TorchRng) -> None:
        super().__init__(feature_dim, rng)
        self.dropout = Dropout(0.6, rng)
        self.layers = nn.Sequential(
            nn.Linear(feature_dim, 512), nn.ReLU(inplace=True), self.dropout, nn.Linear(512, 32)
        )
        self.head = LogitHead(32)

    @override
    def forward(self, bags: Tensor, normal_count: int = 0) -> MILOutput:
        hidden = self.layers(bags)
        return MILOutput(hidden, self.head(self.dropout(hidden)))


class Sultani(MlpModel):
    """An MLP on L2-normalized features, with hinge, sparsity and smoothness losses."""

    test_segment_count = 32

    def __init__(self, feature_dim: int, rng: TorchRng) -> None:
        super().__init__(feature_dim, rng)
        self.initialize_weights(nn.init.xavier_normal_)

    @override
    def forward(self, bags: Tensor, normal_count: int = 0) -> MILOutput:
        return super().forward(bags * bags.norm(dim=-1, keepdim=True).clamp(1e-6).reciprocal())

    @override
    def compute_ranking_loss(self, output: MILOutput, batch: BagBatch) -> Tensor:
        scores = output.scores[batch.normal_count :]
        real_mask = batch.real_mask[batch.normal_count :]
        regularization = (scores.sum(1) + compute_smoothness_loss(scores, real_mask)).mean()
        return 30 * (
            compute_hinge_loss(self.compute_bag_scores(output), batch.normal_count)
            + 8e-5 * regularization
        )

    @override
    def create_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Create Adagrad, with weight decay equal to the authors' penalty of 0.001 * sum(w**2)."""
        parameter_groups: list[dict[str, Any]] = [
            {
                "params": [parameter for parameter in parameters if parameter.ndim > 1],
                "weight_decay": 2e-3,
            },
            {"params": [parameter for parameter in parameters if parameter.ndim == 1]},
        ]
        return torch.optim.Adagrad(parameter_groups, lr=0.01, fused=parameters[0].is_cpu)
