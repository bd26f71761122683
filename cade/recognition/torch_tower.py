"""SigLIP's image tower in PyTorch: in float16 on CUDA, and in float32 on the CPU."""

import msgspec
import numpy as np
import torch
from torch.nn import functional as F
from transformers import SiglipVisionConfig, SiglipVisionModel

from cade.recognition.checkpoint import Checkpoint
from cade.recognition.patches import PatchGrid

_PREFIX = "vision_model."


class TorchTower:
    """Embeds patches of `grid`, on `device`."""

    def __init__(self, checkpoint: Checkpoint, grid: PatchGrid, device: torch.device) -> None:
        dtype = torch.float16 if device.type == "cuda" else torch.float32
        config = msgspec.structs.asdict(checkpoint.vision_config)
        config["attn_implementation"] = "sdpa"
        with torch.device("meta"):
            model = SiglipVisionModel(SiglipVisionConfig(**config))
        del model.embeddings
        state = {
            name: torch.tensor(checkpoint.read_tensor(_PREFIX + name), dtype=dtype, device=device)
            for name in model.state_dict()
        }
        model.load_state_dict(state, assign=True)
        self._model, self._dtype = model.eval(), dtype
        self._cell_count = grid.cell_count
        self._descriptor_layer_count = checkpoint.vision_config.descriptor_layer_count
        self._weight, self._bias, self._positions = (
            torch.tensor(array, device=device)
            for array in (*checkpoint.read_patch_projection(), grid.positions)
        )

    @torch.inference_mode()
    def embed_patches(self, patches: np.ndarray) -> np.ndarray:
        """See `OnnxTower.embed_patches`."""
        model, pixels = self._model, torch.from_numpy(patches).to(self._weight.device)
        tokens = F.linear(pixels.float(), self._weight, self._bias) + self._positions
        tokens = tokens.to(self._dtype)
        for index, layer in enumerate(model.encoder.layers):
            tokens = layer(tokens, None)
            if index + 1 == self._descriptor_layer_count:
                descriptors = F.normalize(tokens[:, : self._cell_count].float(), dim=2).mean(1)
        embeddings = model.head(model.post_layernorm(tokens)).float()
        return torch.stack([embeddings, descriptors], 1).cpu().numpy()
