"""A finished run on tracks, as the `--ranker` of `fastad detect` and `fastad watch`."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cade.data.track_bags import create_track_rows, create_track_signature
from cade.errors import RunError
from cade.inference.exemplars import Exemplars
from cade.training.finished_run import FinishedRun
from fastad.extension.recognition import (
    MOTION_FEATURE_NAMES,
    NormalTracks,
    Reason,
    SampleBatch,
    TrackEncoder,
)
from fastad.extension.utils import StrPath

if TYPE_CHECKING:
    from cade.strategies.base import ContinualStrategy

_DECISION_PROBABILITY = 0.5
_BATCH_ROWS = 1024


class RankerScorer:
    """A `TrackScorer` that maps the `_DECISION_PROBABILITY` of `score_fn` to the threshold.

    A score is at most twice the threshold, so that a stronger event of any kind ranks above it. A
    sample that is no incident and that matches one of the normal `exemplars` scores -1. A model
    extrapolates to objects of any kind, so one that looks like no taught incident is no event.
    """

    reason = Reason("learned", "like the incidents that were taught")

    def __init__(
        self, score_fn: Callable[[SampleBatch], np.ndarray], exemplars: Exemplars | None
    ) -> None:
        self._score_fn, self._exemplars = score_fn, exemplars

    def score_samples(
        self, samples: SampleBatch, normal_tracks: NormalTracks, threshold: float
    ) -> np.ndarray:
        """Return the scores of `samples` for `threshold`. `normal_tracks` is not used."""
        return threshold * self.compute_ratios(samples)

    def compute_ratios(self, samples: SampleBatch) -> np.ndarray:
        """Return the scores of `samples` for a threshold of 1."""
        ratios = self._score_fn(samples) / _DECISION_PROBABILITY
        if self._exemplars:
            ratios[(ratios <= 1) & self._exemplars.match_normal_samples(samples)] = -1
            for index in np.flatnonzero(ratios > 1):
                embedding = samples.embeddings[samples.crop_indexes[index]]
                ratios[index] /= 2 if self._exemplars.is_unlike_incidents(embedding) else 1
        return ratios


class Ranker:
    """The `Ranker` of fastad's plugin protocol for `run`. Ridge needs no PyTorch.

    Raises:
        RunError: `run` was not trained on tracks, or is corrupt.
    """

    def __init__(self, run: FinishedRun) -> None:
        if not (run.backbone and run.has_tracks):
            raise RunError(
                f"{run.path}: was trained on whole frames, and a ranker needs tracks; "
                "make one with `fastad teach`, or apply this run with `python -m cade.score`"
            )
        self._run, self._exemplars = run, Exemplars.read(run.path)
        self._discriminant = (
            run.load_track_discriminant() if run.settings.method == "ridge" else None
        )
        self.encoder_name = run.backbone.name

    def create_scorer(self, encoder: TrackEncoder) -> RankerScorer:
        """Return a scorer of one camera, or raise DataError unless `encoder` is that of the run."""
        feature_dim = encoder.dimension + len(MOTION_FEATURE_NAMES)
        signature = create_track_signature(encoder)
        self._run.check_feature_compatibility(signature, feature_dim, lambda diagnostic: None)
        if self._discriminant:
            return RankerScorer(self._apply_discriminant, self._exemplars)
        from cade.training.track_scoring import SampleScorer

        return RankerScorer(SampleScorer(self._strategy).score_samples, self._exemplars)

    def _apply_discriminant(self, samples: SampleBatch) -> np.ndarray:
        assert self._discriminant
        scores = np.zeros(len(samples.times))
        for start in range(0, len(scores), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            scores[batch] = self._discriminant.score_rows(create_track_rows(samples, batch))
        return scores

    @cached_property
    def _strategy(self) -> ContinualStrategy:
        """It is loaded late, because PyTorch's threads would prevent forking the workers."""
        import torch

        return self._run.load_strategy(torch.device("cpu"))


def load_ranker(run_directory: StrPath) -> Ranker:
    """Return the run in `run_directory`, or raise RunError if it is unusable as a ranker."""
    return Ranker(FinishedRun(run_directory))
