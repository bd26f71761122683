"""`HomeAssistantSink`: an MQTT connection that keeps Home Assistant's entities current."""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, override

from fastad.core.alerts import Alert
from fastad.errors import FastadError, get_error_message
from fastad.live.camera_status import CameraState, CameraStatus
from fastad.live.notifications.discovery import (
    RETAINED_SUBTOPICS,
    Topics,
    create_slug,
    format_device_config,
    format_event,
)
from fastad.live.retry_queue import MAX_BACKOFF_SECONDS, get_next_backoff
from fastad.live.sinks import (
    TIMEOUT_SECONDS,
    BrokerSink,
    DeliveryError,
    MergingSink,
    check_publish_reason_code,
)
from fastad.utils.text import escape_unprintable

if TYPE_CHECKING:
    from paho.mqtt.client import Client, MQTTMessage
    from paho.mqtt.reasoncodes import ReasonCode

_MAX_RECONNECTION_DELAY_SECONDS = 5.0
_CLOSE_TIMEOUT_SECONDS = 1.0
_STALE_SECONDS = 60.0  # an older event is skipped if its camera has a later one
_POLL_INTERVAL_SECONDS = 0.05
_REPLAY_SECONDS = 60.0  # after a broker's restart, Home Assistant may reconnect this much later
_INSTANCE = "[A-Za-z0-9_-]{1,40}"

type _ConnectionCallback = Callable[[DeliveryError | None], None]


@dataclass
class _PendingEvent:
    """An event that `send` waits for. The connection's thread sets the last two fields."""

    topic: str
    payload: str
    message_id: int | None = None
    reason_code: ReasonCode | None = None


