"""The JSON bodies of the API. Their docstrings are the descriptions in the OpenAPI document."""

import datetime
import os
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fastad.live.camera_status import CameraState
from fastad.store.event_verdicts import VerdictLabel
from fastad.store.inbox import EventStatus
from fastad.teaching.teacher import TeachingState
from fastad.utils.text import escape_unprintable

type ClipState = Literal["ready", "pending", "missing"]

MAX_REGION_COUNT, MAX_VERTEX_COUNT = 32, 64

_Coordinate = Annotated[float, Field(ge=-99_999, le=99_999)]
_Polygon = Annotated[
    list[tuple[_Coordinate, _Coordinate]], Field(min_length=3, max_length=MAX_VERTEX_COUNT)
]


class _Model(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid")


class Error(_Model):
    """Why a request failed."""

    detail: str
    """One sentence."""


class Sighting(_Model):
    """What an event and a track have in common."""

    id: str
    camera_id: str
    camera: str
    """The camera's name."""
    time: datetime.datetime | None
    """Its start on the camera's clock, or null if that is unknown."""
    file: str | None
    """The name of the recording in which it starts, or null for a live camera."""
    start: float
    """Seconds from the start of that recording."""
    duration: float
    """Seconds."""
    score: float
    box: tuple[int, int, int, int]
    """X, y, width and height at its peak, in pixels."""
    frame_size: tuple[int, int]
    """The width and height that `box` refers to."""
    thumbnail_url: str
    """A small picture of the object, for lists."""
    picture_url: str
    """The whole frame with the box drawn on it, or else the thumbnail."""
    clip_url: str
    """An H.264 MP4."""
    clip_state: ClipState
    """Whether a live camera has saved the clip. An archive's video is checked only on request."""


class Event(Sighting):
    """An anomaly."""

    reason: str
    cue: str
    """The category of `reason`."""
    status: EventStatus
    """Its verdict. Without one it is new, or silenced by a verdict on another event."""
    silenced_by: str | None
    """The ID of that other event."""
    is_open: bool
    """Whether it is still going on. Its score, duration and reason may then change."""


class EventDetail(Event):
    """An event, with what a list omits."""

    silenced_count: int
    """The number of other events that its verdict silences."""
    clip_boxes: list[list[float]]
    """Each [seconds in the clip, x, y, width, height]. Empty if the boxes are drawn on the clip."""


class MarkedEvent(EventDetail):
    """An event whose verdict has just been given or undone."""

    effect: str
    """What that did, in words."""


class EventPage(_Model):
    """A part of a list of events."""

    events: list[Event]
    next_cursor: str | None
    """The `cursor` of the next page, or null if this is the last."""


class EventCounts(_Model):
    """Numbers of events by status."""

    new: int = 0
    silenced: int = 0
    normal: int = 0
    incident: int = 0


class Inbox(_Model):
    """The state of the index's events."""

    revision: int
    """Changes whenever an event is added, changed or deleted."""
    counts: EventCounts
    cameras: dict[str, EventCounts]
    """The counts by camera ID."""


class Server(_Model):
    """What the server and its index support."""

    version: str
    is_demo: bool
    has_password: bool
    has_cameras: bool
    """Whether it runs any."""
    is_read_only: bool
    """Whether verdicts cannot be stored."""
    has_embeddings: bool
    """Whether tracks are embedded, which a search by text needs."""


class Verdict(_Model):
    """A judgment of an event."""

    label: VerdictLabel


class Track(Sighting):
    """An object that a search found."""

    label: str | None
    """The kind of object, or null if the track is not embedded."""
    similarity: float | None
    """How well it fits the text. It is comparable only within one search."""


class Gap(_Model):
    """A time range in which nothing could have been found."""

    camera_id: str
    camera: str
    start: datetime.datetime
    end: datetime.datetime


class SearchResult(_Model):
    """The matches of a search, and what it could not see."""

    matches: list[Track]
    match_count: int
    """The number of matches before `limit` was applied."""
    description: str
    """What was searched."""
    notes: list[str]
    """What was not scanned, or was scanned with limits. Without any, the whole range was."""
    unscanned: list[Gap]
    """The longest 1,000 gaps, in time order."""


class Recap(_Model):
    """The video of one day's events, except the normal and the silenced ones."""

    date: datetime.date
    camera_id: str | None
    state: Literal["ready", "encoding", "empty", "failed"] = "empty"
    """While it is encoding, repeat the request."""
    progress: float = 0.0
    """The encoded fraction."""
    event_count: int
    video_url: str | None = None
    """An H.264 MP4, once it is ready."""
    notes: list[str]
    """What was not scanned that day, what the video omits, or why it failed."""
    previous_date: datetime.date | None
    """The latest earlier day that has such an event."""
    next_date: datetime.date | None
    """The earliest later one."""


class NewRegions(_Model):
    """Polygons, each a list of [x, y] in pixels of the camera's `regions.frame_size`."""

    watch: list[_Polygon] = Field(max_length=MAX_REGION_COUNT)
    """Only these are watched. Without any, the whole frame is."""
    ignore: list[_Polygon] = Field(max_length=MAX_REGION_COUNT)


class Regions(_Model):
    """The polygons that a camera watches and ignores, each a list of [x, y]."""

    watch: list[list[tuple[float, float]]]
    ignore: list[list[tuple[float, float]]]
    frame_size: tuple[int, int]
    """The width and height that they refer to."""


class CameraHealth(_Model):
    """What a running camera is doing."""

    state: CameraState
    cause: str | None
    """Why it has that state, or what limits detection while it is watching."""
    since: datetime.datetime
    """When it entered that state."""
    warm_up_fraction: float | None
    last_frame_time: datetime.datetime | None
    fps: float | None
    dropped_frame_count: int
    reconnection_count: int


class Teaching(_Model):
    """How far a running camera's ranker has learned its incidents."""

    state: TeachingState
    message: str
    """Why it is off, what it waits for, what it has learned from, or why it failed."""


class Camera(_Model):
    """A camera that the server runs, or of which the index has footage."""

    id: str
    name: str
    health: CameraHealth | None
    """Null if this server does not run it."""
    teaching: Teaching | None
    """Null if this server does not run it."""
    frame_size: tuple[int, int] | None
    picture_url: str | None
    first_time: datetime.datetime | None
    """The start of its footage in the index, if that has a clock."""
    last_time: datetime.datetime | None
    counts: EventCounts
    regions: Regions | None
    regions_problem: str | None
    """Why its regions cannot be replaced, or null if they can."""


def format_file_name(path: str) -> str:
    """Return `path` as the `file` of a `Sighting`."""
    return escape_unprintable(os.path.basename(path))
