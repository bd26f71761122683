"""Conversion between the blocks of a stream and the stationary scorer's frames and findings."""

import math
from bisect import bisect_left
from collections import deque
from itertools import compress

import numpy as np

from fastad.core.detections import Detections
from fastad.core.frame_scores import FrameScores
from fastad.core.object_ids import FIRST_STATIC_OBJECT_ID
from fastad.core.score_rows import ActivityFlag
from fastad.methods.cues.method import CueMethod
from fastad.methods.objects.model import ObjectModel
from fastad.methods.objects.stationary.frames import split_frames
from fastad.methods.objects.stationary.patches import PATCH_DTYPE, PATCHES_TABLE, PIXELS_PER_CELL
from fastad.methods.objects.stationary.scorer import REASONS, StationaryScorer
from fastad.methods.objects.tracks import TrackPoints

_MAX_BACKDATING_SECONDS = 900
_MAX_STEP_SECONDS, _MAX_STEP_INTERVALS = 3.0, 8  # a step that exceeds both is a gap
_MIN_FROZEN_TRACK_COUNT, _MAX_HALT_SECONDS, _MIN_FREEZE_SECONDS = 2, 0.35, 1.0
_MIN_MOVING_SPEED = 0.25  # in heights per second


def is_gap(step_seconds: float, frame_interval: float) -> bool:
    """Return whether footage is missing between two analyzed frames `step_seconds` apart."""
    return step_seconds > _MAX_STEP_SECONDS and step_seconds > _MAX_STEP_INTERVALS * frame_interval


class _IdAllocator:
    """Numbers static objects. Unlike `itertools.count`, it can be pickled."""

    _last_id = FIRST_STATIC_OBJECT_ID - 1

    def __call__(self) -> int:
        self._last_id += 1
        return self._last_id


class _FreezeGate:
    """Recognizes video that froze while objects moved, which would all seem to have stopped."""

    def __init__(self) -> None:
        self._freeze_time, self._motion_time = math.inf, -math.inf

    def push(self, time: float, is_repeated: bool, moving_count: int) -> bool:
        """Return whether the frame at `time`, in which `moving_count` tracks move, is frozen."""
        if is_repeated:
            if time - self._motion_time < _MAX_HALT_SECONDS:
                self._freeze_time = min(self._freeze_time, time)
        elif moving_count:
            self._freeze_time = math.inf
            if moving_count >= _MIN_FROZEN_TRACK_COUNT:
                self._motion_time = time
        return time - self._freeze_time > _MIN_FREEZE_SECONDS


