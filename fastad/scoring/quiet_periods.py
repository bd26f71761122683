"""Causal decision of when a view is quiet, so that any moving object is an event, and why."""

import math
from datetime import datetime
from enum import IntEnum

import numpy as np

from fastad.core.score_rows import ActivityFlag
from fastad.core.wall_clock_hours import compute_hours_of_day
from fastad.methods.cues import reasons
from fastad.methods.cues.quiet_view import MIN_EVIDENCE_SECONDS

_MAX_VISIT_SECONDS = 30.0  # for which an unseen light stays quiet once it is occupied
_MAX_ROW_SECONDS = 5.0  # a longer step between rows is a gap, and no evidence


class QuietCause(IntEnum):
    """Why a view is quiet. A higher value takes precedence."""

    NONE = 0
    UNSEEN_LIGHT = 1
    HOUR = 2
    LIGHT = 3
    VIEW = 4


REASON_BY_CAUSE = {
    QuietCause.UNSEEN_LIGHT: reasons.UNSEEN_LIGHT_PRESENCE_REASON,
    QuietCause.HOUR: reasons.HOUR_PRESENCE_REASON,
    QuietCause.LIGHT: reasons.LIGHT_PRESENCE_REASON,
    QuietCause.VIEW: reasons.PRESENCE_REASON,
}


class QuietPeriodClassifier:
    """Classifies the score rows of one recording, in order and in blocks of any size.

    Training says nothing about a light that it lacked. In such a light, the view is quiet once it
    has been empty for `MIN_EVIDENCE_SECONDS`, and until a visit has had time to pass.
    """

    def __init__(self) -> None:
        self._empty_since = self._last_time = self._quiet_until = -math.inf

    def classify_rows(
        self, rows: np.ndarray, is_hour_quiet: np.ndarray, start_time: datetime | None
    ) -> np.ndarray:
        """Return the `QuietCause` of each of the next `rows`.

        Args:
            rows: At least one row of dtype `SCORE_ROW_DTYPE`.
            is_hour_quiet: bool, shape (24,), from `ViewAwareMethod.is_hour_quiet`.
            start_time: Wall-clock time of timestamp 0, or None if it is unknown.
        """
        flags, causes = rows["activity"], np.zeros(len(rows), np.uint8)
        causes[self._detect_empty_unseen_light(rows)] = QuietCause.UNSEEN_LIGHT
        if start_time and is_hour_quiet.any():
            causes[is_hour_quiet[compute_hours_of_day(start_time, rows["time"])]] = QuietCause.HOUR
        causes[flags & ActivityFlag.QUIET_LIGHT.value > 0] = QuietCause.LIGHT
        causes[flags & ActivityFlag.QUIET_VIEW.value > 0] = QuietCause.VIEW
        return causes

    def _detect_empty_unseen_light(self, rows: np.ndarray) -> np.ndarray:
        times, flags = rows["time"], rows["activity"]
        is_unseen = flags & ActivityFlag.UNSEEN_LIGHT.value > 0
        if not is_unseen.any():
            self._last_time = self._empty_since = times[-1]
            return is_unseen
        is_reset = ~is_unseen | (flags & ActivityFlag.OBJECT.value > 0)
        is_reset |= np.diff(times, prepend=self._last_time) > _MAX_ROW_SECONDS
        empty_since = np.maximum.accumulate(np.where(is_reset, times, self._empty_since))
        is_empty = times - empty_since >= MIN_EVIDENCE_SECONDS
        quiet_until = np.maximum.accumulate(
            np.where(is_empty, times + _MAX_VISIT_SECONDS, self._quiet_until)
        )
        self._last_time, self._empty_since = times[-1], empty_since[-1]
        self._quiet_until = quiet_until[-1]
        return is_unseen & (times < quiet_until)
