"""The sequential stage of scoring, which links observations into tracks and scores the objects."""

import math
from dataclasses import replace
from datetime import datetime

import numpy as np

from fastad.core.detections import Detections
from fastad.core.frame_scores import FrameScores
from fastad.core.object_ids import FIRST_STATIC_OBJECT_ID
from fastad.core.observations import (
    POSITION_DTYPE,
    POSITIONS_TABLE,
    TRACK_DTYPE,
    TRACKS_TABLE,
    Observations,
    find_frame_records,
)
from fastad.core.score_rows import ViewState
from fastad.core.trajectories import compute_intersection_areas
from fastad.methods.cues.method import CueMethod
from fastad.methods.objects.cues import OBJECT_CUES
from fastad.methods.objects.foreground import unpack_blobs
from fastad.methods.objects.stationary.stream import StationaryStream
from fastad.methods.objects.track_scorer import ScoredTracks, score_tracks
from fastad.methods.objects.tracks import Tracker, TrackPoints
from fastad.model import Model
from fastad.scoring.presence_scorer import score_presence
from fastad.scoring.quiet_periods import QuietPeriodClassifier
from fastad.utils.runs import detect_run_starts, split_runs

# Apart from the strongest of its frame, a detection is made or given a track only above this score.
_MIN_SCORE = 1.0
_TRACK_SAMPLING_SECONDS = 0.25
_MIN_SOLID_OBJECTNESS, _MIN_SOLID_FILL = 0.4, 0.3  # the fill is the blob's fraction of its box
# A row takes the objects of the last analyzed frame, unless that is older than this, as at a cut.
_MAX_HOLD_SECONDS, _MAX_HOLD_INTERVALS = 0.5, 2.5


class ObjectScorer:
    """Scores the objects of one recording or live camera, whose rows it must receive in order.

    It has no lookahead, and its output does not depend on how the rows are divided into blocks.

    Args:
        model: The fitted model. Unless its method tracks objects, rows pass through unchanged.
        start_time: Wall-clock time of timestamp 0, or None if it is unknown. The attribute of the
            same name may be changed between blocks.
    """

    def __init__(self, model: Model, start_time: datetime | None = None) -> None:
        self._model, self.start_time = model, start_time
        self._tracker = Tracker()
        self._quiet_periods = QuietPeriodClassifier()
        self._stationary_stream = StationaryStream()
        # The time and the objects of the last analyzed frame.
        self._last_time, self._last_objects = -math.inf, Detections.empty()

    @property
    def earliest_pending_start(self) -> float:
        """The earliest time to which a future detection can be backdated, or infinity."""
        return self._stationary_stream.earliest_pending_start

    def set_model(self, model: Model) -> None:
        """Use `model` for the following rows, and keep the tracks."""
        self._model, self._last_objects = model, Detections.empty()

    def mark_discontinuity(self) -> None:
        """End all tracks, because the following rows do not continue the previous ones."""
        self._tracker.end_tracks()
        self._last_time = -math.inf

    def forget_stationary_objects(self) -> None:
        """Discard the stable image and what differs from it, because the analyzed area changes."""
        self._stationary_stream.reset()

    def push(self, frames: FrameScores) -> FrameScores:
        """Return the next `frames` with their objects' scores, detections and tracks."""
        method, first_frame = self._model.method, frames.first_frame
        if not (frames and isinstance(method, CueMethod) and method.tracks_objects):
            return frames
        rows, frames, interval = frames.rows.copy(), frames.renumber(0), self._model.interval
        analyzed_frames, blobs = unpack_blobs(frames.observations)
        row_indexes = analyzed_frames["frame_index"]
        times = rows["time"][row_indexes] + analyzed_frames["time_offset"]
        causes = self._quiet_periods.classify_rows(rows, method.is_hour_quiet, self.start_time)
        points = self._tracker.push(times, blobs, interval)
        parts, tables = [], dict[str, np.ndarray]()
        if points:
            tracks = score_tracks(points, method.object_models, analyzed_frames)
            point_rows = row_indexes[points.frame_index]
            boxes = self._convert_boxes(points.box, rows["frame_size"][point_rows])
            parts.append(self._describe_objects(tracks, boxes))
            parts.append(score_presence(method, analyzed_frames, causes, tracks, boxes))
            tables = _sample_tracks(points, point_rows + np.int64(first_frame), boxes)
        if stationary := self._stationary_stream.push(
            method, interval, frames, first_frame, analyzed_frames, points
        ):
            frame_sizes = rows["frame_size"][row_indexes[stationary.frame_index]]
            boxes = self._convert_boxes(stationary.box.astype(int), frame_sizes)
            parts.append(replace(stationary, box=boxes))
        objects = self._expand_to_rows(Detections.concatenate(parts), row_indexes, times, rows)
        detections = _merge_detections(_assign_objects(frames.detections, objects, rows), objects)
        np.maximum.at(rows["score"], detections.frame_index, detections.score)
        return FrameScores(
            rows, detections.shift_frames(first_frame), first_frame, None, Observations(tables)
        )

    def _convert_boxes(self, boxes: np.ndarray, frame_sizes: np.ndarray) -> np.ndarray:
        """Convert `boxes` from analyzed pixels to those of frames of `frame_sizes`."""
        roi, converted = self._model.roi, np.empty_like(boxes)
        keys = np.ascontiguousarray(frame_sizes).view(np.uint32)[:, 0]
        for run in split_runs(keys):
            width, height = frame_sizes[run.start].tolist()
            converted[run] = roi.to_pixel_boxes(boxes[run], roi.shape, (width, height))
        return converted

    def _describe_objects(self, tracks: ScoredTracks, boxes: np.ndarray) -> Detections:
        """Return a detection for each point, with the reason of its strongest cue."""
        reasons = self._model.method.reasons
        reason_indexes = np.array([reasons.index(cue.reason) for cue in OBJECT_CUES])
        return Detections(
            tracks.points.frame_index,
            boxes,
            tracks.scores.max(axis=0),
            reason_indexes[tracks.scores.argmax(axis=0)],
            tracks.speed_factor.clip(max=1000),
            reasons,
            object_id=tracks.points.object_id,
        )

    def _expand_to_rows(
        self, objects: Detections, row_indexes: np.ndarray, times: np.ndarray, rows: np.ndarray
    ) -> Detections:
        """Give each of `rows` the `objects` of the latest analyzed frame.

        `row_indexes` and `times` are those of the analyzed frames, which `objects` refer to.
        """
        objects = Detections.concatenate([self._last_objects, objects.shift_frames(1)])
        last_index, times = len(times), np.concatenate([[self._last_time], times])
        self._last_time = float(times[last_index])
        if not objects:
            return objects
        self._last_objects = objects.slice_frames(last_index, last_index + 1).shift_frames(
            -last_index
        )
        latest = row_indexes.searchsorted(np.arange(len(rows)), "right")
        max_age = max(_MAX_HOLD_SECONDS, _MAX_HOLD_INTERVALS * self._model.interval)
        is_current = (rows["time"] - times[latest] < max_age) & (
            rows["view_state"] < ViewState.COVERED.value
        )
        return objects.take_frames(np.where(is_current, latest, -1))


