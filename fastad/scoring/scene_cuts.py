"""Scene cut detection by frame differencing. No spatio-temporal cube may span a cut."""

import numpy as np

from fastad.core.score_rows import MAX_STATIC_FRACTION, MIN_JUMP_FRACTION, ActivityFlag
from fastad.preprocessing.roi import split_tiles
from fastad_ext import REGION_COUNT, compute_region_differences
from fastad_ext.grid import count_changed_pixels

# Without this lookback, video with repeated frames would be a series of cuts.
_LOOKBACK_SECONDS = 2.0
# At joins between UCSD clips, the difference is 4.7 to 13 times the neighboring ones.
_MIN_CUT_RATIO = 3
_REGION_CHANGE_THRESHOLD = 100  # above this, a region counts toward _MIN_CHANGED_REGIONS
_MIN_CHANGED_REGIONS = 20

FRAME_DIFFERENCE_DTYPE = np.dtype(
    [("change", np.int32), ("is_widespread", np.bool_), ("changed_fraction", np.float32)]
)


def get_cut_lookback(frame_interval: float) -> int:
    """Return how many earlier frames cut detection reads at `frame_interval` seconds a frame."""
    return max(2, round(_LOOKBACK_SECONDS / frame_interval))


def compute_frame_differences(pyramids: np.ndarray) -> np.ndarray:
    """Compute the difference between each pyramid and the previous one.

    Args:
        pyramids: uint8 of shape (frame_count, pyramid_pixel_count).

    Returns:
        `FRAME_DIFFERENCE_DTYPE` of shape (frame_count,), whose first record is zero. `change` is
        the sum of the region differences, `is_widespread` is whether enough regions changed for a
        cut, and `changed_fraction` is the fraction of pixels that differ at all.
    """
    region_differences = np.hstack(
        [compute_region_differences(tile) for tile in split_tiles(pyramids)]
    )
    frame_differences = np.zeros(len(pyramids), FRAME_DIFFERENCE_DTYPE)
    frame_differences["change"][1:] = region_differences.sum(axis=1)
    frame_differences["is_widespread"][1:] = (region_differences > _REGION_CHANGE_THRESHOLD).mean(
        axis=1
    ) >= _MIN_CHANGED_REGIONS / REGION_COUNT
    # `change` ignores sensor noise, but noise distinguishes a live camera from a frozen one.
    frame_differences["changed_fraction"][1:] = count_changed_pixels(pyramids) / pyramids.shape[1]
    return frame_differences


def classify_frame_differences(frame_differences: np.ndarray) -> np.ndarray:
    """Return the `ActivityFlag` bits STATIC and JUMP for each of `frame_differences`."""
    changed_fraction = frame_differences["changed_fraction"]
    is_static = changed_fraction <= MAX_STATIC_FRACTION
    is_jump = changed_fraction > MIN_JUMP_FRACTION
    return ActivityFlag.STATIC * is_static | ActivityFlag.JUMP * is_jump


def find_scene_cuts(
    frame_differences: np.ndarray, frame_interval: float, lookahead: int
) -> list[int]:
    """Return the indexes of the frames that follow a scene cut.

    Args:
        frame_differences: The result of `compute_frame_differences`.
        frame_interval: Seconds between the frames.
        lookahead: Number of later differences that a candidate is compared with.
    """
    if not frame_differences["is_widespread"].any():
        return []
    magnitudes, lookback = frame_differences["change"], get_cut_lookback(frame_interval)
    candidate_indexes = (
        np.flatnonzero(
            frame_differences["is_widespread"][1:]
            & (magnitudes[1:] >= _MIN_CUT_RATIO * magnitudes[:-1])
        )
        + 1
    )
    # A cut is at least _MIN_CUT_RATIO times every other difference in its window.
    return [
        i
        for i in candidate_indexes.tolist()
        if np.count_nonzero(
            _MIN_CUT_RATIO * magnitudes[max(0, i - lookback) : i + lookahead + 1] > magnitudes[i]
        )
        == 1
    ]
