"""Occupancy of a live camera: the fraction of time with a moving object in view."""

import threading
from collections import deque
from datetime import datetime

import numpy as np

from fastad.core.frame_scores import is_static
from fastad.core.score_rows import ActivityFlag, ViewState
from fastad.core.wall_clock_hours import compute_hours_of_day
from fastad.methods.cues.hours import HourlyOccupancy

_BUCKET_SECONDS = 60.0
_MIN_HOUR_SECONDS = 900.0  # of footage, for an hour of the day to count


class OccupancyMeter:
    """Accumulates [occupied, total] seconds in one-minute buckets over 24 hours of footage.

    Attributes:
        hourly: The occupancy by hour of the day. An hour is added once it has ended, so that a lull
            at its start does not make the rest of it quiet.
    """

    SHORT_WINDOW_SECONDS, LONG_WINDOW_SECONDS = 2 * 3600.0, 24 * 3600.0

    def __init__(self) -> None:
        self._buckets = deque[list[float]](maxlen=round(self.LONG_WINDOW_SECONDS / _BUCKET_SECONDS))
        self._lock = threading.Lock()  # shared with the fit thread
        self.hourly = HourlyOccupancy()
        self._hour, self._hour_seconds = 0, np.zeros(2)

    @property
    def occupancy(self) -> float | None:
        """The minimum of the short-window and long-window averages, or None before any footage.

        With the minimum, a street counts as quiet at night, and a view that is quiet on average
        stays so through a busy period.
        """
        with self._lock:
            buckets = np.array(self._buckets).reshape(-1, 2)
        if not buckets[:, 1].sum():
            return None
        recent_buckets = buckets[-round(self.SHORT_WINDOW_SECONDS / _BUCKET_SECONDS) :]
        return float(min(np.divide(*window.sum(axis=0)) for window in (recent_buckets, buckets)))

    def add_prior(self, occupancy: float, seconds: float) -> None:
        """Count `seconds` of earlier footage, of which the fraction `occupancy` was occupied."""
        bucket_count = max(1, round(seconds / _BUCKET_SECONDS))
        with self._lock:
            self._buckets.extend(
                [occupancy * seconds / bucket_count, seconds / bucket_count]
                for _ in range(bucket_count)
            )

    def add_score_rows(
        self, score_rows: np.ndarray, has_event: bool, start_time: datetime | None = None
    ) -> None:
        """Accumulate scored frames, except those with a tampered view or frozen video.

        Args:
            score_rows: Shape (rows,), dtype `SCORE_ROW_DTYPE`.
            has_event: The rows overlap an event, in which case static frames count as frozen.
            start_time: Wall-clock time of timestamp 0, or None if it is unknown.
        """
        is_counted = score_rows["view_state"] == ViewState.KNOWN
        is_occupied = score_rows["activity"] & ActivityFlag.OBJECT > 0
        if has_event:
            is_counted &= ~is_static(score_rows) | is_occupied
        seconds = score_rows["duration"] * is_counted
        if not (total_seconds := float(seconds.sum())):
            return
        occupied_seconds = float(seconds[is_occupied].sum())
        if start_time:
            if (
                hour := int(compute_hours_of_day(start_time, score_rows["time"][:1])[0])
            ) != self._hour:
                if self._hour_seconds[1] >= _MIN_HOUR_SECONDS:
                    self.hourly = self.hourly.with_observation(self._hour, *self._hour_seconds)
                self._hour, self._hour_seconds = hour, np.zeros(2)
            self._hour_seconds += occupied_seconds, total_seconds
        with self._lock:
            if not self._buckets or self._buckets[-1][1] >= _BUCKET_SECONDS:
                self._buckets.append([0.0, 0.0])
            self._buckets[-1][0] += occupied_seconds
            self._buckets[-1][1] += total_seconds
