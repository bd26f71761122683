"""The part of the frame that a verdict labels, over time."""

import numpy as np

from fastad.core.frame_scores import FrameScores
from fastad.core.trajectories import compute_intersection_areas, interpolate_trajectory
from fastad.labels.verdicts import Verdict
from fastad.utils.runs import split_runs
from fastad.utils.timecodes import TimeRange

_PADDING_FRACTION = 0.3  # of a box's size on each side, for the error of interpolation
_SAMPLE_INTERVAL_SECONDS = 0.1


def interpolate_region(verdict: Verdict, times: np.ndarray) -> np.ndarray:
    """Return the padded (x, y, width, height) of the region of `verdict` at each of `times`."""
    boxes = interpolate_trajectory(np.array(verdict.region), times)[:, 1:]
    padding = _PADDING_FRACTION * boxes[:, 2:]
    return boxes + np.hstack([-padding, 2 * padding])


def detect_inside_region(verdict: Verdict, frames: FrameScores) -> np.ndarray:
    """Return whether each detection of `frames` is in the region of `verdict`, if it has one."""
    detections = frames.detections
    if not verdict.region:
        return np.ones(len(detections), bool)
    row_indexes, boxes = detections.frame_index - frames.first_frame, detections.box.astype(float)
    region_boxes = interpolate_region(verdict, frames.rows["time"][row_indexes])
    min_areas = np.minimum(boxes[:, 2:].prod(axis=1), region_boxes[:, 2:].prod(axis=1))
    return 2 * compute_intersection_areas(boxes, region_boxes) > min_areas


def compute_region_scores(verdict: Verdict, frames: FrameScores) -> np.ndarray:
    """Return the score of each of `frames`, counting only detections in the region of `verdict`."""
    if not verdict.region:
        return frames.rows["score"]
    inside, scores = frames.detections[detect_inside_region(verdict, frames)], np.zeros(len(frames))
    np.maximum.at(scores, inside.frame_index - frames.first_frame, inside.score)
    return scores


def find_conflicting_ranges(normal: Verdict, incident: Verdict) -> list[TimeRange]:
    """Return the parts of `incident` in which it shares pixels with `normal`."""
    if not (normal.region and incident.region):
        return [incident.time_range]
    start = max(normal.time_range.start, incident.time_range.start)
    end = min(normal.time_range.end, incident.time_range.end)
    if not len(times := np.arange(start, end, _SAMPLE_INTERVAL_SECONDS)):
        return []
    boxes = interpolate_region(normal, times), interpolate_region(incident, times)
    is_shared = compute_intersection_areas(*boxes) > 0
    return [
        TimeRange(float(times[run.start]), float(times[run.stop - 1]) + _SAMPLE_INTERVAL_SECONDS)
        for run in split_runs(is_shared)
        if is_shared[run.start]
    ]
