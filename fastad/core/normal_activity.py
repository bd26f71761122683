"""Duration of the activity in a recording that raised no event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastad.core.events import Event
from fastad.core.score_rows import ActivityFlag


class NormalActivity(NamedTuple):
    """Seconds of activity outside events.

    Attributes:
        objects: Seconds with a moving object in view.
        weather: Seconds with precipitation or moving shadows.
    """

    objects: float
    weather: float


def measure_normal_activity(
    score_rows: np.ndarray, events: Sequence[Event], threshold: float
) -> NormalActivity:
    """Sum the activity in frames that are outside `events` and score at most `threshold`.

    `score_rows` has shape (frames,) and dtype `SCORE_ROW_DTYPE`, in time order.
    """
    seconds = score_rows["duration"].astype(float) * (score_rows["score"] <= threshold)
    for event in events:
        seconds[
            slice(*np.searchsorted(score_rows["time"], [event.start - 1e-3, event.end - 1e-3]))
        ] = 0
    flags = ActivityFlag.OBJECT, ActivityFlag.WEATHER
    return NormalActivity(
        *(round(seconds[score_rows["activity"] & flag > 0].sum().item(), 3) for flag in flags)
    )
