"""The interface of a cue: one kind of evidence, which is calibrated on its own tail.

To add a cue, implement `Cue` in a module of `builtin`, and append an instance to `builtin.CUES`.
"""

from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np

from fastad.core.detections import Reason
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.normality import FrameMeasurements

type FeatureField = tuple[str, str, tuple[int, ...]]  # name, dtype and shape


class CuePrior(NamedTuple):
    """Fixed calibration parameters of one cue.

    Attributes:
        min_tail_threshold: Lower bound of the tail threshold, which keeps a scene with little
            motion from being oversensitive.
        exponent: Power of the score curve below the tail threshold. It is higher for a cue whose
            small values are uninformative.
        prior_seconds: The training duration at which the lower bound doubles. The bound is scaled
            by `1 + prior_seconds / duration_seconds`.
    """

    min_tail_threshold: float
    exponent: float
    prior_seconds: float = 0


class VelocityVote(Enum):
    """How the motion vectors at a cue's peak vote for a more specific reason than the cue's."""

    NONE = auto()  # `Cue.reason` always applies
    SPEED = auto()  # weighted by speed excess
    RARITY = auto()  # weighted by rarity
    STRONGER = auto()  # weighted by the larger of the two; `Cue.reason` applies to a weak vote


class Cue(Protocol):
    """A stateless source of anomaly maps. Subclass it to inherit the defaults.

    Attributes:
        name: The identifier that model files store.
        prior: The calibration parameters that are not fitted.
        reason: The explanation of a frame in which this cue has the highest score.
        velocity_vote: Whether the motion at the peak replaces `reason`.
        requires_motion: Whether the cue's fields and its map are 0 in a frame with no motion, so
            that they need not be computed for a batch of such frames.
        is_masked_in_weather: Whether rain and moving shadows restrict the map to objects.
        weather_gain: Factor of the map during weather.
        is_attenuated_on_large_objects: Whether the map is unreliable on an object that covers
            cells at other depths, as the roof of a bus covers a distant road.
        is_suppressed_by_velocity: Whether feedback on a false positive of this cue marks the rare
            motion vectors nearby as normal. All cues also get a per-cell offset.
    """

    name: str
    prior: CuePrior
    reason: Reason
    velocity_vote: VelocityVote = VelocityVote.NONE
    requires_motion: bool = False
    is_masked_in_weather: bool = True
    weather_gain: float = 1.0
    is_attenuated_on_large_objects: bool = False
    is_suppressed_by_velocity: bool = False

    def list_feature_fields(
        self, map_shape: tuple[int, ...], region_shape: tuple[int, ...]
    ) -> list[FeatureField]:
        """Return the cue's own fields, for frames of `map_shape` cells and `region_shape` regions.

        Every cue can also read `NormalityModel.shared_fields`.
        """
        return []

    def extract_features(self, measurements: FrameMeasurements, out: np.ndarray) -> None:
        """Fill the cue's own fields of the feature records `out` from the shared `measurements`."""
        return

    def compute_map(self, window: FeatureWindow, out: np.ndarray) -> None:
        """Aggregate the features in `window` over time into non-negative, uncalibrated maps.

        `out` is float32, shape (frames in `window.frames`, rows, cols), and is uninitialized.
        """
        ...
