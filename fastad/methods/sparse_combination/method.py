"""Sparse combination learning (Lu, Shi and Jia). docs/paper.md lists the deviations."""

from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np

from fastad.core.config import FitConfig
from fastad.core.detections import Detections, Reason
from fastad.core.score_rows import ActivityFlag
from fastad.methods.base import (
    FeedbackClip,
    FramePredictions,
    Method,
    SamplingRequirements,
    TemporalWindow,
    TrainingData,
)
from fastad.methods.components import find_other_components
from fastad.methods.folds import split_folds
from fastad.methods.smoothing import compute_window_sums
from fastad.methods.sparse_combination.cubes import split_by_scale
from fastad.methods.sparse_combination.model import (
    REGION_GRID_SHAPE,
    SCALE_WEIGHTS,
    CombinationModel,
    cross_fit,
    describe_tiles,
)
from fastad.methods.sparse_combination.threshold import (
    estimate_threshold_from_mixed,
    estimate_threshold_from_normal,
)
from fastad.schemas import decode_json
from fastad.schemas.model import SparseCombinationSettingsSchema
from fastad.utils.progress import ProgressCallback
from fastad_ext import CUBE_DEPTH
from fastad_ext.grid import find_peak_component_boxes

_SMOOTHING_RADIUS_SECONDS = 0.5  # of the moving average of V
_BOX_FRACTION = 0.5  # of the peak, above which a region is in a box
_MIN_OTHER_SCORE = 1.0  # of a detection besides the strongest: one abnormal cube
_MIN_THRESHOLD = 0.5  # for scenes with no abnormal cube in training


