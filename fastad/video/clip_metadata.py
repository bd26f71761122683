"""The container of a clip, and the metadata that identifies fastad's clips and recaps."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, NamedTuple

import av
from av.container import InputContainer, OutputContainer

from fastad.errors import InputError
from fastad.utils.files import StrPath
from fastad.utils.timecodes import TimeRange
from fastad.video.media_stream import open_media

CLIP_COMMENT = "fastad clip"
RECAP_COMMENT = "fastad recap"
# An MP4 `free` box ends each recap. Unlike a tag, it is found in one read, and no editor copies it.
RECAP_TRAILER = (8 + len(RECAP_COMMENT)).to_bytes(4) + b"free" + RECAP_COMMENT.encode()
_ORIGIN_TAG = "album"  # one of the few tags that MP4, AVI and Matroska all store
# Players handle edit lists inconsistently, so a clip starts at time 0 by negative CTS offsets.
_MP4_OPTIONS = {"use_editlist": "0", "movflags": "+negative_cts_offsets"}


class ClipOrigin(NamedTuple):
    """The source of an exported clip. Times are seconds from the start of the recording.

    Attributes:
        content_id: The content ID of the recording.
        label: The name of the subdirectory that the clip was written to.
        event_range: The time range of the clip's event or verdict.
        clip_range: A time range that contains all frames of the clip.
    """

    content_id: str
    label: str
    event_range: TimeRange
    clip_range: TimeRange

    def format_tag(self) -> str:
        """Return the comma-separated metadata value that `read_clip_origin` parses."""
        times = (
            self.event_range.start,
            self.event_range.end,
            self.clip_range.start,
            self.clip_range.end,
        )
        return ",".join([self.content_id, self.label, *(f"{time:.3f}" for time in times)])


def create_clip_container(
    file: IO[bytes],
    container_format: str,
    origin: ClipOrigin | None = None,
    start_time: datetime | None = None,
) -> OutputContainer:
    """Open an output container whose metadata identifies it as a fastad clip.

    Args:
        file: The binary file to write to.
        container_format: An FFmpeg muxer name, such as "mp4".
        origin: The source of the clip, to store in its metadata.
        start_time: Zone-aware wall-clock time of the first frame, to store as `creation_time`.
    """
    options = {"fflags": "+bitexact"} | (_MP4_OPTIONS if container_format == "mp4" else {})
    container = av.open(file, "w", container_format, options)
    container.metadata["comment"] = CLIP_COMMENT
    if origin:
        container.metadata[_ORIGIN_TAG] = origin.format_tag()
    if start_time:
        container.metadata["creation_time"] = f"{start_time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    return container


def has_clip_comment(container: InputContainer) -> bool:
    """Return whether the `comment` tag of `container` is `CLIP_COMMENT`."""
    return _get_tag(container, "comment") == CLIP_COMMENT


def is_fastad_clip(path: StrPath) -> bool:
    """Return whether `path` is a clip that fastad wrote. False for a pipe or an unreadable file."""
    return _read_origin_tag(path) is not None


def is_fastad_recap(path: StrPath) -> bool:
    """Return whether `path` is a recap of fastad's. False for a pipe or an unreadable file."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            file.seek(-len(RECAP_TRAILER), os.SEEK_END)
            return file.read(len(RECAP_TRAILER)) == RECAP_TRAILER
    return False


def read_clip_origin(path: StrPath) -> ClipOrigin | None:
    """Return the origin stored in the clip at `path`, or None if the file has no valid one."""
    with suppress(ValueError):
        content_id, label, *times = (_read_origin_tag(path) or "").split(",")
        event_start, event_end, clip_start, clip_end = map(float, times)
        return ClipOrigin(
            content_id, label, TimeRange(event_start, event_end), TimeRange(clip_start, clip_end)
        )
    return None


def _read_origin_tag(path: StrPath) -> str | None:
    """Return the origin tag of a clip ("" if it has none), or None if `path` is not a clip."""
    if os.path.isfile(path):
        with suppress(InputError), open_media(os.fspath(path)) as media:
            if has_clip_comment(media.container):
                return _get_tag(media.container, _ORIGIN_TAG)
    return None


def _get_tag(container: InputContainer, name: str) -> str:
    """Return the value of the metadata tag `name`, or "".

    Matroska stores tag names in upper case, and FFmpeg reads AVI's album tag as `product`.
    """
    keys = name, name.upper(), *(["product"] if name == _ORIGIN_TAG else [])
    return next(filter(None, map(container.metadata.get, keys)), "")
