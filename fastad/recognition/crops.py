"""The images of tracks that an encoder receives."""

from collections.abc import Generator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from fastad.sources.base import Source
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import read_segment
from fastad.thumbnails.crops import fit_interval
from fastad.thumbnails.stills import Still, StillRenderer
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex

MAX_CROP_SIDE = 224
_MARGIN = 0.15  # on each side, as a fraction of the box's longer side
_MIN_SIDE_FRACTION = 0.12  # of the frame's shorter side


@dataclass(eq=False)
class Crop:
    """One picture of a track.

    Attributes:
        object_id: The track's number.
        time: Timestamp of its frame, in seconds.
        box: The object's (x, y, width, height), in display pixels.
        score: The detector's score of the track at about that time.
        embedding: The encoder's unit vector, once it has been computed.
        descriptor: Its descriptor, which only the appearance cue needs.
    """

    object_id: int
    time: float
    box: Sequence[float]
    score: float = 0.0
    embedding: np.ndarray | None = field(default=None, repr=False)
    descriptor: np.ndarray | None = field(default=None, repr=False)


def extract_crop_image(still: Still, box: Sequence[float]) -> np.ndarray:
    """Return a square around `box` in `still`, as uint8 RGB of shape (height, width, 3).

    It is not square if the frame is too small for that, and is never enlarged.
    """
    x, y, width, height = (value * still.size[0] / still.frame_size[0] for value in box)
    side = max((1 + 2 * _MARGIN) * max(width, height), _MIN_SIDE_FRACTION * min(still.size))
    left, right = fit_interval(x + width / 2, side, still.size[0])
    top, bottom = fit_interval(y + height / 2, side, still.size[1])
    size = min(right - left, MAX_CROP_SIDE), min(bottom - top, MAX_CROP_SIDE)
    return np.asarray(still.crop_image((left, top, right, bottom), size))


def read_crop_images(
    source: Source,
    frame_rate: FrameRate,
    crops: Sequence[Crop],
    index: PacketIndex | None = None,
    *,
    offset_seconds: float = 0.0,
) -> Generator[tuple[Crop, np.ndarray]]:
    """Yield each of `crops` with its image, in time order, decoding only the GOPs that have one.

    `index` is that of `source`, if the caller has it. `source` starts at `offset_seconds` in the
    time of `crops`.

    Raises:
        InputError: `source` cannot be read again.
    """
    if not crops:
        return
    if isinstance(source, VideoFile):
        source = copy(source)
        source.sampler = source.read_hook = None
    crops = sorted(crops, key=lambda crop: crop.time)
    times = {crop: round(crop.time - offset_seconds, 6) for crop in crops}
    end_time, renderer = times[crops[-1]] + 1, StillRenderer(is_full_size=True)
    index = index or source.index_packets(frame_rate, end_time)
    for seek_point, group in groupby(crops, lambda c: index.find_seek_point_by_time(times[c])):
        gop_crops = list(group)
        time_range = TimeRange(times[gop_crops[0]], end_time)
        segment = read_segment(source, time_range, frame_rate, seek_point, index.frame_duration)
        with closing(segment) as frames:
            (time, frame), still = next(frames), None
            for crop in gop_crops:
                min_time = times[crop] - index.frame_duration / 2
                while time < min_time and (item := next(frames, None)):
                    (time, frame), still = item, None
                still = still or renderer.render_still(frame)
                yield crop, extract_crop_image(still, crop.box)
