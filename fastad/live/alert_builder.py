"""Conversion of one camera's events to alerts, with their IDs and wall-clock times."""

import time
from collections import deque
from dataclasses import replace
from datetime import datetime, timedelta

from fastad.batch.result_builder import flag_corrupt_events
from fastad.core.alerts import Alert
from fastad.core.events import Event, assign_label, qualify_object_ids
from fastad.core.result import format_track_id_prefix
from fastad.live.addresses import CameraAddress
from fastad.live.event_recorder import EventRecorder
from fastad.live.packet_reader import ReceivedPacket
from fastad.scoring.event_updates import EventKey, get_event_key


class AlertBuilder:
    """Gives the open and the closed alert of each event of the camera at `address` one identity.

    The caller keeps all attributes but the first up to date.

    Attributes:
        track_id_prefix: What precedes a track's number in its ID.
        last_packet: The camera's latest packet.
        frame_size: The (width, height) of its latest decoded frame.
        speed_ratio: Seconds of camera time per second of wall-clock time.
        corrupt_ranges: Those of the current connection, in camera time.
        recorder: Saves the snapshots and clips of the current connection.
    """

    def __init__(self, address: CameraAddress) -> None:
        self._address = address
        self._open_alerts: dict[tuple[int | None, EventKey], Alert] = {}
        self._recent_alert_ids = deque[str](maxlen=64)  # without their disambiguating suffixes
        # Track numbers restart with each run.
        self.track_id_prefix = format_track_id_prefix(
            f"{address.file_stem}_{datetime.now().astimezone():%Y-%m-%d_%H-%M-%S}"
        )
        self.last_packet: ReceivedPacket | None = None
        self.frame_size: tuple[int, int] | None = None
        self.speed_ratio = 1.0
        self.corrupt_ranges: list[tuple[float, float]] = []
        self.recorder: EventRecorder | None = None

    @property
    def open_detector_events(self) -> list[Event]:
        """The events of the detector's open alerts, as they were when those opened."""
        return [alert.event for (index, _), alert in self._open_alerts.items() if index is None]

    def create_alert(
        self,
        state: str,
        event: Event,
        threshold: float,
        scorer_index: int | None = None,
        id_frame: int | None = None,
    ) -> Alert:
        """Return the alert that `event` has `state`, and start or end its recording.

        `scorer_index` is that of the `TrackScorer` that caused it, or None for the detector.
        `id_frame` is the frame index in a new alert's ID, by default the event's first.
        """
        key = scorer_index, get_event_key(event)
        alert = self._open_alerts.pop(key, None) or self._create_open_alert(
            event, threshold, id_frame or event.first_frame
        )
        alert = self._replace_event(alert, state, event)
        alert = self.recorder.record_alert(alert) if self.recorder else alert
        if state == "open":
            self._open_alerts[key] = alert
        return alert

    def update_alert(self, event: Event, scorer_index: int | None = None) -> Alert:
        """Return the open alert of `event`, with that later state of it."""
        alert = self._open_alerts[scorer_index, get_event_key(event)]
        return self._replace_event(alert, "open", event)

    def split_alert(self, alert: Alert, event: Event) -> list[Alert]:
        """Close the open `alert`, and open one with a new ID for `event`, its later state."""
        assert alert.threshold is not None
        scorer_index = next(key[0] for key, old in self._open_alerts.items() if old.id == alert.id)
        return [
            self.create_alert("closed", alert.event, alert.threshold, scorer_index),
            self.create_alert("open", event, alert.threshold, scorer_index, event.last_frame),
        ]

    def close_open_alerts(self) -> list[Alert]:
        """Return a closed alert for each open one, whose event is as it was when it opened."""
        alerts, self._open_alerts = self._open_alerts.values(), {}
        return [replace(alert, state="closed") for alert in alerts]

    def _replace_event(self, alert: Alert, state: str, event: Event) -> Alert:
        event = qualify_object_ids(event, self.track_id_prefix)
        event = replace(event, stream=self._address.track_index)
        (event,) = flag_corrupt_events([event], self.corrupt_ranges)
        backdated_seconds = (alert.event.start - event.start) / self.speed_ratio
        return replace(
            alert,
            state=state,
            event=assign_label(event, alert.event.label),
            time=alert.time - timedelta(seconds=backdated_seconds),
        )

    def _create_open_alert(self, event: Event, threshold: float, id_frame: int) -> Alert:
        """Create the first alert of `event`.

        Its wall-clock time is relative to the last packet, because the camera's clock drifts.
        """
        last_packet = self.last_packet
        assert last_packet
        age_seconds = (
            time.monotonic()
            - last_packet.captured_at
            + (last_packet.time - event.start) / self.speed_ratio
        )
        start_datetime = datetime.fromtimestamp(time.time() - age_seconds).astimezone()
        date_text = f"{start_datetime:%Y-%m-%d_%H-%M-%S}"
        alert_id = f"{self._address.file_stem}_{date_text}_{id_frame}"
        self._recent_alert_ids.append(alert_id)
        if (occurrence_count := self._recent_alert_ids.count(alert_id)) > 1:
            alert_id += f"-{occurrence_count}"  # several events can start in one frame
        return Alert(
            self._address.name,
            "open",
            alert_id,
            start_datetime,
            event,
            threshold=threshold,
            frame_size=self.frame_size,
        )
