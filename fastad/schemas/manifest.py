"""The manifest of a directory of clips."""

from typing import Literal

from msgspec import Struct, field

MANIFEST_FORMAT, MANIFEST_VERSION = "fastad clips", 1


class SourceFileSchema(Struct, kw_only=True):
    """A file that a clip was cut from."""

    path: str = field(name="path")
    size_bytes: int = field(name="bytes")
    sha256: str = field(name="sha256")


class FrameTimeSchema(Struct, kw_only=True):
    """The position of one of a clip's frames in the footage."""

    source: str = field(name="source")
    seconds: float = field(name="seconds")  # from the start of `source`
    time: str | None = field(name="time")  # ISO 8601


class ClipSchema(Struct, kw_only=True):
    """One clip."""

    path: str = field(name="file")  # relative to the manifest, with forward slashes
    size_bytes: int = field(name="bytes")
    sha256: str = field(name="sha256")
    encoding: Literal["copied", "re-encoded"] = field(name="encoding")
    overlays: list[str] = field(name="drawn")  # "box" and "clock"
    camera: str = field(name="camera")
    stream: int = field(name="stream")
    first_frame: FrameTimeSchema = field(name="first_frame")
    last_frame: FrameTimeSchema = field(name="last_frame")
    event_ids: list[str] = field(name="events")
    reasons: list[str] = field(name="reasons", default_factory=list)  # since 0.8.0
    sources: list[SourceFileSchema] = field(name="sources")
    fastad_version: str = field(name="fastad")


class ManifestSchema(Struct, kw_only=True):
    """The file's one object."""

    format: str = field(name="format")
    version: int = field(name="version")
    clips: list[ClipSchema] = field(name="clips")
