"""Causal scoring of track samples, which is the same for stored bags, files and live cameras."""

import numpy as np
import torch

from cade.data.feature_files import release_mmap_pages
from cade.data.track_bags import create_track_rows, has_samples
from cade.strategies.base import ContinualStrategy
from fastad.extension.recognition import SampleBatch

_BATCH_ROWS = 256
_EXPIRY_SECONDS = 15.0  # a track's history is discarded after this long without a sample


class SampleScorer:
    """Scores the samples of one recording or live camera with a `strategy` trained on tracks.

    A score depends only on the last `track_history_length` samples of its track, and not on how the
    samples are divided into calls.
    """

    def __init__(self, strategy: ContinualStrategy) -> None:
        self._strategy = strategy.eval()
        self._histories: dict[int, tuple[float, np.ndarray]] = {}  # last time and window, by track

    def score_samples(self, samples: SampleBatch) -> np.ndarray:
        """Return float64 scores in [0, 1] of shape (samples,). The decision point is 0.5."""
        scores = np.zeros(len(samples.times))
        for start in range(0, len(scores), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            rows = create_track_rows(samples, batch)
            scores[batch] = self.score_rows(rows, samples.track_keys[batch], samples.times[batch])
        return scores

    def score_rows(self, rows: np.ndarray, track_keys: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Score one batch of `rows` (rows, feature_dim), which are in time order."""
        strategy = self._strategy
        windows = np.empty((len(rows), strategy.track_history_length, rows.shape[1]), np.float32)
        for window, row, key, time in zip(
            windows, rows, track_keys.tolist(), times.tolist(), strict=True
        ):
            window[:] = row  # a new track is padded with its first row
            if (history := self._histories.get(key)) and time - history[0] < _EXPIRY_SECONDS:
                window[:-1] = history[1][1:]
            self._histories[key] = time, window
        self._histories = {
            key: (time, window.copy())
            for key, (time, window) in self._histories.items()
            if times[-1] - time < _EXPIRY_SECONDS
        }
        windows *= strategy.config.scale
        bags = torch.from_numpy(windows).to(strategy.rng.device, strategy.dtype)
        return strategy.score(bags[:, None])[:, -1].cpu().numpy()


def score_track_rows(
    strategy: ContinualStrategy, features: np.ndarray, index: np.ndarray
) -> np.ndarray:
    """Return the float64 scores of a stored bag, of shape (rows,).

    Args:
        strategy: A strategy that was trained on tracks.
        features: The rows, of shape (rows, 1, feature_dim).
        index: From `read_track_index`.
    """
    scorer, scores = SampleScorer(strategy), np.zeros(len(index))
    order = index["time"].argsort(kind="stable")
    for start in range(0, len(order) * has_samples(index), _BATCH_ROWS):
        batch = order[start : start + _BATCH_ROWS]
        rows = features[batch, 0]
        scores[batch] = scorer.score_rows(rows, index["track"][batch], index["time"][batch])
        release_mmap_pages(features)
    return scores
