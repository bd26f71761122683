"""The `TrackEncoder`: a SigLIP model, whose image and text towers are loaded on first use."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np

from cade.errors import BackboneError
from cade.recognition.checkpoint import Checkpoint
from cade.recognition.labels import LabelClassifier
from cade.recognition.patches import PatchGrid
from cade.recognition.texts import TextEmbedder

if TYPE_CHECKING:
    import torch

    from cade.recognition.onnx_tower import OnnxTower
    from cade.recognition.torch_tower import TorchTower

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
_EMBEDDING_VERSION = 1  # must change with whatever changes a crop's embedding, such as the grid
_CUDA_BATCH_SIZE = 128


def load_encoder(name: str | None = None, device: str = "auto") -> SiglipEncoder:
    """Return the encoder with the Hugging Face ID or directory `name`, downloading it if needed.

    Args:
        name: None for `DEFAULT_ENCODER`.
        device: Where images are embedded: "auto", "cpu", "cuda" or "cuda:N".

    Raises:
        BackboneError: The model cannot be found, or is not a SigLIP model.
        RunError: `device` is not available.
    """
    if device != "auto":
        _select_cuda_device(device)  # fail before a download
    name = name or DEFAULT_ENCODER
    name = os.path.abspath(name) if os.path.exists(name) else name
    return SiglipEncoder(Checkpoint(name), device)


class SiglipEncoder:
    """See `fastad.extension.recognition.TrackEncoder`.

    Attributes:
        logit_scale: The model's factor from a dot product of embeddings to the logit of a match.
    """

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._checkpoint, self._device_name = checkpoint, device
        self._texts, self._load_lock = TextEmbedder(checkpoint), threading.Lock()
        self.name, self.dimension = checkpoint.name, checkpoint.vision_config.hidden_size
        self.id = hashlib.sha256(f"{_EMBEDDING_VERSION} {checkpoint.digest}".encode()).hexdigest()
        with checkpoint.translate_errors():
            self._grid = PatchGrid(checkpoint.read_positions(), checkpoint.patch_size)
            self.logit_scale = float(np.exp(checkpoint.read_tensor("logit_scale").item()))

    @property
    def batch_size(self) -> int:
        """The number of images per call that uses the device fully."""
        return _CUDA_BATCH_SIZE if self._cuda_device else 1

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return unit vectors, float32 of shape (images, dimension), for uint8 RGB `images`."""
        return self.describe_images(images)[0]

    def describe_images(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `embed_images`, and descriptors of the same shape and norm."""
        with self._load_lock, self._checkpoint.translate_errors():
            tower = self._image_tower
        outputs = [np.empty((0, 2, self.dimension), np.float32)]
        for batch in batched(images, self.batch_size, strict=False):
            patches = np.array([self._grid.extract_patches(image) for image in batch])
            with self._checkpoint.translate_errors():
                outputs.append(tower.embed_patches(patches))
        vectors = np.vstack(outputs)
        if not np.isfinite(vectors).all():
            raise BackboneError(f"{self.name}: the image tower's output is not finite")
        norms = np.linalg.norm(vectors, axis=2, keepdims=True)
        return vectors[:, 0] / norms[:, 0], vectors[:, 1] / norms[:, 1]

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors, float32 of shape (texts, dimension). They are cached on disk."""
        return self._texts.embed_texts(texts)

    def embed_query(self, text: str) -> np.ndarray:
        """Return the vector whose dot product with an embedding ranks it as a match of `text`."""
        return self.embed_texts([text])[0]

    def classify_track(self, embeddings: np.ndarray) -> str:
        """Return which of `TRACK_LABELS` the object is, given the `embeddings` of its crops."""
        return self._classifier.classify_track(embeddings)

    @cached_property
    def _cuda_device(self) -> torch.device | None:
        return _select_cuda_device(self._device_name)

    @cached_property
    def _classifier(self) -> LabelClassifier:
        return LabelClassifier(self.embed_texts, self.logit_scale)

    @cached_property
    def _image_tower(self) -> OnnxTower | TorchTower:
        if self._cuda_device:
            from cade.recognition.torch_tower import TorchTower

            return TorchTower(self._checkpoint, self._grid, self._cuda_device)
        from cade.recognition.onnx_tower import OnnxTower

        return OnnxTower(self._checkpoint, self._grid)


def _select_cuda_device(name: str) -> torch.device | None:
    """Return the device `name`, or None for the CPU. PyTorch is imported only if it may be used."""
    if name == "cpu" or (name == "auto" and not _has_cuda_driver()):
        return None
    from cade.devices import select_device

    device = select_device(name)
    return device if device.type == "cuda" else None


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
