"""The per-cell velocity distribution, from which the speed and rarity cues are computed."""

import math
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastad.core.detections import Reason
from fastad.methods.cues.cell_maps import apply_gaussian_blur, compute_mean_and_std
from fastad.methods.cues.motion import MotionVectors
from fastad.methods.cues.rarity import (
    RARE_FREQUENCY_THRESHOLD,
    compute_rarity,
    compute_relative_frequency,
)
from fastad.methods.storage import get_validated_array

DIRECTION_BIN_COUNT, SPEED_BIN_COUNT = 16, 32
_MIN_LOG_SPEED, _LOG_SPEED_STEP = math.log(0.2), math.log(2) / 4
# Bins of the rarity histogram, which needs no finer resolution.
_COARSE_DIRECTION_COUNT, _COARSE_SPEED_COUNT = 8, 8
_NEAR_SIGMA, _FAR_SIGMA = 1.5, 5.0  # in cells, for spatial pooling
# Below this relative frequency, a cell counts as unused when an event's reason is chosen.
_MIN_USED_FREQUENCY = 0.1
_REFERENCE_STD = 0.25  # of log speed; a speed excess is scaled by this over the local std

FLOW_WEATHER_GAIN = 0.6  # of a cue that measures speed, since weather distorts the optical flow

# The anomalous property of a motion vector.
LOCATION_REASON = Reason("place", "motion where there is usually none")
DIRECTION_REASON = Reason("direction", "moving in an unusual direction here")
SLOWER_REASON = Reason("speed", "moving {speed_ratio:g}x slower than usual here")
FASTER_REASON = Reason("speed", "moving {speed_ratio:g}x faster than usual here")
VELOCITY_REASONS = (LOCATION_REASON, DIRECTION_REASON, SLOWER_REASON, FASTER_REASON)


def compute_velocity_histogram(
    motion_vectors: list[MotionVectors], map_shape: tuple[int, int]
) -> np.ndarray:
    """Accumulate the weights of `motion_vectors` on a grid of `map_shape` cells.

    Returns:
        float32, shape (rows, cols, DIRECTION_BIN_COUNT, SPEED_BIN_COUNT).
    """
    counts = np.zeros(math.prod(map_shape) * DIRECTION_BIN_COUNT * SPEED_BIN_COUNT, np.float32)
    for vectors in motion_vectors:
        direction_bin, speed_bin = quantize_velocity(vectors.direction, vectors.log_speed)
        np.add.at(
            counts,
            (vectors.cell_index * DIRECTION_BIN_COUNT + direction_bin) * SPEED_BIN_COUNT
            + speed_bin,
            vectors.weight,
        )
    return counts.reshape(*map_shape, DIRECTION_BIN_COUNT, SPEED_BIN_COUNT)


