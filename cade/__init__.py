"""Continual, weakly supervised video anomaly detection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cade.data.loader import load
from cade.errors import BackboneError, DataError, RunError
from cade.settings import Settings

if TYPE_CHECKING:
    from cade.extraction.pipeline import extract_features
    from cade.inference.scorer import Scorer
    from cade.training.run import run

__all__ = [
    "BackboneError",
    "DataError",
    "RunError",
    "Scorer",
    "Settings",
    "extract_features",
    "load",
    "run",
]
# These need PyTorch or PyAV. The commands start without them, and report if PyTorch is missing.
_LAZY_EXPORT_MODULES = {
    "Scorer": "cade.inference.scorer",
    "extract_features": "cade.extraction.pipeline",
    "run": "cade.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'cade' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORT_MODULES[name]), name)
