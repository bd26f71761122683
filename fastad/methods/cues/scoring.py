"""Fusion of a view's calibrated cues into frame predictions."""

import numpy as np

from fastad.core.detections import Detections
from fastad.core.observations import NO_OBSERVATIONS
from fastad.core.score_rows import ActivityFlag, ViewState
from fastad.methods.base import FramePredictions
from fastad.methods.components import find_other_components
from fastad.methods.cues import presence, quiet_view
from fastad.methods.cues.aggregation import FeatureWindow
from fastad.methods.cues.cell_maps import BOX_FRACTION
from fastad.methods.cues.features import attenuate_large_objects, mask_weather
from fastad.methods.cues.reasons import LIGHT_PRESENCE_REASON, PRESENCE_REASON
from fastad.methods.cues.view import ViewModel
from fastad_ext.grid import find_peak_component_boxes, find_peaks


def score_view(view: ViewModel, window: FeatureWindow) -> FramePredictions:
    """Score each of `window.frames` by the strongest cue of `view`."""
    features, _, frames, frame_interval = window
    view_states = view.compute_view_states(window)
    is_quiet, activity = view.classify_quiet_frames(window)
    has_weather = None
    if view.has_weather or view.rejects_nuisances:
        weather_fraction = presence.compute_weather_fraction(
            features, frames, frame_interval, window.extent, is_expected=view.has_weather
        )
        has_weather = weather_fraction > 0
        activity |= ActivityFlag.WEATHER * has_weather
    blobs, observations = None, NO_OBSERVATIONS
    if view.object_model:
        blobs = view.object_model.foreground_model.extract_blobs(window)
        observations = view.object_model.extract_observations(window, blobs)
    if _is_idle(view, window, is_quiet.any()) and not view_states.any():
        shape = len(view_states), *view.normality_model.map_shape
        return FramePredictions(
            np.zeros(len(view_states), np.float32),
            lambda: np.zeros(shape),
            Detections.empty(),
            view_states,
            activity,
            observations,
        )

    moving_map, presence_map, quiet_map = _compute_presence_maps(view, window, is_quiet)
    activity |= ActivityFlag.OBJECT * presence.detect_occupied(moving_map)
    maps = view.compute_maps(window)
    if has_weather is not None:
        clear_mask = presence.compute_clear_mask(features[frames], presence_map, has_weather)
        mask_weather(view.cues, maps, clear_mask)
        for cue, cue_maps in zip(view.cues, maps, strict=True):
            if cue.weather_gain != 1 and has_weather.any():
                cue_maps[has_weather] *= cue.weather_gain
    if blobs is not None:
        attenuate_large_objects(view.cues, maps, blobs)
    flow, peaks = features["flow"][frames], find_peaks(maps)
    scores = view.calibration.compute_scores(peaks)
    # The other frames have a score of 0 and no box.
    is_active = peaks.any(axis=0) | (view_states != ViewState.KNOWN)
    if quiet_map is not None:
        is_active |= find_peaks(quiet_map) > 1
    frame_scores, detections = np.zeros(len(flow), np.float32), Detections.empty()
    if len(active := np.flatnonzero(is_active)):
        strongest = _build_detections(
            view,
            active,
            scores[:, active],
            maps[scores.argmax(axis=0)[active], active],
            None if quiet_map is None else quiet_map[active],
            flow,
            view_states,
        )
        others = _detect_others(view, strongest, maps, peaks, quiet_map, flow, view_states)
        is_detected = (strongest.score > 0) | strongest.box.any(axis=1)
        frame_scores[active] = strongest.score
        detections = Detections.concatenate([strongest[is_detected], others])

    def compute_anomaly_maps() -> np.ndarray:
        anomaly_maps = (maps * (scores / np.maximum(peaks, 1e-9))[..., None, None]).max(axis=0)
        if quiet_map is not None:
            return np.hypot(anomaly_maps, quiet_view.convert_to_scores(quiet_map))
        return anomaly_maps

    return FramePredictions(
        frame_scores, compute_anomaly_maps, detections, view_states, activity, observations
    )


def _is_idle(view: ViewModel, window: FeatureWindow, is_quiet: np.bool_) -> bool:
    """Return whether all cue maps and presence maps of `window.frames` are certain to be 0."""
    hold_count = presence.get_hold_count(window.frame_interval) if is_quiet else 0
    recent = slice(max(0, window.frames.start - hold_count), window.frames.stop)
    has_motion = window.features["has_motion"][recent].any()
    return not has_motion and all(cue.requires_motion for cue in view.cues)


