"""The burst cue."""

from typing import override

import numpy as np

from fastad.methods.cues.aggregation import MIN_SEED_SCORE, FeatureWindow
from fastad.methods.cues.cell_maps import average_by_region
from fastad.methods.cues.cue import Cue, CuePrior, FeatureField, VelocityVote
from fastad.methods.cues.normality import FrameMeasurements
from fastad.methods.cues.velocity import FASTER_REASON, FLOW_WEATHER_GAIN


class BurstCue(Cue):
    """Brief motion that is faster than normal over a whole region."""

    name = "burst"
    prior = CuePrior(min_tail_threshold=0.05, exponent=1.5, prior_seconds=8)
    reason = FASTER_REASON
    requires_motion = True
    velocity_vote = VelocityVote.SPEED
    is_attenuated_on_large_objects = True
    weather_gain = FLOW_WEATHER_GAIN

    @override
    def list_feature_fields(
        self, map_shape: tuple[int, ...], region_shape: tuple[int, ...]
    ) -> list[FeatureField]:
        return [("region_speed_excess", "f4", region_shape)]

    @override
    def extract_features(self, measurements: FrameMeasurements, out: np.ndarray) -> None:
        out["region_speed_excess"] = average_by_region(measurements.speed_excess)

    @override
    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        window.average_over_regions("region_speed_excess", out)
        out *= window.features["speed_excess"][window.frames] > MIN_SEED_SCORE