class HomeAssistantSink(BrokerSink, MergingSink):
    """Publishes the cameras' states, and each payload from `format_event`, to the broker at `url`.

    Events wait in a `RetryQueue`. States do not: each connection starts with the current ones.

    Args:
        url: The broker. Its path, if any, names this process among those that share the broker.
        camera_names: All cameras. The devices of any others of this process are removed.
        public_url: The inbox, which each device links to.

    Raises:
        ValueError: `url` is invalid.
    """

    def __init__(self, url: str, camera_names: Sequence[str], public_url: str | None) -> None:
        super().__init__(url)
        path_match = re.fullmatch(f"/?({_INSTANCE}|)", self._url.path)
        query_match = re.fullmatch(
            r"(?a)(?:discovery_prefix=([\w-]+(?:/[\w-]+)*))?", self._url.query
        )
        if not (path_match and query_match):
            raise ValueError(
                "must have no path but a name of up to 40 letters, digits, _ and -, "
                "and no query but discovery_prefix"
            )
        self.name = f"Home Assistant at {self.name}"
        self.spool_key = f"home_assistant_{self.spool_key}"
        self._topics = Topics(path_match[1], query_match[1] or "homeassistant")
        self._public_url = public_url
        self._slugs = {name: create_slug(name) for name in camera_names}
        self._open_alert_ids = {name: set[str]() for name in camera_names}
        self._retained_payloads: dict[str, str | bytes] = {}  # by topic, in order of publication
        self._pending_event: _PendingEvent | None = None
        self._is_connected = False
        self._error: DeliveryError | None = None  # why it is not connected
        self._condition, self._close_event = threading.Condition(), threading.Event()
        self._lock_file: IO[str] | None = None
        self._thread: threading.Thread | None = None

    def open(self, state_directory: Path) -> None:
        """Reserve this process's name. Unless the URL has one, it is kept in `state_directory`.

        Raises:
            FastadError: Another process has that name, or `state_directory` is not writable.
        """
        instance = self._topics.instance
        self._lock_file, instance = _reserve_instance(state_directory / "home_assistant", instance)
        self._topics = topics = self._topics._replace(instance=instance)
        for name, slug in self._slugs.items():
            config = format_device_config(topics, name, self._public_url)
            self._retained_payloads[topics.get_config_topic(slug)] = config
            self._set_state(name, "anomaly", "OFF")
            self.set_statuses(name, [CameraStatus(name=name)])

    def start(self, report_connection: _ConnectionCallback) -> None:
        """Stay connected, and call `report_connection` with each error, or None on success."""
        self._thread = threading.Thread(target=self._run, args=[report_connection], daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Mark all entities as unavailable, and disconnect."""
        self._close_event.set()
        if self._thread:
            self._thread.join(2 * _CLOSE_TIMEOUT_SECONDS)
        if self._lock_file:
            self._lock_file.close()

    def track_alert(self, alert: Alert, camera_name: str) -> None:
        """Keep the anomaly sensor of `camera_name` on while any of its events is open."""
        with self._condition:
            alert_ids = self._open_alert_ids[camera_name]
            (alert_ids.add if alert.state == "open" else alert_ids.discard)(alert.id)
            self._set_state(camera_name, "anomaly", "ON" if alert_ids else "OFF")

    def set_statuses(self, camera_name: str, statuses: Sequence[CameraStatus]) -> None:
        """Publish the health of `camera_name`, from the `statuses` of its video tracks."""
        causes = [s.cause for s in statuses if s.cause and s.state != CameraState.CONNECTING]
        cause = escape_unprintable(causes[0]) if causes else None
        is_watching = any(status.state == CameraState.WATCHING for status in statuses)
        with self._condition:
            if all(status.state == CameraState.FAILED for status in statuses):
                self._open_alert_ids[camera_name].clear()  # they may never be closed
                self._set_state(camera_name, "anomaly", "OFF")
            self._set_state(camera_name, "availability", "online" if is_watching else "offline")
            problem = {"cause": cause, "camera_state": statuses[0].state}
            self._set_state(camera_name, "problem", json.dumps(problem))

    def format_event(self, alert: Alert, camera_name: str) -> str:
        """Return the payload to queue for the open `alert` of `camera_name`."""
        return format_event(alert, camera_name, self._public_url)

    @override
    def send(self, payload: str, picture: bytes | None = None) -> None:
        names = {escape_unprintable(name): name for name in self._slugs}
        if (name := names.get(json.loads(payload)["camera"])) is None:
            return  # an earlier run queued it, for a camera that has been removed since
        with self._condition:
            self._condition.wait_for(lambda: self._is_connected or self._error, TIMEOUT_SECONDS)
            if not self._is_connected:
                raise self._error or DeliveryError("the broker has not responded")
            # These precede the event, so that an automation that it triggers finds them.
            self._set_state(name, "snapshot", picture or b"")
            self._set_state(name, "last_event", payload)
            topic = self._topics.get_camera_topic(self._slugs[name], "event")
            self._pending_event = event = _PendingEvent(topic, payload)
            self._condition.wait_for(
                lambda: event.reason_code is not None or not self._is_connected, TIMEOUT_SECONDS
            )
            self._pending_event = None
        if event.reason_code is None:
            raise DeliveryError("the broker did not acknowledge a message", 3)
        check_publish_reason_code(event.reason_code)

    @override
    def merge_backlog(self, payloads: Sequence[str]) -> dict[int, str | None]:
        events = [json.loads(payload) for payload in payloads]
        last_indexes = {event["camera"]: index for index, event in enumerate(events)}
        return {
            index: None
            for index, event in enumerate(events)
            if index != last_indexes[event["camera"]]
            and time.time() - datetime.fromisoformat(event["time"]).timestamp() > _STALE_SECONDS
        }

    @override
    def _configure_client(self, client: Client) -> None:
        client.will_set(self._topics.availability, "offline", qos=1, retain=True)

    def _set_state(self, camera_name: str, subtopic: str, payload: str | bytes) -> None:
        topic = self._topics.get_camera_topic(self._slugs[camera_name], subtopic)
        self._retained_payloads[topic] = payload

    def _run(self, report_connection: _ConnectionCallback) -> None:
        delay = 0.0
        while not self._close_event.wait(delay):
            started_at = time.monotonic()
            try:
                self._run_connection(report_connection)
            except DeliveryError as error:
                with self._condition:
                    self._is_connected, self._error = False, error
                    self._condition.notify_all()
                report_connection(error)
            was_stable = time.monotonic() > started_at + _MAX_RECONNECTION_DELAY_SECONDS
            max_delay = (
                MAX_BACKOFF_SECONDS
                if self._error and self._error.is_rejection
                else _MAX_RECONNECTION_DELAY_SECONDS
            )
            delay = min(get_next_backoff(0 if was_stable else delay), max_delay)

    def _run_connection(self, report_connection: _ConnectionCallback) -> None:
        """Publish each change until `close`, or raise DeliveryError. Only this uses the client."""
        topics, published_payloads = self._topics, dict[str, str | bytes]()
        client = self._connect_client(f"fastad-{topics.instance}")
        replay_deadline = time.monotonic() + _REPLAY_SECONDS
        replayable_events: list[_PendingEvent] = []

        def handle_message(client: Client, data: object, message: MQTTMessage) -> None:
            if message.topic != topics.birth:
                self._remove_unknown_device(client, message)
            elif message.payload == b"online" and not message.retain:
                published_payloads.clear()
                self._publish_changes(client, published_payloads)
                for event in replayable_events if time.monotonic() < replay_deadline else ():
                    client.publish(event.topic, event.payload, qos=1)
                replayable_events.clear()

        def handle_acknowledgment(
            client: Client, data: object, message_id: int, code: ReasonCode, properties: object
        ) -> None:
            with self._condition:
                if (event := self._pending_event) and event.message_id == message_id:
                    event.reason_code = code
                    if time.monotonic() < replay_deadline:
                        replayable_events.append(event)
                    self._condition.notify_all()
            try:
                check_publish_reason_code(code)
            except DeliveryError as error:
                report_connection(error)

        client.on_message, client.on_publish = handle_message, handle_acknowledgment
        client.subscribe([(topics.birth, 1), (topics.get_config_topic("+"), 1)])
        with self._condition:
            self._is_connected, self._error = True, None
            self._condition.notify_all()
        report_connection(None)
        while not self._close_event.is_set():
            self._publish_changes(client, published_payloads)
            if client.loop(_POLL_INTERVAL_SECONDS):
                client.disconnect()
                raise DeliveryError("the connection to the broker was lost")
        self._publish_changes(client, published_payloads)
        # A normal disconnection cancels the last will.
        offline_message = client.publish(topics.availability, "offline", qos=1, retain=True)
        deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
        while not client.loop(_POLL_INTERVAL_SECONDS) and time.monotonic() < deadline:
            if offline_message.is_published():
                client.disconnect()

    def _publish_changes(self, client: Client, published_payloads: dict[str, str | bytes]) -> None:
        """Publish the states that differ from `published_payloads`, and then any pending event."""
        with self._condition:
            # The process is online last, so that a state left by a killed one never shows.
            payloads = self._retained_payloads | {self._topics.availability: "online"}
            event = self._pending_event
        for topic, payload in payloads.items():
            if published_payloads.get(topic) != payload:
                client.publish(topic, payload, qos=1, retain=True)
                published_payloads[topic] = payload
        if event and event.message_id is None:
            event.message_id = client.publish(event.topic, event.payload, qos=1).mid

    def _remove_unknown_device(self, client: Client, config_message: MQTTMessage) -> None:
        slug = config_message.topic.split("/")[-2]
        if config_message.retain and slug not in self._slugs.values():
            topics = [self._topics.get_camera_topic(slug, key) for key in RETAINED_SUBTOPICS]
            for topic in (config_message.topic, *topics):
                client.publish(topic, None, qos=1, retain=True)


def _reserve_instance(directory: Path, instance: str) -> tuple[IO[str], str]:
    """Return a locked file in `directory`, and `instance` or else the random name in that file."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            file = stack.enter_context(
                open(directory / (f"{instance}.lock" if instance else "name"), "a+")
            )
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.seek(0)
            if not (instance or re.fullmatch(_INSTANCE, instance := file.read())):
                file.truncate(0)
                file.write(instance := os.urandom(4).hex())
                file.flush()
                os.fsync(file.fileno())
            stack.pop_all()
            return file, instance
    except BlockingIOError:
        raise FastadError(
            f"another process with the state directory {directory.parent} uses home_assistant; "
            "give each its own name, as in mqtt://HOST/NAME"
        ) from None
    except OSError as error:
        raise FastadError(f"cannot write to {directory}: {get_error_message(error)}") from None
