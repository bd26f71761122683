"""The decoded frames of a live camera that are not yet scored, from which its crops are cut."""

import math
from typing import Any, NamedTuple

import av
import numpy as np

from fastad.recognition.crops import Crop, extract_crop_image
from fastad.sources.base import ReadOptions
from fastad.thumbnails.full_size import ReducedPacketHistory, decode_full_size
from fastad.thumbnails.stills import DecodedFrameQueue, StillRenderer
from fastad.video.frames import DecodedFrame, SourceFrame

_MAX_PIXEL_COUNT, _MIN_FRAME_COUNT = 40 * 1920 * 1080, 6  # 124 MB in YUV 4:2:0


class _BufferedFrame(NamedTuple):
    time: float
    decoded_frame: DecodedFrame
    packet: av.Packet | None


class FrameBuffer:
    """Holds the recent frames of one connection, without copying or converting them.

    At its limit, it drops the frame whose neighbors are closest in time.

    Args:
        read_options: The options that the connection would otherwise be read with.
        codec_name: The stream's decoder.

    Attributes:
        read_options: The options to use.
    """

    def __init__(self, read_options: ReadOptions[Any], codec_name: str) -> None:
        self._queue = DecodedFrameQueue(read_options)
        self._packets = ReducedPacketHistory(read_options, codec_name)
        self._renderer = StillRenderer(is_full_size=True)
        self._frames: list[_BufferedFrame] = []
        self.read_options = self._queue.read_options

    def add_packet(self, time: float, packet: av.Packet) -> None:
        """Note `packet`, which is about to be decoded, at `time` seconds."""
        self._packets.add_packet(time, packet)

    def add_frame(self, frame: SourceFrame[Any]) -> None:
        """Add the connection's next `frame`."""
        if not (frame.image and (decoded_frame := self._queue.pop_frame(frame.image))):
            return
        frames, packet = self._frames, self._packets.find_packet(frame.time)
        frames.append(_BufferedFrame(frame.time, decoded_frame, packet))
        if len(frames) > max(_MIN_FRAME_COUNT, _MAX_PIXEL_COUNT // decoded_frame.luma.size):
            times = np.array([buffered.time for buffered in frames])
            del frames[1 + int((times[2:] - times[:-2]).argmin())]

    def discard_frames(self, time: float) -> None:
        """Free the frames that are not the nearest one to any time after `time`."""
        while len(self._frames) > 1 and self._frames[1].time <= time:
            del self._frames[0]

    def extract_images(self, crops: list[Crop]) -> dict[Crop, np.ndarray]:
        """Return the image of each of `crops`, which are in time order, from the nearest frame."""
        images, still_time = dict[Crop, np.ndarray](), -math.inf
        for crop in crops:
            frame = min(self._frames, key=lambda frame: abs(frame.time - crop.time))
            if frame.time != still_time:
                full_frame = decode_full_size(frame.decoded_frame, frame.packet)
                still, still_time = self._renderer.render_still(full_frame), frame.time
            images[crop] = extract_crop_image(still, crop.box)
        return images
