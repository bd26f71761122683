"""The thumbnails of a live camera, from the stills of its last few seconds."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import av
import numpy as np

from fastad.core.events import Event
from fastad.sources.base import ReadOptions
from fastad.thumbnails.crops import (
    encode_thumbnail,
    encode_view_thumbnail,
    get_peak_trajectory,
    select_best_frame,
)
from fastad.thumbnails.full_size import ReducedPacketHistory, decode_full_size
from fastad.thumbnails.stills import Still, StillSampler
from fastad.video.frames import SourceFrame

_MAX_STILL_COUNT = 100  # covers the scoring latency, and the frames between two writes
_MIN_QUALITY_GAIN = 1.3


class PendingImage(NamedTuple):
    """A picture that another thread can encode.

    Attributes:
        encode: Returns the picture.
        byte_count: Memory that it holds until then.
        quality: As in `BestFrame`.
    """

    encode: Callable[[], bytes]
    byte_count: int
    quality: float = 0.0


class LiveThumbnailer:
    """Keeps the recent stills of one connection, which must be read with `read_options`.

    Args:
        read_options: The options that the connection would otherwise be read with.
        codec_name: The stream's decoder.

    Attributes:
        read_options: The options to use.
    """

    def __init__(self, read_options: ReadOptions[Any], codec_name: str) -> None:
        self._packets = packets = ReducedPacketHistory(read_options, codec_name)
        self._sampler = StillSampler(
            read_options, lambda time, frame: decode_full_size(frame, packets.find_packet(time))
        )
        self.read_options = self._sampler.read_options
        self._stills = deque[tuple[float, Still]](maxlen=_MAX_STILL_COUNT)
        self._last_still: Still | None = None

    def add_packet(self, time: float, packet: av.Packet) -> None:
        """Note `packet`, which is about to be decoded, at `time` seconds."""
        self._packets.add_packet(time, packet)

    def add_frame(self, frame: SourceFrame[Any]) -> None:
        """Add the connection's next `frame`."""
        if still := self._sampler.take_still(frame):
            is_repeated, self._last_still = still is self._last_still, still
            self._stills.append(
                (frame.time, self._stills[-1][1] if is_repeated else still.compress())
            )

    def select_object_image(
        self, trajectory: np.ndarray, previous_quality: float = 0.0
    ) -> PendingImage | None:
        """Return a picture of the object on `trajectory`, if it is above `previous_quality`."""
        if not self._stills:
            return None
        times = np.array([time for time, _ in self._stills])
        best_frame = select_best_frame(trajectory, times, self._stills[-1][1].frame_size)
        if not best_frame or best_frame.quality < _MIN_QUALITY_GAIN * previous_quality:
            return None
        _, still = self._stills[best_frame.frame_index]
        encode = partial(encode_thumbnail, still, best_frame.box)
        return PendingImage(encode, len(still.data), best_frame.quality)

    def select_event_image(self, event: Event, is_new: bool) -> PendingImage | None:
        """Return a picture of `event`'s peak. If that is too old, one that `is_new` shows now."""
        image = self.select_object_image(get_peak_trajectory(event))
        if is_new and not image and self._stills:
            return self.select_object_image(np.array([[self._stills[-1][0], *event.box]]))
        return image

    def select_view_image(self) -> PendingImage | None:
        """Return the latest picture of the whole view."""
        if not self._stills:
            return None
        _, still = self._stills[-1]
        return PendingImage(partial(encode_view_thumbnail, still), len(still.data))
