"""The scoring function of `TrackRidge`. It does not import PyTorch, so a ranker need not."""

from typing import NamedTuple

import numpy as np

_LOGIT_SCALE = 4.0  # per distance between the projected means of the two labels
# Nearly all embeddings of the trained sites are within this multiple of the mean squared distance.
_MAX_FAMILIAR_DISTANCE, _DISTANCE_PENALTY = 2.0, 0.5


class TrackDiscriminant(NamedTuple):
    """The solved attributes of a `TrackRidge`. The field names are their keys in a checkpoint."""

    coefficients: np.ndarray
    threshold: np.ndarray
    embedding_mean: np.ndarray
    whitening_matrix: np.ndarray

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return float64 scores (...) in [0, 1] of the unscaled `rows` (..., feature_dim)."""
        offsets = rows[..., : len(self.embedding_mean)] - self.embedding_mean
        distances = np.square(offsets @ self.whitening_matrix).sum(axis=-1)
        penalties = _DISTANCE_PENALTY * np.maximum(distances - _MAX_FAMILIAR_DISTANCE, 0)
        margins = rows @ self.coefficients - self.threshold - penalties
        return np.exp(-np.logaddexp(0, -_LOGIT_SCALE * margins.astype(float)))
