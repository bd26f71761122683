"""Parsing the top-level boxes of an MP4 file, and patching corrupt box headers."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from fastad.video.byte_streams import search_file

_BOX_TYPE = re.compile(rb"[a-z][\w ]{3}")
_FRAGMENT_HEADER = re.compile(rb"(?s)....moof\x00\x00\x00\x10mfhd")
_HEADER_BYTES = 8


class Mp4Box(NamedTuple):
    """A top-level box.

    Attributes:
        type: The four-character code, such as b"moof".
        offset: The byte offset of its header.
        end: The byte offset after its last byte, according to its header.
    """

    type: bytes
    offset: int
    end: int


def read_boxes(file: io.RawIOBase, offset: int = 0) -> Iterator[Mp4Box]:
    """Yield the boxes from `offset` on, up to the end of `file` or the first invalid header."""
    while True:
        file.seek(offset)
        header = file.read(2 * _HEADER_BYTES) or b""
        box_size = int.from_bytes(header[:4])
        if box_size == 1:
            box_size = int.from_bytes(header[_HEADER_BYTES:])
        if not (_HEADER_BYTES <= box_size < 2**48 and _BOX_TYPE.fullmatch(header[4:8])):
            return
        yield Mp4Box(header[4:8], offset, offset + box_size)
        offset += box_size


def build_box_header_patches(file: io.RawIOBase, size_bytes: int) -> dict[int, bytes]:
    """Return replacement box headers, by offset, that skip corrupt ranges of a fragmented MP4.

    FFmpeg stops at the first invalid header. Each patch makes it continue at the next fragment.

    Args:
        file: A seekable file in any format. Only a corrupt fragmented MP4 gets patches.
        size_bytes: The size of `file`.
    """
    patches, offset = dict[int, bytes](), 0
    while True:
        last_box, is_fragmented = None, offset > 0
        for last_box in read_boxes(file, offset):
            is_fragmented |= last_box.type == b"moof"
        if not (last_box and is_fragmented) or last_box.end == size_bytes:
            return patches
        next_offset = search_file(file, _FRAGMENT_HEADER, last_box.offset + _HEADER_BYTES)
        if next_offset is None or next_offset - last_box.offset >= 2**32:
            return patches
        if next_offset >= last_box.end + _HEADER_BYTES:
            patches[last_box.end] = (next_offset - last_box.end).to_bytes(4) + b"free"
        else:  # bytes are missing from the last box
            patches[last_box.offset] = (next_offset - last_box.offset).to_bytes(4) + last_box.type
        offset = next_offset
