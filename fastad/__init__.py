"""Anomaly detection in fixed-camera video."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastad.errors import (
    ConfigFileError,
    DatabaseError,
    FastadError,
    InputError,
    LabelError,
    ModelError,
    PluginError,
    RegionError,
    ResultsError,
    WorkerError,
)

if TYPE_CHECKING:
    from fastad.batch.fitting import fit
    from fastad.batch.index_builder import index
    from fastad.batch.pipeline import detect, detect_all
    from fastad.core.alerts import Alert, Notice
    from fastad.core.detections import Detections
    from fastad.core.diagnostics import Diagnostic, DiagnosticCode
    from fastad.core.events import Event
    from fastad.core.result import Result
    from fastad.core.trajectories import Track
    from fastad.embedding.api import embed_tracks
    from fastad.evaluation.evaluate import evaluate
    from fastad.feedback.correction import correct
    from fastad.live.camera_status import CameraState, CameraStatus
    from fastad.live.storage.maintenance import StorageStatus
    from fastad.live.watch import Watch
    from fastad.model import Model, load
    from fastad.query.api import search
    from fastad.query.matches import ChangeMatch, Match, Moment, SearchResult
    from fastad.review.clip_planning import cut_clips
    from fastad.review.recap import recap
    from fastad.review.report import report
    from fastad.review.verdict_import import add_verdicts
    from fastad.scoring.detector import Detector
    from fastad.serve.server import Server
    from fastad.teaching.api import teach

# Imported on first access, so that the CLI starts without loading NumPy or PyAV.
_LAZY_EXPORT_MODULES = {
    "Alert": "core.alerts",
    "CameraState": "live.camera_status",
    "StorageStatus": "live.storage.maintenance",
    "CameraStatus": "live.camera_status",
    "Detections": "core.detections",
    "Detector": "scoring.detector",
    "Diagnostic": "core.diagnostics",
    "DiagnosticCode": "core.diagnostics",
    "Event": "core.events",
    "ChangeMatch": "query.matches",
    "Match": "query.matches",
    "Moment": "query.matches",
    "Model": "model",
    "Notice": "core.alerts",
    "Result": "core.result",
    "SearchResult": "query.matches",
    "Server": "serve.server",
    "Track": "core.trajectories",
    "Watch": "live.watch",
    "add_verdicts": "review.verdict_import",
    "correct": "feedback.correction",
    "cut_clips": "review.clip_planning",
    "detect": "batch.pipeline",
    "detect_all": "batch.pipeline",
    "embed_tracks": "embedding.api",
    "evaluate": "evaluation.evaluate",
    "fit": "batch.fitting",
    "index": "batch.index_builder",
    "load": "model",
    "recap": "review.recap",
    "report": "review.report",
    "search": "query.api",
    "teach": "teaching.api",
}

__all__ = [
    "Alert",
    "CameraState",
    "CameraStatus",
    "ChangeMatch",
    "ConfigFileError",
    "DatabaseError",
    "Detections",
    "Detector",
    "Diagnostic",
    "DiagnosticCode",
    "Event",
    "FastadError",
    "InputError",
    "LabelError",
    "Match",
    "Model",
    "ModelError",
    "Moment",
    "Notice",
    "PluginError",
    "RegionError",
    "Result",
    "ResultsError",
    "SearchResult",
    "Server",
    "StorageStatus",
    "Track",
    "Watch",
    "WorkerError",
    "add_verdicts",
    "correct",
    "cut_clips",
    "detect",
    "detect_all",
    "embed_tracks",
    "evaluate",
    "fit",
    "index",
    "load",
    "recap",
    "report",
    "search",
    "teach",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'fastad' has no attribute {name!r}")
    return getattr(import_module(f"fastad.{_LAZY_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
