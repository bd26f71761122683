"""Report previews: their time ranges, and still pictures within a byte budget."""

import os
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from fastad.core.events import Event
from fastad.errors import InputError, get_error_message
from fastad.export.rendering import (
    FrameRenderer,
    FrameSize,
    convert_to_pil_image,
    encode_image,
    fit_size_to_budget,
)
from fastad.sources.video_segment import MAX_LATE_START_SECONDS, VideoSegment, read_segment
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import TimeRange

# The time shown before and after each key moment. A range may start MAX_LATE_START_SECONDS late.
_LEAD_SECONDS, _TRAIL_SECONDS, _NEAR_MISS_TRAIL_SECONDS = 2.0, 1.5, 0.5
_MIN_CUT_SECONDS = 4.0  # a shorter interval between two key moments is shown
PIXELS_PER_BYTE, _MAX_STILL_PIXELS = 3.3, 1280 * 720
_BYTES_PER_FRAME_TIME = 6  # in the page's JSON


class Preview(NamedTuple):
    """Encoded preview of an event, or a still picture.

    Attributes:
        thumbnail: WebP image of the peak frame.
        frame_size: Source (width, height) at the peak, which box coordinates refer to.
        video: H.264 video in MP4; empty for a still picture.
        frame_times: Source time of each frame of `video`, in seconds.
        frame_duration: Seconds for which `video` shows each frame.
        speed: Playback speed relative to the source.
    """

    thumbnail: bytes
    frame_size: FrameSize
    video: bytes = b""
    frame_times: Sequence[float] = ()
    frame_duration: float = 0.0
    speed: float = 1.0

    @property
    def size_bytes(self) -> int:
        """The part of the byte budget that the preview uses."""
        return len(self.thumbnail) + len(self.video) + _BYTES_PER_FRAME_TIME * len(self.frame_times)


def get_preview_ranges(event: Event, is_near_miss: bool = False) -> list[TimeRange]:
    """Return disjoint ranges from before the cause of `event` through its peak, in time order.

    They surround its key moments: its owner's appearance and arrival, its start and its peak. The
    long intervals between those are cut, since decoding dominates the cost of a report. Times are
    negative in an earlier file.
    """
    times = [event.start, event.peak]
    if event.cue == "changed":  # its start is any earlier time at which the spot was visible
        times[0] = event.trajectory[0][0] if event.trajectory else event.peak
    if owner := event.owner:
        times += [owner.passed_at, *(point[0] for point in owner.trajectory[:1])]
    trail_seconds = _NEAR_MISS_TRAIL_SECONDS if is_near_miss else _TRAIL_SECONDS
    return merge_ranges(
        ((time - _LEAD_SECONDS, time + trail_seconds) for time in times), _MIN_CUT_SECONDS
    )


def get_still_range(time: float) -> TimeRange:
    """Return the range whose last frame is displayed at `time`, even if it starts late."""
    return TimeRange(time - MAX_LATE_START_SECONDS, time + 1e-3)


def create_still_preview(task: tuple[VideoSegment, int]) -> Preview:
    """Encode the last frame for `task`: (segment, byte budget). Runs in a worker."""
    segment, max_bytes = task
    ((_, frame),) = deque(read_segment(*segment), maxlen=1)
    renderer = FrameRenderer(_fit_still_size(frame.display_size, max_bytes))
    image = convert_to_pil_image(renderer.render_frame(frame))
    return Preview(encode_thumbnail(image, max_bytes), frame.display_size)


def create_snapshot_preview(task: tuple[str, int]) -> Preview:
    """Encode a preview with no video for `task`: (snapshot path, byte budget). Runs in a worker."""
    path, max_bytes = task
    snapshot = read_snapshot(path)
    image = snapshot.resize(_fit_still_size(snapshot.size, max_bytes))
    return Preview(encode_thumbnail(image, max_bytes), snapshot.size)


def _fit_still_size(frame_size: FrameSize, max_bytes: int) -> FrameSize:
    return fit_size_to_budget(frame_size, min(_MAX_STILL_PIXELS, 2 * PIXELS_PER_BYTE * max_bytes))


def read_snapshot(path: str) -> Image.Image:
    """Return the JPEG snapshot at `path` as an RGB image, or raise InputError."""
    if not os.path.isfile(path):
        raise InputError(path, "the snapshot was not saved, or has been moved")
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            return image.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(path, f"the snapshot is unreadable: {get_error_message(error)}") from error


def encode_thumbnail(image: Image.Image, max_bytes: int) -> bytes:
    """Return `image` as WebP, at a lower quality if that is needed to fit in `max_bytes`."""
    for quality in (70, 40, 15):
        thumbnail = encode_image(image, "webp", quality=quality, method=2)
        if len(thumbnail) < max_bytes:
            break
    return thumbnail
