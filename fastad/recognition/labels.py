"""Labeling of events by the crops of their objects."""

from collections.abc import Iterable

import numpy as np

from fastad.core.events import Event, assign_label
from fastad.recognition.crops import Crop
from fastad.recognition.protocol import TrackEncoder

# A track's number can pass to another object, so only the crops closest to an event's peak count.
_MAX_CROP_COUNT, _MAX_LEAD_SECONDS, _MAX_LAG_SECONDS = 3, 60.0, 1.0


def get_object_number(event: Event) -> int | None:
    """Return the number of the track that `event` is about, if it has one."""
    if not event.objects or (event.owner and event.owner.id == event.objects[0]):
        return None
    return int(event.objects[0].rpartition("-")[2])


class EventLabeler:
    """Keeps the crops of one recording or live camera for as long as an event can need them."""

    def __init__(self, encoder: TrackEncoder) -> None:
        self._encoder, self._crops = encoder, dict[int, list[Crop]]()

    def add_crops(self, crops: Iterable[Crop]) -> None:
        """Add new `crops`, which have embeddings."""
        for crop in crops:
            self._crops.setdefault(crop.object_id, []).append(crop)

    def discard_crops(self, earliest_start: float) -> None:
        """Free the crops that no event from `earliest_start`, in seconds, can use."""
        min_time = earliest_start - _MAX_LEAD_SECONDS
        self._crops = {
            object_id: recent_crops
            for object_id, crops in self._crops.items()
            if (recent_crops := [crop for crop in crops if crop.time >= min_time])
        }

    def label_event(self, event: Event, offset_seconds: float = 0.0) -> Event:
        """Return `event` with its object's label, if that has a crop.

        The event's time 0 is at `offset_seconds` in the time of the crops.
        """
        if (object_id := get_object_number(event)) is None:
            return event
        crops = [
            crop
            for crop in self._crops.get(object_id, ())
            if crop.time - offset_seconds - event.start >= -_MAX_LEAD_SECONDS
            and crop.time - offset_seconds <= event.end + _MAX_LAG_SECONDS
        ]
        if not crops:
            return event
        crops.sort(key=lambda crop: abs(crop.time - offset_seconds - event.peak))
        embeddings = np.array([crop.embedding for crop in crops[:_MAX_CROP_COUNT]])
        return assign_label(event, self._encoder.classify_track(embeddings))
