"""The protocol between fastad and the plugin that runs its neural networks.

fastad selects the crops, stores the embeddings and builds the events. The plugin embeds and scores.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np

from fastad.core.detections import Reason
from fastad.store.embeddings import EncoderIdentity
from fastad.utils.files import StrPath

TRACK_KEY_BITS = 32  # the higher bits of a track key identify its recording
APPEARANCE_CUE = "appearance"
MIN_NORMAL_TRACK_COUNT = 20  # with fewer, that cue scores nothing


class SampleBatch(NamedTuple):
    """Samples of one camera's tracks, in time order. The first axis of each array is the sample.

    Attributes:
        track_keys: Equal for the samples of one track, and unique within the camera; int64.
        times: When each sample ends, in seconds; float64.
        motion: The `MOTION_FEATURE_NAMES`, float32 of shape (samples, features).
        crop_indexes: The row of `embeddings` that has the track's latest crop; int64.
        embeddings: Unit vectors, float32 of shape (crops, dimension).
    """

    track_keys: np.ndarray
    times: np.ndarray
    motion: np.ndarray
    crop_indexes: np.ndarray
    embeddings: np.ndarray


class TrackBag(NamedTuple):
    """The samples of one video, which has one label in training.

    Attributes:
        samples: All of them, which may be none.
        frame_ranges: Each sample's half-open range of frame indexes; int64 of shape (samples, 2).
        frame_count: Number of frames in the video.
        duration_seconds: Length of the video.
        error: Why the video was only partly read, or None.
    """

    samples: SampleBatch
    frame_ranges: np.ndarray
    frame_count: int
    duration_seconds: float
    error: str | None = None


type BagKind = Literal["incident", "normal", "ordinary"]


class TaughtBag(NamedTuple):
    """The samples of one verdict, or of tracks that are normal because nothing happened near them.

    Attributes:
        samples: One or more samples. Of an incident, at least one shows it.
        kind: The verdict, or "ordinary" if there is none.
        fold: Its fold in cross-validation, or None if it is never held out.
    """

    samples: SampleBatch
    kind: BagKind
    fold: int | None


class NormalTracks(NamedTuple):
    """Crops of one camera's tracks that the detector found normal.

    Attributes:
        track_keys: As in `SampleBatch`, of shape (crops,). Those from training are negative.
        embeddings: Unit vectors, float32 of shape (crops, dimension).
        times: When each crop was taken in its recording, in seconds; float64.
    """

    track_keys: np.ndarray
    embeddings: np.ndarray
    times: np.ndarray


class TrackEncoder(EncoderIdentity, Protocol):
    """A network that maps crops and text into one space. Its methods are thread-safe."""

    @property
    def batch_size(self) -> int:
        """The number of images per call that uses the device fully."""

    @property
    def logit_scale(self) -> float:
        """The factor from the dot product of an image's and a text's embeddings to a logit."""

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return unit vectors, float32 of shape (images, dimension).

        Each image is uint8 RGB of shape (height, width, 3), with sides up to `MAX_CROP_SIDE`.
        """

    def describe_images(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `embed_images`, and descriptors of the same shape and norm.

        A descriptor represents how an image looks, whereas its embedding represents what it shows.
        """

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors, float32 of shape (texts, dimension)."""

    def embed_query(self, text: str) -> np.ndarray:
        """Return the vector whose dot product with an embedding ranks it as a match of `text`."""

    def classify_track(self, embeddings: np.ndarray) -> str:
        """Return which of `TRACK_LABELS` the object is, given the `embeddings` of its crops."""


class TrackScorer(Protocol):
    """Scores the samples of one recording or live camera, which it receives in time order."""

    @property
    def reason(self) -> Reason:
        """The explanation of a sample that scores above the threshold."""

    def score_samples(
        self, samples: SampleBatch, normal_tracks: NormalTracks, threshold: float
    ) -> np.ndarray:
        """Return scores of shape (samples,). One above `threshold` is an event.

        A negative score says that the sample closely resembles an event that was marked normal.
        `normal_tracks` may be empty, and may include crops of the tracks in `samples`.
        """


class Ranker(Protocol):
    """A finished run of `fastad teach`."""

    @property
    def encoder_name(self) -> str:
        """The `TrackEncoder.name` of the encoder that it was trained with."""

    def create_scorer(self, encoder: TrackEncoder) -> TrackScorer:
        """Return a scorer of the embeddings of `encoder`, which must be the one of training."""


class Plugin(Protocol):
    """The object that the entry point names. It is picklable, and raises `FastadError`s."""

    def check_installation(self) -> None:
        """Raise ModuleNotFoundError if a library is missing, without importing any."""

    def load_encoder(self, name: str | None, device: str) -> TrackEncoder:
        """Return the encoder with the model ID or directory `name`, or the default one."""

    def load_ranker(self, run_directory: StrPath) -> Ranker:
        """Return the run in `run_directory`."""

    def train_ranker(
        self,
        bags: Sequence[TaughtBag],
        encoder: EncoderIdentity,
        site: str,
        run_directory: Path,
        parent_directory: StrPath | None,
    ) -> list[bool]:
        """Write a run of `bags` to the new `run_directory`, as a further `site` of any parent.

        Returns:
            For each bag, whether it has a fold and is an event for a ranker trained without that.
        """

    def create_description_scorer(self, encoder: TrackEncoder, text: str) -> TrackScorer:
        """Return a scorer of how well a track fits the description `text`."""

    def create_appearance_scorer(self, encoder: TrackEncoder) -> TrackScorer:
        """Return a scorer of how unlike the camera's normal tracks a track looks.

        Its cue is `APPEARANCE_CUE`, and the `embeddings` that it receives are descriptors.
        """
