"""Validation of a scan's recognition settings. It imports recognition only if that is requested."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from fastad.core.config import RecognitionConfig
from fastad.model import Model
from fastad.sources.base import Source

if TYPE_CHECKING:
    from fastad.batch.recognition import ScanRecognition
    from fastad.recognition.models import RecognitionModels


def prepare_recognition(
    config: RecognitionConfig,
    sources: list[Source],
    model: Model | None,
    method: str | None = None,
    loaded_models: RecognitionModels | None = None,
) -> Callable[..., ScanRecognition | None]:
    """Return a factory that takes the arguments of `ScanRecognition` after `models`.

    It returns None if `config` requests nothing. Call it only once the workers are forked, because
    the encoder starts threads. `loaded_models` replace those of `load_scan_models`, which documents
    the other arguments and the errors.
    """
    if not config.scores_tracks:
        config.reject_encoder_options()
        return lambda *args: None
    from fastad.batch.recognition import ScanRecognition, load_scan_models

    models = load_scan_models(config, sources, model, method)
    return partial(ScanRecognition, loaded_models or models)
