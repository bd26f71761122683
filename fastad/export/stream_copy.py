"""Stream copy: remuxing of packets into a new container without decoding."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import chain
from typing import IO

import av
from av.container import OutputContainer
from av.stream import Stream

from fastad.core.recording import WallClock
from fastad.export.audio import AudioWriter, list_audio_streams
from fastad.export.clip_segments import ClipSegment
from fastad.utils.timecodes import TimeRange
from fastad.video.clip_metadata import ClipOrigin, create_clip_container
from fastad.video.demuxer import demux_packets
from fastad.video.media_stream import MediaStream
from fastad.video.read_log import ReadLog
from fastad.video.seeking import seek_packets

_MP4_VIDEO_CODECS = {"av1", "h264", "hevc", "mpeg4", "vp9"}
SUFFIX_BY_FORMAT = {"mp4": ".mp4", "avi": ".avi", "matroska": ".mkv"}
_HEVC_PARAMETER_SET_TYPES = (32, 33, 34)  # the NAL unit types of VPS, SPS and PPS


class StreamCopyError(Exception):
    """The packets cannot be stream-copied, so the clip must be re-encoded."""


def select_container_format(media: MediaStream) -> str:
    """Return the muxer name for a copy of `media`. Only AVI accepts packets without a PTS."""
    if media.is_timed_by_dts:
        return "avi"
    return "mp4" if media.stream.cctx.codec.canonical_name in _MP4_VIDEO_CODECS else "matroska"


def copy_segments(
    file: IO[bytes],
    segments: Sequence[ClipSegment],
    bounds: TimeRange,
    origin: ClipOrigin | None,
    clock: WallClock | None,
) -> tuple[float, float]:
    """Stream-copy video and audio from the keyframe that precedes the first segment.

    No edit list is written, so every copied frame is displayed.

    Args:
        file: Binary output file.
        segments: Consecutive per-file segments of the clip.
        bounds: Range that must contain every copied frame.
        origin: Provenance metadata to embed.
        clock: Wall-clock time of the segments' timeline, if known.

    Returns:
        The times of the first and the last frame in display order, in seconds.

    Raises:
        StreamCopyError: A frame would lie outside `bounds`, or the packets cannot be copied.
    """
    try:
        with ExitStack() as stack:
            media_streams = [stack.enter_context(segment.video_file.open()) for segment in segments]
            video_stream = media_streams[0].stream
            if (
                video_stream.cctx.name == "rawvideo"
                or len(set(map(_get_codec_parameters, media_streams))) > 1
            ):
                raise StreamCopyError
            packets = chain.from_iterable(
                map(_read_segment_packets, media_streams, segments, strict=True)
            )
            first_item = next(packets)
            start_time = last_time = end_time = first_item[0]
            container_format = select_container_format(media_streams[0])
            creation_time = clock.get_time(float(start_time)) if clock else None
            output = stack.enter_context(
                create_clip_container(file, container_format, origin, creation_time)
            )
            stream = add_stream_from_template(output, video_stream)
            if stream.cctx and video_stream.cctx.name == "hevc" and output.format.name == "mp4":
                stream.cctx.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, hev1
            audio_writer = stack.enter_context(
                closing(AudioWriter(output, segments, float(start_time), can_copy=True))
            )
            for time, packet_origin, packet in chain([first_item], packets):
                if packet.is_discard or not bounds.start <= round(float(time), 6) < bounds.end:
                    raise StreamCopyError
                audio_writer.write_until(float(time))
                output.mux(_shift_timestamps(packet, stream, packet_origin + start_time))
                last_time = max(last_time, time)
                end_time = max(end_time, time + (packet.duration or 0) * packet.time_base)
            audio_writer.finish(float(end_time))
    except (av.FFmpegError, ValueError) as error:
        raise StreamCopyError from error
    return float(start_time), float(last_time)


def _get_codec_parameters(media: MediaStream) -> tuple[object, ...]:
    """Return the parameters that must be equal in all files that are copied into one clip."""
    video = media.stream.cctx
    contexts = (stream.cctx for stream in list_audio_streams(media))
    audio = [
        (context.name, context.sample_rate, context.channels, context.extradata)
        for context in contexts
    ]
    return (
        select_container_format(media),
        video.name,
        video.width,
        video.height,
        video.extradata,
        *audio,
    )


def _read_segment_packets(
    media: MediaStream, segment: ClipSegment
) -> Iterator[tuple[Fraction, Fraction, av.Packet]]:
    """Yield (timeline time, timestamp origin, packet) for `segment`, with times in seconds."""
    origin, latest_time = segment.get_timestamp_origin(media), -math.inf
    extradata = media.stream.cctx.extradata or b""
    is_annex_b_hevc = media.stream.cctx.name == "hevc" and not extradata.startswith(b"\x01")
    packets = _drop_leading_packets(
        seek_packets(media, segment.seek_point, demux_packets(media, ReadLog()))
    )
    for packet in packets:
        if (timestamp := media.get_pts(packet)) is None:
            raise StreamCopyError
        time = timestamp * media.time_base - origin
        # B-frames are stored after the reference frame that they precede in display order, so stop
        # only at a packet that is displayed after all previous ones.
        if (
            time > latest_time > -math.inf
            and (packet.dts or 0) * media.time_base - origin >= segment.time_range.end
        ):
            next_packet = next(packets, packet)
            if (next_packet.dts or 0) < (packet.dts or 0):  # a DTS outlier, not the range's end
                raise StreamCopyError
            return
        if is_annex_b_hevc and _has_other_parameter_sets(packet, extradata):
            raise StreamCopyError
        latest_time = max(latest_time, float(time))
        yield time, origin, packet
    if latest_time == -math.inf:
        raise StreamCopyError


def _has_other_parameter_sets(packet: av.Packet, extradata: bytes) -> bool:
    """Return whether the Annex B `packet` has a parameter set that `extradata` lacks.

    For hvc1, FFmpeg drops in-band parameter sets, so such a packet would become undecodable.
    """
    nal_units = bytes(packet).split(b"\0\0\1")[1:]
    parameter_sets = (
        nal_unit
        for nal_unit in nal_units
        if nal_unit and nal_unit[0] >> 1 in _HEVC_PARAMETER_SET_TYPES
    )
    return any(nal_unit.rstrip(b"\0") not in extradata for nal_unit in parameter_sets)


def remux_packets(
    file: IO[bytes],
    container_format: str,
    template: Stream,
    packets: Iterable[av.Packet],
    start_time: Fraction,
) -> None:
    """Stream-copy video packets into a new container.

    Args:
        file: Binary output file.
        container_format: FFmpeg muxer name.
        template: The input video stream.
        packets: Its packets in decoding order, starting with a keyframe.
        start_time: Input timestamp, in seconds, that becomes time 0.
    """
    with create_clip_container(file, container_format) as output:
        stream = add_stream_from_template(output, template)
        for packet in _drop_leading_packets(packets):
            output.mux(_shift_timestamps(packet, stream, start_time))


def _shift_timestamps(packet: av.Packet, stream: Stream, start_time: Fraction) -> av.Packet:
    output_packet, shift_ticks = av.Packet(packet), round(start_time / packet.time_base)
    output_packet.stream = stream
    output_packet.time_base = packet.time_base
    output_packet.is_keyframe = packet.is_keyframe
    pts = packet.dts if packet.pts is None else packet.pts
    output_packet.pts, output_packet.dts = (
        None if timestamp is None else timestamp - shift_ticks for timestamp in (pts, packet.dts)
    )
    output_packet.duration = packet.duration or 0
    return output_packet


def add_stream_from_template(output: OutputContainer, template: Stream) -> Stream:
    """Add a stream with the codec parameters of `template` to `output`, and return it."""
    stream = output.add_stream_from_template(template, opaque=True)
    if template.cctx and stream.cctx and template.name == "rawvideo":
        stream.cctx.codec_tag = template.cctx.codec_tag  # only the tag identifies the pixel format
    return stream


def _drop_leading_packets(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    """Drop empty packets, and an open GOP's leading frames, whose references are not copied."""
    first_keyframe = None
    for packet in packets:
        first_keyframe = packet if first_keyframe is None else first_keyframe
        is_leading = (
            packet.pts is not None
            and first_keyframe.pts is not None
            and packet.pts < first_keyframe.pts
        )
        if packet.size and not is_leading:
            yield packet
