"""The rarity cue."""

from typing import override

import numpy as np

from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cue import Cue, CuePrior, FeatureField, VelocityVote
from fastad.methods.cues.normality import FrameMeasurements
from fastad.methods.cues.velocity import DIRECTION_REASON
from fastad_ext.grid import sum_3x3_blocks

_LOOKBACK_SECONDS = 2.0


class RarityCue(Cue):
    """A trajectory whose direction and speed are rare in its cells."""

    name = "rarity"
    prior = CuePrior(min_tail_threshold=0.19, exponent=5)
    reason = DIRECTION_REASON
    requires_motion = True
    velocity_vote = VelocityVote.RARITY
    is_suppressed_by_velocity = True

    @override
    def list_feature_fields(
        self, map_shape: tuple[int, ...], region_shape: tuple[int, ...]
    ) -> list[FeatureField]:
        return [("velocity_rarity", "f4", map_shape)]

    @override
    def extract_features(self, measurements: FrameMeasurements, out: np.ndarray) -> None:
        sum_3x3_blocks(measurements.velocity_rarity, out["velocity_rarity"])

    @override
    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        window.average_along_trajectories("velocity_rarity", _LOOKBACK_SECONDS, out)
