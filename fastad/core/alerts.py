"""Messages that a `Watch` emits. docs/formats.md specifies their JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from time import monotonic

from fastad.core.diagnostics import DiagnosticCode
from fastad.core.events import Event, assign_event_time
from fastad.core.result_json import decode_event, encode_event
from fastad.schemas import decode_json, encode_json
from fastad.schemas.live import AlertContextSchema, AlertSchema, NoticeSchema
from fastad.schemas.results import EventSchema
from fastad.utils.timecodes import format_iso_time

# Any other code is a warning about the stream, of kind "input".
_KINDS_BY_CODE = {
    DiagnosticCode.WARM_UP: "warm-up",
    DiagnosticCode.READY: "ready",
    DiagnosticCode.RELEARNING: "relearning",
    DiagnosticCode.CONNECTION_LOST: "lost",
    DiagnosticCode.RECONNECTED: "gap",
    DiagnosticCode.AWAITING_KEYFRAME: "waiting",
    DiagnosticCode.VERDICTS_CHANGED: "verdicts",
    DiagnosticCode.VIEW_CHANGE: "view",
    DiagnosticCode.FRAMES_DROPPED: "dropped",
    DiagnosticCode.TRACKS_DROPPED: "dropped",
    DiagnosticCode.RECOGNITION_FAILED: "error",
    DiagnosticCode.CORRUPT_STREAM: "damage",
    DiagnosticCode.WRITE_FAILED: "unsaved",
    DiagnosticCode.WRITE_RECOVERED: "saved",
    DiagnosticCode.FILE_RENAMED: "saved",
    DiagnosticCode.SIZE_EXCEEDED: "retention",
    DiagnosticCode.DISK_LOW: "retention",
    DiagnosticCode.RETENTION_POSTPONED: "retention",
    DiagnosticCode.DELIVERY_PENDING: "undelivered",
    DiagnosticCode.DELIVERY_RECOVERED: "undelivered",
    DiagnosticCode.DELIVERY_REJECTED: "rejected",
    DiagnosticCode.DELIVERY_ABANDONED: "error",
    DiagnosticCode.OUTPUT_LOST: "error",
    DiagnosticCode.MODEL_UNREADABLE: "error",
    DiagnosticCode.CAMERA_FAILED: "error",
    DiagnosticCode.WATCH_ABORTED: "error",
    DiagnosticCode.INPUT_FAILED: "error",
}
_OUTAGE_KINDS, _READY_KINDS = {"lost", "waiting"}, {"gap", "ready", "warm-up"}
_HEALTH_KINDS = {*_OUTAGE_KINDS, "gap", "error", "view", "unsaved", "saved", "retention"}
_MIN_DROP_NOTICE_INTERVAL_SECONDS = 60.0


@dataclass(frozen=True)
class Alert:
    """The start or end of an event in a live stream.

    Attributes:
        source: Name of the stream.
        state: "open" while the event is in progress, or "closed" once it has ended.
        id: Identifier that the open and the closed alert of one event share. It is `event.id`.
        time: Zone-aware wall-clock time of the event's start. It is `event.time`.
        event: The event. In an open alert, it covers the frames scored so far.
        snapshot: Path of the event's snapshot, or None if it has none.
        clip: Path of the event's clip, or None if it has none.
        threshold: The model's threshold, if known.
        frame_size: Display (width, height) in pixels, which `event.box` refers to, if known.
        clip_start: Time of the clip's first frame, in seconds like `event.start`, if known.
    """

    source: str
    state: str
    id: str
    time: datetime
    event: Event
    snapshot: str | None = None
    clip: str | None = None
    threshold: float | None = None
    frame_size: tuple[int, int] | None = None
    clip_start: float | None = None

    def __post_init__(self) -> None:
        event = assign_event_time(replace(self.event, id=self.id), self.time)
        object.__setattr__(self, "event", event)

    def to_json(self) -> str:
        """Serialize the alert and its event as one line of JSON."""
        alert = AlertSchema(
            source=self.source,
            state=self.state,
            id=self.id,
            time=format_iso_time(self.time),
            snapshot_path=self.snapshot,
            clip_path=self.clip,
        )
        context = AlertContextSchema(
            threshold=self.threshold, frame_size=self.frame_size, clip_start=self.clip_start
        )
        event = encode_event(self.event)
        return json.dumps(encode_json(alert) | encode_json(event) | encode_json(context))


def decode_alert(fields: object) -> Alert:
    """Convert the JSON object `fields`, of any release, to an alert.

    Raises:
        ValueError: `fields` is not a valid alert.
    """
    alert, context = decode_json(fields, AlertSchema), decode_json(fields, AlertContextSchema)
    event = decode_event(decode_json(fields, EventSchema))
    if alert.state not in ("open", "closed") or event.time is None:
        raise ValueError(f"expected an open or closed alert with a time, got {alert}")
    return Alert(
        alert.source,
        alert.state,
        alert.id,
        event.time,
        event,
        alert.snapshot_path,
        alert.clip_path,
        context.threshold,
        context.frame_size,
        context.clip_start,
    )


@dataclass(frozen=True)
class Notice:
    """A status message about a live stream.

    Attributes:
        source: Name of the stream.
        kind: Machine-readable category, such as "lost" or "ready".
        text: Human-readable description.
        time: Wall-clock time of the notice.
        path: Path of the snapshot or clip that the notice refers to, if any.
        code: The cause, which is more specific than `kind`.
    """

    source: str
    kind: str
    text: str
    time: datetime = field(default_factory=lambda: datetime.now().astimezone())
    path: str | None = None
    code: DiagnosticCode = DiagnosticCode.UNSPECIFIED

    @classmethod
    def from_code(
        cls, source: str, code: DiagnosticCode, text: str, path: str | None = None
    ) -> Notice:
        """Return a notice about `source` with `text` and `path`, whose kind follows `code`."""
        return cls(source, _KINDS_BY_CODE.get(code, "input"), text, path=path, code=code)

    def to_json(self) -> str:
        """Serialize the notice as one line of JSON."""
        notice = NoticeSchema(
            source=self.source,
            kind=self.kind,
            text=self.text,
            time=format_iso_time(self.time),
            path=self.path,
            state="notice",
            code=self.code.value,
        )
        return json.dumps(encode_json(notice))


type Message = Alert | Notice
type MessageCallback = Callable[[Message], None]
"""Message consumer. It must not block, and may be called from any thread."""


class HealthFilter:
    """Default filter for sinks: passes alerts, failure notices and recovery notices."""

    def __init__(self) -> None:
        self._offline_sources: set[str] = set()
        self._next_drop_notice_times: dict[tuple[str, DiagnosticCode], float] = {}

    def accept_message(self, message: Message) -> bool:
        """Return whether to deliver `message`, and update its source's outage state.

        "dropped" notices are rate-limited per source and code.
        """
        if isinstance(message, Alert):
            return True
        source, kind = message.source, message.kind
        if kind in _OUTAGE_KINDS or message.code is DiagnosticCode.CAMERA_FAILED:
            self._offline_sources.add(source)
        elif kind in _READY_KINDS and source in self._offline_sources:
            if kind != "warm-up":  # alerts resume only once the warm-up has ended
                self._offline_sources.discard(source)
            return True
        elif kind == "dropped" and (now := monotonic()) >= self._next_drop_notice_times.get(
            key := (source, message.code), now
        ):
            self._next_drop_notice_times[key] = now + _MIN_DROP_NOTICE_INTERVAL_SECONDS
            return True
        return kind in _HEALTH_KINDS
