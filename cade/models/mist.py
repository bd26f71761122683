"""The first stage of MIST (Feng, Hong and Zheng, CVPR 2021)."""

from typing import override

import torch
from torch import Tensor, nn

from cade.models.base import BagBatch, MILOutput, compute_hinge_loss
from cade.models.sultani import MlpModel
from cade.rng import TorchRng


class Mist(MlpModel):
    """The MIL pseudo-label generator of MIST: an MLP with top-k hinge and sparsity losses."""

    def __init__(self, feature_dim: int, rng: TorchRng) -> None:
        super().__init__(feature_dim, rng)
        self.initialize_weights(nn.init.kaiming_normal_)

    @override
    def get_top_k(self, instance_count: int) -> int:
        """Return 1 in 32, as the authors select 7 of 224 instances (32 runs of 7)."""
        return max(1, instance_count // 32)

    @override
    def compute_ranking_loss(self, output: MILOutput, batch: BagBatch) -> Tensor:
        sparsity = output.scores[batch.normal_count :].mean()
        return (
            compute_hinge_loss(self.compute_bag_scores(output), batch.normal_count)
            + 0.01 * sparsity
        )

    @override
    def create_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adagrad(parameters, 0.01, weight_decay=1e-3, fused=parameters[0].is_cpu)

    @override
    def clip_gradient(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters(), 10, foreach=True)