def _compute_presence_maps(
    view: ViewModel, window: FeatureWindow, is_quiet: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Compute three kinds of presence map for `window.frames`, of which some are `is_quiet`.

    Returns:
        moving_map: The presence of moving objects.
        presence_map: In quiet frames, that of pausing objects too.
        quiet_map: The presence that is an event, or None if no frame is quiet.
    """
    arguments = window.features, window.frames, window.frame_interval, window.extent
    if not is_quiet.any():
        moving_map = presence.compute_presence(*arguments)
        return moving_map, moving_map, None
    moving_map, presence_map = presence.compute_held_presence(*arguments)
    presence_map[~is_quiet] = moving_map[~is_quiet]
    quiet_map = presence_map.copy()
    quiet_map[~is_quiet] = 0
    if view.presence_mask is not None:
        quiet_map[:, view.presence_mask] = 0
    return moving_map, presence_map, quiet_map


def _build_detections(
    view: ViewModel,
    frame_indexes: np.ndarray,
    cue_scores: np.ndarray,
    dominant_maps: np.ndarray,
    presence_map: np.ndarray | None,
    flow: np.ndarray,
    view_states: np.ndarray,
) -> Detections:
    """Return exactly one detection for each of `dominant_maps`.

    Args:
        view: The fitted view.
        frame_indexes: The frame of each detection, shape (count,).
        cue_scores: Calibrated scores, shape (cue_count, count).
        dominant_maps: The map of each highest-scoring cue, shape (count, rows, cols).
        presence_map: Shape (count, rows, cols); over 1 at an object in a quiet frame. None if no
            frame is quiet.
        flow: Shape (frame_count, rows, cols, 3).
        view_states: `ViewState` values, shape (frame_count,).
    """
    score, view_states = cue_scores.max(axis=0), view_states[frame_indexes]
    reasons = view.reason_classifier.reasons
    reason_index, speed_ratio = view.reason_classifier.classify_maps(
        dominant_maps, cue_scores.argmax(axis=0), frame_indexes, flow
    )
    box = find_peak_component_boxes(dominant_maps, BOX_FRACTION)
    if view_states.any():
        is_speed_event = (view_states == ViewState.MOVED) & (score > view.calibration.base_score)
        map_box = 0, 0, *view.normality_model.map_shape[::-1]
        box[(view_states != ViewState.KNOWN) & ~is_speed_event] = map_box
    detections = Detections(frame_indexes, box, score, reason_index, speed_ratio, reasons)
    if presence_map is None:
        return detections
    reason = PRESENCE_REASON if view.is_quiet else LIGHT_PRESENCE_REASON
    return quiet_view.score_presence(detections, score, presence_map, reasons.index(reason))


def _detect_others(
    view: ViewModel,
    strongest: Detections,
    maps: np.ndarray,
    peaks: np.ndarray,
    presence_map: np.ndarray | None,
    flow: np.ndarray,
    view_states: np.ndarray,
) -> Detections:
    """Detect the regions apart from `strongest` in which a cue exceeds its tail threshold.

    In a quiet view, an object's presence suffices. Each region is scored as if it were alone in
    its frame.

    Args:
        view: The fitted view.
        strongest: At most one detection per frame.
        maps: Cue maps, shape (cue_count, frame_count, rows, cols).
        peaks: Their maxima, shape (cue_count, frame_count).
        presence_map: As for `_build_detections`, with one map per frame.
        flow: As for `_build_detections`.
        view_states: As for `_build_detections`.
    """
    is_candidate = strongest.score > view.calibration.base_score
    if presence_map is not None:
        is_candidate |= find_peaks(presence_map)[strongest.frame_index] > 1
    if not len(candidates := strongest.frame_index[is_candidate]):
        return Detections.empty()
    strength = (
        np.zeros((len(candidates), *maps.shape[2:]), np.float32)
        if presence_map is None
        else presence_map[candidates]
    )
    tail_thresholds = np.asarray(view.calibration.tail_threshold, np.float32)
    can_contribute = peaks[:, candidates].max(axis=1) / tail_thresholds > BOX_FRACTION
    # One cue at a time, which avoids large temporary arrays.
    for cue_index in np.flatnonzero(can_contribute):
        cue_strength = maps[cue_index, candidates]
        cue_strength /= tail_thresholds[cue_index]
        np.maximum(strength, cue_strength, out=strength)
    boxes = strongest.box[is_candidate].astype(np.uint8)
    if (components := find_other_components(strength, boxes, BOX_FRACTION, 1)) is None:
        return Detections.empty()
    components = components._replace(map_index=candidates[components.map_index])
    scores = view.calibration.compute_scores(components.compute_peaks(maps))
    return _build_detections(
        view,
        components.map_index,
        scores,
        components.extract_maps(maps, scores.argmax(axis=0)),
        None if presence_map is None else components.extract_maps(presence_map),
        flow,
        view_states,
    )
