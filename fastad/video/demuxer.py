"""Demuxing a video stream, with per-format detection of the data loss that FFmpeg ignores."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import av

from fastad.errors import get_error_message
from fastad.video.byte_streams import PatchedFile, search_file
from fastad.video.dhav import demux_dhav
from fastad.video.frame_loss import FrameLossEstimator, demux_elementary_stream, mark_timestamp_gaps
from fastad.video.media_stream import MediaStream
from fastad.video.read_log import ReadLog
from fastad.video.transport_stream import demux_transport_stream, is_transport_stream_truncated

_MAX_HEADER_BYTES = 128  # more bytes than this between two packets are a hole
_MAX_PADDING_BYTES = 4096  # the same limit for formats that pad their packets
_MAX_PES_BYTES = 2**16 + 6
_PES_START_CODE = re.compile(rb"\x00\x00\x01[\xba-\xef]")
_HISILICON_TAG = re.compile(rb"HXVF|HXFI")  # tags of a video packet and the trailing index
_MATROSKA_DATA_IDS = (b"\xa3", b"\xa0", b"\x1f")  # first bytes of a block and of a cluster


def demux_packets(media: MediaStream, read_log: ReadLog) -> Iterator[av.Packet]:
    """Yield the non-empty video packets of `media`, with `is_corrupt` set where data was lost.

    Progress is recorded in `read_log`. An FFmpeg or I/O error is not raised: it ends the
    iteration, and sets `read_log.truncation_reason`.
    """
    try:
        packets = _select_demuxer(media, read_log)
        if media.size_bytes and _is_truncated(media):
            packets = _mark_last_corrupt(packets)
        if media.size_bytes and not any(media.peek(0, _MAX_HEADER_BYTES)):
            packets = _mark_first_corrupt(packets)
        for packet in packets:
            if packet.size:
                if media.size_bytes and packet.pos:
                    read_log.fraction_read = packet.pos / media.size_bytes
                    read_log.byte_offset = packet.pos
                yield packet
    except (av.FFmpegError, OSError) as error:
        read_log.truncation_reason = f"reading stopped ({get_error_message(error)})"
        read_log.is_interrupted = isinstance(error, OSError)
    except IndexError:
        pass  # PyAV raises it after the last packet if a stream was added mid-file


def has_complete_index(media: MediaStream) -> bool:
    """Return whether the container's index lists every frame that its header declares."""
    return 0 < media.stream.frames <= len(media.stream.index_entries)


def _select_demuxer(media: MediaStream, read_log: ReadLog) -> Iterator[av.Packet]:
    match media.container.format.name:
        case "avi":
            return _demux_avi(media)
        case "matroska,webm":
            return _demux_matroska(media, read_log)
        case "mpegts":
            return demux_transport_stream(media)
        case "dhav" if media.seek_offset:
            return demux_dhav(media)
        case "hxvs" if media.size_bytes:
            return _demux_hisilicon(media)
        case format_name if media.size_bytes and (
            format_name in ("mpeg", "asf") or type(media.file) is PatchedFile
        ):
            return _demux_padded_format(media)
        case _ if media.size_bytes and not media.has_timestamps:
            return demux_elementary_stream(media)
    return media.container.demux(media.stream)


def _is_truncated(media: MediaStream) -> bool:
    """Return whether a file in a format that declares no length ends inside a packet."""
    if (format_name := media.container.format.name) == "mpegts":
        return is_transport_stream_truncated(media)
    if format_name not in ("mpeg", "mjpeg", "jpeg_pipe"):
        return False
    tail = media.peek(max(0, media.size_bytes - _MAX_PES_BYTES), _MAX_PES_BYTES)
    if format_name != "mpeg":
        # The last JPEG start-of-scan marker (FFDA) has no end-of-image marker (FFD9) after it.
        return any(tail) and tail.rfind(b"\xff\xd9") <= tail.rfind(b"\xff\xda")
    start_code_end = max((match.end() for match in _PES_START_CODE.finditer(tail)), default=0)
    if start_code_end == 0:
        return False
    is_pack_header = tail[start_code_end - 1] == 0xBA  # has no length field, and is never last
    payload_bytes = int.from_bytes(tail[start_code_end : start_code_end + 2])
    return is_pack_header or start_code_end + 2 + payload_bytes > len(tail)


