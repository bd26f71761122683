"""Backbones saved with `torch.export.save`, such as a user's I3D or C3D."""

import zipfile
from pathlib import Path
from typing import override

import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass

from cade.backbones.base import Backbone


class ExportedBackbone(Backbone):
    """An exported program, run with the dtype and input shape that it was exported with.

    Args:
        path: A .pt2 file whose only input has shape (batch, 3, frames, height, width).
        device: Device that runs the program.
        batch_size: Snippets per forward pass. Ignored if the exported batch size is static.
    """

    def __init__(self, path: Path, device: torch.device, batch_size: int | None) -> None:
        if not zipfile.is_zipfile(path):  # PyTorch would log a traceback
            raise ValueError("the file is truncated or was not written by torch.export.save")
        with path.open("rb") as file:
            program = move_to_device_pass(torch.export.load(file), device)
        input_names = program.graph_signature.user_inputs
        inputs = [node.meta["val"] for node in program.graph.nodes if node.name in input_names]
        if len(inputs) != 1 or inputs[0].ndim != 5 or inputs[0].shape[1] != 3:
            raise ValueError(
                "the module must take one tensor of shape (batch, 3, frames, height, width)"
            )
        exported_batch_size, _, frame_count, height, width = inputs[0].shape
        self._module, self._dtype = program.module(), inputs[0].dtype
        self._fixed_batch_size = (
            exported_batch_size if isinstance(exported_batch_size, int) else None
        )
        super().__init__(
            (int(width), int(height)),
            int(frame_count),
            device,
            self._fixed_batch_size or batch_size,
        )

    @override
    def forward(self, pixels: Tensor) -> Tensor:
        clips = pixels.transpose(1, 2).to(self._dtype)
        padded_indices = torch.arange(
            self._fixed_batch_size or len(clips), device=self.device
        ) % len(clips)
        return self._module(clips[padded_indices].contiguous())[: len(clips)].reshape(
            len(clips), -1
        )
