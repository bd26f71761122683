"""The appearance cue: how far a crop's descriptor is from those of the camera's normal tracks."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from fastad.extension.recognition import (
    APPEARANCE_CUE,
    MIN_NORMAL_TRACK_COUNT,
    MOTION_FEATURE_NAMES,
    TRACK_KEY_BITS,
    NormalTracks,
    Reason,
    SampleBatch,
)

_NEIGHBOR_COUNT = 3
_FRAGMENT_SECONDS = 10.0  # crops that are closer in time may show one object, so are no neighbors
_BLOCK_CROP_COUNT = 256  # bounds the distance matrix
_MAX_CALIBRATION_CROP_COUNT = 512
_MAX_CHANGED_FRACTION = 0.1  # of the normal crops, beyond which they are calibrated again
_TAIL_QUANTILE, _CENSORING_QUANTILE = 0.8, 0.95  # the latter is of the tail's excesses
_MIN_DISTANCE = 1e-3  # normal crops can be identical
# The context of a sample: the other tracks that were seen last, within this time.
_MIN_CONTEXT_TRACK_COUNT, _MAX_CONTEXT_TRACK_COUNT, _CONTEXT_SECONDS = 2, 7, 300.0
_MAX_LONE_FRACTION = 0.95  # of the threshold; without a context, a sample is ranked but no event
_MIN_SURPRISE, _MAX_SURPRISE = 0.1, 6.0
# The lower of a track's highest score in a sample and its frames' mean score approximates its mean.
_SCORE_INDEXES = [MOTION_FEATURE_NAMES.index(name) for name in ("track_score", "frame_score")]


class _Reference(NamedTuple):
    """Normal crops, with an exponential tail that is fitted to their held-out distances.

    Attributes:
        crops: A copy of them.
        median: Their median distance.
        tail_threshold: The distance at which the tail starts.
        tail_scale: The increase of a distance that makes it ten times rarer.
    """

    crops: NormalTracks
    median: float
    tail_threshold: float
    tail_scale: float


class AppearanceScorer:
    """A `TrackScorer` of descriptors. docs/recognition.md explains the method.

    Attributes:
        reason: That of every score.
    """

    reason = Reason(APPEARANCE_CUE, "looks unlike the usual objects here")

    def __init__(self) -> None:
        self._reference: _Reference | None = None
        self._context: dict[int, tuple[float, float]] = {}  # each track's last time and distance

    def score_samples(
        self, samples: SampleBatch, normal_tracks: NormalTracks, threshold: float
    ) -> np.ndarray:
        """Return the score of each of `samples`, in the detector's units; 0 if it looks normal."""
        scores = np.zeros(len(samples.times))
        if not (reference := self._update_reference(normal_tracks)):
            return scores
        crop_indexes, first_indexes, inverse = np.unique(
            samples.crop_indexes, return_index=True, return_inverse=True
        )
        crops = NormalTracks(
            samples.track_keys[first_indexes],
            samples.embeddings[crop_indexes],
            samples.times[first_indexes],
        )
        distances = _compute_distances(crops, reference.crops)[inverse]
        track_scores = np.expm1(samples.motion[:, _SCORE_INDEXES].min(axis=1))
        for index in np.flatnonzero(np.isfinite(distances)):
            distance, track_key = float(distances[index]), int(samples.track_keys[index])
            others = self._update_context(track_key, float(samples.times[index]), distance)
            has_context = len(others) >= _MIN_CONTEXT_TRACK_COUNT
            if has_context:  # if the others are distant too, the light or the view has changed
                distance /= max(1.0, statistics.median(others) / reference.median)
            surprise = (distance - reference.tail_threshold) / reference.tail_scale
            if surprise > _MIN_SURPRISE:
                score = _fuse_scores(track_scores[index], min(surprise, _MAX_SURPRISE))
                scores[index] = score if has_context else min(score, _MAX_LONE_FRACTION * threshold)
        return scores

    def _update_reference(self, normal_tracks: NormalTracks) -> _Reference | None:
        """Return the reference of the training tracks, or of all if those are too few."""
        keys = normal_tracks.track_keys
        is_selected = keys < 0
        if len(np.unique(keys[is_selected])) < MIN_NORMAL_TRACK_COUNT:
            is_selected[:] = True
        keys = keys[is_selected]
        old_keys = self._reference.crops.track_keys if self._reference else keys[:0]
        changed_count = len(keys) - np.count_nonzero(keys[: len(old_keys)] == old_keys)
        if changed_count > _MAX_CHANGED_FRACTION * len(old_keys):
            crops = NormalTracks(*(column[is_selected] for column in normal_tracks))
            self._reference = _fit_reference(crops)
        return self._reference

    def _update_context(self, track_key: int, time: float, distance: float) -> list[float]:
        """Record the `distance` of a track at `time`, and return those of the recent others."""
        self._context.pop(track_key, None)
        others = [item[1] for item in self._context.values() if item[0] > time - _CONTEXT_SECONDS]
        self._context[track_key] = time, distance
        if len(self._context) > _MAX_CONTEXT_TRACK_COUNT:
            del self._context[next(iter(self._context))]
        return others


