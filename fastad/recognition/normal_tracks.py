"""A bounded sample of the crops of a camera's normal tracks."""

import numpy as np

from fastad.methods.training_tracks import TrainingTracks
from fastad.recognition.crops import Crop
from fastad.recognition.protocol import NormalTracks

MAX_NORMAL_CROP_COUNT = 2048
_MAX_ADDED_COUNT = 8 * MAX_NORMAL_CROP_COUNT  # beyond this, older crops become rarer in the sample


class NormalTrackBuffer:
    """All `training_tracks`, then a seeded reservoir sample of crops of `dimension` values."""

    def __init__(self, dimension: int, training_tracks: TrainingTracks | None = None) -> None:
        self._track_keys = np.zeros(MAX_NORMAL_CROP_COUNT, np.int64)
        self._times = np.zeros(MAX_NORMAL_CROP_COUNT)
        self._embeddings = np.zeros((MAX_NORMAL_CROP_COUNT, dimension), np.float32)
        self._descriptors = np.zeros((MAX_NORMAL_CROP_COUNT, dimension), np.float32)
        self._training_count, self._added_count, self._rng = 0, 0, np.random.default_rng(0)
        if training_tracks:
            count = self._training_count = len(training_tracks.track_keys)
            self._track_keys[:count] = training_tracks.track_keys
            self._times[:count] = training_tracks.times
            self._embeddings[:count] = training_tracks.embeddings
            self._descriptors[:count] = training_tracks.descriptors

    @property
    def tracks(self) -> NormalTracks:
        """Views of the sample, which are valid until the next `add_crop`."""
        count = self._training_count + self._added_count
        return NormalTracks(self._track_keys[:count], self._embeddings[:count], self._times[:count])

    @property
    def described_tracks(self) -> NormalTracks:
        """`tracks`, with the crops' descriptors as their embeddings."""
        tracks = self.tracks
        return tracks._replace(embeddings=self._descriptors[: len(tracks.times)])

    def add_crop(self, track_key: int, crop: Crop) -> None:
        """Offer the embedded `crop` of the track `track_key`."""
        index = self._training_count + self._added_count
        self._added_count = min(self._added_count + 1, _MAX_ADDED_COUNT)
        if index >= MAX_NORMAL_CROP_COUNT:
            index = self._training_count + int(self._rng.integers(self._added_count))
        if index < MAX_NORMAL_CROP_COUNT:
            self._track_keys[index], self._times[index] = track_key, crop.time
            self._embeddings[index] = crop.embedding
            if crop.descriptor is not None:
                self._descriptors[index] = crop.descriptor
