"""How a live camera keeps what it has learned when its regions change."""

from dataclasses import replace

import numpy as np

from fastad.errors import RegionError
from fastad.preprocessing.roi import NormalizedRect, RegionOfInterest
from fastad.training.trainer import Trainer

# A crop is analyzed at a fixed resolution, so a much smaller `watch` region is worth a warm-up.
_MIN_WATCHED_CROP_FRACTION = 0.5


def select_roi(
    trainer: Trainer, frame_size: tuple[int, int], old_roi: RegionOfInterest | None
) -> RegionOfInterest:
    """Return the ROI for the regions of `trainer`, with the crop of `old_roi` if that suits them.

    Raises:
        RegionError: A region does not fit a frame of (width, height) `frame_size`.
    """
    roi = trainer.resolve_roi(frame_size)
    if not (old_roi and trainer.regions and _contains_crop(old_roi.crop, roi.crop)):
        return roi
    area, old_area = (replace(item, mask=None).area_fraction for item in (roi, old_roi))
    if trainer.config.watch and area < _MIN_WATCHED_CROP_FRACTION * old_area:
        return roi
    try:
        return trainer.regions.restrict_roi(replace(old_roi, mask=None), frame_size)
    except RegionError:  # the regions are smaller than a pixel of the old crop
        return roi


def covers_roi(roi: RegionOfInterest, other_roi: RegionOfInterest) -> bool:
    """Return whether `roi` has the crop of `other_roi`, and includes each pixel that it does."""
    if roi.crop != other_roi.crop:
        return False
    other_mask = True if other_roi.mask is None else other_roi.mask
    return roi.mask is None or not np.any(other_mask & ~roi.mask)


def is_same_roi(roi: RegionOfInterest, other_roi: RegionOfInterest) -> bool:
    """Return whether `roi` and `other_roi`, which have one grid size, give equal pyramids."""
    return covers_roi(roi, other_roi) and covers_roi(other_roi, roi)


def _contains_crop(crop: NormalizedRect, other_crop: NormalizedRect) -> bool:
    left, top, right, bottom = np.subtract(other_crop, crop)
    return bool(min(left, top, -right, -bottom) > -1e-9)
