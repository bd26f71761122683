"""Detection of moving objects, and of weather (rain or moving shadows).

Neither uses any fitted statistic except the background. That makes the occupancy, the fraction of
time with a moving object in view, comparable between cameras.
"""

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.methods.base import TemporalWindow
from fastad.methods.smoothing import compute_window_sums
from fastad_ext.grid import (
    attenuate_dynamic_cells,
    classify_motion,
    find_peaks,
    sum_along_trajectories,
)
from fastad_ext.nuisance import ChangeKind, detect_rain, dilate_mask

TRAJECTORY_SECONDS = 2.0
# Occupancy uses half the detection threshold, or a crowd of distant pedestrians would be classified
# as a quiet view.
_MIN_OCCUPIED_PRESENCE = 0.5
# Mean flow weight along a trajectory, of at most 9. A pedestrian of 1/12 the frame height has 2,
# and foliage up to 0.8. The higher limit is for dynamic background: cells that keep moving.
_MIN_TRAJECTORY_WEIGHT, _MIN_DYNAMIC_TRAJECTORY_WEIGHT = 0.8, 1.6
_MIN_SEED_WEIGHT = 0.6  # of the cell that starts a trajectory
_DYNAMIC_LAGS_SECONDS = np.linspace(1.5, 4.5, 7)
_HOLD_SECONDS = 3.0  # for which an object that pauses stays present
_MIN_HOLD_CONTRAST = 16  # log levels
# At longer frame intervals, a pedestrian reappears elsewhere with no flow match.
_MAX_TRACKED_INTERVAL_SECONDS = 0.6
# An unmatched object must stay solid for this long before and after the frame.
_SOLID_SECONDS = 0.2
_MIN_RAIN_SCATTER = 0.6
_MIN_SHADOW_FRACTION = 0.015  # of the cells


def list_feature_fields(map_shape: tuple[int, ...]) -> list[tuple]:
    """Return the dtype fields that this module uses, for maps of `map_shape` cells."""
    return [
        ("flow", "f4", (*map_shape, 3)),
        ("object_weight", "f4", map_shape),
        ("clutter", "f4", (2,)),
        ("motion_mask", "?", map_shape),
        ("solid_mask", "?", map_shape),
        ("change_kind", "u1", map_shape),
        ("background_difference", "i1", map_shape),
        ("view_state", "u1"),
    ]


def extract_features(features: np.ndarray) -> None:
    """Fill `object_weight`, `solid_mask` and `clutter` of `features` from its other fields."""
    classify_motion(features)
    if (is_light := features["change_kind"] == ChangeKind.LIGHT.value).any():
        features["object_weight"][is_light] = 0
        features["solid_mask"][is_light] = False
    features["object_weight"][features["view_state"] != ViewState.KNOWN] = 0
    features["solid_mask"][features["view_state"] != ViewState.KNOWN] = False


def compute_presence(
    features: np.ndarray, frames: slice, frame_interval: float, window: TemporalWindow
) -> np.ndarray:
    """Compute how clearly each cell contains a moving object.

    Args:
        features: Consecutive frames, with zeros for those that are not valid.
        frames: The range of `features` to compute. Up to 4.5 s before it are read.
        frame_interval: Seconds between frames.
        window: The method's window, which limits the lookahead.

    Returns:
        float32, shape (frames in `frames`, rows, cols); over 1 in the cells of a moving object.
    """
    lookback = round(TRAJECTORY_SECONDS / frame_interval)
    presence = sum_along_trajectories(
        features["flow"],
        features["object_weight"],
        frames,
        lookback,
        window.lookahead,
        _MIN_SEED_WEIGHT,
        gain=1 / (_MIN_TRAJECTORY_WEIGHT * (lookback + 1 + window.lookahead)),
    )
    dynamic_ratio = _MIN_DYNAMIC_TRAJECTORY_WEIGHT / _MIN_TRAJECTORY_WEIGHT

    # An object that is too fast or too close for a flow match has no trajectory.
    untracked = np.flatnonzero(find_peaks(presence) <= dynamic_ratio)
    if len(untracked):
        radius = min(round(_SOLID_SECONDS / frame_interval), window.lookahead)
        has_solid = features["solid_mask"].any(axis=(1, 2)).astype(int)
        is_sustained = compute_window_sums(has_solid, frames, radius, radius) > 2 * radius
        is_sustained &= features["clutter"][frames, 0] < _MIN_RAIN_SCATTER
        for index in untracked[is_sustained[untracked]]:
            solid_mask = features["solid_mask"][frames.start + index]
            presence[index, solid_mask] = presence[index, solid_mask].clip(min=1.5)

    lags = (_DYNAMIC_LAGS_SECONDS / frame_interval).round().astype(np.int64)
    attenuate_dynamic_cells(
        presence, features["motion_mask"], frames.start, lags, _MIN_OCCUPIED_PRESENCE, dynamic_ratio
    )
    return presence


