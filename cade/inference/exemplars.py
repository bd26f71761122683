"""Samples of the taught verdicts, and the tests for a resemblance to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from cade.errors import RunError
from fastad.extension.recognition import MOTION_FEATURE_NAMES, SampleBatch, TaughtBag
from fastad.extension.utils import StrPath, atomic_write

_MAX_EXEMPLAR_COUNT = 4096
_MAX_BAG_EXEMPLAR_COUNT = 24
_MAX_MOTION_DISTANCE = 1.0
# A crop looks like an exemplar if fewer than this fraction of the site's other crops are as close.
_NEAREST_FRACTION, _MIN_SIMILARITY = 0.02, 0.88
_MIN_INCIDENT_SIMILARITY = 0.9
# Of a detector's score, only an excess over the exemplar's counts as a difference.
_MIN_DIFFERENCES = [0 if name.endswith("_score") else -np.inf for name in MOTION_FEATURE_NAMES]
_BATCH_ROWS = 64
_FILE_NAME = "exemplars.safetensors"


class Exemplars(NamedTuple):
    """Samples of the verdicts that a run and its parents were taught.

    Attributes:
        embeddings: Of normal verdicts, float32 of shape (samples, dimension).
        motion: Of those samples, as in `SampleBatch`.
        min_similarities: For each of those samples, the cosine above which a crop looks like it.
        incident_embeddings: Of all incidents' crops, or of none if some are unknown.
    """

    embeddings: np.ndarray
    motion: np.ndarray
    min_similarities: np.ndarray
    incident_embeddings: np.ndarray

    @classmethod
    def from_bags(cls, bags: Sequence[TaughtBag], parent_directory: StrPath | None) -> Self:
        """Return the exemplars of one or more `bags`, and of the run in `parent_directory`."""
        no_embeddings = bags[0].samples.embeddings[:0]
        *parent_columns, incidents = cls.read(parent_directory) or cls(
            no_embeddings, bags[0].samples.motion[:0], np.zeros(0), no_embeddings
        )
        parts = [parent_columns]
        others = [row for bag in bags if bag.kind != "normal" for row in bag.samples.embeddings]
        for samples in (bag.samples for bag in bags if bag.kind == "normal"):
            indexes = samples.motion[:, 0].argsort()[-_MAX_BAG_EXEMPLAR_COUNT:]
            embeddings = samples.embeddings[samples.crop_indexes[indexes]]
            similarities = embeddings @ np.transpose(others or [np.zeros_like(embeddings[0])])
            limits = np.quantile(similarities, 1 - _NEAREST_FRACTION, axis=1)
            parts.append([embeddings, samples.motion[indexes], limits.clip(_MIN_SIMILARITY)])
        if len(incidents) or parent_directory is None:
            new_incidents = [bag.samples.embeddings for bag in bags if bag.kind == "incident"]
            incidents = np.concatenate([incidents, *new_incidents])
        embeddings, motion, limits = (
            np.concatenate(arrays)[-_MAX_EXEMPLAR_COUNT:] for arrays in zip(*parts, strict=True)
        )
        return cls(embeddings, motion, limits, incidents)

    @classmethod
    def read(cls, run_directory: StrPath | None) -> Self | None:
        """Return the exemplars in `run_directory`, if any, or raise RunError if corrupt."""
        if run_directory is None or not (path := Path(run_directory, _FILE_NAME)).exists():
            return None
        try:
            return cls(**safetensors.numpy.load_file(path))
        except (safetensors.SafetensorError, TypeError) as error:
            raise RunError(f"{path}: is corrupt; teach the run again") from error

    def write(self, run_directory: Path) -> None:
        """Add them to the run in `run_directory`."""
        with atomic_write(run_directory / _FILE_NAME) as file:
            file.write(safetensors.numpy.save(self._asdict()))

    def is_unlike_incidents(self, embedding: np.ndarray) -> bool:
        """Return whether the crop with `embedding` looks like none of the incidents, if known."""
        similarities = self.incident_embeddings @ embedding
        return bool(len(similarities) and similarities.max() < _MIN_INCIDENT_SIMILARITY)

    def match_normal_samples(self, samples: SampleBatch) -> np.ndarray:
        """Return whether each of `samples` both looks and moves like one normal exemplar."""
        is_match = np.zeros(len(samples.times), bool)
        for start in range(0, len(is_match), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            similarities = samples.embeddings[samples.crop_indexes[batch]] @ self.embeddings.T
            rows, columns = np.nonzero(similarities > self.min_similarities)
            differences = samples.motion[batch][rows] - self.motion[columns]
            distances = np.linalg.norm(np.maximum(differences, _MIN_DIFFERENCES), axis=1)
            is_match[start + rows[distances < _MAX_MOTION_DISTANCE]] = True
        return is_match
