"""Division of tracks into samples, and the choice of when a track needs a new crop."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastad.core.frame_scores import FrameScores
from fastad.core.object_ids import FIRST_STATIC_OBJECT_ID
from fastad.core.observations import MIN_SOLID_FRACTION, POSITIONS_TABLE, TRACKS_TABLE
from fastad.core.score_rows import ViewState
from fastad.recognition.crops import Crop
from fastad.recognition.motion import HISTORY_SECONDS, TrackState, compute_motion_features

SAMPLE_SECONDS = 0.5
# Positions are about 0.25 s apart. The last digit keeps rounding errors from deciding at 10 fps.
_TIME_TOLERANCE_SECONDS = 0.1001
_MAX_GAP_SECONDS = 2.5  # without a position; a sample does not span more
_EXPIRY_SECONDS = 12.0  # exceeds any gap within a track
_MIN_UNUSUAL_SCORE, _MIN_LARGE_OBJECT_SCORE = 2.0, 1.0
# The posture of an object is visible if its longer side is this fraction of the frame's height.
_MIN_LARGE_SIDE = 0.3
# Seconds from a track's first crop to its second, if it is small and if it is large.
_CROP_INTERVAL_SECONDS = {False: 4.0, True: 1.0}
_INTERVAL_GROWTH, _MAX_CROP_INTERVAL_SECONDS = 1.5, 60.0
_MIN_SHAPE_CHANGE, _MIN_SCORE_RISE = 0.45, 1.0  # the former is a log ratio of widths or heights
# A blob shrinks when its object stops. Below this fraction of its area, the former box is kept.
_MAX_FRAGMENT_AREA, _MAX_FRAGMENT_SECONDS = 0.5, 3.0
# A track without a position for this long gets a final crop, which shows how it came to rest.
_FINAL_CROP_DELAY_SECONDS = 0.38


class TrackSample(NamedTuple):
    """About `SAMPLE_SECONDS` of one track.

    Attributes:
        object_id: The track's number.
        start: Timestamp in seconds of the frame before its first.
        end: Timestamp of its last frame.
        box: The object's (x, y, width, height) at `end`, in display pixels.
        motion: The `MOTION_FEATURE_NAMES`, float32.
        crop: The track's latest crop, which is new if its time is `end`.
    """

    object_id: int
    start: float
    end: float
    box: Sequence[int]
    motion: np.ndarray
    crop: Crop


@dataclass
class _SampledTrack:
    history: deque[TrackState] = field(default_factory=deque)
    last_time: float = -math.inf
    last_box: Sequence[int] = ()  # in pixels
    extent: TrackState | None = None  # the latest box that is not a fragment
    cue_scores: dict[str, float] = field(default_factory=dict)  # since the last sample
    frame_scores: list[float] = field(default_factory=list)  # likewise
    blob_count: int = 0
    solid_count: int = 0
    has_moved: bool = False
    is_steady: bool = False
    crop: Crop | None = None
    crop_state: TrackState | None = None
    crop_count: int = 0
    has_final_crop: bool = False
    needs_crop: bool = False  # regardless of its schedule


class TrackSampler:
    """Samples the tracks of one recording or live camera.

    It has no lookahead, and its output does not depend on how the frames are divided into blocks.
    """

    def __init__(self) -> None:
        self._tracks: dict[int, _SampledTrack] = {}
        self._final_crop_times: dict[int, float] = {}  # by object ID, in increasing order

    def push(self, frames: FrameScores) -> list[TrackSample]:
        """Add the next `frames` from an `ObjectScorer`, and return the samples that end in them."""
        samples, rows = [], frames.rows
        positions = _group_positions(frames)
        detections = frames.detections[frames.detections.object_id >= 0]
        scores = dict[int, list[tuple[int, str, float]]]()
        for frame_index, object_id, cue, score in zip(
            detections.frame_index.tolist(),
            detections.object_id.tolist(),
            detections.cue,
            detections.score.tolist(),
            strict=True,
        ):
            scores.setdefault(frame_index, []).append((object_id, cue, score))
        for frame_index in sorted(positions.keys() | scores.keys()):
            row_index = frame_index - frames.first_frame
            samples += self._take_final_samples(rows[:row_index])
            for object_id, cue, score in scores.get(frame_index, ()):
                if track := self._tracks.get(object_id):
                    track.cue_scores[cue] = max(score, track.cue_scores.get(cue, 0.0))
            if _is_view_visible(row := rows[row_index]):
                for object_id, position in positions.get(frame_index, {}).items():
                    if sample := self._add_position(object_id, position, row):
                        samples.append(sample)
        samples += self._take_final_samples(rows)
        if frames:
            min_time = rows["time"][-1] - _EXPIRY_SECONDS
            self._tracks = {
                object_id: track
                for object_id, track in self._tracks.items()
                if track.last_time > min_time
            }
        return samples

    def flush(self, frames: FrameScores) -> list[TrackSample]:
        """Return the final samples that are about to be due, since `frames` have ended a file."""
        return self._take_final_samples(frames.rows[-1:], _TIME_TOLERANCE_SECONDS)

    def discard_crop(self, crop: Crop) -> None:
        """Take a new crop at the track's next sample, because `crop` gets no embedding."""
        if (track := self._tracks.get(crop.object_id)) and track.crop is crop:
            track.needs_crop = True

    def _add_position(
        self, object_id: int, position: _Position, row: np.void
    ) -> TrackSample | None:
        time, box = float(row["time"]), _normalize_box(position.box, row)
        track = self._tracks.get(object_id)
        if not track or track.last_time <= time - _EXPIRY_SECONDS:
            track = self._tracks[object_id] = _SampledTrack()
        if time - track.last_time > _MAX_GAP_SECONDS:
            track.history = deque([TrackState(time, box, 0.0)])
        if not (track.extent and _is_fragment(box, track.extent, time, position.has_blob)):
            track.extent = TrackState(time, box, 0.0)
        track.last_time, track.last_box = time, position.box
        track.frame_scores.append(float(row["score"]))
        track.blob_count += position.has_blob
        track.solid_count += position.is_solid
        track.has_moved |= position.has_moved
        track.is_steady |= position.is_steady
        self._final_crop_times.pop(object_id, None)
        self._final_crop_times[object_id] = time + _FINAL_CROP_DELAY_SECONDS
        if time - track.history[-1].time < SAMPLE_SECONDS - _TIME_TOLERANCE_SECONDS:
            return None
        state = TrackState(time, track.extent.box, max(track.cue_scores.values(), default=0.0))
        if track.needs_crop or _is_crop_due(track, state):
            _set_crop(object_id, track, state, row)
            track.has_final_crop = False
        return _end_sample(object_id, track, row, not position.has_blob)

    def _take_final_samples(self, rows: np.ndarray, lead_seconds: float = 0.0) -> list[TrackSample]:
        """Return a sample for each track whose final crop is due `lead_seconds` after a row."""
        samples = []
        while self._final_crop_times and len(rows):
            object_id, due_time = next(iter(self._final_crop_times.items()))
            if (due_time := due_time - lead_seconds) > rows["time"][-1]:
                break
            del self._final_crop_times[object_id]
            row_index = bisect_left(rows["time"], due_time)
            track, row = self._tracks[object_id], rows[row_index]
            if track.extent and _is_final_crop_due(track, track.extent.box, row):
                score = max(track.history[-1].score, *track.cue_scores.values(), 0.0)
                state = TrackState(float(row["time"]), track.extent.box, score)
                _set_crop(object_id, track, state, row)
                track.has_final_crop = True
                track.frame_scores.append(float(row["score"]))
                if sample := _end_sample(object_id, track, row, is_stopped=True):
                    samples.append(sample)
        return samples


