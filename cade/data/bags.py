"""Sampling of fixed-size bags from training videos, for multiple-instance learning (MIL)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cade.data import feature_files
from cade.data.bag_shape import BagShape
from cade.data.dataset import DatasetVideo, compute_segment_boundaries, pool_segments

MAX_CACHE_BYTES = 2**31  # videos beyond this limit are read from disk for every sample
_MAX_DEVICE_CACHE_BYTES = 2**28  # the part of the cache that is in a GPU's memory
MAX_INSTANCES_PER_STEP = 2**17  # the authors' largest batch, with replay, has 51,200


@dataclass(frozen=True)
class BagConfig:
    """Parameters for converting a video's features to a bag.

    Attributes:
        shape: Shape of each bag.
        run_length: Consecutive snippets per sampled run, or 0 to average each segment.
        scale: Factor applied to the features.
        dtype: Data type of the bags.
        device: Device of the bags.
    """

    shape: BagShape
    run_length: int
    scale: float
    dtype: torch.dtype
    device: torch.device


class BagSampler:
    """A strategy's only access to training data, usually that of one domain.

    Batches have shape (bags, crops, instances, feature_dim).

    Args:
        videos: Training videos, whose features are cached up to `MAX_CACHE_BYTES`.
        config: Shape, dtype and device of the bags.

    Attributes:
        video_counts: Number of videos, indexed by label.
        present_labels: Labels that have at least one video.
        rng: Generator for sampling videos, crops and runs.
    """

    def __init__(self, videos: Sequence[DatasetVideo], config: BagConfig) -> None:
        self._videos = [[video for video in videos if video.label == label] for label in (0, 1)]
        self._config = config
        self.video_counts = [len(label_videos) for label_videos in self._videos]
        self.present_labels = [label for label in (0, 1) if self.video_counts[label]]
        self.rng = np.random.default_rng(0)
        self._cache: dict[DatasetVideo, Tensor] = {}
        remaining_bytes = MAX_CACHE_BYTES
        for video, rows in zip(
            videos,
            feature_files.read_features(video.feature_location for video in videos),
            strict=True,
        ):
            if (
                remaining_bytes := remaining_bytes
                - self._count_output_rows(rows) * rows[0].size * config.dtype.itemsize
            ) < 0:
                break
            is_on_device = MAX_CACHE_BYTES - remaining_bytes <= _MAX_DEVICE_CACHE_BYTES
            self._cache[video] = self._preprocess_features(rows).to(
                config.device if is_on_device else "cpu"
            )

    def sample_bags(self, label: int, bag_count: int) -> Tensor:
        """Sample `bag_count` bags of `label`, with replacement only if there are too few videos.

        The result has no bags if no video has that label.
        """
        if not (video_count := self.video_counts[label]):
            return torch.empty(
                0,
                *self._config.shape.tensor_shape,
                dtype=self._config.dtype,
                device=self._config.device,
            )
        return self.get_bags(
            label, self.rng.choice(video_count, bag_count, replace=video_count < bag_count).tolist()
        )

    def iter_bags(self, label: int, max_count: int | None = None) -> Iterator[Tensor]:
        """Yield one-bag batches of `label` in order, evenly subsampled to at most `max_count`."""
        video_count = self.video_counts[label]
        for index in range(bag_count := min(video_count, max_count or video_count)):
            yield self.get_bags(label, [index * video_count // bag_count])

    def get_bags(self, label: int, indices: Sequence[int]) -> Tensor:
        """Return the bags of the videos at `indices` among those with `label`."""
        bags = [self._create_bag(self._videos[label][index]) for index in indices]
        return torch.stack([bag.to(self._config.device) for bag in bags])

    def _create_bag(self, video: DatasetVideo) -> Tensor:
        row_indices = (
            self._sample_run_indices(video.row_count) if self._config.run_length else slice(None)
        )
        if (cached := self._cache.get(video)) is None:
            (rows,) = feature_files.read_features([video.feature_location])
            bag = self._preprocess_features(rows[row_indices])
        elif isinstance(row_indices, slice):
            bag = cached
        else:  # indexing with a NumPy array would wait for the GPU
            bag = cached[:, torch.from_numpy(row_indices).to(cached.device, non_blocking=True)]
        if len(bag) > self._config.shape.crop_count:
            return bag[self.rng.integers(len(bag))][None]
        return bag

    def _preprocess_features(self, rows: np.ndarray) -> Tensor:
        """Pool and scale `rows` (rows, crops, feature_dim) into (crops, rows, feature_dim)."""
        features = torch.from_numpy(
            pool_segments(rows, self._count_output_rows(rows)) * self._config.scale
        )
        return features.transpose(0, 1).to(self._config.dtype).contiguous()

    def _count_output_rows(self, rows: np.ndarray) -> int:
        return len(rows) if self._config.run_length else self._config.shape.instance_count

    def _sample_run_indices(self, row_count: int) -> np.ndarray:
        """Return the row indices of evenly spaced runs with a common random offset, as in MIST.

        A video shorter than one run repeats its last row.
        """
        run_length = self._config.run_length
        run_count = self._config.shape.instance_count // run_length
        max_start = max(0, row_count - run_length)
        starts = compute_segment_boundaries(max_start, run_count)[:-1] + self.rng.integers(
            max_start // (run_count + 1) or 1
        )
        return (starts[:, None] + np.arange(run_length)).clip(max=row_count - 1).ravel()
