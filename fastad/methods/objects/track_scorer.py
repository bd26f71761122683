"""Scoring of track points by their cues."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastad.methods.objects.cues import OBJECT_CUES, measure_cues
from fastad.methods.objects.model import ObjectModel
from fastad.methods.objects.perspective import GroundComparison, GroundSample
from fastad.methods.objects.tracks import TrackPoints


class ScoredTracks(NamedTuple):
    """Track points with their cues. Each array has the points as its last axis.

    Attributes:
        points: The points.
        sample: Their ground contact points and magnitudes.
        is_aligned: Whether the point's frame is aligned with the view of the model.
        values: The uncalibrated value of each of `OBJECT_CUES`.
        scores: Their calibrated scores.
        speed_factor: The speed relative to the median at that position.
    """

    points: TrackPoints
    sample: GroundSample
    is_aligned: np.ndarray
    values: np.ndarray
    scores: np.ndarray
    speed_factor: np.ndarray


def score_tracks(
    points: TrackPoints, object_models: Sequence[ObjectModel], frames: np.ndarray
) -> ScoredTracks:
    """Score each of `points` with the model of its view. This advances their filters.

    Args:
        points: The track points of `frames`.
        object_models: The model of each view.
        frames: The first result of `unpack_blobs`.
    """
    sample, is_aligned = GroundSample.measure(points), frames["is_aligned"][points.frame_index]
    view_indexes = frames["view_index"][points.frame_index]
    selections: list[tuple[ObjectModel, slice | np.ndarray, GroundSample]] = (
        [(object_models[0], slice(None), sample)]
        if len(object_models) == 1
        else [
            (model, selector, sample.select(selector))
            for view_index, model in enumerate(object_models)
            if (selector := view_indexes == view_index).any()
        ]
    )
    comparison = np.zeros((len(GroundComparison._fields), len(points)), np.float32)
    for model, selector, view_sample in selections:
        comparison[:, selector] = model.perspective.compare(view_sample)
    values = measure_cues(points, comparison * is_aligned)
    scores = np.zeros((len(OBJECT_CUES), len(points)), np.float32)
    for model, selector, view_sample in selections:
        values[:, selector] = model.subtract_offset(values[:, selector], view_sample)
        scores[:, selector] = model.calibration.compute_scores(values[:, selector])
    if len(object_models) > 1 and not is_aligned.all():
        # No view fits an unknown one better than another.
        scores[:, ~is_aligned] = np.median(
            [model.calibration.compute_scores(values[:, ~is_aligned]) for model in object_models],
            axis=0,
        )
    speed_factor = points.average("speed_factor", GroundComparison(*comparison).speed_factor, 0.3)
    return ScoredTracks(points, sample, is_aligned, values, scores, speed_factor)