def _is_view_visible(row: np.void) -> bool:
    return bool(row["view_state"] < ViewState.COVERED.value and row["frame_size"].all())


def _normalize_box(box: Sequence[int], row: np.void) -> list[float]:
    """Return the pixel `box` in units of the height of the frame of `row`."""
    (x, y, width, height), frame_height = box, int(row["frame_size"][1])
    return [value / frame_height for value in (x, y, max(1, width), max(1, height))]


def _set_crop(object_id: int, track: _SampledTrack, state: TrackState, row: np.void) -> None:
    box = [value * int(row["frame_size"][1]) for value in state.box]
    track.crop, track.crop_state = Crop(object_id, state.time, box, state.score), state
    track.needs_crop = False


def _end_sample(
    object_id: int, track: _SampledTrack, row: np.void, is_stopped: bool
) -> TrackSample | None:
    """End the current sample of `track` at `row`, and return it if the track has a crop."""
    start, time = track.history[-1].time, float(row["time"])
    cue_scores, frame_scores = track.cue_scores, track.frame_scores
    track.cue_scores, track.frame_scores = {}, []
    while len(track.history) > 1 and track.history[0].time < time - HISTORY_SECONDS:
        track.history.popleft()
    score = max(cue_scores.values(), default=0.0)
    track.history.append(TrackState(time, _normalize_box(track.last_box, row), score))
    if not track.crop:
        return None
    frame_score = sum(frame_scores) / len(frame_scores)
    motion = compute_motion_features(track.history, cue_scores, frame_score, is_stopped)
    return TrackSample(object_id, start, time, track.last_box, motion, track.crop)


