"""Immutable settings of training, scanning and recognition, which are validated on construction.

The fields are named after the keyword arguments of the public functions.
"""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from fractions import Fraction

import numpy as np

from fastad.defaults import (
    DEFAULT_ERROR_BOUND,
    DEFAULT_METHOD,
    DEFAULT_SPARSITY,
    MAX_DESCRIPTION_COUNT,
    MAX_FALSE_ALARMS_PER_HOUR,
    MAX_GRID_SIZE,
    METHODS,
)
from fastad.errors import ConfigError
from fastad.utils.files import StrPath
from fastad.utils.time_options import TimeOptions
from fastad.utils.timecodes import TimeRange
from fastad_ext import FEATURE_DIM

type RegionLike = StrPath | Sequence[float] | Sequence[Sequence[float]] | np.ndarray
"""(x, y, width, height) or polygon vertices in pixels, also as text; or a mask array or image."""


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """Settings that train a model, or that adjust a fitted one.

    None means that a setting was not given, so a fitted model's value or the default applies. The
    properties return the values to train with.

    Attributes:
        method: Name of the detection method.
        grid: Number of tiles along each side of the frame.
        false_alarms: Target false alarms per hour of normal footage, which sets the threshold.
        watch: Regions to analyze. If empty, the whole frame is analyzed.
        ignore: Regions to exclude.
        exact: Disable fast, approximate decoding.
        bound: The paper's λ, the maximum reconstruction error of a normal cube.
        size: The paper's sparsity s, the number of basis vectors per combination.

    Raises:
        ValueError: A value is out of range, or `method` does not support it.
    """

    method: str | None = None
    grid: int | None = None
    false_alarms: float | None = None
    watch: Sequence[RegionLike] = ()
    ignore: Sequence[RegionLike] = ()
    exact: bool | None = None
    bound: float | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        _convert_scalars(self)
        if self.method_name not in METHODS:
            raise ConfigError("method", f"must be one of {', '.join(METHODS)}, got {self.method!r}")
        _check_integer("grid", self.grid, MAX_GRID_SIZE)
        _check_integer("size", self.size, FEATURE_DIM - 1)
        check_positive("bound", self.bound, FEATURE_DIM)
        if self.method == "paper" and self.grid_size != 1:
            raise ConfigError("grid", f"must be 1 for method 'paper', got {self.grid}")
        if self.method == "paper" and self.false_alarms is not None:
            raise ConfigError(
                "false_alarms", f"is not supported by method 'paper', got {self.false_alarms}"
            )
        check_positive("false_alarms", self.false_alarms, MAX_FALSE_ALARMS_PER_HOUR)

    def check_adjustable(self, method_name: str) -> None:
        """Raise ValueError unless these settings can adjust a model of the method `method_name`."""
        if self.method not in (None, method_name):
            raise ConfigError(
                "method", f"must be the model's method {method_name!r}, got {self.method!r}"
            )
        for name in ("grid", "exact", "bound", "size"):
            if (value := getattr(self, name)) is not None:
                raise ConfigError(
                    name, f"is fixed by training and cannot be given with a model, got {value}"
                )
        replace(self, method=method_name)  # validates `false_alarms` for the method

    @property
    def method_name(self) -> str:
        """`method`, or its default."""
        return self.method or DEFAULT_METHOD

    @property
    def grid_size(self) -> int:
        """`grid`, or its default."""
        return self.grid or 1

    @property
    def error_bound(self) -> float:
        """`bound`, or its default, for features with a squared norm of 100."""
        return float(self.bound or DEFAULT_ERROR_BOUND)

    @property
    def sparsity(self) -> int:
        """`size`, or its default."""
        return int(self.size or DEFAULT_SPARSITY)


