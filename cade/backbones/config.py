"""Backbone configuration, and the hashing and loading of model files."""

import hashlib
import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from cade.backbones.files import MODEL_FILE_NAMES, create_backbone_error, resolve_model_files
from cade.data.feature_metadata import BackboneSignature
from cade.errors import BackboneError
from cade.settings import PRECISIONS
from fastad.extension.utils import StrPath

if TYPE_CHECKING:
    from cade.backbones.base import Backbone

DEFAULT_BACKBONE = "facebook/dinov2-small"
MAX_BATCH_SIZE = 1024
_DIGEST_PREFIX = b"1"  # runs and features store the digest, so this must never change
_load_lock = threading.Lock()


@dataclass(frozen=True)
class BackboneConfig:
    """A picklable description of a backbone, from which a worker can load it.

    Attributes:
        signature: Name of the backbone and digest of its files.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bf16" or "fp32".
        batch_size: Snippets per forward pass, or None for the device's default.
    """

    signature: BackboneSignature
    device: str
    precision: str
    batch_size: int | None

    @classmethod
    def from_name(
        cls, name: StrPath, device: str, precision: str, batch: int | None = None
    ) -> Self:
        """Resolve and hash a backbone's files, downloading them if needed, without loading them.

        Args:
            name: Hugging Face model ID, model directory or .pt2 file.
            device: "auto", "cpu", "cuda" or "cuda:N".
            precision: "auto", "bf16" or "fp32".
            batch: Snippets per forward pass, or None for the device's default.

        Raises:
            ValueError: `precision` or `batch` is invalid.
            BackboneError: The model files cannot be found.
        """
        if precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
        if batch is not None and batch not in range(1, MAX_BATCH_SIZE + 1):
            raise ValueError(f"batch must be from 1 to {MAX_BATCH_SIZE}, got {batch}")
        name = os.path.abspath(name) if os.path.exists(name) else os.fspath(name)
        return cls(
            BackboneSignature(name=name, digest=_compute_digest(_resolve_backbone_files(name))),
            device,
            precision,
            batch,
        )

    def load(self) -> Backbone:
        """Load the backbone. Each process caches the most recently loaded one."""
        with _load_lock:
            return _load_backbone(self)


def is_exported_module(name: str) -> bool:
    """Return whether `name` is the path of a `torch.export` archive (.pt2)."""
    return name.lower().endswith(".pt2")


@lru_cache(1)
def _load_backbone(config: BackboneConfig) -> Backbone:
    from cade.backbones.exported import ExportedBackbone
    from cade.backbones.pretrained import load_pretrained_backbone
    from cade.devices import select_device, select_precision

    name, device = config.signature.name, select_device(config.device)
    if _compute_digest(files := _resolve_backbone_files(name)) != config.signature.digest:
        raise BackboneError(f"{name}: this worker has a different version of the backbone")
    try:
        if is_exported_module(name):
            return ExportedBackbone(files[0], device, config.batch_size)
        precision = select_precision(config.precision, device)
        return load_pretrained_backbone(files[0].parent, device, precision, config.batch_size)
    except Exception as error:  # an incompatible model raises many exception types
        raise create_backbone_error(f"{name}: cannot be used as a backbone", error) from error


def _resolve_backbone_files(name: str) -> list[Path]:
    if os.path.isfile(name):
        if not is_exported_module(name):
            raise BackboneError(f"{name}: a module must be a .pt2 file from torch.export.save")
        return [Path(name)]
    if is_exported_module(name) and not os.path.isdir(name):
        raise BackboneError(f"{name}: no such file or directory")
    return resolve_model_files(name, MODEL_FILE_NAMES)


def _compute_digest(files: list[Path]) -> str:
    digest = hashlib.sha256(_DIGEST_PREFIX)
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
