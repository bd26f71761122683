"""The stationary object cue of models that have no object statistics."""

from typing import override

import numpy as np

from fastad.core.detections import Reason
from fastad.core.score_rows import ViewState
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cue import Cue, CuePrior
from fastad_ext.grid import detect_stationary_objects, sum_3x3_blocks

_MIN_DURATION_SECONDS = 4.0
_MIN_CONTRAST = 12  # log levels; about 20% brighter or darker


class StationaryCue(Cue):
    """Foreground that arrived by moving, and has stopped."""

    name = "stillness"
    prior = CuePrior(min_tail_threshold=0.23, exponent=8)
    reason = Reason("stillness", "something stopped or was left here")
    is_masked_in_weather = False

    @override
    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        boundaries = detect_stationary_objects(
            window.features,
            window.is_valid & (window.features["view_state"] == ViewState.KNOWN),
            window.frames,
            max(2, round(_MIN_DURATION_SECONDS / window.frame_interval)),
            window.extent.lookback,
            _MIN_CONTRAST,
        )
        out[:] = sum_3x3_blocks(boundaries) * (boundaries > 0) / 9 if boundaries.any() else 0
