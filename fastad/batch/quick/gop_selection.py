"""The choice of the GOPs to leave undecoded.

It depends only on the GOP and the following keyframe, so it is the same wherever a read starts.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import override

import av

from fastad.batch.quick.gops import Gop, KeyframeDecoder, split_gops
from fastad.batch.quick.keyframe_changes import Overlay, find_clock_overlays, is_idle_pair
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.errors import InputError
from fastad.preprocessing.pyramid import Pyramid
from fastad.preprocessing.roi import RegionOfInterest
from fastad.sources.video_file import VideoFile
from fastad.video.demuxer import demux_packets
from fastad.video.media_stream import MediaStream
from fastad.video.read_log import ReadLog

MAX_KEYFRAME_INTERVAL_SECONDS = 10.5  # admits FFmpeg's default of 250 frames at 24 fps
_MIN_GOP_PACKETS = 4  # in a shorter GOP, the keyframe is most of the cost
_MIN_UNSUITABLE_GOP_COUNT = 6  # consecutive ones, which a scene cut or a loss does not explain


def create_unavailable_notice(cause: str) -> Diagnostic:
    """Return the warning that a quick scan decoded every frame of an input, because of `cause`."""
    return Diagnostic(DiagnosticCode.QUICK_UNAVAILABLE, f"--quick cannot skip frames {cause}")


class GopSelector(ABC):
    """Selects the GOPs of one read of `media` that stay undecoded.

    Args:
        media: The stream that is read.
        roi: The analyzed region.
    """

    def __init__(self, media: MediaStream, roi: RegionOfInterest) -> None:
        self._roi, self._keyframe_decoder = roi, KeyframeDecoder(media, roi)

    @abstractmethod
    def select_keyframe(self, gop: Gop) -> Pyramid | None:
        """Return the keyframe that stands in for the next `gop`, or None to decode all of it."""


class IdleGopSelector(GopSelector):
    """Selects the GOPs whose keyframe does not differ from the next one.

    Args:
        media: The stream that is read.
        roi: The analyzed region.
        video: The file of `media`.
        next_video: The file that continues the recording, if any.
        read_log: Receives a warning if the keyframe interval is unsuitable.
    """

    def __init__(
        self,
        media: MediaStream,
        roi: RegionOfInterest,
        video: VideoFile,
        next_video: VideoFile | None,
        read_log: ReadLog,
    ) -> None:
        super().__init__(media, roi)
        self._video, self._next_video, self._read_log = video, next_video, read_log
        self._keyframes: dict[int, Pyramid | None] = {}  # by byte offset; none before the GOP
        self._frame_duration, self._unsuitable_count = 0.0, 0

    @override
    def select_keyframe(self, gop: Gop) -> Pyramid | None:
        offset, self._frame_duration = gop.first_packet.pos or 0, gop.frame_duration
        self._keyframes = {key: image for key, image in self._keyframes.items() if key >= offset}
        if gop.seconds > MAX_KEYFRAME_INTERVAL_SECONDS and gop.first_packet.is_keyframe:
            cause = f"where keyframes are over {MAX_KEYFRAME_INTERVAL_SECONDS:.0f} s apart"
            self._read_log.add_diagnostic(create_unavailable_notice(cause))
            return None
        if len(gop.marked_packets) < _MIN_GOP_PACKETS:
            self._count_unsuitable_gop(f"where keyframes are under {_MIN_GOP_PACKETS} frames apart")
            return None
        keyframe = gop.is_regular and gop.seconds > 0 and self._decode_keyframe(gop.first_packet)
        if not keyframe:
            self._count_unsuitable_gop("in interlaced, damaged or irregularly packed video")
            return None
        self._unsuitable_count = 0
        if gop.has_large_packets():
            return None
        next_keyframe = (
            self._decode_keyframe(gop.next_packet) if gop.next_packet else self._read_next_file()
        )
        is_idle = next_keyframe and is_idle_pair(keyframe, next_keyframe, lambda: self._overlays)
        return keyframe if is_idle else None

    def _count_unsuitable_gop(self, cause: str) -> None:
        """Log `cause` once it is evidently a property of the stream."""
        self._unsuitable_count += 1
        if self._unsuitable_count == _MIN_UNSUITABLE_GOP_COUNT:
            self._read_log.add_diagnostic(create_unavailable_notice(cause))

    def _decode_keyframe(self, packet: av.Packet) -> Pyramid | None:
        if (offset := packet.pos) is None:
            return self._keyframe_decoder.decode(packet)
        if offset not in self._keyframes:
            self._keyframes[offset] = self._keyframe_decoder.decode(packet)
        return self._keyframes[offset]

    def _read_next_file(self) -> Pyramid | None:
        """Return the first frame of the next file, if there is one and it is a keyframe."""
        if not self._next_video:
            return None
        with suppress(InputError), self._next_video.open(headers_only=True) as media:
            if packet := next(demux_packets(media, ReadLog()), None):
                return KeyframeDecoder(media, self._roi).decode(packet)
        return None

    @cached_property
    def _overlays(self) -> list[Overlay]:
        with suppress(InputError), self._video.open(headers_only=True) as media:
            return find_clock_overlays(self._iterate_keyframes(media))
        return []

    def _iterate_keyframes(self, media: MediaStream) -> Iterator[tuple[float, Pyramid]]:
        """Yield each keyframe of the newly opened `media`, with the seconds since the last one."""
        packets = ((packet, None) for packet in demux_packets(media, ReadLog()))
        seconds = 0.0
        for gop in split_gops(media, packets, self._frame_duration):
            if keyframe := self._decode_keyframe(gop.first_packet):
                yield seconds, keyframe
                seconds = 0.0
            seconds += abs(gop.seconds)


class ByteRangeSelector(GopSelector):
    """Selects the GOPs within given parts of a file, whatever they show.

    Args:
        media: The stream that is read.
        roi: The analyzed region.
        byte_ranges: The offsets of each part's first keyframe, and of the keyframe after it.
    """

    def __init__(
        self, media: MediaStream, roi: RegionOfInterest, byte_ranges: Sequence[tuple[int, int]]
    ) -> None:
        super().__init__(media, roi)
        self._byte_ranges = byte_ranges

    @override
    def select_keyframe(self, gop: Gop) -> Pyramid | None:
        offset = gop.first_packet.pos or 0
        if any(start <= offset < stop for start, stop in self._byte_ranges) and gop.is_regular:
            return self._keyframe_decoder.decode(gop.first_packet)
        return None
