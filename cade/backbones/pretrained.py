"""Backbones in the Hugging Face transformers format. Code shipped with a model is never run."""

import json
from pathlib import Path
from typing import Any, override

import torch
import transformers
from torch import Tensor
from torch.nn import functional as F

from cade.backbones.base import Backbone


def load_pretrained_backbone(
    model_directory: Path, device: torch.device, precision: str, batch_size: int | None
) -> Backbone:
    """Load an X-CLIP or image model as a backbone.

    Args:
        model_directory: Directory with the model's configuration and safetensors weights.
        device: Device that runs the model.
        precision: "bf16" or "fp32".
        batch_size: Snippets per forward pass, or None for the device's default.

    Raises:
        ValueError: The model is quantized or lacks weights.
    """
    transformers.logging.disable_progress_bar()
    # A config may name Hub kernels for quantizing, attention or experts, to be fetched and run.
    if "quantization_config" in str(json.loads((model_directory / "config.json").read_bytes())):
        raise ValueError("quantized models are not supported")
    model, loading_info = transformers.AutoModel.from_pretrained(
        model_directory,
        dtype=torch.bfloat16 if precision == "bf16" else torch.float32,
        attn_implementation=None,
        experts_implementation=None,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing_keys := [
        name for name in loading_info["missing_keys"] if not name.startswith("pooler.")
    ]:
        raise ValueError(f"model.safetensors lacks the tensor {min(missing_keys)}")
    preprocessor_config = json.loads((model_directory / "preprocessor_config.json").read_bytes())
    if model.config.model_type == "xclip":
        input_frame_count = model.config.vision_config.num_frames
        return XClipBackbone(model, preprocessor_config, input_frame_count, device, batch_size)
    return ImageBackbone(
        getattr(model, "vision_model", model), preprocessor_config, 2, device, batch_size
    )


class _PretrainedBackbone(Backbone):
    """A transformers model with a square input.

    The whole frame is resized, since the usual center crop would discard its sides.
    """

    def __init__(
        self,
        model: Any,
        preprocessor_config: dict,
        input_frame_count: int,
        device: torch.device,
        batch_size: int | None,
    ) -> None:
        self.model = model.eval().to(device)
        self._mean, self._std = (
            torch.tensor(preprocessor_config[name], device=device).view(-1, 1, 1)
            for name in ("image_mean", "image_std")
        )
        size = preprocessor_config.get("crop_size") or preprocessor_config["size"]
        side_length = (
            size.get("height") or size["shortest_edge"] if isinstance(size, dict) else size
        )
        super().__init__((side_length, side_length), input_frame_count, device, batch_size)

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Standardize `pixels` (..., 3, height, width) in place, and cast to the model's dtype."""
        return pixels.sub_(self._mean).div_(self._std).to(self.model.dtype)


class XClipBackbone(_PretrainedBackbone):
    """X-CLIP, whose feature vector is the video embedding that it aligns with text."""

    @override
    def forward(self, pixels: Tensor) -> Tensor:
        return self.model.get_video_features(self.normalize_pixels(pixels)).pooler_output


class ImageBackbone(_PretrainedBackbone):
    """An image model applied to two frames of each snippet.

    The feature vector concatenates the absolute difference of the two frames' patch embeddings, at
    1/3 and 2/3 of the depth, and their mean global embedding. The difference cancels a fixed
    camera's background, and max pooling over patches preserves small objects.
    """

    @override
    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(self.normalize_pixels(pixels).flatten(0, 1), output_hidden_states=True)
        hidden_states = output.hidden_states
        last_hidden_state = output.last_hidden_state
        motion_features = []
        for hidden_state in (
            hidden_states[len(hidden_states) // 3],
            hidden_states[2 * len(hidden_states) // 3],
        ):
            patches = (
                hidden_state if hidden_state.ndim == 3 else hidden_state.flatten(2).mT
            ).float()
            patches = F.layer_norm(patches, patches.shape[-1:])
            motion_features.append((patches[::2] - patches[1::2]).abs_().amax(1))
        global_features = (
            last_hidden_state[:, 0]
            if last_hidden_state.ndim == 3
            else last_hidden_state.mean((2, 3))
        ).float()
        global_features = F.layer_norm(global_features, global_features.shape[-1:])
        return torch.cat([*motion_features, (global_features[::2] + global_features[1::2]) / 2], 1)
