"""Comparison of keyframes, and detection of the burnt-in clock that differs in all of them."""

import math
from collections.abc import Callable, Iterable
from itertools import islice, pairwise

import numpy as np

from fastad.core.score_rows import MAX_STATIC_FRACTION, MIN_JUMP_FRACTION
from fastad.preprocessing.pyramid import Pyramid
from fastad.preprocessing.roi import get_pyramid_level

# By window side of 1, 2 and 4 pixels: the bounds of the threshold on the window's mean difference,
# in gray levels. Scoring ignores differences under 7 levels, and under 2.5 times the noise level.
_THRESHOLD_BOUNDS = (16, 40), (7, 16), (5, 10)
_NOISE_FACTOR = 6  # standard deviations; coding noise has heavier tails than a normal distribution
_MAX_BRIGHTNESS_STEP = 4  # gray levels, of the whole frame
_MIN_LIVE_FRACTION = 1.5 * MIN_JUMP_FRACTION

CLOCK_BAND_FRACTION = 0.2  # of the height, at the top and at the bottom
_MAX_CLOCK_HEIGHT_FRACTION, _MAX_CLOCK_WIDTH_FRACTION = 0.12, 0.15  # of its fastest digits
_MIN_CLOCK_STEP_SECONDS, _MIN_CLOCK_SECONDS = 0.95, 15.5
_MIN_CLOCK_PAIR_COUNT, _MAX_CLOCK_PAIR_COUNT = 4, 40
_MAX_CLOCK_PAIR_FRACTION = 0.05  # a pair in which more pixels differ says nothing about a clock
_MIN_DIGIT_DIFFERENCE = 8  # gray levels
_DIGIT_MARGIN = 4  # pixels

type Overlay = tuple[slice, slice]
"""The rows and columns of an overlay in the analyzed image."""


def is_idle_pair(
    earlier: Pyramid, later: Pyramid, get_overlays: Callable[[], list[Overlay]]
) -> bool:
    """Return whether two keyframes differ by no more than noise, slow light changes and a clock.

    Args:
        earlier: A keyframe.
        later: The next keyframe.
        get_overlays: Returns the regions to ignore. It is called only if they could matter.
    """
    if earlier.frame_size != later.frame_size:
        return False
    # With this little noise, only the frames between can tell a frozen camera from a live one.
    changed_fraction = np.count_nonzero(earlier.pixels != later.pixels) / len(earlier.pixels)
    if MAX_STATIC_FRACTION < changed_fraction <= _MIN_LIVE_FRACTION:
        return False
    difference, brightness_step = _subtract_keyframes(earlier, later)
    if abs(brightness_step) > _MAX_BRIGHTNESS_STEP:
        return False
    if not _has_change(difference):
        return True
    band_height = _get_band_height(difference)
    if _has_change(difference[band_height:-band_height]):
        return False
    for overlay in get_overlays():
        difference[overlay] = 0
    return not _has_change(difference)


