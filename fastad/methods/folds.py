"""Blocked cross-validation, so that each frame is scored by a model not trained on it."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fastad.methods.base import TrainingData

FOLD_COUNT = 3
# Folds are interleaved in time, so that each has both day and night. Footage that may contain
# anomalies gets longer blocks, so that an anomaly rarely leaks from one fold into another.
_NORMAL_BLOCKS_PER_FOLD, _MIXED_BLOCKS_PER_FOLD = 6, 2


class FoldClip(NamedTuple):
    """The part of a training clip that lies in one block.

    Consecutive parts of a clip overlap by twice the window radius, so their features are
    contiguous.

    Attributes:
        pyramids: uint8, shape (frame_count, pyramid_bytes).
        fold_index: The block's fold, below `FOLD_COUNT`.
        clip_index: Index into `TrainingData.clips`.
    """

    pyramids: np.ndarray
    fold_index: int
    clip_index: int


def split_folds(
    training_data: TrainingData, radius: int, min_block_seconds: float = 0
) -> list[FoldClip]:
    """Split the training clips into equal time blocks, assigned to the folds round-robin.

    Args:
        training_data: The clips to split.
        radius: Frames of context on each side of a frame.
        min_block_seconds: Use fewer blocks if they would be shorter, down to one per fold.

    Returns:
        The parts of the clips, in time order.
    """
    blocks_per_fold = (
        _NORMAL_BLOCKS_PER_FOLD if training_data.is_all_normal else _MIXED_BLOCKS_PER_FOLD
    )
    total_count = sum(max(0, len(clip) - 2 * radius) for clip in training_data.clips)
    while (
        blocks_per_fold > 1
        and total_count * training_data.frame_interval
        < FOLD_COUNT * blocks_per_fold * min_block_seconds
    ):
        blocks_per_fold -= 1
    block_ends = (
        np.linspace(0, total_count, FOLD_COUNT * blocks_per_fold + 1)[1:]
        .round()
        .astype(int)
        .tolist()
    )
    fold_clips, assigned_count = [], 0
    for clip_index, clip in enumerate(training_data.clips):
        while len(clip) > 2 * radius:
            block_index = next(i for i, end in enumerate(block_ends) if end > assigned_count)
            frame_count = min(len(clip) - 2 * radius, block_ends[block_index] - assigned_count)
            fold_clips.append(
                FoldClip(clip[: frame_count + 2 * radius], block_index % FOLD_COUNT, clip_index)
            )
            clip, assigned_count = clip[frame_count:], assigned_count + frame_count
    return fold_clips


def group_by_clip(fold_clips: Sequence[FoldClip]) -> list[list[int]]:
    """Return, for each training clip that has parts in `fold_clips`, the indexes of those."""
    groups = groupby(range(len(fold_clips)), lambda i: fold_clips[i].clip_index)
    return [list(group) for _, group in groups]
