"""The windowed stage: a delta coding of the stable image, once per second.

The stable image has the log level of each cell that was static during the last second; see
`fastad_ext.stationary`. Only its changed patches are emitted, so an empty scene costs little.
"""

import math
from collections import deque

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.preprocessing.roi import get_pyramid_level
from fastad_ext import CELL_SIZE
from fastad_ext.stationary import (
    PATCH_SHAPE,
    SAMPLE_COUNT,
    compute_stable_images,
    detect_changed_patches,
    halve_images,
    split_patches,
)

PATCHES_TABLE = "stable_patches"
PATCH_DTYPE = np.dtype(
    [
        ("frame_index", "i4"),
        ("time_offset", "f4"),
        ("patch_index", "u2"),
        ("levels", "u1", PATCH_SHAPE),
    ]
)
PIXELS_PER_CELL = 2
_STABLE_SECONDS = 1.0
# Periods of the comparison that finds gradual changes, and of the refresh that bounds their sum.
_DRIFT_PERIOD_SECONDS, _REFRESH_PERIOD_SECONDS = 4, 16


def get_image_shape(map_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the shape of the stable image, for anomaly maps of `map_shape`."""
    return map_shape[0] * CELL_SIZE // PIXELS_PER_CELL, map_shape[1] * CELL_SIZE // PIXELS_PER_CELL


def get_stable_frame_count(frame_interval: float) -> int:
    """Return the number of frame intervals over which a stable cell is static."""
    return max(2, round(_STABLE_SECONDS / frame_interval))


def list_feature_fields(map_shape: tuple[int, ...]) -> list[tuple]:
    """Return the feature fields that `encode_patches` reads, apart from `view_state`."""
    return [("time", "f8"), ("half_image", "u1", get_image_shape(map_shape))]


def extract_features(pyramids: np.ndarray, out: np.ndarray) -> None:
    """Fill `half_image` of the feature records `out`, from the central `pyramids`."""
    radius = (len(pyramids) - len(out)) // 2
    halve_images(get_pyramid_level(pyramids[radius : radius + len(out)], 2), out["half_image"])


def encode_patches(window: FeatureWindow) -> np.ndarray:
    """Return the patches of the stable image that changed, at the first frame of each second.

    `window` has `view_state` and the fields of `list_feature_fields`.

    Returns:
        Records of `PATCH_DTYPE`, whose `frame_index` counts from `window.frames.start`.
    """
    span = get_stable_frame_count(window.frame_interval)
    key_indexes, references = _select_key_frames(window, span)
    if not key_indexes:
        return np.zeros(0, PATCH_DTYPE)
    pairs = [(row, other) for row, others in enumerate(references) for other in others]
    # The stable images of the key frames, and then of the earlier frames that they refer to.
    indexes = list(dict.fromkeys([*key_indexes, *(other for _, other in pairs)]))
    offsets = np.rint(np.arange(SAMPLE_COUNT) * (span / (SAMPLE_COUNT - 1))).astype(int)
    images = compute_stable_images(
        window.features["half_image"], np.subtract.outer(indexes, offsets)
    )
    patch_count, cols = images[0].size // math.prod(PATCH_SHAPE), images.shape[2]
    is_changed = np.array([not others for others in references])[:, None].repeat(patch_count, 1)
    if pairs:
        rows = [row for row, _ in pairs]
        positions = {index: position for position, index in enumerate(indexes)}
        previous = images[[positions[other] for _, other in pairs]]
        changes = detect_changed_patches(images[rows].reshape(-1, cols), previous.reshape(-1, cols))
        for row, is_patch_changed in zip(rows, changes.reshape(len(rows), -1), strict=True):
            is_changed[row] |= is_patch_changed
    key_rows, patch_indexes = is_changed.nonzero()
    table = np.zeros(len(key_rows), PATCH_DTYPE)
    table["frame_index"] = np.take(key_indexes, key_rows) - window.frames.start
    table["patch_index"] = patch_indexes
    patches = split_patches(images[: len(key_indexes)].reshape(-1, cols))
    table["levels"] = patches[is_changed.reshape(patches.shape[:2])]
    return table


def _select_key_frames(window: FeatureWindow, span: int) -> tuple[list[int], list[list[int]]]:
    """Find the first frame of each second whose last `span` frames are usable too.

    Returns:
        Their indexes within `window.frames`, and for each the earlier such frames to compare it
        with. One that has none is sent whole.
    """
    features, is_valid, frames, _ = window
    seconds = np.floor(features["time"][: frames.stop] + 1e-3)
    is_usable = (is_valid & (features["view_state"] == ViewState.KNOWN.value)).tobytes()
    max_distance = window.extent.lookback - span
    earlier = deque[int](maxlen=_DRIFT_PERIOD_SECONDS)
    key_indexes, references = [], []
    for index in (np.flatnonzero(seconds[1:] != seconds[:-1]) + 1).tolist():
        if index < span or 0 in is_usable[index - span : index + 1]:
            continue
        if index >= frames.start:
            others = [other for other in earlier if index - other <= max_distance]
            previous_second, second = seconds[index - 1 : index + 1].tolist()
            if others and (
                0 in is_usable[others[-1] : index]
                or second // _REFRESH_PERIOD_SECONDS != previous_second // _REFRESH_PERIOD_SECONDS
            ):
                others = []
            key_indexes.append(index)
            references.append(others[-1:] + ([] if second % _DRIFT_PERIOD_SECONDS else others[:1]))
        earlier.append(index)
    return key_indexes, references
