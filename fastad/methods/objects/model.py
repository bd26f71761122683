"""The fitted object statistics of one view."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastad.core.observations import Observations
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.calibration import Calibration
from fastad.methods.objects import foreground
from fastad.methods.objects.cues import OBJECT_CUES, ObjectCue
from fastad.methods.objects.foreground import ForegroundModel
from fastad.methods.objects.perspective import GroundSample, Perspective
from fastad.methods.objects.stationary import patches
from fastad.methods.objects.stationary.statistics import StationaryStatistics
from fastad.methods.storage import get_validated_array
from fastad.preprocessing.roi import RegionOfInterest
from fastad.schemas.model import ObjectSettingsSchema


def list_feature_fields(map_shape: tuple[int, ...]) -> list[tuple]:
    """Return the dtype fields that an `ObjectModel` adds, for maps of `map_shape` cells."""
    return foreground.list_feature_fields(map_shape) + patches.list_feature_fields(map_shape)


@dataclass(frozen=True)
class ObjectModel:
    """What training and feedback have fitted for the objects of one view.

    Attributes:
        foreground_model: The backgrounds at the analyzed resolution.
        perspective: The sizes, speeds and routes of normal objects.
        calibration: The mapping from the values of `OBJECT_CUES` to scores.
        stationary_statistics: Where and for how long objects normally stay.
        value_offset: float32, shape (cue_count, rows, cols). Subtracted from the values of an
            object whose ground contact point is in that cell, to suppress false positives.
    """

    foreground_model: ForegroundModel
    perspective: Perspective
    calibration: Calibration[ObjectCue]
    stationary_statistics: StationaryStatistics
    value_offset: np.ndarray | None = None

    @property
    def stable_image_shape(self) -> tuple[int, int]:
        """Rows and columns of the stable image."""
        _, height, width = self.foreground_model.backgrounds.shape
        return height // patches.PIXELS_PER_CELL, width // patches.PIXELS_PER_CELL

    def with_roi(self, roi: RegionOfInterest) -> Self:
        """Return a copy with the backgrounds masked by `roi`."""
        return replace(self, foreground_model=self.foreground_model.with_roi(roi))

    def extract_features(
        self, pyramids: np.ndarray, frame_interval: float, out: np.ndarray
    ) -> None:
        """Fill the fields of `list_feature_fields`, as for `ForegroundModel.extract_features`."""
        self.foreground_model.extract_features(pyramids, frame_interval, out)
        patches.extract_features(pyramids, out)

    def extract_observations(self, window: FeatureWindow, blobs: np.ndarray) -> Observations:
        """Return what the sequential stage needs of `window.frames`, which have `blobs`."""
        tables = foreground.pack_blobs(blobs, window.features[window.frames])
        return Observations({**tables, patches.PATCHES_TABLE: patches.encode_patches(window)})

    def subtract_offset(self, values: np.ndarray, sample: GroundSample) -> np.ndarray:
        """Return the cue `values` of `sample`, shape (cue_count, count), less `value_offset`."""
        if self.value_offset is None:
            return values
        return (values - self.value_offset[:, sample.row, sample.col]).clip(0)

    def serialize(self) -> tuple[ObjectSettingsSchema, dict[str, np.ndarray]]:
        """Return the settings, and the arrays by stored name."""
        arrays = self.perspective.serialize() | self.foreground_model.serialize()
        arrays |= self.stationary_statistics.serialize()
        if self.value_offset is not None:
            arrays["value_offset"] = self.value_offset
        return ObjectSettingsSchema(calibration=self.calibration.serialize()), arrays

    @classmethod
    def deserialize(
        cls,
        settings: ObjectSettingsSchema,
        arrays: dict[str, np.ndarray],
        map_shape: tuple[int, int],
    ) -> Self:
        """Restore what `serialize` returned, for maps of `map_shape` cells."""
        calibration = Calibration.deserialize(settings.calibration, OBJECT_CUES)
        if calibration.cues != OBJECT_CUES:
            expected_names = [cue.name for cue in OBJECT_CUES]
            raise ValueError(f"the object cues must be {expected_names}")
        value_offset = None
        if "value_offset" in arrays:
            offset_shape = len(OBJECT_CUES), *map_shape
            value_offset = get_validated_array(arrays, "value_offset", np.float32, offset_shape)
        return cls(
            ForegroundModel.deserialize(arrays, map_shape),
            Perspective.deserialize(arrays, map_shape),
            calibration,
            StationaryStatistics.deserialize(arrays),
            value_offset,
        )
