"""Detection of frozen video, from the STATIC and JUMP flags of score rows.

A live camera in an empty scene also repeats frames, because encoders skip unchanged blocks. Its
keyframes then bring new sensor noise, which sets JUMP. Video is therefore frozen only when it is
static for longer than the stream's keyframe interval explains.
"""

import math
from typing import NamedTuple

import numpy as np

from fastad.core.frame_scores import FrameScores, ScoredFrame
from fastad.core.score_rows import ActivityFlag
from fastad.utils.runs import split_runs

MIN_FROZEN_SECONDS = 10.0
MAX_FROZEN_SECONDS = 120.0  # longer than any keyframe interval
_MAX_TRANSIENT_SECONDS = 0.6  # of small changes, as when an encoder requantizes a frame
_MAX_KEYFRAME_SECONDS = 2.0  # in which an encoder refines a keyframe
_MIN_OFTEN_STATIC_SECONDS = 6.0
_MAX_BACKDATING_SECONDS = 20.0  # before the static run, for the encoder to settle
_RELEVANT_FLAGS = (ActivityFlag.STATIC | ActivityFlag.JUMP | ActivityFlag.OBJECT).value
_CHANGE_PENALTY = 2  # static seconds that one second of change outweighs


class FrozenInterval(NamedTuple):
    """A period of frozen video.

    Attributes:
        first: Its first frame.
        last: Its last frame.
    """

    first: ScoredFrame
    last: ScoredFrame


