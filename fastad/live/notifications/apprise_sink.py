"""`AppriseSink`: delivery of notifications to phones and chat services."""

import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import override

from fastad.errors import FastadError
from fastad.live.notifications.messages import summarize_notifications
from fastad.live.sinks import DeliveryError, MergingSink, compute_spool_key, convert_http_status
from fastad.schemas import decode_json, encode_json
from fastad.schemas.live import NotificationSchema
from fastad.utils.text import escape_unprintable

_STALE_SECONDS, _MAX_STALE_COUNT = 60.0, 5  # more stale notifications than this become a summary
_MAX_FIELD_LENGTH = 200
_NOTIFY_TYPES = {"failure": "failure", "recovery": "success"}
# Markup, entities and mentions. Apprise does not escape titles, or text that a service parses.
_MARKUP_CHARACTER = re.compile(r"[*`~|<>\[\]@\\]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^#")
_FULLWIDTH_OFFSET = 0xFEE0
# These log URLs, which contain tokens.
_LOGGER_NAMES = (
    "apprise",
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
    "urllib3.util.retry",
)
_is_log_suppressed = ContextVar("is_log_suppressed", default=False)


class _StatusLogger(logging.Logger):
    """A service's logger, which keeps only the HTTP `status` that Apprise reports no other way."""

    status = 0

    @override
    def isEnabledFor(self, level: int) -> bool:
        return level >= logging.WARNING  # even after `logging.disable`

    @override
    def handle(self, record: logging.LogRecord) -> None:
        if match := re.search(r"error=([1-5]\d\d)", record.getMessage()):
            self.status = int(match[1])


class AppriseSink(MergingSink):
    """Sends each payload, a `NotificationSchema`, to the service of the Apprise URL `url`.

    Any part of `url` may be a secret, so `name` is only that of the service.

    Args:
        url: One Apprise URL.
        public_url: The inbox, which a summary links to.

    Raises:
        ValueError: `url` is invalid, or has several recipients.
        FastadError: Apprise is not installed.
    """

    def __init__(self, url: str, public_url: str | None) -> None:
        try:
            import apprise
        except ImportError as error:
            raise FastadError("notify needs Apprise: pip install 'fastad[notify]'") from error
        asset = apprise.AppriseAsset(
            app_id="fastad", app_desc="fastad", image_url_mask="", image_url_logo=""
        )
        service = None
        with _suppress_logs(), suppress(Exception):  # its message could quote `url`
            service = apprise.Apprise.instantiate(url.strip(), asset)
        if service is None:
            raise ValueError("must be a valid Apprise URL; it is a secret, so it is not shown")
        if len(service) > 1:  # a retry for one recipient would be repeated to the others
            raise ValueError("must have one recipient in each URL; give each its own URL")
        self._service, self._public_url = service, public_url
        self._sets_click_url = getattr(service, "click", "") is None  # ntfy opens it on a tap
        self.name = str(service.service_name)
        self.spool_key = compute_spool_key(f"notify_{self.name}", url.strip())

    @override
    def send(self, payload: str, picture: bytes | None = None) -> None:
        notification = _decode_notification(payload)
        is_delivered, status = self._notify(notification, picture)
        # A service may accept text but refuse attachments, or have a separate quota for them.
        if not is_delivered and picture and (400 <= status <= 500):
            is_delivered, status = self._notify(notification, None)
        if not is_delivered:
            if status >= 300:
                raise convert_http_status(status)
            raise DeliveryError("the service is unreachable or did not accept a notification", 5)

    @override
    def merge_backlog(self, payloads: Sequence[str]) -> dict[int, str | None]:
        stale_notifications = {}
        for index, payload in enumerate(payloads if len(payloads) > _MAX_STALE_COUNT else ()):
            with suppress(DeliveryError):
                notification = _decode_notification(payload)
                if time.time() - notification.end.timestamp() > _STALE_SECONDS:
                    stale_notifications[index] = notification
        if len(stale_notifications) <= _MAX_STALE_COUNT:
            return {}
        summary = summarize_notifications([*stale_notifications.values()], self._public_url)
        # The summary replaces the payload of the strongest event, and so has its picture.
        strongest_index = max(stale_notifications, key=lambda i: stale_notifications[i].score)
        return dict.fromkeys(stale_notifications) | {strongest_index: encode_notification(summary)}

    def _notify(self, notification: NotificationSchema, picture: bytes | None) -> tuple[bool, int]:
        """Return whether the service accepted `notification`, and the status of an error or 0."""
        from apprise import NotifyFormat
        from apprise.attachment.memory import AttachMemory

        lines = list(map(neutralize_markup, notification.lines))
        if link := notification.link:  # in Markdown, the escape of a _ would become part of it
            is_markdown = self._service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN
            lines.append(link.replace("_", "%5F") if is_markdown else link)
        if self._sets_click_url:
            self._service.click = notification.link  # type: ignore[attr-defined]
        is_delivered, attachment = False, None
        self._service.logger = logger = _StatusLogger(self.name)
        with _suppress_logs(), suppress(Exception):
            if picture and self._service.attachment_support:
                attachment = AttachMemory(picture, "event.jpg", "image/jpeg")
            is_delivered = self._service.notify(
                body="\n".join(lines),
                title=neutralize_markup(notification.title),
                notify_type=_NOTIFY_TYPES.get(notification.level, "warning"),
                body_format=NotifyFormat.TEXT,
                attach=attachment,
            )
        return is_delivered, logger.status


def encode_notification(notification: NotificationSchema) -> str:
    """Return `notification` as the payload of an `AppriseSink`."""
    return json.dumps(encode_json(notification))


def neutralize_markup(text: str) -> str:
    """Return `text` as one short line, with the fullwidth form of each markup character."""
    line = _MARKUP_CHARACTER.sub(
        lambda match: chr(ord(match[0]) + _FULLWIDTH_OFFSET), escape_unprintable(text)
    )
    return line if len(line) <= _MAX_FIELD_LENGTH else f"{line[: _MAX_FIELD_LENGTH - 1]}…"


def _decode_notification(payload: str) -> NotificationSchema:
    try:
        return decode_json(json.loads(payload), NotificationSchema)
    except ValueError:
        raise DeliveryError("a queued message is not a notification", 1) from None


@contextmanager
def _suppress_logs() -> Iterator[None]:
    """Discard this thread's messages to `_LOGGER_NAMES`."""
    for name in _LOGGER_NAMES:
        logging.getLogger(name).addFilter(_filter_record)
    with _is_log_suppressed.set(True):
        yield


def _filter_record(record: logging.LogRecord) -> bool:
    return not _is_log_suppressed.get()
