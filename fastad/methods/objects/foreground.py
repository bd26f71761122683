"""Pixel-level foreground segmentation, whose blobs the windowed stage passes to the tracker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastad.core.observations import Observations
from fastad.core.score_rows import ViewState
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.background import LOG_LEVELS, compute_median_image
from fastad.methods.cues.motion import get_flow_lag
from fastad.methods.storage import get_validated_array
from fastad.preprocessing.roi import RegionOfInterest, get_pyramid_level
from fastad_ext import CELL_SIZE, objects

FRAMES_TABLE, BLOBS_TABLE = "frames", "blobs"
# One record per analyzed frame. Its blobs are the next `blob_count` records of their table.
FRAME_DTYPE = np.dtype(
    [
        ("frame_index", "i4"),
        ("time_offset", "f4"),
        ("view_index", "u1"),
        ("is_aligned", "?"),
        ("blob_count", "u1"),
    ]
)
# The other `objects.BLOB_COLUMNS`. Half precision holds every coordinate exactly.
BLOB_DTYPE = np.dtype([("frame_index", "i4"), ("columns", "f2", (len(objects.BLOB_COLUMNS) - 1,))])

_MAX_BLOBS_PER_FRAME = 32
_MAX_MEDIAN_FRAMES = 60
_BAND_LOG_LEVELS = 24  # the range of brightness that shares a background
# Their sum must be within the lookback of `get_cue_window`.
_HOLD_SECONDS, _STALE_SECONDS, _SLOW_SECONDS = 2.0, 5.0, 1.0
_NUISANCE_SECONDS = 3.0  # for which foreground near a nuisance counts as having no edges
_ONSET_SECONDS = 0.2
_EDGE_TOLERANCE_DIVISOR = 8  # of a background's local range, which allows for a subpixel shift


def list_feature_fields(map_shape: tuple[int, ...]) -> list[tuple]:
    """Return the dtype fields that `ForegroundModel` fills, for maps of `map_shape` cells."""
    return [("pixel_mask", "u2", (2, *map_shape)), ("edge_contrast", "u1", map_shape)]


@dataclass(frozen=True)
class ForegroundModel:
    """The backgrounds of a view at the analyzed resolution.

    Attributes:
        backgrounds: Gray levels, uint8 of shape (background_count, height, width).
        parent_indexes: For each, the background of the view's `BackgroundModel` that it refines;
            uint8. That model ignores brightness, so day and night may have the same parent.
    """

    backgrounds: np.ndarray
    parent_indexes: np.ndarray

    @classmethod
    def fit(cls, clips: Sequence[np.ndarray], parent_indexes: Sequence[np.ndarray]) -> Self:
        """Take the median of each group of frames with one parent and similar brightness.

        Args:
            clips: Pyramids, each of shape (frame_count, pyramid_bytes).
            parent_indexes: For each clip, each frame's index in the view's `BackgroundModel`.
        """
        pyramids = [pyramid for clip in clips for pyramid in clip]
        brightness = np.concatenate(
            [_measure_brightness(get_pyramid_level(clip, 0)) for clip in clips]
        )
        frame_parents, backgrounds, parents = np.concatenate(parent_indexes), [], []
        for parent in np.unique(frame_parents):
            members = np.flatnonzero(frame_parents == parent)
            bands = np.rint(
                (brightness[members] - np.sort(brightness[members])[len(members) // 2])
                / _BAND_LOG_LEVELS
            )
            for band, count in zip(*np.unique_counts(bands), strict=True):
                if band and count < max(_MAX_MEDIAN_FRAMES, len(members) / 20):
                    continue
                selected = members[bands == band][:: count // _MAX_MEDIAN_FRAMES + 1]
                images = get_pyramid_level(np.array([pyramids[i] for i in selected]), 2)
                backgrounds.append(compute_median_image(images))
                parents.append(parent)
        return cls(np.array(backgrounds), np.array(parents, np.uint8))

    def with_roi(self, roi: RegionOfInterest) -> Self:
        """Return a copy with the backgrounds masked by `roi`."""
        return self if roi.mask is None else replace(self, backgrounds=self.backgrounds * roi.mask)

    def extract_features(
        self, pyramids: np.ndarray, frame_interval: float, features: np.ndarray
    ) -> None:
        """Fill the fields of `list_feature_fields`, given those of `NormalityModel`.

        The arguments are as in `Method.extract_features`.
        """
        radius = (len(pyramids) - len(features)) // 2
        brightness = _measure_brightness(get_pyramid_level(pyramids[radius:-radius], 0))
        distances = np.abs(brightness[:, None] - self._brightness)
        distances[features["background_index"][:, None] != self.parent_indexes] = np.inf
        indexes = np.where(self._has_background(features), distances.argmin(axis=1), -1)
        objects.compute_pixel_masks(
            get_pyramid_level(pyramids, 2),
            self._min_gray_levels,
            LOG_LEVELS,
            *self._levels_and_tolerances,
            indexes.astype(np.int32),
            get_flow_lag(frame_interval),
            features,
        )

    def extract_blobs(self, window: FeatureWindow) -> np.ndarray:
        """Return the blobs of `window.frames` as rows of `objects.BLOB_COLUMNS`."""
        features, is_valid, frames, frame_interval = window
        return objects.extract_blobs(
            features,
            is_valid,
            self._has_background(features),
            frames,
            hold_frames=int(_HOLD_SECONDS / frame_interval),
            stale_frames=int(_STALE_SECONDS / frame_interval),
            slow_lag=int(_SLOW_SECONDS / frame_interval),
            nuisance_frames=int(_NUISANCE_SECONDS / frame_interval),
            onset_lag=max(1, round(_ONSET_SECONDS / frame_interval)),
            lookahead=window.extent.lookahead,
            max_count=_MAX_BLOBS_PER_FRAME,
        )

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored name."""
        return {"backgrounds": self.backgrounds, "parent_indexes": self.parent_indexes}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], map_shape: tuple[int, int]) -> Self:
        """Restore what `serialize` returned, for maps of `map_shape` cells."""
        count = max(1, len(arrays["backgrounds"]))
        shape = count, *(CELL_SIZE * side for side in map_shape)
        return cls(
            get_validated_array(arrays, "backgrounds", np.uint8, shape),
            get_validated_array(arrays, "parent_indexes", np.uint8, (count,)),
        )

    def _has_background(self, features: np.ndarray) -> np.ndarray:
        # Feedback can add a background, which has no counterpart here.
        is_fitted = (features["background_index"][:, None] == self.parent_indexes).any(axis=1)
        return is_fitted & (features["view_state"] == ViewState.KNOWN)

    @cached_property
    def _brightness(self) -> np.ndarray:
        return _measure_brightness(self.backgrounds)

    @cached_property
    def _min_gray_levels(self) -> np.ndarray:
        """1 for each unmasked pixel, since the kernel would take a black object for a mask."""
        return self.backgrounds.any(axis=0).astype(np.uint8)

    @cached_property
    def _levels_and_tolerances(self) -> tuple[np.ndarray, np.ndarray]:
        levels = LOG_LEVELS.take(self.backgrounds)
        windows = sliding_window_view(np.pad(levels, [(0,), (1,), (1,)], "edge"), levels.shape)
        local_range = windows.max(axis=(0, 1, 2)) - windows.min(axis=(0, 1, 2))
        return levels, np.ascontiguousarray(local_range // _EDGE_TOLERANCE_DIVISOR)


def _measure_brightness(images: np.ndarray) -> np.ndarray:
    """Return the mean gray level of each of `images` as a log level."""
    return LOG_LEVELS.take(images.mean(axis=(1, 2)).astype(int)).astype(np.float32)


def pack_blobs(blobs: np.ndarray, features: np.ndarray) -> Observations:
    """Return the tables that describe the frames of `features`, given their `blobs`."""
    frames, table = np.zeros(len(features), FRAME_DTYPE), np.empty(len(blobs), BLOB_DTYPE)
    table["frame_index"], table["columns"] = blobs[:, 0], blobs[:, 1:].clip(max=60000)
    frames["frame_index"], frames["view_index"] = np.arange(len(frames)), features["view_index"]
    frames["is_aligned"] = features["view_state"] == ViewState.KNOWN
    frames["blob_count"] = np.bincount(table["frame_index"], minlength=len(frames))
    return Observations({FRAMES_TABLE: frames, BLOBS_TABLE: table})


def unpack_blobs(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return the `FRAME_DTYPE` records, and the blobs with an index into them as `frame_index`."""
    frames = observations.get(FRAMES_TABLE, np.empty(0, FRAME_DTYPE))
    table = observations.get(BLOBS_TABLE, np.empty(0, BLOB_DTYPE))
    blobs = np.empty((len(table), len(objects.BLOB_COLUMNS)), np.float32)
    blobs[:, 0], blobs[:, 1:] = (
        np.arange(len(frames)).repeat(frames["blob_count"]),
        table["columns"],
    )
    return frames, blobs
