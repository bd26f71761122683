"""Decoding packets to transformed frames, skipping the frames that are not needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat, takewhile
from operator import attrgetter

import av

from fastad.video.burst_smoothing import smooth_bursts
from fastad.video.container import MAX_FRAME_PIXELS
from fastad.video.frames import FrameTransform
from fastad.video.media_stream import LumaExtractor, MediaStream
from fastad.video.silent_corruption import SilentCorruptionDetector
from fastad.video.timestamps import flag_timestamp_outliers
from fastad_ext._stream import DecoderOutput as DecoderOutput
from fastad_ext._stream import PacketDecoder

# Other codecs decode so fast that frame threading costs more than it saves.
_THREADED_CODECS = {"h264", "hevc", "vp8", "vp9", "libdav1d", "ffv1", "prores"}
_MAX_THREAD_COUNT = 16
_MAX_PREFETCH_COUNT = 32

_get_pts = attrgetter("pts")


def _replace_pts[Image](
    output: DecoderOutput[Image] | None, pts: int
) -> DecoderOutput[Image] | None:
    if output:
        output.pts, output.duration, output.is_smoothed = pts, 0, True
    return output


class VideoDecoder[Image]:
    """Decodes the packets of one video stream, transforms the frames, and detects corruption.

    Args:
        media: The stream, whose codec context is configured and used for decoding.
        transform: Applied to each frame that is not skipped.
        ffmpeg_options: The result of `FastDecodeOptions.to_ffmpeg_options`.
        thread_count: The number of cores to use.

    Attributes:
        media: As passed.
    """

    def __init__(
        self,
        media: MediaStream,
        transform: FrameTransform[Image],
        ffmpeg_options: Mapping[str, str] = {},
        thread_count: int = 1,
    ) -> None:
        self.media, self._transform = media, transform
        self._context = context = media.stream.cctx
        context.thread_type = "AUTO" if context.name in _THREADED_CODECS else "SLICE"
        context.thread_count = min(thread_count + (thread_count > 1), _MAX_THREAD_COUNT)
        context.options = {"max_pixels": MAX_FRAME_PIXELS, **ffmpeg_options}
        self._extract_luma = extract_luma = LumaExtractor(media.name, media.sample_aspect_ratio)
        lowres_context = context if "lowres" in ffmpeg_options else None
        self._max_burst_pts_delta = media.max_burst_pts_delta

        def convert_frame(frame: av.VideoFrame) -> Image:
            return transform(extract_luma(frame, lowres_context))

        self._convert_suspect_frame = (
            convert_frame if "skip_loop_filter" in ffmpeg_options else None
        )
        self._packet_decoder = PacketDecoder(media, context, convert_frame)
        self._packet_decoder.silent_detector = self._create_silent_detector()

    def decode(
        self,
        packets: Iterable[tuple[av.Packet, int | None]],
        earlier_pts: Sequence[int] = (),
        prefetch_count: int | None = None,
    ) -> Iterator[DecoderOutput[Image] | None]:
        """Yield frames in presentation order, and None wherever corruption or a loss is detected.

        Args:
            packets: Pairs of a packet and its PTS if the frame may be skipped, or else None, as
                from `mark_skippable_packets`. A skippable frame gets no image, and is not
                decoded if the decoder can tell that it is no reference frame.
            earlier_pts: The PTS of the frames before the first packet, where a burst may begin.
            prefetch_count: The number of frames to decode ahead, or None for the lowest latency.
        """
        if prefetch_count is None:
            outputs = self._decode_packets(packets)
        else:
            outputs = self._decode_packets(_prefetch(iter(packets), 4 * prefetch_count))
            outputs = _prefetch(outputs, prefetch_count)
        return self._correct_timestamps(outputs, earlier_pts)

    def read_first_output(self, packets: Iterator[av.Packet]) -> DecoderOutput[Image] | None:
        """Pass the stream's headers to the decoder, and return the timing of its first frame.

        The frame is not decoded if its packet shows the timing. Call `reset` afterward.

        Args:
            packets: The packets from the start of the stream.
        """
        media, context = self.media, self._context
        if (first_packet := next(packets, None)) is None:
            return None
        packets = chain([first_packet], packets)
        if (
            context.name in ("h264", "hevc")
            and not (context.has_b_frames or media.is_timed_by_dts)
            and first_packet.is_keyframe
            and not (first_packet.is_corrupt or first_packet.is_discard)
            and media.get_pts(first_packet) == (media.origin_pts if media.has_timestamps else None)
        ):
            context.skip_frame = "ALL"
            with suppress(av.FFmpegError):
                context.decode(first_packet)
            context.skip_frame = "DEFAULT"
            outputs = self._correct_timestamps(
                DecoderOutput(None, media.get_pts(packet)) for packet in packets
            )
        else:
            outputs = self.decode((packet, None) for packet in packets)
        return next(filter(None, outputs), None)

    def reset(self) -> None:
        """Flush the decoder and clear the corruption state, as a seek requires."""
        self._packet_decoder.reset()
        self._packet_decoder.silent_detector = self._create_silent_detector()

    def is_last_gop_corrupt(self) -> bool:
        """Return whether the last GOP is corrupt although the decoder reported no error."""
        detector = self._packet_decoder.silent_detector
        return bool(detector and detector.is_last_gop_corrupt())

    def _create_silent_detector(self) -> SilentCorruptionDetector[Image] | None:
        if self._context.name == "hevc" and (get_thumbnail := self._transform.get_thumbnail):
            return SilentCorruptionDetector(
                self._context.extradata, get_thumbnail, self._convert_suspect_frame
            )
        return None

    def _correct_timestamps(
        self, outputs: Iterator[DecoderOutput[Image] | None], earlier_pts: Sequence[int] = ()
    ) -> Iterator[DecoderOutput[Image] | None]:
        earlier_outputs = (DecoderOutput[Image](None, pts) for pts in earlier_pts)
        outputs = chain(earlier_outputs, self._discard_pts_outliers(outputs))
        smoothed_outputs = smooth_bursts(outputs, _get_pts, _replace_pts, self._max_burst_pts_delta)
        return islice(smoothed_outputs, len(earlier_pts), None)

    def _discard_pts_outliers(
        self, outputs: Iterator[DecoderOutput[Image] | None]
    ) -> Iterator[DecoderOutput[Image] | None]:
        for output, is_outlier in flag_timestamp_outliers(outputs, _get_pts, self.media.time_base):
            if not (is_outlier and output):
                yield output
            elif not output.is_corrupt:  # a corrupt outlier was delayed in the decoder by a loss
                output.pts = None
                yield output

    def _decode_packets(
        self, packets: Iterable[tuple[av.Packet, int | None]]
    ) -> Iterator[DecoderOutput[Image] | None]:
        return self._packet_decoder.decode(packets)


def _prefetch[Item](items: Iterator[Item], max_batch_size: int) -> Iterator[Item]:
    """Return `items`, prefetched in growing batches to keep each stage in the CPU cache."""
    max_batch_size = max(1, min(max_batch_size, _MAX_PREFETCH_COUNT))
    batch_sizes = chain(range(1, max_batch_size), repeat(max_batch_size))
    return chain.from_iterable(takewhile(bool, (list(islice(items, size)) for size in batch_sizes)))
