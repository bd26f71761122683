"""What `fastad watch` prints, sends to sinks, and keeps in its state directory.

A spool file holds one alert or notice, which is delivered verbatim, or one notification.
"""

from datetime import datetime

import numpy as np
from msgspec import Struct, field

from fastad.schemas.results import Pixels, SignedSeconds


class AlertSchema(Struct, kw_only=True):
    """The first keys of an alert. Those of `EventSchema` follow in the same JSON object."""

    source: str = field(name="source")
    state: str = field(name="state")  # "open" or "closed"
    id: str = field(name="id")
    time: str = field(name="time")  # ISO 8601
    snapshot_path: str | None = field(name="snapshot")
    clip_path: str | None = field(name="clip")


class AlertContextSchema(Struct, kw_only=True, omit_defaults=True):
    """The last keys of an alert, which a report uses. Releases up to 0.3.0 have none of them."""

    threshold: float | None = field(name="threshold", default=None)
    frame_size: tuple[Pixels, Pixels] | None = field(name="frame_size", default=None)
    clip_start: SignedSeconds | None = field(name="clip_start", default=None)


class NoticeSchema(Struct, kw_only=True, omit_defaults=True):
    """A notice. Its `state` is always "notice", which distinguishes it from an alert."""

    source: str = field(name="source")
    kind: str = field(name="kind")
    text: str = field(name="text")
    time: str = field(name="time")  # ISO 8601
    path: str | None = field(name="path", default=None)
    state: str = field(name="state")
    code: str = field(name="code", default="unspecified")


class CameraStateSchema(Struct, kw_only=True):
    """The file `camera.json` in a camera's state directory.

    Attributes:
        key: A hash of the camera and its training settings, without the regions.
        regions: A hash of the regions that the saved model was fitted for.
        region_frame_size: The (width, height) in pixels that they refer to, if there are any.
        masked_until: Sample frames up to this time have a mask, as until release 0.8.0.
    """

    key: str = field(name="key")
    regions_digest: str = field(name="regions")
    region_frame_size: tuple[int, int] | None = field(name="region_frame_size")
    masked_until: float = field(name="masked_until")


class NotificationSchema(Struct, kw_only=True, omit_defaults=True):
    """A queued message for a person. The fields after `link` are those that a summary needs.

    Attributes:
        level: "event", "failure", "recovery" or "summary".
        title: Its title, as plain text.
        lines: Its body, likewise.
        link: A page of the inbox, if any.
        start: The time of the first thing that it reports.
        end: That of the last.
        score: The highest score of its events.
        event_counts: The number of its events, by camera.
        statuses: The last failure or recovery of each source.
    """

    level: str = field(name="level")
    title: str = field(name="title")
    lines: list[str] = field(name="lines")
    link: str | None = field(name="link", default=None)
    start: datetime = field(name="start")
    end: datetime = field(name="end")
    score: float = field(name="score", default=0.0)
    event_counts: dict[str, int] = field(name="event_counts", default_factory=dict)
    statuses: dict[str, str] = field(name="statuses", default_factory=dict)


class SampleSchema(Struct, kw_only=True):
    """The arrays of a safetensors file that holds consecutive training frames.

    Attributes:
        times: Shape (frames,), float64, increasing, in seconds of monitored time.
        pyramids: Shape (frames, pixels of a pyramid), uint8.
        frame_size: Shape (2,), int64, the source's width and height in pixels.
    """

    timestamps: np.ndarray = field(name="times")
    pyramids: np.ndarray = field(name="pyramids")
    frame_size: np.ndarray = field(name="size")