@dataclass(frozen=True)
class SparseCombinationMethod(Method):
    """The method `paper`: a moving cube is abnormal if no combination of its region fits it."""

    name = "paper"
    sampling_requirements = SamplingRequirements(
        min_frame_interval=0, sequence_length=60, unsupervised_frame_budget=3000, min_frame_count=50
    )
    reasons = (
        Reason("shape", "motion unlike the usual motion here"),
        Reason("place", "motion where there is usually none"),
    )

    combination_model: CombinationModel

    @classmethod
    @override
    def train(
        cls, training_data: TrainingData, config: FitConfig, progress: ProgressCallback
    ) -> tuple[Self, float]:
        window = cls.get_window(training_data.frame_interval)
        clips, fold_indices, _ = zip(*split_folds(training_data, window.radius), strict=True)
        full_fit, fold_fits = cross_fit(clips, fold_indices, training_data, config, progress)
        indicators = training_data.executor.map(
            lambda clip, fold: fold_fits[fold].score_cubes(clip).v, clips, fold_indices
        )
        held_out_scores = np.concatenate(
            [
                _compute_window_means(v, np.ones(len(v), bool), slice(0, len(v)), window)
                for v in indicators
            ]
        )
        if training_data.is_all_normal:
            return cls(full_fit.result()), estimate_threshold_from_normal(
                held_out_scores, _MIN_THRESHOLD
            )
        return cls(full_fit.result()), estimate_threshold_from_mixed(
            held_out_scores, _MIN_THRESHOLD, training_data.max_incident_frames
        )

    @override
    def suppress_false_positive(
        self, feedback_clip: FeedbackClip, max_score: float, *, dilate: bool
    ) -> Self:
        """Add combinations that cover all abnormal cubes of the clip."""
        window = self.get_window(feedback_clip.frame_interval)
        labeled = feedback_clip.labeled_frames
        margin = window.radius + window.lookback
        clip = feedback_clip.pyramids[max(0, labeled.start - margin) : labeled.stop + margin]
        if len(clip) < CUBE_DEPTH:
            return self
        return type(self)(self.combination_model.cover_clip(clip))

    @classmethod
    @override
    def get_window(cls, frame_interval: float) -> TemporalWindow:
        radius = int(_SMOOTHING_RADIUS_SECONDS / frame_interval + 0.05)
        return TemporalWindow(CUBE_DEPTH // 2, radius, radius, cut_lookahead=2)

    @property
    @override
    def map_shape(self) -> tuple[int, int]:
        return REGION_GRID_SHAPE

    @property
    @override
    def feature_dtype(self) -> np.dtype:
        return np.dtype(
            [("v", "f4"), ("anomaly_map", "f4", REGION_GRID_SHAPE), ("has_motion", "?")], align=True
        )

    @override
    def extract_features(
        self,
        pyramids: np.ndarray,
        frame_interval: float,
        source_intervals: np.ndarray,
        out: np.ndarray,
    ) -> None:
        cube_scores = self.combination_model.score_cubes(pyramids)
        anomaly_maps = np.zeros((len(out), *REGION_GRID_SHAPE), np.float32)
        for weight, flags in zip(
            SCALE_WEIGHTS, split_by_scale(cube_scores.is_abnormal), strict=True
        ):
            # A cube's weight is divided among the cells that it covers.
            frame_count, rows, cols = flags.shape
            cells = anomaly_maps.reshape(
                frame_count, rows, REGION_GRID_SHAPE[0] // rows, cols, REGION_GRID_SHAPE[1] // cols
            )
            cells += flags[:, :, None, :, None] * (weight / (cells.shape[2] * cells.shape[4]))
        out["v"], out["anomaly_map"] = cube_scores.v, _blur_maps(anomaly_maps)
        out["has_motion"] = cube_scores.residual.any(axis=(1, 2))

    @override
    def score_frames(
        self, features: np.ndarray, is_valid: np.ndarray, frames: slice, frame_interval: float
    ) -> FramePredictions:
        score, anomaly_maps = (
            _compute_window_means(
                features[field_name], is_valid, frames, self.get_window(frame_interval)
            )
            for field_name in ("v", "anomaly_map")
        )
        boxes = find_peak_component_boxes(anomaly_maps, _BOX_FRACTION)
        strongest = self._build_detections(np.arange(len(score)), anomaly_maps, boxes, score)
        others = self._detect_others(anomaly_maps, boxes, score)
        return FramePredictions(
            score,
            lambda: anomaly_maps,
            Detections.concatenate([strongest[(score > 0) | boxes.any(axis=1)], others]),
            activity=ActivityFlag.OBJECT * features["has_motion"][frames],
        )

    def _detect_others(self, maps: np.ndarray, boxes: np.ndarray, scores: np.ndarray) -> Detections:
        """Detect the regions apart from each frame's box that reach half of its map's peak.

        A map sums to about its frame's V, so a region scores its own part of V.
        """
        candidates = np.flatnonzero(scores >= _MIN_OTHER_SCORE)
        relative_maps = maps[candidates]
        relative_maps /= relative_maps.max(axis=(1, 2), keepdims=True).clip(1e-9)
        components = find_other_components(
            relative_maps, boxes[candidates], _BOX_FRACTION, _BOX_FRACTION
        )
        if components is None:
            return Detections.empty()
        components = components._replace(map_index=candidates[components.map_index])
        other_maps = components.extract_maps(maps)
        others = self._build_detections(
            components.map_index,
            other_maps,
            find_peak_component_boxes(other_maps, _BOX_FRACTION),
            np.minimum(other_maps.sum(axis=(1, 2)), scores[components.map_index]),
        )
        return others[others.score >= _MIN_OTHER_SCORE]

    def _build_detections(
        self, frame_indexes: np.ndarray, maps: np.ndarray, boxes: np.ndarray, scores: np.ndarray
    ) -> Detections:
        """Return one detection per map, whose reason is whether its peak region is untrained."""
        region_count = REGION_GRID_SHAPE[0] * REGION_GRID_SHAPE[1]
        peak_regions = maps.reshape(-1, region_count).argmax(axis=1)
        is_untrained = self.combination_model.combinations.counts[-region_count:][peak_regions] == 0
        return Detections(
            frame_indexes, boxes, scores, is_untrained, np.zeros(len(maps)), self.reasons
        )

    @override
    def describe(self, threshold: float) -> dict[str, Any]:
        return describe_tiles([self.combination_model])

    @override
    def serialize(self) -> tuple[SparseCombinationSettingsSchema, dict[str, np.ndarray]]:
        return self.combination_model.serialize()

    @classmethod
    @override
    def deserialize(cls, settings: object, arrays: dict[str, np.ndarray], grid: int) -> Self:
        FitConfig(method=cls.name, grid=grid)  # validates `grid`
        return cls(
            CombinationModel.deserialize(
                decode_json(settings, SparseCombinationSettingsSchema), arrays
            )
        )


def _compute_window_means(
    values: np.ndarray, is_valid: np.ndarray, frames: slice, window: TemporalWindow
) -> np.ndarray:
    """Return the mean of `values` over the valid frames in the window of each of `frames`."""
    weights = is_valid.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    sums, counts = (
        compute_window_sums(x, frames, window.lookback, window.lookahead) for x in (values, weights)
    )
    return sums / np.maximum(counts, 1)


def _blur_maps(maps: np.ndarray) -> np.ndarray:
    """Apply a separable (0.5, 1, 0.5) filter, since only some of an object's cubes are abnormal."""
    # With frames on the last axis, each operation runs over long contiguous spans.
    maps = maps.transpose(1, 2, 0).copy()
    for view in maps, maps.swapaxes(0, 1):
        half = view / 2
        view[1:] += half[:-1]
        view[:-1] += half[1:]
    return maps.transpose(2, 0, 1)
