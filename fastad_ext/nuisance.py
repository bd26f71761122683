"""Separation of objects from nuisances: moving light and shadow, rain, webs and insects.

The tests use no fitted statistic and no background, so they also hold for nuisances that training
lacked. Maps have shape (frame_count, rows, cols). Every function raises ValueError if an array has
the wrong shape, dtype or strides.
"""

from enum import IntEnum

import numpy as np

from fastad_ext import _nuisance


class ChangeKind(IntEnum):
    """What changes in a cell."""

    NONE = 0  # nothing, or it was not measured
    LIGHT = 1  # only the illumination, or a long bright strand, as of a web
    THIN = 2  # only narrow bright detail: rain, an insect, or a small bright object
    OPAQUE = 3  # the structure: an object's edge is in or near the cell


def classify_changes(images: np.ndarray, lag: int, motion_mask: np.ndarray) -> np.ndarray:
    """Compare each of `images[lag:]` with the image `lag` frames earlier, at half resolution.

    A pixel's residual is the change of its detail (its difference from the 3x3 mean) that neither
    a gain nor a translucent bright veil explains, less the frame's noise level. So it is about 0
    under a smooth change of illumination, and large at the edge of a moving object. A change is
    thin if the residual vanishes once bright detail under 10 input pixels wide is removed.

    Args:
        images: uint8, shape (frame_count + lag, 4 * rows, 4 * cols), each contiguous.
        lag: Frames between the compared images, at least 1.
        motion_mask: bool maps of the cells to classify however little they change. The others are
            classified if they change by over 6 gray levels.

    Returns:
        uint8 maps of `ChangeKind` values.
    """
    kinds = np.empty(motion_mask.shape, np.uint8)
    _nuisance.classify_changes(images, lag, motion_mask.view(np.uint8), kinds)
    return kinds


def detect_rain(features: np.ndarray) -> np.ndarray:
    """Return bool (frame_count,): whether over half of the blocks of 5x5 cells have thin motion.

    `features` are records with the maps `change_kind` and `motion_mask`.
    """
    kinds = features["change_kind"]
    is_rain = np.empty(len(kinds), np.uint8)
    _nuisance.detect_rain(kinds, features["motion_mask"].view(np.uint8), is_rain)
    return is_rain.view(bool)


def dilate_mask(mask: np.ndarray) -> np.ndarray:
    """Return the bool maps `mask`, dilated by one cell."""
    out = np.empty(mask.shape, np.uint8)
    scratch = np.empty(mask.shape[1:], np.uint8)
    _nuisance.dilate_mask(np.ascontiguousarray(mask, bool).view(np.uint8), scratch, out)
    return out.view(bool)
