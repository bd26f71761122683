"""The update of a view's object cues from a clip that a user labeled normal."""

from dataclasses import replace

import numpy as np

from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.suppression import extend_score_offset
from fastad.methods.objects.cues import compute_group_peaks
from fastad.methods.objects.foreground import pack_blobs, unpack_blobs
from fastad.methods.objects.model import ObjectModel
from fastad.methods.objects.track_scorer import ScoredTracks, score_tracks
from fastad.methods.objects.tracks import Tracker
from fastad_ext import CELL_SIZE


def track_clip(model: ObjectModel, window: FeatureWindow) -> ScoredTracks:
    """Return the tracks in all of `window.features`, as the object scorer finds them."""
    features, frame_interval = window.features, window.frame_interval
    blobs = model.foreground_model.extract_blobs(window._replace(frames=slice(0, len(features))))
    frames, blobs = unpack_blobs(pack_blobs(blobs, features))
    points = Tracker().push(np.arange(len(frames)) * frame_interval, blobs, frame_interval)
    return score_tracks(points, [model], frames)


def suppress_objects(
    model: ObjectModel,
    tracks: ScoredTracks,
    labeled: slice,
    region_mask: np.ndarray,
    max_score: float,
    *,
    dilate: bool,
) -> ObjectModel:
    """Offset each cue at the ground positions where a labeled object exceeds `max_score`.

    Args:
        model: The view's object model.
        tracks: From `track_clip`.
        labeled: The clip's labeled frames.
        region_mask: The labeled cells of those frames; bool, shape (frame_count, rows, cols).
        max_score: As in `Method.suppress_false_positive`.
        dilate: Likewise.
    """
    points, sample, (_, rows, cols) = tracks.points, tracks.sample, region_mask.shape
    indexes = np.arange(*points.frame_index.searchsorted([labeled.start, labeled.stop]))
    center_rows = points.center_y[indexes].astype(int) // CELL_SIZE
    frame_indexes = points.frame_index[indexes] - labeled.start
    indexes = indexes[region_mask[frame_indexes, center_rows, sample.col[indexes]]]
    cell_indexes = sample.row[indexes] * cols + sample.col[indexes]
    peaks = compute_group_peaks(tracks.values[:, indexes], cell_indexes, rows * cols)
    max_peaks = model.calibration.invert_score(max_score)
    offset = extend_score_offset(
        model.value_offset, peaks.reshape(-1, rows, cols), max_peaks, dilate=dilate
    )
    return replace(model, value_offset=offset) if offset.any() else model
