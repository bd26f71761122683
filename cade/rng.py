"""Per-run random number generation.

PyTorch's global generator is shared by threads, so results never depend on it.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor


class TorchRng:
    """A `torch.Generator` with sampling methods that return tensors on `device`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device)

    def __deepcopy__(self, memo: object) -> Self:
        """Return `self`, so that a frozen copy of a network shares the random stream."""
        return self

    def seed(self, *keys: int) -> None:
        """Reseed the generator from a hash of `keys`."""
        self.generator.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))

    def sample_normal(self, shape: Sequence[int]) -> Tensor:
        """Return standard normal float32 samples of the given `shape`."""
        return torch.randn(shape, generator=self.generator, device=self.device)

    def sample_integers(self, high: int, count: int) -> Tensor:
        """Return `count` uniform int64 samples from [0, `high`)."""
        return torch.randint(high, (count,), generator=self.generator, device=self.device)

    def sample_categorical(self, weights: Tensor, count: int) -> Tensor:
        """Sample `count` indices with replacement from each distribution in `weights`.

        `weights` has shape (categories,) or (rows, categories), and need not be normalized.
        """
        return torch.multinomial(weights, count, replacement=True, generator=self.generator)

    def sample_bytes(self, shape: Sequence[int]) -> Tensor:
        """Return uniform uint8 samples of the given `shape`.

        Each int64 draw yields eight bytes, which on a CPU is 20 times as fast as a Bernoulli mask.
        """
        byte_count = math.prod(shape)
        words = torch.empty((byte_count + 7) // 8, dtype=torch.int64, device=self.device)
        words.random_(-(2**63), None, generator=self.generator)
        return words.view(torch.uint8)[:byte_count].view(*shape)
