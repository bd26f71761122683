"""The fitted state of the cue method for one camera view."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import UNSET

from fastad.core.score_rows import ActivityFlag
from fastad.methods.cues import builtin, quiet_view, shape
from fastad.methods.cues.aggregation import FeatureWindow, compute_view_states, get_cue_window
from fastad.methods.cues.background import BackgroundModel
from fastad.methods.cues.calibration import Calibration
from fastad.methods.cues.cue import Cue
from fastad.methods.cues.features import build_feature_dtype, compute_cue_maps, extract_cue_features
from fastad.methods.cues.hours import HourlyOccupancy
from fastad.methods.cues.lighting import LightClass, LightingModel, compute_light_classes
from fastad.methods.cues.motion import estimate_motion
from fastad.methods.cues.normality import NormalityModel
from fastad.methods.cues.reasons import ReasonClassifier
from fastad.methods.objects.model import ObjectModel, list_feature_fields
from fastad.methods.storage import add_prefix, get_validated_array, select_by_prefix
from fastad.preprocessing.roi import RegionOfInterest
from fastad.schemas.model import CueSettingsSchema


class SceneStatistics(NamedTuple):
    """Activity statistics of a view.

    Attributes:
        occupancy: Fraction of the time with a moving object in view.
        has_weather: Whether the training sample has enough rain or moving shadows to be normal.
    """

    occupancy: float
    has_weather: bool


@dataclass(frozen=True)
class ViewModel:
    """Everything that training and feedback have fitted for one view.

    Attributes:
        normality_model: Statistics of normal motion and appearance.
        calibration: The view's cues, and the mapping from their peaks to scores.
        scene_statistics: Occupancy and weather of the view. None in model formats before 5.
        score_offset: float32, shape (len(cues), rows, cols). Subtracted from the cue maps to
            suppress false positives from user feedback.
        presence_mask: bool, shape (rows, cols). Cells in which presence was labeled normal.
        object_model: The statistics of the view's objects. None in model formats before 6.
        rejects_nuisances: Whether moving light, rain and webs are excluded from the cues. False in
            model formats before 6.
        lighting_model: The occupancy in each light. None in model formats before 6.
        hourly_occupancy: The occupancy at each hour, as far as wall-clock times were known.
    """

    normality_model: NormalityModel
    calibration: Calibration[Cue]
    scene_statistics: SceneStatistics | None = None
    score_offset: np.ndarray | None = None
    presence_mask: np.ndarray | None = None
    object_model: ObjectModel | None = None
    rejects_nuisances: bool = False
    lighting_model: LightingModel | None = None
    hourly_occupancy: HourlyOccupancy = field(default_factory=HourlyOccupancy)

    @property
    def cues(self) -> tuple[Cue, ...]:
        """The cues that were calibrated, in the order of every per-cue axis."""
        return self.calibration.cues

    @property
    def background_model(self) -> BackgroundModel:
        """The backgrounds, by which the view is recognized."""
        return self.normality_model.background_model

    @property
    def occupancy(self) -> float | None:
        """The fraction of the time with a moving object in view, if it was measured."""
        return self.scene_statistics.occupancy if self.scene_statistics else None

    @property
    def has_weather(self) -> bool:
        """Whether rain or moving shadows are normal."""
        return bool(self.scene_statistics and self.scene_statistics.has_weather)

    @property
    def is_quiet(self) -> bool:
        """Whether the view is so rarely occupied that every moving object is an event."""
        return self.occupancy is not None and self.occupancy <= quiet_view.MAX_QUIET_OCCUPANCY

    @cached_property
    def feature_dtype(self) -> np.dtype:
        """Structured dtype of one frame's features."""
        map_shape = self.normality_model.map_shape
        object_fields = list_feature_fields(map_shape) if self.object_model else []
        return build_feature_dtype(self.cues, self.normality_model, object_fields)

    @cached_property
    def reason_classifier(self) -> ReasonClassifier:
        """The classifier for `cues`."""
        return ReasonClassifier(self.cues, self.normality_model.velocity_model)

    def with_background_model(self, background_model: BackgroundModel) -> Self:
        """Return a copy that uses `background_model`."""
        return replace(
            self, normality_model=replace(self.normality_model, background_model=background_model)
        )

    def with_roi(self, roi: RegionOfInterest) -> Self:
        """Return a copy with all backgrounds masked by `roi`."""
        view = self.with_background_model(self.background_model.with_roi(roi))
        return replace(view, object_model=self.object_model and self.object_model.with_roi(roi))

    def extract_features(
        self,
        pyramids: np.ndarray,
        frame_interval: float,
        source_intervals: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Compute all features except `view_index`, with the arguments of `Method`'s method."""
        out["v"], residual = shape.compute_residuals(
            self.normality_model.tile_models, pyramids, get_cue_window(frame_interval).radius
        )
        observation = estimate_motion(
            pyramids,
            frame_interval,
            source_intervals,
            rejects_nuisances=self.rejects_nuisances,
            flow_out=out["flow"],
        )
        extract_cue_features(self.cues, self.normality_model, observation, residual, out)
        if self.lighting_model:
            out["light_class"] = self.lighting_model.classify_frames(observation.thumbnail)
        if self.object_model:
            self.object_model.extract_features(pyramids, frame_interval, out)

    def compute_maps(self, window: FeatureWindow) -> np.ndarray:
        """Return the cue maps of `window.frames` less `score_offset`; see `compute_cue_maps`."""
        maps = compute_cue_maps(self.cues, window)
        if self.score_offset is not None:
            (maps - self.score_offset[:, None]).clip(min=0, out=maps)
        return maps

    def compute_view_states(self, window: FeatureWindow) -> np.ndarray:
        """Return the debounced `ViewState` of each of `window.frames`."""
        return compute_view_states(window, self.background_model.transition_states)

    def classify_quiet_frames(self, window: FeatureWindow) -> tuple[np.ndarray, np.ndarray]:
        """Return whether every moving object is an event in each of `window.frames`, and why.

        Returns:
            is_quiet: bool, shape (frame_count,).
            flags: The `ActivityFlag` bits QUIET_VIEW, QUIET_LIGHT and UNSEEN_LIGHT of each frame.
        """
        classes = compute_light_classes(window)
        if self.is_quiet:
            is_quiet, flag = classes != LightClass.BUSY.value, ActivityFlag.QUIET_VIEW
        else:
            is_quiet, flag = classes == LightClass.QUIET.value, ActivityFlag.QUIET_LIGHT
        flags = flag * is_quiet | ActivityFlag.UNSEEN_LIGHT * (classes == LightClass.UNSEEN.value)
        return is_quiet, flags * (self.lighting_model is not None)

    def describe_regimes(self) -> dict[str, Any]:
        """Return the lights and the quiet hours for `fastad info`, if the model has them."""
        if not self.lighting_model:
            return {}
        return {
            "lights": self.lighting_model.describe(self.is_quiet),
            "quiet_hours": np.flatnonzero(self.hourly_occupancy.is_quiet).tolist(),
        }

    def serialize(self) -> tuple[CueSettingsSchema, dict[str, np.ndarray]]:
        """Return the settings, and the arrays by stored name."""
        tiles, arrays = self.normality_model.serialize()
        if self.score_offset is not None:
            arrays["allowed"] = self.score_offset
        if self.presence_mask is not None:
            arrays["presence_mask"] = self.presence_mask
        arrays |= self.hourly_occupancy.serialize()
        if self.lighting_model:
            arrays |= self.lighting_model.serialize()
        settings = CueSettingsSchema(
            tiles=tiles,
            is_textured=self.background_model.is_textured,
            is_trusted=self.background_model.is_trusted,
            occupancy=self.scene_statistics.occupancy if self.scene_statistics else UNSET,
            has_weather=self.scene_statistics.has_weather if self.scene_statistics else UNSET,
            rejects_nuisances=self.rejects_nuisances or UNSET,
            calibration=self.calibration.serialize(),
        )
        if self.object_model:
            settings.objects, object_arrays = self.object_model.serialize()
            arrays |= add_prefix(object_arrays, "objects.")
        return settings, arrays

    @classmethod
    def deserialize(
        cls, settings: CueSettingsSchema, arrays: dict[str, np.ndarray], grid: int
    ) -> Self:
        """Restore a view of `grid` tiles per side from its stored `settings` and `arrays`."""
        calibration = Calibration.deserialize(
            settings.calibration, builtin.CUES + builtin.RETIRED_CUES
        )
        normality_model = NormalityModel.deserialize(settings, arrays, grid)
        map_shape = normality_model.map_shape
        statistics = score_offset = presence_mask = object_model = None
        if settings.occupancy is not UNSET:
            if settings.has_weather is UNSET:
                raise ValueError("method_settings has occupancy but no has_weather")
            statistics = SceneStatistics(settings.occupancy, settings.has_weather)
        if "allowed" in arrays:
            score_offset = get_validated_array(
                arrays, "allowed", np.float32, (len(calibration.cues), *map_shape)
            )
        if "presence_mask" in arrays:
            presence_mask = get_validated_array(arrays, "presence_mask", np.bool_, map_shape)
        if settings.objects is not UNSET:
            object_arrays = select_by_prefix(arrays, "objects.")
            object_model = ObjectModel.deserialize(settings.objects, object_arrays, map_shape)
        return cls(
            normality_model,
            calibration,
            statistics,
            score_offset,
            presence_mask,
            object_model=object_model,
            rejects_nuisances=settings.rejects_nuisances is True,
            lighting_model=LightingModel.deserialize(arrays),
            hourly_occupancy=HourlyOccupancy.deserialize(arrays),
        )
