"""One line of `fastad detect --json`. A field that has a default may be absent from a file."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from fastad.schemas.diagnostics import DiagnosticSchema

RESULTS_VERSION = 1

Seconds = Annotated[float, Meta(ge=0, lt=1e9)]
SignedSeconds = Annotated[float, Meta(gt=-1e9, lt=1e9)]
Pixels = Annotated[int, Meta(ge=0, lt=2**17)]
StreamIndex = Annotated[int, Meta(ge=0)]
TrajectoryPoint = Annotated[list[float], Meta(min_length=6, max_length=6)]
"""Time in seconds, score, and the box's x, y, width and height in pixels."""
TrackPoint = Annotated[list[float], Meta(min_length=5, max_length=5)]
"""Time in seconds, and the box's x, y, width and height in pixels."""


class VersionSchema(Struct, kw_only=True):
    """The field that is checked first, since a later version may change all the others."""

    version: int = field(name="version")


class TrackSchema(Struct, kw_only=True):
    """A tracked object that an event names."""

    id: str = field(name="id")
    start: SignedSeconds = field(name="start")
    end: SignedSeconds = field(name="end")
    trajectory: list[TrackPoint] = field(name="trail")


class OwnerSchema(Struct, kw_only=True):
    """The tracked object that left or removed something."""

    id: str = field(name="id")
    passed_at: SignedSeconds = field(name="passed_at")
    trajectory: list[TrackPoint] = field(name="trail")


class EventSchema(Struct, kw_only=True):
    """An event or a near miss."""

    start: Seconds = field(name="start")
    end: Seconds = field(name="end")
    peak: Seconds = field(name="peak")
    first_frame: int = field(name="first_frame")
    last_frame: int = field(name="last_frame")
    peak_frame: int = field(name="peak_frame")
    score: float = field(name="score")
    box: tuple[Pixels, Pixels, Pixels, Pixels] = field(name="box")
    reason: str = field(name="reason")
    cue: str = field(name="cue", default="")
    stream_index: StreamIndex = field(name="stream", default=0)
    is_corrupt: bool = field(name="damaged", default=False)
    id: str | None = field(name="id", default=None)
    time: str | None = field(name="time", default=None)  # ISO 8601
    object_ids: list[str] | UnsetType = field(name="objects", default=UNSET)
    owner: OwnerSchema | UnsetType = field(name="owner", default=UNSET)
    trajectory: list[TrajectoryPoint] | UnsetType = field(name="trail", default=UNSET)
    label: str | UnsetType = field(name="label", default=UNSET)


class CameraSchema(Struct, kw_only=True):
    """The display size of the frames, and the 1-based index of the camera view."""

    width: Pixels = field(name="width")
    height: Pixels = field(name="height")
    view: int | None = field(name="view", default=None)
    id: str | None = field(name="id", default=None)
    name: str | None = field(name="name", default=None)


class ActivitySchema(Struct, kw_only=True):
    """Activity outside events."""

    object_seconds: Seconds = field(name="objects")
    weather_seconds: Seconds = field(name="weather", default=0.0)


class GapSchema(Struct, kw_only=True):
    """A time range that has no frames."""

    start: Seconds = field(name="start")
    end: Seconds = field(name="end")


class SampledRangeSchema(Struct, kw_only=True):
    """A time range in which only keyframes were decoded, and their longest interval."""

    start: Seconds = field(name="start")
    end: Seconds = field(name="end")
    interval: Seconds = field(name="interval")


class QuickCoverageSchema(Struct, kw_only=True):
    """The coverage of a quick scan. The guarantee is the longest `interval` of its ranges."""

    guarantee: Seconds = field(name="guarantee")
    sampled_ranges: list[SampledRangeSchema] = field(name="sampled")


class TimeRangeSchema(Struct, kw_only=True):
    """The requested time range. An `end` of None is the end of the input."""

    start: Seconds = field(name="start", default=0.0)
    end: Seconds | None = field(name="end", default=None)


class ScoreTimelineSchema(Struct, kw_only=True):
    """The downsampled frame scores."""

    timestamps: list[float] = field(name="times")
    scores: list[float] = field(name="scores")


