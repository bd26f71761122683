"""Selection of moving cubes, and extraction of their features.

A cube is one 10x10 region over five consecutive frames. `CubeIndices` identifies cubes by two int32
arrays: the region index and the first frame.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fastad_ext import (
    CUBE_DEPTH,
    FEATURE_DIM,
    PATCH_SIZE,
    SCALE_SHAPES,
    Projection,
    compute_region_differences,
)

# A cube is static if its four frame differences sum to at most this many gray levels.
MOTION_THRESHOLD = 400

type PyramidClips = Sequence[np.ndarray]
type CubeIndices = tuple[np.ndarray, np.ndarray]  # sorted by region


def find_moving_cubes(pyramids: np.ndarray, is_trained: np.ndarray | None = None) -> CubeIndices:
    """Return the cubes whose temporal change exceeds `MOTION_THRESHOLD`.

    Args:
        pyramids: uint8, shape (frame_count, PYRAMID_BYTES).
        is_trained: bool, shape (REGION_COUNT,). If given, flicker is ignored where it is False.
    """
    changes = compute_region_differences(pyramids).astype(np.int32)
    if changes.max(initial=0) * (CUBE_DEPTH - 1) <= MOTION_THRESHOLD:
        return np.zeros(0, np.int32), np.zeros(0, np.int32)
    steps = [changes[i : len(changes) - (CUBE_DEPTH - 2) + i] for i in range(CUBE_DEPTH - 1)]
    total = reduce(np.add, steps)
    is_moving = total > MOTION_THRESHOLD
    if is_trained is not None:
        # Flicker changes one or two of the frame differences, whereas motion changes most.
        min_change = total >> 4
        change_counts = reduce(np.add, [(step > min_change).view(np.uint8) for step in steps])
        is_moving &= is_trained | (change_counts > 2)
    regions, first_frames = np.divmod(np.flatnonzero(is_moving.T), len(is_moving))
    return regions.astype(np.int32), first_frames.astype(np.int32)


def split_by_scale(values: np.ndarray) -> list[np.ndarray]:
    """Split (count, REGION_COUNT) `values` into one (count, rows, cols) array per scale."""
    grids, start = [], 0
    for height, width in SCALE_SHAPES:
        rows, cols = height // PATCH_SIZE, width // PATCH_SIZE
        grids.append(values[:, start : start + rows * cols].reshape(-1, rows, cols))
        start += rows * cols
    return grids


def subsample_cubes(cubes: list[CubeIndices], max_count: int) -> list[CubeIndices]:
    """Return a deterministic random sample of about `max_count` of the `cubes`, or all if fewer."""
    fraction = max_count / max(1, sum(len(regions) for regions, _ in cubes))
    rng = np.random.default_rng(0)
    keep_masks = [rng.random(len(regions)) < fraction for regions, _ in cubes]
    return [
        (regions[keep], first_frames[keep])
        for (regions, first_frames), keep in zip(cubes, keep_masks, strict=True)
    ]


def extract_features_by_region(
    clips: PyramidClips, cubes: list[CubeIndices], projection: Projection
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `projection` to the `cubes` of each of `clips`, and sort the features by region.

    Returns:
        features: float32, shape (cube_count, FEATURE_DIM).
        regions: int32, shape (cube_count,), in ascending order.
    """
    regions = np.concatenate([np.empty(0, np.int32), *(regions for regions, _ in cubes)])
    sorted_indices = np.argsort(np.argsort(regions, kind="stable"))
    features = np.empty((len(regions), FEATURE_DIM), np.float32)
    for clip, (clip_regions, first_frames) in zip(clips, cubes, strict=True):
        destination, sorted_indices = np.split(sorted_indices, [len(clip_regions)])
        features[destination] = projection(clip, clip_regions, first_frames)
    return features, np.sort(regions)
