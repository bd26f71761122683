"""`AlertGate`: a camera's schedule and cooldown."""

import math
import threading
from dataclasses import dataclass
from datetime import datetime

from fastad.core.alerts import Alert
from fastad.core.events import REQUESTED_CUES
from fastad.core.schedule import Schedule

_ESCALATION_RATIO = 2.0  # an event with this multiple of a cooldown's score overrides it
_SEPARATE_CUES = {*REQUESTED_CUES, "camera"}  # each has its own cooldown


@dataclass
class _Cooldown:
    """A cooldown until the monotonic time `end`, started by `alert_id`, which has `score`."""

    end: float = -math.inf
    alert_id: str = ""
    score: float = 0.0


class AlertGate:
    """Selects the alerts of one camera that receivers get: both of an event's, or neither.

    Args:
        schedule: When an event must open.
        cooldown_seconds: The time after a sent event in which only a much stronger one is sent.
    """

    def __init__(self, schedule: Schedule, cooldown_seconds: float) -> None:
        self._schedule, self._cooldown_seconds = schedule, cooldown_seconds
        self._cooldowns: dict[str, _Cooldown] = {}
        # By ID, the open alert of each withheld event, or None if it is outside the schedule.
        self._withheld_alerts: dict[str, Alert | None] = {}
        self._lock = threading.Lock()  # each video track has its own thread

    def select_alerts(self, alert: Alert, local_time: datetime, now: float) -> list[Alert]:
        """Return the alerts to send, given `alert` at `local_time` and the monotonic time `now`.

        An event opens as soon as it exceeds the threshold, so its strength may be known only when
        it closes. If that overrides the cooldown, both of its alerts are returned then.
        """
        cue = alert.event.cue if alert.event.cue in _SEPARATE_CUES else ""
        with self._lock:
            if alert.state == "open":
                is_scheduled = local_time in self._schedule
                if is_scheduled and self._start_cooldown(cue, alert, now):
                    return [alert]
                self._withheld_alerts[alert.id] = alert if is_scheduled else None
            elif alert.id not in self._withheld_alerts:
                for cooldown in self._cooldowns.values():
                    if cooldown.alert_id == alert.id:
                        cooldown.score = max(cooldown.score, alert.event.score)
                return [alert]
            elif (open_alert := self._withheld_alerts.pop(alert.id)) and self._start_cooldown(
                cue, alert, now
            ):
                return [open_alert, alert]
        return []

    def _start_cooldown(self, cue: str, alert: Alert, now: float) -> bool:
        """Start a cooldown for `alert` and return True, unless the current one withholds it."""
        cooldown, score = self._cooldowns.get(cue, _Cooldown()), alert.event.score
        if now < cooldown.end and score < _ESCALATION_RATIO * cooldown.score:
            return False
        self._cooldowns[cue] = _Cooldown(now + self._cooldown_seconds, alert.id, score)
        return True
