"""Layers for channels-last tensors (..., instances, channels), which need no transposes."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.rng import TorchRng


class Dropout(nn.Module):
    """Dropout that draws its masks from the run's generator.

    Args:
        drop_probability: Probability of zeroing an element, rounded to a multiple of 1/256.
        rng: Source of the masks.
    """

    def __init__(self, drop_probability: float, rng: TorchRng) -> None:
        super().__init__()
        self._keep_threshold, self._rng = round(256 * (1 - drop_probability)), rng

    @override
    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        # mask = byte < threshold, computed arithmetically since bool tensors are slower.
        mask = (
            self._rng.sample_bytes(values.shape).to(values.dtype).neg_().add_(self._keep_threshold)
        )
        return values * mask.clamp_(0, 1).mul_(256 / self._keep_threshold)


class LogitHead(nn.Linear):
    """A linear map from (..., `hidden_dim`) to one logit per instance.

    It always runs in float32, since many scores would tie in 16 bits.
    """

    def __init__(self, hidden_dim: int) -> None:
        super().__init__(hidden_dim, 1)

    @override
    def forward(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            return super().forward(hidden.float()).squeeze(-1)


class TemporalConv(nn.Linear):
    """A zero-padded 1D convolution of kernel size 3 over instances, as a linear layer.

    Args:
        in_channels: Size of the input's last axis.
        out_channels: Size of the output's last axis.
        dilation: Spacing of the kernel taps, in instances.
        bias: Whether to add a learned bias.
    """

    def __init__(
        self, in_channels: int, out_channels: int, dilation: int = 1, bias: bool = True
    ) -> None:
        super().__init__(3 * in_channels, out_channels, bias)
        self._dilation = dilation

    @override
    def forward(self, values: Tensor) -> Tensor:
        padding, instance_count = self._dilation, values.shape[-2]
        padded = F.pad(values, (0, 0, padding, padding))
        taps = [padded[..., :instance_count, :], values, padded[..., 2 * padding :, :]]
        return super().forward(torch.cat(taps, -1))


class BatchNorm(nn.BatchNorm1d):
    """Batch normalization of (..., channels) over all leading axes."""

    @override
    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.flatten(0, -2)).view_as(values)
