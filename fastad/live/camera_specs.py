"""`CameraSpec`: all that is configured for one camera, from arguments or from a config file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fastad.core.config import FitConfig, RecognitionConfig
from fastad.core.watch_config import CameraConfig
from fastad.live.addresses import CameraAddress
from fastad.live.camera_names import parse_addresses
from fastad.model import Model, apply_fit_config
from fastad.training.trainer import Trainer
from fastad.utils.files import StrPath, to_path_list


@dataclass(frozen=True, eq=False)
class CameraSpec:
    """A validated camera.

    Attributes:
        address: Its location and name.
        config: Its connection and receivers.
        fit_config: Its regions, threshold and training.
        recognition_config: What to recognize in its tracks.
        user_model: The model that the user gave, or None to train one online.
        model_or_trainer: `user_model` as adjusted by `fit_config`, or else its `Trainer`.
    """

    address: CameraAddress
    config: CameraConfig
    fit_config: FitConfig
    recognition_config: RecognitionConfig
    user_model: Model | None
    model_or_trainer: Model | Trainer

    @classmethod
    def create(
        cls,
        address: CameraAddress,
        config: CameraConfig,
        fit_config: FitConfig,
        recognition_config: RecognitionConfig,
        model: Model | None,
    ) -> Self:
        """Return the camera with these attributes, where `model` is its `user_model`.

        Raises:
            ValueError: `fit_config` does not suit `model` or `address`.
            RegionError: A region is invalid.
        """
        if model is not None:
            adjusted_model = apply_fit_config(model, fit_config)
            return cls(address, config, fit_config, recognition_config, model, adjusted_model)
        trainer = Trainer(fit_config)
        if trainer.regions and address.is_file and Path(address.target).is_fifo():
            raise ValueError(
                "watch and ignore regions on a pipe require a model, "
                "because resolving them without one opens the source twice"
            )
        return cls(address, config, fit_config, recognition_config, None, trainer)


def create_camera_specs(
    urls: StrPath | Iterable[StrPath],
    names: Sequence[str],
    model: Model | Sequence[Model] | None,
    config: CameraConfig,
    fit_config: FitConfig,
    recognition_config: RecognitionConfig,
) -> list[CameraSpec]:
    """Return a camera for each of `urls`, all with one config. `Watch` documents the arguments."""
    addresses = parse_addresses(to_path_list(urls), names, config.insecure)
    models = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    if len(models) not in (1, len(addresses)):
        raise ValueError(
            "model must be one model for all cameras, or one per camera "
            f"(cameras: {len(addresses)}, models: {len(models)})"
        )
    return [
        CameraSpec.create(address, config, fit_config, recognition_config, models[i % len(models)])
        for i, address in enumerate(addresses)
    ]