def find_clock_overlays(keyframes: Iterable[tuple[float, Pyramid]]) -> list[Overlay]:
    """Return the minutes and seconds of a clock at the top, and of one at the bottom, if any.

    A clock is a small region that keeps changing for 16 s without moving.

    Args:
        keyframes: The first keyframes of a file, each with the seconds since the previous one. No
            more are consumed than necessary.
    """
    masks, total_seconds = list[np.ndarray](), 0.0
    pairs = pairwise(_subsample_keyframes(keyframes))
    for (_, earlier), (seconds, later) in islice(pairs, _MAX_CLOCK_PAIR_COUNT):
        difference, _ = _subtract_keyframes(earlier, later)
        is_changed = np.abs(difference) > max(
            _MIN_DIGIT_DIFFERENCE, 4 * _estimate_noise(difference)
        )
        if is_changed.mean() <= _MAX_CLOCK_PAIR_FRACTION:
            masks.append(_dilate_mask(is_changed))
            total_seconds += seconds
        if total_seconds >= _MIN_CLOCK_SECONDS and len(masks) >= _MIN_CLOCK_PAIR_COUNT:
            break
    else:
        return []
    # Similar digits, such as 6 and 8, may not differ at this resolution.
    change_counts = np.sum(masks, axis=0)
    is_persistent = change_counts > 0.7 * len(masks)
    is_persistent &= (masks[0] | masks[1]) & (masks[-2] | masks[-1])
    (height, width), band_height = is_persistent.shape, _get_band_height(is_persistent)
    overlays = []
    for band_top in 0, height - band_height:
        rows, columns = np.nonzero(is_persistent[band_top : band_top + band_height])
        if not len(rows):
            continue
        if (
            np.ptp(rows) >= _MAX_CLOCK_HEIGHT_FRACTION * height
            or np.ptp(columns) >= _MAX_CLOCK_WIDTH_FRACTION * width
        ):
            continue
        # Some strokes of a digit change less often than others.
        top = max(0, band_top + int(rows.min()) - _DIGIT_MARGIN)
        left = max(0, int(columns.min()) - _DIGIT_MARGIN)
        bottom, right = band_top + rows.max() + _DIGIT_MARGIN, columns.max() + _DIGIT_MARGIN
        rows, columns = np.nonzero(change_counts[top : bottom + 1, left : right + 1] > 1)
        top, bottom = top + int(rows.min()), top + int(rows.max()) + 1
        left, right = left + int(columns.min()), left + int(columns.max()) + 1
        # The tens of seconds and the minutes lie to the left.
        overlays.append((slice(top, bottom), slice(max(0, left - 2 * (bottom - top)), right)))
    return overlays


def _subsample_keyframes(
    keyframes: Iterable[tuple[float, Pyramid]],
) -> Iterable[tuple[float, Pyramid]]:
    """Yield those of `keyframes` that are a second or more apart, with the seconds between."""
    elapsed_seconds = 0.0
    for index, (seconds, pyramid) in enumerate(keyframes):
        elapsed_seconds += seconds
        if not index or elapsed_seconds >= _MIN_CLOCK_STEP_SECONDS:
            yield elapsed_seconds, pyramid
            elapsed_seconds = 0.0


def _get_band_height(image: np.ndarray) -> int:
    return round(CLOCK_BAND_FRACTION * len(image))


def _subtract_keyframes(earlier: Pyramid, later: Pyramid) -> tuple[np.ndarray, int]:
    """Return the int16 difference image less its median, and that median."""
    earlier_image, later_image = (
        get_pyramid_level(pyramid.pixels[None], 2)[0] for pyramid in (earlier, later)
    )
    difference = np.subtract(later_image, earlier_image, dtype=np.int16)
    median = _compute_median(difference[::3, ::4])
    return difference - np.int16(median), median


def _has_change(difference: np.ndarray) -> bool:
    """Return whether the mean `difference` in any window exceeds the threshold for its size."""
    sums, side = difference, 1
    for min_threshold, max_threshold in _THRESHOLD_BOUNDS:
        if side > 1:
            sums = sums[side // 2 :] + sums[: -side // 2]
            sums = sums[:, side // 2 :] + sums[:, : -side // 2]
        peak = max(int(sums.max()), -int(sums.min()))
        if peak >= max_threshold * side**2 or (
            peak >= min_threshold * side**2 and peak >= _NOISE_FACTOR * _estimate_noise(sums)
        ):
            return True
        side *= 2
    return False


def _estimate_noise(image: np.ndarray) -> float:
    """Return the standard deviation of the noise in the int16 `image`."""
    # Horizontal steps cancel smooth changes of light, and the clipping limits the effect of edges.
    steps = np.abs(np.diff(image[::3, ::4]))
    return float(np.minimum(steps, 4 * _compute_median(steps) + 2).mean()) * math.sqrt(math.pi) / 2


def _compute_median(values: np.ndarray) -> int:
    return int(np.partition(values, values.size // 2, None)[values.size // 2])


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
