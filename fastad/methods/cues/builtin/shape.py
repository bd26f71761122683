"""The shape cue."""

from typing import override

import numpy as np

from fastad.core.detections import Reason
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cue import Cue, CuePrior, FeatureField, VelocityVote
from fastad.methods.cues.normality import FrameMeasurements
from fastad.methods.cues.shape import compute_log_residuals_and_weights


class ShapeCue(Cue):
    """Moving foreground that the sparse combinations reconstruct poorly."""

    name = "shape"
    prior = CuePrior(min_tail_threshold=0.22, exponent=6, prior_seconds=8)
    reason = Reason("shape", "a shape or movement unlike the usual ones here")
    requires_motion = True
    velocity_vote = VelocityVote.STRONGER

    @override
    def list_feature_fields(
        self, map_shape: tuple[int, ...], region_shape: tuple[int, ...]
    ) -> list[FeatureField]:
        return [("shape_residual", "f4", region_shape)]

    @override
    def extract_features(self, measurements: FrameMeasurements, out: np.ndarray) -> None:
        foreground = measurements.observation._replace(motion_weight=measurements.foreground_weight)
        out["shape_residual"] = measurements.normality_model.shape_model.score_residuals(
            *compute_log_residuals_and_weights(measurements.residual, foreground)
        )

    @override
    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        window.average_over_regions("shape_residual", out)
