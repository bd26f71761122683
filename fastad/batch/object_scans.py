"""Application of the object scorer to the raw scans of a recording's files."""

import math
from dataclasses import replace
from datetime import datetime

import numpy as np

from fastad.batch.object_blocks import BlockObjectScorer
from fastad.batch.scans import Scan
from fastad.core.frame_scores import FrameScores
from fastad.methods.objects.stationary.change_logger import ChangeLogger
from fastad.model import Model
from fastad.scoring.sequence_scorer import get_context_seconds
from fastad.utils.timecodes import FULL_RANGE, TimeRange

# The rows before a time range that the object scorer receives. A full set of the stable image's
# patches can take 16 s to arrive, so the long-term background is valid for at least the last 10 s.
OBJECT_CONTEXT_SECONDS = 30.0


def get_range_context_seconds(model: Model, time_range: TimeRange) -> tuple[float, float]:
    """Return the seconds to read before and after `time_range` to score it with `model`."""
    lookback_seconds, lookahead_seconds = get_context_seconds(model)
    if model.method.tracks_objects and time_range != FULL_RANGE:
        lookback_seconds += OBJECT_CONTEXT_SECONDS
    return lookback_seconds, lookahead_seconds


class ScanObjectScorer(BlockObjectScorer):
    """Scores the objects in the scans of one recording's files, which it must receive in order.

    With `logs_changes`, it also gives each scan its `change_log`.
    """

    def __init__(
        self, model: Model, start_time: datetime | None = None, *, logs_changes: bool = False
    ) -> None:
        super().__init__(model, start_time)
        self._last_time = -math.inf
        self._change_logger = ChangeLogger(model.roi, model.interval) if logs_changes else None

    def score_scan(self, scan: Scan, offset_seconds: float = 0.0) -> Scan:
        """Return `scan`, of the file that starts at `offset_seconds`, with its objects scored."""
        if scan.has_scored_objects or not scan.model.method.tracks_objects:
            return scan
        context_frames = scan.context_frames or FrameScores()
        # The context can overlap the previous file's range, which is already scored.
        start = context_frames.rows["time"].searchsorted(self._last_time - offset_seconds + 1e-5)
        if context_frames := context_frames[start:]:
            self.score_frames(context_frames, offset_seconds)
        frames = self.score_frames(scan.frames, offset_seconds)
        if frames:
            self._last_time = float(frames.rows["time"][-1]) + offset_seconds
        if context_frames:
            frames = _limit_ages(frames)
        change_log = None
        if self._change_logger:
            self._change_logger.push(context_frames, offset_seconds)
            self._change_logger.push(scan.frames, offset_seconds)
            change_log = self._change_logger.pop_log(offset_seconds)
        return scan._replace(
            frames=frames,
            context_frames=None,
            has_scored_objects=True,
            change_log=change_log,
            pending_start=self.scorer.earliest_pending_start,
        )


def _limit_ages(frames: FrameScores) -> FrameScores:
    """Return `frames`, which are numbered from 0, with no detection dated before the first."""
    detections, times = frames.detections, frames.rows["time"]
    elapsed_seconds: np.ndarray = times[detections.frame_index] - times[0]
    limited = replace(
        detections,
        age_frames=np.minimum(detections.age_frames, detections.frame_index),
        age_seconds=np.minimum(detections.age_seconds, elapsed_seconds),
    )
    return replace(frames, detections=limited)
