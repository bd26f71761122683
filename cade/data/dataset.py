"""Layout-independent dataset types, and conversions between frames, snippets and segments.

A snippet is 16 consecutive frames. A segment is one of a fixed number of equal parts of a video. A
row of a feature array is a snippet, a segment, or a sample of a track (see `cade.data.track_bags`).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cade.data.feature_files import FeatureLocation, release_mmap_pages
from cade.data.feature_metadata import BackboneSignature
from cade.data.track_bags import has_samples

SNIPPET_FRAMES = 16
_BLOCK_ELEMENTS = 2**22  # array elements processed at a time


@dataclass(frozen=True, eq=False)
class DatasetVideo:
    """One video of a dataset. Instances compare and hash by identity.

    Attributes:
        name: Video name.
        label: 1 if the video contains an anomaly, otherwise 0.
        scene: Scene or site name, or "" if unknown.
        feature_location: Where its features are stored.
        row_count: Number of snippets, segments or track samples.
        embedding: Mean feature vector, float32 of shape (feature_dim,).
        frame_labels: bool array of shape (frames,), True where abnormal; None for a training video
            or a test video without frame labels.
        checksum: Hash of its features and label.
        track_index: The `TRACK_INDEX_DTYPE` record of each row, or None for whole frames.
    """

    name: str
    label: int
    scene: str
    feature_location: FeatureLocation
    row_count: int
    embedding: np.ndarray
    frame_labels: np.ndarray | None
    checksum: str
    track_index: np.ndarray | None = None

    @property
    def is_empty(self) -> bool:
        """Whether it is a bag of tracks that has none."""
        return self.track_index is not None and not has_samples(self.track_index)


@dataclass(frozen=True)
class Dataset:
    """A validated dataset, whose features remain on disk.

    Attributes:
        train: Training videos, sorted by name.
        test: Test videos, sorted by name.
        crop_count: Spatial crops per row.
        feature_dim: Length of a feature vector.
        is_segmented: Whether every video has the same number of segments, regardless of its length.
        checksum: Hash of all names, labels, scenes and features.
        backbone: The backbone that `cade.extract` used, or None for external features.
    """

    train: list[DatasetVideo]
    test: list[DatasetVideo]
    crop_count: int
    feature_dim: int
    is_segmented: bool
    checksum: str
    backbone: BackboneSignature | None

    @property
    def segment_count(self) -> int:
        """The number of segments per video, or 0 if rows are snippets."""
        return (self.train or self.test)[0].row_count if self.is_segmented else 0

    @property
    def motion_dim(self) -> int:
        """The number of motion features in a row, or 0 if rows are not track samples."""
        return len(self.backbone.motion_features) if self.backbone else 0

    @property
    def has_scenes(self) -> bool:
        """Whether any test video (or training video, if there is no test set) has a scene."""
        return any(video.scene for video in self.test or self.train)


def compute_segment_boundaries(row_count: int, segment_count: int) -> np.ndarray:
    """Return the `segment_count` + 1 indices that divide `row_count` rows into equal segments."""
    return np.arange(segment_count + 1) * row_count // segment_count


def iter_windows(row_count: int, max_rows: int, margin: int = 0) -> Iterator[tuple[slice, slice]]:
    """Divide `row_count` rows into equal windows of at most `max_rows`.

    Yields:
        The slice of a window extended by `margin` rows on each side, and the slice of the window
        within that extended range.
    """
    for first, end in pairwise(
        compute_segment_boundaries(row_count, -(-row_count // max_rows)).tolist()
    ):
        start = max(0, first - margin)
        yield slice(start, end + margin), slice(first - start, end - start)


def pool_segments(snippets: np.ndarray, segment_count: int) -> np.ndarray:
    """Average `snippets` of shape (rows, crops, feature_dim) into `segment_count` segments.

    Returns:
        A float32 array of shape (segment_count, crops, feature_dim). An empty segment takes the
        snippet at its start.
    """
    if len(snippets) == segment_count:
        return snippets.astype(np.float32)
    boundaries = compute_segment_boundaries(len(snippets), segment_count)
    if snippets.size < _BLOCK_ELEMENTS:
        sums = np.add.reduceat(snippets, boundaries[:-1], dtype=np.float32)
    else:
        segments = (snippets[first : max(end, first + 1)] for first, end in pairwise(boundaries))
        sums = np.stack(
            [sum(block.sum(0) for block in iter_blocks(segment)) for segment in segments]
        )
    return sums / np.diff(boundaries).clip(1).astype(np.float32)[:, None, None]


def iter_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows of `array` as contiguous float32 blocks of up to about 16 MB."""
    for block in np.array_split(array, min(len(array), array.size // _BLOCK_ELEMENTS + 1)):
        with np.errstate(over="ignore"):
            block = np.ascontiguousarray(block, np.float32)
        yield block
        release_mmap_pages(array)


def expand_to_frames(
    scores: np.ndarray, row_count: int, frame_count: int, is_segmented: bool
) -> np.ndarray:
    """Upsample a video's scores to one per frame.

    Args:
        scores: Array of shape (rows,), or (segments,) if the rows were pooled for scoring.
        row_count: Number of rows in the video's features.
        frame_count: Number of frames.
        is_segmented: Whether rows are equal segments rather than 16-frame snippets.

    Returns:
        An array of shape (frame_count,) with the dtype of `scores`.
    """
    frame_indices = np.arange(frame_count)
    row_indices = (
        frame_indices * row_count // frame_count
        if is_segmented
        else np.minimum(frame_indices // SNIPPET_FRAMES, row_count - 1)
    )
    return scores[
        np.searchsorted(compute_segment_boundaries(row_count, len(scores)), row_indices, "right")
        - 1
    ]
