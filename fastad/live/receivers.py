"""Routing of each camera's messages to its receivers."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fastad.core.alerts import Alert, HealthFilter, Message, MessageCallback, Notice
from fastad.core.watch_config import WatchConfig
from fastad.errors import ConfigError
from fastad.live.alert_pictures import get_picture
from fastad.live.camera_specs import CameraSpec
from fastad.live.camera_status import StatusRecorder
from fastad.live.notifications.alert_gate import AlertGate
from fastad.live.notifications.apprise_sink import AppriseSink, encode_notification
from fastad.live.notifications.health_notifier import HealthNotifier
from fastad.live.notifications.messages import describe_event
from fastad.live.retry_queue import ReceiverStatus, RetryQueue
from fastad.live.sinks import MqttSink, Sink, WebhookSink
from fastad.live.spool import Spool
from fastad.schemas.live import NotificationSchema
from fastad.utils.text import deduplicate_names

if TYPE_CHECKING:
    from fastad.live.notifications.home_assistant import HomeAssistantSink

_STATUS_INTERVAL_SECONDS = 0.25
_MAX_BACKLOG_WITH_RETENTION = 10_000  # messages for each receiver


class _Route(NamedTuple):
    """Where one camera's messages go.

    Attributes:
        json_sinks: Its webhooks and MQTT topics.
        apprise_sinks: Its phones and chats.
        sends_pictures: `json_sinks` get pictures too.
        gate: Its schedule and cooldown.
        recorders: The status of each of its video tracks.
    """

    json_sinks: list[Sink]
    apprise_sinks: list[Sink]
    sends_pictures: bool
    gate: AlertGate
    recorders: list[StatusRecorder]


class Receivers:
    """The receivers of `cameras`, each with one queue however many cameras share it.

    Raises:
        ConfigError: A receiver's URL is invalid.
        FastadError: A receiver's library is not installed.
    """

    def __init__(self, cameras: Sequence[CameraSpec], config: WatchConfig) -> None:
        self._public_url = config.public_url
        has_retention = min(config.max_age_seconds, config.max_size_bytes) < math.inf
        self._max_backlog = _MAX_BACKLOG_WITH_RETENTION if has_retention else None
        self._sinks: dict[tuple[str, str], Sink] = {}  # by setting and URL
        self._routes = {camera.address.name: self._create_route(camera) for camera in cameras}
        self._home_assistant: HomeAssistantSink | None = None
        if url := config.home_assistant:
            from fastad.live.notifications import home_assistant

            with _convert_url_errors("home_assistant"):
                self._home_assistant = home_assistant.HomeAssistantSink(
                    url, [*self._routes], config.public_url
                )
            self._sinks["home_assistant", url] = self._home_assistant
        sinks = self._sinks.values()
        for sink, name in zip(sinks, deduplicate_names([s.name for s in sinks]), strict=True):
            sink.name = name
        self._retry_queues: dict[Sink, RetryQueue] = {}
        self._health_filter = None if config.send_notices else HealthFilter()
        self._health_notifier = HealthNotifier(self._send_notification)
        self._close_event = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._sinks)

    @property
    def needs_pictures(self) -> bool:
        """Whether any receiver gets the picture of each event."""
        routes = self._routes.values()
        return bool(self._home_assistant) or any(
            r.apprise_sinks or r.sends_pictures for r in routes
        )

    def add_recorder(self, recorder: StatusRecorder, camera_name: str) -> None:
        """Report the failures and recoveries in the `recorder` of a track of `camera_name`."""
        self._routes[camera_name].recorders.append(recorder)

    def get_statuses(self) -> list[ReceiverStatus]:
        """Return the status of each receiver."""
        return [
            queue.get_status()
            if (queue := self._retry_queues.get(sink))
            else ReceiverStatus(name=sink.name)
            for sink in self._sinks.values()
        ]

    def open(
        self, state_directory: Path, emit_locally: MessageCallback, emit: MessageCallback
    ) -> None:
        """Open the queues in `state_directory`. The callbacks are those of `RetryQueue`.

        Raises:
            FastadError: As for `HomeAssistantSink.open`.
        """
        if self._home_assistant:
            self._home_assistant.open(state_directory)
        for sink in self._sinks.values():
            spool = Spool(state_directory / "outbox" / sink.spool_key)
            self._retry_queues[sink] = RetryQueue(
                sink, spool, emit_locally, emit, self._max_backlog
            )

    def start(self) -> None:
        """Start delivering."""
        for retry_queue in self._retry_queues.values():
            retry_queue.start()
        if self._home_assistant:
            self._home_assistant.start(self._retry_queues[self._home_assistant].report_connection)
        if self._home_assistant or any(route.apprise_sinks for route in self._routes.values()):
            threading.Thread(target=self._poll_statuses, daemon=True).start()

    def send(self, message: Message, camera_name: str | None = None) -> None:
        """Queue `message` for the receivers of `camera_name`. A notice without one goes to all."""
        if not self._retry_queues:
            return
        if isinstance(message, Notice):
            self._health_notifier.add_notice(message, camera_name)
            if self._health_filter is None or self._health_filter.accept_message(message):
                routes = self._select_routes(camera_name)
                for sink in {sink for route in routes for sink in route.json_sinks}:
                    self._retry_queues[sink].put(message.to_json())
        else:
            assert camera_name is not None
            gate = self._routes[camera_name].gate
            for alert in gate.select_alerts(message, datetime.now(), time.monotonic()):
                self._send_alert(alert, camera_name)

    def close(self, get_deadline: Callable[[], float]) -> None:
        """Deliver until the monotonic time that `get_deadline` returns. The rest stays spooled."""
        self._close_event.set()
        self._report_statuses()
        for retry_queue in self._retry_queues.values():
            retry_queue.close(get_deadline)
        if self._home_assistant:
            self._home_assistant.close()

    def _create_route(self, camera: CameraSpec) -> _Route:
        config = camera.config
        return _Route(
            self._add_sinks("webhook", config.webhook, WebhookSink)
            + self._add_sinks("mqtt", config.mqtt, MqttSink),
            self._add_sinks("notify", config.notify, lambda u: AppriseSink(u, self._public_url)),
            config.send_pictures,
            AlertGate(config.parsed_schedule, config.cooldown_seconds),
            [],
        )

    def _add_sinks(
        self, setting: str, urls: str | Sequence[str] | None, create_sink: Callable[[str], Sink]
    ) -> list[Sink]:
        """Return the sink of each distinct one of `urls`, which another camera may have added."""
        unique_urls = dict.fromkeys(map(str.strip, [urls] if isinstance(urls, str) else urls or ()))
        for url in unique_urls:
            if (setting, url) not in self._sinks:
                with _convert_url_errors(setting):
                    sink = create_sink(url)
                if any(sink.spool_key == other.spool_key for other in self._sinks.values()):
                    raise ConfigError(setting, "has two URLs with the same address and user name")
                self._sinks[setting, url] = sink
        return [self._sinks[setting, url] for url in unique_urls]

    def _select_routes(self, camera_name: str | None) -> list[_Route]:
        return [route for name, route in self._routes.items() if camera_name in (None, name)]

    def _send_alert(self, alert: Alert, camera_name: str) -> None:
        route, queues, picture = self._routes[camera_name], self._retry_queues, get_picture(alert)
        for sink in route.json_sinks:
            queues[sink].put(alert.to_json(), picture if route.sends_pictures else None)
        if home_assistant := self._home_assistant:
            home_assistant.track_alert(alert, camera_name)
            if alert.state == "open":
                queues[home_assistant].put(home_assistant.format_event(alert, camera_name), picture)
        for sink in route.apprise_sinks if alert.state == "open" else ():
            notification = describe_event(alert, self._public_url)
            queues[sink].put(encode_notification(notification), picture)

    def _send_notification(self, notification: NotificationSchema, camera_name: str | None) -> None:
        routes = self._select_routes(camera_name)
        for sink in {sink for route in routes for sink in route.apprise_sinks}:
            self._retry_queues[sink].put(encode_notification(notification))

    def _poll_statuses(self) -> None:
        while not self._close_event.wait(_STATUS_INTERVAL_SECONDS):
            self._report_statuses()

    def _report_statuses(self) -> None:
        for camera_name, route in self._routes.items():
            statuses = [recorder.status for recorder in route.recorders]
            for status in statuses:
                self._health_notifier.add_status(status, camera_name)
            if self._home_assistant and statuses:
                self._home_assistant.set_statuses(camera_name, statuses)
        self._health_notifier.send_due_notifications()


@contextmanager
def _convert_url_errors(setting: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ConfigError(setting, str(error)) from None
