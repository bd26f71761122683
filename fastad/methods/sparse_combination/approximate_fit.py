"""Cross-validated fitting for the default method, at a tenth of the cost of `cross_fit`.

The folds share one PCA and its features, and subspace iteration replaces each eigendecomposition.
"""

from collections.abc import Sequence

import numpy as np

from fastad.core.config import FitConfig
from fastad.methods.folds import FOLD_COUNT
from fastad.methods.sparse_combination.combinations import train_approximate_combinations
from fastad.methods.sparse_combination.cubes import CubeIndices, PyramidClips, find_moving_cubes
from fastad.methods.sparse_combination.model import CombinationModel
from fastad.methods.sparse_combination.pca import fit_approximate_projection
from fastad_ext import FEATURE_DIM, REGION_COUNT, gather_cubes

_MAX_PCA_CUBE_COUNT = 4000  # three times as many explain 2% more of the held-out variance
# Per region, for normal footage and for footage that may contain anomalies, whose scan waits for
# the fit. Consecutive cubes share four of five frames, so more add little.
_MAX_NORMAL_REGION_CUBES, _MAX_MIXED_REGION_CUBES = 1000, 400


def cross_fit_approximately(
    clips: PyramidClips, fold_indices: Sequence[int], is_all_normal: bool, config: FitConfig
) -> tuple[CombinationModel, list[CombinationModel]]:
    """Fit a model on all `clips`, and one without each fold.

    Args:
        clips: One or more sequences of consecutive pyramids of one tile.
        fold_indices: The fold of each clip.
        is_all_normal: If False, the full model excludes the cubes that are abnormal under the
            model that was fitted without their fold.
        config: Supplies the error bound and the sparsity.

    Returns:
        The full model, and for each fold the model that excludes it.
    """
    cubes = _limit_cubes_per_region(
        [find_moving_cubes(clip) for clip in clips],
        _MAX_NORMAL_REGION_CUBES if is_all_normal else _MAX_MIXED_REGION_CUBES,
    )
    pca_samples = zip(clips, _subsample_evenly(cubes, _MAX_PCA_CUBE_COUNT), strict=True)
    projection = fit_approximate_projection(
        np.concatenate([gather_cubes(clip, *sample) for clip, sample in pca_samples])
    )
    regions = np.concatenate([clip_regions for clip_regions, _ in cubes])
    cube_counts = [len(clip_regions) for clip_regions, _ in cubes]
    features = np.empty((len(regions), FEATURE_DIM), np.float32)
    parts = [
        slice(stop - count, stop)
        for count, stop in zip(cube_counts, np.cumsum(cube_counts), strict=True)
    ]
    for clip, clip_cubes, part in zip(clips, cubes, parts, strict=True):
        features[part] = projection(clip, *clip_cubes)
    cube_folds, is_inlier = np.repeat(fold_indices, cube_counts), np.ones(len(regions), bool)
    fold_sets = [
        train_approximate_combinations(features, regions, cube_folds != fold, config)
        for fold in range(FOLD_COUNT)
    ]
    if not is_all_normal:
        for part, fold in zip(parts, fold_indices, strict=True):
            match_indices, _ = fold_sets[fold].match_combinations(features[part], regions[part])
            is_inlier[part] = match_indices >= 0
    full_set = train_approximate_combinations(features, regions, is_inlier, config)
    match_indices, _ = full_set.match_combinations(features, regions)
    return (
        CombinationModel.from_matches(
            projection, full_set, match_indices[is_inlier], regions[is_inlier]
        ),
        [CombinationModel(projection, fold_set, checking_ratio=0) for fold_set in fold_sets],
    )


def _limit_cubes_per_region(cubes: list[CubeIndices], max_count: int) -> list[CubeIndices]:
    """Return up to `max_count` of each region's `cubes`, evenly spaced in time."""
    counts = np.array([np.bincount(regions, minlength=REGION_COUNT) for regions, _ in cubes])
    totals = counts.sum(axis=0)
    # Added to a cube's index in its clip, these give its rank in its region over all clips.
    rank_offsets = counts.cumsum(axis=0) - counts.cumsum(axis=1)
    limited = []
    for (regions, first_frames), offsets in zip(cubes, rank_offsets, strict=True):
        ranks = np.arange(len(regions)) + offsets[regions]
        is_selected = ranks * max_count % totals[regions] < max_count
        limited.append((regions[is_selected], first_frames[is_selected]))
    return limited


def _subsample_evenly(cubes: list[CubeIndices], max_count: int) -> list[CubeIndices]:
    """Return evenly spaced `cubes`, at most `max_count` of them plus one per clip."""
    step = sum(len(regions) for regions, _ in cubes) / max_count
    if step <= 1:
        return cubes
    selections = [np.arange(0, len(regions) - 0.5, step).astype(int) for regions, _ in cubes]
    return [
        (regions[selection], first_frames[selection])
        for (regions, first_frames), selection in zip(cubes, selections, strict=True)
    ]