def _assign_objects(detections: Detections, objects: Detections, rows: np.ndarray) -> Detections:
    """Return `detections`, each with the ID of the tracked one of `objects` it overlaps most."""
    if not (detections and objects and detections.score.max() > _MIN_SCORE):
        return detections
    objects = objects[objects.object_id < FIRST_STATIC_OBJECT_ID]
    is_known = rows["view_state"][detections.frame_index] == ViewState.KNOWN.value
    candidates = np.flatnonzero((detections.score > _MIN_SCORE) & is_known)
    object_indexes, pair_candidates = find_frame_records(
        objects.frame_index, detections.frame_index[candidates]
    )
    if not len(object_indexes):
        return detections
    detection_indexes = candidates[pair_candidates]
    boxes = detections.box[detection_indexes].astype(float)
    object_boxes = objects.box[object_indexes].astype(float)
    intersection = compute_intersection_areas(boxes, object_boxes)
    total_area = boxes[:, 2:].prod(axis=1) + object_boxes[:, 2:].prod(axis=1)
    iou = intersection / (total_area - intersection)
    order = np.lexsort((-iou, detection_indexes))
    best = order[detect_run_starts(detection_indexes[order])]
    best = best[iou[best] > 0]
    object_ids = detections.object_id.copy()
    object_ids[detection_indexes[best]] = objects.object_id[object_indexes[best]]
    return replace(detections, object_id=object_ids)


def _merge_detections(detections: Detections, objects: Detections) -> Detections:
    """Join `detections` and those of `objects` that matter, strongest first in each frame.

    Of several detections of one object in a frame, only the strongest is kept.
    """
    joined = Detections.concatenate([detections, _drop_weak_objects(objects)])
    if len(joined) < 2:
        return joined
    order = np.lexsort((-joined.score, joined.frame_index))
    order = order[detect_run_starts(joined.frame_index) | (joined.score[order] > _MIN_SCORE)]
    object_ids = joined.object_id[order]
    keys = joined.frame_index[order] << 32 | object_ids.astype(np.uint32)
    by_key, is_selected = keys.argsort(kind="stable"), object_ids < 0
    is_selected[by_key[detect_run_starts(keys[by_key])]] = True
    return joined[order[is_selected]]


def _drop_weak_objects(objects: Detections) -> Detections:
    """Return the `objects` above `_MIN_SCORE`, and each frame's strongest if it is positive."""
    if not objects:
        return objects
    frame_peaks = np.zeros(objects.frame_index[-1] + 1, np.float32)
    np.maximum.at(frame_peaks, objects.frame_index, objects.score)
    min_scores = np.minimum(frame_peaks, _MIN_SCORE)[objects.frame_index]
    return objects[(objects.score >= min_scores) & (objects.score > 0)]


def _sample_tracks(
    points: TrackPoints, point_rows: np.ndarray, boxes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the tracks table and the positions table, each with a few `points` per second."""
    tick, previous_tick = np.floor(
        np.array([points.age, points.age - points.step]) / _TRACK_SAMPLING_SECONDS + 0.01
    )
    is_tick, has_edges = tick > previous_tick, points.objectness > 0
    tick_distance = np.hypot(points.velocity_x, points.velocity_y) * _TRACK_SAMPLING_SECONDS
    is_position = is_tick | ~points.is_continued | (tick_distance > np.sqrt(points.area))
    is_filled = points.area > _MIN_SOLID_FILL * points.width * points.height
    columns = {
        "frame_index": point_rows,
        "object_id": points.object_id,
        "box": boxes,
        "is_steady": points.is_steady & has_edges,
        "is_solid": (points.objectness > _MIN_SOLID_OBJECTNESS) & is_filled,
    }

    def create_table(dtype: np.dtype, is_sampled: np.ndarray) -> np.ndarray:
        table = np.empty(np.count_nonzero(is_sampled), dtype)
        for name in dtype.names or ():
            table[name] = columns[name][is_sampled]
        return table

    return {
        TRACKS_TABLE: create_table(TRACK_DTYPE, is_tick & points.has_moved & has_edges),
        POSITIONS_TABLE: create_table(POSITION_DTYPE, is_position & (points.area > 0)),
    }
