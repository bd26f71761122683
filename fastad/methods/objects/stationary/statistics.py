"""Where, and for how long, objects normally stay, and where they are left or removed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from fastad.methods.objects.stationary.frames import Frame
from fastad.methods.objects.stationary.monitor import (
    GAP_RECOVERY_SECONDS,
    Kind,
    StaticObject,
    StationaryMonitor,
)
from fastad.methods.storage import get_validated_array
from fastad_ext.stationary import Box, find_similar_examples

# The columns of `StationaryStatistics.examples`. Lengths are in cells. An example applies within
# its radius of its center, and examples whose weights sum to 1 make the like of them normal.
_KIND, _X, _Y, _WIDTH, _HEIGHT, _RADIUS, _SECONDS, _WEIGHT = range(_COLUMN_COUNT := 8)
_MAX_EXAMPLE_COUNT = 1024
_UNBOUNDED_SECONDS = 1e9
_MIN_UNBOUNDED_CLIP_SECONDS = 8.0  # a stay throughout a clip this long may have any duration
# The prior of the longest normal stay falls from the first value to the second, and is halfway at
# `_PRIOR_TRAINING_SECONDS` of training footage.
_MAX_PRIOR_SECONDS, _MIN_PRIOR_SECONDS, _PRIOR_TRAINING_SECONDS = 50.0, 25.0, 300.0
# Margins over the stays in training: anywhere in the view, and at the same location.
_GLOBAL_MARGIN, _LOCAL_MARGIN = 1.5, 2.0
# Between similar widths and heights. Objects that stay side by side form one wide region.
_MAX_STAY_SIZE_RATIOS, _MAX_CHANGE_SIZE_RATIOS = (4, 2.5), (1.6, 1.6)
_MIN_RADIUS_CELLS, _MAX_RADIUS_FRACTION = 3.0, 0.3  # of the image's height


@dataclass(frozen=True, eq=False)
class StationaryStatistics:
    """Examples of normal stationary objects in one view.

    Attributes:
        examples: float32, shape (example_count, 8): kind, center, size, radius, seconds and weight.
        max_stay_seconds: The longest normal stay at a location that has no example.
    """

    examples: np.ndarray
    max_stay_seconds: float

    def __post_init__(self) -> None:
        examples = self.examples
        if examples.ndim != 2 or examples.shape[1] != _COLUMN_COUNT:
            raise ValueError(f"examples must have {_COLUMN_COUNT} columns, got {examples.shape}")
        if not (np.isfinite(examples).all() and (examples[:, [_WIDTH, _HEIGHT]] > 0).all()):
            raise ValueError("examples must be finite, with positive widths and heights")
        if not 0 < self.max_stay_seconds < math.inf:
            raise ValueError(f"max_stay_seconds must be positive, got {self.max_stay_seconds}")

    @classmethod
    def fit(
        cls,
        clips: Iterable[Iterable[Frame]],
        image_shape: tuple[int, int],
        frame_interval: float,
        is_all_normal: bool,
    ) -> Self:
        """Collect the examples in `clips`, which are in time order.

        The background persists from one clip to the next, so a sample of short clips still shows
        where objects come and go, though not for how long they stay.

        Args:
            clips: Sequences of consecutive frames.
            image_shape: The shape of the stable image.
            frame_interval: Seconds between frames.
            is_all_normal: If False, the clips may contain the incidents, so a single example does
                not make anything normal.
        """
        monitor, time, boundaries = StationaryMonitor(image_shape, frame_interval), 0.0, [0.0]
        stays, departures, changes = [], [], dict[StaticObject, None]()
        for clip in clips:
            for frame in clip:
                time += frame_interval
                if monitor.push(time, frame):
                    stays += monitor.finished_stays
                    departures += monitor.departures
                    changes |= dict.fromkeys(monitor.objects)
            monitor.mark_gap(time)
            boundaries.append(time)
        stays += monitor.stay_tracker.stays
        durations = [
            math.inf if _covers_clip(stay.start_time, stay.time, boundaries) else stay.seconds
            for stay in stays
        ]
        stay_weight, change_weight = (1, 1) if is_all_normal else (0.5, 0.34)
        stay_examples = [
            *zip((stay.mean_box for stay in stays), durations, strict=True),
            # The start of their stay is unknown, and on average was as long again before.
            *((box, 2 * seconds) for box, seconds in departures),
        ]
        rows = [
            _build_example(layer.kind, layer.evidence.core.box, 1, math.inf, change_weight)
            for layer in changes
            if layer.kind is not Kind.STAYED
        ] + [
            _build_example(Kind.STAYED, box, 2, seconds, stay_weight)
            for box, seconds in sorted(stay_examples, key=lambda example: -example[1])
        ]
        examples = np.array(rows[:_MAX_EXAMPLE_COUNT], np.float32).reshape(-1, _COLUMN_COUNT)
        examples[:, _RADIUS] = examples[:, _RADIUS].clip(max=_MAX_RADIUS_FRACTION * image_shape[0])
        uncensored = [
            seconds
            for stay, seconds in zip(stays, durations, strict=True)
            if stay.is_object and seconds < math.inf
        ]
        # The longest stays may be incidents.
        tail = sorted(uncensored, reverse=True)[1 if is_all_normal else 3 :]
        prior_seconds = _MIN_PRIOR_SECONDS + (_MAX_PRIOR_SECONDS - _MIN_PRIOR_SECONDS) / (
            1 + time / _PRIOR_TRAINING_SECONDS
        )
        return cls(examples, round(max(prior_seconds, _GLOBAL_MARGIN * max(tail, default=0)), 1))

    def get_max_stay_seconds(self, box: Box) -> float:
        """Return the longest normal stay of an object at `box`, which is in cells."""
        examples, weight = self._longest_first, 0.0
        for index in find_similar_examples(examples, Kind.STAYED, box, _MAX_STAY_SIZE_RATIOS):
            if (weight := weight + examples.item(index, _WEIGHT)) >= 1:
                return max(self.max_stay_seconds, _LOCAL_MARGIN * examples.item(index, _SECONDS))
        return self.max_stay_seconds

    def is_normal(self, kind: Kind, box: Box) -> bool:
        """Return whether `kind` is normal at `box`, which for a stay means for any duration."""
        if kind is Kind.STAYED:
            return self.get_max_stay_seconds(box) >= _UNBOUNDED_SECONDS
        same, stays = (
            find_similar_examples(self.examples, example_kind, box, _MAX_CHANGE_SIZE_RATIOS)
            for example_kind in (kind, Kind.STAYED)
        )
        weights = self.examples[:, _WEIGHT]
        return bool(weights[same].sum() + weights[stays].sum() / 2 >= 1)

    def with_normal_example(self, kind: Kind, box: Box, *, dilate: bool) -> Self:
        """Return a copy in which `kind` is normal at `box`, and with `dilate` also next to it."""
        example = _build_example(kind, box, 1 if dilate else 0.25, math.inf, 1)
        examples = np.vstack([self.examples, example], dtype=np.float32)
        return type(self)(examples, self.max_stay_seconds)

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored name."""
        return {
            "stationary_examples": self.examples,
            "max_stay_seconds": np.array([self.max_stay_seconds], np.float64),
        }

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore the result of `serialize`. The errors are those of `Method.deserialize`."""
        return cls(
            get_validated_array(arrays, "stationary_examples", np.float32),
            get_validated_array(arrays, "max_stay_seconds", np.float64, (1,)).item(),
        )

    @cached_property
    def _longest_first(self) -> np.ndarray:
        order = np.argsort(-self.examples[:, _SECONDS], kind="stable")
        return self.examples[order]


def _build_example(
    kind: Kind, box: Box, radius_in_sizes: float, seconds: float, weight: float
) -> tuple[float, ...]:
    x, y, width, height = box
    radius = max(_MIN_RADIUS_CELLS, radius_in_sizes * max(width, height))
    seconds = min(seconds, _UNBOUNDED_SECONDS)
    return kind, x + width / 2, y + height / 2, width, height, radius, seconds, weight


def _covers_clip(start_time: float, stop_time: float, boundaries: list[float]) -> bool:
    """Return whether an interval covers any whole clip between consecutive `boundaries`."""
    return any(
        stop - start >= _MIN_UNBOUNDED_CLIP_SECONDS
        and start_time <= start + GAP_RECOVERY_SECONDS
        and stop_time >= stop - 2
        for start, stop in pairwise(boundaries)
    )
