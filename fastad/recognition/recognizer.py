"""Scoring of embedded track samples, and their conversion to detections."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastad.core.detections import Detections, Reason
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.events import STATIONARY_CUES
from fastad.core.frame_scores import FrameScores
from fastad.recognition.embedding import create_sample_batch, list_crops
from fastad.recognition.normal_tracks import NormalTrackBuffer
from fastad.recognition.protocol import (
    APPEARANCE_CUE,
    MIN_NORMAL_TRACK_COUNT,
    TRACK_KEY_BITS,
    TrackScorer,
)
from fastad.recognition.sampler import TrackSample

DEMOTED_REASON = Reason("demoted", "like an event that was marked normal")
_MIN_NORMAL_SECONDS = 20  # simultaneous tracks are not compared, since they may be of one object
_DEMOTION_MARGIN_SECONDS = 0.75  # a track's last frames are in no sample


class TrackRecognizer:
    """Scores the samples of one recording or live camera, which it must receive in time order.

    Args:
        scorers: From `RecognitionModels.create_scorers`.
        normal_tracks: The camera's normal tracks, to which it adds.
        recording_index: Distinguishes the recordings that share `normal_tracks`.

    Attributes:
        reasons: The reason of each of `scorers`.
    """

    def __init__(
        self,
        scorers: Sequence[TrackScorer],
        normal_tracks: NormalTrackBuffer,
        recording_index: int = 0,
    ) -> None:
        self._scorers, self._normal_tracks = scorers, normal_tracks
        self._first_track_key = recording_index << TRACK_KEY_BITS
        self.reasons = tuple(scorer.reason for scorer in scorers)

    def score_samples(self, samples: Sequence[TrackSample], threshold: float) -> np.ndarray:
        """Return the scores of `samples`, whose crops have embeddings; shape (scorers, samples)."""
        scores = np.zeros((len(self._scorers), len(samples)), np.float32)
        if not samples:
            return scores
        for sample in samples:
            crop = sample.crop
            if crop.time == sample.end and crop.score <= threshold:
                self._normal_tracks.add_crop(self._first_track_key + crop.object_id, crop)
        batch = create_sample_batch(samples, self._first_track_key)
        for index, scorer in enumerate(self._scorers):
            if scorer.reason.cue != APPEARANCE_CUE:
                scores[index] = scorer.score_samples(batch, self._normal_tracks.tracks, threshold)
                continue
            descriptors = np.array([crop.descriptor for crop in list_crops(samples)])
            appearance_scores = scorer.score_samples(
                batch._replace(embeddings=descriptors),
                self._normal_tracks.described_tracks,
                threshold,
            )
            scores[index] = appearance_scores * (scores.min(axis=0) >= 0)  # a verdict outranks it
        return scores

    def diagnose_normal_tracks(self) -> Diagnostic | None:
        """Return a warning if the appearance cue lacks the normal tracks of a model."""
        if all(reason.cue != APPEARANCE_CUE for reason in self.reasons):
            return None
        keys, _, times = self._normal_tracks.tracks
        if _are_tracks_sufficient(keys[keys < 0], times[keys < 0]):
            return None
        problem = "appearance is compared with this footage itself, which is less accurate"
        if not _are_tracks_sufficient(keys, times):
            problem = (
                f"appearance is not scored until there are {MIN_NORMAL_TRACK_COUNT} normal tracks "
                f"over {_MIN_NORMAL_SECONDS} s"
            )
        advice = "use a model from `fit --embed` on normal footage"
        if (keys < 0).any():
            advice = "fit the model on footage with more objects"
        return Diagnostic(DiagnosticCode.FEW_NORMAL_TRACKS, f"{problem}; {advice}")


def _are_tracks_sufficient(track_keys: np.ndarray, times: np.ndarray) -> bool:
    """Return whether the crops with `track_keys` and `times` can calibrate the appearance cue."""
    return len(np.unique(track_keys)) >= MIN_NORMAL_TRACK_COUNT and bool(
        np.ptp(times) > _MIN_NORMAL_SECONDS or np.ptp(track_keys >> TRACK_KEY_BITS)
    )


def create_detections(
    frames: FrameScores,
    samples: Sequence[TrackSample],
    scores: np.ndarray,
    reasons: tuple[Reason, ...],
) -> Detections:
    """Return a detection for each of `frames` that one of `samples` spans, with its best score.

    `scores` is from `TrackRecognizer.score_samples`, and `reasons` ends with that recognizer's.
    """
    if not samples:
        return Detections.empty()
    bounds = np.array([(sample.start, sample.end) for sample in samples]) + 1e-6
    starts, stops = frames.rows["time"].searchsorted(bounds).T
    counts = stops - starts
    sample_indexes = np.repeat(np.arange(len(samples)), counts)
    row_indexes = np.arange(len(sample_indexes)) + (stops - counts.cumsum())[sample_indexes]
    best_scores = scores.max(axis=0)[sample_indexes]
    order = np.lexsort((-best_scores, row_indexes))
    order = order[best_scores[order] > 0]
    sample_indexes = sample_indexes[order]
    return Detections(
        row_indexes[order] + frames.first_frame,
        np.array([sample.box for sample in samples])[sample_indexes],
        best_scores[order],
        scores.argmax(axis=0)[sample_indexes] + len(reasons) - len(scores),
        np.ones(len(order)),
        reasons,
        object_id=np.array([sample.object_id for sample in samples])[sample_indexes],
    )


def demote_detections(
    frames: FrameScores,
    samples: Sequence[TrackSample],
    scores: np.ndarray,
    threshold: float,
    reasons: tuple[Reason, ...],
) -> FrameScores:
    """Return `frames` with the detections of the `samples` that have negative `scores` lowered.

    They keep their order below half of `threshold`, and get `DEMOTED_REASON`, which must be among
    `reasons`. Detections of no track or of a stationary object never change.
    """
    is_match = scores.min(axis=0) < 0
    tracks = {samples[index].object_id: list[int]() for index in np.flatnonzero(is_match).tolist()}
    if not tracks:
        return frames
    for index, sample in enumerate(samples):
        tracks.get(sample.object_id, []).append(index)
    detections, rows = frames.detections, frames.rows.copy()
    row_indexes = detections.frame_index - frames.first_frame
    times, is_demoted = rows["time"][row_indexes], np.zeros(len(detections), bool)
    for object_id, indexes in tracks.items():
        starts, ends = np.array([(samples[i].start, samples[i].end) for i in indexes]).T
        starts, limits = starts - _DEMOTION_MARGIN_SECONDS, ends + _DEMOTION_MARGIN_SECONDS
        span = slice(*times.searchsorted([starts[0], limits[-1]]))
        nearest = ends.searchsorted(times[span] - 1e-6).clip(max=len(ends) - 1)
        is_covered = is_match[indexes][nearest] & (times[span] > starts[nearest])
        is_demoted[span] |= is_covered & (detections.object_id[span] == object_id)
    is_moving = np.array([reason.cue not in STATIONARY_CUES for reason in reasons])
    is_demoted &= is_moving[detections.reason_index]
    lowered = threshold / 2 * detections.score / (detections.score + threshold)
    detections = replace(
        detections,
        score=np.where(is_demoted, lowered, detections.score),
        reason_index=np.where(is_demoted, reasons.index(DEMOTED_REASON), detections.reason_index),
        reasons=reasons,
    )
    rows["score"][row_indexes[is_demoted]] = 0
    np.maximum.at(rows["score"], row_indexes, detections.score)
    order = np.lexsort((-detections.score, row_indexes))
    return replace(frames, rows=rows, detections=detections[order])


def add_detections(
    frames: FrameScores, detections: Detections, reasons: tuple[Reason, ...]
) -> FrameScores:
    """Return `frames` with `detections` too, whose `reasons` start with those of `frames`."""
    joined = Detections.concatenate([replace(frames.detections, reasons=reasons), detections])
    rows = frames.rows.copy()
    np.maximum.at(rows["score"], detections.frame_index - frames.first_frame, detections.score)
    joined = joined[np.lexsort((-joined.score, joined.frame_index))]
    return replace(frames, rows=rows, detections=joined)