@dataclass(frozen=True, kw_only=True)
class ScanConfig:
    """Settings for reading recordings, to scan them or to train on them.

    Attributes:
        start: Start of the part of each input to read, as seconds or a timecode.
        end: End of that part.
        fps: Frame rate of inputs that have no timestamps.
        jobs: Number of worker processes, or None for one per core. `WorkerPool` validates it.
        scheduler: Address of a Dask scheduler, or None to run locally.
        top: If set, each camera's events are its `top` highest-scoring intervals.
        recorded_at: Wall-clock time of the first frame, its pattern in file names, or "container".
        time_zone: The recorder's time zone or its name. None is that of this machine.
        resume: Directory that caches models and scans between runs.
        quick: Decode the frames between two keyframes only if those differ.
        time_range: `start` and `end`, in seconds.
        time_options: `recorded_at` and `time_zone`, parsed.

    Raises:
        ValueError: A value is out of range, or `end` is not after `start`.
    """

    start: float | str | None = None
    end: float | str | None = None
    fps: float | None = None
    jobs: int | None = None
    scheduler: str | None = None
    top: int | None = None
    recorded_at: datetime | str | None = None
    time_zone: tzinfo | str | None = None
    resume: StrPath | None = None
    quick: bool = False
    time_range: TimeRange = field(init=False)
    time_options: TimeOptions = field(init=False)

    def __post_init__(self) -> None:
        _convert_scalars(self)
        if self.top is not None and self.top < 1:
            raise ConfigError("top", f"must be at least 1, got {self.top}")
        check_positive("fps", self.fps)
        object.__setattr__(self, "time_range", TimeRange.parse(self.start, self.end))
        time_options = TimeOptions.parse(self.recorded_at, self.time_zone)
        object.__setattr__(self, "time_options", time_options)


@dataclass(frozen=True, kw_only=True)
class RecognitionConfig:
    """Settings for recognizing tracks with a neural network. `detect` documents each one.

    Attributes:
        texts: `alert_on`, as distinct descriptions.

    Raises:
        ValueError: A description is empty, there are too many, or `device` is invalid.
    """

    alert_on: str | Sequence[str] = ()
    ranker: StrPath | None = None
    appearance: bool = False
    encoder: StrPath | None = None
    device: str = "auto"
    texts: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        texts = [self.alert_on] if isinstance(self.alert_on, str) else self.alert_on
        object.__setattr__(self, "texts", tuple(dict.fromkeys(" ".join(t.split()) for t in texts)))
        if not all(self.texts):
            raise ConfigError("alert_on", "must describe an object, got an empty text")
        if (count := len(self.texts)) > MAX_DESCRIPTION_COUNT:
            problem = f"takes at most {MAX_DESCRIPTION_COUNT} descriptions, got {count}"
            raise ConfigError("alert_on", problem)
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise ConfigError("device", f"must be auto, cpu, cuda or cuda:N, got {self.device!r}")

    @property
    def scores_tracks(self) -> bool:
        """Whether a scan or a watch has to recognize its tracks."""
        return bool(self.texts or self.ranker is not None or self.appearance)

    def reject_encoder_options(self) -> None:
        """Raise ConfigError if `encoder` or `device` is set, for a call that needs no encoder."""
        for name, is_set in (
            ("encoder", self.encoder is not None),
            ("device", self.device != "auto"),
        ):
            if is_set:
                raise ConfigError(name, "has no effect unless objects are recognized or embedded")

    @property
    def encoder_name(self) -> str | None:
        """`encoder` as a string."""
        return None if self.encoder is None else os.fspath(self.encoder)


NO_RECOGNITION = RecognitionConfig()


def _convert_scalars(config: FitConfig | ScanConfig) -> None:
    """Replace the NumPy scalars and fractions in `config` with built-in types, which JSON has."""
    for name, value in vars(config).items():
        if isinstance(value, np.number | np.bool):
            object.__setattr__(config, name, value.item())
        elif isinstance(value, Fraction):  # such as PyAV's frame rates
            object.__setattr__(config, name, float(value))


def _check_integer(name: str, value: int | None, maximum: int) -> None:
    if value is not None and value not in range(1, maximum + 1):
        raise ConfigError(name, f"must be an integer from 1 to {maximum}, got {value}")


def check_positive(name: str, value: float | None, upper_bound: float = math.inf) -> None:
    """Raise ConfigError for `name` unless `value` is None, or between 0 and `upper_bound`."""
    if value is not None and not 0 < value < upper_bound:
        expected = (
            f"between 0 and {upper_bound:g}" if upper_bound < math.inf else "a positive number"
        )
        raise ConfigError(name, f"must be {expected}, got {value}")
