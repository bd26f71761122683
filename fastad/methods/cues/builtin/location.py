"""The location cue."""

from typing import override

import numpy as np

from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cell_maps import average_by_region
from fastad.methods.cues.cue import Cue, CuePrior, FeatureField
from fastad.methods.cues.normality import FrameMeasurements
from fastad.methods.cues.velocity import LOCATION_REASON


class LocationCue(Cue):
    """Moving foreground, with or without a flow match, in cells that rarely have any."""

    name = "place"
    prior = CuePrior(min_tail_threshold=0.11, exponent=5)
    reason = LOCATION_REASON
    requires_motion = True
    is_suppressed_by_velocity = True

    @override
    def list_feature_fields(
        self, map_shape: tuple[int, ...], region_shape: tuple[int, ...]
    ) -> list[FeatureField]:
        return [("location_rarity", "f4", region_shape)]

    @override
    def extract_features(self, measurements: FrameMeasurements, out: np.ndarray) -> None:
        out["location_rarity"] = average_by_region(
            measurements.foreground_weight * measurements.normality_model.location_rarity
        )

    @override
    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        window.average_over_regions("location_rarity", out)
