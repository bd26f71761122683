"""A view's occupancy at each hour of the day, from which its quiet hours follow."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from fastad.core.wall_clock_hours import HOURS_PER_DAY
from fastad.methods.cues.quiet_view import MAX_QUIET_OCCUPANCY, MIN_EVIDENCE_SECONDS
from fastad.methods.storage import get_validated_array

_MAX_POOLED_HOURS = 6
# From the hour with the most occupied time. A lull in a short recording is no daily pattern.
_MIN_SEPARATION_HOURS = 2
_MAX_SECONDS_PER_HOUR = 7 * 3600.0  # older evidence fades beyond a week of it


@dataclass(frozen=True)
class HourlyOccupancy:
    """Evidence of the occupancy by local time.

    Attributes:
        seconds: float32, shape (24, 2). The occupied and the observed seconds of each hour. From a
            weighted sample, the first can exceed the second.
    """

    seconds: np.ndarray = field(default_factory=lambda: np.zeros((HOURS_PER_DAY, 2), np.float32))

    def __post_init__(self) -> None:
        if not ((self.seconds >= 0) & (self.seconds < 1e9)).all():
            raise ValueError("the values of hourly_occupancy must be from 0 to 1e9")

    def with_observation(self, hour: int, occupied_seconds: float, seconds: float) -> Self:
        """Return a copy that also has `seconds` of footage at `hour`, from 0 to 23."""
        totals = self.seconds.copy()
        totals[hour] += occupied_seconds, seconds
        totals[hour] /= max(1, totals[hour, 1] / _MAX_SECONDS_PER_HOUR)
        return type(self)(totals)

    @cached_property
    def is_quiet(self) -> np.ndarray:
        """Whether the view is usually empty at each hour; bool, shape (24,).

        A sample has only seconds of each hour, so consecutive hours are pooled until they have
        enough footage. The first and the last of them must also be quiet by themselves.
        """
        occupied, observed = self.seconds.T
        is_endpoint = (observed > 0) & (occupied <= MAX_QUIET_OCCUPANCY * observed)
        is_quiet = np.zeros(HOURS_PER_DAY, bool)
        is_busy = (observed >= MIN_EVIDENCE_SECONDS) & ~is_endpoint
        for first_hour in np.flatnonzero(is_endpoint):
            for hour_count in range(1, _MAX_POOLED_HOURS + 1):
                hours = (first_hour + np.arange(hour_count)) % HOURS_PER_DAY
                occupied_seconds, seconds = self.seconds[hours].sum(axis=0)
                is_quiet[hours] |= (
                    is_endpoint[hours[-1]]
                    and seconds >= MIN_EVIDENCE_SECONDS
                    and occupied_seconds <= MAX_QUIET_OCCUPANCY * seconds
                )
        separation = np.abs(np.arange(HOURS_PER_DAY) - occupied.argmax())
        separation = np.minimum(separation, HOURS_PER_DAY - separation)
        return is_quiet & ~is_busy & (separation >= _MIN_SEPARATION_HOURS)

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored name; none if no hour was observed."""
        return {"hourly_occupancy": self.seconds} if self.seconds.any() else {}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore what `serialize` put in `arrays`."""
        if "hourly_occupancy" not in arrays:
            return cls()
        return cls(get_validated_array(arrays, "hourly_occupancy", np.float32, (HOURS_PER_DAY, 2)))
