"""The reconstruction error of moving cubes under the sparse combinations."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastad.methods.cues.cell_maps import apply_gaussian_blur, compute_mean_and_std
from fastad.methods.cues.motion import MotionObservation
from fastad.methods.sparse_combination.model import CombinationModel
from fastad.preprocessing.roi import split_tiles, stitch_tiles
from fastad_ext import CUBE_DEPTH
from fastad_ext.grid import pool_regions

_CONTRAST_PIXEL_STRIDE = 7  # subsampling of the thumbnail
_CONTRAST_OFFSET, _RESIDUAL_OFFSET = 8, 0.3  # keep the log ratio finite where either is zero
_POOLING_SIGMA_REGIONS, _FRAME_POOLING_WEIGHT = 0.8, 0.05
_PRIOR_MOMENT_SUMS = (1e-9, 0, 1e-9)  # mean 0 and variance 1 if nothing moved in training


def get_tile_pyramids(pyramids: np.ndarray, radius: int) -> list[np.ndarray]:
    """Split `pyramids` by tile, trimmed so that cubes are centered on `[radius:-radius]`."""
    margin = radius - CUBE_DEPTH // 2
    return split_tiles(pyramids[margin : len(pyramids) - margin])


def compute_residuals(
    tile_models: list[CombinationModel], pyramids: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Score the frames `pyramids[radius:-radius]` with each of `tile_models`.

    Returns:
        v: float32, shape (frame_count,). The paper's anomaly indicator V, summed over the tiles.
        residual: float32, shape (frame_count, region_rows, region_cols). `CubeScores.residual` of
            the whole frame.
    """
    tile_scores = [
        tile.score_cubes(tile_pyramids)
        for tile, tile_pyramids in zip(
            tile_models, get_tile_pyramids(pyramids, radius), strict=True
        )
    ]
    v = np.sum([scores.v for scores in tile_scores], axis=0)
    return v, stitch_tiles([scores.residual for scores in tile_scores])


def compute_log_residuals_and_weights(
    residual: np.ndarray, observation: MotionObservation
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of `residual` relative to the frame's contrast, and each region's weight.

    Illumination changes and camera shake also leave large residuals, so the weight is nonzero only
    where `observation` has motion in a stable frame. Both results have the shape of `residual`,
    (frame_count, region_rows, region_cols).
    """
    weight = (
        pool_regions(observation.motion_weight, use_maximum=True)
        * (residual > 0)
        * observation.is_stable[:, None, None]
    )
    pixels = observation.thumbnail.reshape(len(residual), -1)[:, ::_CONTRAST_PIXEL_STRIDE]
    contrast = (pixels.std(axis=1, dtype=np.float64) + _CONTRAST_OFFSET).astype(np.float32)
    return np.log((residual + _RESIDUAL_OFFSET) / contrast[:, None, None]), weight


@dataclass(frozen=True)
class ShapeModel:
    """The normal range of each region's reconstruction error.

    Attributes:
        max_log_residual: float32, shape (region_rows, region_cols). The mean plus one standard
            deviation of the log residuals in training.
    """

    max_log_residual: np.ndarray

    @classmethod
    def fit(cls, moment_sums: np.ndarray) -> Self:
        """Fit the model to `moment_sums`, pooled over neighboring regions and the whole frame."""
        pooled_sums = (
            apply_gaussian_blur(moment_sums, _POOLING_SIGMA_REGIONS, _POOLING_SIGMA_REGIONS)
            + _FRAME_POOLING_WEIGHT * moment_sums.mean(axis=(0, 1))
            + _PRIOR_MOMENT_SUMS
        )
        mean, std = compute_mean_and_std(pooled_sums)
        return cls((mean + std).astype(np.float32))

    @staticmethod
    def compute_moment_sums(log_residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sum `weights * log_residuals**k` over the frames, for k of 0, 1 and 2.

        Returns:
            float64, shape (region_rows, region_cols, 3). The sums of several clips can be added.
        """
        return np.stack(
            [(weights * log_residuals**k).sum(axis=0, dtype=float) for k in range(3)], axis=-1
        )

    def score_residuals(self, log_residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `clip(log_residuals - max_log_residual, 0, 2) * weights`."""
        return (log_residuals - self.max_log_residual).clip(0, 2) * weights
