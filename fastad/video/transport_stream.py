"""Demuxing MPEG transport streams: holes, PID changes and lost packets."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice

import av

from fastad.errors import InputError
from fastad.video.byte_streams import search_file
from fastad.video.frame_loss import mark_timestamp_gaps
from fastad.video.media_stream import PREROLL_BYTES, MediaStream

_PACKET_BYTES = 188
_PACKET_STRIDES = (188, 192, 204)  # plain, with a time code, and with error correction
_SYNC_BYTE = b"\x47"
_MIN_SYNC_COUNT, _TAIL_BYTES = 5, 2048
_MAX_SAMPLE_COUNT = 8
_VIDEO_PES_HEADER = re.compile(rb"(?s)\x00\x00\x01[\xe0-\xef]..[\x80-\x8f][\x80-\xff]")


def demux_transport_stream(media: MediaStream) -> Iterator[av.Packet]:
    """Return an iterator over the video packets of `media`, with `is_corrupt` set at data loss."""
    packets = _shift_corrupt_flags(_follow_program_changes(media))
    return mark_timestamp_gaps(packets, partial(_has_hole, media)) if media.size_bytes else packets


def is_transport_stream_truncated(media: MediaStream) -> bool:
    """Return whether the file of `media` ends inside a transport packet."""
    reversed_tail = media.peek(max(0, media.size_bytes - _TAIL_BYTES), _TAIL_BYTES)[::-1]
    # Other bytes of the header can repeat the sync byte's value, and lie nearer to the end.
    return max(_list_sync_offsets(reversed_tail), default=_PACKET_BYTES) + 1 < _PACKET_BYTES


def _demux_across_holes(media: MediaStream) -> Iterator[av.Packet]:
    while True:
        try:
            yield from (packet for packet in media.container.demux(media.stream) if packet.size)
        except BlockingIOError:  # FFmpeg found no sync byte in 64 kB, and can continue from there
            continue
        except IndexError:  # PyAV raises it after the last packet if a stream was added mid-file
            pass
        return


def _follow_program_changes(media: MediaStream) -> Iterator[av.Packet]:
    """Yield the video packets, reopening the file wherever a new program starts.

    FFmpeg skips the video of a program that was not declared when the file was opened.
    """
    if not media.reopen or len(media.container.streams.video) > 1:
        yield from _follow_pid_changes(media)
        return
    current_media, end_offset = media, media.seek_offset
    with ExitStack() as stack:
        while True:
            start_offset = None
            for packet in _follow_pid_changes(current_media):
                offset = packet.pos or end_offset
                if packet.is_keyframe and (
                    start_offset := _find_other_pid_offset(current_media, end_offset, offset)
                ):
                    break
                end_offset, packet.stream = max(end_offset, offset + packet.size), media.stream
                yield packet
            if not (
                start_offset := start_offset
                or _find_other_pid_offset(current_media, end_offset, media.size_bytes)
            ):
                return
            stack.close()
            current_media = stack.enter_context(media.reopen(start_offset=start_offset))
            end_offset = start_offset


def _find_other_pid_offset(media: MediaStream, start_offset: int, end_offset: int) -> int | None:
    """Return the offset at which to reopen the file for another video PID in a range, or None."""
    assert media.file
    assert media.reopen
    if (offset := search_file(media.file, _VIDEO_PES_HEADER, start_offset, end_offset)) is None:
        return None
    offset = max(start_offset, media.seek_offset + 1, offset - _TAIL_BYTES)
    with suppress(InputError), media.reopen(start_offset=offset) as other_media:
        return (
            offset
            if other_media.stream.cctx.width and other_media.stream.id != media.stream.id
            else None
        )
    return None


def _follow_pid_changes(media: MediaStream) -> Iterator[av.Packet]:
    """Yield the video packets in file order, across PID changes within a program.

    FFmpeg merges the PIDs, but buffers the last packet of each until the end of the input. That
    packet is recovered from a second container.
    """
    pid, recovered_offsets = None, set[int | None]()
    keyframe_offset = last_offset = last_dts = last_dts_delta = 0
    for packet in _demux_across_holes(media):
        offset, dts = packet.pos or last_offset, packet.dts or last_dts
        if offset < last_offset:  # a delayed packet, which is decodable only if it is a keyframe
            if packet.is_keyframe and offset not in recovered_offsets:
                yield packet
            continue
        if media.reopen and packet.pos and (packet.is_keyframe or dts - last_dts != last_dts_delta):
            previous_pid, pid = pid, _read_pid(media, offset)
            if previous_pid not in (None, pid):
                with media.reopen() as reopened_media:
                    recovered_packets = _demux_byte_range(reopened_media, keyframe_offset, offset)
                    for recovered_packet in recovered_packets:
                        if (recovered_packet.pos or 0) > last_offset:
                            recovered_packet.stream = media.stream
                            recovered_offsets.add(recovered_packet.pos)
                            yield recovered_packet
            keyframe_offset = offset if packet.is_keyframe else keyframe_offset
        last_offset, last_dts, last_dts_delta = offset, dts, dts - last_dts
        yield packet


def _read_pid(media: MediaStream, offset: int) -> int | None:
    """Return the PID of the transport packet at `offset`, or None if it has no sync byte."""
    header = media.peek(offset, 20)
    for start in (stride - _PACKET_BYTES for stride in _PACKET_STRIDES):
        if header[start : start + 1] == _SYNC_BYTE:
            return int.from_bytes(header[start + 1 : start + 3]) & 0x1FFF
    return None


def _demux_byte_range(media: MediaStream, start_offset: int, end_offset: int) -> list[av.Packet]:
    """Return the packets from about `start_offset` to `end_offset`, including buffered ones."""
    assert media.file
    media.container.seek(max(0, start_offset - PREROLL_BYTES), unsupported_byte_offset=True)
    packets = []
    for packet in _demux_across_holes(media):
        if (packet.pos or 0) < end_offset:
            packets.append(packet)
        else:
            media.file.seek(media.size_bytes)  # FFmpeg finds the end of the file, and flushes
    return sorted(packets, key=lambda packet: packet.pos or 0)


def _has_hole(media: MediaStream, previous: av.Packet, packet: av.Packet) -> bool:
    """Return whether a sampled block between `previous` and `packet` lacks sync bytes.

    The 4-bit continuity counter alone misses one loss in 16.
    """
    start, end = (previous.pos or 0) + previous.size, (packet.pos or 0) - _TAIL_BYTES
    return previous.pos is not None and any(
        not _list_sync_offsets(media.peek(offset, _TAIL_BYTES))
        for offset in range(start, end, max(_TAIL_BYTES, (end - start) // _MAX_SAMPLE_COUNT))
    )


def _list_sync_offsets(data: bytes) -> list[int]:
    """Return the offsets in `data` from which sync bytes repeat at a transport packet stride."""
    return [
        index
        for stride in _PACKET_STRIDES
        for index in range(stride)
        if data[index::stride].startswith(_SYNC_BYTE * _MIN_SYNC_COUNT)
    ]


def _shift_corrupt_flags(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Yield `packets`, extending each `is_corrupt` flag to the packet that lost the data.

    FFmpeg flags the packet before the corrupt one. It also flags one where two intact files are
    concatenated, and that flag is cleared.
    """
    lookahead = list[av.Packet]()
    while lookahead := lookahead or list(islice(packets, 1)):
        packet = lookahead.pop(0)
        if packet.is_corrupt:
            lookahead += islice(packets, 2 - len(lookahead))
            if len(lookahead) == 2 and _is_concatenation_boundary(*lookahead):
                packet.is_corrupt = False
            elif lookahead and not lookahead[0].is_corrupt:
                yield packet
                packet = lookahead.pop(0)
                packet.is_corrupt = True
        yield packet


def _is_concatenation_boundary(last_packet: av.Packet, first_packet: av.Packet) -> bool:
    """Return whether the packets look like the end of one file and the start of the next."""
    dts_delta = (first_packet.dts or 0) - (last_packet.dts or 0)
    return (
        first_packet.is_keyframe
        and not last_packet.is_keyframe
        and dts_delta <= 1.5 * (last_packet.duration or 0)
    )
