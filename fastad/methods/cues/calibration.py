"""Peaks-over-threshold calibration, which makes scores comparable between cues and cameras.

A score of s has a return period of about 10**s seconds in normal footage. Each cue has its own tail
threshold and an exponential tail beyond it, so that a high-variance cue does not desensitize the
others. Below the tail threshold, scores only rank the frames.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from msgspec import UNSET

from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.errors import ModelError
from fastad.methods.cues.cue import CuePrior
from fastad.schemas.model import IMPLICIT_CUE_NAMES, CalibrationSchema

# With fewer expected false alarms in the calibration footage, their rate is an extrapolation.
_MIN_EXPECTED_FALSE_ALARMS = 3
_BLOCK_SECONDS = 5.0  # peaks closer than this belong to one cluster
_RETURN_PERIOD_SECONDS = 60.0
# The minimum rank of the peak that sets the tail threshold, in normal footage and in mixed footage,
# which may contain anomalies.
_MIN_NORMAL_RANK, _MIN_MIXED_RANK = 3, 6
# Caps for mixed footage, in which a peak far above the typical ones is anomalous however often it
# occurs.
_MAX_THRESHOLD_RATIO, _MAX_MEAN_EXCESS = 1.5, 0.25
# Priors that dominate a short sample: one exceedance per minute, and two pseudo-observations of
# this relative excess.
_PRIOR_SECONDS, _PRIOR_PEAK_COUNT, _PRIOR_EXCESS = 60.0, 2, 0.15


class CalibratedCue(Protocol):
    """What calibration needs of a cue on cells or on tracks."""

    @property
    def name(self) -> str:
        """The identifier that model files store."""

    @property
    def prior(self) -> CuePrior:
        """The parameters that are not fitted."""


@dataclass(frozen=True)
class Calibration[Cue: CalibratedCue]:
    """A mapping from each cue's peak value to a score.

    Attributes:
        cues: The calibrated cues, in the order of every per-cue list and axis.
        tail_threshold: For each cue, the peak that scores `base_score`.
        tail_scale: For each cue, the increase of a peak that makes it ten times rarer.
        base_score: log10 of the mean seconds between exceedances of any tail threshold.
        duration_seconds: Duration of the calibration footage.
    """

    cues: tuple[Cue, ...]
    tail_threshold: list[float]
    tail_scale: list[float]
    base_score: float
    duration_seconds: float

    def __post_init__(self) -> None:
        values = np.append(
            np.reshape([self.tail_threshold, self.tail_scale], (2, len(self.cues))),
            [self.base_score, self.duration_seconds],
        )
        if not ((values > 1e-9) & (values < 1e9)).all():
            raise ValueError(
                f"calibration values must be between 1e-9 and 1e9, got {values.tolist()}"
            )

    @classmethod
    def fit(
        cls,
        cues: tuple[Cue, ...],
        peaks: np.ndarray,
        is_active: np.ndarray,
        frame_interval: float,
        is_all_normal: bool,
    ) -> Self:
        """Fit the tail of each cue to held-out peaks.

        Args:
            cues: The cues to calibrate.
            peaks: Maximum of each cue map, shape (cue_count, frame_count), in time order.
            is_active: bool, shape (frame_count,). Whether the frame has motion.
            frame_interval: Seconds between frames.
            is_all_normal: Whether the frames are known to be normal.
        """
        seconds = len(is_active) * frame_interval
        block_length = max(1, round(_BLOCK_SECONDS / frame_interval))
        starts = np.arange(0, len(is_active), block_length)
        is_block_active = np.maximum.reduceat(is_active, starts)
        active_maxima = np.maximum.reduceat(peaks, starts, 1)[:, is_block_active]
        # A few active blocks may all belong to one incident, so pad them with zeros before taking
        # the median.
        padding_count = max(
            0, (1 if is_all_normal else _MIN_MIXED_RANK + 1) - active_maxima.shape[1]
        )
        median_maximum = np.quantile(
            np.pad(active_maxima, [(0, 0), (0, padding_count)]), 0.5, 1, method="lower"
        )
        min_threshold = np.maximum(
            2 * median_maximum,
            [
                cue.prior.min_tail_threshold * (1 + cue.prior.prior_seconds / seconds)
                for cue in cues
            ],
        )
        cluster_peaks = [_decluster_peaks(cue_peaks, block_length) for cue_peaks in peaks]
        rank = max(
            round(seconds / _RETURN_PERIOD_SECONDS),
            _MIN_NORMAL_RANK if is_all_normal else _MIN_MIXED_RANK,
        )
        return_levels = [cue_peaks[rank - 1 :].max(initial=0) for cue_peaks in cluster_peaks]
        tail_threshold = np.clip(
            return_levels,
            min_threshold,
            None if is_all_normal else _MAX_THRESHOLD_RATIO * min_threshold,
        )
        mean_excess = [
            _estimate_mean_excess(cue_peaks / level, is_all_normal)
            for cue_peaks, level in zip(cluster_peaks, tail_threshold, strict=True)
        ]
        exceedance_count = np.count_nonzero(
            _decluster_peaks((peaks / tail_threshold[:, None]).max(axis=0), block_length) > 1
        )
        base_score = math.log10((seconds + _PRIOR_SECONDS) / (exceedance_count + 1))
        return cls(
            cues,
            tail_threshold.tolist(),
            (tail_threshold * mean_excess * math.log(10)).tolist(),
            base_score,
            seconds,
        )

    def compute_scores(self, peaks: np.ndarray) -> np.ndarray:
        """Return the scores of `peaks`. Both have shape (cue_count, frame_count)."""
        tail_threshold, tail_scale = np.array([self.tail_threshold, self.tail_scale])[..., None]
        exponents = [[cue.prior.exponent] for cue in self.cues]
        bulk = self.base_score * np.minimum(peaks / tail_threshold, 1) ** exponents
        return np.where(
            peaks < tail_threshold, bulk, self.base_score + (peaks - tail_threshold) / tail_scale
        )

    def invert_score(self, score: float) -> np.ndarray:
        """Return the peak at which each cue reaches `score`, shape (cue_count,)."""
        exponents = np.array([cue.prior.exponent for cue in self.cues])
        bulk = np.multiply(self.tail_threshold, min(score / self.base_score, 1) ** (1 / exponents))
        return bulk + np.multiply(self.tail_scale, max(0, score - self.base_score))

    def get_diagnostics(self, threshold: float) -> list[Diagnostic]:
        """Return a warning if the footage was too short to measure the rate at `threshold`."""
        seconds, rate = self.duration_seconds, compute_false_alarm_rate(threshold)
        if seconds * rate / 3600 >= _MIN_EXPECTED_FALSE_ALARMS:
            return []
        duration = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        message = (
            f"the threshold for {rate:.3g} false alarms an hour is extrapolated from {duration}"
        )
        return [Diagnostic(DiagnosticCode.THRESHOLD_EXTRAPOLATED, message)]

    def serialize(self) -> CalibrationSchema:
        """Return the stored form."""
        names = tuple(cue.name for cue in self.cues)
        return CalibrationSchema(
            # Omitting the implicit names preserves the digests that key resume directories.
            cue_names=UNSET if names == IMPLICIT_CUE_NAMES else names,
            tail_thresholds=self.tail_threshold,
            tail_scales=self.tail_scale,
            base_score=self.base_score,
            seconds=self.duration_seconds,
        )

    @classmethod
    def deserialize(cls, stored: CalibrationSchema, known_cues: Sequence[Cue]) -> Self:
        """Restore the calibration of those of `known_cues` that `stored` names, in its order.

        Raises:
            ModelError: If a cue is unknown.
            ValueError: If a cue is repeated, or a value is invalid.
        """
        names = IMPLICIT_CUE_NAMES if stored.cue_names is UNSET else stored.cue_names
        if not 0 < len(names) == len(set(names)):
            raise ValueError(f"cues must be one or more distinct names, got {list(names)}")
        cues_by_name = {cue.name: cue for cue in known_cues}
        if unknown_names := sorted(set(names) - cues_by_name.keys()):
            raise ModelError(f"cue {unknown_names[0]!r} needs a newer fastad")
        cues = tuple(cues_by_name[name] for name in names)
        return cls(
            cues, stored.tail_thresholds, stored.tail_scales, stored.base_score, stored.seconds
        )


def compute_threshold(false_alarms_per_hour: float) -> float:
    """Return the score that normal footage exceeds `false_alarms_per_hour` times per hour."""
    return round(math.log10(3600 / false_alarms_per_hour), 4)


def compute_false_alarm_rate(threshold: float) -> float:
    """Return the expected false alarms per hour at `threshold`, to three significant digits."""
    return float(f"{3600 * 10 ** -max(threshold, 0):.3g}")


def _decluster_peaks(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the `values` that are maxima within `radius` on each side, in descending order."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, radius), 2 * radius + 1)
    return np.sort(values[windows.argmax(axis=1) == radius])[::-1]


def _estimate_mean_excess(relative_peaks: np.ndarray, is_all_normal: bool) -> float:
    """Estimate the mean excess over 1 of the descending `relative_peaks`.

    The highest peaks may be anomalies, so they are right-censored at the next highest. Even footage
    that was given as normal may contain one.
    """
    excess = relative_peaks[relative_peaks > 1] - 1
    censored_count = 1 if is_all_normal else max(_MIN_MIXED_RANK - 1, len(excess) // 3)
    total = np.minimum(excess, excess[censored_count:].max(initial=0)).sum()
    mean = float(total + _PRIOR_PEAK_COUNT * _PRIOR_EXCESS) / (
        len(excess[censored_count:]) + _PRIOR_PEAK_COUNT
    )
    return mean if is_all_normal else min(mean, _MAX_MEAN_EXCESS)
