"""`FailureDebouncer`: which failures and recoveries of one source are worth a notification."""

import math
from collections import deque
from datetime import datetime

from fastad.live.notifications.messages import describe_status
from fastad.schemas.live import NotificationSchema
from fastad.utils.text import format_count
from fastad.utils.timecodes import format_duration

_FAILURE_DELAY_SECONDS = 10.0
_FLAPPING_FAILURE_COUNT, _FLAPPING_WINDOW_SECONDS = 3, 600.0
_MIN_RECOVERY_DELAY_SECONDS, _MAX_RECOVERY_DELAY_SECONDS = 10.0, 6 * 3600.0
_RECOVERY_DELAY_FACTOR = 6


class FailureDebouncer:
    """Turns the changing status of `source` into alternating failure and recovery notifications.

    A failure is reported once it has lasted or recurred. A recovery is reported once it has lasted
    for a delay, which grows with each relapse, so a flapping source is soon reported only once.
    Its title is `recovery_summary`.
    """

    def __init__(self, source: str, recovery_summary: str) -> None:
        self._source, self._recovery_summary = source, recovery_summary
        self._failure: tuple[str, str] | None = None  # (summary, cause)
        self._is_reported = self._is_urgent = False
        self._changed_at, self._change_time = -math.inf, datetime.now().astimezone()
        self._failure_starts = deque([-math.inf], maxlen=_FLAPPING_FAILURE_COUNT)
        self._first_failed_at, self._failure_count = 0.0, 0  # of the reported period
        self._recovery_delay = 0.0

    def set_failure(self, summary: str, cause: str, now: float, *, is_urgent: bool) -> None:
        """Record a failure at the monotonic time `now`. One that `is_urgent` is not delayed."""
        if not self._failure:
            if now - self._changed_at > _MAX_RECOVERY_DELAY_SECONDS:
                self._recovery_delay = 0.0
            self._failure_starts.append(now)
            self._failure_count += 1
            self._record_change(now)
        self._failure, self._is_urgent = (summary, cause), is_urgent

    def clear_failure(self, now: float) -> None:
        """Record that the source works at the monotonic time `now`."""
        if self._failure:
            self._failure = None
            self._record_change(now)

    def pop_notification(self, now: float) -> NotificationSchema | None:
        """Return the notification that is due at the monotonic time `now`, if any."""
        elapsed = now - self._changed_at
        if self._failure and not self._is_reported:
            is_flapping = self._changed_at - self._failure_starts[0] < _FLAPPING_WINDOW_SECONDS
            if self._is_urgent or is_flapping or elapsed >= _FAILURE_DELAY_SECONDS:
                self._is_reported = True
                self._first_failed_at, self._failure_count = self._changed_at, 1
                delay = _RECOVERY_DELAY_FACTOR * self._recovery_delay or _MIN_RECOVERY_DELAY_SECONDS
                self._recovery_delay = min(delay, _MAX_RECOVERY_DELAY_SECONDS)
                return describe_status(
                    self._source, *self._failure, self._change_time, is_failure=True
                )
        elif self._is_reported and not self._failure and elapsed >= self._recovery_delay:
            self._is_reported = False
            duration = format_duration(self._changed_at - self._first_failed_at)
            detail = f"after {format_count(self._failure_count, 'interruption')} in {duration}"
            if self._failure_count == 1:
                detail = f"after {duration}"
            return describe_status(
                self._source, self._recovery_summary, detail, self._change_time, is_failure=False
            )
        return None

    def _record_change(self, now: float) -> None:
        self._changed_at, self._change_time = now, datetime.now().astimezone()
