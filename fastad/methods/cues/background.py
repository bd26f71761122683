"""Background modeling, background subtraction and tamper detection.

A thumbnail is a uint8 gray image with one pixel per cell, in which 0 marks a masked cell.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.preprocessing.roi import RegionOfInterest
from fastad_ext import CELL_SIZE, SCALE_SHAPES
from fastad_ext.grid import compute_edge_descriptors, compute_similarity, subtract_background

# Similarity is the correlation of edge descriptors. It is under 0.1 between unrelated views, and
# over 0.5 between a crowded frame and its background.
SAME_VIEW_SIMILARITY = 0.25
_ALIGNED_SIMILARITY = 0.45  # above this, the camera has not moved far
SAME_BACKGROUND_SIMILARITY = 0.7  # above this, two images share one background
_MAX_BACKGROUND_COUNT = 8
_MIN_AREA_FRACTION = 0.25  # of the frame, for tamper detection
_MIN_FOREGROUND_CONTRAST = 16  # log levels; about 30% brighter or darker
_MAX_SHIFT_CELLS = 8  # on the 30x40 grid
# Mean gradients, in gray levels. Below the first, an image is blank. Below the second, a single car
# would dominate its edge descriptor.
_MIN_EDGE_GRADIENT, _MIN_TEXTURE_GRADIENT = 2.0, 9.0
# A black frame has no gray level over _MAX_BLACK_LEVEL, apart from a text overlay.
_MAX_BLACK_LEVEL, _MAX_CAPTION_FRACTION = 16, 0.02
# Lookup table from gray levels to log levels, in which illumination gain is additive. 0 stays 0,
# since it may mark a masked cell.
LOG_LEVELS = np.append(0, 1 + 64 * np.log(1 + np.arange(1, 256) / 16)).astype(np.uint8)


def compute_frame_descriptors(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute illumination-invariant edge descriptors of (frame_count, rows, cols) `thumbnails`.

    The thumbnails of a finer grid are first downscaled to 30x40.

    Returns:
        descriptors: float32, shape (frame_count, 2, 28, 38).
        has_edges: bool, shape (frame_count,). False for a blank image.
    """
    if (grid := thumbnails.shape[1] // SCALE_SHAPES[1][0]) > 1:
        blocks = thumbnails.reshape(-1, SCALE_SHAPES[1][0], grid, SCALE_SHAPES[1][1], grid)
        thumbnails = (blocks.mean(axis=(2, 4)) * blocks.all(axis=(2, 4))).astype(np.uint8)
    descriptors, mean_gradient = compute_edge_descriptors(thumbnails)
    return descriptors, mean_gradient > _MIN_EDGE_GRADIENT


def detect_black(thumbnails: np.ndarray, motion_mask: np.ndarray) -> np.ndarray:
    """Return bool (frame_count,): whether each frame is black and has no motion.

    `thumbnails` (uint8) and `motion_mask` (bool) have shape (frame_count, rows, cols).
    """
    is_black = thumbnails[:, ::4, ::4].mean(axis=(1, 2)) < 2 * _MAX_BLACK_LEVEL
    if is_black.any():
        bright_fraction = (thumbnails > _MAX_BLACK_LEVEL).mean(axis=(1, 2))
        is_black &= (bright_fraction <= _MAX_CAPTION_FRACTION) & ~motion_mask.any(axis=(1, 2))
    return is_black


class BackgroundMatch(NamedTuple):
    """The result of matching frames against a `BackgroundModel`.

    Attributes:
        background_index: Index of the most similar background, shape (frame_count,).
        view_state: uint8 `ViewState` values, shape (frame_count,).
        background_difference: int8, shape (frame_count, rows, cols). Each cell's difference from
            that background in log levels, less `illumination_offset`.
        illumination_offset: int16, shape (frame_count,). The median difference, in log levels.
    """

    background_index: np.ndarray
    view_state: np.ndarray
    background_difference: np.ndarray
    illumination_offset: np.ndarray

    @property
    def foreground_mask(self) -> np.ndarray:
        """Cells that differ from the background; bool, shape (frame_count, rows, cols).

        Foliage motion and rain stay below the contrast threshold.
        """
        is_aligned = self.view_state != ViewState.MOVED
        is_different = np.abs(self.background_difference) > _MIN_FOREGROUND_CONTRAST
        return is_different & is_aligned[:, None, None]


@dataclass(frozen=True)
class BackgroundModel:
    """The backgrounds of a view, such as by day and night, or before and after a camera move.

    Attributes:
        backgrounds: uint8 thumbnails, shape (background_count, rows, cols).
        is_textured: Whether the view has enough edges for tamper detection. A bare wall does not.
        is_trusted: Whether the backgrounds come from normal footage, which makes a transition
            between them normal.
    """

    backgrounds: np.ndarray
    is_textured: bool
    is_trusted: bool

    def __post_init__(self) -> None:
        if not 0 < len(self.backgrounds) <= _MAX_BACKGROUND_COUNT:
            raise ValueError(
                f"the background count must be from 1 to {_MAX_BACKGROUND_COUNT}, "
                f"got {len(self.backgrounds)}"
            )

    @classmethod
    def fit(cls, thumbnails: list[np.ndarray], is_trusted: bool) -> Self:
        """Cluster the temporal medians of blocks of up to 100 frames, largest cluster first.

        Args:
            thumbnails: Sequences of consecutive frames, each of shape (frame_count, rows, cols).
            is_trusted: Whether the frames are known to be normal.
        """
        blocks = [
            block
            for sequence in thumbnails
            for block in np.array_split(sequence, math.ceil(len(sequence) / 100))
        ]
        medians = np.array(
            [compute_median_image(block[:: math.ceil(len(block) / 9)]) for block in blocks]
        )
        descriptors, has_edges = compute_frame_descriptors(medians)
        remaining = np.flatnonzero(has_edges) if has_edges.any() else np.arange(len(blocks))
        is_similar = compute_similarity(descriptors, descriptors) > SAME_BACKGROUND_SIMILARITY
        np.fill_diagonal(is_similar, True)
        cluster_medians: list[np.ndarray] = []
        while len(remaining) and len(cluster_medians) < _MAX_BACKGROUND_COUNT:
            adjacency = is_similar[np.ix_(remaining, remaining)]
            members = adjacency[adjacency.sum(axis=1).argmax()]
            cluster_medians.append(compute_median_image(medians[remaining[members]]))
            remaining = remaining[~members]
        backgrounds = np.array(cluster_medians)
        frame_descriptors, has_edges = compute_frame_descriptors(
            np.array([block[0] for block in blocks])
        )
        background_descriptors, _ = compute_frame_descriptors(backgrounds)
        similarity_matrix = compute_similarity(frame_descriptors, background_descriptors)
        similarities = similarity_matrix.max(axis=1)[has_edges]
        has_texture = compute_edge_descriptors(backgrounds)[1].max() > _MIN_TEXTURE_GRADIENT
        is_textured = bool(
            has_texture and len(similarities) and np.median(similarities) > 2 * SAME_VIEW_SIMILARITY
        )
        return cls(backgrounds, is_textured, is_trusted)

    def with_roi(self, roi: RegionOfInterest) -> Self:
        """Return a copy with the backgrounds masked by `roi`.

        A small `roi` disables tamper detection, because one object could fill it.
        """
        rows, cols = self.backgrounds.shape[1:]
        cell_mask = (
            True
            if roi.mask is None
            else roi.mask.reshape(rows, -1, cols, CELL_SIZE).all(axis=(1, 3))
        )
        is_textured = self.is_textured and roi.area_fraction > _MIN_AREA_FRACTION
        return replace(self, backgrounds=self.backgrounds * cell_mask, is_textured=is_textured)

    def with_background(self, thumbnails: np.ndarray) -> Self:
        """Return a trusted copy with the median of `thumbnails` as an additional background.

        If the model is full, it replaces the last background, which is the rarest.
        """
        retained = self.backgrounds[: _MAX_BACKGROUND_COUNT - 1]
        return replace(
            self,
            backgrounds=np.array([*retained, compute_median_image(thumbnails)]),
            is_trusted=True,
        )

    def compute_max_similarity(self, edge_descriptors: np.ndarray) -> np.ndarray:
        """Return the correlation of each of `edge_descriptors` with its most similar background."""
        return compute_similarity(edge_descriptors, self._descriptors).max(axis=1)

    def match_frames(self, thumbnails: np.ndarray) -> BackgroundMatch:
        """Subtract the most similar background from each of `thumbnails`, and classify its view."""
        descriptors, has_edges = compute_frame_descriptors(thumbnails)
        similarity = compute_similarity(descriptors, self._descriptors)
        nearest, view_states = similarity.argmax(axis=1), np.zeros(len(descriptors), np.uint8)
        unmatched = np.flatnonzero(similarity.max(axis=1) < _ALIGNED_SIMILARITY)
        if self.is_textured and len(unmatched):
            states = self._classify_view(
                descriptors[unmatched], similarity[unmatched].max(axis=1), slice(None)
            )
            is_covered = (states > 0) & ~has_edges[unmatched]
            view_states[unmatched] = np.where(is_covered, ViewState.COVERED, states)
        differences = subtract_background(thumbnails, self._levels, nearest, LOG_LEVELS)
        return BackgroundMatch(nearest, view_states, *differences)

    @cached_property
    def transition_states(self) -> np.ndarray:
        """The `ViewState` for a change from background i to background j, as a uint8 matrix."""
        similarity = compute_similarity(self._descriptors, self._descriptors)
        if self.is_trusted or not self.is_textured or len(similarity) == 1:
            return np.zeros(similarity.shape, np.uint8)
        states = [
            self._classify_view(self._descriptors, row, slice(i, i + 1))
            for i, row in enumerate(similarity)
        ]
        return (np.array(states) * ~np.eye(len(similarity), dtype=bool)).astype(np.uint8)

    def _classify_view(
        self, descriptors: np.ndarray, aligned_similarity: np.ndarray, background_slice: slice
    ) -> np.ndarray:
        """Return KNOWN, MOVED or DIFFERENT for each of `descriptors`.

        Args:
            descriptors: Edge descriptors of the frames.
            aligned_similarity: Each frame's best similarity to the unshifted backgrounds.
            background_slice: The backgrounds to compare with.
        """
        shifted_similarity = np.max(
            [
                compute_similarity(descriptors, shifted).max(axis=1)
                for shifted in self._shifted_descriptors[background_slice]
            ],
            axis=0,
        )
        has_moved = (aligned_similarity < _ALIGNED_SIMILARITY) & (
            shifted_similarity > np.maximum(1.5 * aligned_similarity, 1.2 * SAME_VIEW_SIMILARITY)
        )
        # An infrared image may keep few of the daylight edges, but more than another view shares.
        is_different = aligned_similarity < 0.6 * SAME_VIEW_SIMILARITY
        return np.select(
            [has_moved, is_different], [ViewState.MOVED, ViewState.DIFFERENT], ViewState.KNOWN
        )

    @cached_property
    def _levels(self) -> np.ndarray:
        return LOG_LEVELS.take(self.backgrounds)

    @cached_property
    def _descriptors(self) -> np.ndarray:
        return compute_frame_descriptors(self.backgrounds)[0]

    @cached_property
    def _shifted_descriptors(self) -> list[np.ndarray]:
        """Each background's descriptors at every shift of 2 to `_MAX_SHIFT_CELLS` cells."""
        shifts = np.abs(np.arange(-_MAX_SHIFT_CELLS, _MAX_SHIFT_CELLS + 1))
        is_large_shift = np.maximum.outer(shifts, shifts) >= 2
        padded = np.pad(
            self._descriptors, [(0, 0), (0, 0), *[(_MAX_SHIFT_CELLS, _MAX_SHIFT_CELLS)] * 2]
        )
        windows = np.lib.stride_tricks.sliding_window_view(
            padded, self._descriptors.shape[2:], (2, 3)
        )
        return [
            np.ascontiguousarray(window[:, is_large_shift].swapaxes(0, 1)) for window in windows
        ]


def compute_median_image(images: np.ndarray) -> np.ndarray:
    """Return the upper median of each pixel of uint8 `images`, shape (count, rows, cols)."""
    # Bisection on the gray level is several times faster than a sort along the first axis.
    median, count_dtype = np.zeros(images.shape[1:], np.uint8), np.min_scalar_type(len(images))
    for bit in np.uint8([128, 64, 32, 16, 8, 4, 2, 1]):
        is_lower = (images < median + bit).view(np.uint8)
        median += bit * (is_lower.sum(axis=0, dtype=count_dtype) <= len(images) // 2)
    return median
