"""The default method: one `ViewModel` per camera view, each scoring the frames that match it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
from msgspec import Struct

from fastad.core.config import FitConfig
from fastad.core.detections import Detections, Reason
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.observations import Observations
from fastad.defaults import DEFAULT_FALSE_ALARMS_PER_HOUR
from fastad.methods.base import (
    FeedbackClip,
    FramePredictions,
    Method,
    SamplingRequirements,
    TemporalWindow,
    TrainingData,
)
from fastad.methods.cues import calibration
from fastad.methods.cues.aggregation import FeatureWindow, get_cue_window
from fastad.methods.cues.background import compute_frame_descriptors
from fastad.methods.cues.feedback import suppress_clip
from fastad.methods.cues.hours import HourlyOccupancy
from fastad.methods.cues.scoring import score_view
from fastad.methods.cues.training import train_view
from fastad.methods.cues.view import SceneStatistics, ViewModel
from fastad.methods.objects.model import ObjectModel
from fastad.methods.sparse_combination.model import describe_tiles
from fastad.methods.storage import add_prefix, select_by_prefix
from fastad.methods.view_aware import MAX_VIEW_COUNT, ViewAwareMethod
from fastad.preprocessing.roi import RegionOfInterest, get_pyramid_level
from fastad.schemas import decode_json
from fastad.schemas.model import CueSettingsSchema, MultiViewSettingsSchema
from fastad.utils.progress import ProgressCallback
from fastad.utils.runs import split_runs

_OLD_FORMAT_WARNING = Diagnostic(
    DiagnosticCode.OUTDATED_MODEL,
    "the model is from fastad 0.2.0 or earlier, which takes repeated visits to a mostly empty view "
    "as normal; fit it again to have them reported",
)


@dataclass(frozen=True)
class CueMethod(ViewAwareMethod):
    """The method `cues`, which scores a frame by its strongest calibrated cue.

    Attributes:
        views: The fitted views. They share their cues, frame interval and region of interest, but
            no learned parameters.
    """

    name = "cues"
    sampling_requirements = SamplingRequirements(
        min_frame_interval=0.072,
        sequence_length=120,
        unsupervised_frame_budget=3600,
        min_frame_count=10,
        is_activity_weighted=True,
    )
    can_use_fast_decode = True

    views: tuple[ViewModel, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.views) <= MAX_VIEW_COUNT:
            raise ValueError(
                f"the view count must be from 1 to {MAX_VIEW_COUNT}, got {len(self.views)}"
            )
        if len(names := {tuple(cue.name for cue in view.cues) for view in self.views}) > 1:
            raise ValueError(f"all views must have the same cues, got {sorted(names)}")
        if len({view.object_model is None for view in self.views}) > 1:
            raise ValueError("either all views or none must have an object model")

    @classmethod
    @override
    def train(
        cls, training_data: TrainingData, config: FitConfig, progress: ProgressCallback
    ) -> tuple[Self, float]:
        method = cls((train_view(training_data, config, progress),))
        return method, cls.compute_threshold(DEFAULT_FALSE_ALARMS_PER_HOUR)

    @classmethod
    @override
    def compute_threshold(cls, false_alarms_per_hour: float) -> float:
        return calibration.compute_threshold(false_alarms_per_hour)

    @classmethod
    @override
    def combine_views(cls, methods: Sequence[Method]) -> Self:
        views = list[ViewModel]()
        for method in methods:
            if not isinstance(method, CueMethod):
                raise TypeError(f"methods must all be {cls.name!r}, got {method.name!r}")
            views += method.views
        # In a model of several views, a transition between backgrounds is normal.
        return cls(
            tuple(
                view.with_background_model(replace(view.background_model, is_trusted=True))
                for view in views
            )
        )

    @property
    @override
    def occupancy(self) -> float | None:
        return self.views[0].occupancy if len(self.views) == 1 else None

    @property
    @override
    def is_quiet(self) -> bool:
        return len(self.views) == 1 and self.views[0].is_quiet

    @property
    @override
    def hourly_occupancy(self) -> HourlyOccupancy:
        return self.views[0].hourly_occupancy

    @property
    @override
    def is_hour_quiet(self) -> np.ndarray:
        return np.all([view.hourly_occupancy.is_quiet for view in self.views], axis=0)

    @override
    def with_occupancy(self, occupancy: float, hourly: HourlyOccupancy | None = None) -> Self:
        if len(self.views) > 1:
            return self
        statistics = SceneStatistics(round(occupancy, 4), self.views[0].has_weather)
        view = replace(
            self.views[0],
            scene_statistics=statistics,
            hourly_occupancy=hourly or self.hourly_occupancy,
        )
        return replace(self, views=(view,))

    @override
    def with_roi(self, roi: RegionOfInterest) -> Self:
        return replace(self, views=tuple(view.with_roi(roi) for view in self.views))

    @classmethod
    @override
    def get_window(cls, frame_interval: float) -> TemporalWindow:
        return get_cue_window(frame_interval)

    @property
    def object_models(self) -> tuple[ObjectModel, ...]:
        """The object model of each view, or none in model formats before 6."""
        return tuple(view.object_model for view in self.views if view.object_model)

    @property
    @override
    def tracks_objects(self) -> bool:
        return bool(self.object_models)

    @property
    @override
    def reasons(self) -> tuple[Reason, ...]:
        return self.views[0].reason_classifier.reasons

    @property
    @override
    def map_shape(self) -> tuple[int, int]:
        return self.views[0].normality_model.map_shape

    @property
    @override
    def feature_dtype(self) -> np.dtype:
        return self.views[0].feature_dtype

    @override
    def extract_features(
        self,
        pyramids: np.ndarray,
        frame_interval: float,
        source_intervals: np.ndarray,
        out: np.ndarray,
    ) -> None:
        radius = get_cue_window(frame_interval).radius
        out["view_index"] = indices = self.match_views(pyramids[radius:-radius])
        for run in split_runs(indices):
            context = pyramids[run.start : run.stop + 2 * radius]
            self.views[indices[run.start]].extract_features(
                context, frame_interval, source_intervals[run], out[run]
            )

    @override
    def score_frames(
        self, features: np.ndarray, is_valid: np.ndarray, frames: slice, frame_interval: float
    ) -> FramePredictions:
        indices, parts = features["view_index"][frames], []
        for run in (runs := split_runs(indices)):
            view = self.views[indices[run.start]]
            run_frames = slice(frames.start + run.start, frames.start + run.stop)
            parts.append(
                score_view(view, FeatureWindow(features, is_valid, run_frames, frame_interval))
            )
        if len(parts) == 1:
            return parts[0]
        return FramePredictions(
            score=np.concatenate([part.score for part in parts]),
            compute_anomaly_maps=lambda: np.concatenate(
                [part.compute_anomaly_maps() for part in parts]
            ),
            detections=Detections.concatenate(
                part.detections.shift_frames(run.start)
                for part, run in zip(parts, runs, strict=True)
            ),
            view_state=np.hstack([part.view_state for part in parts]),
            activity=np.hstack([part.activity for part in parts]),
            observations=Observations.concatenate(
                part.observations.shift_frames(run.start)
                for part, run in zip(parts, runs, strict=True)
            ),
        )

    @override
    def suppress_false_positive(
        self, feedback_clip: FeedbackClip, max_score: float, *, dilate: bool
    ) -> Self:
        index = int(np.bincount(self.match_views(feedback_clip.pyramids)).argmax())
        updated = suppress_clip(self.views[index], feedback_clip, max_score, dilate=dilate)
        return replace(self, views=(*self.views[:index], updated, *self.views[index + 1 :]))

    @override
    def get_diagnostics(self, threshold: float) -> list[Diagnostic]:
        view = min(self.views, key=lambda view: view.calibration.duration_seconds)
        diagnostics = [] if view.scene_statistics else [_OLD_FORMAT_WARNING]
        return diagnostics + view.calibration.get_diagnostics(threshold)

    @override
    def describe(self, threshold: float) -> dict[str, Any]:
        views = [
            describe_tiles(view.normality_model.tile_models)
            | {
                "false_alarms": calibration.compute_false_alarm_rate(threshold),
                "calibration_seconds": view.calibration.duration_seconds,
                "backgrounds": len(view.background_model.backgrounds),
                "occupancy": view.occupancy,
                "is_quiet": view.is_quiet,
            }
            | view.describe_regimes()
            for view in self.views
        ]
        return views[0] if len(views) == 1 else views[0] | {"views": views}

    @override
    def serialize(self) -> tuple[Struct, dict[str, np.ndarray]]:
        if len(self.views) == 1:
            return self.views[0].serialize()
        settings, arrays = [], dict[str, np.ndarray]()
        for index, view in enumerate(self.views):
            view_settings, view_arrays = view.serialize()
            settings.append(view_settings)
            arrays |= add_prefix(view_arrays, f"view{index}.")
        return MultiViewSettingsSchema(views=settings), arrays

    @classmethod
    @override
    def deserialize(cls, settings: object, arrays: dict[str, np.ndarray], grid: int) -> Self:
        if "views" not in decode_json(settings, dict):
            view_settings = decode_json(settings, CueSettingsSchema)
            return cls((ViewModel.deserialize(view_settings, arrays, grid),))
        stored_views = decode_json(settings, MultiViewSettingsSchema).views[: MAX_VIEW_COUNT + 1]
        return cls(
            tuple(
                ViewModel.deserialize(view, select_by_prefix(arrays, f"view{index}."), grid)
                for index, view in enumerate(stored_views)
            )
        )

    def match_views(self, pyramids: np.ndarray) -> np.ndarray:
        """Return the index of the view with the most similar background for each of `pyramids`."""
        if len(self.views) == 1:
            return np.zeros(len(pyramids), int)
        descriptors, _ = compute_frame_descriptors(get_pyramid_level(pyramids, 1))
        return np.argmax(
            [view.background_model.compute_max_similarity(descriptors) for view in self.views],
            axis=0,
        )
