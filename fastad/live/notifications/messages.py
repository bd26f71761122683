"""The wording of notifications, and of the summary that replaces a backlog of them."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import quote

from fastad.core.alerts import Alert
from fastad.schemas.live import NotificationSchema
from fastad.utils.text import format_count

_MAX_SUMMARY_LINE_COUNT = 20


def format_event_link(public_url: str | None, event_id: str) -> str | None:
    """Return the URL of the event in the inbox at `public_url`, or None without one."""
    encoded_id = quote(event_id, safe="", errors="replace")
    return public_url and f"{public_url.rstrip('/')}/#event/{encoded_id}"


def describe_event(alert: Alert, public_url: str | None) -> NotificationSchema:
    """Return the notification of the open `alert`."""
    label, reason = alert.event.label, alert.event.reason
    return NotificationSchema(
        level="event",
        title=f"{alert.source}: {label if label and label != 'other' else 'unusual activity'}",
        lines=[reason[:1].upper() + reason[1:], _format_time(alert.time)],
        link=format_event_link(public_url, alert.id),
        start=alert.time,
        end=alert.time,
        score=alert.event.score,
        event_counts={alert.source: 1},
    )


def describe_status(
    source: str, summary: str, detail: str, time: datetime, *, is_failure: bool
) -> NotificationSchema:
    """Return the notification that `source` has had the status `summary` since `time`."""
    return NotificationSchema(
        level="failure" if is_failure else "recovery",
        title=f"{source}: {summary}",
        lines=[detail[:1].upper() + detail[1:], _format_time(time)],
        start=time,
        end=time,
        statuses={source: f"{summary}, {_format_time(time)}"},
    )


def summarize_notifications(
    notifications: Sequence[NotificationSchema], public_url: str | None
) -> NotificationSchema:
    """Return one notification in place of `notifications`, in time order, which may be summaries.

    It has the number of events of each camera, and the last status of each source.
    """
    event_counts, statuses = Counter[str](), dict[str, str]()
    for notification in notifications:
        event_counts.update(notification.event_counts)
        statuses |= notification.statuses
    start = min(notification.start for notification in notifications)
    end = max(notification.end for notification in notifications)
    lines = [
        f"{source}: {format_count(count, 'event')}" for source, count in event_counts.most_common()
    ]
    lines = [f"{source}: {status}" for source, status in statuses.items()] + lines
    if len(lines) > _MAX_SUMMARY_LINE_COUNT:
        lines[_MAX_SUMMARY_LINE_COUNT:] = [f"and {len(lines) - _MAX_SUMMARY_LINE_COUNT} more"]
    subject = format_count(event_counts.total(), "event") if event_counts else "Status changes"
    return NotificationSchema(
        level="summary",
        title=f"{subject} while notifications were delayed",
        lines=[f"From {_format_time(start)} to {_format_time(end)}", *lines],
        link=public_url,
        start=start,
        end=end,
        score=max(notification.score for notification in notifications),
        event_counts=dict(event_counts),
        statuses=statuses,
    )


def _format_time(time: datetime) -> str:
    return f"{time:%a} {time.day} {time:%b, %H:%M:%S}"
