"""The files of a SigLIP model, read without PyTorch."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import msgspec
import numpy as np
from safetensors import safe_open

from cade.backbones.files import MODEL_FILE_NAMES, create_backbone_error, resolve_model_files
from cade.errors import BackboneError

_Count = Annotated[int, msgspec.Meta(gt=0)]
_DIGEST_VALUE_COUNT = 256  # of each tensor


class TowerConfig(msgspec.Struct):
    """The part of config.json that describes a tower, with the defaults of transformers."""

    hidden_size: _Count = 768
    intermediate_size: _Count = 3072
    num_hidden_layers: _Count = 12
    num_attention_heads: _Count = 12
    layer_norm_eps: float = 1e-6
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"

    @property
    def descriptor_layer_count(self) -> int:
        """The number of layers before the tokens whose mean direction is an image's descriptor."""
        return max(1, 2 * self.num_hidden_layers // 3)


class _ModelConfig(msgspec.Struct):
    model_type: str
    text_config: dict = {}
    vision_config: dict = {}


class _PreprocessorConfig(msgspec.Struct):
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)


class Checkpoint:
    """The model in the directory or with the Hugging Face ID `name`. Tensors are read on demand.

    Attributes:
        digest: Of the configuration and the first values of every tensor, which identify the
            model without reading its gigabytes.
        patch_size: The side of a patch of the image tower, in pixels.

    Raises:
        BackboneError: The model cannot be found, or is not a SigLIP model.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        with self.translate_errors():  # before the download of the weights
            (config_path,) = resolve_model_files(name, MODEL_FILE_NAMES[:1])
            config = msgspec.json.decode(config_path.read_bytes(), type=_ModelConfig)
            if config.model_type != "siglip":
                raise ValueError(f"its model_type must be 'siglip', got {config.model_type!r}")
            self.text_config = msgspec.convert(config.text_config, TowerConfig)
            self.vision_config = msgspec.convert(config.vision_config, TowerConfig)
            _, preprocessor_path, weights_path, self.tokenizer_path = resolve_model_files(
                name, (*MODEL_FILE_NAMES, "tokenizer.json")
            )
            self._preprocessor = msgspec.json.decode(
                preprocessor_path.read_bytes(), type=_PreprocessorConfig
            )
            self._file = safe_open(weights_path, "np")
            self.digest = self._compute_digest()
            self.patch_size = self.get_shape("vision_model.embeddings.patch_embedding.weight")[-1]

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert the many exception types that an unsuitable model causes to `BackboneError`."""
        try:
            yield
        except BackboneError:
            raise
        except Exception as error:
            message = f"{self.name}: cannot be used as an encoder"
            raise create_backbone_error(message, error) from error

    def get_shape(self, name: str) -> list[int]:
        """Return the shape of the tensor `name`."""
        return self._file.get_slice(name).get_shape()

    def list_tensors(self) -> list[str]:
        """Return the names of all tensors, in order."""
        return sorted(self._file.keys())

    def read_tensor(self, name: str) -> np.ndarray:
        """Return the tensor `name`, as float32."""
        return self._file.get_tensor(name).astype(np.float32, copy=False)

    def read_rows(self, name: str, indexes: np.ndarray) -> np.ndarray:
        """Return `read_tensor(name)[indexes]`, reading only those rows."""
        tensor = self._file.get_slice(name)
        unique_indexes, inverse = np.unique(indexes, return_inverse=True)
        rows = [tensor[index : index + 1] for index in unique_indexes.tolist()]
        return np.vstack(rows, dtype=np.float32)[inverse]

    def read_parameters(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight and the bias of the layer `name`."""
        return self.read_tensor(f"{name}.weight"), self.read_tensor(f"{name}.bias")

    def read_positions(self) -> np.ndarray:
        """Return the image tower's position embeddings, of shape (tokens, channels)."""
        return self.read_tensor("vision_model.embeddings.position_embedding.weight")

    def read_patch_projection(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight and bias that map uint8 patches to tokens, with normalization."""
        weight, bias = self.read_parameters("vision_model.embeddings.patch_embedding")
        mean, std = np.array(msgspec.structs.astuple(self._preprocessor), np.float32)
        weight = weight / std[:, None, None]
        return weight.reshape(len(weight), -1) / 255, bias - weight.sum(axis=(2, 3)) @ mean

    def _compute_digest(self) -> str:
        configs = self.text_config, self.vision_config, self._preprocessor
        digest = hashlib.sha256(msgspec.json.encode(configs))
        for name in self.list_tensors():
            values = (
                self.read_rows(name, np.array([0]))
                if len(self.get_shape(name)) > 1
                else self.read_tensor(name)
            )
            digest.update(values.ravel()[:_DIGEST_VALUE_COUNT].astype("<f4").tobytes())
        return digest.hexdigest()
