"""Statistics of normal objects by the position at which they touch the ground."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastad.methods.cues.cell_maps import apply_gaussian_blur
from fastad.methods.objects.tracks import TrackPoints
from fastad.methods.storage import get_validated_array
from fastad_ext import CELL_SIZE

_QUANTILES = 0.9, 0.9, 0.5, 0.9  # of each of `GroundSample.magnitudes`
_MIN_FLOW_WEIGHT, _MIN_AGE_SECONDS = 1.0, 0.3  # of a point that trains the perspective
_MIN_TRAINING_SECONDS = 5.0  # of such points
_REMOTE_CELLS = 3
_MAX_REGRESSION_POINTS = 4000


class GroundSample(NamedTuple):
    """The measurements of track points that depend on their position, each of shape (count,).

    Attributes:
        row: The cell row of the ground contact point, which is the middle of the box's bottom edge.
        col: Its cell column.
        magnitudes: Shape (4, count): the absolute horizontal, vertical and total speed in pixels
            per second, and the thickness in pixels.
        weight: Confidence in [0, 1] that the point is an object and not a fragment or noise.
        is_moving: Whether the object travels by over a quarter of its height per second.
        is_reliable: Whether the point has enough flow to train the perspective.
    """

    row: np.ndarray
    col: np.ndarray
    magnitudes: np.ndarray
    weight: np.ndarray
    is_moving: np.ndarray
    is_reliable: np.ndarray

    @classmethod
    def measure(cls, points: TrackPoints) -> Self:
        """Return the measurements of `points`."""
        thickness = points.area / np.maximum(points.width, points.height)
        speed = np.hypot(points.velocity_x, points.velocity_y)
        speed_x = np.abs(np.where(points.is_small, points.velocity_x, points.flow_x))
        speed_y = np.abs(np.where(points.is_small, points.velocity_y, points.flow_y))
        # Someone who bends down does not move over the ground.
        speed_y = np.minimum(
            speed_y, 1.5 * np.abs(points.differentiate("ground", points.bottom, 0.5))
        )
        return cls(
            (points.bottom.astype(int) - 1) // CELL_SIZE,
            points.center_x.astype(int) // CELL_SIZE,
            np.stack([speed_x, speed_y, np.hypot(speed_x, speed_y), thickness]),
            points.height / (points.height + 10),
            speed > 2 + points.height / 4,
            (points.flow_weight > _MIN_FLOW_WEIGHT) & (points.age > _MIN_AGE_SECONDS),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more `parts`."""
        return cls(*(np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True)))

    def select(self, mask: np.ndarray) -> Self:
        """Return the points in the bool `mask`."""
        return type(self)(*(column[..., mask] for column in self))


class GroundComparison(NamedTuple):
    """How track points compare with normal objects at their position.

    Attributes:
        is_whole: 0 at the left, right or bottom edge, where a blob may be part of an object.
        speed_ratio: Speed relative to a fast normal object.
        speed_factor: Speed relative to the median.
        size_ratio: Thickness relative to a large normal object.
        route_rarity: Rarity of the position, in [0, 1], times the point's weight.
        remoteness: Rarity of any position nearby, in [0, 1].
    """

    is_whole: np.ndarray
    speed_ratio: np.ndarray
    speed_factor: np.ndarray
    size_ratio: np.ndarray
    route_rarity: np.ndarray
    remoteness: np.ndarray


