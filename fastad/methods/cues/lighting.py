"""Lighting regimes of a view, such as day, night and infrared, each with its own occupancy."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.quiet_view import MAX_QUIET_OCCUPANCY, MIN_EVIDENCE_SECONDS
from fastad.methods.smoothing import compute_window_sums
from fastad.methods.storage import get_validated_array
from fastad_ext.grid import compute_block_means

_LAYOUT_SHAPE = 6, 8  # blocks
_BLACK_OFFSET = 16  # gray levels; keeps the logarithm from amplifying noise
# Two lights are distinct, at a distance of 1, if the frame is 1.9 times as bright in one. So are
# two whose pattern differs by half as much, as when auto exposure hides a switch to infrared.
_DISTINCT_LOG_GAIN, _DISTINCT_LOG_PATTERN = 0.64, 0.32
_REGIME_RADIUS, _MAX_REGIME_COUNT, _MAX_CLUSTERED_FRAMES = 0.5, 8, 200
# A light that a motion sensor switches on is occupied too, but for a small part of the time.
_MIN_BUSY_OCCUPANCY, _MIN_BUSY_TIME_FRACTION = 0.5, 0.15
_MIN_WINDOW_FRACTION = 0.7  # of the lookback, for which a light must have lasted


class LightClass(IntEnum):
    """What a frame's light says about the view's occupancy."""

    NEUTRAL = 0  # nothing, so the occupancy of the whole view applies
    QUIET = 1
    BUSY = 2
    UNSEEN = 3  # it is distinct from every light in training


def compute_layouts(thumbnails: np.ndarray) -> np.ndarray:
    """Return the log brightness of 48 blocks of each of (frame_count, rows, cols) `thumbnails`.

    The result is float32, shape (frame_count, 48), and is 0 where a whole block is masked.
    """
    means = compute_block_means(thumbnails, _LAYOUT_SHAPE).reshape(len(thumbnails), -1)
    return np.log1p(means / _BLACK_OFFSET).astype(np.float32)


def _measure_distances(layouts: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the distances between lights, shape (len(layouts), len(references))."""
    is_valid = (layouts[:, None] > 0) & (references > 0)
    difference, count = (layouts[:, None] - references) * is_valid, is_valid.sum(axis=2).clip(1)
    gain = difference.sum(axis=2) / count
    pattern = (np.abs(difference - gain[..., None]) * is_valid).sum(axis=2) / count
    return np.hypot(gain / _DISTINCT_LOG_GAIN, pattern / _DISTINCT_LOG_PATTERN)


