"""The sparse combinations of one tile: fitting, testing and storage."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastad.core.config import FitConfig
from fastad.methods.base import TrainingData
from fastad.methods.folds import FOLD_COUNT
from fastad.methods.sparse_combination.combinations import fit_covering_bases, train_combinations
from fastad.methods.sparse_combination.cubes import (
    CubeIndices,
    PyramidClips,
    extract_features_by_region,
    find_moving_cubes,
    split_by_scale,
    subsample_cubes,
)
from fastad.methods.sparse_combination.pca import fit_projection
from fastad.methods.storage import get_validated_array
from fastad.schemas.model import SparseCombinationSettingsSchema
from fastad.utils.progress import ProgressCallback
from fastad_ext import (
    CUBE_DEPTH,
    CUBE_VOXELS,
    FEATURE_DIM,
    PATCH_SIZE,
    REGION_COUNT,
    SCALE_SHAPES,
    CombinationSet,
    Projection,
    gather_cubes,
)

# The regions of the finest scale.
REGION_GRID_SHAPE = (SCALE_SHAPES[-1][0] // PATCH_SIZE, SCALE_SHAPES[-1][1] // PATCH_SIZE)
_MAX_PCA_CUBE_COUNT = 12_000
_MAX_FEATURE_COUNT = 200_000  # 80 MB; only a long sample of a very busy scene has more
_MAX_STORED_COMBINATIONS = 2**16  # training yields at most two thirds of this
SCALE_WEIGHTS = (4, 2, 1)  # of an abnormal cube in V, from the coarsest scale to the finest
_REGION_WEIGHTS = np.repeat(
    np.array(SCALE_WEIGHTS, np.float32), np.prod(SCALE_SHAPES, axis=1) // PATCH_SIZE**2
)


class CubeScores(NamedTuple):
    """The result of testing the cubes of consecutive frames.

    Attributes:
        v: float32, shape (frame_count,). The paper's indicator V, a weighted count of abnormal
            cubes.
        is_abnormal: float32, shape (frame_count, REGION_COUNT). 1 where no combination fits,
            otherwise 0.
        residual: float32, shape (frame_count, *REGION_GRID_SHAPE). The feature's standard deviation
            before normalization, times its mean squared error to the power 1.5; 0 for a static
            cube.
    """

    v: np.ndarray
    is_abnormal: np.ndarray
    residual: np.ndarray


@dataclass(frozen=True)
class CombinationModel:
    """The PCA projection, and the combinations that reconstruct each region's normal cubes.

    Attributes:
        projection: The map from a cube's pixels to its normalized PCA feature.
        combinations: The bases of all regions.
        checking_ratio: Fraction of the available combinations that were tried for the training
            features before one fitted.
    """

    projection: Projection
    combinations: CombinationSet
    checking_ratio: float

    @classmethod
    def fit(
        cls, clips: PyramidClips, config: FitConfig, outlier_filters: Sequence[Self] | None = None
    ) -> Self:
        """Fit the projection and the combinations to normal clips.

        Args:
            clips: Sequences of consecutive pyramids of one tile.
            config: Supplies the error bound and the sparsity.
            outlier_filters: For each clip, a model that was fitted without it. The cubes that this
                model finds abnormal are excluded.
        """
        cubes = [find_moving_cubes(clip) for clip in clips]
        if outlier_filters:
            cubes = list(map(cls._remove_outliers, outlier_filters, clips, cubes, strict=True))
        pca_samples = zip(clips, subsample_cubes(cubes, _MAX_PCA_CUBE_COUNT), strict=True)
        pixels = [gather_cubes(clip, *sample) for clip, sample in pca_samples]
        projection = fit_projection(np.concatenate([np.empty((0, CUBE_VOXELS), np.int16), *pixels]))
        features, regions = extract_features_by_region(
            clips, subsample_cubes(cubes, _MAX_FEATURE_COUNT), projection
        )
        bases_by_region = [
            train_combinations(region_features, config.sparsity, config.error_bound)
            for region_features in np.split(
                features, np.searchsorted(regions, range(1, REGION_COUNT))
            )
        ]
        combinations = _build_combination_set(bases_by_region, config.sparsity, config.error_bound)
        match_indices = combinations.match_combinations(features, regions)[0]
        return cls.from_matches(projection, combinations, match_indices, regions)

    @classmethod
    def from_matches(
        cls,
        projection: Projection,
        combinations: CombinationSet,
        match_indices: np.ndarray,
        regions: np.ndarray,
    ) -> Self:
        """Create a model, given the `match_indices` and `regions` of its training features."""
        available_counts = combinations.counts[regions]
        tried_counts = np.where(match_indices < 0, available_counts, match_indices + 1)
        return cls(
            projection, combinations, float(tried_counts.sum() / max(1, available_counts.sum()))
        )

    def cover_clip(self, clip: np.ndarray) -> Self:
        """Return a copy with added combinations that fit the abnormal cubes of `clip`."""
        current, sparsity = self.combinations, self.combinations.bases.shape[2]
        regions, first_frames = find_moving_cubes(clip)
        features = self.projection(clip, regions, first_frames)
        is_unmatched = current.match_combinations(features, regions)[0] < 0
        bases_by_region = [
            [
                *bases,
                *fit_covering_bases(
                    features[is_unmatched & (regions == region)], sparsity, current.bound
                ),
            ]
            for region, bases in enumerate(np.split(current.bases, current.counts.cumsum()[:-1]))
        ]
        return replace(
            self, combinations=_build_combination_set(bases_by_region, sparsity, current.bound)
        )

    def score_cubes(self, pyramids: np.ndarray) -> CubeScores:
        """Test the cubes that are centered on each frame of `pyramids[2:-2]`."""
        regions, first_frames = find_moving_cubes(pyramids, is_trained=self.combinations.counts > 0)
        is_abnormal, residual = np.zeros(
            (2, len(pyramids) - CUBE_DEPTH + 1, REGION_COUNT), np.float32
        )
        if len(regions):
            features, std = self.projection.project_with_std(pyramids, regions, first_frames)
            match_indices, error = self.combinations.match_combinations(features, regions)
            is_abnormal[first_frames, regions] = match_indices < 0
            # With an exponent of 0.5, a dense crowd would raise the residual as much as a poor fit.
            residual[first_frames, regions] = std * (error.clip(0) / FEATURE_DIM) ** 1.5
        v = np.vecdot(is_abnormal, _REGION_WEIGHTS)
        return CubeScores(v, is_abnormal, split_by_scale(residual)[-1])

    def serialize(self) -> tuple[SparseCombinationSettingsSchema, dict[str, np.ndarray]]:
        """Return the settings, and the arrays by stored name."""
        settings = SparseCombinationSettingsSchema(
            bound=self.combinations.bound, checking_ratio=self.checking_ratio
        )
        return settings, {
            "projection": self.projection.matrix,
            "offset": self.projection.offset,
            "bases": self.combinations.bases,
            "counts": self.combinations.counts,
        }

    @classmethod
    def deserialize(
        cls, settings: SparseCombinationSettingsSchema, arrays: dict[str, np.ndarray]
    ) -> Self:
        """Restore a model from its stored `settings` and `arrays`."""
        error_bound = FitConfig(bound=settings.bound).error_bound
        matrix, offset, bases = (
            get_validated_array(arrays, name, np.float32)
            for name in ("projection", "offset", "bases")
        )
        if len(bases) > _MAX_STORED_COMBINATIONS:
            raise ValueError(
                f"the basis count must be at most {_MAX_STORED_COMBINATIONS}, got {len(bases)}"
            )
        combinations = CombinationSet(
            bases, get_validated_array(arrays, "counts", np.int32), error_bound
        )
        return cls(Projection(matrix, offset), combinations, settings.checking_ratio)

    def _remove_outliers(self, pyramids: np.ndarray, cubes: CubeIndices) -> CubeIndices:
        features = self.projection(pyramids, *cubes)
        is_inlier = self.combinations.match_combinations(features, cubes[0])[0] >= 0
        return cubes[0][is_inlier], cubes[1][is_inlier]


def cross_fit(
    clips: PyramidClips,
    fold_indices: Sequence[int],
    training_data: TrainingData,
    config: FitConfig,
    progress: ProgressCallback,
) -> tuple[Future[CombinationModel], list[CombinationModel]]:
    """Fit one model without each fold, and start a fit of all clips in the background.

    Unless the clips are all normal, the full fit excludes the cubes that are abnormal under the
    model that was fitted without their fold.

    Args:
        clips: Sequences of consecutive pyramids of one tile.
        fold_indices: The fold of each clip.
        training_data: Supplies the executor and `is_all_normal`.
        config: Supplies the error bound and the sparsity.
        progress: Called after each fold's fit.

    Returns:
        The future of the full fit, and for each fold the model that excludes it.
    """

    def fit_without_fold(fold: int) -> CombinationModel:
        return CombinationModel.fit(
            [
                clip
                for clip, clip_fold in zip(clips, fold_indices, strict=True)
                if clip_fold != fold
            ],
            config,
        )

    progress("training", 0)
    full_fit = (
        training_data.executor.submit(CombinationModel.fit, clips, config)
        if training_data.is_all_normal
        else None
    )
    fold_fits = []
    for fold_fit in training_data.executor.map(fit_without_fold, range(FOLD_COUNT)):
        fold_fits.append(fold_fit)
        progress("training", len(fold_fits) / (FOLD_COUNT + 1))
    if full_fit is None:
        outlier_filters = [fold_fits[fold] for fold in fold_indices]
        full_fit = training_data.executor.submit(
            CombinationModel.fit, clips, config, outlier_filters
        )
    return full_fit, fold_fits


def describe_tiles(tile_models: list[CombinationModel]) -> dict[str, Any]:
    """Return the shared settings and the pooled statistics of `tile_models`."""
    counts = np.concatenate([tile.combinations.counts for tile in tile_models])
    trained_counts = counts[counts > 0] if counts.any() else counts
    return {
        "lambda": tile_models[0].combinations.bound,
        "s": tile_models[0].combinations.bases.shape[2],
        "regions": len(counts),
        "regions_trained": int(np.count_nonzero(counts)),
        "k_mean": float(trained_counts.mean()),
        "k_variance": float(trained_counts.var()),
        "k_per_region": counts.tolist(),
        "checking_ratio": float(np.mean([tile.checking_ratio for tile in tile_models])),
    }


def _build_combination_set(
    bases_by_region: list[list[np.ndarray]], sparsity: int, error_bound: float
) -> CombinationSet:
    """Pack the bases of all regions into the layout of the kernels."""
    counts = np.array([len(bases) for bases in bases_by_region], np.int32)
    bases = np.array([basis for bases in bases_by_region for basis in bases], np.float32)
    return CombinationSet(bases.reshape(-1, FEATURE_DIM, sparsity), counts, error_bound)