class AdjacentFileSchema(Struct, kw_only=True):
    """An adjacent file of the same recording."""

    path: str = field(name="path")
    offset: SignedSeconds = field(name="offset")
    duration: Seconds = field(name="duration")
    size_bytes: int = field(name="bytes")
    content_id: str | None = field(name="content_id")


class StreamSchema(Struct, kw_only=True):
    """The fields of `ResultSchema` that are specific to one video stream."""

    stream_index: StreamIndex = field(name="stream")
    frame_count: int = field(name="frames")
    duration: Seconds = field(name="duration")
    camera: CameraSchema | None = field(name="camera")
    threshold: float | None = field(name="threshold")
    analyzed_count: int = field(name="analysed", default=0)
    gaps: list[GapSchema] = field(name="gaps")
    content_id: str | None = field(name="content_id", default=None)
    normal_activity: ActivitySchema | None = field(name="normal_activity", default=None)
    adjacent_files: list[AdjacentFileSchema] = field(name="joined", default_factory=list)
    continued_until: float = field(name="continued_until", default=0.0)
    score_timeline: ScoreTimelineSchema = field(name="track")
    trajectory: list[TrajectoryPoint] = field(name="trail", default_factory=list)
    recording_id: str | UnsetType | None = field(name="recording_id", default=UNSET)
    quick: QuickCoverageSchema | UnsetType = field(name="quick", default=UNSET)


class AlertInfoSchema(Struct, kw_only=True):
    """The origin of a result that was made from a live alert."""

    source: str = field(name="source")
    is_closed: bool = field(name="closed")
    snapshot: str | None = field(name="snapshot")
    offset: SignedSeconds = field(name="offset")
    clip_error: str | None = field(name="clip_error")


class ResultSchema(Struct, kw_only=True):
    """One input, with the events of all its video streams."""

    path: str = field(name="path")
    frame_count: int = field(name="frames")
    duration: Seconds = field(name="duration")
    is_complete: bool = field(name="complete", default=True)
    error: str | None = field(name="error")
    events: list[EventSchema] = field(name="events")
    version: int = field(name="version", default=RESULTS_VERSION)
    method: str | None = field(name="method")
    is_self_trained: bool = field(name="learned_from_itself", default=False)
    camera: CameraSchema | None = field(name="camera")
    threshold: float | None = field(name="threshold")
    analyzed_count: int = field(name="analysed", default=0)
    normal_activity: ActivitySchema | None = field(name="normal_activity", default=None)
    near_misses: list[EventSchema] = field(name="near_misses")
    gaps: list[GapSchema] = field(name="gaps")
    notices: list[str] = field(name="notices")
    time_range: TimeRangeSchema = field(name="period", default_factory=TimeRangeSchema)
    recorded_at: str | None = field(name="recorded_at", default=None)  # ISO 8601
    size_bytes: int | None = field(name="bytes", default=None)
    content_id: str | None = field(name="content_id", default=None)
    fps: float | None = field(name="fps", default=None)
    score_timeline: ScoreTimelineSchema = field(name="track")
    trajectory: list[TrajectoryPoint] = field(name="trail", default_factory=list)
    adjacent_files: list[AdjacentFileSchema] = field(name="joined", default_factory=list)
    continued_until: float = field(name="continued_until", default=0.0)
    stream_index: StreamIndex = field(name="stream", default=0)
    other_streams: list[StreamSchema] = field(name="other_streams", default_factory=list)
    recording_id: str | UnsetType | None = field(name="recording_id", default=UNSET)
    offset_change: str | UnsetType = field(name="offset_change", default=UNSET)  # ISO 8601
    camera_id: str | UnsetType = field(name="camera_id", default=UNSET)  # only if camera is null
    alert: AlertInfoSchema | UnsetType = field(name="alert", default=UNSET)
    diagnostics: list[DiagnosticSchema] | None = field(name="diagnostics", default=None)
    tracks: list[TrackSchema] | UnsetType = field(name="objects", default=UNSET)
    quick: QuickCoverageSchema | UnsetType = field(name="quick", default=UNSET)
