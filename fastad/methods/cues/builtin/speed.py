"""The speed cue."""

from typing import override

import numpy as np

from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cue import Cue, CuePrior, VelocityVote
from fastad.methods.cues.velocity import FASTER_REASON, FLOW_WEATHER_GAIN

_LOOKBACK_SECONDS = 1.0


class SpeedCue(Cue):
    """Motion that stays faster than normal along its trajectory."""

    name = "speed"
    prior = CuePrior(min_tail_threshold=0.1, exponent=1, prior_seconds=8)
    reason = FASTER_REASON
    requires_motion = True
    velocity_vote = VelocityVote.SPEED
    is_attenuated_on_large_objects = True
    weather_gain = FLOW_WEATHER_GAIN

    @override
    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        window.average_along_trajectories("speed_excess", _LOOKBACK_SECONDS, out)