class _Position(NamedTuple):
    box: Sequence[int]
    has_blob: bool = False
    is_steady: bool = False
    is_solid: bool = False
    has_moved: bool = False


def _group_positions(frames: FrameScores) -> dict[int, dict[int, _Position]]:
    """Return the position of each track and each left or removed object, by frame index."""
    positions = dict[int, dict[int, _Position]]()
    if (records := frames.observations.get(POSITIONS_TABLE)) is not None:
        names = "frame_index", "object_id", "box", "is_steady", "is_solid"
        for frame_index, object_id, box, is_steady, is_solid in zip(
            *(records[name].tolist() for name in names), strict=True
        ):
            position = _Position(box, True, is_steady, is_solid)
            positions.setdefault(frame_index, {})[object_id] = position
    if (records := frames.observations.get(TRACKS_TABLE)) is not None:
        for frame_index, object_id, box in zip(
            *(records[name].tolist() for name in ("frame_index", "object_id", "box")), strict=True
        ):
            frame_positions = positions.setdefault(frame_index, {})
            position = frame_positions.get(object_id) or _Position(box)
            frame_positions[object_id] = position._replace(has_moved=True)
    static = frames.detections[frames.detections.object_id >= FIRST_STATIC_OBJECT_ID]
    for frame_index, object_id, box in zip(
        static.frame_index.tolist(), static.object_id.tolist(), static.box.tolist(), strict=True
    ):
        positions.setdefault(frame_index, {})[object_id] = _Position(box)
    return positions


def _is_crop_due(track: _SampledTrack, state: TrackState) -> bool:
    """Return whether `track` needs a crop at `state`, and advance its schedule if so.

    Crops get sparser while the object keeps its shape and its score.
    """
    is_large = _is_large(state.box)
    if not (last := track.crop_state):
        is_solid = track.solid_count > MIN_SOLID_FRACTION * track.blob_count
        # Foliage and rain never travel steadily, and their blobs are sparse or have soft edges.
        is_object = track.is_steady or (is_solid and (track.has_moved or is_large))
        is_active = track.has_moved or state.score > _MIN_LARGE_OBJECT_SCORE
        return is_object or (is_large and is_active) or state.score > _MIN_UNUSUAL_SCORE
    elapsed = state.time - last.time + _TIME_TOLERANCE_SECONDS
    base_interval = _CROP_INTERVAL_SECONDS[is_large]
    shape_change = max(abs(math.log(state.box[axis] / last.box[axis])) for axis in (2, 3))
    has_risen = state.score > max(last.score + _MIN_SCORE_RISE, _MIN_UNUSUAL_SCORE)
    if (has_risen and elapsed > 1) or (
        shape_change > _MIN_SHAPE_CHANGE and elapsed > base_interval
    ):
        track.crop_count = 0
        return True
    interval = min(base_interval * _INTERVAL_GROWTH**track.crop_count, _MAX_CROP_INTERVAL_SECONDS)
    track.crop_count += elapsed > interval and interval < _MAX_CROP_INTERVAL_SECONDS
    return elapsed > interval


def _is_final_crop_due(track: _SampledTrack, box: Sequence[float], row: np.void) -> bool:
    """Return whether `track`, which was last seen in `box`, may look different from its crop."""
    if track.has_final_crop or not (track.crop_state and _is_view_visible(row)):
        return False
    (left, _, last_width, _), frame_width = track.last_box, int(row["frame_size"][0])
    has_exited = min(left, frame_width - left - last_width) < 0.01 * frame_width
    (_, _, width, height), (_, _, old_width, old_height) = box, track.crop_state.box
    aspect_change = abs(math.log(width / height * old_height / old_width))
    was_large = any(_is_large(state.box) for state in track.history)
    may_differ = was_large or (track.is_steady and aspect_change > _MIN_SHAPE_CHANGE)
    return may_differ and not has_exited and row["time"] - track.last_time <= _MAX_GAP_SECONDS


def _is_large(box: Sequence[float]) -> bool:
    return max(box[2:]) > _MIN_LARGE_SIDE


def _is_fragment(box: Sequence[float], extent: TrackState, time: float, has_blob: bool) -> bool:
    """Return whether `box`, at `time`, is only a part of the object in the earlier `extent`."""
    (x, y, width, height), (old_x, old_y, old_width, old_height) = box, extent.box
    return (
        width * height < _MAX_FRAGMENT_AREA * old_width * old_height
        and old_x < x + width / 2 < old_x + old_width
        and old_y < y + height / 2 < old_y + old_height
        and (time - extent.time < _MAX_FRAGMENT_SECONDS or not has_blob)
    )
