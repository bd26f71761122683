"""The pyramids of a live camera's frames, for regions that can change during a connection."""

from functools import lru_cache
from typing import Any

import av

from fastad.live.camera_status import StatusRecorder
from fastad.live.region_changes import is_same_roi
from fastad.preprocessing.pyramid import Pyramid, TiledPyramidBuilder
from fastad.preprocessing.roi import RegionOfInterest
from fastad.sources.base import ReadOptions
from fastad.thumbnails.full_size import ReducedPacketHistory
from fastad.thumbnails.stills import DecodedFrameQueue
from fastad.video.frames import DecodedFrame, SourceFrame


class FrameConverter:
    """Holds the latest decoded frame of one connection, which must be read with `read_options`.

    Args:
        read_options: The options that the connection would otherwise be read with.
        codec_name: The stream's decoder.
        status: Receives each frame.

    Attributes:
        read_options: The options to use.
    """

    def __init__(
        self, read_options: ReadOptions[Any], codec_name: str, status: StatusRecorder
    ) -> None:
        self._queue, self._status = DecodedFrameQueue(read_options), status
        self._packets = ReducedPacketHistory(read_options, codec_name)
        self._decoded_frame: DecodedFrame | None = None
        self.read_options, read_roi = self._queue.read_options, read_options.roi

        @lru_cache(maxsize=4)
        def get_builder(roi: RegionOfInterest) -> TiledPyramidBuilder | None:
            return None if is_same_roi(roi, read_roi) else TiledPyramidBuilder(roi)

        self._get_builder = get_builder

    def add_packet(self, time: float, packet: av.Packet) -> None:
        """Note `packet`, which is about to be decoded, at `time` seconds."""
        self._packets.add_packet(time, packet)

    def add_frame(self, frame: SourceFrame[Pyramid]) -> None:
        """Add the connection's next `frame`."""
        self._status.add_frame(frame.time)
        self._decoded_frame = frame.image and self._queue.pop_frame(frame.image)
        if self._decoded_frame:
            self._status.set_picture(self._decoded_frame, self._packets.find_packet(frame.time))

    def convert_frame(
        self, frame: SourceFrame[Pyramid], roi: RegionOfInterest
    ) -> SourceFrame[Pyramid]:
        """Return the latest `frame` as if it had been read with `roi`."""
        if not (build_pyramid := self._get_builder(roi)):
            return frame
        return frame._replace(image=self._decoded_frame and build_pyramid(self._decoded_frame))
