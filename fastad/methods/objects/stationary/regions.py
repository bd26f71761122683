"""The cause of a region that differs from the background, according to its edges and texture."""

from enum import Enum, auto

import numpy as np

from fastad_ext.stationary import Region

_MIN_EDGE_STEP = 13  # log levels; about 22% brighter or darker
_MIN_SHARPNESS = 0.6  # the step across the outline, relative to the region's contrast
MIN_EDGE_RATIO = 1.3  # between the outline's steps before and after the change
SMALL_CELL_COUNT, MIN_SMALL_EDGE_RATIO = 12, 2.0  # a smaller region needs this higher ratio
_MIN_TEXTURE_CORRELATION, _MIN_TEXTURE_SAMPLE_COUNT = 0.55, 16
_MIN_FILL_FRACTION = 0.25  # of the bounding box


class Change(Enum):
    """The cause of a region."""

    ILLUMINATION = auto()  # or anything else that is not an object
    ARRIVAL = auto()
    DEPARTURE = auto()
    REPLACEMENT = auto()


def classify_change(region: Region, levels: np.ndarray, cells: np.ndarray) -> tuple[Change, float]:
    """Compare the stable image `levels` with the background of `cells`, at and inside the outline.

    Returns:
        The cause, and the ratio of the outline's larger step, before or after, to its smaller.
    """
    after_step, before_step, difference_step = region.measure_edge_steps(levels, cells, True)
    contrast, correlation, gradient_count = region.measure_interior(levels, cells)
    if (
        region.area < _MIN_FILL_FRACTION * region.mask.size
        or difference_step < max(_MIN_EDGE_STEP, _MIN_SHARPNESS * contrast)
        # Light and shadow preserve the texture.
        or (gradient_count >= _MIN_TEXTURE_SAMPLE_COUNT and correlation > _MIN_TEXTURE_CORRELATION)
    ):
        return Change.ILLUMINATION, 1
    ratio = (after_step + 1) / (before_step + 1)
    if ratio > MIN_EDGE_RATIO:
        return Change.ARRIVAL, ratio
    if ratio < 1 / MIN_EDGE_RATIO:
        return Change.DEPARTURE, 1 / ratio
    return Change.REPLACEMENT, max(ratio, 1 / ratio)
