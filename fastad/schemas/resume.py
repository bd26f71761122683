"""The JSON of an index's cache entries and views, and the fit options that are hashed."""

from typing import Any

from msgspec import Struct, field, structs

from fastad.schemas.diagnostics import DiagnosticSchema

# Releases 0.4.0 to 0.6.0 hashed one of these names into the key of each file in `scans/`.
SCAN_LAYOUT, QUICK_SCAN_LAYOUT = "columns-1", "columns-1-quick"
# The arrays of a scan: the stored name and dtype of each score row field and each column of
# `Detections`. A column that has only default values is omitted.
ROW_ARRAYS = {
    "time": ("frames.time", "<f8"),
    "duration": ("frames.duration", "<f4"),
    "score": ("frames.score", "<f4"),
    "v": ("frames.v", "<u2"),
    "view_state": ("frames.view_state", "u1"),
    "activity": ("frames.activity", "u1"),
    "frame_size": ("frames.frame_size", "<u2"),
}
DETECTION_ARRAYS = {
    "frame_index": ("detections.frame_index", "<i8"),
    "box": ("detections.box", "<u2"),
    "score": ("detections.score", "<f4"),
    "reason_index": ("detections.reason_index", "u1"),
    "speed_ratio": ("detections.speed_ratio", "<f2"),
    "object_id": ("detections.object_id", "<i4"),
    "owner_id": ("detections.owner_id", "<i4"),
    "age_seconds": ("detections.age_seconds", "<f4"),
    "age_frames": ("detections.age_frames", "<i4"),
}
# Each field of each observation table is the array `observations.TABLE.INDEX.FIELD`. The frames
# that precede a trimmed scan are stored like the others, with `CONTEXT_PREFIX` before each name.
OBSERVATION_PREFIX, CONTEXT_PREFIX = "observations.", "context."
# The cues of the reasons of every model with tracks up to release 0.7.0, whose scans omit them.
RELEASE_0_7_CUES = (
    *("place", "direction", "speed", "speed", "shape", "presence", "size", "route", "route"),
    *("posture", "agitation", "dwell", "stillness", "removed", "presence", "presence", "presence"),
)
# Release 0.3.0 stored the bytes of these records as the array `rows`, and hashed this list's text.
RELEASE_0_3_ROW_FIELDS: list[Any] = [
    ("time", "<f8"),
    ("length", "<f4"),
    ("score", "<f4"),
    ("v", "<u2"),
    ("box", "<u2", (4,)),
    ("reason", "u1"),
    ("times", "<f2"),
    ("camera", "u1"),
    ("activity", "u1"),
]


class FitOptionsSchema(Struct, kw_only=True):
    """The fit options in the hash that names a resume directory or a camera's state directory.

    An option is hashed only if it differs from its default here. Give a new option the default that
    reproduces the earlier behavior, and existing directories keep their names. Never change a
    default. `bound` and `size` are hashed whenever the caller gives them, and always as floats.
    """

    bound: float | None = field(name="bound", default=None)
    size: float | None = field(name="size", default=None)

    def __post_init__(self) -> None:
        self.bound = None if self.bound is None else float(self.bound)
        self.size = None if self.size is None else float(self.size)

    def select_non_defaults(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, by stored name."""
        # msgspec's `omit_defaults` compares by identity, so it would keep an equal float.
        pairs = zip(structs.fields(self), structs.astuple(self), strict=True)
        return {info.encode_name: value for info, value in pairs if value != info.default}


class ScanStatsSchema(Struct, kw_only=True):
    """The frame sizes and frame counts of a scan."""

    frame_sizes: list[tuple[int, int]] = field(name="sizes")
    analyzed_count: int = field(name="analysed")
    unscored_count: int = field(name="unscored")
    slow_count: int = field(name="slow")


class ReadLogSchema(Struct, kw_only=True, omit_defaults=True):
    """The progress and the errors of reading a file. Time ranges are in seconds."""

    fraction_read: float = field(name="share")
    byte_offset: int = field(name="offset")
    first_frame: int = field(name="first_frame")
    notices: list[str] = field(name="notices")
    gaps: list[tuple[float, float]] = field(name="gaps")
    corrupt_ranges: list[tuple[float, float]] = field(name="corrupt_ranges")
    corrupt_count: int = field(name="damaged")
    early_end_cause: str | None = field(name="ended_early")
    is_interrupted: bool = field(name="is_interrupted")
    diagnostics: list[DiagnosticSchema] | None = field(name="diagnostics", default=None)
    sampled_ranges: list[tuple[float, float, float]] = field(name="sampled", default_factory=list)


class ObjectScoringSchema(Struct, kw_only=True):
    """How a scan's objects were scored. Times are those of its recording, in seconds."""

    previous_id: str = field(name="previous")  # the scan that the scorer received before, or ""
    offset: float = field(name="offset")
    track_id_prefix: str = field(name="prefix")
    pending_start: float = field(name="pending")
    uses_clock: bool = field(name="uses_clock")  # whether the model has quiet hours
    start_time: float | None = field(name="start_time")  # of the file, as Unix time


class ScanSchema(Struct, kw_only=True, omit_defaults=True):
    """One file's scan. Those of release 0.2.0 do not match, and are computed again."""

    id: str = field(name="key")  # unique to this version of the scan
    context_seconds: tuple[float, float] = field(name="history")  # before and after a frame
    model_name: str = field(name="model")
    stats: ScanStatsSchema = field(name="tally")
    read_log: ReadLogSchema = field(name="log")
    # Of a quick scan: the time ranges that a full scan need not decode again.
    skippable_ranges: list[tuple[float, float]] = field(name="skippable", default_factory=list)
    # The content ID and the relative offset of each file within `context_seconds`.
    context: list[tuple[str | None, float]] = field(name="context", default_factory=list)
    is_quick: bool = field(name="quick", default=False)  # whether it depends on undecoded frames
    objects: ObjectScoringSchema | None = field(name="objects", default=None)
    cues: tuple[str, ...] = field(name="cues", default=RELEASE_0_7_CUES)  # by `reason_index`


class BoundariesSchema(Struct, kw_only=True):
    """The first and last frames of a video."""

    frame_sizes: list[list[int]] = field(name="sizes")
    tolerances: list[float] = field(name="tolerances")
    last_time: float = field(name="last_time")
    duration: float = field(name="duration")
    frame_count: int = field(name="frame_count")
    is_rate_assumed: bool = field(name="is_rate_assumed")
    is_tail_estimated: bool = field(name="is_tail_estimated", default=False)


class HeaderSchema(Struct, array_like=True, kw_only=True):
    """The header of a video, stored as an array in this order."""

    stream_count: int
    origin: float | None
    creation_time: float | None
    duration: float
    is_clip: bool
    fps: float | None
    has_local_timestamps: bool = False


class ViewSchema(Struct, array_like=True, kw_only=True):
    """One view and its model, stored as an array in this order."""

    frame_size: tuple[int, int] | None
    model_name: str | None
    file_count: int
    fitted_seconds: float | None = None  # release 0.2.0 did not store it


class ViewsSchema(Struct, kw_only=True):
    """The file `views`."""

    views: list[ViewSchema] = field(name="views")
    view_indexes: dict[str, int] = field(name="places")  # by content ID, or by legacy key
