"""Conversion of a recording's timestamps to hours of the day."""

from datetime import datetime

import numpy as np

HOURS_PER_DAY = 24
_STEP_SECONDS = 900  # every UTC offset is a multiple of this


def compute_hours_of_day(start_time: datetime, timestamps: np.ndarray) -> np.ndarray:
    """Return the hour, from 0 to 23, that the camera's clock shows at each of `timestamps`.

    Args:
        start_time: Wall-clock time of timestamp 0. A naive time is local.
        timestamps: Elapsed seconds, shape (count,).
    """
    zone = start_time.tzinfo
    steps, inverse = np.unique(
        (start_time.timestamp() + timestamps) // _STEP_SECONDS, return_inverse=True
    )
    hours = [datetime.fromtimestamp(step * _STEP_SECONDS, zone).hour for step in steps.tolist()]
    return np.array(hours, int)[inverse]
