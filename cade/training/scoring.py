"""Batched scoring of whole videos. A video's scores depend only on its own features."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby

import numpy as np
import torch

from cade.data import feature_files
from cade.data.dataset import DatasetVideo, iter_windows, pool_segments
from cade.strategies.base import ContinualStrategy
from cade.training.track_scoring import score_track_rows

MAX_WINDOW_SNIPPETS = 4096  # per forward pass, since the cost of attention is quadratic
_BATCH_INSTANCES = 1024  # target size of a batch of equally shaped videos


def score_videos(
    strategy: ContinualStrategy, videos: Sequence[DatasetVideo]
) -> dict[DatasetVideo, np.ndarray]:
    """Score `videos` with `strategy`, giving each a float64 array of shape (rows or segments,)."""
    arrays = feature_files.read_features(video.feature_location for video in videos)
    if not strategy.bag_shape.motion_dim:
        return dict(zip(videos, score_arrays(strategy, arrays), strict=True))
    return {
        video: score_track_rows(strategy, array, video.track_index)
        for video, array in zip(videos, arrays, strict=True)
        if video.track_index is not None
    }


def score_arrays(
    strategy: ContinualStrategy, arrays: Iterable[np.ndarray], segment_count: int = 0
) -> list[np.ndarray]:
    """Score feature arrays with `strategy`, which is left in evaluation mode.

    Args:
        strategy: A trained strategy.
        arrays: Arrays of shape (rows, crops, feature_dim).
        segment_count: Maximum segments to pool each array into. 0 uses the strategy's
            `test_segment_count`.

    Returns:
        For each array, float64 scores in [0, 1] of shape (rows,), or (segments,) if pooled.
    """
    strategy.eval()
    if segment_count := segment_count or strategy.test_segment_count or 0:
        arrays = (pool_segments(features, min(segment_count, len(features))) for features in arrays)
    return [scores for batch in _iter_batches(arrays) for scores in _score_batch(strategy, batch)]


def _iter_batches(arrays: Iterable[np.ndarray]) -> Iterator[Sequence[np.ndarray]]:
    for (row_count, crop_count, _), same_shape_arrays in groupby(arrays, np.shape):
        yield from batched(
            same_shape_arrays, max(1, _BATCH_INSTANCES // (row_count * crop_count)), strict=False
        )


def _score_batch(strategy: ContinualStrategy, batch: Sequence[np.ndarray]) -> np.ndarray:
    """Return crop-averaged scores of shape (videos, rows), processing long videos in windows.

    A model with unbounded context takes one crop at a time, which allows longer windows.
    """
    row_count, crop_count, _ = batch[0].shape
    is_split = row_count * crop_count > MAX_WINDOW_SNIPPETS and not strategy.context_radius
    crop_groups = np.array_split(np.arange(crop_count), crop_count if is_split else 1)
    scores = np.empty((len(batch), row_count))
    for window, inner in iter_windows(
        row_count, max(1, MAX_WINDOW_SNIPPETS // len(crop_groups[0])), strategy.context_radius
    ):
        group_scores = []
        for crop_group in crop_groups:
            windows = [array[window, crop_group] for array in batch]
            stacked = np.stack(windows, dtype=np.float32)
            stacked *= strategy.config.scale
            bags = torch.from_numpy(stacked).to(strategy.rng.device).transpose(1, 2)
            group_scores.append(strategy.score(bags.to(strategy.dtype).contiguous()))
        scores[:, window][:, inner] = torch.stack(group_scores).mean(0)[:, inner].cpu().numpy()
        feature_files.release_mmap_pages(batch[0])
    return scores
