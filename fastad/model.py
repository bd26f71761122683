"""The fitted model and its serialization. docs/formats.md describes the file format."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from msgspec import UNSET, Struct, UnsetType

from fastad.core.config import FitConfig, RegionLike
from fastad.core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    decode_diagnostics,
    encode_diagnostics,
    get_notice_messages,
)
from fastad.defaults import METHODS
from fastad.errors import ModelError, get_error_message
from fastad.methods import get_method_class
from fastad.methods.base import Method
from fastad.methods.storage import add_prefix, select_by_prefix
from fastad.methods.training_tracks import TrainingTracks
from fastad.preprocessing.regions import RegionSelection
from fastad.preprocessing.roi import FULL_FRAME, NormalizedRect, RegionOfInterest
from fastad.schemas import decode_json, encode_json
from fastad.schemas.diagnostics import DiagnosticSchema
from fastad.schemas.model import DecodeOptionsSchema, ModelSchema
from fastad.sources.discovery import check_safe_to_overwrite
from fastad.utils.files import StrPath, atomic_write
from fastad.utils.redaction import is_address, redact_address
from fastad.video.container import MAX_FRAME_PIXELS
from fastad.video.decode_options import EXACT_DECODE, MIN_DOWNSCALE_FACTOR, FastDecodeOptions

MODEL_FORMAT, MODEL_FORMAT_VERSION = "fastad-model", 7
MIN_FRAME_INTERVAL_SECONDS = 1 / 240
_MAX_FILE_BYTES = 2**30
_TRACKS_PREFIX = "tracks."


@dataclass(frozen=True)
class Model:
    """A fitted detector with all the settings that scoring needs.

    Get one from `fastad.fit` or `fastad.load`. It is immutable, and can be pickled.

    Attributes:
        method: The fitted detection method.
        threshold: A frame with a higher score is part of an event.
        interval: Seconds between analyzed frames, in training and in scoring.
        frame_size: Width and height of the training footage, in pixels.
        training_frame_count: Number of frames in the training sample.
        training_diagnostics: Warnings from training.
        roi: The crop, mask and tile grid of the analyzed area.
        decode_options: The decoder's speed-ups in training, which scoring must use too.
        other_frame_sizes: `frame_size` of each view after the first.
        training_tracks: The embeddings of normal tracks, if it was fitted with `embed`.
    """

    method: Method
    threshold: float
    interval: float
    frame_size: tuple[int, int]
    training_frame_count: int
    training_diagnostics: tuple[Diagnostic, ...] = ()
    roi: RegionOfInterest = FULL_FRAME
    decode_options: FastDecodeOptions = EXACT_DECODE
    other_frame_sizes: tuple[tuple[int, int], ...] = ()
    training_tracks: TrainingTracks | None = None

    def __post_init__(self) -> None:
        if not math.isfinite(self.threshold):
            raise ValueError(f"threshold must be finite, got {self.threshold}")
        if not MIN_FRAME_INTERVAL_SECONDS <= self.interval < 1e9:
            raise ValueError(
                f"interval must be between {MIN_FRAME_INTERVAL_SECONDS:.3g} and 1e9 seconds, "
                f"got {self.interval}"
            )
        # Pixels may be up to four times as wide as they are tall.
        for width, height in self.frame_sizes:
            if min(width, height) < 1 or width * height > 4 * MAX_FRAME_PIXELS:
                raise ValueError(
                    f"frame_size must have 1 to {4 * MAX_FRAME_PIXELS} pixels, got {width}x{height}"
                )

    def adjusted(
        self,
        *,
        false_alarms: float | None = None,
        watch: Sequence[RegionLike] = (),
        ignore: Sequence[RegionLike] = (),
    ) -> Model:
        """Return a copy with another false alarm rate or a smaller region of interest.

        Regions are in the pixels of `frame_size`, and can only reduce the analyzed area.

        Args:
            false_alarms: Expected false alarms per hour of normal footage, which sets the
                threshold. None keeps the threshold.
            watch: Regions to restrict the analysis to.
            ignore: Regions to exclude from the analysis.

        Raises:
            ValueError: If `false_alarms` is out of range or unsupported by the method, or a region
                is invalid.
        """
        return apply_fit_config(
            self, FitConfig(false_alarms=false_alarms, watch=watch, ignore=ignore)
        )

    @property
    def frame_sizes(self) -> tuple[tuple[int, int], ...]:
        """Width and height of the training footage of each view."""
        return self.frame_size, *self.other_frame_sizes

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings from training, followed by those about the current threshold."""
        return [*self.training_diagnostics, *self.method.get_diagnostics(self.threshold)]

    @property
    def caveats(self) -> list[str]:
        """The text of each of `diagnostics`."""
        return get_notice_messages(self.diagnostics)

    def info(self) -> dict[str, Any]:
        """Return the settings and statistics that `fastad info --json` prints."""
        left, top, right, bottom = self.roi.crop.to_pixels(*self.frame_size)
        settings = encode_json(self._to_schema())
        return (
            settings
            | {name: list(settings[name]) for name in ("frame_size", "crop")}
            | self.method.describe(self.threshold)
            | {
                "fps": 1 / self.interval,
                "notices": self.caveats,
                "analysed_box": [left, top, right - left, bottom - top],
                "share_watched": self.roi.area_fraction,
            }
            | ({"tracks": self.training_tracks.describe()} if self.training_tracks else {})
        )

    def save(self, path: StrPath) -> None:
        """Write the model to `path` as one safetensors file, replacing any old one atomically.

        Raises:
            OSError: If the file cannot be written.
            ValueError: If `path` is an existing video or image.
        """
        check_safe_to_overwrite(path)
        settings, arrays = self._serialize()
        metadata = {
            "format": MODEL_FORMAT,
            "format_version": str(MODEL_FORMAT_VERSION),
            "settings": settings,
            "checksum": _compute_checksum(settings, arrays),
        }
        if any(item.code is not DiagnosticCode.UNSPECIFIED for item in self.training_diagnostics):
            # Outside the settings, whose hash names the model's resume directory.
            metadata["diagnostics"] = self._serialize_diagnostics()
        with atomic_write(path) as file:
            file.write(safetensors.numpy.save(arrays, metadata))

    def compute_digest(self) -> str:
        """Return a hex SHA-256 of the model, without `threshold` and `training_tracks`."""
        return _compute_checksum(*replace(self, threshold=0.0, training_tracks=None)._serialize())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle in the stored format, so that each worker can cache the deserialized model."""
        return _unpickle_model, self._pickle_state

    @cached_property
    def _pickle_state(self) -> tuple[str, bytes, str]:
        settings, arrays = self._serialize()
        return settings, safetensors.numpy.save(arrays), self._serialize_diagnostics()

    def _serialize_diagnostics(self) -> str:
        return json.dumps(encode_json(encode_diagnostics(self.training_diagnostics)))

    def _serialize(self) -> tuple[str, dict[str, np.ndarray]]:
        method_settings, arrays = self.method.serialize()
        if self.roi.mask is not None:
            arrays["seen"] = self.roi.mask
        if self.training_tracks:
            arrays |= add_prefix(self.training_tracks.serialize(), _TRACKS_PREFIX)
        settings = json.dumps(encode_json(self._to_schema(method_settings)))
        return settings, {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    def _to_schema(self, method_settings: Struct | UnsetType = UNSET) -> ModelSchema:
        crop, min_factor = self.roi.crop, self.decode_options.min_loop_filter_factor
        return ModelSchema(
            method=self.method.name,
            threshold=self.threshold,
            frame_interval=self.interval,
            frame_size=self.frame_size,
            frame_count=self.training_frame_count,
            notices=get_notice_messages(self.training_diagnostics),
            crop=(crop.left, crop.top, crop.right, crop.bottom),
            grid=self.roi.grid_size,
            decode_options=DecodeOptionsSchema(
                skip_loop_filter=self.decode_options.skip_loop_filter,
                reduce_size=self.decode_options.reduce_size,
                min_loop_filter_factor=UNSET if min_factor == MIN_DOWNSCALE_FACTOR else min_factor,
            ),
            other_frame_sizes=self.other_frame_sizes or UNSET,
            training_tracks=self.training_tracks.settings if self.training_tracks else UNSET,
            method_settings=method_settings,
        )


def apply_fit_config(model: Model, config: FitConfig) -> Model:
    """Return a caller's `model`, with the false alarm rate and the regions of `config`.

    Raises:
        TypeError: If `model` is not a `Model`.
        ValueError: If `config` has a setting that only training uses, or names another method.
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"model must come from fastad.fit or fastad.load, got {type(model).__name__}"
        )
    config.check_adjustable(model.method.name)
    if config.false_alarms is not None:
        model = replace(model, threshold=model.method.compute_threshold(config.false_alarms))
    if regions := RegionSelection(config.watch, config.ignore):
        model = restrict_model(model, regions, model.frame_size)
    return model


