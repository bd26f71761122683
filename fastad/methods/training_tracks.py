"""The embeddings of normal tracks that `fit --embed` stores in a model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastad.methods.storage import get_validated_array
from fastad.schemas.model import TrainingTracksSchema

MAX_TRAINING_CROP_COUNT = 1024


@dataclass(frozen=True, eq=False)
class TrainingTracks:
    """A sample of the crops of the tracks in the training footage.

    Attributes:
        settings: The encoder that embedded them.
        track_keys: As in `NormalTracks`; negative int64 of shape (crops,).
        times: As in `NormalTracks`; float64 of shape (crops,).
        embeddings: Unit vectors, float16 of shape (crops, dimension).
        descriptors: Likewise, for the appearance cue.
    """

    settings: TrainingTracksSchema
    track_keys: np.ndarray
    times: np.ndarray
    embeddings: np.ndarray
    descriptors: np.ndarray

    def describe(self) -> dict[str, str | int]:
        """Return what `Model.info` shows."""
        return {
            "encoder": self.settings.encoder_name,
            "encoder_id": self.settings.encoder_id,
            "tracks": len(set(self.track_keys.tolist())),
            "crops": len(self.track_keys),
        }

    def serialize(self) -> dict[str, np.ndarray]:
        """Return the arrays to store."""
        return {
            "keys": self.track_keys,
            "times": self.times,
            "embeddings": self.embeddings,
            "descriptors": self.descriptors,
        }

    @classmethod
    def deserialize(cls, settings: TrainingTracksSchema, arrays: dict[str, np.ndarray]) -> Self:
        """Restore the tracks from `settings` and the result of `serialize`.

        Raises:
            LookupError, TypeError, ValueError: An array is missing or invalid.
        """
        shape = crop_count, _ = arrays["embeddings"].shape
        if crop_count > MAX_TRAINING_CROP_COUNT:
            raise ValueError(f"expected at most {MAX_TRAINING_CROP_COUNT} crops, got {crop_count}")
        return cls(
            settings,
            get_validated_array(arrays, "keys", np.int64, (crop_count,)),
            get_validated_array(arrays, "times", np.float64, (crop_count,)),
            get_validated_array(arrays, "embeddings", np.float16, shape),
            get_validated_array(arrays, "descriptors", np.float16, shape),
        )
