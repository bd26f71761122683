"""The label and the embeddings of each recent track of a live camera."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastad.core.events import Event, assign_label
from fastad.recognition.crops import Crop
from fastad.recognition.labels import get_object_number
from fastad.recognition.protocol import TrackEncoder
from fastad.store.embeddings import TrackEmbedding, encode_vectors

_MAX_TRACK_COUNT, _MAX_CROP_COUNT = 256, 8


class _EmbeddedTrack(NamedTuple):
    label: str
    embeddings: list[np.ndarray]
    peak_score: float  # of its most unusual crop above the threshold, or 0
    peak_embedding: np.ndarray | None


class TrackEmbeddings:
    """Labels tracks with `encoder`. One thread adds crops, and another may read without waiting.

    Attributes:
        encoder: As passed.
    """

    def __init__(self, encoder: TrackEncoder) -> None:
        self.encoder, self._tracks = encoder, dict[int, _EmbeddedTrack]()
        self._update_order: dict[int, None] = {}

    def add_crop(self, crop: Crop, embedding: np.ndarray, threshold: float) -> None:
        """Add the `embedding` of `crop`, which is unusual if it scores above `threshold`."""
        track = self._tracks.get(crop.object_id) or _EmbeddedTrack("", [], 0.0, None)
        if crop.score > max(threshold, track.peak_score):
            track = track._replace(peak_score=crop.score, peak_embedding=embedding)
        step = 2 if len(track.embeddings) == _MAX_CROP_COUNT else 1
        embeddings = [*track.embeddings[::step], embedding]
        label = self.encoder.classify_track(np.array(embeddings))
        self._tracks[crop.object_id] = track._replace(label=label, embeddings=embeddings)
        self._update_order.pop(crop.object_id, None)
        self._update_order[crop.object_id] = None
        if len(self._tracks) > _MAX_TRACK_COUNT:
            oldest_id = next(iter(self._update_order))
            del self._tracks[oldest_id], self._update_order[oldest_id]

    def label_event(self, event: Event) -> Event:
        """Return `event` with its object's label, if that is known by now."""
        number = get_object_number(event)
        track = None if number is None else self._tracks.get(number)
        return assign_label(event, track.label if track else None)

    def encode_track(self, object_ids: Iterable[int]) -> TrackEmbedding | None:
        """Return what an index stores of the object that had `object_ids`, if it has a crop."""
        if not (tracks := list(filter(None, map(self._tracks.get, object_ids)))):
            return None
        embeddings = [embedding for track in tracks for embedding in track.embeddings]
        if (peak := max(tracks, key=lambda track: track.peak_score).peak_embedding) is not None:
            embeddings = [peak, *(embedding for embedding in embeddings if embedding is not peak)]
        label = max(tracks, key=lambda track: len(track.embeddings)).label
        return TrackEmbedding(label, encode_vectors(np.array(embeddings)))
