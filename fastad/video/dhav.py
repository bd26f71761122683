"""Demuxing Dahua's DHAV format from a byte offset, to which FFmpeg's demuxer cannot seek.

A file is a sequence of records, each with a header, a payload and a trailer that repeats the
record's length. FFmpeg gives the first frame of each second the PTS of the header's date, and times
the others by a millisecond counter.
"""

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import av

from fastad.video.byte_streams import search_file
from fastad.video.container import open_container
from fastad.video.media_stream import MediaStream

_HEADER = struct.Struct("<4sB3xIIIH")
_TRAILER_BYTES = 8
_KEYFRAME_SIGNATURE = re.compile(rb"DHAV\xfd")
_NON_VIDEO_TYPES = (0xF0, 0xF1)
_COUNTER_PERIOD_MILLISECONDS = 65535  # as FFmpeg has it
_MAX_RECORDS_PER_SECOND = 1000  # bounds the search in a file whose date does not advance


class _Header(NamedTuple):
    signature: bytes
    record_type: int
    frame_number: int
    record_bytes: int
    date: int
    milliseconds: int


def find_dhav_keyframe(media: MediaStream, start_offset: int) -> tuple[int, int] | None:
    """Return the PTS and byte offset of the first keyframe from `start_offset` on, or None."""
    assert media.file
    while (offset := search_file(media.file, _KEYFRAME_SIGNATURE, start_offset)) is not None:
        if (header := _read_header(media, offset)) and (seconds := _parse_date(header.date)):
            return 1000 * seconds + _measure_subsecond_time(media, offset, header), offset
        start_offset = offset + 1
    return None


def demux_dhav(media: MediaStream) -> Iterator[av.Packet]:
    """Yield the video packets from the first keyframe at or after `media.seek_offset`.

    They have the timestamps that demuxing from the start gives. `media.container` cannot be read
    afterward, because a second container moves the position of its file.
    """
    assert media.file
    offset = search_file(media.file, _KEYFRAME_SIGNATURE, media.seek_offset)
    if offset is None or (keyframe := _read_header(media, offset)) is None:
        return
    pts_offset = _measure_subsecond_time(media, offset, keyframe)
    with open_container(
        media.file,
        "dhav",
        skip_initial_bytes=str(offset),
        codec_whitelist="none",  # these two options limit probing to reading one packet
        probesize="32",
    ) as container:
        for packet in container.demux(container.streams.video[:1]):
            if pts_offset:
                header = _read_header(media, packet.pos or 0)
                if packet.pts is None or header is None or header.date != keyframe.date:
                    pts_offset = 0
                else:
                    packet.pts += pts_offset
                    packet.dts = packet.dts and packet.dts + pts_offset
            packet.stream = media.stream
            yield packet


def _measure_subsecond_time(media: MediaStream, offset: int, header: _Header) -> int:
    """Return the milliseconds from the first frame with `header.date` to the one at `offset`."""
    elapsed_milliseconds, fps = 0, float(media.stream.average_rate or 0)
    for _ in range(_MAX_RECORDS_PER_SECOND):
        if offset < _TRAILER_BYTES:
            break
        offset -= int.from_bytes(media.peek(offset - 4), "little")
        if (previous := _read_header(media, offset)) is None:
            break
        if previous.record_type in _NON_VIDEO_TYPES:
            continue
        if previous.date != header.date:
            break
        delta = header.milliseconds - previous.milliseconds
        if delta == 0 and fps:
            delta = int((header.frame_number - previous.frame_number) * 1000 / fps + 0.5)
        elif delta < 0:
            delta += _COUNTER_PERIOD_MILLISECONDS
        elapsed_milliseconds, header = elapsed_milliseconds + delta, previous
    return elapsed_milliseconds


def _parse_date(date: int) -> int | None:
    """Return a header's `date` bit field as a Unix time in seconds, or None if it is invalid."""
    year, month, day = 2000 + (date >> 26), date >> 22 & 15, date >> 17 & 31
    hour, minute, second = date >> 12 & 31, date >> 6 & 63, date & 63
    try:
        return int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    except ValueError:
        return None


def _read_header(media: MediaStream, offset: int) -> _Header | None:
    """Return the header of the record at `offset`, or None if none starts there."""
    data = media.peek(offset, _HEADER.size) if offset >= 0 else b""
    is_valid = len(data) == _HEADER.size and data.startswith(b"DHAV")
    return _Header(*_HEADER.unpack(data)) if is_valid else None
