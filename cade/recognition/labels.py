"""Zero-shot classification of a track as one of `TRACK_LABELS`."""

from collections.abc import Callable, Sequence

import numpy as np

from fastad.extension.recognition import TRACK_LABELS

_TEMPLATE = "a photo of {}."
# Shadows, darkness and blur are not among those of "other": most distant people match them best.
_SUBJECTS = {
    "person": (
        "a person",
        "a pedestrian",
        "people walking",
        "a person lying down",
        "a man",
        "a woman",
    ),
    "bicycle": ("a bicycle", "a cyclist"),
    "motorcycle": ("a motorcycle", "a motorcyclist"),
    "car": ("a car", "an SUV", "cars on a road"),
    "van": ("a van",),
    "bus": ("a bus",),
    "truck": ("a truck",),
    "animal": ("a dog", "a cat", "a bird", "a wild animal", "a farm animal"),
    "other": (
        "foliage",
        "grass",
        "an empty road",
        "a wall",
        "furniture",
        "luggage",
        "a train",
        "a boat",
        "a sign",
    ),
}
_FOUR_WHEELED_LABELS = ("car", "van", "bus", "truck")
_MIN_PROBABILITY = 0.4
_MIN_ANIMAL_PROBABILITY = 0.7  # an indistinct blob often resembles some animal


class LabelClassifier:
    """Compares embeddings with those of prompts, which `embed_texts` computes."""

    def __init__(
        self, embed_texts: Callable[[Sequence[str]], np.ndarray], logit_scale: float
    ) -> None:
        prompts = [_TEMPLATE.format(name) for label in TRACK_LABELS for name in _SUBJECTS[label]]
        self._weights = logit_scale * embed_texts(prompts).T
        self._labels = np.repeat(TRACK_LABELS, [len(_SUBJECTS[label]) for label in TRACK_LABELS])

    def classify_track(self, embeddings: np.ndarray) -> str:
        """Return the most probable label of the crops' `embeddings`, or "other" if in doubt.

        Doubt only about the kind of a four-wheeled vehicle does not count.
        """
        logits = embeddings @ self._weights
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = np.mean(odds / odds.sum(axis=1, keepdims=True), axis=0)
        label = max(TRACK_LABELS, key=lambda label: probabilities[self._labels == label].sum())
        group = _FOUR_WHEELED_LABELS if label in _FOUR_WHEELED_LABELS else (label,)
        threshold = _MIN_ANIMAL_PROBABILITY if label == "animal" else _MIN_PROBABILITY
        return label if probabilities[np.isin(self._labels, group)].sum() >= threshold else "other"
