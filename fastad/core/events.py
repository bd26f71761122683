"""Anomalous time intervals."""

import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from fastad.utils.timecodes import format_timecode

EVENT_GAP_SECONDS = 1.0  # an event ends after this long below the threshold
MAX_EVENT_SECONDS = 300.0  # a longer event is split, unless its object is stationary
MAX_NEAR_MISSES = 10  # per result
STATIONARY_CUES = frozenset({"stillness", "removed", "dwell"})
REQUESTED_CUES = frozenset({"description", "learned"})  # of what the user asked to have reported
QUIET_VIEW_REASON = "something moves in a view that is usually empty"

_OWNER_PHRASE = ", by the object that passed "
_OWNER_PATTERN = re.compile(f"{_OWNER_PHRASE}[^,]*")

type TrajectoryPoint = tuple[float, ...]  # a time in seconds first, and a box in pixels last


class Owner(NamedTuple):
    """The tracked object that left or removed something.

    Attributes:
        id: The track's ID, which is the last of `Event.objects`.
        passed_at: Time in seconds at which it reached the box. It is negative in an earlier file.
        trajectory: Its positions around that time, as (time, x, y, width, height).
    """

    id: str
    passed_at: float
    trajectory: tuple[TrajectoryPoint, ...]


@dataclass(frozen=True)
class Event:
    """A time interval in which the video is anomalous.

    Times are seconds from the start of the input. Frame indexes are 0-based and inclusive.

    Attributes:
        start: Timestamp of the first frame.
        end: Time at which the last frame ends.
        peak: Timestamp of the peak frame, which has the highest score. In a camera event, it is the
            frame in which the fault was detected.
        first_frame: Index of the first frame.
        last_frame: Index of the last frame.
        peak_frame: Index of the peak frame.
        score: Anomaly score of the peak frame. That of a camera event is at least the threshold.
        box: (x, y, width, height) of the anomaly in the peak frame, in pixels as a player displays
            it.
        reason: Human-readable explanation.
        cue: Machine-readable category of `reason`.
        stream: 0-based index among the input's video streams.
        damaged: Whether the event overlaps frames that may be corrupt.
        id: Identifier that is safe as a file name. For a recording, it derives from the content and
            the peak frame; for a live camera, it is the alert's. None from a `Detector`.
        time: Zone-aware wall-clock time of `start`, or None if it is unknown. Like `id` and the
            following attributes, it is ignored when events are compared.
        objects: IDs of the event's tracks: its own first, and that of `owner` last.
        owner: For something left or removed, the object that brought or took it, if known.
        trajectory: The object's box over time, as at most 64 of (time, score, x, y, width, height).
            It is empty unless the model tracks objects; `Result.get_trajectory` covers all events.
        label: What the object is, such as "person" or "other", or None if it was not recognized.
        sequence_number: Identifies an object's event among those of one scan or stream while its
            other attributes change. It is not stored.
    """

    start: float
    end: float
    peak: float
    first_frame: int
    last_frame: int
    peak_frame: int
    score: float
    box: tuple[int, int, int, int]
    reason: str
    cue: str
    stream: int = 0
    damaged: bool = False
    id: str | None = field(default=None, compare=False)
    time: datetime | None = field(default=None, compare=False)
    objects: tuple[str, ...] = field(default=(), compare=False)
    owner: Owner | None = field(default=None, compare=False, repr=False)
    trajectory: tuple[TrajectoryPoint, ...] = field(default=(), compare=False, repr=False)
    label: str | None = field(default=None, compare=False)
    sequence_number: int | None = field(default=None, compare=False, repr=False)


def describe_owner(passed_at: float | datetime) -> str:
    """Return the clause of a reason that gives the time `passed_at` of its owner."""
    if isinstance(passed_at, datetime):
        return f"{_OWNER_PHRASE}at {passed_at:%H:%M:%S}"
    if passed_at < 0:
        return f"{_OWNER_PHRASE}just before this file"
    return f"{_OWNER_PHRASE}at {format_timecode(passed_at)}"


def assign_label(event: Event, label: str | None) -> Event:
    """Return `event` with `label`, which also starts its reason. An earlier label is kept."""
    if event.label or not label:
        return event
    reason = event.reason if label == "other" else f"{label}: {event.reason}"
    return replace(event, label=label, reason=reason)


def assign_event_time(event: Event, time: datetime) -> Event:
    """Return `event` with the wall-clock `time` of its start, which its reason then uses too."""
    if not event.owner:
        return replace(event, time=time)
    clause = describe_owner(time + timedelta(seconds=event.owner.passed_at - event.start))
    return replace(event, time=time, reason=_OWNER_PATTERN.sub(clause, event.reason))


def shift_event(event: Event, offset_seconds: float) -> Event:
    """Return `event` with `offset_seconds` added to its times, except the wall-clock ones."""

    def shift_points(points: tuple[TrajectoryPoint, ...]) -> tuple[TrajectoryPoint, ...]:
        return tuple((round(time + offset_seconds, 3), *values) for time, *values in points)

    reason, owner = event.reason, event.owner
    if owner:
        passed_at = round(owner.passed_at + offset_seconds, 3)
        owner = Owner(owner.id, passed_at, shift_points(owner.trajectory))
        reason = reason if event.time else _OWNER_PATTERN.sub(describe_owner(passed_at), reason)
    return replace(
        event,
        start=round(event.start + offset_seconds, 3),
        peak=round(event.peak + offset_seconds, 3),
        end=round(event.end + offset_seconds, 3),
        reason=reason,
        owner=owner,
        trajectory=shift_points(event.trajectory),
    )


def qualify_object_ids(event: Event, prefix: str) -> Event:
    """Return `event` with `prefix` before each object ID that is still a bare track number."""

    def qualify_id(object_id: str) -> str:
        return prefix + object_id if object_id.isdigit() else object_id

    owner = event.owner and event.owner._replace(id=qualify_id(event.owner.id))
    return replace(event, objects=tuple(map(qualify_id, event.objects)), owner=owner)