def _mark_first_corrupt(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    for index, packet in enumerate(packets):
        packet.is_corrupt |= index == 0
        yield packet


def _mark_last_corrupt(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    previous = None
    for packet in (packet for packet in packets if packet.size):
        if previous is not None:
            yield previous
        previous = packet
    if previous is not None:
        previous.is_corrupt = True
        yield previous


def _demux_with_holes(
    media: MediaStream, on_end: Callable[[int], None] | None = None
) -> Iterator[tuple[av.Packet, int, int]]:
    """Yield each video packet with the offset and size in bytes of the hole before it, or 0 and 0.

    A hole is a byte range that belongs to no packet of any stream. If the file's last packet is
    a video packet, `on_end` is called with its end offset.
    """
    end_offset = hole_offset = hole_size = 0
    is_video = False
    for packet in media.container.demux():
        if not packet.size:
            continue
        if packet.pos is not None and end_offset and packet.pos - end_offset > _MAX_HEADER_BYTES:
            hole_offset, hole_size = hole_offset or end_offset, hole_size + packet.pos - end_offset
        end_offset = max(end_offset, packet.pos or 0) + packet.size
        if is_video := packet.stream_index == media.stream.index:
            yield packet, hole_offset, hole_size
            hole_offset = hole_size = 0
    if on_end and is_video:
        on_end(end_offset)


def _demux_avi(media: MediaStream) -> Iterator[av.Packet]:
    """Yield AVI packets, with the DTS corrected for padding and lost frames.

    FFmpeg derives the DTS by counting packets, so after a loss only the index has the true value.
    Without an index, the number of lost frames is estimated.
    """
    index_entries, lost_count, estimator = media.stream.index_entries, 0, FrameLossEstimator()
    # The holes of a pipe cannot be inspected, so it is treated as indexed.
    is_indexed = not media.size_bytes or has_complete_index(media)
    for packet, hole_offset, _ in _demux_with_holes(media):
        if media.padding_ticks:
            packet.dts = packet.dts and packet.dts - media.padding_ticks
            packet.pts = packet.pts and max(0, packet.pts - media.padding_ticks)
        if not is_indexed:
            if hole_offset and not re.fullmatch(
                rb"[\w ]{4}", media.peek(hole_offset + hole_offset % 2)
            ):
                packet.is_corrupt = True  # the hole does not start with a RIFF chunk ID
            if packet.dts is not None:
                lost_count += estimator.count_lost_frames(packet, packet.dts, packet.is_corrupt)
        elif hole_offset and packet.dts is not None:
            entry_count = bisect_right(index_entries, packet.pos or 0, key=lambda entry: entry.pos)
            if entry_count:
                dts_lag = index_entries[entry_count - 1].timestamp - packet.dts
                if dts_lag > lost_count:
                    packet.is_corrupt, lost_count = True, dts_lag
        if packet.dts is not None:
            packet.dts += lost_count
        yield packet


def _demux_matroska(media: MediaStream, read_log: ReadLog) -> Iterator[av.Packet]:
    """Yield Matroska packets, flagging those that follow both a hole and a PTS gap.

    A hole alone may be padding, and a PTS gap alone may be a change of frame rate.
    """

    def check_truncation(offset: int) -> None:
        # A block has a 4-byte header that the packet's size does not include.
        if (
            media.size_bytes
            and not media.duration_seconds
            and media.peek(offset + 4, 1) in _MATROSKA_DATA_IDS
        ):
            read_log.truncation_reason = "the data ends inside a packet"

    max_pts = None
    for packet, hole_offset, _ in _demux_with_holes(media, check_truncation):
        if packet.pts is not None:
            if (
                hole_offset
                and max_pts is not None
                and packet.pts - max_pts > 1.5 * (packet.duration or 0)
            ):
                packet.is_corrupt = True
            max_pts = max(max_pts or 0, packet.pts)
        yield packet


def _demux_padded_format(media: MediaStream) -> Iterator[av.Packet]:
    """Yield packets, flagging a timestamp gap at a hole too large to be headers and padding."""
    last_hole_size = 0

    def iter_packets() -> Iterator[av.Packet]:
        nonlocal last_hole_size
        for packet, _, hole_size in _demux_with_holes(media):
            last_hole_size = hole_size
            yield packet

    def has_hole(previous: av.Packet, packet: av.Packet) -> bool:
        return last_hole_size > _MAX_PADDING_BYTES + (previous.size + packet.size) // 16

    return mark_timestamp_gaps(iter_packets(), has_hole)


def _demux_hisilicon(media: MediaStream) -> Iterator[av.Packet]:
    """Yield HXVS packets, resynchronizing at the next video tag after invalid data.

    FFmpeg fails at any unknown tag, and also reads past the last packet into the trailing index.
    """
    assert media.file
    assert media.reopen
    container, end_offset, is_after_hole = media.container, 0, False
    with ExitStack() as stack:
        while True:
            try:
                for packet in container.demux(video=0):
                    packet.is_corrupt |= is_after_hole
                    end_offset = max(end_offset, packet.pos or 0) + packet.size
                    is_after_hole = False
                    packet.stream = media.stream
                    yield packet
            except av.InvalidDataError:
                if (offset := search_file(media.file, _HISILICON_TAG, end_offset)) is None:
                    raise
                if media.peek(offset) == b"HXVF":
                    if container is media.container:
                        container = stack.enter_context(media.reopen()).container
                    container.seek(offset, unsupported_byte_offset=True)
                    end_offset, is_after_hole = offset + 1, True
                    continue
            return
