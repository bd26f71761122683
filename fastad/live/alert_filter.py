"""Withholding of the alerts that a camera's verdicts silence."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastad.core.alerts import Alert
from fastad.core.camera_verdicts import CameraVerdicts
from fastad.core.diagnostics import DiagnosticCode
from fastad.core.event_signatures import compute_signature, is_stationary
from fastad.core.frame_scores import FrameScores
from fastad.core.trajectories import MAX_TRACK_POINTS, subsample_trajectory
from fastad.live.alert_builder import AlertBuilder
from fastad.live.camera_indexer import create_live_camera
from fastad.live.verdict_reader import NO_VERDICTS, VerdictReader
from fastad.utils.text import format_count


class _EventState(NamedTuple):
    alert: Alert  # at the last comparison
    verdicts: CameraVerdicts  # likewise
    is_silenced: bool  # by those
    is_withheld: bool  # it has been silenced ever since it opened


class AlertFilter:
    """Decides which of one camera's alerts are emitted. The index stores the others too.

    A silenced event is compared again as it grows. If it becomes different, or its verdict is
    undone, its open alert is emitted then.

    Args:
        builder: Creates the alerts.
        reader: Has the verdicts. With None, every alert is emitted.
        emit_notice: Called with the code and text of each notice.
    """

    def __init__(
        self,
        builder: AlertBuilder,
        reader: VerdictReader | None,
        emit_notice: Callable[[DiagnosticCode, str], None],
    ) -> None:
        self._builder, self._reader, self._emit_notice = builder, reader, emit_notice
        self._reported_normal_count = 0
        self._passed_alerts: list[Alert] = []
        self._states: dict[str, _EventState] = {}  # of the open events, by ID
        self._frame_trajectory = np.zeros((0, 6))

    def add_untracked_frames(self, frames: FrameScores, threshold: float) -> None:
        """Add the next `frames` of a model that tracks no objects, before their alerts exist."""
        open_starts = [event.start for event in self._builder.open_detector_events]
        is_current = self._frame_trajectory[:, 0] >= min(open_starts, default=np.inf)
        new_rows = frames.build_trajectory(np.flatnonzero(frames.rows["score"] > threshold))
        self._frame_trajectory = np.vstack([self._frame_trajectory[is_current], *new_rows])

    def push(self, alerts: list[Alert]) -> list[Alert]:
        """Add new `alerts` or later states of open ones, and return those for the index."""
        if not alerts:
            return []
        verdicts = self._read_verdicts(alerts[0].source)
        alerts = [part for alert in alerts for part in self._split_alert(alert, verdicts)]
        return [stored for alert in alerts if (stored := self._filter_alert(alert, verdicts))]

    def pop_alerts(self) -> list[Alert]:
        """Return the alerts to emit."""
        alerts, self._passed_alerts = self._passed_alerts, []
        return alerts

    def is_withheld(self, alert: Alert) -> bool:
        """Return whether the event of `alert` is open, and has raised no alert."""
        return alert.id in self._states and self._states[alert.id].is_withheld

    def _read_verdicts(self, camera_name: str) -> CameraVerdicts:
        if not (self._reader and (frame_size := self._builder.frame_size)):
            return NO_VERDICTS
        verdicts = self._reader.read_verdicts(create_live_camera(camera_name, frame_size))
        if verdicts.normal_count != self._reported_normal_count:
            self._reported_normal_count = count = verdicts.normal_count
            text = f"repeats of {format_count(count, 'event')} marked normal raise no alert"
            self._emit_notice(
                DiagnosticCode.VERDICTS_CHANGED, text if count else "no events are silenced"
            )
        return verdicts

    def _split_alert(self, alert: Alert, verdicts: CameraVerdicts) -> list[Alert]:
        """Return `alert`, or a closed and a new one if its event must raise a second alert.

        That is an event that was silenced after its alert, moved in place, and now differs: the
        event of a waving flag can go on to follow a passer-by.
        """
        old = self._states.get(alert.id)
        if not (old and old.is_silenced and not old.is_withheld and old.verdicts is verdicts):
            return [alert]
        stored_alert = self._add_trajectory(alert)
        if alert.state != "open" or _is_silenced(stored_alert, verdicts):
            return [alert]
        if not is_stationary(_compute_signature(self._add_trajectory(old.alert))):
            return [alert]
        return self._builder.split_alert(old.alert, _move_peak_to_end(alert, stored_alert).event)

    def _filter_alert(self, alert: Alert, verdicts: CameraVerdicts) -> Alert | None:
        """Pass `alert` unless it is silenced, and return it if the index needs it."""
        is_open, old = alert.state == "open", self._states.get(alert.id)
        if is_open and old and old.verdicts is verdicts and not old.is_silenced:
            return None
        stored_alert = self._add_trajectory(alert)
        is_silenced = _is_silenced(stored_alert, verdicts)
        is_withheld = is_silenced and (not old or old.is_withheld)
        if not (old or is_withheld):
            self._passed_alerts.append(alert)
        elif old and old.is_withheld and not is_withheld:
            self._passed_alerts.append(self._release_alert(alert, stored_alert))
        if not is_open:
            self._states.pop(alert.id, None)
            self._passed_alerts += [] if is_withheld else [alert]
            return stored_alert
        self._states[alert.id] = _EventState(alert, verdicts, is_silenced, is_withheld)
        if not old or old.is_silenced != is_silenced:
            return stored_alert
        # The index has compared new verdicts with an earlier state. A marked event is written
        # only once, since that changes its verdict's signature, and so the verdicts.
        is_stale = old.verdicts is not verdicts and alert.id not in old.verdicts.event_ids
        return stored_alert if is_stale else None

    def _release_alert(self, alert: Alert, stored_alert: Alert) -> Alert:
        """Return the late open alert of `alert`, with a new snapshot."""
        if alert.state == "open":
            alert = _move_peak_to_end(alert, stored_alert)
        alert, recorder = replace(alert, state="open"), self._builder.recorder
        return recorder.capture_snapshot(alert, overwrites=True) if recorder else alert

    def _add_trajectory(self, alert: Alert) -> Alert:
        """Give an event of the whole frame the boxes of its frames' strongest detections."""
        event, rows = alert.event, self._frame_trajectory
        if event.trajectory or event.cue == "camera":
            return alert
        rows = rows[(rows[:, 0] >= event.start) & (rows[:, 0] < event.end)]
        points = subsample_trajectory(rows, MAX_TRACK_POINTS).tolist()
        trajectory = tuple((time, score, *map(int, box)) for time, score, *box in points)
        return replace(alert, event=replace(event, trajectory=trajectory))


def _compute_signature(alert: Alert) -> np.ndarray:
    assert alert.frame_size
    return compute_signature(alert.event, alert.frame_size[0], is_open=alert.state == "open")


def _is_silenced(alert: Alert, verdicts: CameraVerdicts) -> bool:
    if not verdicts.normal_count:
        return False
    return bool(verdicts.find_silencing_verdicts(_compute_signature(alert))[0])


def _move_peak_to_end(alert: Alert, stored_alert: Alert) -> Alert:
    """Return `alert` with its peak at the latest box of `stored_alert`, for its snapshot."""
    if not (trajectory := stored_alert.event.trajectory):
        return alert
    event, (x, y, width, height) = alert.event, map(int, trajectory[-1][2:])
    event = replace(
        event, peak=trajectory[-1][0], peak_frame=event.last_frame, box=(x, y, width, height)
    )
    return replace(alert, event=event)