class StationaryStream:
    """Detects the stationary objects of one recording or camera, a block of rows at a time."""

    def __init__(self) -> None:
        self._scorer: StationaryScorer | None = None
        self._view_index, self._time = -1, -math.inf
        self._allocate_id, self._freeze_gate = _IdAllocator(), _FreezeGate()
        # The time and the frame index of one row per second, from which an event can be dated.
        self._marks = deque[tuple[float, int]](maxlen=_MAX_BACKDATING_SECONDS)

    @property
    def earliest_pending_start(self) -> float:
        """The earliest time to which a future detection can be backdated, or infinity."""
        start_time = self._scorer.earliest_start if self._scorer else math.inf
        return start_time if start_time == math.inf else self._find_mark(start_time)[0]

    def push(
        self,
        method: CueMethod,
        frame_interval: float,
        frames: FrameScores,
        first_frame: int,
        analyzed_frames: np.ndarray,
        points: TrackPoints,
    ) -> Detections:
        """Return the detections of the next block.

        Args:
            method: A method that tracks objects.
            frame_interval: Seconds between analyzed frames.
            frames: The rows, numbered from 0, with their observations.
            first_frame: The index of the first row in the stream.
            analyzed_frames: Their records of `FRAME_DTYPE`.
            points: The track points of `analyzed_frames`.

        Returns:
            Detections that index `analyzed_frames`, with boxes in pixels of the analyzed image.
        """
        object_models, reasons = method.object_models, method.reasons
        row_indexes = analyzed_frames["frame_index"]
        row_times = frames.rows["time"][row_indexes]
        times = row_times + analyzed_frames["time_offset"]
        patches = frames.observations.get(PATCHES_TABLE, np.empty(0, PATCH_DTYPE))
        patch_times = frames.rows["time"][patches["frame_index"]]
        patch_frame_indexes = times.searchsorted(patch_times + patches["time_offset"] - 1e-4)
        moving_counts = _count_moving_tracks(points, len(times), object_models[0])
        is_frozen = map(
            self._freeze_gate.push,
            times.tolist(),
            (frames.rows["activity"][row_indexes] & ActivityFlag.STATIC.value > 0).tolist(),
            moving_counts.tolist(),
            strict=True,
        )
        is_usable = analyzed_frames["is_aligned"] & ~np.fromiter(is_frozen, bool)
        columns = zip(
            times.tolist(),
            row_times.tolist(),
            (row_indexes + np.int64(first_frame)).tolist(),
            analyzed_frames["view_index"].tolist(),
            split_frames(len(times), patches, patch_frame_indexes, points),
            strict=True,
        )
        records = []
        for index, (time, row_time, frame_index, view_index, frame) in compress(
            enumerate(columns), is_usable
        ):
            scorer = self._advance(time, view_index, object_models[view_index], frame_interval)
            if not self._marks or math.floor(row_time) != math.floor(self._marks[-1][0]):
                self._marks.append((row_time, frame_index))
            for kind, box, score, start_time, *ids in scorer.push(time, frame):
                mark_time, mark_index = self._find_mark(start_time)
                ages = row_time - mark_time, frame_index - mark_index
                records.append((index, score, reasons.index(REASONS[kind]), *ids, *ages, *box))
        if not records:
            return Detections.empty()
        table = np.array(records)
        return Detections(
            frame_index=table[:, 0],
            box=table[:, 7:].round().clip(0),
            score=table[:, 1],
            reason_index=table[:, 2],
            speed_ratio=np.ones(len(table)),
            reasons=reasons,
            object_id=table[:, 3],
            owner_id=table[:, 4],
            age_seconds=table[:, 5],
            age_frames=table[:, 6],
        )

    def reset(self) -> None:
        """Treat the next frame as the first of a new view."""
        self._scorer = None

    def _advance(
        self, time: float, view_index: int, model: ObjectModel, frame_interval: float
    ) -> StationaryScorer:
        """Return the scorer for a frame at `time`, which is a new one if the view has changed."""
        step, self._time = time - self._time, time
        if self._scorer is None or view_index != self._view_index or step < 0:
            self._view_index = view_index
            self._marks.clear()
            self._scorer = StationaryScorer(
                model.stationary_statistics,
                model.stable_image_shape,
                frame_interval,
                self._allocate_id,
            )
        elif is_gap(step, frame_interval):
            self._scorer.mark_gap(time)
        self._scorer.statistics = model.stationary_statistics
        return self._scorer

    def _find_mark(self, time: float) -> tuple[float, int]:
        """Return the mark that is nearest to `time`."""
        return self._marks[min(bisect_left(self._marks, (time - 0.5, 0)), len(self._marks) - 1)]


def _count_moving_tracks(points: TrackPoints, frame_count: int, model: ObjectModel) -> np.ndarray:
    """Return how many tracks move in each frame, apart from those that may be leaving the view."""
    if not points:
        return np.zeros(frame_count, int)
    height, width = (PIXELS_PER_CELL * side for side in model.stable_image_shape)
    is_moving = np.hypot(points.velocity_x, points.velocity_y) > _MIN_MOVING_SPEED * points.height
    is_moving &= (
        (points.left > 0) & (points.top > 0) & (points.right < width) & (points.bottom < height)
    )
    return np.bincount(points.frame_index[is_moving], minlength=frame_count)