def restrict_model(model: Model, regions: RegionSelection, frame_size: tuple[int, int]) -> Model:
    """Return `model` for only the area that `regions` of (width, height) `frame_size` include too.

    Raises:
        RegionError: There is no such area.
    """
    roi = regions.restrict_roi(model.roi, frame_size)
    return replace(model, method=model.method.with_roi(roi), roi=roi)


def load(path: StrPath) -> Model:
    """Load the model that `Model.save` or `fastad fit` wrote to the local file `path`.

    The files of all earlier releases are supported. Loading executes no code from the file.

    Raises:
        ModelError: If the file is unreadable, corrupt, not a model, or from a newer release.
    """
    if is_address(os.fspath(path)) and not os.path.lexists(path):
        raise ModelError(
            f"{redact_address(os.fspath(path))}: a model must be a local file, not a URL"
        )
    try:
        return _read_model(path)
    except OSError as error:
        raise ModelError(f"{path}: {get_error_message(error)}") from error
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path}: not a fastad model, or a damaged one") from error
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ModelError(f"{path}: the model is damaged ({error})") from error


def _read_model(path: StrPath) -> Model:
    # Unlike safetensors, `open` raises standard errors for a directory or a missing file.
    with open(path, "rb") as raw_file:
        if os.fstat(raw_file.fileno()).st_size > _MAX_FILE_BYTES:
            raise ModelError(f"{path}: not a fastad model: a model file must be under 1 GB")
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != MODEL_FORMAT:
            raise ModelError(f"{path}: not a fastad model")
        if (version := int(metadata["format_version"])) > MODEL_FORMAT_VERSION:
            raise ModelError(f"{path}: model format version {version} needs a newer fastad")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    if metadata["checksum"] != _compute_checksum(metadata["settings"], arrays):
        raise ValueError("checksum mismatch")
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"array {name!r} has values that are not finite")
    settings = decode_json(json.loads(metadata["settings"]), ModelSchema)
    if settings.method not in METHODS:
        raise ModelError(f"{path}: method {settings.method!r} needs a newer fastad")
    try:
        return _deserialize_model(settings, arrays, metadata.get("diagnostics"))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