def detect_occupied(presence_map: np.ndarray) -> np.ndarray:
    """Return bool (frame_count,): whether each frame of `presence_map` has a moving object."""
    return find_peaks(presence_map) > _MIN_OCCUPIED_PRESENCE


def get_hold_count(frame_interval: float) -> int:
    """Return for how many frames of `frame_interval` seconds a pausing object stays present."""
    return int(_HOLD_SECONDS / frame_interval)


def compute_held_presence(
    features: np.ndarray, frames: slice, frame_interval: float, window: TemporalWindow
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maps of `compute_presence`, and maps in which a pausing object stays present.

    `features`, `frames`, `frame_interval` and `window` are as there, but up to 7.5 s before
    `frames` are read.
    """
    hold_count = get_hold_count(frame_interval)
    extended = slice(max(0, frames.start - hold_count), frames.stop)
    presence = compute_presence(features, extended, frame_interval, window)
    inner = slice(frames.start - extended.start, len(presence))
    if not (is_present := presence > 1).any():
        return presence[inner], presence[inner]
    was_present = compute_window_sums(is_present, inner, hold_count, 0)
    if frame_interval > _MAX_TRACKED_INTERVAL_SECONDS:
        was_present |= was_present.any(axis=(1, 2), keepdims=True) & features["motion_mask"][frames]
    is_held = was_present & (np.abs(features["background_difference"][frames]) > _MIN_HOLD_CONTRAST)
    if (is_light := features["change_kind"][extended] == ChangeKind.LIGHT.value).any():
        is_held &= ~compute_window_sums(is_light, inner, hold_count, 0)
    # In rain, a bright cell is more likely a streak than a paused object.
    is_rain = detect_rain(features[frames])
    is_held[is_rain] &= features["background_difference"][frames][is_rain] < 0
    return presence[inner], np.maximum(presence[inner], is_held * np.float32(1.01))


def compute_weather_fraction(
    features: np.ndarray,
    frames: slice,
    frame_interval: float,
    window: TemporalWindow,
    *,
    is_expected: bool,
) -> np.ndarray:
    """Return, for each of `frames`, the fraction of nearby frames with rain or moving shadows.

    Nearby is from 2 s before the frame to `window.lookahead` frames after it. `features` and
    `frame_interval` are as in `compute_presence`. Unless weather `is_expected` in the view, only
    rain whose streaks are thin counts, since a crowd or a nearby person can pass the other tests.
    """
    lookback = round(TRAJECTORY_SECONDS / frame_interval)
    start = max(0, frames.start - lookback)
    nearby = features[start : frames.stop + window.lookahead]
    scatter, shadow_fraction = nearby["clutter"].T
    has_weather = scatter > _MIN_RAIN_SCATTER
    if is_expected:
        has_weather |= shadow_fraction > _MIN_SHADOW_FRACTION
    elif has_weather.any():
        has_weather &= detect_rain(nearby)
    if not has_weather.any():
        return np.zeros(frames.stop - frames.start)
    inner = slice(frames.start - start, frames.stop - start)
    frame_counts = compute_window_sums(has_weather.astype(int), inner, lookback, window.lookahead)
    return frame_counts / (lookback + 1 + window.lookahead)


def compute_clear_mask(
    features: np.ndarray, presence_map: np.ndarray, has_weather: np.ndarray
) -> np.ndarray:
    """Return the cells to score, which are those that no nuisance explains.

    Thin detail counts only if it travels, which webs, insects and rain do not. In weather, only the
    cells at or next to an object count, and opaque dark ones, since rain is bright.

    Args:
        features: Shape (frame_count,).
        presence_map: Shape (frame_count, rows, cols), from `compute_presence`.
        has_weather: bool, shape (frame_count,).

    Returns:
        bool, with the shape of `presence_map`.
    """
    change_kind = features["change_kind"]
    mask = change_kind != ChangeKind.LIGHT.value
    if (is_thin := change_kind == ChangeKind.THIN.value).any():
        mask &= ~is_thin | dilate_mask(presence_map > _MIN_OCCUPIED_PRESENCE)
    if has_weather.any():
        is_dark = features["background_difference"] < -_MIN_HOLD_CONTRAST
        is_object = dilate_mask(presence_map > 1) | is_dark & (
            change_kind == ChangeKind.OPAQUE.value
        )
        mask[has_weather] &= is_object[has_weather]
    return mask
