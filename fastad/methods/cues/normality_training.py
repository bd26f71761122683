"""Fitting of a view's `NormalityModel`, and of one without each cross-validation fold."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastad.core.config import FitConfig
from fastad.methods.base import TrainingData
from fastad.methods.cues import shape
from fastad.methods.cues.aggregation import get_cue_window
from fastad.methods.cues.background import BackgroundModel
from fastad.methods.cues.motion import MotionObservation, MotionVectors, extract_motion_vectors
from fastad.methods.cues.normality import NormalityModel
from fastad.methods.cues.rarity import compute_location_rarity
from fastad.methods.cues.shape import ShapeModel
from fastad.methods.cues.velocity import VelocityModel, compute_velocity_histogram
from fastad.methods.folds import FOLD_COUNT, FoldClip
from fastad.methods.sparse_combination.approximate_fit import cross_fit_approximately
from fastad.methods.sparse_combination.model import CombinationModel

type TileFit = Future[tuple[CombinationModel, list[CombinationModel]]]


class ObservedClip(NamedTuple):
    """A fold clip and its motion. The masks are bool, shape (frame_count, rows, cols).

    Attributes:
        fold_clip: The frames.
        observation: Their motion, in all cells.
        clear_mask: The cells that are learned and scored; see `presence.compute_clear_mask`.
        foreground_mask: See `BackgroundMatch.foreground_mask`.
    """

    fold_clip: FoldClip
    observation: MotionObservation
    clear_mask: np.ndarray
    foreground_mask: np.ndarray


def start_tile_fits(
    training_data: TrainingData, fold_clips: Sequence[FoldClip], config: FitConfig
) -> list[TileFit]:
    """Submit `cross_fit_approximately` for each tile to the executor of `training_data`."""
    radius = get_cue_window(training_data.frame_interval).radius
    fold_indices = [fold_clip.fold_index for fold_clip in fold_clips]
    clips_by_tile = zip(
        *(shape.get_tile_pyramids(fold_clip.pyramids, radius) for fold_clip in fold_clips),
        strict=True,
    )
    return [
        training_data.executor.submit(
            cross_fit_approximately, clips, fold_indices, training_data.is_all_normal, config
        )
        for clips in clips_by_tile
    ]


def fit_normality_models(
    training_data: TrainingData,
    clips: Sequence[ObservedClip],
    tile_fits: Sequence[TileFit],
    background_model: BackgroundModel,
) -> tuple[NormalityModel, list[NormalityModel], Sequence[np.ndarray]]:
    """Fit the statistics of the motion in `clips`, given the result of `start_tile_fits`.

    Returns:
        model: The model of the view.
        fold_models: For each fold, the model that excludes it.
        residuals: For each of `clips`, `shape.compute_residuals` under the model without its fold.
    """
    executor, radius = training_data.executor, get_cue_window(training_data.frame_interval).radius
    map_shape = background_model.backgrounds.shape[1:]

    def get_fold_tiles(fold: int) -> list[CombinationModel]:
        return [tile_fit.result()[1][fold] for tile_fit in tile_fits]

    def measure_clip(clip: ObservedClip) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pyramids, fold, _ = clip.fold_clip
        motion_weight = clip.observation.motion_weight * clip.clear_mask
        _, residual = shape.compute_residuals(get_fold_tiles(fold), pyramids, radius)
        log_residuals, weights = shape.compute_log_residuals_and_weights(
            residual, clip.observation._replace(motion_weight=motion_weight)
        )
        motion_weight *= clip.foreground_mask
        moment_sums = ShapeModel.compute_moment_sums(log_residuals, weights)
        return residual, moment_sums, motion_weight.sum(axis=0)

    def compute_histogram(fold: int) -> np.ndarray:
        vectors = [
            _extract_clear_vectors(clip) for clip in clips if clip.fold_clip.fold_index == fold
        ]
        return compute_velocity_histogram(vectors, map_shape)

    histograms = list(executor.map(compute_histogram, range(FOLD_COUNT)))

    def fit_velocity(excluded_fold: int | None) -> VelocityModel:
        included = [counts for fold, counts in enumerate(histograms) if fold != excluded_fold]
        return VelocityModel.fit(reduce(np.add, included))

    velocity_fits = executor.map(fit_velocity, range(FOLD_COUNT))
    residuals, *columns = zip(*executor.map(measure_clip, clips), strict=True)
    moment_sums, motion_counts = map(np.array, columns)
    fold_indices = np.array([clip.fold_clip.fold_index for clip in clips])
    fold_models = [
        NormalityModel(
            get_fold_tiles(fold),
            fold_velocity_model,
            compute_location_rarity(motion_counts[fold_indices != fold].sum(axis=0)),
            ShapeModel.fit(moment_sums[fold_indices != fold].sum(axis=0)),
            background_model,
        )
        for fold, fold_velocity_model in enumerate(velocity_fits)
    ]
    if training_data.is_all_normal:
        velocity_model = fit_velocity(None)
        shape_model = ShapeModel.fit(moment_sums.sum(axis=0))
        location_rarity = compute_location_rarity(motion_counts.sum(axis=0))
    else:  # motion that occurs in only one fold is not normal
        velocity_model = VelocityModel.intersect([model.velocity_model for model in fold_models])
        location_rarity = np.max([model.location_rarity for model in fold_models], axis=0)
        shape_model = ShapeModel(
            np.min([model.shape_model.max_log_residual for model in fold_models], axis=0)
        )
    tiles = [tile_fit.result()[0] for tile_fit in tile_fits]
    model = NormalityModel(tiles, velocity_model, location_rarity, shape_model, background_model)
    return model, fold_models, residuals


def _extract_clear_vectors(clip: ObservedClip) -> MotionVectors:
    vectors = extract_motion_vectors(clip.observation.flow)
    clear_mask = clip.clear_mask.reshape(len(clip.clear_mask), -1)
    is_clear = clear_mask[vectors.frame_index, vectors.cell_index]
    return MotionVectors(*(column[is_clear] for column in vectors))
