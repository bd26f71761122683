"""The interface between a detection method and the pipeline.

A method extracts per-frame features from pyramids and scores them. The pipeline does the decoding,
resampling, scene cut detection and event building.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct

from fastad.core.config import FitConfig
from fastad.core.detections import Detections, Reason
from fastad.core.diagnostics import Diagnostic
from fastad.core.observations import NO_OBSERVATIONS, Observations
from fastad.core.score_rows import ViewState
from fastad.preprocessing.roi import RegionOfInterest
from fastad.utils.progress import ProgressCallback


class TrainingData(NamedTuple):
    """The input of `Method.train`.

    Attributes:
        clips: Sequences of consecutive pyramids with no scene cut inside, each uint8 of shape
            (frame_count, pyramid_bytes).
        frame_interval: Seconds between frames.
        is_all_normal: Whether the clips are known to be normal. If False, they are a sample of the
            footage to be scanned, and may contain anomalies.
        max_incident_frames: Maximum number of sampled frames that one incident may span.
        executor: Thread pool for the training tasks.
        clip_weights: Sampling weight of each clip, in input seconds per sampled second.
        sampled_fraction: Fraction of the input's frames that are in `clips`.
        clip_hours: The hour of the day at which each clip starts, or None where it is unknown.
    """

    clips: list[np.ndarray]
    frame_interval: float
    is_all_normal: bool
    max_incident_frames: float
    executor: Executor
    clip_weights: Sequence[float]
    sampled_fraction: float
    clip_hours: Sequence[int | None]


class FeedbackClip(NamedTuple):
    """Frames that a user labeled normal, with the temporal context that scoring needs.

    Attributes:
        pyramids: uint8, shape (frame_count, pyramid_bytes), including the context.
        labeled_frames: The labeled range of `pyramids`.
        frame_interval: Seconds between the pyramids.
        source_interval: Seconds between the source frames that they were resampled from.
        regions: The labeled part of each frame as (left, top, right, bottom), in fractions of the
            analyzed crop; shape (frame_count, 4). None if the whole frame is labeled.
        hours: The hours of the day at which the labeled range starts and ends, if they are known.
    """

    pyramids: np.ndarray
    labeled_frames: slice
    frame_interval: float
    source_interval: float
    regions: np.ndarray | None = None
    hours: Sequence[int] = ()

    def compute_region_mask(self, map_shape: tuple[int, int]) -> np.ndarray:
        """Return whether each cell is labeled, as bool of shape (frame_count, *map_shape)."""
        if self.regions is None:
            return np.ones((len(self.pyramids), *map_shape), bool)
        left, top, right, bottom = self.regions.T[:, :, None, None]
        rows, columns = np.ogrid[: map_shape[0], : map_shape[1]]
        is_in_rows = (rows + 1 > top * map_shape[0]) & (rows < bottom * map_shape[0])
        return is_in_rows & (columns + 1 > left * map_shape[1]) & (columns < right * map_shape[1])

    def get_inner_slice(self, radius: int) -> slice:
        """Return `labeled_frames` as a slice of `pyramids[radius:-radius]`, clipped to it."""
        start, stop = np.clip(
            [self.labeled_frames.start, self.labeled_frames.stop],
            radius,
            len(self.pyramids) - radius,
        )
        return slice(int(start) - radius, int(stop) - radius)


class SamplingRequirements(NamedTuple):
    """Constraints on a method's training sample. Counts are of analyzed frames.

    Attributes:
        min_frame_interval: Seconds. Footage with a higher frame rate is subsampled.
        sequence_length: Number of consecutive frames in each sampled sequence.
        unsupervised_frame_budget: Sample size when training on the footage to be scanned.
        min_frame_count: Minimum sample size.
        is_activity_weighted: Whether to oversample intervals with activity.
    """

    min_frame_interval: float
    sequence_length: int
    unsupervised_frame_budget: int
    min_frame_count: int
    is_activity_weighted: bool = False


class TemporalWindow(NamedTuple):
    """The temporal context that a method needs around a frame, in analyzed frames.

    Attributes:
        radius: Pyramids on each side that `extract_features` reads.
        lookback: Earlier feature records that `score_frames` reads.
        lookahead: Later feature records that `score_frames` reads.
        cut_lookahead: Frame differences after a large one that decide whether it is a scene cut.
    """

    radius: int
    lookback: int
    lookahead: int
    cut_lookahead: int


class FramePredictions(NamedTuple):
    """The output of `Method.score_frames`. A scalar field applies to every frame.

    Attributes:
        score: Anomaly scores, shape (frame_count,).
        compute_anomaly_maps: Returns per-cell scores, shape (frame_count, rows, cols). They are
            computed lazily because few callers need them.
        detections: Anomalous regions, with boxes in cells and frame indexes that count from the
            first scored frame. Each frame with a positive score has at least one.
        view_state: `ViewState` values, shape (frame_count,).
        activity: `ActivityFlag` bit masks, shape (frame_count,).
        observations: Records for the object scorer, with frame indexes as in `detections`.
    """

    score: np.ndarray
    compute_anomaly_maps: Callable[[], np.ndarray]
    detections: Detections
    view_state: np.ndarray | ViewState = ViewState.KNOWN
    activity: np.ndarray | int = 0
    observations: Observations = NO_OBSERVATIONS


class Method(ABC):
    """A fitted detection method.

    It has no state between calls, so any range of frames can be scored independently. To add one,
    implement the abstract members, and list it in `get_method_class` and `defaults.METHODS`.

    Attributes:
        name: The name that is stored in models and results.
        sampling_requirements: Constraints on the training sample.
        can_use_fast_decode: Whether the decoder's speed-ups are enabled by default.
    """

    name: ClassVar[str]
    sampling_requirements: ClassVar[SamplingRequirements]
    can_use_fast_decode: ClassVar[bool] = False

    # Training

    @classmethod
    @abstractmethod
    def train(
        cls, training_data: TrainingData, config: FitConfig, progress: ProgressCallback
    ) -> tuple[Self, float]:
        """Fit the method to `training_data` with `config`, reporting to `progress`.

        Returns:
            The fitted method and its default threshold, which is calibrated by cross-validation.
        """

    @classmethod
    def compute_threshold(cls, false_alarms_per_hour: float) -> float:
        """Return the score that normal footage exceeds `false_alarms_per_hour` times per hour.

        Raises:
            ValueError: If the method's scores are not calibrated.
        """
        raise ValueError(f"false_alarms is not supported by method {cls.name!r}")

    def with_roi(self, roi: RegionOfInterest) -> Self:
        """Return the method for frames that are cropped and masked by `roi`."""
        return self

    # Scoring

    @property
    def tracks_objects(self) -> bool:
        """Whether the method tracks objects, and therefore has one event per object."""
        return False

    @property
    @abstractmethod
    def reasons(self) -> tuple[Reason, ...]:
        """The explanations that `score_frames` refers to by index."""

    @classmethod
    @abstractmethod
    def get_window(cls, frame_interval: float) -> TemporalWindow:
        """Return the temporal context needed at `frame_interval` seconds per frame."""

    @property
    @abstractmethod
    def map_shape(self) -> tuple[int, int]:
        """Rows and columns of an anomaly map."""

    @property
    @abstractmethod
    def feature_dtype(self) -> np.dtype:
        """Structured dtype of one frame's features. Field `v` is the paper's indicator V."""

    @abstractmethod
    def extract_features(
        self,
        pyramids: np.ndarray,
        frame_interval: float,
        source_intervals: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Compute the features of all but the first and last `TemporalWindow.radius` frames.

        A frame's features depend only on its window. If all of its pyramids are identical, they do
        not depend on `source_intervals`.

        Args:
            pyramids: Consecutive frames, uint8, shape (frame_count + 2 * radius, pyramid_bytes).
            frame_interval: Seconds between the pyramids.
            source_intervals: Shape (frame_count,). For each frame, the seconds between the source
                frames that it was resampled from.
            out: Destination, `feature_dtype`, shape (frame_count,).
        """

    @abstractmethod
    def score_frames(
        self, features: np.ndarray, is_valid: np.ndarray, frames: slice, frame_interval: float
    ) -> FramePredictions:
        """Score a range of frames from their features.

        Args:
            features: `feature_dtype`, shape (frame_count,), including lookback and lookahead.
            is_valid: bool, shape (frame_count,). The features of invalid frames are all zeros.
            frames: The range of `features` to score, with an explicit start and stop.
            frame_interval: Seconds between frames.
        """

    # Storage

    @abstractmethod
    def serialize(self) -> tuple[Struct, dict[str, np.ndarray]]:
        """Return the settings, as a schema of `fastad.schemas`, and the arrays by stored name."""

    @classmethod
    @abstractmethod
    def deserialize(cls, settings: object, arrays: dict[str, np.ndarray], grid: int) -> Self:
        """Restore a method of `grid` tiles per side from what `serialize` returned.

        `settings` is parsed JSON that has not been validated.

        Raises:
            KeyError: If an array is missing.
            TypeError: If an array has the wrong dtype.
            ValueError: If a shape or a value is invalid.
        """

    # Feedback and reporting

    @abstractmethod
    def suppress_false_positive(
        self, feedback_clip: FeedbackClip, max_score: float, *, dilate: bool
    ) -> Self:
        """Return a copy of the method that no longer detects `feedback_clip` or similar motion.

        Args:
            feedback_clip: Frames labeled normal.
            max_score: Approximate upper bound of the clip's frame scores afterwards.
            dilate: Whether to also suppress neighboring cells, directions and speeds.
        """

    @abstractmethod
    def describe(self, threshold: float) -> dict[str, Any]:
        """Return the settings and statistics that `fastad info` shows, given `threshold`."""

    def get_diagnostics(self, threshold: float) -> list[Diagnostic]:
        """Return user-facing warnings about the reliability of the method at `threshold`."""
        return []
