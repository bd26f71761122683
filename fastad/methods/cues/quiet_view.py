"""Scoring in a quiet (low-occupancy) view, where every moving object is an event."""

from dataclasses import replace

import numpy as np

from fastad.core.detections import Detections
from fastad.defaults import DEFAULT_FALSE_ALARMS_PER_HOUR
from fastad.methods.cues import presence
from fastad.methods.cues.aggregation import get_cue_window
from fastad.methods.cues.calibration import compute_threshold
from fastad.methods.cues.cell_maps import BOX_FRACTION
from fastad_ext.grid import find_peak_component_boxes, find_peaks

# A view that is empty four fifths of the time must be quiet, so this leaves a margin.
MAX_QUIET_OCCUPANCY = 0.24
MIN_EVIDENCE_SECONDS = 40.0  # of footage, to call a light or an hour quiet
PRESENCE_SCORE = 4.0  # of an object for which no cue is anomalous
_MIN_TRAJECTORY_PRESENCE = 0.25  # of a cell, for feedback to suppress it


def score_presence(
    detections: Detections, cue_scores: np.ndarray, presence_map: np.ndarray, reason_index: int
) -> Detections:
    """Raise the score of detections with an object to at least `PRESENCE_SCORE`.

    The scores add in quadrature, which preserves the ranking by the cues.

    Args:
        detections: The detections from the cues.
        cue_scores: Their scores in full precision, shape (count,).
        presence_map: float32, shape (count, rows, cols); over 1 at an object.
        reason_index: The reason for objects for which no cue exceeds the default threshold.
    """
    presence_score = _compute_presence_scores(find_peaks(presence_map))
    is_present = presence_score > 0
    is_presence_only = is_present & (cue_scores <= compute_threshold(DEFAULT_FALSE_ALARMS_PER_HOUR))
    boxes = detections.box.copy()
    boxes[is_presence_only] = find_peak_component_boxes(
        presence_map[is_presence_only], BOX_FRACTION
    )
    return replace(
        detections,
        score=np.hypot(cue_scores, presence_score),
        box=boxes,
        reason_index=np.where(is_presence_only, reason_index, detections.reason_index),
    )


def convert_to_scores(presence_map: np.ndarray) -> np.ndarray:
    """Scale each map of `presence_map`, shape (count, rows, cols), to peak at its score."""
    peaks = presence_map.max(axis=(1, 2), keepdims=True)
    return presence_map * (_compute_presence_scores(peaks) / peaks.clip(1))


def _compute_presence_scores(peaks: np.ndarray) -> np.ndarray:
    # The small term puts the event's peak at the frame in which the object is clearest.
    return (peaks > 1) * (PRESENCE_SCORE + 0.01 * peaks)


def compute_trajectory_mask(
    features: np.ndarray, frames: slice, frame_interval: float
) -> np.ndarray:
    """Return bool (rows, cols): the cells that objects cross during `frames`.

    `features` and `frame_interval` are as in `presence.compute_presence`.
    """
    # The object appeared before its trajectory was long enough to be detected.
    start = max(0, frames.start - round(presence.TRAJECTORY_SECONDS / frame_interval))
    extended, window = slice(start, frames.stop), get_cue_window(frame_interval)
    _, presence_map = presence.compute_held_presence(features, extended, frame_interval, window)
    return presence_map.max(axis=0) > _MIN_TRAJECTORY_PRESENCE
