"""Groups of pictures (GOPs) as lists of packets, and the decoding of their keyframes alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastad.errors import InputError
from fastad.preprocessing.pyramid import Pyramid, TiledPyramidBuilder
from fastad.preprocessing.roi import RegionOfInterest
from fastad.video.container import MAX_FRAME_PIXELS
from fastad.video.frame_loss import get_lost_frame_count
from fastad.video.media_stream import LumaExtractor, MediaStream
from fastad.video.nal_units import is_intact_frame, parse_nal_headers

type MarkedPacket = tuple[av.Packet, int | None]
"""A packet, and its PTS if its frame may be skipped."""

# A longer GOP is divided, which bounds the memory, and is therefore always decoded.
_MAX_GOP_PACKETS, _MAX_GOP_BYTES = 1300, 2**25
_IDR_NAL_HEADERS = {"h264": frozenset({0x25, 0x45, 0x65}), "hevc": frozenset({0x26, 0x28})}
# Encoders refine the first frames after a keyframe, and a clock or a refresh enlarges single ones.
_REFINEMENT_PACKET_COUNT, _BURST_PACKET_COUNT = 5, 9
_MIN_BURST_RATIO, _MIN_BURST_KEYFRAME_FRACTION = 3, 0.02


@dataclass(eq=False)
class Gop:
    """The packets from one keyframe to the next, or a part of them.

    Attributes:
        media: Their stream.
        marked_packets: One or more packets, in decoding order.
        frame_duration: The stream's nominal frame duration, in seconds.
        next_packet: The packet that follows, or None at the end of the stream.
    """

    media: MediaStream
    marked_packets: list[MarkedPacket]
    frame_duration: float
    next_packet: av.Packet | None

    @property
    def first_packet(self) -> av.Packet:
        """The keyframe, unless the GOP is partial."""
        return self.marked_packets[0][0]

    @cached_property
    def timestamps(self) -> list[int | None]:
        """The PTS of each packet."""
        return [self.media.get_pts(packet) for packet, _ in self.marked_packets]

    @cached_property
    def seconds(self) -> float:
        """The time from the first packet to `next_packet`, or to the end of the last frame."""
        start, time_base = self.timestamps[0], float(self.media.time_base)
        end = None if self.next_packet is None else self.media.get_pts(self.next_packet)
        if start is not None and end is not None:
            return (end - start) * time_base
        if start is not None and self.next_packet is None:
            last = max(pts for pts in self.timestamps if pts is not None)
            return (last - start) * time_base + self.frame_duration
        return len(self.marked_packets) * self.frame_duration

    @cached_property
    def is_regular(self) -> bool:
        """Whether it is whole and intact, and each packet is one frame whose time is known."""
        packets = [packet for packet, _ in self.marked_packets]
        following, codec = self.next_packet, self.media.stream.cctx.name
        return (
            packets[0].is_keyframe
            and (following is None or (following.is_keyframe and not following.is_corrupt))
            and not (self.media.has_timestamps and None in self.timestamps)
            and not self._may_have_untimed_leading_frames()
            and not get_lost_frame_count(packets[0])
            and not any(packet.is_corrupt or packet.is_discard for packet in packets)
            and (
                codec not in ("h264", "hevc")
                or all(is_intact_frame(packet, codec == "h264") for packet in packets)
            )
        )

    def has_large_packets(self) -> bool:
        """Return whether a run of packets is much larger than the others, as with brief motion."""
        packets = self.marked_packets[1 + _REFINEMENT_PACKET_COUNT :]
        if len(packets) <= _BURST_PACKET_COUNT:
            return False
        windows = sliding_window_view([packet.size for packet, _ in packets], _BURST_PACKET_COUNT)
        medians = np.sort(windows)[:, _BURST_PACKET_COUNT // 2]
        # Compared with its past, the run is a rise. Rate control makes sizes decay in any GOP.
        limits = _MIN_BURST_RATIO * np.maximum(np.minimum.accumulate(medians), medians[-1])
        floor = _MIN_BURST_KEYFRAME_FRACTION * self.first_packet.size
        return bool((medians > limits + floor).any())

    def _may_have_untimed_leading_frames(self) -> bool:
        """Return whether an elementary stream may display frames before an adjacent keyframe."""
        context = self.media.stream.cctx
        if self.media.has_timestamps or not context.has_b_frames:
            return False
        keyframes = filter(None, (self.first_packet, self.next_packet))
        idr_headers = _IDR_NAL_HEADERS.get(context.name, frozenset())
        return any(idr_headers.isdisjoint(parse_nal_headers(bytes(key))) for key in keyframes)


def split_gops(
    media: MediaStream, marked_packets: Iterable[MarkedPacket], frame_duration: float
) -> Iterator[Gop]:
    """Yield the GOPs of `marked_packets`, which are from `media`."""
    pending, size_bytes = list[MarkedPacket](), 0
    for marked_packet in marked_packets:
        packet = marked_packet[0]
        is_full = len(pending) == _MAX_GOP_PACKETS or size_bytes > _MAX_GOP_BYTES
        if pending and (packet.is_keyframe or is_full):
            yield Gop(media, pending, frame_duration, packet)
            pending, size_bytes = [], 0
        pending.append(marked_packet)
        size_bytes += packet.size
    if pending:
        yield Gop(media, pending, frame_duration, None)


class KeyframeDecoder:
    """Decodes single keyframes of `media` to pyramids of `roi`, with its own codec context."""

    def __init__(self, media: MediaStream, roi: RegionOfInterest) -> None:
        stream_context = media.stream.cctx
        context = av.CodecContext.create(stream_context.codec, "r")
        assert isinstance(context, av.VideoCodecContext)
        self._context = context
        self._context.extradata, self._context.thread_count = stream_context.extradata, 1
        self._context.width, self._context.height = stream_context.width, stream_context.height
        self._context.options = {"max_pixels": MAX_FRAME_PIXELS}
        self._extract_luma = LumaExtractor(media.name, media.sample_aspect_ratio)
        self._build_pyramid = TiledPyramidBuilder(roi)

    def decode(self, packet: av.Packet) -> Pyramid | None:
        """Return the frame of `packet`, or None unless it is a complete keyframe with no error."""
        if not packet.is_keyframe or packet.is_corrupt:
            return None
        context = self._context
        try:
            frames = list(chain(context.decode(packet), context.decode(None)))
            if len(frames) != 1 or frames[0].is_corrupt:
                return None
            if frames[0].interlaced_frame and context.name == "h264":  # it may be only one field
                return None
            return self._build_pyramid(self._extract_luma(frames[0]))
        except av.FFmpegError, InputError:
            return None
        finally:
            context.flush_buffers()
