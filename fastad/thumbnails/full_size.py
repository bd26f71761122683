"""Recovery of full-size frames from a live MJPEG stream, which is analyzed at a reduced size."""

from collections import deque
from contextlib import suppress
from typing import Any

import av

from fastad.sources.base import ReadOptions
from fastad.video.container import MAX_FRAME_PIXELS
from fastad.video.frames import DecodedFrame

_MAX_PACKET_COUNT = 16  # exceeds the lookahead of timestamp correction


class ReducedPacketHistory:
    """Keeps the latest packets, if `read_options` reduce the size of frames of `codec_name`."""

    def __init__(self, read_options: ReadOptions[Any], codec_name: str) -> None:
        is_reduced = codec_name == "mjpeg" and read_options.decode_options.reduce_size
        self._packets = deque[tuple[float, av.Packet]](maxlen=_MAX_PACKET_COUNT * is_reduced)

    def add_packet(self, time: float, packet: av.Packet) -> None:
        """Note `packet`, which is about to be decoded, at `time` seconds."""
        self._packets.append((time, packet))

    def find_packet(self, time: float) -> av.Packet | None:
        """Return the packet of the frame at `time`, or None if that has its full size."""
        if not self._packets:
            return None
        return min(self._packets, key=lambda item: abs(item[0] - time))[1]


def decode_full_size(decoded_frame: DecodedFrame, packet: av.Packet | None) -> DecodedFrame:
    """Return `decoded_frame` with the pixels of its `packet` from `find_packet`, if it has one."""
    if packet is not None:
        decoder = av.CodecContext.create("mjpeg", "r")
        decoder.thread_count = 1
        decoder.options = {"max_pixels": MAX_FRAME_PIXELS}
        with suppress(av.FFmpegError):
            for frame in decoder.decode(packet):
                return decoded_frame._replace(av_frame=frame)
    return decoded_frame
