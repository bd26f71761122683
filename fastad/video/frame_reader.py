"""The decode loop of files and cameras: demux, skip, decode, transform and timestamp."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import av

from fastad.errors import InputError
from fastad.video.decoder import VideoDecoder
from fastad.video.demuxer import demux_packets
from fastad.video.frame_skipping import SkipPredicate, mark_skippable_packets
from fastad.video.frame_timing import FrameTimestamper
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.media_stream import FRAME_SIZE_LIMIT_MESSAGE
from fastad.video.packet_index import STREAM_START, SeekPoint
from fastad.video.read_log import ReadLog
from fastad.video.seeking import read_preceding_pts, seek_packets

NO_FRAME_MESSAGE = "no frame can be decoded"
_PREFETCH_PIXEL_COUNT = 2**22

type PacketRun = tuple[Iterator[av.Packet], SkipPredicate | None]
"""Consecutive packets, and which of their frames to skip. None avoids the lookahead of skipping."""


class FrameReader[Image]:
    """Converts the packets of one video stream to timestamped frames.

    Args:
        decoder: The decoder of the stream.
        frame_rate: The frame rate to use if the stream has no timestamps.
        read_log: Receives gaps, corrupt ranges, notices and the truncation reason.

    Attributes:
        clock: Maps the stream's timestamps to seconds.
    """

    def __init__(
        self, decoder: VideoDecoder[Image], frame_rate: FrameRate, read_log: ReadLog
    ) -> None:
        self._decoder, self._media, self._read_log = decoder, decoder.media, read_log
        self._timestamper = FrameTimestamper(decoder.media, frame_rate, read_log)
        self.clock = self._timestamper.clock

    def read_file(
        self, seek_point: SeekPoint, can_skip: SkipPredicate, skip_count: int
    ) -> Iterator[SourceFrame[Image]]:
        """Return an iterator over the frames from `seek_point` on, optimized for throughput.

        `can_skip` and `skip_count` are passed to `mark_skippable_packets`.
        """
        earlier_pts, packets = self._seek(seek_point)
        prefetch_count = _PREFETCH_PIXEL_COUNT // self._media.frame_pixel_count
        return self.read_packets([(packets, can_skip)], skip_count, earlier_pts, prefetch_count)

    def read_packets(
        self,
        packet_runs: Iterable[PacketRun],
        skip_count: int = 0,
        earlier_pts: Sequence[int] = (),
        prefetch_count: int | None = None,
    ) -> Iterator[SourceFrame[Image]]:
        """Return an iterator over the frames of `packet_runs`, in presentation order.

        Args:
            packet_runs: The packets, in decoding order.
            skip_count: The number of leading frames of a run that may be skipped.
            earlier_pts: Passed to `VideoDecoder.decode`.
            prefetch_count: Likewise.
        """
        marked_packets: Iterator[tuple[av.Packet, int | None]] = chain.from_iterable(
            mark_skippable_packets(packets, self._media, self.clock, can_skip, skip_count)
            if can_skip
            else ((packet, None) for packet in packets)
            for packets, can_skip in packet_runs
        )
        outputs = self._decoder.decode(marked_packets, earlier_pts, prefetch_count)
        return self._timestamper.assign_timestamps(outputs)

    def finish(self, is_last_gop_corrupt: bool = False) -> None:
        """Complete the read log at the end of a recording; see `FrameTimestamper.finish`.

        Raises:
            InputError: No frame was decoded.
        """
        if self.clock.time is None:
            # FFmpeg reports a width of 0 if the frame size exceeds the limit.
            hint = "" if self._media.stream.cctx.width else f" ({FRAME_SIZE_LIMIT_MESSAGE})"
            raise InputError(self._media.name, NO_FRAME_MESSAGE + hint)
        self._timestamper.finish(is_last_gop_corrupt)

    def _seek(self, seek_point: SeekPoint) -> tuple[Sequence[int], Iterator[av.Packet]]:
        """Return the PTS of the frames directly before `seek_point`, and the packets from it on."""
        media = self._media
        if seek_point == STREAM_START:
            return (), demux_packets(media, self._read_log)
        # The first frame initializes the clock and the decoder's encoder workarounds.
        if first_output := self._decoder.read_first_output(demux_packets(media, ReadLog())):
            self._timestamper.resume(first_output, seek_point)
        self._decoder.reset()
        packets = seek_packets(media, seek_point, demux_packets(media, self._read_log))
        return read_preceding_pts(media, seek_point, packets)
