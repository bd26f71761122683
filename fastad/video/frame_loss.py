"""Detecting data loss that demuxers do not report, and estimating the number of lost frames."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import av

from fastad.video.media_stream import MediaStream
from fastad_ext._stream import get_lost_frame_count as get_lost_frame_count

_HISTORY_GOP_COUNT = 8
_ZERO_RUN = bytes(1024)


class _KeyframePosition(NamedTuple):
    frame_index: int
    offset: int


class FrameLossEstimator:
    """Estimates the frames missing from a group of pictures (GOP), from earlier clean GOPs."""

    def __init__(self) -> None:
        self._keyframes = deque[_KeyframePosition](maxlen=_HISTORY_GOP_COUNT + 1)
        self._has_loss = False

    def count_lost_frames(self, packet: av.Packet, frame_index: int, follows_loss: bool) -> int:
        """Return the frames lost since the previous keyframe if `packet` is a keyframe, or else 0.

        Args:
            packet: The next packet. Every packet of the stream must be passed, in order.
            frame_index: Its index in the stream, not counting lost frames.
            follows_loss: Whether data is missing between the previous packet's start and `packet`.
        """
        self._has_loss |= follows_loss
        if not packet.is_keyframe or packet.pos is None:
            return 0
        keyframes, lost_count = self._keyframes, 0
        if self._has_loss:
            if len(keyframes) > 1:
                lost_count = self._estimate_lost_count(_KeyframePosition(frame_index, packet.pos))
            keyframes.clear()
        keyframes.append(_KeyframePosition(frame_index, packet.pos))
        self._has_loss = False
        return lost_count

    def _estimate_lost_count(self, keyframe: _KeyframePosition) -> int:
        first, last, gop_count = self._keyframes[0], self._keyframes[-1], len(self._keyframes) - 1
        gop_frame_count = (last.frame_index - first.frame_index) / gop_count
        gop_bytes = max(1, last.offset - first.offset) / gop_count
        present_count = keyframe.frame_index - last.frame_index
        spanned_gop_count = (keyframe.offset - last.offset) / gop_bytes
        # With a fixed keyframe interval, the range spans a whole number of GOPs.
        if gop_frame_count == last.frame_index - self._keyframes[-2].frame_index:
            min_gop_count = -(-present_count // max(1, gop_frame_count))  # rounded up
            spanned_gop_count = max(round(spanned_gop_count), min_gop_count)
        return max(0, round(spanned_gop_count * gop_frame_count) - present_count)


def mark_timestamp_gaps(
    packets: Iterator[av.Packet], has_hole: Callable[[av.Packet, av.Packet], bool]
) -> Iterator[av.Packet]:
    """Yield `packets`, setting `is_corrupt` on each that precedes both a DTS gap and a hole.

    Args:
        packets: The packets of one stream, in decoding order.
        has_hole: Returns whether data is missing between two packets. It is called for those on
            either side of a DTS delta over 1.5 times the previous one, once the second is read.
    """
    previous, last_dts, last_dts_delta = None, None, 0
    for packet in packets:
        if (dts := packet.dts) is not None:
            dts_delta = 0 if last_dts is None else dts - last_dts
            if (
                previous is not None
                and 0 < 1.5 * last_dts_delta < dts_delta
                and has_hole(previous, packet)
            ):
                previous.is_corrupt = True
            last_dts, last_dts_delta = dts, dts_delta
        if previous is not None:
            yield previous
        previous = packet
    if previous is not None:
        yield previous


def demux_elementary_stream(media: MediaStream) -> Iterator[av.Packet]:
    """Yield the packets of the elementary stream `media`, flagging those with a zero-filled hole.

    The parser includes a hole in the packet before it. The next keyframe's `opaque` attribute
    holds the estimated number of lost frames; see `get_lost_frame_count`.
    """
    estimator, mean_packet_bytes, follows_loss = FrameLossEstimator(), 0.0, False
    for index, packet in enumerate(media.container.demux(media.stream)):
        if lost_count := estimator.count_lost_frames(packet, index, follows_loss):
            packet.opaque = lost_count
        is_oversized = 0 < 1.5 * mean_packet_bytes < packet.size
        # Zeros at the end of a packet are padding.
        follows_loss = is_oversized and _ZERO_RUN in bytes(packet).rstrip(b"\0")
        if follows_loss:
            packet.is_corrupt = True
        else:
            mean_packet_bytes += (packet.size - mean_packet_bytes) / min(index + 1, 32)
        yield packet