@dataclass(frozen=True)
class Perspective:
    """The sizes, speeds and routes of a view's normal objects.

    Attributes:
        inverse_limits: float32, shape (4, rows). The reciprocal of a quantile of each of
            `GroundSample.magnitudes`, by ground row. It is 0 if too few objects were seen.
        speed_gain: float32, shape (rows, cols), in [0, 1]. It lowers the speed ratio where objects
            are faster than their row predicts, as on an overpass.
        route_rarity: float32, shape (rows, cols), in [0, 1].
    """

    inverse_limits: np.ndarray
    speed_gain: np.ndarray
    route_rarity: np.ndarray

    @classmethod
    def fit(cls, sample: GroundSample, map_shape: tuple[int, int], frame_interval: float) -> Self:
        """Fit to `sample`, for maps of `map_shape` cells and `frame_interval` seconds a frame."""
        rows, cols = map_shape
        if np.count_nonzero(sample.is_reliable) * frame_interval < _MIN_TRAINING_SECONDS:
            shapes = (4, rows), map_shape, map_shape
            return cls(*(np.zeros(shape, np.float32) for shape in shapes))
        reliable = sample.select(sample.is_reliable)
        stride = len(reliable.row) // _MAX_REGRESSION_POINTS + 1
        limits = _fit_quantile_curves(
            reliable.row[::stride], reliable.magnitudes[:, ::stride], rows
        )
        # Crossing the usual direction at the usual speed is not fast.
        axis_limits = limits[:2]
        min_limits = 0.5 * axis_limits.max(axis=0)
        np.maximum(axis_limits, min_limits, out=axis_limits)
        cell = sample.row * cols + sample.col
        inverse_limits = 1 / limits
        axis_ratios = sample.magnitudes[:2] * inverse_limits[:2, sample.row]
        squared_ratios = np.square(axis_ratios).sum(axis=0)
        total, count = (
            apply_gaussian_blur(np.bincount(cell, values, rows * cols).reshape(map_shape), 1.5, 3)
            for values in (squared_ratios * sample.is_moving, sample.is_moving * 1.0)
        )
        speed_gain = np.sqrt((count + 0.02) / (1.5 * total + 0.02)).clip(max=1)
        seconds = np.bincount(cell, sample.weight * frame_interval, rows * cols)
        density = apply_gaussian_blur(seconds.reshape(map_shape), 1, 3)
        typical_density = np.quantile(
            density.take(cell), 0.5, weights=sample.weight, method="inverted_cdf"
        )
        route_rarity = (-np.log(density / typical_density + 0.03) - 1.5) / 2
        tables = inverse_limits, speed_gain, route_rarity.clip(0, 1)
        return cls(*(table.astype(np.float32) for table in tables))

    def intersect(self, others: Sequence[Self]) -> Self:
        """Return a copy in which a speed or a route is normal only if it is in all `others`."""
        return type(self)(
            self.inverse_limits,
            np.max([other.speed_gain for other in others], axis=0),
            np.max([other.route_rarity for other in others], axis=0),
        )

    def compare(self, sample: GroundSample) -> np.ndarray:
        """Return the fields of `GroundComparison` for `sample`, shape (field_count, count)."""
        # A box that the image's bottom edge cuts off does not show where the object stands.
        is_on_ground = sample.row < len(self.route_rarity) - 1
        ratios = sample.magnitudes * self.inverse_limits[:, sample.row]
        return np.stack(
            [
                is_on_ground & (sample.col > 0) & (sample.col < self.route_rarity.shape[1] - 1),
                np.hypot(ratios[0], ratios[1]) * self.speed_gain[sample.row, sample.col],
                ratios[2],
                ratios[3],
                self.route_rarity[sample.row, sample.col] * sample.weight * is_on_ground,
                self._remoteness[sample.row, sample.col],
            ]
        )

    @cached_property
    def _remoteness(self) -> np.ndarray:
        """The minimum of `route_rarity` within `_REMOTE_CELLS` of each cell."""
        padded = np.pad(self.route_rarity, _REMOTE_CELLS, "edge")
        return sliding_window_view(padded, self.route_rarity.shape).min(axis=(0, 1))

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored name."""
        return {
            "inverse_limits": self.inverse_limits,
            "speed_gain": self.speed_gain,
            "route_rarity": self.route_rarity,
        }

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], map_shape: tuple[int, int]) -> Self:
        """Restore what `serialize` returned, for maps of `map_shape` cells."""
        return cls(
            get_validated_array(arrays, "inverse_limits", np.float32, (4, map_shape[0])),
            get_validated_array(arrays, "speed_gain", np.float32, map_shape),
            get_validated_array(arrays, "route_rarity", np.float32, map_shape),
        )


def _fit_quantile_curves(rows: np.ndarray, magnitudes: np.ndarray, row_count: int) -> np.ndarray:
    """Return `_QUANTILES` of `magnitudes + 1` in each row, as exponential functions of the row.

    This is quantile regression by iteratively reweighted least squares. Beyond the rows that were
    seen, a curve does not fall, so that an unvisited part of the image is not oversensitive.
    """
    x, y = rows / row_count, np.ascontiguousarray(np.log(magnitudes + 1.0), float)
    quantiles, weights = np.array(_QUANTILES)[:, None], np.ones(y.shape)
    moments = np.stack(np.broadcast_arrays(1.0, x, y, x * x, x * y))
    for _ in range(30):
        sums = np.vecdot(moments, weights, keepdims=True)
        mean_x, mean_y, mean_xx, mean_xy = sums[1:] / sums[0]
        slope = (mean_xy - mean_x * mean_y) / (mean_xx - mean_x**2 + 1e-3)
        intercept = mean_y - slope * mean_x
        residuals = y - intercept - slope * x
        weights = np.abs(quantiles - (residuals < 0)) / np.maximum(np.abs(residuals), 0.02)
    grid = np.arange(row_count) / row_count
    lowest = (slope * np.quantile(x, [0.05, 0.95])).min(axis=1, keepdims=True)
    return np.exp(intercept + np.maximum(slope * grid, lowest))