class FreezeDetector:
    """Finds freezes in a stream of score rows, independently of the block size.

    Attributes:
        current_freeze: The confirmed freeze that has not ended yet, if any.
    """

    def __init__(self) -> None:
        self.current_freeze: FrozenInterval | None = None
        self._onset: ScoredFrame | None = None  # from which most frames have been static
        self._net_static_seconds = 0.0  # since the onset, less the penalty for changes
        self._max_net_static_seconds = 0.0
        self._run_start: ScoredFrame | None = None  # from which all changes were transient
        self._last_static: ScoredFrame | None = None
        self._has_jumped = False  # since the last static row
        self._keyframe_count = 0  # during the current freeze
        self._stream_start: float | None = None
        self._last_jump_time = 0.0
        self._max_jump_interval: float | None = None  # None until the stream has had a jump
        self._is_often_static = False  # in live footage, as after strong noise reduction

    @property
    def earliest_pending_start(self) -> float:
        """The earliest time at which a freeze that has not been returned can start."""
        first = self.current_freeze.first if self.current_freeze else self._get_first_frame()
        return first.start if first else math.inf

    def push(self, frames: FrameScores) -> list[FrozenInterval]:
        """Add the stream's next `frames`, and return the freezes that end in them."""
        score_rows = frames.rows
        if not len(score_rows):
            return []
        if self._stream_start is None:
            self._stream_start = self._last_jump_time = float(score_rows["time"][0])
        flags = score_rows["activity"] & _RELEVANT_FLAGS
        # Tampering has its own event.
        flags[score_rows["view_state"] > 0] = ActivityFlag.OBJECT.value
        if not (self._onset or (flags == ActivityFlag.STATIC.value).any()):
            self._add_jumps(score_rows["time"][flags & ActivityFlag.JUMP.value > 0])
            return []
        freezes = []
        for run in split_runs(flags):
            first, last = frames.get_frame(run.start), frames.get_frame(run.stop - 1)
            if (run_flags := int(flags[run.start])) == ActivityFlag.STATIC:
                freezes += self._add_static(first, last)
                continue
            if run_flags & ActivityFlag.JUMP:
                self._add_jumps(score_rows["time"][run])
            if self._onset:
                freezes += self._add_change(first, last, run_flags)
        return freezes

    def flush(self) -> list[FrozenInterval]:
        """End the stream, and return the freeze that is still open, if any.

        A stream that was static throughout is frozen, whatever its keyframe interval.
        """
        first, last, stream_start = self._get_first_frame(), self._last_static, self._stream_start
        if first and last and self._run_start and stream_start is not None:
            is_static_from_start = self._run_start.start - stream_start <= _MAX_KEYFRAME_SECONDS
            if is_static_from_start and self._run_seconds >= MIN_FROZEN_SECONDS:
                self.current_freeze = FrozenInterval(first, last)
        self._stream_start = None
        return self._reset()

    @property
    def _timeout_seconds(self) -> float:
        if self._max_jump_interval is None or self._is_often_static:
            return MAX_FROZEN_SECONDS
        return min(max(1.5 * self._max_jump_interval, MIN_FROZEN_SECONDS), MAX_FROZEN_SECONDS)

    @property
    def _run_seconds(self) -> float:
        if not (self._run_start and self._last_static):
            return 0.0
        return self._last_static.end - self._run_start.start

    def _add_jumps(self, timestamps: np.ndarray) -> None:
        """Update the keyframe interval estimate, ignoring freezes and the first keyframe."""
        assert self._stream_start is not None
        timestamps = timestamps[timestamps > self._stream_start + _MAX_KEYFRAME_SECONDS]
        if len(timestamps):
            interval = (
                0.0
                if self.current_freeze
                else np.diff(timestamps, prepend=self._last_jump_time).max()
            )
            self._max_jump_interval = max(self._max_jump_interval or 0.0, float(interval))
            self._last_jump_time = float(timestamps[-1])

    def _add_static(self, first: ScoredFrame, last: ScoredFrame) -> list[FrozenInterval]:
        freezes = []
        if self._has_jumped:
            # The first keyframe of a frozen picture is a jump too, since it is encoded anew.
            self._keyframe_count += 1
            if self.current_freeze and self._keyframe_count > 1:
                self._max_jump_interval = max(self._max_jump_interval or 0.0, self._run_seconds)
                freezes = self._reset()
            self._run_start = None
        self._run_start, self._onset = self._run_start or first, self._onset or first
        self._last_static, self._has_jumped = last, False
        self._net_static_seconds += last.end - first.start
        self._max_net_static_seconds = max(self._max_net_static_seconds, self._net_static_seconds)
        if self.current_freeze:
            self.current_freeze = self.current_freeze._replace(last=last)
        elif self._run_seconds >= self._timeout_seconds and (onset := self._get_first_frame()):
            self.current_freeze, self._keyframe_count = FrozenInterval(onset, last), 0
        return freezes

    def _add_change(
        self, first: ScoredFrame, last: ScoredFrame, flags: int
    ) -> list[FrozenInterval]:
        assert self._last_static
        self._has_jumped |= bool(flags & ActivityFlag.JUMP)
        self._net_static_seconds -= _CHANGE_PENALTY * (last.end - first.start)
        max_seconds = _MAX_KEYFRAME_SECONDS if self._has_jumped else _MAX_TRANSIENT_SECONDS
        has_ended = flags & ActivityFlag.OBJECT or self._net_static_seconds <= 0
        if not has_ended and last.end - self._last_static.end <= max_seconds + 1e-3:
            return []
        if has_ended and not self.current_freeze:
            self._is_often_static |= self._max_net_static_seconds >= _MIN_OFTEN_STATIC_SECONDS
        self._run_start = None
        return self._reset() if has_ended or self.current_freeze else []

    def _get_first_frame(self) -> ScoredFrame | None:
        if not (self._run_start and self._onset):
            return self._onset
        is_near = self._run_start.start - self._onset.start <= _MAX_BACKDATING_SECONDS
        return self._onset if is_near else self._run_start

    def _reset(self) -> list[FrozenInterval]:
        freezes = [self.current_freeze] if self.current_freeze else []
        self.current_freeze = self._run_start = self._onset = self._last_static = None
        self._net_static_seconds, self._max_net_static_seconds, self._has_jumped = 0.0, 0.0, False
        return freezes
