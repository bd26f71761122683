"""The abstract base class of feature extractors."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from cade.data.dataset import SNIPPET_FRAMES
from cade.devices import translate_out_of_memory_error
from cade.errors import BackboneError
from fastad.extension.utils import WorkerPool

_BATCH_FRAMES_BY_DEVICE = {"cpu": 16, "cuda": 128}  # frames per forward pass


class Backbone(ABC):
    """A network that maps video snippets to feature vectors. Instances are thread-safe.

    Args:
        frame_size: Input (width, height) in pixels.
        input_frame_count: Number of evenly spaced frames that the network takes from a snippet.
        device: Device that runs the network.
        batch_size: Snippets per forward pass, or None for the device's default.

    Attributes:
        feature_dim: Length of a feature vector, measured with one forward pass.
    """

    def __init__(
        self,
        frame_size: tuple[int, int],
        input_frame_count: int,
        device: torch.device,
        batch_size: int | None,
    ) -> None:
        self.frame_size, self.input_frame_count, self.device = frame_size, input_frame_count, device
        self.batch_size = batch_size or max(
            1, _BATCH_FRAMES_BY_DEVICE[device.type] // input_frame_count
        )
        if not 1 <= input_frame_count <= SNIPPET_FRAMES:
            raise ValueError(
                f"the input must have 1 to {SNIPPET_FRAMES} frames, got {input_frame_count}"
            )
        self.feature_dim = self(
            np.zeros((1, input_frame_count, frame_size[1], frame_size[0], 3), np.uint8)
        ).shape[1]

    def __call__(self, snippets: np.ndarray) -> np.ndarray:
        """Extract the features of a batch of snippets.

        Args:
            snippets: uint8 RGB array of shape (snippets, frames, height, width, 3).

        Returns:
            A float32 array of shape (snippets, feature_dim).

        Raises:
            BackboneError: The device is out of memory.
        """
        return self.compute_features(torch.from_numpy(snippets)).cpu().numpy()

    def compute_features(self, snippets: Tensor) -> Tensor:
        """Like calling the backbone, but leave the result on the device, and do not wait for it."""
        with translate_out_of_memory_error(self.device, BackboneError), torch.inference_mode():
            pixels = snippets.to(self.device, non_blocking=True).permute(0, 1, 4, 2, 3)
            return self.forward(pixels / 255).float()

    def create_decoder_pool(self, jobs: int | None = None) -> WorkerPool:
        """Return a pool of `jobs` decoders: by default 1 on a CPU, and one per core with CUDA."""
        return WorkerPool(jobs or (1 if self.device.type == "cpu" else None))

    @abstractmethod
    def forward(self, pixels: Tensor) -> Tensor:
        """Map RGB `pixels` to features of shape (snippets, feature_dim).

        Args:
            pixels: float32 tensor of shape (snippets, frames, 3, height, width), in [0, 1].
        """