def quantize_velocity(
    direction: np.ndarray, log_speed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin indices of `direction` and `log_speed`, given as in `MotionVectors`."""
    # The offset centers the coarse bins on the image axes, along which much motion runs.
    offset = DIRECTION_BIN_COUNT // _COARSE_DIRECTION_COUNT / 2
    direction_bin = (direction * DIRECTION_BIN_COUNT + offset).astype(int)
    direction_bin &= DIRECTION_BIN_COUNT - 1
    speed_bin = ((log_speed - _MIN_LOG_SPEED) / _LOG_SPEED_STEP).astype(int)
    return direction_bin, np.minimum(np.maximum(speed_bin, 0), SPEED_BIN_COUNT - 1)


@dataclass(frozen=True)
class VelocityModel:
    """The distribution of normal optical flow in each cell.

    Attributes:
        log_speed_mean: float32, shape (rows, cols, DIRECTION_BIN_COUNT), in log pixels per frame.
        log_speed_std: The standard deviation, in the same format.
        relative_frequency: float32, shape (rows, cols, 8, 8). Frequency of each coarse direction
            and speed, relative to that of the median motion vector.
    """

    log_speed_mean: np.ndarray
    log_speed_std: np.ndarray
    relative_frequency: np.ndarray

    @classmethod
    def fit(cls, histogram_counts: np.ndarray) -> Self:
        """Fit the model to `histogram_counts` from `compute_velocity_histogram`."""
        bins = np.flatnonzero(histogram_counts > 0)  # few are
        arguments = bins, histogram_counts.take(bins), histogram_counts.shape[:2]
        return cls(*_estimate_log_speed(*arguments), _estimate_relative_frequency(*arguments))

    @classmethod
    def intersect(cls, models: list[Self]) -> Self:
        """Return a model under which motion is normal only if it is under all `models`.

        A cell that few objects crossed underestimates how much their speeds differ, and choosing
        the slowest model favors that error. So each cell gets at least the typical variance of the
        view, less the reference variance, which is about that of a single object.
        """
        mean, std, frequency = map(np.array, zip(*map(astuple, models), strict=True))
        slowest = (mean + std).argmin(axis=0)
        weights = frequency.sum(axis=(0, 4)).repeat(
            DIRECTION_BIN_COUNT // _COARSE_DIRECTION_COUNT, axis=2
        )
        median_std = np.sort(std, axis=0)[len(models) // 2]
        typical_std = np.quantile(median_std, 0.5, weights=weights + 1e-9, method="inverted_cdf")
        min_std = math.sqrt(max(0.0, float(typical_std) ** 2 - _REFERENCE_STD**2))
        return cls(slowest.choose(mean), slowest.choose(std).clip(min_std), frequency.min(axis=0))

    def score_motion(self, motion_vectors: MotionVectors) -> tuple[np.ndarray, np.ndarray]:
        """Return the speed excess and the rarity of each of `motion_vectors`, both in [0, 1]."""
        direction_bin, speed_bin = quantize_velocity(
            motion_vectors.direction, motion_vectors.log_speed
        )
        indices = motion_vectors.cell_index * DIRECTION_BIN_COUNT + direction_bin
        mean, std = self.log_speed_mean.ravel()[indices], self.log_speed_std.ravel()[indices]
        excess = (motion_vectors.log_speed - mean - std) * (_REFERENCE_STD / std)
        return excess.clip(0, 1), compute_rarity(
            self.relative_frequency.ravel()[
                _compute_coarse_index(motion_vectors.cell_index, direction_bin, speed_bin)
            ]
        )

    def score_global_speed(self, motion_vectors: MotionVectors) -> np.ndarray:
        """Return the speed excess of each of `motion_vectors` over the fastest cells, in [0, 1].

        This replaces `score_motion` after a camera move, when cells are no longer aligned.
        """
        return (motion_vectors.log_speed - self._max_log_speed).clip(0, 1)

    @cached_property
    def _direction_frequency(self) -> np.ndarray:
        return self.relative_frequency.max(axis=3)

    @cached_property
    def _cell_frequency(self) -> np.ndarray:
        return self._direction_frequency.max(axis=2)

    @cached_property
    def _max_log_speed(self) -> float:
        is_used = (
            self._direction_frequency.repeat(DIRECTION_BIN_COUNT // _COARSE_DIRECTION_COUNT, axis=2)
            > _MIN_USED_FREQUENCY
        )
        return (
            float(np.quantile((self.log_speed_mean + self.log_speed_std)[is_used], 0.95))
            if is_used.any()
            else _MIN_LOG_SPEED
        )

    def classify_anomalies(
        self, motion_vectors: MotionVectors, is_rarity_cue: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Determine the most anomalous property of each motion vector.

        Args:
            motion_vectors: The vectors to classify.
            is_rarity_cue: bool, one per vector: it was detected by rarity rather than speed, which
                favors location and direction as the reason.

        Returns:
            log_speed_ratio: Log speed less the mean for its cell and direction, one per vector.
            reasons: An index into `VELOCITY_REASONS` for each vector.
        """
        direction_bin, _ = quantize_velocity(motion_vectors.direction, motion_vectors.log_speed)
        log_speed_ratio = (
            motion_vectors.log_speed
            - self.log_speed_mean.ravel()[
                motion_vectors.cell_index * DIRECTION_BIN_COUNT + direction_bin
            ]
        )
        direction_frequency = self._direction_frequency.ravel()[
            motion_vectors.cell_index * _COARSE_DIRECTION_COUNT
            + direction_bin * _COARSE_DIRECTION_COUNT // DIRECTION_BIN_COUNT
        ]
        conditions = [  # in the order of VELOCITY_REASONS
            self._cell_frequency.ravel()[motion_vectors.cell_index]
            < np.where(is_rarity_cue, _MIN_USED_FREQUENCY, RARE_FREQUENCY_THRESHOLD),
            direction_frequency < np.where(is_rarity_cue, 2, 1) * RARE_FREQUENCY_THRESHOLD,
            log_speed_ratio < -0.5,
            log_speed_ratio > 0,
        ]
        return log_speed_ratio, np.argmax(conditions, axis=0)  # the first if none holds

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored name."""
        return {
            "speed_mean": self.log_speed_mean,
            "speed_spread": self.log_speed_std,
            "common": self.relative_frequency,
        }

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], map_shape: tuple[int, int]) -> Self:
        """Restore a model of `map_shape` cells from its stored `arrays`."""

        def get_table(name: str, *shape: int) -> np.ndarray:
            return get_validated_array(arrays, name, np.float32, (*map_shape, *shape))

        std = get_table("speed_spread", DIRECTION_BIN_COUNT)
        frequency = get_table("common", _COARSE_DIRECTION_COUNT, _COARSE_SPEED_COUNT)
        if std.min() <= 0 or frequency.min() < 0:
            raise ValueError(
                "array 'speed_spread' must be positive and 'common' non-negative, "
                f"got minimums of {std.min():g} and {frequency.min():g}"
            )
        return cls(get_table("speed_mean", DIRECTION_BIN_COUNT), std, frequency)


def _compute_coarse_index(
    cell_index: np.ndarray, direction_bin: np.ndarray, speed_bin: np.ndarray
) -> np.ndarray:
    """Return flat indices into `VelocityModel.relative_frequency`."""
    direction_bin, speed_bin = (
        direction_bin * _COARSE_DIRECTION_COUNT // DIRECTION_BIN_COUNT,
        speed_bin * _COARSE_SPEED_COUNT // SPEED_BIN_COUNT,
    )
    return (cell_index * _COARSE_DIRECTION_COUNT + direction_bin) * _COARSE_SPEED_COUNT + speed_bin


def _estimate_log_speed(
    bins: np.ndarray, counts: np.ndarray, map_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the mean and standard deviation of log speed by iterative sigma clipping.

    `counts` are the histogram's values at the flat indices `bins`.

    A direction with few observations falls back on the cell's other directions, and a cell with
    little motion on its neighborhood and then on the whole frame.
    """
    table_index, speed_bin = np.divmod(bins, SPEED_BIN_COUNT)
    log_speeds = _MIN_LOG_SPEED + _LOG_SPEED_STEP * (speed_bin + 0.5)
    moments = np.array([counts, counts * log_speeds, counts * log_speeds**2])
    table_size, is_inlier = math.prod(map_shape) * DIRECTION_BIN_COUNT, np.ones(len(bins), bool)
    for _ in range(3):
        sums = [np.bincount(table_index, values, table_size) for values in moments * is_inlier]
        moment_sums = np.stack(sums, axis=1, dtype=np.float32)
        moment_sums = moment_sums.reshape(*map_shape, DIRECTION_BIN_COUNT, 3)
        pooled_sums = apply_gaussian_blur(
            moment_sums, _NEAR_SIGMA, _NEAR_SIGMA
        ) + 0.2 * apply_gaussian_blur(moment_sums, _FAR_SIGMA, _FAR_SIGMA)
        pooled_sums += 1e-4 * moment_sums.mean(axis=(0, 1)) + np.array([1e-9, 0, 1e-9], np.float32)
        pooled_sums = apply_gaussian_blur(
            pooled_sums, 0, 0, 1, circular_axis=2
        ) + 0.5 * pooled_sums.mean(axis=2, keepdims=True)
        mean, std = compute_mean_and_std(pooled_sums)
        is_inlier = np.abs(log_speeds - mean.take(table_index)) < 2.5 * std.take(table_index)
    return mean, std


def _estimate_relative_frequency(
    bins: np.ndarray, counts: np.ndarray, map_shape: tuple[int, ...]
) -> np.ndarray:
    indices = np.unravel_index(bins, (math.prod(map_shape), DIRECTION_BIN_COUNT, SPEED_BIN_COUNT))
    shape = *map_shape, _COARSE_DIRECTION_COUNT, _COARSE_SPEED_COUNT
    coarse = np.bincount(_compute_coarse_index(*indices), counts, math.prod(shape))
    coarse = coarse.reshape(shape).astype(np.float32)
    return compute_relative_frequency(
        coarse, apply_gaussian_blur(coarse, 2, 2, 0.6, 0.5, circular_axis=2), min_reference_count=2
    )
