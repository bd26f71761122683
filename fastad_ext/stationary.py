"""NumPy wrappers of the kernels behind the long-term background.

A stable image is uint8 of shape (rows, cols), with one log level per cell of 2x2 pixels. 0 marks a
cell with motion, and 1 is black. Its sides are multiples of `PATCH_SHAPE`. Every function raises
ValueError if an array has the wrong shape, dtype or strides.
"""

import numpy as np

from fastad_ext import _stationary
from fastad_ext._stationary import (
    Region,
    Stay,
    StayTracker,
    TrackRegistry,
    compute_overlap,
    find_similar_examples,
    halve_images,
)

__all__ = [
    "CELL_DTYPE",
    "LOG_LEVELS",
    "PATCH_SHAPE",
    "SAMPLE_COUNT",
    "Box",
    "Region",
    "Stay",
    "StayTracker",
    "TrackRegistry",
    "compute_overlap",
    "compute_stable_images",
    "detect_changed_patches",
    "estimate_illumination",
    "find_similar_examples",
    "halve_images",
    "label_regions",
    "split_patches",
    "update_cells",
]

type Box = tuple[float, float, float, float]  # x, y, width and height, in cells

PATCH_SHAPE = 6, 8
SAMPLE_COUNT = 5
# Lookup table from gray levels to log levels, in which illumination gain is additive.
LOG_LEVELS = (1.5 + 64 * np.log(1 + np.arange(256) / 16)).astype(np.uint8)
CELL_DTYPE = np.dtype(
    [
        ("start_time", "f8"),  # when the cell last became foreground
        ("visit_time", "f8"),  # when a track last covered it
        ("background", "f4"),  # log level; 0 until the cell has been stable
        ("background_seconds", "f4"),  # for how long it has shown `background` in total
        ("static_seconds", "f4"),  # for how long it has shown `foreground_level`
        ("visitor_height", "f4"),  # of the last track, in cells
        ("owner_height", "f4"),  # `visitor_height` at `start_time`
        ("visitor_id", "i4"),
        ("owner_id", "i4"),  # `visitor_id` at `start_time`, or -1 if the visit was not recent
        ("foreground_level", "u1"),  # the last stable level, or 0 if that was the background
    ],
    align=True,
)


def compute_stable_images(images: np.ndarray, sample_indexes: np.ndarray) -> np.ndarray:
    """Return the median log level of each cell in which four of five samples span at most 7 levels.

    Args:
        images: Gray levels, uint8 of shape (frame_count, rows, cols).
        sample_indexes: The `images` of each stable image, shape (count, `SAMPLE_COUNT`).

    Returns:
        Stable images, shape (count, rows, cols), in which the other cells are 0.
    """
    out = np.empty((len(sample_indexes), *images.shape[1:]), np.uint8)
    _stationary.compute_stable_images(images, sample_indexes.astype(np.int32), LOG_LEVELS, out)
    return out


def detect_changed_patches(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Compare two stable images, and return a bool for each patch.

    A patch has changed if its mean has by over 2 levels, or if two of its cells have by over 7
    levels or are stable in only one image.
    """
    out = np.empty(_count_patches(current), np.uint8)
    _stationary.detect_changed_patches(current, previous, out)
    return out.view(bool)


def estimate_illumination(levels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return each patch's offset of the stable image `levels` from the background of `cells`.

    It is the median over the image, plus the mean of the residuals of up to 10 levels in the 3x3
    surrounding patches. Both use the background cells of even rows and columns.

    Returns:
        Log levels, float32 of shape (patch_rows, patch_cols).
    """
    out = np.empty(_count_patches(levels), np.float32)
    _stationary.estimate_illumination(levels, cells, np.empty((*out.shape, 2), np.float32), out)
    return out


def update_cells(
    levels: np.ndarray,
    offsets: np.ndarray,
    time: float,
    elapsed_seconds: float,
    min_visit_time: float,
    cells: np.ndarray,
) -> int:
    """Classify each stable cell as background or foreground, and adapt the background.

    A cell is foreground if it differs from its background by over 10 levels, or 7 if it was
    foreground, both with and without its patch's offset. Its background then follows only the
    offset. Otherwise the background also moves a quarter of the way to the level.

    Args:
        levels: The stable image.
        offsets: The result of `estimate_illumination`.
        time: The time of `levels`, in seconds.
        elapsed_seconds: The time since the previous update.
        min_visit_time: The earliest `visit_time` of a track that can own new foreground.
        cells: `CELL_DTYPE`, with the shape of `levels`. It is updated in place.

    Returns:
        The number of stable foreground cells.
    """
    return _stationary.update_cells(levels, offsets, time, elapsed_seconds, min_visit_time, cells)


def label_regions(levels: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Label the stable foreground of `levels` and `cells`, joining across gaps of one cell.

    Returns:
        labels: int32, with the shape of `levels`. Regions count from 1, and other cells are 0.
        statistics: float32, shape (region_count, 6): x, y, width, height, the number of cells and
            their mean `static_seconds`.
    """
    labels, out = np.empty(levels.shape, np.int32), np.empty((levels.size, 6), np.float32)
    count = _stationary.label_regions(levels, cells, np.empty(levels.size, np.int32), labels, out)
    return labels, out[:count]


def split_patches(image: np.ndarray) -> np.ndarray:
    """Return a view of the contiguous `image`, shape (patch_rows, patch_cols, *`PATCH_SHAPE`)."""
    rows, cols = PATCH_SHAPE
    return image.reshape(-1, rows, image.shape[1] // cols, cols).swapaxes(1, 2)


def _count_patches(levels: np.ndarray) -> tuple[int, int]:
    return levels.shape[0] // PATCH_SHAPE[0], levels.shape[1] // PATCH_SHAPE[1]