def _fuse_scores(track_score: float, surprise: float) -> float:
    """Return the score of a sample whose distance is 10 ** `surprise` times rarer than the tail.

    An unusual look amplifies unusual behavior. Alone, it must be extreme, since its rarity is
    extrapolated.
    """
    return max(track_score * (1 + surprise), 2 * surprise - 3)


def _fit_reference(crops: NormalTracks) -> _Reference | None:
    """Return the reference of `crops`, or None if too few of their tracks have neighbors."""
    step = math.ceil(len(crops.times) / _MAX_CALIBRATION_CROP_COUNT)
    held_out = NormalTracks(*(column[::step] for column in crops))
    distances = _compute_distances(held_out, crops)
    is_finite = np.isfinite(distances)
    if len(np.unique(held_out.track_keys[is_finite])) < MIN_NORMAL_TRACK_COUNT:
        return None
    distances = distances[is_finite]
    tail_threshold = float(np.quantile(distances, _TAIL_QUANTILE))
    excesses = distances[distances >= tail_threshold] - tail_threshold
    mean_excess = np.minimum(excesses, np.quantile(excesses, _CENSORING_QUANTILE)).mean()
    tail_scale = max(float(mean_excess) * math.log(10), _MIN_DISTANCE)
    return _Reference(
        crops, max(float(np.median(distances)), _MIN_DISTANCE), tail_threshold, tail_scale
    )


def _compute_distances(crops: NormalTracks, normal_crops: NormalTracks) -> np.ndarray:
    """Return the mean cosine distance of each of `crops` to its nearest of other objects.

    It is infinite if `normal_crops` have fewer than `_NEIGHBOR_COUNT` of those.
    """
    means = np.full(len(crops.times), np.inf)
    if len(normal_crops.times) < _NEIGHBOR_COUNT:
        return means
    normal_keys = normal_crops.track_keys
    for start in range(0, len(means), _BLOCK_CROP_COUNT):
        block = slice(start, start + _BLOCK_CROP_COUNT)
        keys, times = crops.track_keys[block, None], crops.times[block, None]
        is_same_recording = keys >> TRACK_KEY_BITS == normal_keys >> TRACK_KEY_BITS
        is_fragment = is_same_recording & (np.abs(times - normal_crops.times) < _FRAGMENT_SECONDS)
        distances = 1 - crops.embeddings[block] @ normal_crops.embeddings.T
        distances[is_fragment | (keys == normal_keys)] = np.inf
        distances.partition(_NEIGHBOR_COUNT - 1, axis=1)
        means[block] = distances[:, :_NEIGHBOR_COUNT].mean(axis=1)
    return means