@lru_cache(maxsize=8)
def _unpickle_model(settings: str, arrays: bytes, diagnostics: str) -> Model:
    return _deserialize_model(
        decode_json(json.loads(settings), ModelSchema), safetensors.numpy.load(arrays), diagnostics
    )


def _deserialize_model(
    settings: ModelSchema, arrays: dict[str, np.ndarray], diagnostics: str | None
) -> Model:
    diagnostic_schemas = (
        None
        if diagnostics is None
        else decode_json(json.loads(diagnostics), list[DiagnosticSchema])
    )
    left, top, right, bottom = settings.crop
    crop = NormalizedRect(left=left, top=top, right=right, bottom=bottom)
    roi = RegionOfInterest(crop, settings.grid, arrays.get("seen"))
    training_tracks = None
    if settings.training_tracks is not UNSET:
        track_arrays = select_by_prefix(arrays, _TRACKS_PREFIX)
        training_tracks = TrainingTracks.deserialize(settings.training_tracks, track_arrays)
    return Model(
        method=get_method_class(settings.method).deserialize(
            settings.method_settings, arrays, roi.grid_size
        ),
        threshold=settings.threshold,
        interval=settings.frame_interval,
        frame_size=settings.frame_size,
        training_frame_count=settings.frame_count,
        training_diagnostics=tuple(decode_diagnostics(diagnostic_schemas, settings.notices)),
        roi=roi,
        decode_options=FastDecodeOptions(
            skip_loop_filter=settings.decode_options.skip_loop_filter,
            reduce_size=settings.decode_options.reduce_size,
            min_loop_filter_factor=settings.decode_options.min_loop_filter_factor
            or MIN_DOWNSCALE_FACTOR,
        ),
        other_frame_sizes=settings.other_frame_sizes or (),
        training_tracks=training_tracks,
    )


def _compute_checksum(settings: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return digest.hexdigest()