@dataclass(frozen=True)
class LightingModel:
    """The lights in which a view was seen.

    Attributes:
        layouts: float32, shape (regime_count, 48); see `compute_layouts`.
        statistics: float32, shape (regime_count, 3). Each regime's occupancy, its fraction of the
            time, and its seconds in the training sample.
    """

    layouts: np.ndarray
    statistics: np.ndarray

    def __post_init__(self) -> None:
        if not 0 < len(self.layouts) <= _MAX_REGIME_COUNT:
            raise ValueError(
                f"the lighting regime count must be from 1 to {_MAX_REGIME_COUNT}, "
                f"got {len(self.layouts)}"
            )
        if not all(
            ((array >= 0) & (array < 1e9)).all() for array in (self.layouts, self.statistics)
        ):
            raise ValueError("the values of lighting regimes must be from 0 to 1e9")

    @classmethod
    def fit(
        cls,
        layouts: np.ndarray,
        is_occupied: np.ndarray,
        weights: np.ndarray,
        frame_interval: float,
    ) -> Self:
        """Cluster the training frames by their light, largest cluster first.

        Args:
            layouts: From `compute_layouts`, for at least one frame.
            is_occupied: bool, shape (frame_count,).
            weights: The positive sampling weight of each frame.
            frame_interval: Seconds between frames.
        """
        remaining = layouts[:: len(layouts) // _MAX_CLUSTERED_FRAMES + 1]
        medians: list[np.ndarray] = []
        blocks = np.array_split(remaining, len(remaining) // 8 + 1)  # that fit in the cache
        is_close = np.vstack([_measure_distances(block, remaining) for block in blocks])
        is_close = is_close < _REGIME_RADIUS
        while len(remaining) and len(medians) < _MAX_REGIME_COUNT:
            is_member = is_close[is_close.sum(axis=1).argmax()]
            medians.append(np.median(remaining[is_member], axis=0))
            remaining, is_close = remaining[~is_member], is_close[np.ix_(~is_member, ~is_member)]
        centers, statistics = np.array(medians), []
        distances = np.hstack([_measure_distances(layouts, center[None]) for center in centers])
        for index in range(len(centers)):
            # Neighboring regimes share evidence, since the light changes continuously.
            is_near = (distances[:, index] < _REGIME_RADIUS) | (distances.argmin(axis=1) == index)
            occupancy = weights[is_near & is_occupied].sum() / max(weights[is_near].sum(), 1e-9)
            time_fraction = weights[is_near].sum() / weights.sum()
            statistics.append((occupancy, time_fraction, is_near.sum() * frame_interval))
        return cls(centers, np.array(statistics, np.float32))

    @cached_property
    def classes(self) -> np.ndarray:
        """The `LightClass` of each regime.

        A quiet regime must be distinct from the one with the most occupied time, and a busy one
        from that with the most empty time. So a passing cloud splits no view.
        """
        occupancy, time_fraction, seconds = self.statistics.T
        is_distinct = _measure_distances(self.layouts, self.layouts) >= 1
        is_quiet = is_distinct[(time_fraction * occupancy).argmax()]
        is_quiet = is_quiet & (occupancy <= MAX_QUIET_OCCUPANCY)
        is_busy = is_distinct[(time_fraction * (1 - occupancy)).argmax()]
        is_busy = is_busy & (occupancy > _MIN_BUSY_OCCUPANCY)
        is_busy &= time_fraction > _MIN_BUSY_TIME_FRACTION
        classes = LightClass.QUIET * is_quiet + LightClass.BUSY * is_busy
        return classes * (seconds >= MIN_EVIDENCE_SECONDS)

    def classify_frames(self, thumbnails: np.ndarray) -> np.ndarray:
        """Return the `LightClass` of each of (frame_count, rows, cols) `thumbnails`."""
        distances = _measure_distances(compute_layouts(thumbnails), self.layouts)
        classes = self.classes[distances.argmin(axis=1)]
        return np.where(distances.min(axis=1) < 1, classes, LightClass.UNSEEN)

    def describe(self, is_view_quiet: bool) -> list[dict[str, Any]]:
        """Return each regime's statistics for `fastad info`, given the class of the whole view."""
        is_quiet = (
            self.classes != LightClass.BUSY if is_view_quiet else self.classes == LightClass.QUIET
        )
        return [
            {
                "brightness": round(
                    _BLACK_OFFSET
                    * float(np.expm1(layout[layout > 0].sum() / max(1, np.count_nonzero(layout))))
                ),
                "occupancy": round(occupancy, 4),
                "seconds": round(seconds, 1),
                "is_quiet": is_regime_quiet,
            }
            for layout, (occupancy, _, seconds), is_regime_quiet in zip(
                self.layouts, self.statistics.tolist(), is_quiet.tolist(), strict=True
            )
        ]

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored name."""
        return {"light_layouts": self.layouts, "light_statistics": self.statistics}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        """Restore the model from `arrays`, or return None if they have none."""
        if "light_layouts" not in arrays:
            return None
        count, block_count = len(arrays["light_layouts"]), _LAYOUT_SHAPE[0] * _LAYOUT_SHAPE[1]
        return cls(
            get_validated_array(arrays, "light_layouts", np.float32, (count, block_count)),
            get_validated_array(arrays, "light_statistics", np.float32, (count, 3)),
        )


def compute_light_classes(window: FeatureWindow) -> np.ndarray:
    """Return the `LightClass` that has lasted through most of each frame's lookback, or NEUTRAL.

    The delay keeps auto exposure, or an object that fills the frame, from changing the class.
    """
    classes = window.features["light_class"]
    if not classes.any():
        return classes[window.frames]
    is_class = (classes[:, None] == np.arange(len(LightClass))) & window.is_valid[:, None]
    counts = compute_window_sums(is_class.astype(int), window.frames, window.extent.lookback, 0)
    has_lasted = counts.max(axis=1) > _MIN_WINDOW_FRACTION * counts.sum(axis=1)
    return counts.argmax(axis=1) * has_lasted
