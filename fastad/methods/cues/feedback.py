"""The update of a view from a clip that a user labeled normal."""

from dataclasses import replace

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.methods.base import FeedbackClip
from fastad.methods.cues import quiet_view, suppression
from fastad.methods.cues.aggregation import FeatureWindow, get_cue_window
from fastad.methods.cues.motion import MotionVectors, extract_motion_vectors
from fastad.methods.cues.view import ViewModel
from fastad.methods.objects.feedback import suppress_objects, track_clip
from fastad.methods.objects.presence import compute_traveled_mask
from fastad.preprocessing.roi import get_pyramid_level
from fastad_ext.grid import sum_3x3_blocks


def suppress_clip(
    view: ViewModel, clip: FeedbackClip, max_score: float, *, dilate: bool
) -> ViewModel:
    """Suppress the rare motion vectors of `clip`, then offset the remaining excess per cell.

    The vectors come first so that other motion in the same cells is still detected. A clip of a
    moved or different view becomes an additional background instead. `max_score` and `dilate` are
    as in `Method.suppress_false_positive`.
    """
    radius = get_cue_window(clip.frame_interval).radius
    labeled = clip.get_inner_slice(radius)
    if labeled.start >= labeled.stop:
        return view
    window = _extract_window(view, clip, radius)
    maps, view_states = view.compute_maps(window), view.compute_view_states(window)
    is_new_view = (view_states == ViewState.MOVED) | (view_states == ViewState.DIFFERENT)
    if is_new_view.any():
        thumbnails = get_pyramid_level(clip.pyramids[radius:][labeled][is_new_view], 1)
        return view.with_background_model(view.background_model.with_background(thumbnails))

    region_mask = clip.compute_region_mask(view.normality_model.map_shape)[radius:][labeled]
    maps[:, view_states >= ViewState.COVERED] = 0
    maps *= region_mask
    max_peaks, normality_model = view.calibration.invert_score(max_score), view.normality_model
    vectors = _select_rare_vectors(
        view, window.features["flow"][labeled], maps > max_peaks[:, None, None, None]
    )
    suppression_mask = suppression.extend_suppression_mask(
        normality_model.suppression_mask, vectors, normality_model.map_shape, dilate=dilate
    )
    view = replace(
        view, normality_model=replace(normality_model, suppression_mask=suppression_mask)
    )

    maps = view.compute_maps(_extract_window(view, clip, radius))
    peaks = (maps * region_mask)[:, view_states == ViewState.KNOWN].max(axis=1, initial=0)
    score_offset = suppression.extend_score_offset(
        view.score_offset, peaks, max_peaks, dilate=dilate
    )
    tracks = None
    if view.object_model:
        tracks = track_clip(view.object_model, window)
        object_model = suppress_objects(
            view.object_model, tracks, labeled, region_mask, max_score, dilate=dilate
        )
        view = replace(view, object_model=object_model)
    presence_mask = view.presence_mask
    is_quiet_hour = view.hourly_occupancy.is_quiet[list(clip.hours)].any()
    if is_quiet_hour or view.classify_quiet_frames(window)[0].any():
        trajectory_mask = quiet_view.compute_trajectory_mask(
            window.features, labeled, clip.frame_interval
        )
        if tracks:
            trajectory_mask |= compute_traveled_mask(
                tracks.points, labeled, normality_model.map_shape
            )
        presence_mask = suppression.extend_presence_mask(
            presence_mask, trajectory_mask & region_mask.any(axis=0), dilate=dilate
        )
    return replace(view, score_offset=score_offset, presence_mask=presence_mask)


def _extract_window(view: ViewModel, clip: FeedbackClip, radius: int) -> FeatureWindow:
    """Return the features of all of `clip`, with its labeled frames as the range to aggregate."""
    frame_count = len(clip.pyramids) - 2 * radius
    features = np.zeros(frame_count, view.feature_dtype)
    view.extract_features(
        clip.pyramids, clip.frame_interval, np.full(frame_count, clip.source_interval), features
    )
    return FeatureWindow(
        features, np.ones(frame_count, bool), clip.get_inner_slice(radius), clip.frame_interval
    )


def _select_rare_vectors(
    view: ViewModel, flow: np.ndarray, exceeds_limit: np.ndarray
) -> MotionVectors:
    """Return the rare vectors of `flow` at or next to a cell where a cue exceeds its limit.

    `exceeds_limit` is bool, shape (cue_count, frame_count, rows, cols).
    """
    exceeds_limit = exceeds_limit[[cue.is_suppressed_by_velocity for cue in view.cues]]
    is_near_exceedance = sum_3x3_blocks(exceeds_limit.sum(axis=0, dtype=np.float32)) > 0
    vectors = extract_motion_vectors(flow)
    is_selected = view.normality_model.velocity_model.score_motion(vectors)[1] > 0
    is_selected &= is_near_exceedance.reshape(len(flow), -1)[
        vectors.frame_index, vectors.cell_index
    ]
    return MotionVectors(*(column[is_selected] for column in vectors))
